"""Zeros in a series that should be busy. They need no other evidence, and never become normal."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.records import Record, layout

_BUSY = 0.25  # of the series' mean
RARE = 0.05  # zeros that are commoner than this at busy times prove nothing
PROOF = 16  # a run of zeros is anomalous when its chance is under e ** -16
_COUNTED = 15  # points of an outage that count towards that chance
_CLOSES = 0.1  # the share of zeros from which a series is one that closes

OUTAGE = layout(
    negative=int,
    mean=float,
    zeros=float,  # their share of all points
    busy_points=int,
    busy_zeros=int,
    run=int,  # zeros in a row at busy times
    length=int,  # points in the outage; 0 if there is none
    began=int,
    score=float,
    expected=float,
)


@kernel
def chance_score(outage: Record, value: float, quietest: float, whole: bool) -> float:
    """Scores a run of zeros, given the least that any forecast expects."""
    outage.negative |= value < 0
    busy = not outage.negative and quietest > _BUSY * outage.mean
    outage.run = outage.run + 1 if busy and value == 0 else 0
    score = 0.0
    if outage.run:
        chance = max((outage.busy_zeros + 1) / (outage.busy_points + 2), np.exp(-quietest) if whole else 0.0)
        score = -np.log(chance) * outage.run / PROOF if chance < RARE else 0.0
    if busy and outage.length < _COUNTED:
        outage.busy_points += 1
        outage.busy_zeros += value == 0
    return score


@kernel
def latch(outage: Record, value: float, time: int, score: float, limit: float, quietest: float) -> bool:
    """Whether the series is out: from an anomalous zero where none is usual until the next other value."""
    if value == 0 and outage.length:
        outage.length, outage.score = outage.length + 1, max(outage.score, score)
    elif value == 0 and not outage.negative and quietest > 0 and score > limit:
        outage.length, outage.began, outage.score, outage.expected = 1, time, score, quietest
    else:
        outage.length = 0
    return bool(outage.length)


@inline
def count(outage: Record, value: float, pace: Record) -> None:
    outage.mean += (abs(value) - outage.mean) / min(pace.points + 1, 4 * pace.memory)
    outage.zeros += ((value == 0) - outage.zeros) / min(pace.points + 1, 8 * pace.memory)


@inline
def closes(outage: Record) -> bool:
    return bool(outage.zeros > _CLOSES)
