"""Finds sudden changes on special days. On other days it only learns, from what the detector passes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, HOUR, MINUTE
from stream_anomaly.engine.special_days import forecast, shift, thresholds, tripling
from stream_anomaly.engine.special_days.forecast import (
    Forecast,
    follow,
    learn_noise,
    learn_shape,
    place_of,
    predict,
    restart,
    restored,
    swing,
    transformed,
    usual_level,
)
from stream_anomaly.engine.special_days.shift import count_back, goes_on, hold, is_accepted, is_outage
from stream_anomaly.engine.special_days.thresholds import (
    DOWN,
    SINGLE,
    SMOOTHED,
    UP,
    learn_maxima,
    smooth,
    threshold,
)
from stream_anomaly.engine.special_days.tripling import judge_share, learn_share
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Flags, Floats, Ints

MARGIN = 2 * HOUR  # before and after a special day, for series with a point an hour or more
_FREE = 30 * MINUTE  # on either side of its start and end, in which the level may jump
_MEMORY, _MARGIN_MEMORY = 30 * MINUTE, 10 * MINUTE  # of the level
_MOST_MEMORY = 30  # points; the level has this many too while a change is in doubt
_WARM_UP, _DAILY_WARM_UP = 30, 10  # points
_LEAST_CHANGE = 0.1  # of a square root, so a fifth of the value
_SURGE = 2.0  # likewise: up to four times the value
_RATE_JUMP = 3  # a factor, on a rate or on what a share lacks to 1
_NEAR_ZERO = 0.2  # likewise: under 4% of the value
_FEW_EVENTS = 5
_DOUBTFUL = 1.5  # sigmas
_JUMP = 0.6  # of the threshold
_ANOMALOUS, _NOT_CALM, _STRONGEST = 1.01, 0.9, 1e6

COLUMN = np.dtype(
    [
        ("time", np.int64),  # of the last point, like the next
        ("day", np.int64),
        ("interval", np.float64),
        ("crossed", np.bool_),  # whether a special day has begun or ended since the level last moved
        ("above_one", np.bool_),  # whether it has been, which a share has not
        ("in_doubt", np.bool_),  # whether the last change was large, but not yet significant
        *forecast.FIELDS,
        *thresholds.FIELDS,
        *shift.FIELDS,
        *tripling.FIELDS,
    ],
    align=True,
)


class Batch(NamedTuple):
    series: Ints
    time: Ints
    local: Ints
    values: Floats
    weight: Floats
    strength: Floats  # the detector's
    inside: Flags  # a holiday or an event
    last_edge: Ints
    next_edge: Ints
    totals: bool  # sums and counts
    rates: bool  # the other aggregates, which don't grow with the traffic
    only_rises: bool  # no others are watched


class _Point(NamedTuple):
    value: float  # transformed
    weight: float
    weekend: int
    slot: int
    is_special: bool
    in_margin: bool
    may_jump: bool


@kernel
def find(state: NDArray[Any], blank: NDArray[Any], batch: Batch, special: Flags, out: Floats) -> None:
    """Marks the special points. For those, `out` gets each column's strength, expected value and band."""
    for i in range(len(batch.time)):
        for column in range(state.shape[1]):
            own, value = state[batch.series[i], column], batch.values[i, column]
            if np.isnan(value):
                continue
            if value < 0 and not own.signed:
                state[batch.series[i], column] = blank[0]
                own.signed = True
            own.above_one |= value > 1
            point = _observe(own, batch, i, transformed(own, value))
            ahead = predict(own, point.weekend, point.slot, point.weight)
            special[i] |= point.is_special
            if not point.is_special:
                _watch(own, point, ahead, batch.strength[i])
                if not batch.strength[i] > 1:
                    learn_share(own, value, point.weight)
            elif own.points >= (_WARM_UP if own.interval < DAY / 2 else _DAILY_WARM_UP):
                figures = _judge(own, point, ahead, batch, value <= batch.weight[i])
                for k, figure in enumerate(figures):
                    out[k, i, column] = restored(own, figure) if k else figure
                if batch.rates and not (own.above_one or own.signed) and own.trials:
                    figures = judge_share(own, value, point.weight, point.slot)
                    if figures[0] > out[0, i, column]:
                        out[:, i, column] = figures
            else:
                own.shift, own.run = 0, 0 if own.crossed else own.run
            _learn(own, point, ahead)


@inline
def _observe(own: Any, batch: Batch, i: int, value: float) -> _Point:
    time, day = batch.time[i], batch.local[i] // DAY
    gap = time - own.time if own.interval else 0
    own.crossed |= own.interval > 0 and own.time < batch.last_edge[i]
    usual_gap = gap if own.points < 2 else min(gap, 3 * own.interval)
    own.interval = max(own.interval + (usual_gap - own.interval) / min(max(own.points, 1), 20), 1e6)
    since, until = time - batch.last_edge[i], batch.next_edge[i] - time
    in_margin = (since < MARGIN or until <= MARGIN) and own.interval < 1.5 * HOUR
    free = max(_FREE, 1.1 * own.interval)
    may_jump = own.crossed or day != own.day or gap > 4 * free or (in_margin and min(since, until) <= free)
    own.time, own.day, own.in_doubt = time, day, False
    weekend, slot = place_of(batch.local[i])
    weight = 1.0 if batch.totals else batch.weight[i]
    return _Point(value, weight, weekend, slot, batch.inside[i] or in_margin, in_margin, may_jump)


