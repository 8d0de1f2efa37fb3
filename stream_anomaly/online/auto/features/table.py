"""The model's inputs. None depends on the series' unit, and the point's own side counts as positive."""

from typing import NamedTuple

import numpy as np

from stream_anomaly.durations import DAY, SECOND
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.features.extremes import KINDS, share_beyond
from stream_anomaly.online.auto.features.maxima import BINS, height, place_of, reached
from stream_anomaly.online.auto.features.past import high
from stream_anomaly.online.auto.features.residuals import COUNT, NAMES, STEP, UNREST
from stream_anomaly.online.auto.series import has_true_zero
from stream_anomaly.online.records import Record
from stream_anomaly.online.seen import ends
from stream_anomaly.online.unseen import NAMES as UNSEEN_NAMES

RAISES, LOWERS, EITHER = 1, -1, 0
_LEAST_LEVEL = 30.0  # sigmas; the model knows series with this little noise well


class Feature(NamedTuple):
    name: str
    effect: int  # of a higher value on the score
    scale: float  # the model sees x / (|x| + scale), so it tells values apart best about here
    parts: tuple[str, ...] = ()


FEATURES = (
    # Each signal against its own past:
    Feature("sigmas", RAISES, 6, NAMES),
    Feature("over_high", RAISES, 2, NAMES),  # over the height that a tenth of its blocks reach
    Feature("over_top", RAISES, 1, NAMES),
    Feature("as_far", LOWERS, 0.02, NAMES),  # the share of blocks that went as far
    Feature("nearly_as_far", LOWERS, 0.05, NAMES),  # and 0.6 times as far
    Feature("since", RAISES, 50, NAMES),  # blocks since one went 0.8 times as far
    # The most extreme of those:
    Feature("size", RAISES, 3),
    Feature("most_sigmas", RAISES, 8),
    Feature("most_over_top", RAISES, 1.5),
    Feature("least_as_far", LOWERS, 0.01),
    Feature("least_nearly_as_far", LOWERS, 0.03),
    Feature("mean_over_high", RAISES, 1.5),
    # The raw values:
    Feature("novelty", RAISES, 1, UNSEEN_NAMES),
    Feature("blocks_beyond", LOWERS, 0.03, KINDS),  # the share of blocks that went as far
    Feature("blocks_near", LOWERS, 0.05, KINDS),  # and 0.7 times as far from the forecast
    Feature("blocks_halfway", LOWERS, 0.1, KINDS),  # and 0.4 times
    Feature("newest", RAISES, 1),
    Feature("hold", LOWERS, 2),  # by how much something new has lately lowered those
    Feature("beyond", RAISES, 0.2),  # the end of the range seen, as a share of that range; negative within it
    Feature("residual", RAISES, 0.3, ("near", "far")),  # as a share of that range
    Feature("moved", RAISES, 1),  # from the mean of the last points, as a share of the residual
    Feature("ratio", RAISES, 0.4, ("far1", "far6", "far16")),  # the residual as a share of the forecast
    Feature("over_clock", RAISES, 2),  # the jump over the largest at this time on the last 7 days
    Feature("zero", RAISES, 0.5),
    Feature("weight", RAISES, 1),  # over the usual
    Feature("down", EITHER, 1),
    Feature("unrest_down", EITHER, 1),
    # Shifts:
    Feature("shift_points", EITHER, 5),
    Feature("shifts", LOWERS, 2, ("same", "other")),  # a fading count on each side
    Feature("since_shift", RAISES, 300, ("same", "other")),
    Feature("over_shifts", RAISES, 1.5, ("size", "residual")),
    Feature("largest_shift", EITHER, 30),  # in sigmas; a huge one is no habit
    Feature("since_new_level", RAISES, 2),
    # The kind of series:
    Feature("blocks", EITHER, 80),
    Feature("days", EITHER, 7),
    Feature("interval", EITHER, 8),
    Feature("seasonality", EITHER, 1),
    Feature("gain", EITHER, 0.4),
    Feature("noise", EITHER, 0.1),  # over the level
    Feature("dispersion", EITHER, 5),  # the variance over that of a Poisson count
    Feature("wander", EITHER, 2),  # the error of `far` over that of `near`
    Feature(
        "heaviness", EITHER, 3, ("step1", "far16")
    ),  # the height that 3% of blocks reach, over the median
    Feature("repeats", EITHER, 0.5),
    Feature("proportion", EITHER, 1),
)
ROW = np.dtype(
    (np.record, [(one.name, np.float32, (len(one.parts),) if one.parts else ()) for one in FEATURES])
)
COLUMNS = {f"{one.name} {part}".strip(): one.effect for one in FEATURES for part in one.parts or ("",)}
SCALES = np.array([one.scale for one in FEATURES for _ in one.parts or ("",)], np.float32)
CONTEXT = list(COLUMNS).index("blocks")  # the first column on the kind of series


@kernel
def describe(row: Record, own: Record, history: Record) -> None:
    _describe_signals(row, own.past, own.residuals.signals, history)
    _describe_point(row, own, history)
    _describe_series(row, own, history)


