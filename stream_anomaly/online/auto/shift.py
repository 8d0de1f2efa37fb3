"""A stretch in which the series is far off its baseline. The baseline is held until it ends or is adopted.

Shifts are found from the signals alone, so what is learnt doesn't depend on the model or the sensitivity.
"""

import math

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.features.residuals import (
    DRIFT,
    LAST,
    RATIO,
    RAW,
    SPANS,
    STEP,
    STEPS,
    offset_before,
)
from stream_anomaly.online.auto.forecast.baseline import adopt, distrust_until_now
from stream_anomaly.online.auto.forecast.seasons import position
from stream_anomaly.online.auto.series import clip
from stream_anomaly.online.records import Record, layout

OPENS_AT = 1.6  # times a signal's high block maxima
_HELD_FROM = 4.0  # the size from which a shift holds the baseline though it isn't anomalous
_LONG = 12 * HOUR  # a longer shift is kept out of the daily shape
_SMALL_FALL = 0.2  # of the baseline; well short of a third, which noise may blur
_FIRST_DAYS = 2 * DAY
_WORSE = 0.07

SHIFT = layout(
    sign=int,  # 0 while there is none
    began=int,
    points=int,
    span=float,  # of the window that found it
    is_step=bool,  # whether it was found against `near`
    base=float,  # the offset from `far` that the series left
    offset=float,  # the forecast's before it
    tail=int,  # points for which the series may still be on its way back to that
    mean=float,  # the recent residual, in sigmas
    share=float,  # the same, as a share of `far`
    returned=float,  # the evidence that the series is back, as a log-likelihood ratio
    windows=(float, STEP),  # their residuals before it
    period=int,  # when the sums below began
    position=int,  # in the seasons, then
    actual=float,
    expected=float,
    seasonal=float,
    weight=float,
    depth=float,  # the mean relative residual in the period before
    gap=float,  # the same, but not relative
    anomalous=bool,  # whether it has had an anomalous point
    adopted=bool,  # whether the last anomalous one was, with no anomalous point since
    restless=int,  # while the noise itself is anomalous, within a shift or not: the side on which it fired
    size=float,  # its largest, and its largest residual
    residual=float,
    # Of earlier shifts, upwards and downwards. They fade.
    count=(float, 2),
    sizes=(float, 2),
    residuals=(float, 2),
    ended=(int, 2),
)


@kernel
def open_shift(
    shift: Record, series: Record, forecast: Record, residuals: Record, signal: int, sign: int
) -> None:
    shift.sign, shift.began, shift.period, shift.points = sign, series.time, series.time, 0
    shift.position, shift.is_step = position(forecast.seasons), STEP <= signal < RATIO
    k = 1 if signal == RATIO else 3 if signal == DRIFT else STEP if signal >= RAW else signal
    shift.span = STEPS[k - STEP] if shift.is_step else SPANS[k]
    offset = offset_before(residuals, series, int(shift.span))
    shift.base = offset if shift.is_step and offset * sign > 0 else 0.0
    shift.offset = shift.offset if shift.tail else offset
    window = residuals.windows[k]
    shift.mean = abs(window.residual / window.weight) / _sigma(shift, forecast, residuals)
    shift.returned = shift.actual = shift.expected = shift.seasonal = shift.weight = shift.depth = (
        shift.size
    ) = shift.residual = 0.0
    shift.anomalous, shift.share = False, 0.0
    for k in range(STEP):
        own = clip(series.value - forecast.far, -4 * residuals.spread, 4 * residuals.spread) * series.weight
        shift.windows[k] = (
            residuals.windows[k].residual - own * shift.span if SPANS[k] > 5 * shift.span else 0.0
        )


@inline
def _sigma(shift: Record, forecast: Record, residuals: Record) -> float:
    return float(
        forecast.far_variance**0.5 if shift.is_step else max(residuals.spread, forecast.far_variance**0.5)
    )


@kernel
def has_returned(shift: Record, series: Record, forecast: Record, residuals: Record) -> bool:
    """A CUSUM test of the baseline against the shift's own recent mean."""
    if not series.value and not forecast.far:  # closed hours say nothing
        return False
    sigmas = shift.sign * (series.value - forecast.far - shift.base) / _sigma(shift, forecast, residuals)
    mean, rate = min(shift.mean, max(8.0, shift.mean / 3)), 1 / min(shift.points + shift.span, 24)
    if not series.signed and forecast.far > 0.03 * series.typical:  # the same share is fewer sigmas at night
        level = forecast.far / _sigma(shift, forecast, residuals)
        mean = clip(shift.share * level, mean / 4, mean) if shift.share else mean
        shift.share += (sigmas / level - shift.share) * (rate if shift.share else 1.0)
    shift.returned = max(shift.returned + mean * (mean / 2 - sigmas), 0.0)
    shift.mean += (sigmas - shift.mean) * rate
    return bool(
        shift.returned > 3 + math.log(shift.points + shift.span)
        or shift.mean < 1.5 / (shift.points + shift.span) ** 0.5
    )


