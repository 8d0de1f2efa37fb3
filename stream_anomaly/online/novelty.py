"""Alerts on what has not been seen before, however spiky the series is."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import FLAT, FORECASTS, TRUSTED_CYCLES, follow, forecast
from stream_anomaly.online.auto.pace import PACE, tick
from stream_anomaly.online.auto.records import Record, Records, blank, bounded, layout, records
from stream_anomaly.online.auto.seasons import SEASONS, note
from stream_anomaly.online.auto.seen import SEEN, distance, ends, leeway, see
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.scale import floored
from stream_anomaly.points import Points, State, Verdicts

_VIEWS = 5
_VALUE, _JUMP, _UNREST, _LEVEL, _UNTIMELY = range(_VIEWS)
_SPANS = (1, 1, 16, 32, 1)  # points in each view's signal
_SHARES = (0.027, 0.4, 0.035, 0.15, 0.22)  # of the leeway: how far from all earlier ones a new signal is
_LONGEST = 32
_WARM_UP = 3 * _LONGEST
_WHOLE = 1.5  # the next whole number is nothing new
_NOISE = 0.6  # nor is a gap of this share of the mean surprise
_NOISE_POINTS = 2000
_HOLD = 5.0  # news raises the bar by this many times itself, which then fades
_HOLD_POINTS = 40.0

_MEMORY = layout(
    fractional=int,
    noise=float,
    weariness=float,
    pace=PACE,
    forecasts=FORECASTS,
    signals=(float, (_VIEWS, _LONGEST)),
    seen=(SEEN, _VIEWS),
    seasons=SEASONS,
)


class Novelty(Detector):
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
        return blank(series, _MEMORY)

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        _judge(records(state, _MEMORY), self.limit, points, out)


@kernel
def _judge(memories: Records, limit: float, points: Points, out: Verdicts) -> None:
    scores, expected, lower, upper, _, phrases = out
    for run, series in enumerate(points.series):
        own = memories[series]
        forecasts = own.forecasts
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value = bounded(points.values[i, 0])
            tick(own.pace, points.time[i], points.step[i])
            forecast(forecasts, own.seasons, own.pace, points.local[i], value, 0.0, True)
            _observe(own, value)
            if own.pace.points >= _WARM_UP:
                scores[i], phrases[i] = _score(own)
                level = forecasts.far if phrases[i] == _UNTIMELY else forecasts.rivals[FLAT].near
                expected[i, 0], lower[i, 0], upper[i, 0] = _band(own, level, limit)
                fresh = scores[i] * (1 + own.weariness) > limit
                own.weariness = _HOLD if fresh else own.weariness * (1 - 1 / _HOLD_POINTS)
            _learn(own, value)


@kernel
def _observe(own: Record, value: float) -> None:
    signals, now = own.signals, own.pace.points % _LONGEST
    own.fractional |= value != np.floor(value)
    signals[_VALUE, now] = value
    total = moves = 0.0
    for back in range(_SPANS[_LEVEL]):
        total += signals[_VALUE, back]
    for back in range(_SPANS[_UNREST]):
        moves += abs(signals[_VALUE, (now - back) % _LONGEST] - signals[_VALUE, (now - back - 1) % _LONGEST])
    signals[_JUMP, now] = value - own.forecasts.rivals[FLAT].near
    signals[_UNREST, now], signals[_LEVEL, now] = moves / _SPANS[_UNREST], total / _SPANS[_LEVEL]
    signals[_UNTIMELY, now] = own.forecasts.departure


@kernel
def _score(own: Record) -> tuple[float, int]:
    """The highest score, and its view."""
    score, strangest = 0.0, _VALUE
    for view in range(_VIEWS):
        signal = own.signals[view, own.pace.points % _LONGEST]
        gap = distance(own.seen[view], signal) if _has_signal(own, view) else 0.0
        if gap > 0 and own.seen[view].points >= _LONGEST:
            new = gap / _room(own, view, signal, gap)
            if new > score:
                score, strangest = new, view
    return score, strangest


@kernel
def _room(own: Record, view: int, signal: float, gap: float) -> float:
    """The gap at which a signal scores 1."""
    room = floored(_SHARES[view] * leeway(own.seen[view], signal, gap), own.forecasts.near, False)
    least = max(_NOISE * own.noise, 0.0 if own.fractional else _WHOLE) / np.sqrt(_SPANS[view])
    return float(max(room, least) * (1 + own.weariness))


@kernel
def _band(own: Record, expected: float, limit: float) -> tuple[float, float, float]:
    """The range seen, with the room that a record is given. A value inside it can be new as well."""
    low, high = ends(own.seen[_VALUE])
    lower, upper = low - limit * _room(own, _VALUE, low, 0.0), high + limit * _room(own, _VALUE, high, 0.0)
    return min(max(expected, low), high), lower if low < 0 else max(lower, 0.0), upper


@kernel
def _learn(own: Record, value: float) -> None:
    pace, surprise = own.pace, own.forecasts.surprise
    for view in range(_VIEWS):
        oldest = pace.points + 1 - _SPANS[view]  # a signal meets only those that share no point with it
        if oldest >= _SPANS[view] and _has_signal(own, view):
            see(own.seen[view], own.signals[view, oldest % _LONGEST])
    note(own.seasons, value, surprise)
    follow(own.forecasts, value, pace.memory, own.noise, True)
    pace.points += 1
    own.noise += (abs(surprise) - own.noise) / min(pace.points, _NOISE_POINTS)


@inline
def _has_signal(own: Record, view: int) -> bool:
    return bool(view != _UNTIMELY or own.seasons.cycles >= TRUSTED_CYCLES)
