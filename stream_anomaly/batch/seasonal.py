"""Twitter's Seasonal-Hybrid ESD: take out the season, then test what is left on median and MAD."""

from datetime import timedelta
from math import ceil
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field

from stream_anomaly.batch.band import ratio
from stream_anomaly.batch.esd import Direction, esd
from stream_anomaly.batch.inputs import column
from stream_anomaly.batch.parameters import Count, Probability
from stream_anomaly.batch.result import Result
from stream_anomaly.durations import DAY, HOUR, format_duration, parse_duration
from stream_anomaly.errors import InputError
from stream_anomaly.points import Flags, Floats, Ints

_PEAK_QUANTILES = {"med_max": 0.5, "p95": 0.95, "p99": 0.99}
_MOST_STEPS = 10  # grid steps per value; sparser times count as irregular


def _points_or_duration(period: Any) -> int | timedelta:
    if not str(period).strip().isdecimal():
        return timedelta(microseconds=parse_duration(period) // 1000)
    if int(period) < 2:
        raise ValueError("it must be 2 points or more")
    return int(period)


def shesd(
    x: ArrayLike,
    period: Annotated[int | timedelta, BeforeValidator(_points_or_duration)],
    max_anoms: Annotated[float, Field(gt=0, le=0.49)] = 0.1,
    direction: Direction = "both",
    alpha: Probability = 0.05,
    only_last: bool | Literal["day", "hr"] = False,
    threshold: Literal["None", "med_max", "p95", "p99"] | None = None,
    longterm_period: Count | None = None,
    times: Any = None,
) -> Result:
    """S-H-ESD. Scores are multiples of the critical deviation.

    `period` is a number of values, or a duration such as "1d", which needs `times` or an index of times.
    `only_last` reports the last period alone, and `threshold` only values that reach the median or a
    percentile of the periods' maxima. With `times`, both go by the clock: the last day or hour, and the
    maxima of calendar days. `longterm_period` tests windows of that many values, each on its own.
    """
    values = column(x, 4)
    if times is None and isinstance(period, timedelta) and (index := getattr(x, "index", None)) is not None:
        times = index if getattr(index, "inferred_type", "") == "datetime64" else None
    clock = None if times is None else _wall_clock(times, len(values))
    rows = np.flatnonzero(~np.isnan(values))
    steps, period = _on_a_grid(rows, clock, period)
    if steps[-1] + 1 < 2 * period:
        raise InputError(f"too few rows: two periods are {2 * period:,} values, and there are {len(rows):,}")
    length = min(longterm_period or len(rows), len(rows))
    if longterm_period and longterm_period < 2 * period:
        raise InputError(f"longterm_period must hold two periods, so {2 * period} values or more")
    if not (most := int(length * max_anoms)):
        raise InputError(f"max_anoms={max_anoms:g} of {length} values allows no outlier at all; raise it")

    outliers = np.zeros(len(values), bool)
    center, half_width, season, trend = np.full((4, len(values)), np.nan)
    for start in reversed(range(0, len(rows), length)):
        first = min(start, len(rows) - length)
        part, at = rows[first : first + length], steps[first : first + length] - steps[first]
        # Gaps are interpolated so that the season keeps its phase, but only real values are tested.
        interpolated = np.interp(np.arange(at[-1] + 1), at, values[part])
        season[part], trend[part] = (whole[at] for whole in decompose(interpolated, period))
        test = esd(values[part] - season[part], most, alpha, direction, robust=True)
        level, scale, critical = test.band
        unflagged = part[~outliers[part]]  # windows overlap; an outlier keeps its first band
        outliers[part[test.removed[: test.found]]] = True
        center[unflagged], half_width[unflagged] = season[unflagged] + level, scale * critical

    least = None
    if threshold in _PEAK_QUANTILES:
        blocks = rows // period if clock is None else clock[rows] // DAY
        peaks = np.maximum.reduceat(values[rows], np.flatnonzero(np.diff(blocks, prepend=blocks[0] - 1)))
        least = np.quantile(peaks, _PEAK_QUANTILES[threshold])
        outliers &= values >= least
    if only_last:
        outliers &= _latest(only_last, len(values), period, clock)
    return Result(
        ratio(np.abs(values - center), half_width),
        1.0,
        outliers=outliers,
        center=center,
        lower=center - (np.inf if direction == "pos" else half_width),
        upper=center + (np.inf if direction == "neg" else half_width),
        expected=season + trend,
        season=season,
        trend=trend,
        period=period,
        threshold_value=least,
    )


def decompose(values: Floats, period: int) -> tuple[Floats, Floats]:
    """Season and trend, as R's `stl(s.window="periodic", robust=TRUE)` gives them."""
    n = len(values)
    phase = np.arange(n) % period
    usual = phase_quantile(values, period, 0.5)
    # Where most values repeat exactly, STL's weights divide by a MAD of 0 and a spike leaks into every cycle.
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


def _on_a_grid(rows: Ints, clock: Ints | None, period: int | timedelta) -> tuple[Ints, int]:
    """How many steps each of these rows is from the first, and how many make a period."""
    gaps = np.diff(rows if clock is None else clock[rows])
    step = 1 if clock is None else int(np.median(np.diff(clock)))
    steps = np.append(0, np.maximum(np.rint(gaps / max(step, 1)), 1).cumsum())
    if isinstance(period, int):  # where most steps have no row, as for a shop's hours, it counts the rows
        regular = steps[-1] < 2 * (rows[-1] - rows[0] + 1)
        return steps.astype(np.int64) if regular else rows - rows[0], period
    if clock is None:
        raise InputError("a period that is a duration needs times; without them, give a number of values")
    if step <= 0 or steps[-1] > _MOST_STEPS * len(rows):
        raise InputError("the times have no regular step; put the rows into buckets, or judge each key alone")
    if (count := round(parse_duration(period) / step)) < 2:
        raise InputError(f"the period must hold two steps or more, and a step is {format_duration(step)}")
    return steps.astype(np.int64), count


def _wall_clock(times: Any, count: int) -> Ints:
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
