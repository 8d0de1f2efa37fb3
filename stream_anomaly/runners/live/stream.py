"""Drives the engine from a followed source. Like the engine it has no I/O and no clock of its own.

So the same ticks give the same alerts, and a journal of ticks brings back exactly the state before a crash.
"""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.durations import DAY, HOUR, LONGEST, MINUTE, SECOND
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.saving import into, within
from stream_anomaly.points import Ints, Saved, State
from stream_anomaly.rows.arrays import pack, to_arrow, to_numpy, unpack
from stream_anomaly.runners.live.lanes import Lanes
from stream_anomaly.runners.live.merge import Merge
from stream_anomaly.zone import as_text

OLD = 15 * MINUTE  # at a first start, what is older than this is history
_PATIENCE_AFTER_HISTORY = MINUTE  # for a first live row, before silence counts
_LONGEST_SETTLING = 30 * SECOND  # for producers to find a broker that is back
_SORTED_WITHIN = 10 * SECOND  # in a backlog, so much disorder within a lane is undone
_LEAST_GAP = 2 * SECOND
_EXPIRE_EVERY = 5 * SECOND
_MOST_WAITING = 2_000_000  # rows
_END = np.iinfo(np.int64).max


class Tick(msgspec.Struct, array_like=True):
    """One look at the source: the wall clock, the reader's progress, and the lane of each row."""

    now: int
    position: dict[str, Any]
    lag: dict[int, int]
    checked: int | None
    blind: bool = False  # the source can't be reached
    lost: bool = False  # some of it went unread
    lanes: bytes = b""  # int32


class Marks(msgspec.Struct):
    """Times are event times, but for `blind_since`, `expired_at` and the two spans."""

    position: dict[str, Any] = {}
    lanes: Lanes = msgspec.field(default_factory=Lanes)
    watermark: int | None = None  # no earlier row is awaited
    fed: int | None = None  # the latest row that the engine has had
    pace: int = 0  # the usual span between rows
    replayed: int | None = None  # rows up to here were learnt from files
    history: int | None = _END  # alerts up to here are withheld; None once the first backlog is judged
    caught_up: bool = False  # ever
    unlinked: bool = False  # the next row may not follow on from the last
    doubtful: int | None = None  # a gap before this is missing data, not an outage
    blind_since: int | None = None
    settling: int = 0  # the span still to be waited out
    expired_at: int = 0


