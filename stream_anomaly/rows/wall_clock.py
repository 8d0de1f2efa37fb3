"""Times without a zone, through the hour that a clock change repeats."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from stream_anomaly.durations import HOUR
from stream_anomaly.points import Ints
from stream_anomaly.zone import from_local, to_local

KeysAt = Callable[[Ints], Sequence[Hashable]]

_PAST_THE_CHANGE = 4 * HOUR


class WallClock:
    """Follows rows in their source's order, oldest or newest first, to tell that hour's two passes apart.

    The other pass begins where the clock turns round. Hourly points show no turn, so there it begins where a
    key comes again. A time in the missing hour of spring counts as the moment of the change.
    """

    def __init__(self, zone: str) -> None:
        self._zone = zone
        self._last: int | None = None  # the latest row's wall time
        self._inside = False  # whether that row was in a repeated hour
        self._direction = 1
        self._turned = False
        self._hourly = False
        self._seen: set[Hashable] = set()

    def to_utc(self, wall: Ints, keys_at: KeysAt | None) -> Ints:
        """`keys_at` gives the keys of some rows. It is None for events, which may share a time and a key."""
        if self._zone == "UTC" or not len(wall):
            return wall
        times = from_local(wall, self._zone)
        later = times + _PAST_THE_CHANGE
        second = wall - (to_local(later, self._zone) - later)
        rows = np.flatnonzero(second > times)
        rows = rows[to_local(second[rows], self._zone) == wall[rows]]
        keys = keys_at(rows) if keys_at and len(rows) else range(len(rows))
        expected = 0
        for row, key in zip(rows.tolist(), keys, strict=True):
            if row != expected:
                self._last, self._inside = int(wall[row - 1]), False
            if self._in_second_pass(int(wall[row]), int(second[row] - times[row]), key, keys_at is not None):
                times[row] = second[row]
            expected = row + 1
        if expected != len(wall):
            self._last, self._inside = int(wall[-1]), False
        return times

    def _in_second_pass(self, wall: int, shift: int, key: Hashable, points: bool) -> bool:
        step = 0 if self._last is None else wall - self._last
        if not self._inside or abs(step) > shift:
            self._direction = -1 if -_PAST_THE_CHANGE < step < 0 else 1
            self._turned, self._hourly, self._seen = False, points and abs(step) >= shift, set()
        elif -step * self._direction >= shift // 4:  # less is rows that were logged a little late
            self._turned = True
        elif step:
            self._hourly = False
        if self._hourly:
            self._turned = key in self._seen
            self._seen.add(key)
        self._last, self._inside = wall, True
        return self._turned == (self._direction > 0)
