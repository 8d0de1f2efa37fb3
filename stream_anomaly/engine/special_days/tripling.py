"""A share that is three times its usual size, which no special day explains.

With few events no single point shows that, so a CUSUM adds up their likelihood ratios.
"""

from typing import Any

import numpy as np

from stream_anomaly.engine.special_days.forecast import Figures
from stream_anomaly.jit import inline

_ALLOWED, _TESTED = 2, 4  # factors on the share; the evidence grows from 2.9
_THRESHOLD = 10
_MOST_EVIDENCE = 1.5  # thresholds, so that a recovery soon shows
_SHAPE_NOISE = 1.5  # a factor; the daily shape is an average of few points
_POINTS = 1000
_ROOT_VARIANCE = 0.25  # of a count's square root, if events come at random

FIELDS = [
    ("events", np.float64),  # on ordinary days, like the next
    ("trials", np.float64),
    ("tripling", np.float64),  # the evidence, in thresholds
]


@inline
def learn_share(own: Any, share: float, weight: float) -> None:
    own.events += share * weight - own.events / _POINTS
    own.trials += weight - own.trials / _POINTS
    own.tripling = 0.0


@inline
def judge_share(own: Any, share: float, weight: float, slot: int) -> Figures:
    """A share near 1 is judged by its complement."""
    mean = (own.events + 0.5) / (own.trials + 1)
    is_high = mean > 0.5
    observed, usual = 1 - share if is_high else share, min(mean, 1 - mean)
    for kind in range(2):  # the day may be like a weekday or a weekend
        if own.shape_points[kind, slot]:
            at_this_time = own.shape[kind, slot] ** 2
            usual = max(usual, (1 - at_this_time if is_high else at_this_time) / _SHAPE_NOISE)
    dispersion = max(own.variance * own.weight / _ROOT_VARIANCE, 1.0)
    evidence = weight * (observed * np.log(_TESTED / _ALLOWED) - (_TESTED - _ALLOWED) * usual) / dispersion
    own.tripling = min(max(own.tripling + evidence / _THRESHOLD, 0.0), _MOST_EVIDENCE)
    edge = _ALLOWED * usual
    strength = own.tripling if observed > edge else min(own.tripling, 1.0)
    return Figures(strength, 1 - usual, 1 - edge, 1.0) if is_high else Figures(strength, usual, 0.0, edge)
