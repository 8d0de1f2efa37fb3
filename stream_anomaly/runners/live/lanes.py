"""How far event time has come, judging by each lane's rows and by how long it has been silent."""

import msgspec
import numpy as np

from stream_anomaly.durations import DAY, LONGEST, MINUTE, SECOND
from stream_anomaly.points import Flags, Ints

END = int(np.iinfo(np.int64).max)
_WITNESSES = 21  # the latest rows, most of which must agree on a jump in time
_WITNESSES_WHEN_IDLE, _WITNESSES_IN_BACKLOG = 5, 1001
_LEAST_IDLE = 2 * SECOND
_LONGEST_STRIDE = 2 * SECOND  # between two checks of the source; of a longer pause, nobody watched the rest


class Lane(msgspec.Struct):
    heard: int  # the watched time of its last row
    behind: bool = True
    recent: list[int] = []
    front: int | None = None  # the latest time that is believed
    future_from: int | None = None  # the earliest of its rows since they have been ahead of the wall clock


class Lanes(msgspec.Struct):
    """Silence is measured in `watched` time, which passes only while the source is known to work."""

    lanes: dict[int, Lane] = {}
    watched: int = 0
    checked: int | None = None

    @property
    def behind(self) -> bool:
        return not self.lanes or any(lane.behind for lane in self.lanes.values())

    @property
    def front(self) -> int | None:
        return max((lane.front for lane in self.lanes.values() if lane.front is not None), default=None)

    @property
    def silence(self) -> int:
        return 0 if self.behind else self.watched - max(lane.heard for lane in self.lanes.values())

    def stride(self, checked: int | None) -> int:
        """The time watched since the last call."""
        passed = checked - self.checked if checked and self.checked else 0
        self.checked = checked or self.checked
        return min(max(passed, 0), _LONGEST_STRIDE)

    def update(self, lag: dict[int, int]) -> None:
        if lag:
            self.lanes = {number: self.lanes.get(number) or Lane(self.watched) for number in lag}
        for number, lane in self.lanes.items():
            lane.behind = lag.get(number, 1) > 0

    def hear(self, number: int, times: Ints, now: int, grace: int, watermark: int | None) -> None:
        lane = self.lanes.setdefault(number, Lane(self.watched))
        lane.recent = (lane.recent + times[-_WITNESSES:].tolist())[-_WITNESSES:]
        many = lane.behind and len(times) > _WITNESSES
        front = _believed(np.sort(times[-_WITNESSES_IN_BACKLOG:] if many else lane.recent), now, grace)
        if lane.front is not None and watermark is not None and not lane.behind:
            news = times[times >= min(lane.front, watermark)]
            if not len(news) or news.min() > front:
                return  # stragglers and strays are no sign of life
        lane.heard = self.watched + min(max(now - (self.checked or now), 0), _LONGEST_STRIDE)
        # A client with a fast clock may send a burst. Times that run on ahead for a minute are no such burst.
        if front <= now + grace:
            lane.future_from = None
        else:
            lane.future_from = int(times[times > now].min(initial=lane.future_from or front))
            front = front if front - lane.future_from > MINUTE else now
        lane.front = front

    def slowest_behind(self) -> tuple[int, int | None] | None:
        """Of the lanes with unread rows, the one that is furthest back, and its front."""
        fronts = [(number, lane.front) for number, lane in self.lanes.items() if lane.behind]
        return min(fronts, key=lambda pair: -np.inf if pair[1] is None else pair[1], default=None)

    def time(self, now: int, grace: int, by_clock: bool) -> int | None:
        """That of the slowest active lane. Once all are idle, it runs on with the clock from the fastest."""
        active: list[int] = []
        idle: list[int] = []
        for lane in self.lanes.values():
            silence = 0 if lane.behind else max(self.watched - lane.heard, 0)
            front, is_idle = lane.front, silence > max(grace, _LEAST_IDLE)
            if front is None:
                if not is_idle:
                    return None
                continue
            if is_idle and lane.recent and lane.future_from is None:  # no more witnesses are to come
                front = max(
                    front, min(_believed(np.sort(lane.recent[-_WITNESSES_WHEN_IDLE:]), now, grace), now)
                )
            (idle if is_idle else active).append(front + silence * by_clock)
        return min(active) if active else max(idle, default=None)


def strays(times: Ints, front: int | None, now: int) -> Flags:
    """The rows that leap more than a day into the future, or ten years back. Their order doesn't matter."""
    present = max(now, front or now)
    ahead = np.append(present, np.sort(times[times > present]))
    leaps = np.flatnonzero(np.diff(ahead) > DAY)
    middle = front if front is not None or not len(times) else int(np.median(times))
    latest, earliest = int(ahead[leaps[0]]) if len(leaps) else END, min(middle or 0, now) - LONGEST
    return (times > latest) | (times <= earliest)


def _believed(times: Ints, now: int, grace: int) -> int:
    """The latest of these sorted times that is near most others, or else near the wall clock."""
    lower, middle = times[[len(times) // 4, (len(times) - 1) // 2]].tolist()
    believed = times <= middle + max(grace, 4 * (middle - lower))
    return int(times[believed | ((times >= now - grace) & (times <= now + grace))][-1])
