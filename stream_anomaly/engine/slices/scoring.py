"""Compares each slice's share of the whole with its forecasts.

Anything between the two, or within a tolerance of them, is normal. A CUSUM in each direction marks the
segment since a change may have begun.
"""

import numpy as np

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.engine.slices.forecast import forecast
from stream_anomaly.engine.slices.learning import learn
from stream_anomaly.engine.slices.records import (
    FALL,
    LATEST,
    NEARLY_WHOLE,
    RISE,
    TINY,
    WARM_UP,
    Batch,
    Rules,
    State,
)
from stream_anomaly.engine.slices.segments import evidence_of, extend, is_judged
from stream_anomaly.jit import inline, kernel

_TOLERANCE, _FIRST_WEEK, _FIRST_DAY = 1.2, 1.5, 2.5  # factors on a slice's odds
_LATEST_TOLERANCE = 1.05
_DRIFT_SIGMAS = 4
_REFERENCE = 1.15  # a CUSUM grows beyond the tolerance times this
_HORIZON = 8  # buckets
_CLIP = 3  # sigmas, so that one large amount is no incident
_BURSTY = 3  # a dispersion, from which counts are clipped too


@kernel
def run(state: State, rules: Rules, batch: Batch, start: int, stop_at_once: bool) -> int:
    """Scores and learns buckets, until one needs a closer look. That one is scored, but not learnt."""
    threshold = rules.threshold + 2 * np.log(len(state[0]))
    for bucket in range(start, len(batch.time)):
        strongest = _score(state, rules, batch, bucket)
        if stop_at_once or batch.unusual[bucket] or strongest > threshold - 1e-9:
            return bucket
        learn(state, rules, batch, bucket, False)
    return len(batch.time)


@inline
def _shifted(share: float, factor: float) -> float:
    return share * factor / (1 + share * (factor - 1))


@kernel
def _score(state: State, rules: Rules, batch: Batch, bucket: int) -> float:
    slices, segments, _ = state
    sums, strongest = np.zeros((len(slices), 3)), 0.0
    forecast(state, rules, batch, bucket, sums)
    is_ready, clips = slices[0]["buckets"] >= WARM_UP, not rules.counts or slices[0]["fractional"]
    for row in range(1, len(slices)):
        own, observed = slices[row], batch.amounts[bucket, row]
        whole, usual = max(sums[own["dimension"], 0], observed), sums[own["dimension"], 1]
        share = min(own["forecast"] / max(usual, TINY), 1 - 1e-9)
        weekly = min(own["weekly"] / max(sums[own["dimension"], 2], TINY), 1 - 1e-9)
        if rules.is_total:
            usual = batch.total[bucket] * (
                whole / batch.amounts[bucket, 0] if batch.amounts[bucket, 0] else 1.0
            )
            usual = usual if usual >= 0 else whole
        rest = (whole - observed) * share / (1 - share)
        batch.expected[bucket, row] = rest if rules.is_total else own["forecast"]

        latest = segments[row, LATEST]
        latest["started"], latest["buckets"], latest["lead"] = batch.time[bucket], is_ready, own["trend"]
        latest["observed"], latest["weight"] = observed, batch.weights[bucket, row]
        latest["expected"], latest["whole"], latest["usual"] = share * whole, whole, usual
        rises = observed > share * whole
        latest["edge"] = whole * _shifted(share, _LATEST_TOLERANCE if rises else 1 / _LATEST_TOLERANCE)
        own["evidence"] = 0.0
        if not is_ready:
            continue

        age = own["age"] * float(rules.every)
        tolerance = _FIRST_WEEK if age < WEEK else _TOLERANCE
        tolerance = _FIRST_DAY if age < DAY + HOUR or own["on_trial"] else tolerance
        if own["drift"] > 0:
            tolerance += _DRIFT_SIGMAS * np.sqrt(own["drift"] / own["drift_base"])
        tolerance *= batch.slack[bucket]
        # A slice with few events can only show a large change, so its segments look for one.
        reference = _REFERENCE + min(np.sqrt(own["dispersion"] / max(_HORIZON * share * usual, TINY)), 5.0)
        for side in (RISE, FALL):
            segment, clipped = segments[row, side], 0.0
            if side == RISE:
                edge = _shifted(max(share, weekly), tolerance)
                if clips or own["dispersion"] > _BURSTY:
                    allowed = edge * (whole - observed) / (1 - edge)
                    allowed += _CLIP * np.sqrt(own["dispersion"] * allowed / (1 - edge)) + own["dispersion"]
                    clipped = max(observed - allowed, 0.0)
                if not (clips or rules.is_total):  # a share above 1 has a denominator low by chance
                    clipped = max(clipped, observed - batch.weights[bucket, row])
                step = (observed - clipped) * (1 - edge) - reference * edge * (whole - observed)
            else:
                edge = _shifted(min(share, weekly, NEARLY_WHOLE), 1 / tolerance)
                step = edge * (whole - observed) / min(reference, 2.0) - observed * (1 - edge)
            if segment["cusum"] + step <= 0:
                segment["cusum"], segment["buckets"] = 0.0, 0
                continue
            extend(segment, latest, step, clipped, edge * whole)
            gap = abs(segment["observed"] - segment["edge"])
            smaller = min(segment["edge"], segment["whole"] - segment["edge"])
            if gap * gap > own["dispersion"] * smaller and is_judged(slices, row, segment, side == RISE):
                own["evidence"] = max(
                    own["evidence"], evidence_of(segment, side == RISE, 1.0, own["dispersion"])
                )
        strongest = max(strongest, own["evidence"])
    return strongest
