"""Zeros, or a mere part of the usual, where there should be traffic. They need no other evidence.

They are judged by how rare they are, so they count in the quiet hours too. Zeros never become normal.
"""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.pace import between
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.scale import CALM

_BUSY, _QUIET = 0.25, 0.01  # of the series' mean
_COLLAPSED = 0.5  # of what the seasons expect
_RARE_COLLAPSE = 0.005
RARE = 0.05  # commoner zeros are not taken to be independent
PROOF = 16.0  # a run of lows is anomalous when its chance is under e ** -16
_PROOFS = (PROOF, 12.0)  # for a point a minute, and for one an hour, which has fewer chances
_COUNTED = 15  # points of an outage that count towards that chance
_CLOSES = 0.1  # the share of zeros from which a series is one that closes

_LOWS = layout(points=int, lows=int)  # at times of one kind
OUTAGE = layout(
    negative=int,
    mean=float,
    zeros=float,  # their share of all points
    at_zero=(_LOWS, 2),  # at quiet times, and at busy ones
    still_zero=(_LOWS, 2),  # the same, just after a zero
    run=int,  # zeros in a row where there should be traffic
    evidence=float,  # against that run, by how such runs go on as a rule
    collapsed=_LOWS,
    collapse=int,  # collapsed points in a row
    length=int,  # points in the outage; 0 if there is none
    began=int,
    score=float,
    expected=float,
)


@kernel
def chance_score(outage: Record, value: float, quietest: float, whole: bool, pace: Record) -> float:
    """Scores a run of zeros, given the least that any forecast expects."""
    outage.negative |= value < 0
    if outage.negative or not quietest > _QUIET * outage.mean:
        outage.run = 0
        return 0.0
    busy, is_zero = int(quietest > _BUSY * outage.mean), value == 0
    chance = going_on = _count(outage.at_zero[busy], is_zero, outage.length < _COUNTED)
    if outage.run:
        going_on = _count(outage.still_zero[busy], is_zero, not outage.length)
    outage.run = outage.run + 1 if is_zero else 0
    if not is_zero:
        return 0.0
    least = np.exp(-quietest) if whole else 0.0
    outage.evidence = outage.evidence * (outage.run > 1) - np.log(max(going_on, least))
    # Zeros that are common may come in runs, so only a run that is far longer than those counts.
    return float(
        max(_against(max(chance, least), RARE, outage.run), outage.evidence) / between(_PROOFS, pace)
    )


@kernel
def collapse_score(outage: Record, value: float, usual: float, whole: bool, pace: Record) -> float:
    """Scores a run of values under half of the least that the seasons expect; 0 stands for no seasons."""
    edge = _COLLAPSED * usual
    if outage.negative or not usual > _QUIET * outage.mean:
        outage.collapse = 0
        return 0.0
    # A proven run outlasts a few higher values, so that a slow slide is one incident.
    run = min(outage.collapse + (value < edge), _COUNTED) if value * CALM < edge else outage.collapse // 2
    chance, outage.collapse = _count(outage.collapsed, value < edge, run < _COUNTED), run
    if not run:
        return 0.0
    low = max(min(value, edge), 1e-9 * usual)
    least = np.exp(low - usual - low * np.log(low / usual)) if whole else 0.0  # Chernoff's bound for a count
    return float(
        min(_against(max(chance, least), _RARE_COLLAPSE, run) / between(_PROOFS, pace), edge / value)
    )


@inline
def _count(lows: Record, is_low: bool, counts: bool) -> float:
    """Returns the share of lows among the earlier points."""
    share = (lows.lows + 1) / (lows.points + 2)
    lows.points += counts
    lows.lows += counts and is_low
    return float(share)


@inline
def _against(chance: float, rare: float, run: int) -> float:
    return float(-np.log(chance) * run) if chance < rare else 0.0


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
