"""A sudden change that lasts. The level is held until the series is back, or the change is accepted."""

from typing import Any

import numpy as np

from stream_anomaly.durations import HOUR
from stream_anomaly.engine.special_days.forecast import Forecast
from stream_anomaly.jit import inline

_LONGEST, _LONGEST_SURGE = 6 * HOUR, 2 * HOUR
_BACK_AFTER = 3  # points
_DEPTH_POINTS = 4

FIELDS = [
    ("shift", np.int64),  # its sign; 0 while there is none
    ("shift_began", np.int64),
    ("is_surge", np.bool_),  # a rise that is allowed
    ("depth", np.float64),
    ("back", np.int64),  # points in a row that were nearer the level than the shift
]


@inline
def extend_shift(own: Any, value: float, forecast: Forecast, is_surge: bool) -> None:
    sign, depth = 1 if value > forecast.centre else -1, _depth(own, value, forecast)
    if sign != own.shift:
        own.shift, own.shift_began, own.depth = sign, own.time, depth
    own.depth += (depth - own.depth) / _DEPTH_POINTS
    own.back, own.is_surge = 0, is_surge


@inline
def continues_shift(own: Any, value: float, forecast: Forecast) -> bool:
    return bool(is_outage(own, value) or own.shift * (_depth(own, value, forecast) - own.depth / 2) > 0)


@inline
def is_outage(own: Any, value: float) -> bool:
    return bool(own.shift < 0 and not value and not own.signed)


@inline
def count_return(own: Any) -> None:
    own.back += 1
    own.shift *= own.back < _BACK_AFTER


@inline
def is_accepted(own: Any, value: float) -> bool:
    longest = max(_LONGEST_SURGE if own.is_surge else _LONGEST, 3 * own.interval)
    return bool(own.shift and own.time - own.shift_began > longest and not is_outage(own, value))


@inline
def _depth(own: Any, value: float, forecast: Forecast) -> float:
    return (value - forecast.centre) / (1.0 if own.signed else forecast.centre + forecast.sigma)
