"""Stage 4: what holds whatever the model says. `outage.py` and `shift.py` gather the evidence."""

import math

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.features.past import high
from stream_anomaly.online.auto.features.residuals import DRIFT, FAR, RAW, UNREST
from stream_anomaly.online.auto.forecast.noise import rarest
from stream_anomaly.online.auto.outage import is_out
from stream_anomaly.online.records import Record

_CHANCE = 5.1  # sigmas of counting noise that never fire
_RESTLESS = 3.8  # sigmas of unrest
_FIRING, _NOT_CALM = 1.01, 0.9  # times the limit


@kernel
def guarantee(own: Record, score: float, expected: float, limit: float, each: bool) -> float:
    signals, residual = own.residuals.signals, own.series.value - expected
    score = min(score, _most_for_few_events(own.series, own.forecast, signals))
    if is_out(own.outage):
        score = max(score, math.sqrt(own.outage.evidence))
    if own.past.strongest == UNREST and own.shift.restless * residual < 0:  # noise has no side to change
        score = min(score, _NOT_CALM * limit)
    score = max(score, limit * _least_while_it_lasts(own, score > limit, residual))
    if each and not is_out(own.outage):  # the rows before it are no evidence against a row
        return min(score, float(abs(signals[FAR])) / high(own.past, FAR, int(signals[FAR] < 0)))
    return score


@inline
def _most_for_few_events(series: Record, forecast: Record, signals: Record) -> float:
    """Where the noise is that of counting events, what it explains doesn't fire."""
    if 4 * series.quantum * max(forecast.far, series.typical, rarest(series)) <= forecast.plain:
        return math.inf
    sigmas = max(abs(signals[UNREST]), abs(signals[DRIFT])) if forecast.far > 5 * series.quantum else 0.0
    for k in range(RAW):
        sigmas = max(sigmas, abs(signals[k]))
    return float(sigmas / _CHANCE)


@inline
def _least_while_it_lasts(own: Record, is_anomalous: bool, residual: float) -> float:
    """An anomalous shift stays so until it ends or is adopted. A change of noise isn't calm until it ends."""
    shift, unrest = own.shift, abs(own.residuals.signals[UNREST])
    if shift.restless:
        shift.restless *= unrest > _RESTLESS / 2
    elif is_anomalous and unrest > _RESTLESS and not (shift.sign and shift.points >= 3):
        shift.restless = 1 if residual > 0 else -1
    if shift.sign:
        shift.anomalous |= is_anomalous
    if shift.anomalous and shift.sign * residual > 0:
        return _FIRING
    return _NOT_CALM if shift.anomalous or shift.restless else 0.0
