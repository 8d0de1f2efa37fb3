"""Where buckets start and end."""

import numpy as np

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.points import Ints
from stream_anomaly.zone import from_local, to_local

_FIRST_MONDAY = 4 * DAY
_RECENT = np.array([1_700_000_000 * 10**9])


class Grid:
    """Numbers buckets. Those over an hour follow the wall clock, and weeks start on Monday."""

    def __init__(self, every: int, zone: str) -> None:
        self.every = every
        self._zone = zone if every > HOUR else "UTC"
        if every > HOUR:
            self._origin = 0 if every % WEEK else _FIRST_MONDAY
        else:  # some zones are not whole hours from UTC
            self._origin = -int((to_local(_RECENT, zone) - _RECENT)[0] % HOUR)

    def buckets(self, time: Ints) -> Ints:
        plain = (time - self._origin) // self.every
        if self._zone == "UTC" or not len(time):
            return plain
        margin = DAY // self.every + 2
        near = np.arange(plain.min() - margin, plain.max() + margin)
        return near[np.searchsorted(self.starts(near), time, "right") - 1]

    def starts(self, buckets: Ints) -> Ints:
        return from_local(buckets * self.every + self._origin, self._zone)

    def bucket(self, time: int) -> int:
        return int(self.buckets(np.array([time]))[0])

    def start(self, bucket: int) -> int:
        return int(self.starts(np.array([bucket]))[0])

    def end_of(self, time: int) -> int:
        """The end of the bucket that holds this time."""
        return self.start(self.bucket(time) + 1)

    def lengths(self, starts: Ints) -> Ints | None:
        """The true lengths of the buckets that start at these times, if a clock change has altered any."""
        if self._zone == "UTC":
            return None
        lengths = self.starts(self.buckets(starts) + 1) - starts
        return None if (lengths == self.every).all() else lengths
