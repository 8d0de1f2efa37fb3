"""Runs the four stages on each point, and then learns it."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto import model
from stream_anomaly.online.auto.features.extremes import RINGS
from stream_anomaly.online.auto.features.past import (
    ALL_MAXIMA,
    PAST,
    compare,
    count_point,
    high,
    learn_values,
    note_peaks,
)
from stream_anomaly.online.auto.features.residuals import (
    DRIFT,
    RATIO,
    RAW,
    RESIDUALS,
    STEP,
    STEPS,
    UNREST,
    learn_residuals,
    measure,
    offset_before,
)
from stream_anomaly.online.auto.features.table import COLUMNS, ROW, describe
from stream_anomaly.online.auto.forecast.baseline import (
    FORECAST,
    follow,
    follow_trend,
    is_back_at_old_level,
    learn,
    predict,
    remember,
    undo_if_returned,
    weigh_seasons,
)
from stream_anomaly.online.auto.forecast.calendar import RATIOS
from stream_anomaly.online.auto.forecast.history import LATER_SLOTS
from stream_anomaly.online.auto.forecast.seasons import forget
from stream_anomaly.online.auto.guarantees import guarantee
from stream_anomaly.online.auto.model import GATE, SCRATCH, Singles, least_score, model_score
from stream_anomaly.online.auto.outage import OUTAGE, is_out, watch_zeros
from stream_anomaly.online.auto.series import SERIES, is_daily, observe
from stream_anomaly.online.auto.shift import (
    OPENS_AT,
    SHIFT,
    close_shift,
    fade,
    follow_back,
    has_returned,
    is_held,
    is_long,
    is_outdone,
    open_shift,
    review,
)
from stream_anomaly.online.detector import CompiledDetector
from stream_anomaly.online.records import Record, Records, layout
from stream_anomaly.online.unseen import LONGEST, UNSEEN
from stream_anomaly.points import Ints, Points, State, Verdicts

_WARM_UP, _DAILY_WARM_UP = 60, 14  # points
_NOVEL = 0.5  # a value this new passes the gate too
_LONGEST_CLOSURE = 3  # days
_TRIAL = 16  # points for which any shift holds the baseline
_HIGHEST = 1e6
_NOISE_CHANGED = 3.0  # sigmas of unrest
_BAND = 2.0  # times the high block maxima
_JUMP, _SEASONAL_JUMP, _RUN, _LASTING, _UNREST, _NEW, _ZERO, _NEW_LEVEL = range(8)

_FEATURES = len(COLUMNS)

RECENT = layout(series=SERIES, outage=OUTAGE, shift=SHIFT, residuals=RESIDUALS, past=PAST, forecast=FORECAST)
HISTORY = layout(unseen=UNSEEN, extremes=RINGS, maxima=ALL_MAXIMA, ratios=RATIOS, slots=LATER_SLOTS)


class Rows(NamedTuple):
    """For training: room for the features of the points that pass the gate."""

    features: Singles
    point: Ints

    @classmethod
    def blank(cls, count: int) -> "Rows":
        return cls(np.zeros((count, _FEATURES), np.float32), np.full(count, -1))


class Auto(CompiledDetector):
    """Finds a series' seasons, noise and habits by itself. It judges from the 61st point on, or the 15th day.

    >>> Auto().update([100, 103, 98, 101, 97] * 40 + [160]).anomaly.nonzero()
    (array([200]),)
    """

    name: ClassVar[str] = "auto"
    new_level_phrase: ClassVar[int] = _NEW_LEVEL
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}; about {expected} is usual",
        "{moved} {value}; about {expected} is usual on a {weekday} at {clock}",
        "{moved} {value} and was off just before too; about {expected} is usual",
        "{moved} {value} and has been off for a while; about {expected} is usual on a {weekday} at {clock}",
        "is varying by an unusual amount; it is at {value}, where about {expected} is usual",
        "{moved} {value}, unlike anything seen lately; about {expected} is usual",
        "fell to 0; about {expected} is usual",
        "{moved} {value}; about {expected} is the new normal",
    )

    sensitivity: float = Field(1.0, gt=0)

    @property
    def limit(self) -> float:
        return float(self.sensitivity**-0.5)

    def weights(self) -> Records:
        return model.shipped()

    def allocate(self, series: int, columns: int) -> State:
        return {"recent": np.zeros(series, RECENT), "history": np.zeros(series, HISTORY)}

    def call(self, state: State, points: Points, out: Verdicts) -> partial[None]:
        return partial(
            judge, state["recent"], state["history"], self.weights(), self.limit, points, out, None
        )


@kernel
def judge(
    recent: Records,
    histories: Records,
    weights: Records,
    limit: float,
    points: Points,
    out: Verdicts,
    rows: Rows | None,
) -> None:
    scores, expected, lower, upper, _, phrases = out
    row = 0
    for run, number in enumerate(points.series):
        own, history = recent[number], histories[number]
        series, past = own.series, own.past
        for i in range(points.bounds[run], points.bounds[run + 1]):
            observe(
                series, points.time[i], points.step[i], points.values[i, 0], points.weight[i], points.totals
            )
            _measure(own, history, points.local[i])
            if _is_ready(series):
                score = least_score(past.size)
                if past.size > GATE or past.newest > _NOVEL:
                    features, scratch = np.empty(_FEATURES, np.float32), np.empty(SCRATCH, np.float32)
                    describe(features.view(ROW)[0], own, history)
                    score = max(score, model_score(weights[0], features, max(past.size, 0.5), scratch))
                    if rows is not None:
                        rows.features[row], rows.point[row], row = features, i, row + 1
                scores[i], phrases[i], expected[i, 0], lower[i, 0], upper[i, 0] = _verdict(
                    own, score, limit, points.values[i, 0], points.each
                )
            _learn(own, history, points.new_normal_after)


@inline
def _is_ready(series: Record) -> bool:
    return bool(series.points >= (_DAILY_WARM_UP if is_daily(series) else _WARM_UP))


@kernel
def _measure(own: Record, history: Record, local: int) -> None:
    series, forecast, residuals, shift, past = own.series, own.forecast, own.residuals, own.shift, own.past
    was_out = is_out(own.outage)
    predict(forecast, history, series, local, is_long(shift, series) and forecast.seasons.day > 3)
    watch_zeros(
        own.outage,
        series,
        forecast,
        (forecast.far_variance + residuals.windows[0].wander * forecast.far**2) ** 0.5,
    )
    out_now = is_out(own.outage)
    is_back = (
        was_out and not out_now and series.value > min(forecast.far / 2, forecast.far - 2 * residuals.spread)
    )
    if shift.sign and (
        shift.sign > 0 if out_now else is_back or has_returned(shift, series, forecast, residuals)
    ):
        past.muted = LONGEST if is_held(shift) and shift.points > 1 else past.muted
        close_shift(shift, series, forecast, residuals, False)
    elif shift.tail and not shift.sign:
        follow_back(shift, series, forecast, residuals)
    measure(residuals, series, forecast)
    compare(past, history, series, forecast, residuals.signals)
    if (not shift.sign or is_outdone(shift, series, forecast)) and _is_ready(series):
        if out_now:
            open_shift(shift, series, forecast, residuals, 0, -1)
        elif past.size > OPENS_AT and past.strongest != UNREST:
            open_shift(shift, series, forecast, residuals, past.strongest, 1 - 2 * past.side)


@kernel
def _verdict(
    own: Record, score: float, limit: float, value: float, each: bool
) -> tuple[float, int, float, float, float]:
    """The score, phrase and expected value, and a band that the value leaves just when it is anomalous."""
    series, forecast, past, shift = own.series, own.forecast, own.past, own.shift
    signal, unit = past.strongest, series.unit or 1.0
    is_step = STEP <= signal < RATIO
    expected, phrase = (
        forecast.near,
        _SEASONAL_JUMP if forecast.seasonality > 0.5 and not is_daily(series) else _JUMP,
    )
    if is_out(own.outage):
        expected, phrase = own.outage.expected, _ZERO
    elif each:
        expected = forecast.far
    elif shift.sign and (shift.points or not is_step) and (score <= limit or (shift.sign < 0) == past.side):
        expected, phrase = forecast.far + shift.base, _LASTING if shift.span + shift.points > 5 else phrase
    elif past.size <= GATE or (past.newest > max(past.size, 1.0) and (series.value < expected) != past.side):
        phrase = _NEW
    elif signal == UNREST:
        phrase = _UNREST
    elif not is_step:
        expected, phrase = forecast.far, _LASTING if 1 < signal < STEP or signal == DRIFT else phrase
    elif STEP < signal < RAW:
        expected, phrase = forecast.far + offset_before(own.residuals, series, STEPS[signal - STEP]), _RUN
    expected = expected if series.signed else max(expected, 0.0)
    if phrase != _UNREST and phrase != _NEW and phrase != _ZERO and (series.value < expected) != past.side:
        score = min(score, 0.99 * limit)  # a window speaks only while its newest point agrees
    score = min(guarantee(own, score, expected, limit, each), limit if series.value == expected else _HIGHEST)
    shift.adopted &= score <= limit
    phrase = _NEW_LEVEL if shift.adopted and not is_back_at_old_level(forecast.change) else phrase
    reach = _BAND * limit * forecast.near_variance**0.5
    lower = unit * (expected - reach * high(past, STEP, 1) - series.quantum)
    upper = unit * (expected + reach * high(past, STEP, 0) + series.quantum)
    expected *= unit
    if (score > limit) == (lower <= value <= upper) and value != expected:
        edge = expected + (value - expected) * limit / max(score, 0.1 * limit)
        if score > limit and edge == value:
            edge = expected
        lower, upper = (edge, upper) if value < expected else (lower, edge)
    return score, phrase, expected, lower if series.signed else max(lower, 0.0), upper


@kernel
def _learn(own: Record, history: Record, new_normal_after: int) -> None:
    series, forecast, residuals, shift, past = own.series, own.forecast, own.residuals, own.shift, own.past
    out_now = is_out(own.outage)
    # The first days of a shift may be a weekly closure. If it goes on, the seasons forget them.
    days = (series.time - shift.began) // DAY if is_held(shift) else 0
    is_current = days < _LONGEST_CLOSURE
    remember(forecast, history, series, is_current)
    if _LONGEST_CLOSURE <= days < 2 * _LONGEST_CLOSURE:
        forget(forecast.seasons, history, _LONGEST_CLOSURE)
    # A shift may be a season that is only now being learnt, but it says nothing against a proven one.
    if not (out_now or is_long(shift, series) or (is_held(shift) and forecast.seasonality > 0.9)):
        weigh_seasons(forecast, series)
    learn_values(past, history, series, forecast)
    follow(forecast, series)
    if not series.points % 16:
        fade(shift)
    if series.points > 8 and not out_now and (not is_held(shift) or shift.points < 8):
        note_peaks(past.peaks, residuals.signals)
    is_ordinary = not shift.sign or (shift.points > _TRIAL and not is_held(shift))
    if is_ordinary or not (shift.points or out_now):
        learn(forecast, series, residuals.spread, abs(residuals.signals[UNREST]) > _NOISE_CHANGED)
        if (
            series.points > 2
            and not forecast.allowance
            and (series.value or forecast.far > 0.03 * series.typical)
        ):
            learn_residuals(residuals, series)
    if shift.sign:
        shift.points += 1
        shift.size = max(shift.size, past.size)
        shift.residual = max(shift.residual, abs(series.value - forecast.far - shift.base))
        if not out_now:
            review(shift, series, forecast, residuals, new_normal_after)
    if is_ordinary:
        count_point(past, history, series)
    if is_current:
        follow_trend(forecast)
    undo_if_returned(forecast, series)
    series.points += 1
