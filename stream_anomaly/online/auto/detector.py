"""The default detector: forecasts a point, scores it by several views, and learns it."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import (
    FLAT,
    FORECASTS,
    TRUSTED_CYCLES,
    follow,
    forecast,
    glance,
    settle,
)
from stream_anomaly.online.auto.news import NEWS, fit_news, learn_news, observe_news, records_band, score_news
from stream_anomaly.online.auto.noise import NOISE, gauge, get_used, listen
from stream_anomaly.online.auto.outage import OUTAGE, chance_score, closes, collapse_score, count, latch
from stream_anomaly.online.auto.pace import PACE, tick
from stream_anomaly.online.auto.records import Record, Records, blank, bounded, layout, records
from stream_anomaly.online.auto.roaming import ROAMING, pardon, roam
from stream_anomaly.online.auto.seasons import LONG, SEASONS, SHORT, note, quietest, usual
from stream_anomaly.online.auto.views import (
    DOWN,
    JUMP,
    ONSET,
    RUN,
    UNREST,
    UP,
    VIEWS,
    hush_echo,
    learn_views,
    observe,
    score_views,
)
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.scale import CALM
from stream_anomaly.points import Points, State, Verdicts

_WARM_UP = 60
_CALM_POINTS = 5  # end an incident here whatever the rules for alerts say, so those change no score
_HUSH = 45  # points after an incident in which its aftermath is no news
_FATIGUE_POINTS = 1000.0
_LONGEST_CLOSURE = 3 * DAY
_HIGHEST_SCORE = 1e6
_NEW_VALUE, _NEW_LEVEL, _OUT, _SEASONAL_JUMP, _COLLAPSE = range(
    4, 9
)  # phrases that follow those of the views

_MEMORY = layout(
    incident=int,  # its length in points; 0 if there is none
    calm=int,
    incidents=float,  # a fading count
    pace=PACE,
    noise=NOISE,
    outage=OUTAGE,
    roaming=ROAMING,
    forecasts=FORECASTS,
    news=NEWS,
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
        "is down to {value}; about {expected} is usual on a {weekday} at {clock}",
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
    scores, expected, lower, upper, _, phrases = out
    for run, series in enumerate(points.series):
        own = memories[series]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value, time = bounded(points.values[i, 0]), points.time[i]
            tick(own.pace, time, points.step[i])
            _measure(own, value, points.local[i])
            score, view = _score(own, value, time, limit)
            if own.pace.points >= _WARM_UP:
                scores[i] = score
                phrases[i], expected[i, 0], lower[i, 0], upper[i, 0] = _explain(
                    own, value, score, view, limit
                )
            _track(own, score / limit)
            _learn(own, value, time, limit)


@kernel
def _measure(own: Record, value: float, local: int) -> None:
    forecasts = own.forecasts
    size = 0.0 if own.outage.negative else own.outage.mean
    forecast(forecasts, own.seasons, own.pace, local, value, size, closes(own.outage))
    if not own.pace.step and abs(forecasts.departure) < abs(forecasts.surprise):
        forecasts.surprise = forecasts.departure  # a run of like events is no level to fall from
    gauge(own.noise, value, forecasts.near, own.pace.points)
    observe(own.views, own.pace, forecasts, own.seasons, own.noise)
    observe_news(own.news, own.pace.points, value, 0.0 if own.views.habitual else forecasts.departure)


@kernel
def _score(own: Record, value: float, time: int, limit: float) -> tuple[float, int]:
    """The highest score, and its view."""
    forecasts, views = own.forecasts, own.views
    least = quietest(
        own.seasons, max(forecasts.near, forecasts.far) if own.seasons.cycles else forecasts.near
    )
    zeros = chance_score(own.outage, value, least, not own.noise.fractional, own.pace)
    seasons_hold = own.seasons.cycles >= TRUSTED_CYCLES and own.pace.step and not forecasts.homesick
    seasonal = quietest(own.seasons, np.inf) if seasons_hold else 0.0
    collapse = collapse_score(own.outage, value, seasonal, not own.noise.fractional, own.pace)
    if own.pace.points < _WARM_UP:
        return 0.0, JUMP
    score_views(views, own.pace, forecasts, own.noise, max(own.incidents - (own.incident > 0), 0.0))
    if not own.incident:
        hush_echo(views, own.pace.points, forecasts.surprise)
    score, strangest = 0.0, JUMP
    for view, other in enumerate(views.scores):
        if other > score:
            score, strangest = other, view
    if _wants_news(own):
        score_news(own.news, views, own.pace.points, own.noise)
        for view, other in enumerate(own.news.scores):
            if other > score:
                score, strangest = other, _NEW_VALUE + view
    score = pardon(own.roaming, value, score, limit)
    if collapse > score:
        score, strangest = collapse, _COLLAPSE
    score = min(max(score, zeros), _HIGHEST_SCORE)
    if latch(own.outage, value, time, score, limit, least):
        return own.outage.score, _OUT
    return score, JUMP if views.scores[JUMP] > limit else strangest  # the plainest reason that holds


@kernel
def _explain(
    own: Record, value: float, score: float, view: int, limit: float
) -> tuple[int, float, float, float]:
    """The phrase, the expected value, and a band that the value leaves just when it is anomalous."""
    forecasts, edges, excess = own.forecasts, own.views.jump_edges, score / limit
    expected = forecasts.near if own.pace.step else forecasts.far  # the last few events are no level
    if view == _OUT:
        expected = expected if expected > 0 else own.outage.expected
    elif view == _COLLAPSE:
        expected = min(usual(own.seasons, SHORT), usual(own.seasons, LONG))
    elif excess > CALM and view not in (JUMP, RUN, UNREST):
        expected = (
            forecasts.far
            if (value < forecasts.far) == (forecasts.departure < 0)
            else value - forecasts.departure
        )
    lower, upper = expected - limit * edges[DOWN], expected + limit * edges[UP]
    if _wants_news(own):
        low, high = records_band(own.news, own.views, own.noise, expected, limit)
        lower, upper = max(lower, low), min(upper, high)
    if view != UNREST and excess > 0 and (excess > 1) == (lower <= value <= upper):
        edge = expected + (value - expected) / excess
        lower, upper = (edge, upper) if value < expected else (lower, edge)
    if not own.outage.negative:
        expected, lower, upper = max(expected, 0.0), max(lower, 0.0), max(upper, 0.0)
    seasonal = view == JUMP and forecasts.best and own.pace.step and own.seasons.slots_a_day > 1
    return _SEASONAL_JUMP if seasonal else view, expected, lower, upper


@inline
def _wants_news(own: Record) -> bool:
    """All is new on the first day."""
    return bool(own.pace.age >= DAY and not _CALM_POINTS <= own.calm < _HUSH)


@inline
def _track(own: Record, excess: float) -> None:
    own.calm = 0 if excess > (CALM if own.incident else 1) else own.calm + 1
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
    else:
        note(own.seasons, usual(own.seasons, LONG), 0.0)  # the seasons stay as they were
    if outage.length:
        return
    incident = own.incident if own.incident <= pace.patience else 0
    wild = incident > 0 and max(scores[JUMP], scores[RUN]) > CALM * limit
    glance(forecasts, value)
    roam(own.roaming, value, forecasts, pace.memory)
    if not wild and not (own.views.habitual and not forecasts.homesick):
        follow(forecasts, value, pace.memory, own.noise.floor, not incident)
    closed = value == 0 and forecasts.best_far != FLAT and forecasts.rivals[forecasts.best_far].shape == 0
    if not own.views.habitual and not closed:  # closed hours say nothing about open ones
        listen(own.noise, value, forecasts.surprise, pace, wild, incident > 0)
    if own.incident and own.incident % pace.patience == 0:
        before = forecasts.near
        own.views.lagging = settle(forecasts, pace.memory, own.incident == pace.patience)
        get_used(own.noise, before, own.views.lagging, scores[UNREST] > CALM * limit)
    if not incident:
        count(outage, value, pace)
    if incident <= ONSET and learn_views(own.views, pace, forecasts, incident, bool(outage.negative)):
        fit_news(own.news, own.views, pace)
    learn_news(own.news, pace.points)
    pace.points += 1
