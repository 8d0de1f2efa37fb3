"""Four ways in which a point can be far beyond the usual tail. Each scores 1 at the edge of what is usual."""

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import FLAT
from stream_anomaly.online.auto.noise import unrest
from stream_anomaly.online.auto.pace import between, caution
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.auto.tail import TAIL, close_block, extrapolate, feed, heaviness

_COUNT = 4
JUMP, RUN, DRIFT, UNREST = range(_COUNT)
UP, DOWN = range(2)

# By view.
_LEAST = (2.5, 1.2, 0.8, 0.27)  # the least that high peaks are taken to be
_MARGIN = (1.1, 1.05, 1.5, 3.0)  # the edge, over the extrapolated tail
_OVER_RARE = (2.6, 0.6, 1.1, 1.4)  # and at least, over the rare peaks
_OVER_JUMPS = (0.0, 2.7, 0.6, 0.0)  # and over JUMP's high peaks, since routine spikes may come in a row
_OVER_SPIKES = (0.0, 0.35, 0.0, 0.0)  # and over its rare ones, since bursts have shoulders
_ONSET = (3, 0, 3, 3)  # points of an incident that are learnt, so that what keeps happening becomes routine
_FATIGUE = (0.25, 0.25, 0.75, 0.75)  # how much each recent incident raises the edge
_FORGIVEN = (1.0, 1.0, 0.0, 0.0)  # recent incidents that don't

# For a point a minute and a point an hour. Fewer points give fewer chances of a false alert.
_EASE = (1.0, 0.65)
_POWER = (2.15, 0.23)

_OVER_TOP = 2.7  # times the heaviness: this far over the highest peak is enough, however young the series
_NORMAL_PEAK = 3.5  # rare jumps of normal noise; none larger shows a light tail long before the quantiles can
_NORMAL_EDGE = 8.8
_LIGHT = 1.15  # times the rare peaks over the typical: enough room over a tail that has proved light
_MIRRORED = 0.5  # of the other side's edge, while a series is young or has both signs (sales and refunds)
_OVER_ROUTINE = 1.2
_HABIT = 4.0  # times the high peaks: a routine surprise this large is kept out of the tails and the noise
_ECHO_POINTS, _ECHO_RATIO = 300, 2.2
_SEASONED = 2 * DAY
_LAG = 8  # points that a quick drift is measured over
_DRIFT_BLOCKS = 16  # that DRIFT learns before it speaks
_SETTLING = 8  # first points, whose surprises say nothing about tails
_SHORTEST_BLOCK, _BLOCKS_IN_AGE = 4, 20
ONSET = max(_ONSET)

VIEWS = layout(
    block_left=int,
    seasoned=int,
    lagging=float,  # the level of a little while ago
    habitual=int,  # whether the point is a surprise that comes at this time as a rule
    spike=float,  # the last large surprise
    spike_at=int,
    jumps=(float, 3),
    signals=(float, _COUNT),  # in units of noise
    scores=(float, _COUNT),
    excuse=(float, 2),  # room for what happens at this time as a rule, beyond ordinary noise
    jump_edges=(float, 2),  # in the series' own units
    tails=(TAIL, (_COUNT, 2)),
)


@kernel
def observe(views: Record, pace: Record, forecasts: Record, seasons: Record, noise: Record) -> None:
    jumps = views.jumps
    views.signals[JUMP] = jumps[pace.points % 3] = forecasts.surprise / noise.unit_now
    views.signals[RUN] = max(min(jumps[0], jumps[1]), min(max(jumps[0], jumps[1]), jumps[2]))  # their median
    if pace.age >= _SEASONED and not views.seasoned:
        views.seasoned, views.tails[DRIFT, UP].blocks, views.tails[DRIFT, DOWN].blocks = True, 0, 0
        views.tails[DRIFT, UP].peak = views.tails[DRIFT, DOWN].peak = 0.0
    # On the first days a slow drift can't be told from a season, so only a quick one counts.
    drift = (
        forecasts.drift * (seasons.cycles >= 2)
        if views.seasoned
        else forecasts.rivals[FLAT].near - views.lagging
    )
    views.signals[DRIFT] = drift / noise.unit
    for side in (UP, DOWN):
        ordinary = views.tails[JUMP, side].typical * noise.unit_now
        views.excuse[side] = max(_OVER_ROUTINE * (seasons.routine[side] - ordinary), forecasts.doubt)
    side = int(forecasts.surprise < 0)
    high = views.tails[JUMP, side].high * noise.unit_now
    views.habitual = _HABIT * high < abs(forecasts.surprise) < views.excuse[side] + high
    views.signals[UNREST] = unrest(noise)


