"""Judges a distance against the series' own past.

Real metrics have rare blips that put the distance in the thousands. So a distance counts in full only where
the point is unusual for its series in its distance, in one column, or in many columns at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.mahalanobis.covariances import RECENT, USUAL, WINDOW_BLOCKS, sigma
from stream_anomaly.online.mahalanobis.whitening import (
    DEVIATION,
    FLOOR,
    INNOVATION,
    PIVOT,
    VARIANCE,
    WEIGHTED,
)
from stream_anomaly.online.peaks import close_block
from stream_anomaly.points import Floats

THRESHOLD = 7.5  # the default, and the score of a point that is just unusual

_PAST_PEAKS = 2.5  # a distance, or a column's innovation, is unusual at this many times its past peaks
_FADING = 1 - 1 / (4 * WINDOW_BLOCKS)  # of a column's highest peak, with each block
_JOINT = 1.25  # times an unusual robust distance, from which a point is anomalous even at a small distance
_MOST_SIGMAS = 30.0  # that a column adds to the robust distance
_ROBUST_TIMES = 8  # blocks in which the robust distance must reach a peak for that to be routine

ORDINARY = 2.5  # a distance up to this is its own score, and normal noise seldom gets further
Robust = tuple[float, float, float]
"""The sigmas from which a column's term in the robust distance grows as a logarithm; the least robust
distance that is unusual; and the multiple of its routine peak that is."""

PEAKS = np.dtype(
    [("current", np.float64), ("routine", np.float64), ("blocks", np.float64, (4 * WINDOW_BLOCKS,))]
)


@inline
def _own_part(model: Floats, j: int) -> float:
    """One column's blip shows in the others' innovations, but not in their deviations."""
    return float(min(abs(model[INNOVATION, j]), abs(model[DEVIATION, j])))


@inline
def robust_distance(usual: Floats, recent: Floats, knee: float) -> float:
    """Grows with the number of columns that are off, and hardly with how far any one is.

    Each column has two Student-t terms: for its move from the recent level, and for its usual innovation.
    """
    total, product = 0.0, 1.0  # one logarithm of a product is far quicker than one for each term
    scale, after_blip = 1 / knee**2, False
    for j in range(usual.shape[1]):
        moved = recent[DEVIATION, j] ** 2 / max(recent[VARIANCE, j], recent[FLOOR, j])
        unexplained = usual[INNOVATION, j] * usual[WEIGHTED, j]
        if after_blip:  # not always: a column that stays put while the others move is off too
            unexplained = _own_part(usual, j) ** 2 / max(usual[PIVOT, j], usual[FLOOR, j])
        after_blip |= unexplained > _MOST_SIGMAS**2
        product *= (1 + scale * min(moved, _MOST_SIGMAS**2)) * (1 + scale * min(unexplained, _MOST_SIGMAS**2))
        if product > 1e200:
            total, product = total + np.log(product), 1.0
    return float(knee * np.sqrt((total + np.log(product)) / 2))


@kernel
def calibrated(
    own: Any, distance: float, robust: float, models: Floats, peaks: NDArray[Any], limits: Robust
) -> float:
    """The score of a distance above `ORDINARY`. Also notes each column's peak."""
    score = max(ORDINARY, distance / max(1, own["distance"]["routine"] * _PAST_PEAKS / THRESHOLD))
    for view in (USUAL, RECENT):
        for j in range(models.shape[2]):
            size, past = _own_part(models[view], j), peaks[view, j]
            past["current"] = max(past["current"], size)
            scale = sigma(models[view, PIVOT, j], models[view, FLOOR, j])
            score = max(score, size / max(scale, past["highest"] * _PAST_PEAKS / THRESHOLD))
    breadth = max(robust, 0.0) / max(limits[1], limits[2] * own["robust"]["routine"])
    # Where correlated columns all move together, the distance counts them as one and stays small.
    joint = THRESHOLD * min((breadth / _JOINT) ** 2, distance / ORDINARY)
    return float(max(min(max(score, THRESHOLD * breadth), distance), joint))


@inline
def track_peaks(own: Any, distance: float, robust: float) -> None:
    own["distance"]["current"] = max(own["distance"]["current"], distance)
    own["robust"]["current"] = max(own["robust"]["current"], robust)


@kernel
def close_peaks(own: Any, peaks: NDArray[Any]) -> None:
    for view, j in np.ndindex(peaks.shape):
        past = peaks[view, j]
        past["highest"], past["current"] = max(past["current"], _FADING * past["highest"]), 0.0
    distance, robust = own["distance"], own["robust"]
    distance["routine"] = close_block(distance["blocks"], distance["current"])
    robust["routine"] = close_block(robust["blocks"], robust["current"], _ROBUST_TIMES)
    distance["current"] = robust["current"] = 0.0
