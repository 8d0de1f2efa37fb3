"""Two forecasts: `far` is the seasons at the level of the last day, and `near` follows the last points."""

import numpy as np

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecast.calendar import CALENDAR, begin_date
from stream_anomaly.online.auto.forecast.noise import NOISE, PARTS_OF_DAY, learn_noise, variance
from stream_anomaly.online.auto.forecast.seasons import (
    SEASONS,
    enter,
    plan,
    position,
    record,
    rescale,
    shrunk,
    unconfirmed,
    usual,
)
from stream_anomaly.online.auto.series import YOUNG, clip, is_daily, points_in
from stream_anomaly.online.records import Record, layout

_LEVEL_MEMORY = 18 * HOUR
_TREND_MEMORY = 10  # times the level's
_ROUTINE = 2.8  # sigmas that a routine peak is scaled down to
_CORNER = 0.3  # of a bend in the shape: the error of a point between the slots' means
_CATCH_UP = 4 * DAY  # after a new level, until the seasons have its shape
_RETURNED = 12.0  # the log-likelihood ratio from which the old level is back

_CHANGE = layout(  # the last new level that was adopted: new = old x factor + offset
    time=int,
    factor=float,
    offset=float,
    difference=float,  # the same change, if it should prove to be the same at all hours
    rescaled=bool,  # whether the seasons were moved
    trusted_from=int,  # the seasons' before that
    returned=float,
)
FORECAST = layout(
    level=float,  # the flat forecast
    slope=float,  # its mean move from one point to the next
    trend=float,  # the same, if it is steady
    error=float,  # the mean size of the level's
    lift=float,  # of the series above its seasons
    lifted=int,  # points that the lift has learnt from
    agreement=float,  # the two sums of the regression that gives the next
    contrast=float,
    seasonality=float,  # the weight of the seasonal forecast, against the flat one
    offset=float,  # of the last points from `far`
    gain=float,  # with which that follows them
    innovation=float,  # the last one, in sigmas and clipped
    run=int,  # clipped innovations of one sign in a row
    # For the current point:
    shape=float,
    seasonal=float,
    allowance=float,  # the part of `far` that is owed to the calendar or a recent change of level
    base=float,  # `far` without that
    far=float,
    near=float,
    least=float,  # the lowest forecast that has some claim
    part=int,  # of the day
    plain=float,  # the variance about `near`, before routine peaks and corners widen it
    near_variance=float,
    far_variance=float,
    change=_CHANGE,
    noise=NOISE,
    calendar=CALENDAR,
    seasons=SEASONS,
)


