"""Counts a series' points, and turns spans of time into numbers of points."""

import numpy as np

from stream_anomaly.durations import HOUR, MINUTE, SECOND
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.records import Record, layout

_MEMORY_HOURS = 18.0
_PATIENCE_HOURS = 6.0
_FEWEST_POINTS = 24
_BLOCK = 64
_BEND = 0.8  # a point every five minutes is about halfway
_YOUTH = 370.0  # points
_REVIEW = 32  # points between looks at the pace of irregular events

PACE = layout(
    points=int,
    start=int,
    age=int,
    step=int,  # the last regular step, which outlasts gappy stretches; 0 for irregular events
    memory=float,  # points over which a slow level is averaged
    patience=int,  # points after which an incident is the new normal
    block=int,  # points in a full block of a tail
    slowness=float,  # 0 for a point a minute or more, 1 for a point an hour or fewer
)


@kernel
def tick(pace: Record, time: int, step: int) -> None:
    if pace.points == 0:
        pace.start = time
    pace.age = time - pace.start
    if step in (0, pace.step) and (pace.step or pace.points % _REVIEW):
        return
    pace.step = step
    gap = step or max(pace.age // max(pace.points, 1), SECOND)
    pace.memory = max(_MEMORY_HOURS * HOUR / gap, _FEWEST_POINTS)
    pace.patience = max(int(_PATIENCE_HOURS * HOUR / gap), _FEWEST_POINTS)
    pace.slowness = (np.log(min(max(gap, MINUTE), HOUR) / MINUTE) / np.log(HOUR / MINUTE)) ** _BEND
    pace.block = int(_BLOCK * max(MINUTE / max(gap, SECOND), 1.0))


@inline
def between(pair: tuple[float, float], pace: Record) -> float:
    """A constant that is given for a point a minute and for a point an hour, at this series' pace."""
    return float(pair[0] * (pair[1] / pair[0]) ** pace.slowness)


@inline
def caution(pace: Record) -> float:
    """How much wider edges are while few points have been seen."""
    return float(np.exp(min(_YOUTH / pace.points, 2.0)))
