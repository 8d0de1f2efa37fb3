"""Two more views: a value, or a mean of the last few, that is unlike any seen and too far out to be noise.

They catch what a heavy tail would hide, but only the first time.
"""

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.pace import between, caution
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.auto.seen import SEEN, distance, ends, extent, see
from stream_anomaly.online.auto.tail import extrapolate
from stream_anomaly.online.auto.views import DOWN, DRIFT, JUMP, UP, borne_out

VALUE, LEVEL = range(2)
_SPAN = 16  # points in LEVEL's mean

# For a point a minute and a point an hour.
_SHARE = (0.15, 0.02)  # of the range seen: how far from all earlier values a new one is
_MARGIN = (1.4, 0.62)  # how far from the forecast, over JUMP's extrapolated tail
_POWER = (1.65, 0.12)

_LEVEL_SHARE = 3.0  # LEVEL's figures, over VALUE's
_LEVEL_MARGIN = 0.35
_WHOLE = 2.5  # so that a count of 5 is no news after counts of 3
_OVER_DRIFT = 1.35  # times DRIFT's high peaks, since steady growth sets records all the time

NEWS = layout(
    share=float,
    edges=(float, 2),  # by side, in units of noise
    scores=(float, 2),
    values=(float, 2 * _SPAN),
    departures=(float, _SPAN),
    seen=(SEEN, 2),
)


@inline
def observe_news(news: Record, points: int, value: float, departure: float) -> None:
    news.values[points % (2 * _SPAN)], news.departures[points % _SPAN] = value, departure


@kernel
def score_news(news: Record, views: Record, points: int, noise: Record) -> None:
    newest, unit = news.departures[points % _SPAN], noise.unit
    for view in (VALUE, LEVEL):
        value = _mean(news.values, points) if view == LEVEL else news.values[points % (2 * _SPAN)]
        gap = distance(news.seen[view], value)
        news.scores[view] = 0.0
        if gap > 0:
            departure = _mean(news.departures, 0) if view == LEVEL else newest
            side = int(departure < 0)
            far_out = borne_out(abs(departure), side, newest) / _edge(news, views, view, side, unit)
            room = (
                extent(news.seen[LEVEL]) * news.share * _LEVEL_SHARE if view == LEVEL else _room(news, noise)
            )
            news.scores[view] = min(gap / room, far_out)


@kernel
def records_band(news: Record, views: Record, noise: Record, far: float, limit: float) -> tuple[float, float]:
    """The values beyond which a record is anomalous."""
    low, high = ends(news.seen[VALUE])
    room, unit = limit * _room(news, noise), noise.unit
    lower = min(low - room, far - limit * _edge(news, views, VALUE, DOWN, unit))
    return lower, max(high + room, far + limit * _edge(news, views, VALUE, UP, unit))


@kernel
def learn_news(news: Record, points: int) -> None:
    see(news.seen[VALUE], news.values[points % (2 * _SPAN)])
    if points >= 2 * _SPAN - 1:  # a mean meets only those that share no point with it
        see(news.seen[LEVEL], _mean(news.values, points - _SPAN))


@kernel
def fit_news(news: Record, views: Record, pace: Record) -> None:
    news.share = between(_SHARE, pace)
    for side in (UP, DOWN):
        peak = extrapolate(views.tails[JUMP, side], between(_POWER, pace), True)
        news.edges[side] = peak * between(_MARGIN, pace) * caution(pace)


@inline
def _room(news: Record, noise: Record) -> float:
    return float(max(extent(news.seen[VALUE]) * news.share, 0.0 if noise.fractional else _WHOLE))


@inline
def _edge(news: Record, views: Record, view: int, side: int, unit: float) -> float:
    edge = news.edges[side] * (_LEVEL_MARGIN if view == LEVEL else 1.0)
    return float(max(max(edge, _OVER_DRIFT * views.tails[DRIFT, side].high) * unit, views.excuse[side]))


@inline
def _mean(ring: Record, newest: int) -> float:
    total = 0.0
    for back in range(_SPAN):
        total += ring[(newest - back) & (len(ring) - 1)]
    return total / _SPAN