@kernel
def predict(forecast: Record, history: Record, series: Record, local: int, frozen: bool) -> None:
    seasons, noise, value = forecast.seasons, forecast.noise, series.value
    if not series.points:
        forecast.level, forecast.gain = value, 0.3
    if enter(seasons, history, series, local):
        plan(seasons, history, series, noise, forecast.level, frozen)
        begin_date(forecast.calendar, history.ratios, seasons.first_day + seasons.day, series.points > YOUNG)
        forecast.lifted *= seasons.day > 0
        if is_daily(series) and seasons.day == 7:  # what passed for noise so far may have been the week
            forecast.seasonality, forecast.lift, forecast.offset, forecast.gain, noise.points = (
                1.0,
                0.0,
                0.0,
                0.1,
                0,
            )
            forecast.agreement = forecast.contrast = 20 * noise.scale
    shape, least, bend = usual(seasons)
    if shape < 0 and not series.signed:
        shape = 0.0
    forecast.shape, forecast.seasonal = shape, shape + forecast.lift * _share(seasons, series, shape)
    far = _blend(forecast, forecast.seasonal)
    forecast.least = min(far, least) if shape == shape and forecast.seasonality > 0.2 else far
    if is_catching_up(forecast.change, series):  # a rise by an amount doesn't open the closed hours
        forecast.least -= max(forecast.change.offset, 0.0)
    if not series.signed:
        far = max(far, 0.0)
        forecast.calendar.total += value * series.weight
        forecast.calendar.forecast += far * series.weight
    forecast.part = seasons.slot * PARTS_OF_DAY // seasons.slots_a_day
    allowed, forecast.allowance = forecast.allowance, _allowance(forecast, series, far)
    if not series.signed and forecast.seasonality and series.points:  # an offset by day is far less at night
        least = 0.02 * series.typical
        forecast.offset *= min((far + least) / (max(forecast.base, 0.0) + least), 1.5) if least else 1.0
    if allowed != forecast.allowance:  # `near` takes up as much of the change as the value bears out
        low, high = min(allowed, forecast.allowance), max(allowed, forecast.allowance)
        forecast.offset += clip(value - far - forecast.offset, low, high) - forecast.allowance
    forecast.base = far
    forecast.far = far = far + forecast.allowance
    forecast.near = far + forecast.offset if series.signed else max(far + forecast.offset, 0.0)
    forecast.plain = variance(noise, series, forecast.near, series.weight, forecast.part)
    corner = (_CORNER * bend * forecast.seasonality) ** 2 if bend == bend else 0.0
    widening = max(seasons.routine[int(value < forecast.near)] / _ROUTINE, 1.0) ** 2
    forecast.near_variance = max(forecast.plain * widening, corner)
    forecast.far_variance = forecast.near_variance
    if abs(forecast.near - far) > 0.05 * abs(far):
        forecast.far_variance = max(
            variance(noise, series, far, series.weight, forecast.part) * widening, corner
        )


@inline
def _blend(forecast: Record, seasonal: float) -> float:
    """The flat forecast and the seasonal one, if there is one."""
    seasonality = forecast.seasonality
    return float(
        forecast.level + (seasonality * (seasonal - forecast.level) if seasonal == seasonal else 0.0)
    )


@inline
def is_catching_up(change: Record, series: Record) -> bool:
    return bool(change.factor and series.time - change.time < max(_CATCH_UP, 10 * series.interval))


@inline
def is_back_at_old_level(change: Record) -> bool:
    return bool(not change.factor or change.returned > _RETURNED / 3)


@inline
def _share(seasons: Record, series: Record, shape: float) -> float:
    """The level of a series that is never negative scales its seasons."""
    if series.signed or not seasons.mean > 0:
        return 1.0
    return float(min(shape / seasons.mean + 0.02, 12.0) / 1.02)


@inline
def _allowance(forecast: Record, series: Record, far: float) -> float:
    """Where the level may lie anywhere in a range, the forecast is the nearest value in that range."""
    low = high = far
    if not series.signed:
        low, high = far * forecast.calendar.low, far * forecast.calendar.high
    other = far + forecast.seasonality * unconfirmed(forecast.seasons)
    low, high, change, value = min(low, other), max(high, other), forecast.change, series.value
    if is_catching_up(change, series):
        old = (far - change.offset) / change.factor
        low, high = min(low, old + change.difference), max(high, old + change.difference)
        nearer = (value - far) ** 2 - 4 * (value - old) ** 2  # halfway there is no return
        evidence = nearer / (2 * forecast.far_variance + ((far - old) / 3) ** 2)
        change.returned = max(change.returned + clip(evidence, -4.0, 3.0), 0.0)
        if nearer > 0:
            low = high = old
    nearest = clip(value, low, high)
    return (nearest if series.signed else max(nearest, 0.0)) - far


