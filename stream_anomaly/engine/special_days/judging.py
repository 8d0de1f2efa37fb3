"""Judges the points of special days. On other days it only learns, from what the detector passes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, MINUTE
from stream_anomaly.engine.special_days.forecast import (
    Figures,
    Forecast,
    learn_level,
    learn_noise,
    learn_shape,
    predict,
    untransformed,
    usual_level,
)
from stream_anomaly.engine.special_days.gradual import judge_level, learn_highest
from stream_anomaly.engine.special_days.point import Batch, Point, observe
from stream_anomaly.engine.special_days.shift import extend_shift, is_accepted
from stream_anomaly.engine.special_days.sudden import judge_change, most_rise
from stream_anomaly.engine.special_days.thresholds import learn_maxima
from stream_anomaly.engine.special_days.tripling import judge_share, learn_share
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Flags, Floats

_MEMORY, _MARGIN_MEMORY = 30 * MINUTE, 10 * MINUTE  # of the level
_MOST_MEMORY = 30  # points; the level has this many too while a change is in doubt
_WARM_UP, _DAILY_WARM_UP = 30, 10  # points


@kernel
def judge(state: NDArray[Any], blank: NDArray[Any], batch: Batch, special: Flags, out: Floats) -> None:
    """Marks the special points. For those, `out` gets each column's `Figures`."""
    for i in range(len(batch.time)):
        for column in range(state.shape[1]):
            own, value = state[batch.series[i], column], batch.values[i, column]
            if np.isnan(value):
                continue
            if value < 0 and not own.signed:
                state[batch.series[i], column] = blank[0]
                own.signed = True
            point = observe(own, batch, i, value)
            forecast = predict(own, point.weekend, point.slot, point.weight)
            special[i] |= point.is_special
            if not point.is_special:
                _follow_detector(own, point, forecast, value, batch.strength[i])
            elif own.points >= (_WARM_UP if own.interval < DAY / 2 else _DAILY_WARM_UP):
                for k, figure in enumerate(_strongest(own, point, forecast, value, batch)):
                    out[k, i, column] = figure
            else:
                own.shift, own.run = 0, 0 if own.crossed else own.run
            _learn(own, point, forecast)
            learn_highest(own, point.is_special, point.starts_day, point.may_jump)


@inline
def _strongest(own: Any, point: Point, forecast: Forecast, value: float, batch: Batch) -> Figures:
    found = judge_change(own, point, forecast, batch.totals, batch.only_rises)
    level = judge_level(own, point.value, point.slot, forecast.sigma, most_rise(point, batch.only_rises))
    if level.strength > 1 >= found.strength:
        found = level
    # Near its bound the point is not calm, so that an incident doesn't flap.
    found = Figures(max(found.strength, level.strength), found.expected, found.lower, found.upper)
    found = untransformed(own, found)
    if batch.rates and not (own.above_one or own.signed) and own.trials:
        share = judge_share(own, value, point.weight, point.slot)
        found = share if share.strength > found.strength else found
    return found


@inline
def _follow_detector(own: Any, point: Point, forecast: Forecast, value: float, strength: float) -> None:
    """Holds the level through the detector's incidents, which may last into a special day."""
    if is_accepted(own, point.value):
        own.shift = own.run = 0
    elif strength > 1:
        extend_shift(own, point.value, forecast, False)
    else:
        own.shift = 0
        residual = (point.value - min(max(point.value, forecast.low), forecast.high)) / forecast.sigma
        learn_maxima(own, 0.0 if point.may_jump or own.points < _WARM_UP else residual)
    if not strength > 1:  # it is NaN while the detector is learning
        learn_share(own, value, point.weight)


@inline
def _learn(own: Any, point: Point, forecast: Forecast) -> None:
    value, weekend, slot, is_special = point.value, point.weekend, point.slot, point.is_special
    if own.shift:  # the level goes on along the daily shape
        learn_level(own, forecast.centre, slot, 1.0)
        return
    is_closed = not value and own.shape_points[weekend, slot] and not own.shape[weekend, slot]
    is_far_below = usual_level(own, weekend, slot) > 2 * max(forecast.low, 3 * forecast.sigma)
    is_opening = is_far_below and not (is_special or own.signed)
    if not (is_closed or is_opening or own.in_doubt) and (own.run or not is_special):
        learn_noise(own, value, point.weight, forecast, is_special)
    if not is_special:
        learn_shape(own, value, weekend, slot, own.interval)
    memory = _MOST_MEMORY if own.in_doubt else (_MARGIN_MEMORY if point.in_margin else _MEMORY) / own.interval
    learn_level(own, value, slot, min(max(memory, 1.0), _MOST_MEMORY))
    own.points += 1
    own.crossed = False
