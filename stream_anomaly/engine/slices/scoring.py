"""Compares each slice's share of the whole with its forecasts.

Anything between the two, or within a tolerance of them, is normal. A CUSUM in each direction marks the
segment since a change may have begun.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.engine.slices.forecast import AMOUNT, DAILY_FORECAST, WEEKLY_FORECAST, forecast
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
from stream_anomaly.engine.slices.uncounted import uncounted_kernel
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Floats

_TOLERANCE, _FIRST_WEEK, _FIRST_DAY = 1.2, 1.5, 2.5  # factors on a slice's odds
_LATEST_TOLERANCE = 1.05
_DRIFT_SIGMAS = 4
_REFERENCE = 1.15  # a CUSUM grows beyond the tolerance times this
_HORIZON = 8  # buckets
_CLIP = 3  # sigmas, so that one large amount is no incident
_BURSTY = 3  # a dispersion, from which counts are clipped too


@kernel
def score_until_unusual(state: State, rules: Rules, batch: Batch, start: int, stop_at_once: bool) -> int:
    """Scores and learns buckets, until one needs to be examined. That one is scored, but not learnt."""
    threshold, sums = threshold_of(rules, len(state[0])), np.empty((len(state[0]), 3))
    for bucket in range(start, len(batch.time)):
        strongest = _score(state, rules, batch, bucket, sums)
        if stop_at_once or batch.unusual[bucket] or strongest > threshold:
            return bucket
        learn(state, rules, batch, bucket, False)
    return len(batch.time)


@kernel
def threshold_of(rules: Rules, slices: int) -> float:
    """It allows for the number of slices, so that more of them bring no more false alerts."""
    return float(rules.threshold + 2 * np.log(slices))


@uncounted_kernel
def _score(state: State, rules: Rules, batch: Batch, bucket: int, sums: Floats) -> float:
    """Returns the strongest evidence."""
    slices, segments, _ = state
    sums[:], strongest = 0.0, 0.0
    forecast(state, rules, batch, bucket, sums)
    is_ready, has_sizes = slices[0]["buckets"] >= WARM_UP, not rules.counts or slices[0]["fractional"]
    for row in range(1, len(slices)):
        own, latest = slices[row], segments[row, LATEST]
        share = _share(own["forecast"], sums[own["dimension"], DAILY_FORECAST])
        weekly = _share(own["weekly"], sums[own["dimension"], WEEKLY_FORECAST])
        _measure(latest, own, rules, batch, bucket, row, sums, share)
        latest["buckets"], own["evidence"] = is_ready, 0.0
        if not is_ready:
            continue
        tolerance = _tolerance(own, rules.every) * batch.tolerance[bucket]
        observed, whole, dispersion = latest["observed"], latest["whole"], own["dispersion"]
        # A slice with few events can only show a large change, so its segments look for one.
        reference = _REFERENCE + min(np.sqrt(dispersion / max(_HORIZON * share * latest["usual"], TINY)), 5.0)

        edge = _shifted(max(share, weekly), tolerance)
        clipped = _excess(observed, whole, edge, dispersion) if has_sizes or dispersion > _BURSTY else 0.0
        if not (has_sizes or rules.is_total):  # a share above 1 has a denominator low by chance
            clipped = max(clipped, observed - latest["weight"])
        step = (observed - clipped) * (1 - edge) - reference * edge * (whole - observed)
        _accumulate(slices, segments, row, RISE, step, clipped, edge * whole)

        edge = _shifted(min(share, weekly, NEARLY_WHOLE), 1 / tolerance)
        step = edge * (whole - observed) / min(reference, 2.0) - observed * (1 - edge)
        _accumulate(slices, segments, row, FALL, step, 0.0, edge * whole)
        strongest = max(strongest, own["evidence"])
    return strongest


@inline
def _share(part: float, whole: float) -> float:
    return min(part / max(whole, TINY), 1 - 1e-9)


@inline
def _shifted(share: float, factor: float) -> float:
    """The share whose odds are so many times as large."""
    return share * factor / (1 + share * (factor - 1))


@inline
def _measure(
    latest: Any, own: Any, rules: Rules, batch: Batch, bucket: int, row: int, sums: Floats, share: float
) -> None:
    """Fills the segment of the latest bucket."""
    observed, total = batch.amounts[bucket, row], batch.amounts[bucket, 0]
    whole, usual = max(sums[own["dimension"], AMOUNT], observed), sums[own["dimension"], DAILY_FORECAST]
    batch.expected[bucket, row] = own["forecast"]
    if rules.is_total:  # the slices of distinct counts add up to more than the total
        usual = batch.usual[bucket] * (whole / total if total else 1.0)
        usual = usual if usual >= 0 else whole
        batch.expected[bucket, row] = (whole - observed) * share / (1 - share)
    latest["started"], latest["prior_trend"] = batch.time[bucket], own["trend"]
    latest["observed"], latest["deficit"] = observed, batch.deficits[bucket, row]
    latest["weight"] = batch.weights[bucket, row]
    latest["expected"], latest["whole"], latest["usual"] = share * whole, whole, usual
    rises = observed > share * whole
    latest["edge"] = whole * _shifted(share, _LATEST_TOLERANCE if rises else 1 / _LATEST_TOLERANCE)


@inline
def _tolerance(own: Any, every: int) -> float:
    age = own["age"] * float(every)
    tolerance = _FIRST_WEEK if age < WEEK else _TOLERANCE
    tolerance = _FIRST_DAY if age < DAY + HOUR or own["is_compared"] else tolerance
    if own["drift"] > 0:
        tolerance += _DRIFT_SIGMAS * np.sqrt(own["drift"] / own["drift_base"])
    return tolerance


@inline
def _excess(observed: float, whole: float, edge: float, dispersion: float) -> float:
    """The part of an amount that is over `_CLIP` sigmas beyond the edge."""
    allowed = edge * (whole - observed) / (1 - edge)
    allowed += _CLIP * np.sqrt(dispersion * allowed / (1 - edge)) + dispersion
    return max(observed - allowed, 0.0)


@inline
def _accumulate(
    slices: NDArray[Any],
    segments: NDArray[Any],
    row: int,
    side: int,
    step: float,
    clipped: float,
    edge: float,
) -> None:
    """One step of a CUSUM. The evidence is worked out only where the segment is a sigma beyond its edge."""
    own, segment = slices[row], segments[row, side]
    if segment["cusum"] + step <= 0:
        segment["cusum"], segment["buckets"] = 0.0, 0
    else:
        extend(segment, segments[row, LATEST], step, clipped, edge)
        gap = abs(segment["observed"] - segment["edge"])
        smaller = min(segment["edge"], segment["whole"] - segment["edge"])
        if gap * gap > own["dispersion"] * smaller and is_judged(slices, row, segment, side == RISE):
            own["evidence"] = max(own["evidence"], evidence_of(segment, side == RISE, 1.0, own["dispersion"]))
