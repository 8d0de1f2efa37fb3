"""The two covariance models of one series of rows, and the notes on its columns that keep them sensible."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.mahalanobis.whitening import (
    DEVIATION,
    FLOOR,
    GRADIENT,
    INNOVATION,
    MEAN,
    PEAK,
    PIVOT,
    SPREAD,
    add,
    impute,
    whiten,
)
from stream_anomaly.online.peaks import close_block
from stream_anomaly.online.scale import floored, is_outage
from stream_anomaly.points import Floats

USUAL, RECENT = range(2)  # the two models
# What is noted of each column. CHANGES and ZEROS are shares of its latest values.
SEEN, LAST, FRACTIONS, CHANGES, ZEROS = range(5)

_YOUNG = 20  # a column's first values only give it a mean and a variance
_ROUTINE_SIGMAS = 3.5  # a routine peak counts as no more than this; normal noise peaks at 3
_COLLINEAR = 1e-6  # the least share of a column's variance that the others leave unexplained
_RARE = 0.02
_HUGE, _TINY = 1e100, 1e-100


@inline
def share_out(values: Floats, i: int, models: Floats, view: int, share: Floats) -> None:
    """A column's term of the squared distance, where that is positive."""
    total = 0.0
    for j in range(values.shape[1]):
        term = models[view, DEVIATION, j] * models[view, GRADIENT, j]
        share[i, j] = 0.0 if np.isnan(values[i, j]) else term if term > _TINY else _TINY
        total += share[i, j]
    scale = 1 / total
    for j in range(values.shape[1]):
        share[i, j] *= scale


@inline
def sigma(spread: float, floor: float) -> float:
    return float(np.sqrt(spread if spread > floor else floor))


@kernel
def has_outage(row: Floats, notes: Floats, models: Floats) -> bool:
    for j in range(len(row)):
        for view in range(2):
            lower = models[view, MEAN, j] - 2 * sigma(models[view, SPREAD, j], models[view, FLOOR, j])
            if notes[ZEROS, j] < _RARE and is_outage(row[j], lower):
                return True
    return False


@inline
def deviate(values: Floats, i: int, notes: Floats, usual: Floats, recent: Floats) -> bool:
    """Sets the row's deviations. They won't do if a value is missing, young, huge or a first fraction."""
    plain = True
    for j in range(values.shape[1]):
        value = values[i, j]
        plain &= (abs(value) < _HUGE) & (notes[SEEN, j] >= _YOUNG) & (notes[LAST, j] == notes[LAST, j])
        plain &= (notes[FRACTIONS, j] > 0) | (value == np.floor(value))
        usual[DEVIATION, j], recent[DEVIATION, j] = value - usual[MEAN, j], value - recent[MEAN, j]
    return plain


@inline
def learn(model: Floats, weight: float, pull: float) -> None:
    add(model, weight, 1 - weight)
    for j in range(model.shape[1]):
        deviation = model[DEVIATION, j]
        model[MEAN, j] += pull * deviation
        model[SPREAD, j] = (1 - weight) * (model[SPREAD, j] + weight * deviation**2)
        if abs(model[INNOVATION, j]) > model[PEAK, j]:
            model[PEAK, j] = abs(model[INNOVATION, j])


@inline
def note(values: Floats, i: int, notes: Floats, window: int) -> None:
    for j in range(notes.shape[1]):
        value = values[i, j]
        if value == value:
            notes[SEEN, j] = min(notes[SEEN, j] + 1, window)
            rate = 1 / notes[SEEN, j]
            notes[CHANGES, j] += rate * ((abs(value - notes[LAST, j]) > 0 and rate < 1) - notes[CHANGES, j])
            notes[ZEROS, j] += rate * ((value == 0) - notes[ZEROS, j])
        notes[LAST, j] = value


@kernel
def deviate_with_care(
    row: Floats, notes: Floats, models: Floats, peaks: Floats, doubts: Floats
) -> tuple[int, int]:
    """Sets the deviations of a row with missing, young or huge values. Says how many each model imputed."""
    for j in range(len(row)):
        value = row[j] if np.isnan(row[j]) else min(max(row[j], -_HUGE), _HUGE)
        notes[FRACTIONS, j] = max(notes[FRACTIONS, j], 1.0 if value - np.floor(value) > 0 else 0.0)
        for view in range(2):
            model = models[view]
            model[DEVIATION, j] = value - model[MEAN, j]
            if np.isnan(value):
                continue
            if notes[SEEN, j] < _YOUNG:
                rate = 1 / (notes[SEEN, j] + 1)
                model[MEAN, j] += rate * model[DEVIATION, j]
                model[SPREAD, j] = (1 - rate) * (model[SPREAD, j] + rate * model[DEVIATION, j] ** 2)
                model[PIVOT, j], model[DEVIATION, j] = model[SPREAD, j], np.nan
            elif view == RECENT and np.isnan(notes[LAST, j]):
                model[MEAN, j], model[DEVIATION, j] = value, np.nan
    _set_floors(notes, models, peaks)
    return impute(models[USUAL], doubts[USUAL]), impute(models[RECENT], doubts[RECENT])


@kernel
def add_doubts(model: Floats, doubts: Floats, count: int, weight: float) -> None:
    """Without this a column that is long missing would seem ever more predictable."""
    for row in range(count):
        for j in range(model.shape[1]):
            model[DEVIATION, j] = doubts[row, j]
            model[SPREAD, j] += weight * doubts[row, j] ** 2
        whiten(model)
        add(model, weight, 1.0)


@kernel
def review(notes: Floats, models: Floats, peaks: Floats) -> None:
    for view in range(2):
        for j in range(notes.shape[1]):
            peaks[view, j, -1] = close_block(peaks[view, j][:-1], models[view, PEAK, j])
            models[view, PEAK, j] = 0.0
            for row in (MEAN, SPREAD, PIVOT):  # decay would end in subnormal numbers, which are slow
                models[view, row, j] *= abs(models[view, row, j]) > _TINY
    _set_floors(notes, models, peaks)


@kernel
def _set_floors(notes: Floats, models: Floats, peaks: Floats) -> None:
    for view in range(2):
        for j in range(notes.shape[1]):
            scale = np.sqrt(_COLLINEAR * models[USUAL, SPREAD, j]) if notes[CHANGES, j] > _RARE else 0.0
            scale = floored(scale, models[USUAL, MEAN, j], notes[FRACTIONS, j] == 0)
            models[view, FLOOR, j] = max(scale, peaks[view, j, -1] / _ROUTINE_SIGMAS) ** 2
