"""Distance from the centre, in standard deviations or in MADs."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from stream_anomaly.batch.band import MAD_TO_SIGMA, banded, mean_and_sd, ratio
from stream_anomaly.batch.inputs import column, present
from stream_anomaly.batch.parameters import Count, Positive, checked
from stream_anomaly.batch.result import Result
from stream_anomaly.points import Floats

_CELLS = 1 << 20  # of rolling windows held at a time


@checked
def zscore(x: ArrayLike, threshold: Positive = 3.0) -> Result:
    """|x - mean| / sd. The figure `z` keeps the sign."""
    values = column(x, 3)
    mean, sd = mean_and_sd(present(values))
    return banded(values, mean, sd, threshold, mean=mean, sd=sd, z=ratio(values - mean, sd))


@checked
def robust_z(x: ArrayLike, threshold: Positive = 3.0, constant: Positive = MAD_TO_SIGMA) -> Result:
    """|x - median| / (constant MAD). The figure `z` keeps the sign."""
    values = column(x, 3)
    median, mad = _median_and_mad(present(values), constant)
    return banded(values, median, mad, threshold, median=median, mad=mad, z=ratio(values - median, mad))


@checked
def hampel(
    x: ArrayLike,
    threshold: Positive = 3.0,
    half_window: Count | None = None,
    constant: Positive = MAD_TO_SIGMA,
) -> Result:
    """The robust z-score, over all values, or over `half_window` on either side, which skips the ends."""
    if half_window is None:
        return robust_z(x, threshold, constant)
    values = column(x, 2 * half_window + 1)
    rows = np.flatnonzero(~np.isnan(values))
    windows, middles = sliding_window_view(values[rows], 2 * half_window + 1), rows[half_window:-half_window]
    median, mad = np.full((2, len(values)), np.nan)
    size = _CELLS // windows.shape[1] + 1
    for start in range(0, len(windows), size):
        part = slice(start, start + size)
        median[middles[part]], mad[middles[part]] = _median_and_mad(windows[part].T, constant)
    lower, upper = median - threshold * mad, median + threshold * mad
    scores = ratio(np.abs(values - median), mad)
    return Result(scores, threshold, center=median, lower=lower, upper=upper, median=median, mad=mad)


def _median_and_mad(values: Floats, constant: float) -> tuple[Any, Any]:
    median = np.median(values, axis=0)
    return median, constant * np.median(np.abs(values - median), axis=0)
