"""Points and verdicts, as batches of columns. Kernels take both as they are."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
State = dict[str, NDArray[Any]]
Saved = dict[str, NDArray[Any] | None]  # None: as it was at the last save


class Points(NamedTuple):
    """Points in runs: run r is `bounds[r]:bounds[r + 1]`, all of series `series[r]`, in time order.

    A series has at most one run, and the runs are in order of series. Times may repeat or leave gaps.
    """

    series: Ints
    bounds: Ints
    time: Ints  # nanoseconds since 1970, UTC
    local: Ints  # the same moments on the local wall clock, which jumps when the clocks change
    step: Ints  # the series' regular step as known at this point; 0 while unknown, and for irregular events
    values: Floats  # points x columns; finite, except that some of several columns may be NaN
    weight: Floats  # the events behind each point: 1 for a row, and 0 for an empty bucket
    totals: bool = False  # whether values are counts or sums of their events, rather than means or the like
    new_normal_after: int = 0  # `alert.new_normal_after` in nanoseconds; 0 leaves it to the detector
    each: bool = False  # whether each anomalous point is an alert of its own


class Verdicts(NamedTuple):
    """What a detector made of each point, from earlier points alone. NaN while it is still learning."""

    score: Floats  # higher is stranger; above the detector's threshold is anomalous
    expected: Floats  # points x columns, like the next three
    lower: Floats
    upper: Floats
    share: Floats  # each column's part of the score; only multivariate detectors fill it
    phrase: NDArray[np.uint8]  # which of the detector's `phrases` explains the score

    @classmethod
    def blank(cls, points: int, columns: int) -> "Verdicts":
        score, cells = np.empty(points), np.empty((4, points, columns))
        score.fill(np.nan)  # `np.full` takes several times as long for a small batch
        cells.fill(np.nan)
        return cls(score, cells[0], cells[1], cells[2], cells[3], np.zeros(points, np.uint8))

    def part(self, points: slice) -> "Verdicts":
        cells = (self.expected[points], self.lower[points], self.upper[points], self.share[points])
        return Verdicts(self.score[points], *cells, self.phrase[points])

    def put(self, points: Flags, others: "Verdicts") -> None:
        for mine, theirs in zip(self, others, strict=True):
            np.asarray(mine)[points] = theirs


def any_finite(values: Floats) -> Flags:
    """Which points have a value in some column."""
    finite = np.isfinite(values)
    return np.asarray(finite[:, 0] if values.shape[1] == 1 else finite.any(axis=1))
