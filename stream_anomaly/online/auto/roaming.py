"""Series that leap about within a range and keep to no clock, like a heap or a queue that works in bursts."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import DAILY, WEEKLY
from stream_anomaly.online.auto.records import Record, layout

_RANGE = 2.7  # mean deviations; a sawtooth spans 2, and a level that is held a fifth of the time lies at 2.5
_SEASONAL = 0.7  # a season that leaves less of the deviation than this explains the range
_LEAPS = 1.5  # recent ones, from which leaps are a habit
_APART = 15  # points between two leaps
_MEMORY, _HABIT_MEMORY = 4, 10  # times that of a slow level

ROAMING = layout(
    points=int,
    centre=float,
    deviation=float,  # the mean one from the centre, incidents included
    unexplained=(float, 2),  # the same from each season
    leaps=float,  # a fading count of those that stayed within the range
    since=int,  # points since the last leap
)


@kernel
def pardon(roaming: Record, value: float, score: float, limit: float) -> float:
    """The score, or less if the value is one that the series often leaps to."""
    if (
        score <= limit / 2
        or min(roaming.unexplained[0], roaming.unexplained[1]) < _SEASONAL * roaming.deviation
    ):
        return score
    beyond = abs(value - roaming.centre) / (_RANGE * roaming.deviation)
    habitual = roaming.leaps > _LEAPS
    if score > limit:
        roaming.leaps += beyond < 1 and roaming.since > _APART
        roaming.since = 0
    return min(score, beyond**4) if habitual else score


@inline
def roam(roaming: Record, value: float, forecasts: Record, memory: float) -> None:
    roaming.points += 1
    roaming.since += 1
    rate = 1 / min(roaming.points, _MEMORY * memory)
    roaming.centre += rate * (value - roaming.centre)
    roaming.deviation += rate * (abs(value - roaming.centre) - roaming.deviation)
    roaming.leaps *= 1 - 1 / (_HABIT_MEMORY * memory)
    for season in range(2):
        shape = forecasts.rivals[WEEKLY if season else DAILY].shape
        miss = abs(value - (roaming.centre if np.isnan(shape) else shape))
        roaming.unexplained[season] += rate * (miss - roaming.unexplained[season])