@kernel
def _describe_signals(row: Record, past: Record, signals: Record, history: Record) -> None:
    row.size, row.least_as_far, row.least_nearly_as_far = past.size, 1.0, 1.0
    row.most_sigmas = row.most_over_top = row.mean_over_high = 0.0
    prior, total = 0.2 * (past.weight or 1.0), past.total or 1.0
    for k in range(COUNT):
        side = int(signals[k] < 0) if k == UNREST else past.side
        maxima, size = history.maxima[k, side], -signals[k] if side else signals[k]
        place = place_of(size)
        row.sigmas[k], row.over_high[k] = size, size / high(past, k, side)
        row.over_top[k] = size / max(maxima.top, high(past, k, side))
        row.as_far[k] = (reached(maxima, place) + prior) / total if place else 2.0
        row.nearly_as_far[k] = (reached(maxima, place - 3) + prior) / total if place > 1 else 2.0
        last = maxima.last[int(min(max(place - 0.8, 0.0), BINS - 1))]
        row.since[k] = (min(past.blocks - last, 1000) if last else 1000) if place > 1 else -1
        row.most_sigmas, row.most_over_top = (
            max(row.most_sigmas, size),
            max(row.most_over_top, row.over_top[k]),
        )
        row.least_as_far = min(row.least_as_far, row.as_far[k])
        row.least_nearly_as_far = min(row.least_nearly_as_far, row.nearly_as_far[k])
        row.mean_over_high += min(max(row.over_high[k], 0.0), 4.0) / COUNT


@kernel
def _describe_point(row: Record, own: Record, history: Record) -> None:
    series, forecast, past, shift = own.series, own.forecast, own.past, own.shift
    value, side, sign, sigma = series.value, past.side, 1 - 2 * past.side, forecast.plain**0.5
    for view in range(len(row.novelty)):
        row.novelty[view] = history.unseen.scores[view] * (1 + history.unseen.hold)
    for kind in range(len(row.blocks_beyond)):
        view = past.views[kind]
        away = sign * abs(view if kind == 1 else view - forecast.far)
        row.blocks_beyond[kind] = share_beyond(past.extremes, history.extremes, kind, side, view)
        row.blocks_near[kind] = share_beyond(past.extremes, history.extremes, kind, side, view - 0.3 * away)
        row.blocks_halfway[kind] = share_beyond(
            past.extremes, history.extremes, kind, side, view - 0.6 * away
        )
    row.newest, row.hold = past.newest, history.unseen.hold
    seen = history.unseen.seen[0]
    low, top = ends(seen) if seen.points else (forecast.far, forecast.far)
    width = top - low + 4 * sigma
    row.beyond = (low - value if side else value - top) / width
    near, far = sign * (value - forecast.near), sign * (value - forecast.far)
    row.residual[0], row.residual[1] = near / width, far / width
    row.moved = sign * past.views[1] / (max(abs(near), abs(far)) + sigma)
    for i, k in enumerate((0, 2, 3)):
        window = own.residuals.windows[k]
        noise = sigma * window.weight
        row.ratio[i] = sign * window.residual / (_level(series, window.expected, noise) + noise)
    row.over_clock = near / (sigma * max(forecast.seasons.ever[side], 3.0))
    row.zero = own.outage.evidence
    row.shift_points = shift.points if shift.sign else -1
    for i in range(2):
        row.shifts[i] = shift.count[side ^ i]
        row.since_shift[i] = (
            min(series.points - shift.ended[side ^ i], 3000) if shift.ended[side ^ i] else 3000
        )
    row.over_shifts[0] = past.size / max(shift.sizes[side], 1.0)
    row.over_shifts[1] = max(near, far) / (shift.residuals[side] + 3 * sigma)
    row.largest_shift = shift.residuals[side] / sigma
    row.since_new_level = (
        min((series.time - forecast.change.time) / DAY, 10.0) if forecast.change.time else 10.0
    )


@kernel
def _describe_series(row: Record, own: Record, history: Record) -> None:
    series, forecast, past = own.series, own.forecast, own.past
    row.down, row.unrest_down = past.side, own.residuals.signals[UNREST] < 0
    row.blocks, row.days = min(past.blocks, 400), min(series.age / DAY, 60.0)
    row.interval = round(np.log(min(max(series.interval / SECOND, 60.0), 86_400.0)))
    row.seasonality, row.gain, row.proportion = forecast.seasonality, forecast.gain, series.proportion
    variance, sigma = forecast.far_variance, forecast.far_variance**0.5
    level = _level(series, forecast.far, sigma)
    row.noise = (variance / (level**2 + variance)) ** 0.5
    row.dispersion = min(variance / (series.quantum * level + 1e-12), 1e3) if series.quantum else 1e3
    row.wander = own.residuals.spread / sigma
    for i, k in enumerate((STEP, 3)):
        maxima = history.maxima[k, past.side]
        row.heaviness[i] = height(maxima, 0.03 * past.total) / height(maxima, 0.5 * past.total)
    row.repeats, row.weight = forecast.noise.repeats, series.weight / series.mean_weight


@inline
def _level(series: Record, expected: float, sigma: float) -> float:
    """What shares are taken of. Without a true zero, being near 0 must not matter."""
    return float(max(abs(expected), 0.0 if has_true_zero(series) else _LEAST_LEVEL * sigma))
