"""The result of a one-column method that flags whatever lies outside a band."""

from typing import Any

import numpy as np

from stream_anomaly.batch.inputs import column
from stream_anomaly.batch.result import Result
from stream_anomaly.errors import InputError
from stream_anomaly.points import Floats

MAD_TO_SIGMA = 1.4826
_LEAST_SPREAD = 1e-150  # squares of smaller differences underflow


def ratio(distance: Any, scale: Any) -> Floats:
    """A distance in units of a scale that may be 0: no distance is still 0, and any other is infinite."""
    if isinstance(scale, float) and scale:
        return np.asarray(distance / scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(distance == 0, 0.0, np.divide(distance, scale))


def banded(x: Floats, center: float, scale: float, threshold: float, /, **figures: Any) -> Result:
    """Scores are distances from the centre, in units of the scale."""
    return Result(
        ratio(np.abs(x - center), scale),
        threshold,
        model=lambda new: ratio(np.abs(column(new) - center), scale),
        center=center,
        lower=center - threshold * scale,
        upper=center + threshold * scale,
        **figures,
    )


def fenced(
    x: Floats, box: tuple[float, float], units: tuple[float, float], threshold: float, /, **figures: Any
) -> Result:
    """Scores are distances outside the box, in each side's unit. Outliers lie past `lower` or `upper`."""

    def score(values: Floats) -> Floats:
        below, above = np.maximum(box[0] - values, 0), np.maximum(values - box[1], 0)
        return ratio(below, units[0]) + ratio(above, units[1])

    figures.setdefault("outliers", (x < figures["lower"]) | (x > figures["upper"]))
    return Result(score(x), threshold, model=lambda new: score(column(new)), **figures)


def between(x: Floats, center: float, lower: float, upper: float, /, **figures: Any) -> Result:
    """Scores are 0 at the centre and 1 at either bound."""
    units = center - lower, upper - center
    return fenced(x, (center, center), units, 1.0, center=center, lower=lower, upper=upper, **figures)


def mean_and_sd(values: Floats) -> tuple[Any, Any]:
    """Of each column. A constant one has exactly its value and 0, with no rounding noise."""
    shift = np.sort(values[:9], axis=0)[min(len(values), 9) // 2]
    centred = values - shift
    centred -= (mean := centred.mean(axis=0))
    sd = np.sqrt(np.square(centred, out=centred).sum(axis=0) / (len(values) - 1))
    if (tiny := sd < _LEAST_SPREAD).any() and (tiny & (values != shift)).any():
        raise InputError(f"a column's values differ by less than {_LEAST_SPREAD:g}; take their logarithms")
    return shift + mean, sd
