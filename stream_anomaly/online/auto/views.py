"""The ways in which a point can be odd. Each has a score, which is 1 at the edge of what is usual."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.noise import unrest
from stream_anomaly.online.auto.pace import has_seen_a_day
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.auto.seen import SEEN, distance, extent, see
from stream_anomaly.online.auto.tail import TAIL, close_block, extrapolate, feed

JUMP, RUN, DRIFT, UNREST, NEW_VALUE, NEW_LEVEL = range(6)
_TAILED = 4  # the first four are judged against their own tails, and the others against all that was seen
_SPAN = 16  # points in the mean that NEW_LEVEL looks at

# For each tailed view: the least that its high peaks are taken to be, and its edge as a multiple of the
# extrapolated tail, the rare peaks (at least), the top one (at most) and JUMP's high peaks (at least).
_LEAST = (2.5, 1.2, 0.8, 0.3)
_MARGIN = (1.1, 1.05, 1.25, 3.0)
_OVER_RARE = (2.1, 0.6, 1.1, 1.4)
_OVER_TOP = (3.0, 3.0, 1.9, 3.0)
_OVER_JUMPS = (0.0, 2.0, 0.5, 0.0)
_FATIGUE = (0.45, 0.45, 0.75, 0.75)  # how much each recent incident raises the edge

# Pairs are for a point a minute and a point an hour. Fewer points give fewer chances of a false alert.
_EASE = (1.0, 0.7)
_POWER = (2.15, 0.6)
_NEW_SHARE = (0.15, 0.015)  # of the range seen: how far from all earlier values a new one is
_NEW_MARGIN = (1.4, 0.65)
_NEW_POWER = (1.1, 0.5)
_LEVEL_SHARE = 2.2
_LEVEL_MARGIN = 1.75
_OVER_DRIFT = 1.35
_OVER_ROUTINE = 1.45
_GAP_WEIGHT = 0.5
_YOUTH = 260.0  # points: edges start wide, and are e times their final width at this age
_SLIGHT = 0.02  # of the level
_BLOCKS_IN_AGE = 20.0

VIEWS = layout(
    block_left=int,
    new_share=float,
    new_edge=(float, 2),
    signals=(float, _TAILED),
    scores=(float, 6),
    jump_edges=(float, 2),  # in the series' own units
    jumps=(float, 3),
    values=(float, 2 * _SPAN),
    departures=(float, _SPAN),
    seen=(SEEN, 2),
    tails=(TAIL, (_TAILED, 2)),
)


@kernel
def observe(views: Record, value: float, points: int, forecasts: Record, noise: Record) -> None:
    jumps = views.jumps
    views.signals[JUMP] = jumps[points % 3] = forecasts.surprise / noise.unit_now
    views.signals[RUN] = max(min(jumps[0], jumps[1]), min(max(jumps[0], jumps[1]), jumps[2]))
    views.signals[DRIFT] = forecasts.drift / noise.unit
    views.signals[UNREST] = unrest(noise)
    views.values[points % (2 * _SPAN)], views.departures[points % _SPAN] = value, forecasts.departure


@kernel
def score_tails(views: Record, forecasts: Record, seasons: Record, noise: Record, fatigue: float) -> None:
    for view in range(_TAILED):
        signal, side = abs(views.signals[view]), int(views.signals[view] < 0)
        if view == UNREST:
            views.scores[view] = signal / (views.tails[view, side].edge * (1 + _FATIGUE[view] * fatigue))
            continue
        unit = noise.unit if view == DRIFT else noise.unit_now
        # A view of several points speaks only while the newest bears it out, so that incidents end promptly.
        newest = forecasts.departure if view == DRIFT else forecasts.surprise
        size = min(signal * unit, max(-2 * newest if side else 2 * newest, 0.0))
        views.scores[view] = size / _edge(views, view, side, unit, forecasts.near, seasons, fatigue)
    for side in range(2):
        views.jump_edges[side] = _edge(views, JUMP, side, noise.unit_now, forecasts.near, seasons, fatigue)
    if seasons.cycles < 2:  # a drift can't yet be told from a season
        views.scores[DRIFT] = 0.0


@kernel
def score_news(views: Record, pace: Record, forecasts: Record, seasons: Record, noise: Record) -> None:
    """A value, or a mean of the last few, scores if it is unlike any before and too far out to be noise."""
    for view in (NEW_VALUE, NEW_LEVEL):
        seen, wide = views.seen[view - NEW_VALUE], view == NEW_LEVEL
        value = _mean(views.values, pace.points) if wide else views.values[pace.points % (2 * _SPAN)]
        gap = distance(seen, value) if has_seen_a_day(pace) else 0.0
        views.scores[view] = 0.0
        if gap == 0:
            continue
        departure = _mean(views.departures, 0) if wide else forecasts.departure
        side = int(departure < 0)
        newest = max(-2 * forecasts.departure if side else 2 * forecasts.departure, 0.0)
        edge = views.new_edge[side] * (_LEVEL_MARGIN / np.sqrt(_SPAN) if wide else 1.0)
        edge = max(edge, _OVER_DRIFT * views.tails[DRIFT, side].high) * noise.unit
        edge = max(edge, _excuse(views, side, noise.unit, seasons), _SLIGHT * abs(forecasts.near))
        new = gap / (extent(seen) * views.new_share * (_LEVEL_SHARE if wide else 1.0))
        views.scores[view] = min(new, min(max(abs(departure), _GAP_WEIGHT * gap), newest) / edge)


@kernel
def remember(views: Record, points: int) -> None:
    see(views.seen[0], views.values[points % (2 * _SPAN)])
    if points >= 2 * _SPAN - 1:  # a mean is compared only with those that share no point with it
        see(views.seen[1], _mean(views.values, points - _SPAN))


@kernel
def learn_tails(views: Record, pace: Record) -> None:
    for view in range(_TAILED):
        feed(views.tails[view, int(views.signals[view] < 0)], abs(views.signals[view]))
    views.block_left -= 1
    if views.block_left > 0:
        return
    views.block_left = min(max(int(pace.points / _BLOCKS_IN_AGE), 4), pace.block)
    caution, slowness = np.exp(_YOUTH / max(pace.points, _YOUTH / 2)), pace.slowness
    views.new_share = _between(_NEW_SHARE, slowness)
    for side in range(2):
        jumps = views.tails[JUMP, side]
        for view in range(_TAILED):
            tail = views.tails[view, side]
            close_block(tail, _LEAST[view])
            edge = extrapolate(tail, _between(_POWER, slowness)) * _MARGIN[view] * _between(_EASE, slowness)
            edge = min(edge * caution, _OVER_TOP[view] * tail.top)
            tail.edge = max(edge, _OVER_RARE[view] * tail.rare, _OVER_JUMPS[view] * jumps.high)
        edge = extrapolate(jumps, _between(_NEW_POWER, slowness)) * _between(_NEW_MARGIN, slowness)
        views.new_edge[side] = edge * caution


@inline
def _edge(
    views: Record, view: int, side: int, unit: float, level: float, seasons: Record, fatigue: float
) -> float:
    tail = views.tails[view, side]
    edge = tail.edge * (1 + _FATIGUE[view] * fatigue) * unit
    return float(max(edge, _excuse(views, side, unit, seasons) + tail.high * unit, _SLIGHT * abs(level)))


@inline
def _excuse(views: Record, side: int, unit: float, seasons: Record) -> float:
    """Room for what happens at this time as a rule, beyond ordinary noise."""
    return float(_OVER_ROUTINE * (seasons.routine[side] - views.tails[JUMP, side].typical * unit))


@inline
def _mean(ring: Record, newest: int) -> float:
    total = 0.0
    for back in range(_SPAN):
        total += ring[(newest - back) & (len(ring) - 1)]
    return total / _SPAN


@inline
def _between(pair: tuple[float, float], slowness: float) -> float:
    return float(pair[0] * (pair[1] / pair[0]) ** slowness)
