"""Times without a zone, through the hour that a clock change repeats."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import present, to_arrow, to_numpy
from stream_anomaly.durations import HOUR
from stream_anomaly.parsing.dates import NO_TIME
from stream_anomaly.parsing.times import Stamps
from stream_anomaly.points import Ints
from stream_anomaly.zone import from_local, to_local

SeriesId = tuple[bool | str, ...]
Identify = Callable[[Ints, Ints], Sequence[SeriesId]]
"""Given some rows and their likely times, a key for each that tells its series from the others."""

_PAST_THE_CHANGE = 4 * HOUR


def wall_clock(times: pa.Array, zone: str) -> pa.Array:
    """Timestamps in nanoseconds as the zone's clocks showed them, without a zone."""
    local = to_local(to_numpy(times.view(pa.int64())), zone)
    return to_arrow(local, present(times)).view(pa.timestamp("ns"))


def second_passes(wall: Ints, first: Ints, zone: str) -> tuple[Ints, Ints]:
    """Which wall times the clocks show twice, and for those, the second time at which they do."""
    later = first + _PAST_THE_CHANGE
    second = wall - (to_local(later, zone) - later)
    rows = np.flatnonzero(second > first)
    return rows[to_local(second[rows], zone) == wall[rows]], second


class WallClock(msgspec.Struct):
    """Follows rows in their source's order, oldest or newest first, to tell that hour's two passes apart.

    The other pass begins where the times reverse. Hourly points don't reverse, so there it begins where a
    series repeats. A time in the missing hour of spring counts as the moment of the change.
    """

    last: int | None = None  # the latest row's wall time
    inside: bool = False  # whether that row was in a repeated hour
    direction: int = 1  # -1 where the newest row comes first
    turned: bool = False  # the other pass has begun
    hourly: bool = False  # no step within this hour has been shorter than it
    seen: set[SeriesId] = set()  # in this repeated hour, of hourly points
    repeated: int = 0  # rows so far that were in such an hour

    def copy(self) -> "WallClock":
        return msgspec.structs.replace(self, seen=set(self.seen))

    def to_utc(self, stamps: Stamps, zone: str, identify: Identify | None) -> Ints:
        """`identify` is None for events, of which one series may have several at the same time."""
        if zone == "UTC" or not len(local := np.flatnonzero(~stamps.zoned & (stamps.time != NO_TIME))):
            return stamps.time
        times = stamps.time.copy()
        times[local] = self._follow(times[local], local, zone, identify)
        return times

    def _follow(self, wall: Ints, places: Ints, zone: str, identify: Identify | None) -> Ints:
        times = from_local(wall, zone)
        rows, second = second_passes(wall, times, zone)
        self.repeated += len(rows)
        keys = identify(places[rows], times[rows]) if identify and len(rows) else [()] * len(rows)
        expected = 0
        for row, key in zip(rows.tolist(), keys, strict=True):
            if row != expected:
                self.last, self.inside = int(wall[row - 1]), False
            if self._in_second_pass(int(wall[row]), int(second[row] - times[row]), key, identify is not None):
                times[row] = second[row]
            expected = row + 1
        if expected != len(wall):
            self.last, self.inside, self.seen = int(wall[-1]), False, set()
        return times

    def _in_second_pass(self, wall: int, shift: int, key: SeriesId, points: bool) -> bool:
        step = 0 if self.last is None else wall - self.last
        if not self.inside or abs(step) > shift:
            self.direction = -1 if -_PAST_THE_CHANGE < step < 0 else 1
            self.turned, self.hourly, self.seen = False, points and abs(step) >= shift, set()
        elif -step * self.direction >= shift // 4:  # a smaller step back is a late row
            self.turned = True
        elif step:
            self.hourly = False
        if self.hourly:
            self.turned = key in self.seen
            self.seen.add(key)
        self.last, self.inside = wall, True
        return self.turned == (self.direction > 0)
