"""The Mahalanobis distance of each row from the ones before it."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.errors import InputError
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.peaks import close_block
from stream_anomaly.online.scale import floored, is_outage
from stream_anomaly.online.whitening import (
    DEVIATION,
    FACTOR,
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
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts

USUAL, RECENT = range(2)  # the two models
# What is noted of each column. CHANGES and ZEROS are shares of its latest values.
SEEN, LAST, FRACTIONS, CHANGES, ZEROS = range(5)

_MOST_COLUMNS = 500
_YOUNG = 20  # a column's first values only give it a mean and a variance
_WARM_UP = 20  # further points before the first verdict, and two more for each column
_RECENT_RATE = 0.3
_CLIP = 4.0  # a point that scores higher is learnt as if it had scored this
_STRAYS = 3  # after this many such points in a row, the recent level moves to where they are
_BLOCKS = 16  # in a window
_ROUTINE_SIGMAS = 3.5  # a routine peak counts as no more than this; normal noise peaks at 3
_COLLINEAR = 1e-6  # the least share of a column's variance that the others leave unexplained
_RARE = 0.02
_HUGE, _TINY = 1e100, 1e-100


class Mahalanobis(Detector):
    """Watches columns together, so that it also sees values that are odd only in combination.

    Two models forget over `window` points: the covariance about the long-run mean, which shows drifts, and
    that about the level of the last few points, which shows sudden moves within the usual range. The score is
    the larger distance, less √(columns - 1), which ordinary rows reach anyway.
    """

    name: ClassVar[str] = "mahalanobis"
    multivariate: ClassVar[bool] = True
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}, which is odd beside the other columns; about {expected} is usual",
        "suddenly {moved} {value}, from about {expected}",
    )

    window: int = Field(2000, ge=50, le=1_000_000_000)
    threshold: float = Field(7.5, gt=0)

    @property
    def limit(self) -> float:
        return self.threshold

    def allocate(self, series: int, columns: int) -> State:
        if columns > _MOST_COLUMNS:
            raise InputError(f"mahalanobis takes up to {_MOST_COLUMNS} columns, not {columns}")
        return {
            "counters": np.zeros((series, 2), np.int64),
            "notes": np.zeros((series, ZEROS + 1, columns)),
            "models": np.zeros((series, 2, FACTOR + columns, columns)),
            "peaks": np.zeros((series, 2, columns, _BLOCKS + 1)),  # the last is the routine peak
        }

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        columns = points.values.shape[1]
        arrays = state["counters"], state["notes"], state["models"], state["peaks"]
        _judge(*arrays, np.empty((2, columns + 1, columns)), self.window, self.threshold, points, out)


@kernel
def _judge(
    counters: Ints,
    all_notes: Floats,
    models: Floats,
    all_peaks: Floats,
    doubts: Floats,
    window: int,
    threshold: float,
    points: Points,
    out: Verdicts,
) -> None:
    values, columns = points.values, points.values.shape[1]
    scores, expected, lower, upper, share, views = out
    block = max(window // _BLOCKS, 32)
    for run in range(len(points.series)):
        series = points.series[run]
        notes, peaks, usual, recent = (
            all_notes[series],
            all_peaks[series],
            models[series, 0],
            models[series, 1],
        )
        learnt, strays = counters[series, 0], counters[series, 1]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            plain = learnt >= block
            for j in range(columns):
                value = values[i, j]
                plain &= (
                    (abs(value) < _HUGE) & (notes[SEEN, j] >= _YOUNG) & (notes[LAST, j] == notes[LAST, j])
                )
                plain &= (notes[FRACTIONS, j] > 0) | (value == np.floor(value))
                usual[DEVIATION, j], recent[DEVIATION, j] = value - usual[MEAN, j], value - recent[MEAN, j]
            absent, stale = 0, 0
            if not plain:
                absent, stale = _prepare(values[i], notes, models[series], peaks, doubts)
            if absent == columns:
                _note(values, i, notes, window)
                continue

            far, sudden = whiten(usual), whiten(recent)
            slack, recent_slack = np.sqrt(columns - absent - 1), np.sqrt(max(columns - stale - 1, 0))
            far_weight = min((_CLIP + slack) ** 2 / far, 1.0)
            sudden_weight = min((_CLIP + recent_slack) ** 2 / sudden, 1.0)
            judged, outage = learnt >= _WARM_UP + 2 * columns, False
            if judged:
                # Distances from a covariance of few points run high.
                trust = 1 - min((columns + 2) / min(learnt, window), 0.5)
                far, sudden = np.sqrt(far * trust) - slack, np.sqrt(sudden * trust) - recent_slack
                view = RECENT if far <= threshold < sudden else USUAL
                scores[i], views[i] = max(far, sudden, 0.0), view
                radius = (threshold + slack) / np.sqrt(trust)
                for j in range(columns):
                    centre = models[series, view, MEAN, j]
                    sigma = np.sqrt(max(models[series, view, SPREAD, j], models[series, view, FLOOR, j]))
                    expected[i, j] = centre
                    lower[i, j], upper[i, j] = centre - radius * sigma, centre + radius * sigma
                    outage |= is_outage(values[i, j], centre - 2 * sigma) & (notes[ZEROS, j] < _RARE)
                outage &= scores[i] > threshold
            else:
                far_weight = sudden_weight = 1.0
                view = USUAL

            rate = 0.0 if outage else 1 / min(learnt + 3, window)
            _learn(usual, rate * far_weight, rate * far_weight)
            strays = strays + 1 if sudden_weight < 1 and not outage else 0
            pull = 1.0 if strays >= _STRAYS else 0.0 if outage else _RECENT_RATE * sudden_weight
            _learn(recent, rate * sudden_weight, pull)
            if judged:
                total = _TINY
                for j in range(columns):
                    part = models[series, view, DEVIATION, j] * models[series, view, GRADIENT, j]
                    share[i, j] = max(part, _TINY) if values[i, j] == values[i, j] else 0.0
                    total += share[i, j]
                total = 1 / (total - _TINY)
                for j in range(columns):
                    share[i, j] *= total
            if outage:
                continue
            if stale:
                _add_doubts(usual, doubts[USUAL], absent, rate * far_weight)
                _add_doubts(recent, doubts[RECENT], stale, rate * sudden_weight)
            _note(values, i, notes, window)
            learnt += 1
            if learnt % block == 0:
                _close_block(notes, models[series], peaks)
        counters[series, 0], counters[series, 1] = learnt, strays


@inline
def _learn(model: Floats, weight: float, pull: float) -> None:
    add(model, weight, 1 - weight)
    for j in range(model.shape[1]):
        deviation = model[DEVIATION, j]
        model[MEAN, j] += pull * deviation
        model[SPREAD, j] = (1 - weight) * (model[SPREAD, j] + weight * deviation**2)
        model[PEAK, j] = max(model[PEAK, j], abs(model[INNOVATION, j]))


@inline
def _note(values: Floats, i: int, notes: Floats, window: int) -> None:
    for j in range(notes.shape[1]):
        value = values[i, j]
        if value == value:
            notes[SEEN, j] = min(notes[SEEN, j] + 1, window)
            rate = 1 / notes[SEEN, j]
            notes[CHANGES, j] += rate * ((abs(value - notes[LAST, j]) > 0 and rate < 1) - notes[CHANGES, j])
            notes[ZEROS, j] += rate * ((value == 0) - notes[ZEROS, j])
        notes[LAST, j] = value


@kernel
def _prepare(row: Floats, notes: Floats, models: Floats, peaks: Floats, doubts: Floats) -> tuple[int, int]:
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
def _add_doubts(model: Floats, doubts: Floats, count: int, weight: float) -> None:
    """Without this a column that is long missing would seem ever more predictable."""
    for row in range(count):
        for j in range(model.shape[1]):
            model[DEVIATION, j] = doubts[row, j]
            model[SPREAD, j] += weight * doubts[row, j] ** 2
        whiten(model)
        add(model, weight, 1.0)


@kernel
def _close_block(notes: Floats, models: Floats, peaks: Floats) -> None:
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