@kernel
def close_shift(shift: Record, series: Record, forecast: Record, residuals: Record, adopted: bool) -> None:
    """Takes the shift out of the windows, so that neither it nor its end is judged again."""
    side = int(shift.sign < 0)
    for k in range(STEP):
        residuals.windows[k].residual = (
            shift.windows[k] * (not adopted) * max(1 - shift.points / SPANS[k], 0.0)
        )
    if adopted:
        shift.offset = forecast.offset
    else:
        shift.offset *= not is_long(shift, series)
        residuals.drift *= not is_held(shift)
        if is_long(shift, series) and forecast.seasons.day >= 3:
            distrust_until_now(forecast)
    if is_held(shift) and shift.points > 8 and not shift.restless:
        residuals.unrest, residuals.jump = residuals.usual_unrest, 0.0
    shift.tail = LAST if is_held(shift) else max(shift.tail, 1)
    follow_back(shift, series, forecast, residuals)
    shift.count[side] += 1
    shift.adopted |= adopted and shift.anomalous
    shift.sizes[side], shift.residuals[side] = (
        max(shift.sizes[side], shift.size),
        max(shift.residuals[side], shift.residual),
    )
    shift.sign, shift.ended[side], shift.anomalous = 0, series.points, False


@kernel
def follow_back(shift: Record, series: Record, forecast: Record, residuals: Record) -> None:
    """A value between the two levels is the end of the shift, and no jump. The way back may take a few."""
    before, now, margin = shift.offset, forecast.offset, 2 * forecast.far_variance**0.5
    residual = series.value - forecast.far - math.copysign(margin, now - before)
    forecast.offset = clip(residual, min(before, now), max(before, now))
    forecast.near = forecast.far + forecast.offset
    for back in range(LAST):
        point = residuals.last[back]
        point.value, point.offset = point.far + forecast.offset, forecast.offset
    shift.tail = (shift.tail - 1) * (forecast.offset != before)


@inline
def is_held(shift: Record) -> bool:
    return bool(shift.sign and (shift.anomalous or shift.size > _HELD_FROM))


@inline
def is_outdone(shift: Record, series: Record, forecast: Record) -> bool:
    """Whether a far larger jump comes on top of a shift that passed as usual. That is a shift of its own."""
    return bool(
        not shift.anomalous and shift.points > LAST and abs(series.value - forecast.near) > 2 * shift.residual
    )


@inline
def is_long(shift: Record, series: Record) -> bool:
    return bool(is_held(shift) and series.time - shift.began > _LONG and shift.points > 1)


@kernel
def review(shift: Record, series: Record, forecast: Record, residuals: Record, new_normal_after: int) -> None:
    """Adopts the shift as the new normal once it has lasted, unless it is still getting worse."""
    shift.actual += series.weight * series.value
    shift.expected += series.weight * forecast.far
    shift.seasonal += series.weight * (forecast.seasonal + forecast.allowance)
    shift.weight += series.weight
    actual, expected = shift.actual / shift.weight, shift.expected / shift.weight
    gap = shift.sign * (actual - expected)
    depth = gap if series.signed else gap / (expected + 0.01 * series.typical + 1e-12)
    wait, lasted = _wait(shift, series, depth, new_normal_after), series.time - shift.began
    period = min(wait, DAY) / 2
    if series.time - shift.period < period or (wait - period < lasted < wait and shift.depth):
        return
    if shift.sign < 0:  # a deep fall is measured against what is left
        left = shift.depth if series.signed else min(shift.depth, 1 - shift.depth)
        worsens = depth > shift.depth + _WORSE * left
    else:  # growth ends up as normal
        grows = min(depth / shift.depth, gap / shift.gap) > 1 + _WORSE
        worsens = grows and lasted < 3 * wait and not new_normal_after
    if lasted >= wait and not (worsens and shift.depth > 0 and series.age > _FIRST_DAYS):
        if is_held(shift):
            adopt(forecast, series, actual, shift.seasonal / shift.weight, shift.position)
        close_shift(shift, series, forecast, residuals, is_held(shift))
    shift.period, shift.position, shift.depth, shift.gap = series.time, position(forecast.seasons), depth, gap
    shift.actual = shift.expected = shift.seasonal = shift.weight = 0.0


@inline
def _wait(shift: Record, series: Record, depth: float, new_normal_after: int) -> float:
    wait = clip(24 * series.interval, 6 * HOUR, max(7 * DAY, 3 * series.interval))
    if shift.anomalous and new_normal_after:
        return float(new_normal_after)
    if series.age < _FIRST_DAYS and not shift.anomalous:  # it may be the first morning
        return float(min(wait, series.age / 8))
    is_small_step = shift.is_step and shift.span < 8 and max(depth, shift.depth) < _SMALL_FALL
    return wait if shift.sign > 0 or (is_small_step and not series.signed) else max(wait, DAY)


@inline
def fade(shift: Record) -> None:
    """Called for every 16th point."""
    for side in range(2):
        shift.count[side] *= 0.984
        shift.sizes[side] *= 0.97
        shift.residuals[side] *= 0.996
