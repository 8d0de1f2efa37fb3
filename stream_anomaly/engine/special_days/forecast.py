"""A forecast that any level suits: the last half hour's level, carried along the usual daily shape.

Values that have never been negative are taken as square roots, which gives counts one variance at all levels.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.durations import DAY, MINUTE
from stream_anomaly.jit import inline, kernel

SLOT = 15 * MINUTE
_SLOTS = DAY // SLOT
_SHAPE_DAYS = 5
_NOISE_POINTS, _RECENT_NOISE_POINTS = 1000, 40
_FIRST_POINTS = 30
_LEAST_NOISE = 5e-4  # of the typical size
_LARGEST = 1e30  # float32 holds it

FIELDS = [
    ("points", np.int64),
    ("signed", np.bool_),
    ("level", np.float64),
    ("run", np.int64),  # points in the level
    # The next four have a row for weekdays and one for weekends.
    ("shape", np.float32, (2, _SLOTS)),
    ("shape_points", np.float32, (2, _SLOTS)),
    ("usual", np.float64, (2,)),  # the shape, averaged over the same points as the level
    ("has_usual", np.uint8, (2,)),
    ("errors", np.int64),  # points that the next four were learnt from
    ("typical", np.float64),
    ("weight", np.float64),
    ("variance", np.float64),  # at the typical weight, like the next
    ("recent_variance", np.float64),
]


class Forecast(NamedTuple):
    centre: float
    low: float  # a special day may follow a weekday's shape, a weekend's or none, a little early or late
    high: float
    scale: float  # of the noise here, against that at the typical weight
    sigma: float


class Figures(NamedTuple):
    strength: float
    expected: float
    lower: float
    upper: float


@inline
def place_of(local: int) -> tuple[int, int]:
    """Whether it is a weekend, and the slot of the day."""
    return int((local // DAY + 3) % 7 >= 5), local % DAY // SLOT


@inline
def transformed(own: Any, value: float) -> float:
    return float(min(max(value if own.signed else np.sqrt(value), -_LARGEST), _LARGEST))


@inline
def untransformed(own: Any, figures: Figures) -> Figures:
    if own.signed:
        return figures
    strength, expected, lower, upper = figures
    return Figures(strength, max(expected, 0.0) ** 2, max(lower, 0.0) ** 2, max(upper, 0.0) ** 2)


@kernel
def predict(own: Any, weekend: int, slot: int, weight: float) -> Forecast:
    noise = max(np.sqrt(max(own.variance, own.recent_variance)), _LEAST_NOISE * own.typical, 1 / _LARGEST)
    centre = low = high = own.level
    for kind in range(2):
        for shift in range(-1, 2):
            near = (slot + shift) % _SLOTS
            if own.has_usual[kind] and own.shape_points[kind, near]:
                shape, usual = own.shape[kind, near], own.usual[kind]
                figure = own.level + shape - usual
                if not own.signed:  # the noise is added so that a ratio of two zeros is 1
                    figure = max((own.level + noise) * (shape + noise) / (usual + noise) - noise, 0.0)
                low, high = min(low, figure), max(high, figure)
                centre = figure if kind == weekend and not shift else centre
    scale = np.sqrt(max(own.weight / weight, 1.0))
    return Forecast(centre, low, high, scale, noise * scale)


@inline
def usual_level(own: Any, weekend: int, slot: int) -> float:
    """The higher of this slot and the next, as an opening may fall within a slot."""
    level = -np.inf
    for near in (slot, (slot + 1) % _SLOTS):
        level = max(level, own.shape[weekend, near]) if own.shape_points[weekend, near] else level
    return float(level)


@kernel
def usual_range(own: Any, slot: int) -> tuple[float, float]:
    """The lowest and the highest of both shapes, in this slot and those beside it."""
    lowest, highest = np.inf, -np.inf
    for kind in range(2):
        for shift in range(-1, 2):
            near = (slot + shift) % _SLOTS
            if own.shape_points[kind, near]:
                lowest, highest = min(lowest, own.shape[kind, near]), max(highest, own.shape[kind, near])
    return lowest, highest


@kernel
def daily_range(own: Any) -> tuple[float, float]:
    """The range of the daily shape, and its highest point."""
    lowest, highest = np.inf, -np.inf
    for kind in range(2):
        for slot in range(_SLOTS):
            if own.shape_points[kind, slot]:
                lowest, highest = min(lowest, own.shape[kind, slot]), max(highest, own.shape[kind, slot])
    return max(highest - lowest, 0.0), highest


@kernel
def learn_level(own: Any, value: float, slot: int, memory: float) -> None:
    """The level is an average of about `memory` points."""
    own.run += 1
    rate = 1 / min(own.run, memory)
    own.level += rate * (value - own.level)
    for kind in range(2):
        if own.shape_points[kind, slot]:
            usual_rate = rate if own.has_usual[kind] else 1.0
            own.usual[kind] += usual_rate * (own.shape[kind, slot] - own.usual[kind])
        own.has_usual[kind] = own.shape_points[kind, slot] > 0


@inline
def restart_level(own: Any, value: float, forecast: Forecast) -> None:
    """Forgets the level. Until the new one's noise is known, it is taken to have grown in proportion."""
    own.run = 0
    if not own.signed and value > forecast.high > 0:
        own.recent_variance = max(own.variance, own.recent_variance) * min(value / forecast.high, 2.0) ** 2


@kernel
def learn_shape(own: Any, value: float, weekend: int, slot: int, interval: float) -> None:
    points = min(own.shape_points[weekend, slot] + 1, _SHAPE_DAYS * max(SLOT / interval, 1.0))
    own.shape_points[weekend, slot] = points
    own.shape[weekend, slot] += (value - own.shape[weekend, slot]) / points


@kernel
def learn_noise(own: Any, value: float, weight: float, forecast: Forecast, is_special: bool) -> None:
    """An error that another shape explains is cut off, as are all large ones on a special day."""
    own.errors += 1
    is_new = own.errors <= _FIRST_POINTS
    rate = 1 / min(1 + (own.errors - 1) / 4, _NOISE_POINTS)  # the first errors, made without a shape, fade
    error = abs(value - forecast.centre) if own.points else 0.0
    beyond = 0.0 if is_special else max(value - forecast.high, forecast.low - value, 0.0)
    square = ((error if is_new else min(error, beyond + 2.5 * forecast.sigma)) / forecast.scale) ** 2
    own.recent_variance += (square - own.recent_variance) / min(own.errors, _RECENT_NOISE_POINTS)
    if is_new or not is_special:
        own.variance += rate * (square - own.variance)
        own.typical += rate * (abs(value) - own.typical)
        own.weight += rate * (weight - own.weight)
