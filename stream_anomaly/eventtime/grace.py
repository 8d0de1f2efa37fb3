"""Learns how long to wait for rows, from how late they come."""

from bisect import bisect_left

import msgspec

from stream_anomaly.durations import MINUTE, SECOND

SHORTEST = 10 * SECOND
_EDGES = [int(0.8 * SHORTEST * 1.25**power) for power in range(19)]  # the last is 7.4 minutes
_SHORT_BINS = 13
LONG = _EDGES[_SHORT_BINS]  # 2.4 minutes. A longer grace delays alerts so much that more rows must need it
_IGNORED_SHORT, _IGNORED_LONG = 0.01, 0.2  # of the rows
_FEW_ROWS = 2.5
_HALF_LIFE = 10 * MINUTE


class Lateness(msgspec.Struct):
    """A histogram of the recent rows. Those that are later than the longest grace don't count."""

    counts: list[float] = msgspec.field(default_factory=lambda: [0.0] * (len(_EDGES) - 1))
    updated: int = 0

    @property
    def grace(self) -> int:
        if not any(self.counts):
            return SHORTEST
        return max(
            self._covering(_SHORT_BINS, _IGNORED_SHORT), self._covering(len(self.counts), _IGNORED_LONG)
        )

    def add(self, delays: list[int], rows: int, now: int) -> None:
        """The delays are a sample of so many rows."""
        if (passed := now - self.updated) >= SECOND:
            kept = 0.5 ** (min(passed, MINUTE) / _HALF_LIFE)  # so that sparse streams learn too
            self.counts, self.updated = [count * kept for count in self.counts], now
        for delay in delays:
            if (place := bisect_left(_EDGES, delay)) < len(self.counts):
                self.counts[place] += rows / len(delays)

    def _covering(self, bins: int, ignored: float) -> int:
        """A quarter more than the rows of the first bins need, but for a share of the latest ones."""
        allowed = max(ignored * sum(self.counts), _FEW_ROWS)
        for place in range(bins - 1, 0, -1):
            if (allowed := allowed - self.counts[place]) < 0:
                return _EDGES[place + 1]
        return SHORTEST
