"""Fences drawn from quantiles."""

from math import exp
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from stream_anomaly.batch.band import between, fenced
from stream_anomaly.batch.inputs import column, present
from stream_anomaly.batch.parameters import Positive
from stream_anomaly.batch.result import Result
from stream_anomaly.batch.skew import medcouple
from stream_anomaly.points import Floats

Quartiles = Literal["type7", "hinges"]
Exponent = Annotated[float, Field(ge=-100, le=100)]


def iqr(x: ArrayLike, k: Positive = 1.5, quartiles: Quartiles = "type7") -> Result:
    """Tukey's fences. Scores are interquartile ranges beyond the nearer quartile."""
    return _boxplot(column(x, 4), k, quartiles, 1.0, 1.0)


def adjusted_boxplot(x: ArrayLike, k: Positive = 1.5, a: Exponent = -4.0, b: Exponent = 3.0) -> Result:
    """Hubert and Vandervieren's fences, which stretch to the side of the skew."""
    values = column(x, 4)
    skew = medcouple(values)
    below, above = (a, b) if skew >= 0 else (-b, -a)
    return _boxplot(values, k, "hinges", exp(below * skew), exp(above * skew), medcouple=skew)


def percentile(
    x: ArrayLike,
    lower_prob: Annotated[float, Field(ge=0, le=0.5)] = 0.025,
    upper_prob: Annotated[float, Field(ge=0.5, le=1)] = 0.975,
) -> Result:
    """Whatever lies outside two type 7 quantiles. Scores are 0 at the median and 1 at either of them."""
    values = column(x, 3)
    lower, median, upper = np.quantile(present(values), [lower_prob, 0.5, upper_prob])
    return between(values, median, lower, upper)


def _boxplot(
    values: Floats, k: float, quartiles: Quartiles, below: float, above: float, **figures: float
) -> Result:
    ordered = np.sort(present(values))
    if quartiles == "hinges":
        half = (len(ordered) + 1) // 2
        q1, median, q3 = (np.median(part) for part in (ordered[:half], ordered, ordered[-half:]))
    else:
        q1, median, q3 = np.quantile(ordered, [0.25, 0.5, 0.75])
    lower, upper = q1 - k * below * (q3 - q1), q3 + k * above * (q3 - q1)
    inside = ordered[(lower <= ordered) & (ordered <= upper)]
    return fenced(
        values,
        (q1, q3),
        (below * (q3 - q1), above * (q3 - q1)),
        k,
        center=median,
        lower=lower,
        upper=upper,
        q1=q1,
        median=median,
        q3=q3,
        whiskers=inside[[0, -1]],
        **figures,
    )
