"""How far the event time of a source has come, by its partitions' rows and by the clock."""

from itertools import accumulate

import msgspec

from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.eventtime.grace import Lateness
from stream_anomaly.eventtime.partition import LONGEST_WAIT, Partition
from stream_anomaly.eventtime.tick import END, Sample, Tick

FIRST_ROW_WITHIN = 70 * SECOND  # a working producer sends one, until the stream has shown otherwise
RECONNECT_WITHIN = 30 * SECOND  # producers find a broker again
_SHORTEST_IDLE = 2 * SECOND
_MAJORITY = 0.75  # of the rows; partitions that trail with so many are not slow, but the others fast
_WEIGHED_ROWS = 10_000
_FOLLOW_SLOW_AFTER = 15 * MINUTE  # in which no other partition has had rows


class Watermarks(msgspec.Struct):
    """A row is live if we were waiting for it. Only then does the clock tell how late it is."""

    partitions: dict[int, Partition] = {}
    now: int | None = None
    checked: int | None = None
    caught_up: int | None = None  # the clock when all had been read, and a live row could first come
    has_been_live: bool = False
    delay: int = 0  # how far the latest rows were behind the clock
    held_until: int = 0  # after a pause of ours, event time doesn't run with the clock before this
    lateness: Lateness = msgspec.field(default_factory=Lateness)
    time: int | None = None  # event time at the last tick; the watermark follows it by the grace

    @property
    def has_lag(self) -> bool:
        return not self.partitions or any(own.has_lag for own in self.partitions.values())

    @property
    def frontier(self) -> int | None:
        return max(
            (own.frontier for own in self.partitions.values() if own.frontier is not None), default=None
        )

    @property
    def silence(self) -> int:
        """For how long the source is known to have had no new row."""
        return 0 if self.has_lag else min(map(self._silence, self.partitions.values()))

    def passed(self, tick: Tick) -> int | None:
        """The time since the last tick; None if we weren't running."""
        passed = tick.now - (self.now or 0)
        return max(passed, 0) if passed <= tick.interval else None

    def observe(self, tick: Tick, grace: int, watermark: int, recovering: bool) -> None:
        watching = not recovering and tick.now - (self.checked or self.now or 0) <= tick.interval
        live = {number for number, own in self.partitions.items() if watching and not own.has_lag}
        if (passed := self.passed(tick)) is None:
            self._resume(tick.now)
        if tick.lag:
            self.partitions = {key: self.partitions.get(key) or Partition(tick.now) for key in tick.lag}
        for number, own in self.partitions.items():
            own.has_lag = tick.lag.get(number, 1) > 0
        for sample in tick.samples:
            self._take(sample, tick, grace, watermark, sample.partition in live)
        if self.caught_up is None and not self.has_lag:
            self.caught_up = tick.now
        self.now, self.checked = tick.now, self.checked if tick.away else tick.checked
        self._mark_slow(passed or 0, grace, tick.now)

    def advance(self, grace: int, spacing: int, by_clock: bool, learning: bool) -> int | None:
        """Event time is that of the slowest active partition. While all are idle, it runs with the clock.

        `spacing` is the usual span between rows.
        """
        now = self.now or 0
        if not self.has_been_live:
            if now - (self.caught_up or now) > max(FIRST_ROW_WITHIN, grace, 3 * spacing):
                self.delay = 0  # the stream is not delayed, but silent
            by_clock &= not (learning and now - (self.frontier or 0) < FIRST_ROW_WITHIN)
        by_clock &= self.checked is not None and now >= self.held_until
        if active := [own for own in self._active(grace) if not own.slow]:
            times = [
                own.frontier + self._silence(own) * by_clock for own in active if own.frontier is not None
            ]
            time = min(times) if len(times) == len(active) else None
            if time is not None and self.checked is None and not self.has_lag:
                time = max(time, max(times) - LONGEST_WAIT)  # no further tick may come to end the wait
        else:
            for own in self.partitions.values():
                own.on_idle(grace)
            time = (
                max((self.checked or now) - self.delay, self.frontier or -END) if by_clock else self.frontier
            )
        self.time = None if time is None else min(time, now)
        return self.time

    def start_at(self, now: int) -> None:
        """Takes the stream to have reached the present."""
        self.delay, self.has_been_live = 0, True
        for own in self.partitions.values():
            own.frontier, own.arrival = now, now

    def slowest_with_lag(self) -> tuple[int, int] | None:
        """Of the partitions with unread rows, the one that is furthest back, and its frontier."""
        waited_for = ((key, own) for key, own in self.partitions.items() if own.has_lag and not own.slow)
        frontiers = ((key, -END if own.frontier is None else own.frontier) for key, own in waited_for)
        return min(frontiers, key=lambda pair: pair[1], default=None)

    def _resume(self, now: int) -> None:
        """Producers may have been cut off with us. Each silence gives them time to resend only once."""
        self.caught_up = self.caught_up if self.has_been_live else None
        if self.now and any(
            own.arrival > self.held_until - RECONNECT_WITHIN for own in self.partitions.values()
        ):
            self.held_until = now + min(now - self.now, RECONNECT_WITHIN)

    def _take(self, sample: Sample, tick: Tick, grace: int, watermark: int, live: bool) -> None:
        own, now = self.partitions.setdefault(sample.partition, Partition(tick.now)), tick.now
        own.measure_offsets(sample.spread, now, max(self.time or -END, watermark), watermark)
        if not own.observe(sample, now, grace, watermark):
            if tick.checked is None and min(own.recent) > now:  # all are ahead, and no clock will move time
                own.frontier, own.arrival = now, now
        elif not own.slow:
            if live:
                self._learn_lateness(sample, now, grace)
            delay = max(now - (self.frontier or now), 0)
            self.delay = min(delay, self.delay) if self.has_been_live and not live else delay
            self.has_been_live |= self.caught_up is not None

    def _learn_lateness(self, sample: Sample, now: int, grace: int) -> None:
        """From rows that come along with fresh ones: not from a slow partition, nor from stragglers."""
        is_first_flush = not self.has_been_live and now - min(sample.spread, default=now) < FIRST_ROW_WITHIN
        if (expected := now if is_first_flush else self.time) and sample.latest[-1] >= expected - grace:
            self.lateness.add([expected - time for time in sample.spread], sample.rows, now)

    def _silence(self, own: Partition) -> int:
        return 0 if own.has_lag else max((self.checked or self.now or 0) - own.arrival, 0)

    def _active(self, grace: int) -> list[Partition]:
        return [own for own in self.partitions.values() if self._silence(own) <= max(grace, _SHORTEST_IDLE)]

    def _mark_slow(self, passed: int, grace: int, now: int) -> None:
        if sum(own.weight for own in self.partitions.values()) > _WEIGHED_ROWS:
            for own in self.partitions.values():
                own.weight /= 2
        times = [
            (own.frontier + self._silence(own), own)
            for own in self._active(grace)
            if own.frontier is not None
        ]
        times.sort(key=lambda pair: pair[0])
        if all(own.slow for _, own in times):
            others = max((own.arrival for own in self.partitions.values() if not own.slow), default=0)
            for _, own in times if now - others > _FOLLOW_SLOW_AFTER else ():
                own.slow, own.target = False, None
            return
        weights = list(accumulate(own.weight for _, own in times))
        most = next(
            time
            for (time, _), so_far in zip(times, weights, strict=True)
            if so_far >= _MAJORITY * weights[-1]
        )
        for time, own in times:
            own.compare(time, most, passed)
