"""How far one partition's event time has come."""

import msgspec

from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.eventtime.tick import SAMPLED, Sample

CLOCK_TOLERANCE = SECOND  # a row may be this far ahead of our clock
FAR_AHEAD = MINUTE
_AGREEING_WHEN_IDLE = 5  # rows
_JUMP, _JUMP_CONFIRMED = MINUTE, 2 * MINUTE  # in a backlog; by so long a stretch of rows after it
LONGEST_WAIT = 30 * SECOND  # for a partition that is read to its end and yet trails the others


class Partition(msgspec.Struct):
    arrival: int  # the clock when it last had new rows
    has_lag: bool = True
    weight: float = 0  # its recent rows
    recent: list[int] = []  # the last rows' times
    frontier: int | None = None  # the latest time that is no outlier among them
    jump: int | None = None  # a frontier that is still in doubt
    target: int | None = None  # where the others were when it began to trail them
    waited: int = 0  # for it to get there
    slow: bool = False  # it is no longer waited for
    offsets: list[int] = []  # of the last rows: positive if far ahead of the clock, negative if late, else 0
    off_from: int | None = None  # the clock since which the median offset has not been 0
    off_until: int = 0  # and when it was last measured

    @property
    def offset(self) -> int:
        return sorted(self.offsets)[len(self.offsets) // 2] if self.offsets else 0

    def observe(self, sample: Sample, now: int, grace: int, watermark: int) -> bool:
        """Returns whether the rows are new, which stragglers and stray times are not."""
        times = sample.latest if sample.latest[0] <= now + CLOCK_TOLERANCE else sample.spread or sample.latest
        self.weight, self.recent = self.weight + sample.rows, (self.recent + times)[-SAMPLED:]
        if (frontier := self._frontier(self.recent, now, grace)) is None:
            return False
        if self.frontier is not None:
            if self.has_lag:
                frontier = self._confirmed(frontier, self.frontier)
            elif not any(min(self.frontier, watermark) <= time <= frontier for time in times):
                return False
        self.frontier, self.arrival = frontier, now
        return True

    def on_idle(self, grace: int) -> None:
        """No more rows are coming, so fewer must do to confirm a jump."""
        last = self._frontier(self.recent[-_AGREEING_WHEN_IDLE:], self.arrival, grace)
        if self.frontier is not None and last is not None:
            self.frontier = max(self.frontier, last)

    def compare(self, time: int, others: int, passed: int) -> None:
        """Marks it as slow once it has taken too long to get to where the others were."""
        if self.slow:
            self.slow = time < others - LONGEST_WAIT // 2
        elif self.target is None or time >= self.target:
            self.target, self.waited = others, 0
        elif not self.has_lag:
            self.waited += passed
            self.slow = self.waited > LONGEST_WAIT

    def measure_offsets(self, times: list[int], now: int, expected: int, watermark: int) -> None:
        offsets = [
            time - now if time > now + FAR_AHEAD else min(time - expected, -1) if time < watermark else 0
            for time in times
        ]
        self.offsets = (self.offsets + offsets)[-SAMPLED:]
        self.off_from, self.off_until = (self.off_from or now) if self.offset else None, now

    def _frontier(self, times: list[int], now: int, grace: int) -> int | None:
        """The latest past time that is near most others. After a silence, one near the clock will do."""
        if not (past := sorted(time for time in times if time <= now + CLOCK_TOLERANCE)):
            return None
        lower, middle = past[len(past) // 4], past[(len(past) - 1) // 2]
        reach = max(
            middle + max(grace, 4 * (middle - lower)), (self.frontier or middle) + grace * (not self.has_lag)
        )
        was_silent = not self.has_lag and now - self.arrival > grace
        return next(time for time in reversed(past) if time <= reach or (was_silent and time >= now - grace))

    def _confirmed(self, frontier: int, before: int) -> int:
        """In a backlog, a jump may be a clock that was fast for a while."""
        if self.jump is not None and frontier >= self.jump + _JUMP_CONFIRMED:
            before, self.jump = self.jump, None
        if frontier <= before + _JUMP:
            self.jump = None
            return frontier
        self.jump = min(self.jump or frontier, frontier)
        return before
