"""The Mahalanobis distance of each row from the ones before it."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stream_anomaly.errors import InputError
from stream_anomaly.jit import kernel
from stream_anomaly.online.detector import CompiledDetector
from stream_anomaly.online.mahalanobis.blame import blame
from stream_anomaly.online.mahalanobis.calibration import (
    ORDINARY,
    PEAKS,
    THRESHOLD,
    Robust,
    calibrated,
    close_peaks,
    robust_distance,
    track_peaks,
)
from stream_anomaly.online.mahalanobis.covariances import (
    INNOVATION_PEAKS,
    RECENT,
    STATS,
    USUAL,
    WINDOW_BLOCKS,
    add_conditional_covariance,
    close_column_peaks,
    has_outage,
    impute_deviations,
    learn,
    set_deviations,
    set_shares,
    sigma,
    update_stats,
)
from stream_anomaly.online.mahalanobis.whitening import DEVIATION, FACTOR, FLOOR, MEAN, VARIANCE, whiten
from stream_anomaly.points import Floats, Points, State, Verdicts

_MOST_COLUMNS = 500
_POINTS_PER_COLUMN = 10  # a shorter window couldn't fix a covariance
_WARM_UP = 20  # further points before the first verdict, and two more for each column
_RECENT_RATE = 0.3
_CLIP = 4.0  # a point at a greater distance is learnt as if it were at this one
_JUMP_AFTER = 3  # such points in a row, the recent level jumps to them

SERIES = np.dtype(
    [
        ("learnt", np.int64),
        ("clipped", np.int64),  # points in a row, in the recent model
        ("anomalous", np.int64),  # whether the last point was
        ("displaced", np.int64),  # whether the recent level has jumped to an incident that still lasts
        ("distance", PEAKS),
        ("robust", PEAKS),
    ]
)


class Mahalanobis(CompiledDetector):
    """Watches columns together, so that it also sees values that are odd only in combination.

    Two models forget over `window` points: the covariance about the long-run mean, which shows drifts, and
    that about the level of the last few points, which shows sudden moves within the usual range. The score is
    the larger distance, less √(columns - 1), set against the series' own past.
    """

    name: ClassVar[str] = "mahalanobis"
    multivariate: ClassVar[bool] = True
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}; given the other columns, about {expected} is usual",
        "suddenly {moved} {value}, where about {expected} was expected",
    )
    robust: ClassVar[Robust] = (2.0, 3.0, 0.9)  # chosen by benchmarks.mahalanobis

    window: int = Field(2000, ge=50, le=1_000_000_000)
    threshold: float = Field(THRESHOLD, gt=0)

    @property
    def limit(self) -> float:
        return self.threshold

    def allocate(self, series: int, columns: int) -> State:
        if columns > _MOST_COLUMNS:
            raise InputError(f"mahalanobis takes up to {_MOST_COLUMNS} columns, not {columns}")
        return {
            "series": np.zeros(series, SERIES),
            "stats": np.zeros((series, columns), STATS),
            "models": np.zeros((series, 2, FACTOR + columns, columns)),
            "peaks": np.zeros((series, 2, columns), INNOVATION_PEAKS),
        }

    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]:
        columns = points.values.shape[1]
        arrays = state["series"], state["stats"], state["models"], state["peaks"]
        window = max(self.window, _POINTS_PER_COLUMN * columns)
        scratch = np.empty((2, columns + 1, columns))
        return partial(_judge, *arrays, scratch, window, self.threshold, self.robust, points, out)


@kernel
def _judge(
    state: NDArray[Any],
    all_stats: NDArray[Any],
    all_models: Floats,
    all_peaks: NDArray[Any],
    conditional: Floats,
    window: int,
    threshold: float,
    limits: Robust,
    points: Points,
    out: Verdicts,
) -> None:
    values, columns = points.values, points.values.shape[1]
    scores, expected, lower, upper, share, phrases = out
    block = max(window // WINDOW_BLOCKS, 32)
    for run, series in enumerate(points.series):
        own, stats, peaks, models = state[series], all_stats[series], all_peaks[series], all_models[series]
        usual, recent = models[USUAL], models[RECENT]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            learnt, absent, stale = own["learnt"], 0, 0  # columns that the usual and the recent model imputed
            if not set_deviations(values, i, stats, usual, recent) or learnt < block:
                absent, stale = impute_deviations(values[i], stats, models, peaks, conditional)
            if absent == columns:
                update_stats(values, i, stats, window)
                continue

            far, sudden, far_weight, sudden_weight = whiten(usual), whiten(recent), 1.0, 1.0
            judged = learnt >= _WARM_UP + 2 * columns
            if judged:
                # Ordinary rows are this far out, and distances from few points run high.
                typical, recent_typical = np.sqrt(columns - absent - 1), np.sqrt(max(columns - stale - 1, 0))
                shrinkage = np.sqrt(1 - (columns + 2) / min(learnt, window))
                far_weight = min((_CLIP + typical) ** 2 / far, 1.0)
                sudden_weight = min((_CLIP + recent_typical) ** 2 / sudden, 1.0)
                far, sudden = np.sqrt(far) * shrinkage - typical, np.sqrt(sudden) * shrinkage - recent_typical
                is_outage = max(far, sudden) > threshold and has_outage(values[i], stats, models)
                if own["displaced"] and far <= threshold and not is_outage:  # a recovery is no sudden move
                    for j in range(columns):
                        recent[MEAN, j] += recent[DEVIATION, j]
                        recent[DEVIATION, j] = 0.0
                    sudden, sudden_weight, own["displaced"] = whiten(recent), 1.0, False

                distance, robust = max(far, sudden, 0.0), robust_distance(usual, recent, limits[0]) - typical
                score = distance
                if distance > ORDINARY and not is_outage:
                    score = calibrated(own, distance, robust, models, peaks, limits)
                edge = threshold * distance / score if score > max(distance, threshold) else threshold
                # At an incident's start, the recent level tells best which column has moved.
                is_sudden = score > threshold and sudden > edge and (far <= edge or not own["anomalous"])
                view = RECENT if is_sudden else USUAL
                scores[i], phrases[i], own["anomalous"] = score, view, score > threshold
                radius = (edge + (recent_typical if is_sudden else typical)) / shrinkage
                for j in range(columns):
                    centre = models[view, MEAN, j]
                    reach = radius * sigma(models[view, VARIANCE, j], models[view, FLOOR, j])
                    if abs(values[i, j] - centre) > reach:  # only `blame` leaves a value outside its band
                        reach = abs(values[i, j] - centre) * min(max(threshold / score, 1.01), 2.0)
                    expected[i, j], lower[i, j], upper[i, j] = centre, centre - reach, centre + reach
                if score > threshold:
                    blame(values[i], stats, models, view, radius, score / threshold, out, i)
                if is_outage:
                    continue
                track_peaks(own, distance, robust)

            rate = 1 / min(learnt + 3, window)  # the young columns' variances count as two points
            own["clipped"] = own["clipped"] + 1 if sudden_weight < 1 else 0
            jumps = own["clipped"] >= _JUMP_AFTER
            own["displaced"] |= jumps and far > threshold
            learn(usual, rate * far_weight, rate * far_weight)
            learn(recent, rate * sudden_weight, 1.0 if jumps else _RECENT_RATE * sudden_weight)
            if judged and not own["anomalous"]:
                set_shares(values, i, usual, share)
            if stale:
                add_conditional_covariance(usual, conditional[USUAL], absent, rate * far_weight)
                add_conditional_covariance(recent, conditional[RECENT], stale, rate * sudden_weight)
            update_stats(values, i, stats, window)
            own["learnt"] += 1
            if own["learnt"] % block == 0:
                close_column_peaks(stats, models, peaks)
                if not own["anomalous"]:  # an incident is one block, and can't become routine while it lasts
                    close_peaks(own, peaks)
