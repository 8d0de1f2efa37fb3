"""Distance from the centre, in standard deviations or in MADs."""

import numpy as np
from numpy.typing import ArrayLike

from stream_anomaly.batch.band import MAD_TO_SIGMA, banded, mean_and_sd, ratio
from stream_anomaly.batch.inputs import column, present
from stream_anomaly.batch.parameters import Count, Positive
from stream_anomaly.batch.result import Result

_MEAN_DEVIATION_TO_SIGMA = np.sqrt(np.pi / 2)


def zscore(x: ArrayLike, threshold: Positive = 3.0) -> Result:
    """|x - mean| / sd. The figure `z` keeps the sign."""
    values = column(x, 3)
    mean, sd = mean_and_sd(present(values))
    return banded(values, mean, sd, threshold, mean=mean, sd=sd, z=ratio(values - mean, sd))


def robust_z(x: ArrayLike, threshold: Positive = 3.0, constant: Positive = MAD_TO_SIGMA) -> Result:
    """|x - median| / (constant MAD). The figure `z` keeps the sign.

    Where most values are equal, the MAD is 0, and the mean distance from the median stands in for it.
    """
    values = column(x, 3)
    median = np.median(present(values))
    away = np.abs(present(values) - median)
    mad = constant * np.median(away)
    scale = mad or _MEAN_DEVIATION_TO_SIGMA * away.mean()
    return banded(values, median, scale, threshold, median=median, mad=mad, z=ratio(values - median, scale))


def hampel(
    x: ArrayLike,
    threshold: Positive = 3.0,
    half_window: Count | None = None,
    constant: Positive = MAD_TO_SIGMA,
) -> Result:
    """The robust z-score, over all values, or over `half_window` on either side, which skips the ends."""
    if half_window is None:
        return robust_z(x, threshold, constant)
    from stream_anomaly.batch.medians import rolling_median_and_mad

    size = 2 * half_window + 1
    values = column(x, size)
    rows = np.flatnonzero(~np.isnan(values))
    median, mad = np.full((2, len(values)), np.nan)
    middles = rows[half_window:-half_window]
    median[middles], mad[middles] = rolling_median_and_mad(values[rows], np.sort(values[rows[:size]]))
    mad *= constant
    lower, upper = median - threshold * mad, median + threshold * mad
    scores = ratio(np.abs(values - median), mad)
    return Result(scores, threshold, center=median, lower=lower, upper=upper, median=median, mad=mad)
