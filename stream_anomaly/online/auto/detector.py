"""The default detector: forecasts a point, scores it by several views, and learns it."""

from typing import ClassVar

from pydantic import Field

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import (
    FORECASTS,
    WINDOW,
    compare,
    follow,
    forget_seasons,
    predict,
    settle,
)
from stream_anomaly.online.auto.noise import NOISE, gauge, get_used, listen
from stream_anomaly.online.auto.outage import OUTAGE, chance_score, closes, count, latch
from stream_anomaly.online.auto.pace import PACE, tick
from stream_anomaly.online.auto.records import Record, Records, blank, layout, records
from stream_anomaly.online.auto.seasons import SEASONS, note, quietest, turn
from stream_anomaly.online.auto.views import (
    JUMP,
    RUN,
    UNREST,
    VIEWS,
    learn_tails,
    observe,
    remember,
    score_news,
    score_tails,
)
from stream_anomaly.online.detector import Detector
from stream_anomaly.points import Points, State, Verdicts

_WARM_UP = 60
_SETTLING = 8  # first points, whose surprises say nothing about tails
_CALM, _CALM_POINTS = 0.7, 5  # an incident ends as it does in the engine by default
_ONSET = 3.0  # points of an incident that the tails learn, so that what keeps happening becomes routine
_FATIGUE_POINTS = 1000.0
_FREE = 1.0
_LONGEST_CLOSURE = 3 * DAY
_LARGEST = 1e290  # leaves room for sums
_HIGHEST_SCORE = 1e6
_OUT, _SEASONAL_JUMP = 6, 7  # phrases that follow those of the views

_MEMORY = layout(
    incident=int,  # its length in points; 0 if there is none
    calm=int,
    incidents=float,  # a fading count
    pace=PACE,
    noise=NOISE,
    outage=OUTAGE,
    forecasts=FORECASTS,
    views=VIEWS,
    seasons=SEASONS,
)


class Auto(Detector):
    """Finds a series' seasons, noise and habits by itself. It judges from the 61st point on.

    >>> Auto().update([100, 103, 98, 101, 97] * 40 + [160]).anomaly.nonzero()
    (array([200]),)
    """

    name: ClassVar[str] = "auto"
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}; about {expected} is usual",
        "{moved} {value} and was as far off just before; about {expected} is usual",
        "{moved} {value} and has been off for a while; about {expected} is usual on a {weekday} at {clock}",
        "is varying by an unusual amount; it is at {value}, where about {expected} is usual",
        "{moved} {value}, unlike any value seen lately; about {expected} is usual",
        "{moved} {value}, and its average is unlike any seen lately; about {expected} is usual",
        "fell to 0; about {expected} is usual",
        "{moved} {value}; about {expected} is usual on a {weekday} at {clock}",
    )

    sensitivity: float = Field(1.0, gt=0)

    @property
    def limit(self) -> float:
        return float(self.sensitivity**-0.5)

    def allocate(self, series: int, columns: int) -> State:
        return blank(series, _MEMORY)

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        _judge(records(state, _MEMORY), self.limit, points, out)


@kernel
def _judge(memories: Records, limit: float, points: Points, out: Verdicts) -> None:
    scores, expected, lower, upper, _, phrases = out  # Numba takes `out.view` for the method of arrays
    for run, series in enumerate(points.series):
        own = memories[series]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value, time = min(max(points.values[i, 0], -_LARGEST), _LARGEST), points.time[i]
            tick(own.pace, time, points.step[i])
            _measure(own, value, points.local[i])
            score, view = _score(own, value, time, limit)
            if own.pace.points >= _WARM_UP:
                scores[i] = score
                phrases[i], expected[i, 0], lower[i, 0], upper[i, 0] = _explain(
                    own, value, score / limit, view, limit
                )
            _track(own, score / limit)
            _learn(own, value, time, limit)


