"""The test for a sudden change of the level. Values and their factors are square roots, unless signed."""

from typing import Any

import numpy as np

from stream_anomaly.engine.special_days.forecast import (
    Figures,
    Forecast,
    daily_range,
    restart_level,
    usual_level,
)
from stream_anomaly.engine.special_days.point import Point
from stream_anomaly.engine.special_days.shift import (
    continues_shift,
    count_return,
    extend_shift,
    is_accepted,
    is_outage,
)
from stream_anomaly.engine.special_days.thresholds import DOWN, SINGLE, SMOOTHED, UP, smooth, threshold
from stream_anomaly.jit import inline, kernel

_LEAST_CHANGE = 0.1  # a fifth of the value
_SURGE = 4**0.5
_NEAR_ZERO = 0.04**0.5
_RATE_FACTOR = 3  # on a rate itself, or on a share's complement
_FEW_EVENTS = 5**0.5
_DOUBTFUL = 1.5  # sigmas
_JUMP = 0.6  # of the threshold
_ANOMALOUS, _NOT_CALM, _STRONGEST = 1.01, 0.9, 1e6  # strengths


@inline
def most_rise(point: Point, only_rises: bool) -> float:
    """The largest factor that a special day explains. Only traffic may rise to any height."""
    return float(_RATE_FACTOR**0.5 if point.is_rate else _SURGE if only_rises else np.inf)


@kernel
def judge_change(own: Any, point: Point, forecast: Forecast, totals: bool, only_rises: bool) -> Figures:
    value, (centre, low, high, _, sigma) = point.value, forecast
    # A return to the usual level is no incident, and after closed hours the day's level is yet to be seen.
    ordinary = usual_level(own, point.weekend, point.slot)
    usual = max(high, ordinary)
    if point.is_rate and ordinary > -np.inf:
        low, high = min(low, ordinary), usual
    residual, least = (value - min(max(value, low), high)) / sigma, _least_change(own, point, forecast)
    size, significance = abs(residual) * sigma, _significance(own, residual)
    own.in_doubt = significance < 1 and size > max(least, _DOUBTFUL * sigma)
    strength = change = min(significance, size / (least + sigma), _STRONGEST)
    ceiling = usual + least + sigma
    if not own.signed and ((totals and not only_rises) or (low < usual / 2 and not point.is_rate)):
        ceiling = max(ceiling, _SURGE * usual, _FEW_EVENTS * point.is_count)
    if residual > 0:  # a surge below the ceiling is calm
        strength = min(change, size / (ceiling - high) / (1 if value > ceiling else 2))

    lasts = continues_shift(own, value, forecast)
    is_too_far = strength > 1 and _is_too_far(own, point, low, usual, only_rises)
    jumps = point.may_jump and (own.crossed or change > _JUMP) and not (lasts or is_too_far)
    if jumps or is_accepted(own, value):
        restart_level(own, value, forecast)
        own.shift, own.smoothed = 0, 0.0
        width = threshold(own, SINGLE, UP if residual > 0 else DOWN) * sigma
        return Figures(0.0, value, value - width, value + width)
    if is_outage(own, value) and low <= sigma:  # a zero in closed hours says nothing
        strength = _NOT_CALM
    elif lasts or change > 1:
        extend_shift(own, value, forecast, strength <= 1 and (own.is_surge or not lasts))
        strength = strength if own.is_surge else max(strength, _ANOMALOUS)
    else:
        count_return(own)

    lower = low - max(least + sigma, threshold(own, SINGLE, DOWN) * sigma)
    upper = max(ceiling, high + threshold(own, SINGLE, UP) * sigma)
    if strength > 1 and lower <= value <= upper:  # the points before it have added to the evidence
        edge = centre + (value - centre) / strength
        lower, upper = (lower, edge) if value > centre else (edge, upper)
    return Figures(strength, centre, lower, upper)


@inline
def _significance(own: Any, residual: float) -> float:
    """Of this residual or of the last few, in units of their thresholds."""
    side = UP if residual > 0 else DOWN
    single = threshold(own, SINGLE, side)
    smoothed = np.sign(residual) * smooth(own, min(max(residual, -single), single))
    return float(max(abs(residual) / single, smoothed / threshold(own, SMOOTHED, side)))


@inline
def _is_too_far(own: Any, point: Point, low: float, high: float, only_rises: bool) -> bool:
    """Whether a jump is more than a special day explains."""
    if own.signed:
        return False
    if point.value > high:
        return bool(point.value / most_rise(point, only_rises) > high)
    is_share = point.is_rate and not own.above_one
    has_tripled = is_share and 1 - point.value**2 > _RATE_FACTOR * (1 - low**2)
    return bool(point.value < _NEAR_ZERO * low or has_tripled)


@inline
def _least_change(own: Any, point: Point, forecast: Forecast) -> float:
    """What a different daily shape may explain. It is less for a flat shape, and more for an unknown one."""
    width, top = daily_range(own)
    is_known = own.shape_points[0, point.slot] + own.shape_points[1, point.slot] > 0 and top > 0
    size = width if own.signed else forecast.low * (min(3 * width / top, 1.0) if is_known else 2.0)
    return _LEAST_CHANGE * size * (2 if point.in_margin else 1)