@kernel
def follow(forecast: Record, series: Record) -> None:
    """Moves `near`. A lone spike counts for little, and a lasting step is caught up with in a few points."""
    innovation, sigma = series.value - forecast.near, forecast.plain**0.5
    limit = 2.5 * sigma + series.quantum if forecast.noise.points > 4 else np.inf
    sign = 1 if innovation > limit else -1 if innovation < -limit else 0
    forecast.run = forecast.run + sign if sign * forecast.run > 0 else sign
    if abs(forecast.run) >= 4:
        forecast.offset += innovation / 2
    else:
        gain = forecast.gain
        if series.quantum and not series.signed and series.points > YOUNG:  # a few events are no level
            gain = min(gain, 0.02 * max(series.typical, forecast.far) / series.quantum + 0.001)
        forecast.offset += (
            gain * min(series.weight / series.mean_weight, 1.0) * clip(innovation, -limit, limit)
        )
    # The best gain leaves successive innovations uncorrelated.
    sigmas = clip(innovation / sigma, -2.0, 2.0) * (sign == 0)
    rate = max(1 / (series.points + 10), 0.01) * (forecast.gain + 0.05)
    forecast.gain = clip(forecast.gain + rate * sigmas * forecast.innovation, 0.01, 0.9)
    forecast.innovation = sigmas


@kernel
def learn(forecast: Record, series: Record, spread: float, noise_changed: bool) -> None:
    """Learns the levels and the noise from an ordinary point. `spread` is the usual error of `far`."""
    value, limit = series.value - forecast.allowance, 4 * spread + series.quantum
    memory = points_in(series, _LEVEL_MEMORY, 6)
    if not series.signed and series.typical:  # enough points to know the level within 7%
        sampling = max(
            forecast.noise.scale / series.typical, series.quantum * series.weight / series.mean_weight
        )
        memory = max(memory, min(100 * sampling / series.typical, 2000.0))
    weight = min(series.weight / series.mean_weight, 3.0)
    is_closed = not series.value and forecast.seasonality > 0.5 and forecast.far < 0.03 * series.typical
    if (
        series.points
        and not is_closed
        and (not forecast.allowance or abs(forecast.allowance) < forecast.plain**0.5)
    ):
        learn_noise(
            forecast.noise,
            series,
            forecast.near,
            series.value - forecast.near,
            forecast.plain,
            forecast.part,
            noise_changed,
        )
    if series.points > YOUNG:
        value = clip(
            value, forecast.far - forecast.allowance - limit, forecast.far - forecast.allowance + limit
        )
    series.typical += (abs(value) - series.typical) * min(
        weight / min(series.points + 1, 4 * max(memory, 24)), 1.0
    )
    step = (value - forecast.level) * min(weight / min(series.points / 2 + 1, memory), 1.0)
    forecast.level += step
    _learn_trend(forecast, series, step, memory)
    moved = step * (1 - forecast.seasonality)
    if forecast.seasonal == forecast.seasonal:
        forecast.lifted += 1
        share = _share(forecast.seasons, series, forecast.shape)
        memory = max(min(forecast.lifted / 2 + points_in(series, 3 * HOUR, 2), memory), 3 * share)
        step = (value - forecast.seasonal) * min(weight / memory, 1.0)
        forecast.lift += step
        moved += step * share * forecast.seasonality
    forecast.offset -= moved


@inline
def _learn_trend(forecast: Record, series: Record, step: float, memory: float) -> None:
    """A slope counts if its lag would be most of the level's error. So wandering is no trend."""
    span = min(series.points / 2 + 1, _TREND_MEMORY * memory)
    forecast.slope += (step + forecast.trend - forecast.slope) / span
    forecast.error += (abs(series.value - forecast.level) - forecast.error) / span
    chance = (0.5 + 20 / span) * (forecast.error / min(span, memory)) ** 2
    forecast.trend = shrunk(forecast.slope, chance) if forecast.slope**2 > chance and span > 4 else 0.0