class Stream:
    def __init__(self, engine: Engine) -> None:
        self.engine, self._grace = engine, engine.config.grace
        self.marks, self._merge = Marks(), Merge()

    @classmethod
    def after_replay(cls, engine: Engine, clock: int | None) -> "Stream":
        stream = cls(engine)
        stream.marks = Marks(fed=clock, replayed=clock, unlinked=clock is not None)
        return stream

    def step(self, tick: Tick, rows: pa.RecordBatch | None) -> list[Alert]:
        marks = self.marks
        marks.position = tick.position
        self._watch(tick)
        if rows is not None:
            self._take_in(rows, np.frombuffer(tick.lanes, np.int32), tick.now)
        if marks.history is not None:
            self._find_end_of_history(tick.now)
        alerts = [] if marks.settling else self._feed(tick.now) + self._advance(tick.now)
        return alerts if marks.history is None else self._news(alerts)

    def open_incidents(self) -> list[Alert]:
        return self.engine.firing() if self.marks.history is None else []

    def to_pause(self, paused: set[int]) -> set[int]:
        """The lanes that are to wait for the slowest, so that a backlog is merged in bounded memory."""
        slowest, waiting = self.marks.lanes.slowest_behind(), len(self._merge)
        if slowest is None or waiting < _MOST_WAITING // 2:
            return set()
        paused = set(self.marks.lanes.lanes) if waiting > _MOST_WAITING else paused
        return paused if self.marks.settling else paused - {slowest[0]}

    def drain(self) -> list[Alert]:
        """Feeds the rows that wait for slower lanes, as a config with other columns can't take them over."""
        front = self.marks.lanes.front
        rows = None if front is None else self._merge.take(front + self._grace)
        self._merge = Merge()
        alerts = [] if rows is None else self.engine.feed(rows)
        return alerts if self.marks.history is None else self._news(alerts)

    def save(self, changed_only: bool = False) -> Saved:
        own = {"marks": msgspec.json.encode(self.marks), "waiting": pack(self._merge.rest())}
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in own.items()}
        return into("engine", self.engine.save(changed_only)) | arrays

    def restore(self, state: State) -> list[Alert]:
        self.marks = msgspec.json.decode(state["marks"].tobytes(), type=Marks)
        self._merge.add(unpack(state["waiting"].tobytes()))
        alerts = self.engine.restore(within("engine", state))
        return alerts + ([] if self.marks.watermark is None else self.engine.advance(self.marks.watermark))

    def _watch(self, tick: Tick) -> None:
        marks, lanes = self.marks, self.marks.lanes
        marks.unlinked |= tick.lost
        if tick.blind:
            marks.blind_since = marks.blind_since or lanes.checked
        elif marks.blind_since and tick.checked and tick.checked > marks.blind_since:
            # What was sent meanwhile may be there, may be on its way, or may never come.
            span, marks.blind_since = tick.checked - marks.blind_since, None
            marks.settling = min(span, _LONGEST_SETTLING)
            if (time := lanes.time(tick.now, self._grace, True) or lanes.front) is not None:
                marks.doubtful = max(time, marks.doubtful or time) + span + marks.settling
        stride = lanes.stride(tick.checked)
        lanes.watched += max(stride - marks.settling, 0)
        marks.settling = max(marks.settling - stride, 0)
        lanes.update(tick.lag)

    def _take_in(self, rows: pa.RecordBatch, lanes: Ints, now: int) -> None:
        marks, times = self.marks, to_numpy(rows["time"])
        sound = self._not_strays(times, now)
        if marks.replayed is not None and (known := sound & (times <= marks.replayed)).any():
            self.engine.skipped.add("already in the state", int(known.sum()), as_text(int(times[known][0])))
            sound &= ~known
        if not sound.all():
            rows, times, lanes = rows.take(to_arrow(np.flatnonzero(sound))), times[sound], lanes[sound]
        if len(times) and marks.unlinked:
            marks.unlinked, marks.doubtful = False, int(times.min())
        for lane in np.flatnonzero(np.bincount(lanes)).tolist():
            marks.lanes.hear(lane, times[lanes == lane], now, self._grace, marks.watermark)
        self._merge.add(rows)

    def _not_strays(self, times: Ints, now: int) -> Any:
        sound = not_strays(times, self.marks.lanes.front, now)
        if not sound.all():
            example = as_text(int(times[~sound][0]))
            self.engine.skipped.add("time far from all others", int((~sound).sum()), example)
        return sound

    def _feed(self, now: int) -> list[Alert]:
        marks, lanes = self.marks, self.marks.lanes
        if slowest := lanes.slowest_behind():
            until = None if slowest[1] is None else slowest[1] - min(self._grace, _SORTED_WITHIN)
        elif (front := lanes.front) is not None:
            front = max(front, marks.watermark or front)
            until = min(front + DAY, max(front, now) + HOUR)
        else:
            until = None
        if until is None or (rows := self._merge.take(until)) is None:
            return []
        alerts, start, times = [], 0, to_numpy(rows["time"])
        for place, before, after in self._unobserved(times):
            alerts += self.engine.feed(rows.slice(start, place - start), until=before)
            alerts += self.engine.skip(after)
            start = place
        last = int(times[0]) if marks.fed is None else marks.fed
        gaps = np.diff(times, prepend=last)[-1000:]
        marks.pace = int(np.median(gaps[gaps > 0])) if gaps.max() > 0 else marks.pace
        marks.fed = max(int(times[-1]), last)
        return alerts + self.engine.feed(rows.slice(start))

    def _unobserved(self, times: Ints) -> list[tuple[int, int, int]]:
        """The gaps that are no outage: the row after each, its start and its end."""
        marks = self.marks
        before = np.append(times[0] if marks.fed is None else marks.fed, times[:-1])
        before = np.maximum(before, before[0])
        gaps, doubtful = times - before, -_END if marks.doubtful is None else marks.doubtful
        # As in a replay, a gap that no series outlives lies between two histories.
        between = gaps > self.engine.longest_expiry
        missing = (before < doubtful) & (gaps > max(_LEAST_GAP, 3 * marks.pace))
        return [
            (place, int(before[place]), int(times[place] if between[place] else min(times[place], doubtful)))
            for place in np.flatnonzero(between | missing).tolist()
        ]

    def _advance(self, now: int) -> list[Alert]:
        marks, lanes, alerts = self.marks, self.marks.lanes, []
        if marks.unlinked and marks.fed is not None and lanes.silence > _PATIENCE_AFTER_HISTORY + self._grace:
            alerts = self._catch_up_with(max(now, marks.fed))
        if (time := lanes.time(now, self._grace, by_clock=not marks.unlinked)) is None or marks.fed is None:
            return alerts
        # While rows may still come from a backlog, time passes a gap only with the row that ends it.
        time = min(time - self._grace, marks.fed if lanes.behind else _END)
        if marks.watermark is None or time > marks.watermark:
            marks.watermark = time
            alerts += self.engine.advance(time)
            if abs(now - marks.expired_at) > _EXPIRE_EVERY:
                marks.expired_at = now
                alerts += self.engine.expire(time)
        return alerts

    def _catch_up_with(self, now: int) -> list[Alert]:
        """History has ended and no live row has come. The silence since then counts from now."""
        marks = self.marks
        assert marks.fed is not None
        alerts = self.engine.advance(marks.fed) + self.engine.skip(now)
        marks.fed, marks.unlinked = now, False
        for lane in marks.lanes.lanes.values():
            lane.front, lane.heard = now, marks.lanes.watched
        return alerts

    def _find_end_of_history(self, now: int) -> None:
        marks, front = self.marks, self.marks.lanes.front
        assert marks.history is not None
        marks.history = min(marks.history, now - OLD)
        if not marks.caught_up and not marks.lanes.behind:
            marks.caught_up = True
            marks.unlinked |= front is not None and front < marks.history
            marks.history = min(marks.history, -_END if front is None else front)

    def _news(self, alerts: list[Alert]) -> list[Alert]:
        """Withholds the alerts of the first backlog. Once that is judged, tells what is still open."""
        marks = self.marks
        assert marks.history is not None
        reached = -_END if marks.watermark is None else marks.watermark + self._grace
        news, marks.history = news_of(alerts, self.engine, marks.history, reached)
        return news


def not_strays(times: Ints, front: int | None, now: int) -> Any:
    """Leaves out rows that leap more than a day into the future, or ten years back."""
    ahead = np.append(max(now, front or now), np.sort(times[times > max(now, front or now)]))
    leaps = np.flatnonzero(np.diff(ahead) > DAY)
    middle = front if front is not None or not len(times) else int(np.median(times))
    return (times <= (ahead[leaps[0]] if len(leaps) else _END)) & (times > min(middle or 0, now) - LONGEST)


def news_of(
    alerts: list[Alert], engine: Engine, history: int, reached: int
) -> tuple[list[Alert], int | None]:
    """The alerts to tell, and the end of history, which is None once time has reached it."""
    news = [alert for alert in alerts if time_of(alert) > history or alert.status == "resolved"]
    if reached < history:
        return news, history
    told = {alert.id for alert in news}
    return news + [alert for alert in engine.firing() if alert.id not in told], None


def time_of(alert: Alert) -> int:
    return int(np.datetime64(alert.time.removesuffix("Z"), "ns").astype(np.int64))