@kernel
def _measure(own: Record, value: float, local: int) -> None:
    forecasts = own.forecasts
    if turn(own.seasons, local, own.pace.step, closes(own.outage)):
        forget_seasons(forecasts)
    predict(forecasts, own.seasons, 0.0 if own.outage.negative else own.outage.mean)
    compare(forecasts, value if own.pace.points else 0.0, own.seasons.cycles)
    gauge(own.noise, value, forecasts.near)
    observe(own.views, value, own.pace.points, forecasts, own.noise)


@kernel
def _score(own: Record, value: float, time: int, limit: float) -> tuple[float, int]:
    """The highest score, and its view."""
    forecasts, scores = own.forecasts, own.views.scores
    zeros = chance_score(own.outage, value, quietest(own.seasons, forecasts.near), not own.noise.fractional)
    if own.pace.points < _WARM_UP:
        return 0.0, JUMP
    score_tails(
        own.views, forecasts, own.seasons, own.noise, max(own.incidents - _FREE - (own.incident > 0), 0.0)
    )
    score_news(own.views, own.pace, forecasts, own.seasons, own.noise)
    view = JUMP
    for other in range(len(scores)):
        view = other if scores[other] > scores[view] else view
    score = min(max(scores[view], zeros), _HIGHEST_SCORE)
    if latch(own.outage, value, time, score, limit, forecasts.near):
        return own.outage.score, _OUT
    return score, JUMP if scores[JUMP] > limit else view  # the plainest reason that holds


@kernel
def _explain(
    own: Record, value: float, excess: float, view: int, limit: float
) -> tuple[int, float, float, float]:
    """The phrase, the expected value, and a band that the value leaves just when it is anomalous."""
    forecasts, edges = own.forecasts, own.views.jump_edges
    expected = forecasts.near
    if view == _OUT:
        expected = expected if expected > 0 else own.outage.expected
    elif excess > _CALM and view not in (JUMP, RUN, UNREST):
        expected = value - forecasts.departure
    lower, upper = expected - limit * edges[1], expected + limit * edges[0]
    if view != UNREST and excess > 0 and (excess > 1) == (lower <= value <= upper):
        edge = expected + (value - expected) / excess
        lower, upper = (edge, upper) if value < expected else (lower, edge)
    if not own.outage.negative:
        expected, lower, upper = max(expected, 0.0), max(lower, 0.0), max(upper, 0.0)
    seasonal = view == JUMP and forecasts.best and own.seasons.slots_a_day > 1
    return _SEASONAL_JUMP if seasonal else view, expected, lower, upper


@inline
def _track(own: Record, excess: float) -> None:
    own.calm = 0 if excess > _CALM else own.calm + 1
    own.incidents += (excess > 1 and not own.incident) - own.incidents / _FATIGUE_POINTS
    if own.calm >= _CALM_POINTS:
        own.incident = 0
    elif (excess > 1 and not own.incident) or (own.incident and not own.outage.length):
        own.incident += 1


@kernel
def _learn(own: Record, value: float, time: int, limit: float) -> None:
    """Little of an incident is learnt, until it has outlasted the patience and so is the new normal."""
    pace, forecasts, scores, outage = own.pace, own.forecasts, own.views.scores, own.outage
    if not outage.length or time - outage.began < _LONGEST_CLOSURE:  # it may be a weekly closure
        note(own.seasons, value, forecasts.surprise)
    if outage.length:
        return
    waiting = 0 < own.incident <= pace.patience
    wild = (
        waiting and own.incident < pace.patience - WINDOW and max(scores[JUMP], scores[RUN]) > _CALM * limit
    )
    if not wild:
        follow(forecasts, value, pace.memory, own.noise.floor, not waiting)
    listen(own.noise, value, forecasts.surprise, pace, wild, waiting)
    if own.incident and own.incident % pace.patience == 0:
        settle(forecasts, pace.patience, own.incident == pace.patience)
        if scores[UNREST] > _CALM * limit:
            get_used(own.noise)
    if not waiting:
        count(outage, value, pace)
    if pace.points >= _SETTLING and not (waiting and own.incident > _ONSET):
        learn_tails(own.views, pace)
    remember(own.views, pace.points)
    pace.points += 1