@kernel
def weigh_seasons(forecast: Record, series: Record) -> None:
    """Regresses the value on the seasonal forecast, both less the flat one."""
    if forecast.seasonal == forecast.seasonal and not forecast.allowance:
        contrast, room = forecast.seasonal - forecast.level, 3 * forecast.plain**0.5 + series.quantum
        room += abs(contrast) / 2
        actual = clip(series.value - forecast.level, min(contrast, 0.0) - room, max(contrast, 0.0) + room)
        kept = 1 - 1 / min(forecast.lifted / 2 + 8, points_in(series, 5 * DAY, 60))
        forecast.agreement = kept * forecast.agreement + series.weight * actual * contrast
        forecast.contrast = kept * forecast.contrast + series.weight * contrast**2
        slope = forecast.agreement / (forecast.contrast + 6 * series.weight * forecast.plain)  # a ridge
        forecast.seasonality = clip((slope - 0.15) / 0.65, 0.0, 1.0)


@inline
def follow_trend(forecast: Record) -> None:
    forecast.level += forecast.trend


@inline
def remember(forecast: Record, history: Record, series: Record, as_it_is: bool) -> None:
    """Stores the point, less what the calendar explains; or else its forecast, so that the seasons stay."""
    value, sigmas = forecast.seasonal, 0.0
    if as_it_is or value != value:
        value = series.value - forecast.allowance * (forecast.calendar.low < forecast.calendar.high)
        sigmas = (series.value - forecast.near) / forecast.plain**0.5 if forecast.noise.points > 8 else 0.0
    record(forecast.seasons, history, value, series.weight, sigmas)


@kernel
def adopt(forecast: Record, series: Record, actual: float, seasonal: float, since: int) -> None:
    """Takes the mean `actual` as the new normal. The seasons' mean was `seasonal`, `since` that position."""
    change, seasons = forecast.change, forecast.seasons
    expected, flat = seasonal if seasonal == seasonal else forecast.level, forecast.level
    scales = not series.signed and 0 < actual < 4 * expected
    factor, offset = (actual / expected, 0.0) if scales else (1.0, actual - expected)
    follows = change.factor and series.time - change.time < _CATCH_UP / 2
    rescaled = seasons.day >= 3 and (change.rescaled or not follows)
    if not follows:
        change.factor, change.offset, change.difference, change.trusted_from = (
            1.0,
            0.0,
            0.0,
            seasons.trusted_from,
        )
    change.factor, change.offset = change.factor * factor, change.offset * factor + offset
    change.difference += actual - expected
    change.time, change.rescaled, change.returned = series.time, rescaled, 0.0
    # Seasons that are still being learnt need the last days as they were.
    _move(forecast, series, factor, offset, since if rescaled else -1)
    forecast.level += (1 - forecast.seasonality) * (actual - forecast.level)
    far = _blend(forecast, forecast.seasonal * factor + offset)
    # `near` stays, or a series on a slope would seem to jump. But what is left of the old level goes.
    residual = series.value - far
    forecast.offset = clip(forecast.offset + forecast.far - far, min(residual, 0.0), max(residual, 0.0))
    forecast.base, forecast.allowance = far, 0.0
    if not series.signed and flat > 0:  # noise may well have grown with the level
        growth = clip(forecast.level / flat, 0.1, 4.0)
        series.typical *= growth
        forecast.noise.scale *= growth**2 if growth > 1 else growth**0.5


@kernel
def undo_if_returned(forecast: Record, series: Record) -> None:
    change = forecast.change
    if change.returned > _RETURNED:
        factor, offset = 1 / change.factor, -change.offset / change.factor
        _move(forecast, series, factor, offset, change.trusted_from if change.rescaled else -1)
        change.factor = change.returned = 0.0


@kernel
def _move(forecast: Record, series: Record, factor: float, offset: float, since: int) -> None:
    forecast.level = forecast.level * factor + offset
    forecast.lift, forecast.slope, forecast.trend = (
        forecast.lift * factor,
        forecast.slope * factor,
        forecast.trend * factor,
    )
    if since >= 0:
        rescale(forecast.seasons, factor, offset, since)
    else:
        forecast.lift += (factor - 1) * forecast.seasons.mean + offset


@inline
def distrust_until_now(forecast: Record) -> None:
    """Keeps the last days out of the daily shape."""
    forecast.seasons.trusted_from = position(forecast.seasons)
