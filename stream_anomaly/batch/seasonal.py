"""Twitter's Seasonal-Hybrid ESD: take out the season, then test what is left on median and MAD."""

from math import ceil
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from stream_anomaly.batch.band import ratio
from stream_anomaly.batch.esd import Direction, esd
from stream_anomaly.batch.inputs import column
from stream_anomaly.batch.parameters import Count, Probability, checked
from stream_anomaly.batch.result import Result
from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.errors import InputError
from stream_anomaly.points import Flags, Floats, Ints

_PEAK_QUANTILES = {"med_max": 0.5, "p95": 0.95, "p99": 0.99}


@checked
def shesd(
    x: ArrayLike,
    period: Annotated[int, Field(ge=2)],
    max_anoms: Annotated[float, Field(gt=0, le=0.49)] = 0.1,
    direction: Direction = "both",
    alpha: Probability = 0.05,
    only_last: bool | Literal["day", "hr"] = False,
    threshold: Literal["None", "med_max", "p95", "p99"] | None = None,
    longterm_period: Count | None = None,
    times: Any = None,
) -> Result:
    """S-H-ESD on evenly spaced values, `period` to a season. Scores are multiples of the critical deviation.

    `only_last` reports the last period alone, and `threshold` only values that reach the median or a
    percentile of the periods' maxima. With `times`, both go by the clock: the last day or hour, and the
    maxima of calendar days. `longterm_period` tests stretches of that many values, each on its own.
    """
    values = column(x, 2 * period)
    rows = np.flatnonzero(~np.isnan(values))
    if len(holes := np.flatnonzero(np.diff(rows) > 1)):
        raise InputError(
            f"the value at position {rows[holes[0]] + 1} is missing; fill gaps inside the series"
        )
    length = min(longterm_period or len(rows), len(rows))
    if length < 2 * period:
        raise InputError(f"longterm_period must hold two periods, so {2 * period} values or more")
    if not (most := int(length * max_anoms)):
        raise InputError(f"max_anoms={max_anoms:g} of {length} values allows no outlier at all; raise it")

    outliers = np.zeros(len(values), bool)
    center, reach, expected = np.full((3, len(values)), np.nan)
    for start in reversed(range(0, len(rows), length)):
        part = rows[min(start, len(rows) - length) :][:length]
        season, trend = decompose(values[part], period)
        steps = esd(values[part] - season, most, alpha, direction, robust=True)
        level, scale, critical = steps.band
        fresh = ~outliers[part]  # the last two stretches overlap, and an outlier keeps the band that it broke
        outliers[part[steps.removed[: steps.found]]] = True
        center[part[fresh]], reach[part[fresh]] = season[fresh] + level, scale * critical
        expected[part] = season + trend

    clock = None if times is None else _clock(times, len(values))
    least = None
    if threshold in _PEAK_QUANTILES:
        blocks = rows // period if clock is None else clock[rows] // DAY
        peaks = np.maximum.reduceat(values[rows], np.flatnonzero(np.diff(blocks, prepend=blocks[0] - 1)))
        least = np.quantile(peaks, _PEAK_QUANTILES[threshold])
        outliers &= values >= least
    if only_last:
        outliers &= _latest(only_last, len(values), period, clock)
    return Result(
        ratio(np.abs(values - center), reach),
        1.0,
        outliers=outliers,
        center=center,
        lower=center - (np.inf if direction == "pos" else reach),
        upper=center + (np.inf if direction == "neg" else reach),
        expected=expected,
        threshold_value=least,
    )


def decompose(values: Floats, period: int) -> tuple[Floats, Floats]:
    """Season and trend, as R's `stl(s.window="periodic", robust=TRUE)` gives them."""
    n = len(values)
    phase = np.arange(n) % period
    usual = phase_quantile(values, period, 0.5)
    # Where most values repeat exactly, STL's weights divide by a MAD of 0 and a spike echoes in every cycle.
    if np.count_nonzero(values != usual[phase]) < (n - period) / 2:
        return usual[phase], np.zeros(n)

    from statsmodels.tsa.seasonal import STL

    seasonal = 10 * n + 1
    trend = ceil(1.5 * period / (1 - 1.5 / seasonal)) | 1
    fit = STL(
        values,
        period=period,
        seasonal=seasonal,
        trend=trend,
        low_pass=(period + 1) | 1,
        seasonal_deg=0,
        robust=True,
        seasonal_jump=ceil(seasonal / 10),
        trend_jump=ceil(trend / 10),
        low_pass_jump=ceil((period | 1) / 10),
    ).fit(inner_iter=1, outer_iter=15)
    return (np.bincount(phase, fit.seasonal) / np.bincount(phase))[phase], fit.trend


def phase_quantile(values: Floats, period: int, quantile: float) -> Floats:
    """For each phase, the nearest of its own values (the lower of two), or NaN where it has none."""
    cycles = np.concatenate([values, np.full(-len(values) % period, np.nan)]).reshape(-1, period)
    ordered = np.sort(cycles, axis=0)
    ranks = np.ceil(quantile * ((~np.isnan(ordered)).sum(axis=0) - 1) - 0.5).astype(np.int64)
    return np.asarray(ordered[ranks, np.arange(period)])


def _clock(times: Any, count: int) -> Ints:
    import pandas as pd

    try:
        index = pd.DatetimeIndex(times)
    except (TypeError, ValueError) as error:
        raise InputError(f"times: {error}") from None
    if len(index) != count or not index.is_monotonic_increasing:
        raise InputError("times: there must be one for each value, in ascending order")
    return np.asarray(index.tz_localize(None).as_unit("ns").asi8)


def _latest(span: bool | str, count: int, period: int, clock: Ints | None) -> Flags:
    if span is True:
        return np.arange(count) >= count - period
    if clock is None:
        raise InputError(
            f"only_last={span!r} needs times; without them, only_last=true keeps the last period"
        )
    return np.asarray(clock > clock[-1] - (DAY if span == "day" else HOUR))