@kernel
def score_views(views: Record, pace: Record, forecasts: Record, noise: Record, incidents: float) -> None:
    for side in (UP, DOWN):
        views.jump_edges[side] = _edge(views, JUMP, side, noise.unit_now, incidents)
    for view in range(_COUNT):
        size, side = abs(views.signals[view]), int(views.signals[view] < 0)
        if view == UNREST:
            # Surprises shrink as the seasons, or a new level, are learnt.
            size = size if side == UP or (pace.age > 2 * _SEASONED and not forecasts.homesick) else 0.0
            views.scores[view] = size / _tired_edge(views, view, side, incidents)
        elif view == DRIFT and views.tails[view, UP].blocks < _DRIFT_BLOCKS:
            views.scores[view] = 0.0
        else:
            unit = noise.unit if view == DRIFT else noise.unit_now
            size = borne_out(size * unit, side, forecasts.departure if view == DRIFT else forecasts.surprise)
            views.scores[view] = size / _edge(views, view, side, unit, incidents)


@kernel
def hush_echo(views: Record, points: int, surprise: float) -> None:
    """Until the tails have had time to learn a habit, a lone spike like one just before is taken for one."""
    if (
        not views.seasoned
        and points - views.spike_at < _ECHO_POINTS
        and (surprise < 0) == (views.spike < 0)
        and views.spike
    ):
        ratio = max(surprise / views.spike, views.spike / surprise)
        views.scores[JUMP] = min(views.scores[JUMP], abs(ratio) / _ECHO_RATIO)


@kernel
def learn_views(views: Record, pace: Record, forecasts: Record, incident: int, signed: bool) -> bool:
    """Returns whether a block has ended, and so the tails have changed."""
    if not incident:
        views.lagging += (forecasts.rivals[FLAT].near - views.lagging) / min(pace.points + 1, _LAG)
    if pace.points < _SETTLING:
        return False
    if abs(views.signals[JUMP]) > _HABIT * _LEAST[JUMP]:
        views.spike, views.spike_at = forecasts.surprise, pace.points
    for view in range(_COUNT):
        if incident <= _ONSET[view] and not views.habitual:
            feed(views.tails[view, int(views.signals[view] < 0)], abs(views.signals[view]))
    views.block_left -= 1
    if views.block_left > 0:
        return False
    views.block_left = min(max(pace.points // _BLOCKS_IN_AGE, _SHORTEST_BLOCK), pace.block)
    for view in range(_COUNT):
        up, down = views.tails[view, UP], views.tails[view, DOWN]
        for side in (UP, DOWN):
            close_block(views.tails[view, side], _LEAST[view])
            views.tails[view, side].edge = _fit_edge(views, view, side, pace)
        if view != UNREST and (signed or not views.seasoned):
            up.edge, down.edge = max(up.edge, _MIRRORED * down.edge), max(down.edge, _MIRRORED * up.edge)
    return True


@inline
def borne_out(size: float, side: int, newest: float) -> float:
    """A view of several points speaks only while the newest agrees, so that incidents end promptly."""
    return min(size, max(-2 * newest if side == DOWN else 2 * newest, 0.0))


@kernel
def _fit_edge(views: Record, view: int, side: int, pace: Record) -> float:
    tail, jumps = views.tails[view, side], views.tails[JUMP, side]
    power = 0.0 if view == UNREST else between(_POWER, pace)  # UNREST is a logarithm already
    edge = extrapolate(tail, power, view == JUMP) * _MARGIN[view] * between(_EASE, pace) * caution(pace)
    edge = min(edge, _OVER_TOP * heaviness(tail) * tail.top)
    if view == JUMP:
        edge = min(edge, _NORMAL_EDGE * max(tail.rare / _NORMAL_PEAK, 1.0) ** 4)
    spread = jumps.rare / jumps.typical * caution(pace) ** 2 * _LIGHT
    edge = max(edge, min(_OVER_RARE[view], spread) * tail.rare, _OVER_SPIKES[view] * jumps.rare)
    return float(max(edge, min(_OVER_JUMPS[view], spread) * jumps.high))


@inline
def _edge(views: Record, view: int, side: int, unit: float, incidents: float) -> float:
    routine = views.excuse[side] + views.tails[view, side].high * unit
    return float(max(_tired_edge(views, view, side, incidents) * unit, routine))


@inline
def _tired_edge(views: Record, view: int, side: int, incidents: float) -> float:
    return float(views.tails[view, side].edge * (1 + _FATIGUE[view] * max(incidents - _FORGIVEN[view], 0.0)))
