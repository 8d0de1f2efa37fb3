"""The Mahalanobis distance of each row from the ones before it."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.errors import InputError
from stream_anomaly.jit import kernel
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.mahalanobis.covariances import (
    RECENT,
    USUAL,
    ZEROS,
    add_doubts,
    deviate,
    deviate_with_care,
    has_outage,
    learn,
    note,
    review,
    share_out,
    sigma,
)
from stream_anomaly.online.mahalanobis.whitening import (
    FACTOR,
    FLOOR,
    MEAN,
    SPREAD,
    add,
    whiten,
)
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts

_MOST_COLUMNS = 500
_POINTS_PER_COLUMN = 10  # a shorter window couldn't fix a covariance
_WARM_UP = 20  # further points before the first verdict, and two more for each column
_RECENT_RATE = 0.3
_CLIP = 4.0  # a point that scores higher is learnt as if it had scored this
_STRAYS = 3  # after this many such points in a row, the recent level moves to where they are
_BLOCKS = 16  # in a window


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
        window = max(self.window, _POINTS_PER_COLUMN * columns)
        _judge(*arrays, np.empty((2, columns + 1, columns)), window, self.threshold, points, out)


@kernel
def _judge(
    counters: Ints,
    all_notes: Floats,
    all_models: Floats,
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
    for run, series in enumerate(points.series):
        notes, peaks, models = all_notes[series], all_peaks[series], all_models[series]
        usual, recent = models[USUAL], models[RECENT]
        learnt, strays = counters[series, 0], counters[series, 1]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            absent, stale = 0, 0  # columns that the usual and the recent model had to impute
            if not deviate(values, i, notes, usual, recent) or learnt < block:
                absent, stale = deviate_with_care(values[i], notes, models, peaks, doubts)
            if absent == columns:
                note(values, i, notes, window)
                continue

            far, sudden = whiten(usual), whiten(recent)
            slack, recent_slack = np.sqrt(columns - absent - 1), np.sqrt(max(columns - stale - 1, 0))
            judged, view, far_weight, sudden_weight = learnt >= _WARM_UP + 2 * columns, USUAL, 1.0, 1.0
            if judged:
                far_weight = min((_CLIP + slack) ** 2 / far, 1.0)
                sudden_weight = min((_CLIP + recent_slack) ** 2 / sudden, 1.0)
                trust = 1 - (columns + 2) / min(learnt, window)  # distances from few points run high
                far, sudden = np.sqrt(far * trust) - slack, np.sqrt(sudden * trust) - recent_slack
                view = RECENT if far <= threshold < sudden else USUAL
                scores[i], views[i] = max(far, sudden, 0.0), view
                radius = (threshold + slack) / np.sqrt(trust)
                for j in range(columns):
                    centre = models[view, MEAN, j]
                    reach = radius * sigma(models[view, SPREAD, j], models[view, FLOOR, j])
                    expected[i, j], lower[i, j], upper[i, j] = centre, centre - reach, centre + reach
                if scores[i] > threshold and has_outage(values[i], notes, models):
                    add(models[view], 0.0, 1.0)
                    share_out(values, i, models, view, share)
                    continue

            rate = 1 / min(learnt + 3, window)  # the young columns' variances count as two points
            strays = strays + 1 if sudden_weight < 1 else 0
            learn(usual, rate * far_weight, rate * far_weight)
            learn(recent, rate * sudden_weight, 1.0 if strays >= _STRAYS else _RECENT_RATE * sudden_weight)
            if judged:
                share_out(values, i, models, view, share)
            if stale:
                add_doubts(usual, doubts[USUAL], absent, rate * far_weight)
                add_doubts(recent, doubts[RECENT], stale, rate * sudden_weight)
            note(values, i, notes, window)
            learnt += 1
            if learnt % block == 0:
                review(notes, models, peaks)
        counters[series, 0], counters[series, 1] = learnt, strays
