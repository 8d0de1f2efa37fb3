"""Alerts on what has not been seen before, however spiky the series is."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.durations import HOUR, SECOND
from stream_anomaly.jit import kernel
from stream_anomaly.online.detector import CompiledDetector
from stream_anomaly.online.novelty.forecasts import FLAT, FORECASTS, TRUSTED_CYCLES, follow, forecast
from stream_anomaly.online.novelty.seasons import SEASONS, note
from stream_anomaly.online.records import Record, Records, layout
from stream_anomaly.online.seen import ends
from stream_anomaly.online.unseen import (
    LONGEST,
    SEASONAL,
    UNSEEN,
    VALUE,
    hold_if_new,
    learn_views,
    observe_views,
    room,
    score_views,
)
from stream_anomaly.points import Points, State, Verdicts

_WARM_UP = 3 * LONGEST
_LEVEL_MEMORY, _FEWEST_POINTS = 18.0 * HOUR, 24
_REVIEW = 32  # points between looks at the interval of irregular events
_LARGEST = 1e290  # leaves room for sums, so that no infinity gets into the state

MEMORY = layout(
    fractional=int,
    start=int,
    step=int,  # the last regular step, which outlasts gappy stretches; 0 for irregular events
    level_points=float,  # over which a slow level is averaged
    forecasts=FORECASTS,
    unseen=UNSEEN,
    seasons=SEASONS,
)


class Novelty(CompiledDetector):
    """How far a value, a jump, the variation, the average or a departure from the season is from any seen.

    A repeat of a recent incident is no news to it. It judges from the 97th point on.

    >>> Novelty().update([1, 2, 1, 90, 2] * 40 + [1, 2, 300]).anomaly.nonzero()
    (array([202]),)
    """

    name: ClassVar[str] = "novelty"
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}, unlike any value seen lately; about {expected} is usual",
        "{moved} {value} from about {expected}, unlike any jump seen lately",
        "is varying by an amount not seen lately; it is at {value}",
        "is at {value}, and its average is unlike any seen lately",
        "{moved} {value}, unlike anything seen lately; about {expected} is usual on a {weekday} at {clock}",
    )

    sensitivity: float = Field(1.0, gt=0)

    @property
    def limit(self) -> float:
        return 1 / self.sensitivity

    def allocate(self, series: int, columns: int) -> State:
        return {"memory": np.zeros(series, MEMORY)}

    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]:
        return partial(_judge, state["memory"], self.limit, points, out)


@kernel
def _judge(memories: Records, limit: float, points: Points, out: Verdicts) -> None:
    scores, expected, lower, upper, _, phrases = out
    for run, series in enumerate(points.series):
        own = memories[series]
        forecasts, unseen = own.forecasts, own.unseen
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value = min(max(points.values[i, 0], -_LARGEST), _LARGEST)
            _tick(own, points.time[i], points.step[i])
            forecast(forecasts, own.seasons, unseen.points, own.step, points.local[i], value)
            own.fractional |= value != np.floor(value)
            flat = forecasts.candidates[FLAT].near
            seasonal = forecasts.far_residual if own.seasons.cycles >= TRUSTED_CYCLES else np.nan
            observe_views(unseen, value, value - flat, seasonal)
            if unseen.points >= _WARM_UP:
                scores[i], phrases[i] = score_views(unseen, forecasts.near, 1.0 - own.fractional)
                level = forecasts.far if phrases[i] == SEASONAL else flat
                expected[i, 0], lower[i, 0], upper[i, 0] = _band(own, level, limit)
                hold_if_new(unseen, scores[i], limit)
            note(own.seasons, value)
            follow(forecasts, value, own.level_points, unseen.noise)
            learn_views(unseen, forecasts.near_residual)


@kernel
def _tick(own: Record, time: int, step: int) -> None:
    points = own.unseen.points
    if points == 0:
        own.start = time
    if step not in (0, own.step) or not (own.step or points % _REVIEW):
        interval = step or max((time - own.start) // max(points, 1), SECOND)
        own.step, own.level_points = step, max(_LEVEL_MEMORY / interval, _FEWEST_POINTS)


@kernel
def _band(own: Record, expected: float, limit: float) -> tuple[float, float, float]:
    """The range seen, with the room that a record is given. A value inside it can be new as well."""
    (low, high), level, quantum = ends(own.unseen.seen[VALUE]), own.forecasts.near, 1.0 - own.fractional
    lower = low - limit * room(own.unseen, VALUE, low, 0.0, level, quantum)
    upper = high + limit * room(own.unseen, VALUE, high, 0.0, level, quantum)
    return min(max(expected, low), high), lower if low < 0 else max(lower, 0.0), upper
