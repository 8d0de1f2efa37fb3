"""The rolling robust z-score."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.jit import kernel
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.scale import MAD_TO_SIGMA, floored, is_flat, is_outage
from stream_anomaly.online.sorted_window import mad, median, rank, replace
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts

_WARM_UP = 30
_TAIL = 50  # where the MAD is 0, the scale comes from the range without a 50th at either end
_TAIL_RANGE_IN_SIGMAS = 4.1


class RobustZ(Detector):
    """|x - median| / (1.4826 MAD), exact over the previous `window` points. It judges from the 31st point on.

    >>> RobustZ(window=5).update([9.5, 10.5, 10.0, 11.0, 9.0, 17.413]).score[-1].round(3)
    np.float64(10.0)
    """

    name: ClassVar[str] = "robust-z"

    window: int = Field(288, ge=3, le=1_000_000)
    threshold: float = Field(10.0, gt=0)

    @property
    def limit(self) -> float:
        return self.threshold

    def allocate(self, series: int, columns: int) -> State:
        return {"counters": np.zeros((series, 4), np.int64), "windows": np.zeros((series, 2, self.window))}

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        _judge(state["counters"], state["windows"], self.threshold, points, out)


@kernel
def _judge(counters: Ints, windows: Floats, threshold: float, points: Points, out: Verdicts) -> None:
    window = windows.shape[2]
    warm_up = min(window, _WARM_UP)
    for run, series in enumerate(points.series):
        recent, ordered = windows[series, 0], windows[series, 1]
        size, oldest, start, fractions = counters[series]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value = points.values[i, 0]
            fractions |= value != np.floor(value)
            if size >= warm_up:
                centre = median(ordered, size)
                distance, start = mad(ordered, size, centre, start)
                scale = MAD_TO_SIGMA * distance
                if is_flat(scale, centre):
                    scale = (
                        ordered[size - 1 - size // _TAIL] - ordered[size // _TAIL]
                    ) / _TAIL_RANGE_IN_SIGMAS
                scale = floored(scale, centre, not fractions)
                lower = centre - threshold * scale
                out.score[i] = abs(value - centre) / scale
                out.expected[i, 0], out.lower[i, 0], out.upper[i, 0] = (
                    centre,
                    lower,
                    centre + threshold * scale,
                )
                if is_outage(value, lower):
                    continue
            replace(ordered, size, rank(ordered, size, recent[oldest]) if size == window else size, value)
            recent[oldest] = value
            oldest = oldest + 1 if oldest + 1 < window else 0
            size = min(size + 1, window)
        counters[series, 0], counters[series, 1] = size, oldest
        counters[series, 2], counters[series, 3] = start, fractions
