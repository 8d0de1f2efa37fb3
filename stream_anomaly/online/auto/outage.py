"""Zeros, or a mere part of the usual, where there should be traffic. They need no other evidence.

They are judged by how rare they are, so they count in the quiet hours too. Zeros never become normal.
"""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.scale import CALM

_BUSY, _QUIET = 0.25, 0.01  # of the series' mean
_COLLAPSED = 0.5  # of what the seasons expect
_RARE_COLLAPSE = 0.005
RARE = 0.05  # zeros that are commoner than this at busy times prove nothing
PROOF = 16  # a run of zeros is anomalous when its chance is under e ** -16
_COUNTED = 15  # points of an outage that count towards that chance
_CLOSES = 0.1  # the share of zeros from which a series is one that closes

_LOWS = layout(points=int, lows=int, run=int)  # at times of one kind; the run is of lows in a row
OUTAGE = layout(
    negative=int,
    mean=float,
    zeros=float,  # their share of all points
    at_zero=(_LOWS, 2),  # at quiet times, and at busy ones
    collapsed=_LOWS,
    length=int,  # points in the outage; 0 if there is none
    began=int,
    score=float,
    expected=float,
)


@kernel
def chance_score(outage: Record, value: float, quietest: float, whole: bool) -> float:
    """Scores a run of zeros, given the least that any forecast expects."""
    outage.negative |= value < 0
    kind = int(quietest > _BUSY * outage.mean) - int(outage.negative or not quietest > _QUIET * outage.mean)
    run = max(outage.at_zero[0].run, outage.at_zero[1].run) + 1 if value == 0 and kind >= 0 else 0
    outage.at_zero[0].run = outage.at_zero[1].run = run
    if kind < 0 or outage.negative:
        return 0.0
    chance = _count(outage.at_zero[kind], value == 0, outage.length < _COUNTED)
    return _proof(max(chance, np.exp(-quietest) if whole else 0.0), RARE, run) if run else 0.0


@kernel
def collapse_score(outage: Record, value: float, usual: float, whole: bool) -> float:
    """Scores a run of values under half of the least that the seasons expect; 0 stands for no seasons."""
    own, edge = outage.collapsed, _COLLAPSED * usual
    if outage.negative or not usual > _QUIET * outage.mean:
        own.run = 0
        return 0.0
    # A proven run outlasts a few higher values, so that a slow slide is one incident.
    own.run = min(own.run + (value < edge), _COUNTED) if value * CALM < edge else own.run // 2
    chance = _count(own, value < edge, own.run < _COUNTED)
    if not own.run:
        return 0.0
    by_chance = np.exp(edge - usual - edge * np.log(_COLLAPSED)) if whole else 0.0  # Poisson's, at most
    return float(min(_proof(max(chance, by_chance), _RARE_COLLAPSE, own.run), edge / value))


@inline
def _count(lows: Record, is_low: bool, counts: bool) -> float:
    """Returns the share of lows among the earlier points."""
    share = (lows.lows + 1) / (lows.points + 2)
    lows.points += counts
    lows.lows += counts and is_low
    return float(share)


@inline
def _proof(chance: float, rare: float, run: int) -> float:
    return float(-np.log(chance) * run / PROOF) if chance < rare else 0.0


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