@inline
def _residual(value: float, ahead: Forecast) -> float:
    return (value - min(max(value, ahead.low), ahead.high)) / ahead.sigma


@inline
def _watch(own: Any, point: _Point, ahead: Forecast, strength: float) -> None:
    """Holds the level through the detector's incidents, which may last into a special day."""
    if is_accepted(own, point.value):
        own.shift = own.run = 0
    elif strength > 1:
        hold(own, point.value, ahead, False)
    else:
        own.shift = 0
        learn_maxima(own, 0.0 if point.may_jump or own.points < _WARM_UP else _residual(point.value, ahead))


@kernel
def _judge(
    own: Any, point: _Point, ahead: Forecast, batch: Batch, is_count: bool
) -> tuple[float, float, float, float]:
    """The strength, the expected value and the band."""
    value, (centre, low, high, _, sigma) = point.value, ahead
    # A return to the usual level is no incident, and after closed hours the day's level is yet to be seen.
    ordinary = usual_level(own, point.weekend, point.slot)
    usual, is_rate = max(high, ordinary), batch.rates or not (batch.totals or own.above_one or own.signed)
    if is_rate and ordinary > -np.inf:
        low, high = min(low, ordinary), usual
    residual, least = (value - min(max(value, low), high)) / sigma, _least_change(own, point, ahead)
    side = UP if residual > 0 else DOWN
    single, size = threshold(own, SINGLE, side), abs(residual) * sigma
    smoothed = np.sign(residual) * smooth(own, min(max(residual, -single), single))
    significance = max(abs(residual) / single, smoothed / threshold(own, SMOOTHED, side))
    change = min(significance, size / (least + sigma), _STRONGEST)
    own.in_doubt = significance < 1 and size > max(least, _DOUBTFUL * sigma)
    ceiling = usual + least + sigma
    if not own.signed and ((batch.totals and not batch.only_rises) or (low < usual / 2 and not is_rate)):
        ceiling = max(ceiling, _SURGE * usual, _FEW_EVENTS**0.5 * is_count)
    strength = min(change, size / (ceiling - high) / (1 if value > ceiling else 2)) if side == UP else change

    lasts = goes_on(own, value, ahead)
    is_too_far = strength > 1 and _is_too_far(own, value, low, usual, is_rate, batch.only_rises)
    jumps = point.may_jump and (own.crossed or change > _JUMP) and not (lasts or is_too_far)
    if jumps or is_accepted(own, value):
        restart(own, value, ahead)
        own.shift, own.smoothed = 0, 0.0
        return 0.0, value, value - single * sigma, value + single * sigma
    if is_outage(own, value) and low <= sigma:  # a zero in closed hours says nothing
        strength = _NOT_CALM
    elif strength > 1 or lasts or change > 1:
        hold(own, value, ahead, strength <= 1 and (own.is_surge or not lasts))
        strength = strength if own.is_surge else max(strength, _ANOMALOUS)
    else:
        count_back(own)

    lower = low - max(least + sigma, threshold(own, SINGLE, DOWN) * sigma)
    upper = max(ceiling, high + threshold(own, SINGLE, UP) * sigma)
    if strength > 1 and lower <= value <= upper:  # the points before it have added to the evidence
        edge = centre + (value - centre) / strength
        lower, upper = (lower, edge) if value > centre else (edge, upper)
    return strength, centre, lower, upper


@inline
def _is_too_far(own: Any, value: float, low: float, high: float, is_rate: bool, only_rises: bool) -> bool:
    """Whether it is more than a special day's level explains. Only traffic may rise to any height."""
    if own.signed:
        return False
    if value > high:
        return bool(value**2 > _RATE_JUMP * high**2 if is_rate else only_rises and value > _SURGE * high)
    is_share = is_rate and not own.above_one
    return bool(value < _NEAR_ZERO * low or (is_share and 1 - value**2 > _RATE_JUMP * (1 - low**2)))


@inline
def _least_change(own: Any, point: _Point, ahead: Forecast) -> float:
    """What a different daily shape may explain. It is less for a flat shape, and more for an unknown one."""
    width, top = swing(own)
    is_known = own.shape_points[0, point.slot] + own.shape_points[1, point.slot] > 0 and top > 0
    size = width if own.signed else ahead.low * (min(3 * width / top, 1.0) if is_known else 2.0)
    return _LEAST_CHANGE * size * (2 if point.in_margin else 1)


@inline
def _learn(own: Any, point: _Point, ahead: Forecast) -> None:
    value, weight, weekend, slot, is_special, in_margin, _ = point
    if own.shift:  # the level goes on along the daily shape
        follow(own, ahead.centre, slot, 1.0)
        return
    is_closed = not value and own.shape_points[weekend, slot] and not own.shape[weekend, slot]
    is_opening = not (is_special or own.signed) and usual_level(own, weekend, slot) / 2 > max(
        ahead.low, 3 * ahead.sigma
    )
    if not (is_closed or is_opening or own.in_doubt) and (own.run or not is_special):
        learn_noise(own, value, weight, ahead, is_special)
    if not is_special:
        learn_shape(own, value, weekend, slot, own.interval)
    memory = _MOST_MEMORY if own.in_doubt else (_MARGIN_MEMORY if in_margin else _MEMORY) / own.interval
    follow(own, value, slot, min(max(memory, 1.0), _MOST_MEMORY))
    own.points += 1
    own.crossed = False
