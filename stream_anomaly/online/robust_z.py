"""The rolling robust z-score."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stream_anomaly.batch.band import MAD_TO_SIGMA
from stream_anomaly.jit import kernel
from stream_anomaly.online.detector import CompiledDetector
from stream_anomaly.online.scale import floored, is_flat, is_outage
from stream_anomaly.online.sorted_window import mad, median, rank, replace
from stream_anomaly.points import Floats, Points, State, Verdicts

_WARM_UP = 30
_BUSY = 5  # sigmas above zero; such a series' zero is an outage even where the threshold is higher
_OUTAGE = 2  # times the threshold
_TAIL = 50  # where the MAD is 0, the scale comes from the range without a 50th at either end
_TAIL_RANGE_IN_SIGMAS = 4.1

SERIES = np.dtype(
    [
        ("size", np.int64),  # of the window so far
        ("oldest", np.int64),  # the place of its oldest value
        ("mad_start", np.int64),  # where the half that is nearest the median starts, in sorted order
        ("fractions", np.int64),  # 1 once a value was not whole
    ]
)


class RobustZ(CompiledDetector):
    """|x - median| / (1.4826 MAD), exact over the previous `window` points, from the 31st point on."""

    name: ClassVar[str] = "robust-z"

    window: int = Field(288, ge=3, le=1_000_000)
    threshold: float = Field(10.0, gt=0)

    @property
    def limit(self) -> float:
        return self.threshold

    def allocate(self, series: int, columns: int) -> State:
        return {"series": np.zeros(series, SERIES), "windows": np.zeros((series, 2, self.window))}

    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]:
        return partial(_judge, state["series"], state["windows"], self.threshold, points, out)


@kernel
def _judge(state: NDArray[Any], windows: Floats, threshold: float, points: Points, out: Verdicts) -> None:
    window = windows.shape[2]
    warm_up = min(window, _WARM_UP)
    for run, series in enumerate(points.series):
        recent, ordered = windows[series, 0], windows[series, 1]
        own = state[series]
        size, oldest, start, fractions = own["size"], own["oldest"], own["mad_start"], own["fractions"]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value = points.values[i, 0]
            fractions |= value != np.floor(value)
            # Asked early, these are answered while the MAD is found.
            place = rank(ordered, size, value)
            hole = rank(ordered, size, recent[oldest]) if size == window else size
            if size >= warm_up:
                centre = median(ordered, size)
                distance, start = mad(ordered, size, centre, start)
                scale = MAD_TO_SIGMA * distance
                if is_flat(scale, centre):
                    scale = (
                        ordered[size - 1 - size // _TAIL] - ordered[size // _TAIL]
                    ) / _TAIL_RANGE_IN_SIGMAS
                never_varied = ordered[0] == ordered[size - 1] != 0  # a gauge such as `up`, and no count
                scale = floored(scale, centre, not (fractions or never_varied))
                score, lower = abs(value - centre) / scale, centre - threshold * scale
                if value == 0 and lower <= 0 < ordered[0] and centre > _BUSY * scale:
                    score, lower = _OUTAGE * threshold, centre * (1 - 1 / _OUTAGE)
                out.score[i], out.expected[i, 0] = score, centre
                out.lower[i, 0], out.upper[i, 0] = lower, centre + threshold * scale
                if is_outage(value, lower):
                    continue
            replace(ordered, hole, place, value)
            recent[oldest] = value
            oldest = oldest + 1 if oldest + 1 < window else 0
            size = min(size + 1, window)
        own["size"], own["oldest"], own["mad_start"], own["fractions"] = size, oldest, start, fractions
