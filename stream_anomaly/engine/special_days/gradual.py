"""The bounds that the level must keep on a special day, however slowly it moves."""

from typing import Any

import numpy as np

from stream_anomaly.engine.special_days.forecast import Figures, usual_range
from stream_anomaly.engine.special_days.thresholds import DOWN, SINGLE, UP, threshold
from stream_anomaly.jit import inline

_DECLINE = 0.2**0.5  # a fifth of the value, as a square root

FIELDS = [
    ("highest", np.float64),  # of the level, since it last jumped or the day began
    ("declined", np.bool_),  # whether it has been below its bound, and is not yet halfway back
]


@inline
def judge_level(own: Any, value: float, slot: int, sigma: float, most_rise: float) -> Figures:
    """A decline counts only from a level that this day has had, since a shop may stay closed."""
    low, high = usual_range(own, slot)
    if own.signed or not (own.run or own.declined) or low > high:
        return Figures(0.0, value, value, value)
    low = min(low, own.highest)
    noise = 0.0 if own.declined else threshold(own, SINGLE, DOWN) * sigma
    lower = min(_DECLINE * low, low - noise)
    upper = max(most_rise * (high + sigma), high + threshold(own, SINGLE, UP) * sigma)
    own.declined = min(value, own.level) < (lower + low) / 2 if own.declined else value < lower
    if value < low:
        return Figures((low - value) / (low - lower), low, lower, upper)
    return Figures((value - high) / (upper - high), high, lower, upper)


@inline
def learn_highest(own: Any, is_special: bool, starts_day: bool, may_jump: bool) -> None:
    has_jumped = may_jump and own.run <= 1
    if is_special and (own.declined or not (has_jumped or starts_day)):
        own.highest = max(own.highest, own.level)
    else:
        own.highest, own.declined = own.level, False
