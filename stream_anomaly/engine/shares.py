"""Knows which series are shares, such as of payments that fail, and keeps their bands within 0 and 1."""

import numpy as np

from stream_anomaly.engine.arrivals import Arrivals, grown
from stream_anomaly.engine.judged import Judged
from stream_anomaly.points import Flags


class Shares:
    """A series is a share for as long as each point is a whole number of the events behind it.

    The band of any ratio stops at 0 until it has had a negative value, and at 1 until it has had one above 1.
    """

    def __init__(self, columns: int, is_ratio: bool) -> None:
        self.state = np.zeros(
            0, [(name, np.bool_, (columns,)) for name in ("negative", "above_one", "fraction")]
        )
        self.is_share: Flags = np.zeros(0, np.bool_)  # for each of the points that were adjusted last
        self._is_ratio = is_ratio

    def adjust(self, judged: Judged) -> None:
        points, verdicts = judged.points, judged.verdicts
        events = points.values * points.weight[:, None]
        negative = self._so_far("negative", points, points.values < 0)
        above_one = self._so_far("above_one", points, points.values > 1)
        fraction = self._so_far("fraction", points, np.abs(events - np.rint(events)) > 1e-12 * events)
        other = negative | above_one | fraction
        self.is_share = np.asarray(~other.any(axis=1))
        for beyond, clip, edge in ((negative, np.maximum, 0), (above_one, np.minimum, 1)):
            for figures in (verdicts.expected, verdicts.lower, verdicts.upper):
                clip(figures, edge, out=figures, where=~(beyond if self._is_ratio else other))

    def _so_far(self, name: str, points: Arrivals, flags: Flags) -> Flags:
        """Whether the flag has been set at this point of its series, or at an earlier one."""
        series, bounds = points.runs
        self.state = grown(self.state, int(series[-1]) + 1)
        # The series' number in the higher bits makes the running maximum start afresh with each run.
        marked = 2 * points.series[:, None] + (flags | self.state[name][points.series])
        so_far: Flags = np.maximum.accumulate(marked) % 2 == 1
        self.state[name][series] = so_far[bounds[1:] - 1]
        return so_far
