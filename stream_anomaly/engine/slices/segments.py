"""The buckets since a slice may have left its baseline, and their evidence: a deviance against the rest."""

from typing import Any

from numpy.typing import NDArray

from stream_anomaly.engine.slices.evidence import deviance
from stream_anomaly.engine.slices.records import LATEST, MATURE, RISE, TINY, UNUSUAL
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Floats

_COMMON_CHANGE = 16  # how unlikely it is, as a deviance, that all slices change at once
_COMMON_NOISE = 0.05  # of the whole's level
_NEWCOMER = 0.05  # the least part of the whole with which one counts
_SMALLEST = 0.001  # the least part of the whole whose fall counts

_deviance = inline(deviance)


@kernel
def noisy_deviance(observed: float, expected: float, dispersion: float) -> float:
    """Against an expectation that is itself uncertain."""
    return float(_deviance(max(observed, 0.0), expected) / (dispersion + _COMMON_NOISE**2 * expected))


@kernel
def evidence_of(segment: Any, rises: bool, factor: float, dispersion: float) -> float:
    own, whole = segment["observed"] - segment["clipped"], segment["whole"] - segment["clipped"]
    edge = segment["edge"] * factor * whole / max(segment["whole"], TINY)
    if own == edge or (own > edge) != rises or edge >= whole:
        return 0.0
    rest, rest_part = max(whole - own, 0.0), 1 - segment["expected"] / segment["whole"]
    contrast = (_deviance(own, edge) + _deviance(rest, whole - edge)) / dispersion
    # A rest that is as usual, though the whole is not, adds to the evidence, and the reverse takes from it.
    of_whole = min(noisy_deviance(whole, segment["usual"], dispersion), _COMMON_CHANGE)
    of_rest = min(noisy_deviance(rest, segment["usual"] * rest_part, dispersion), _COMMON_CHANGE)
    return float(contrast + min(of_whole - of_rest, 1.5 * contrast))


@inline
def _has_fallen(segment: Any, dispersion: float) -> bool:
    """In its own right, since any slice loses odds when another one grows."""
    expected, observed = segment["expected"], segment["observed"]
    usual = expected * segment["usual"] / max(segment["whole"], TINY)
    return bool(observed < usual - dispersion and expected > _SMALLEST * segment["whole"])


@inline
def is_judged(slices: NDArray[Any], row: int, segment: Any, rises: bool) -> bool:
    own = slices[row]
    if own["seen"] >= MATURE:
        return bool(rises or _has_fallen(segment, own["dispersion"]))
    if not rises:
        return bool(own["is_compared"] and segment["expected"] > _NEWCOMER / 5 * segment["whole"])
    # Any share is new to a new value, so it counts only if it adds to the whole.
    adds = segment["whole"] > segment["usual"]
    adds = adds and noisy_deviance(segment["whole"], segment["usual"], own["dispersion"]) > UNUSUAL
    is_large = segment["observed"] > _NEWCOMER * segment["whole"]
    return bool(is_large and own["parents"][0] == row and (adds or own["is_compared"]))


@kernel
def evidences(
    slices: NDArray[Any], segments: NDArray[Any], lower: Floats, upper: Floats, out: Floats
) -> None:
    """Of each segment, with the edges moved by these factors."""
    for row in range(1, len(slices)):
        for side in range(3):
            segment = segments[row, side]
            rises = segment["observed"] > segment["expected"] if side == LATEST else side == RISE
            if segment["buckets"] and is_judged(slices, row, segment, rises):
                factor = upper[row] if rises else lower[row]
                out[row, side] = evidence_of(segment, rises, factor, slices[row]["dispersion"])


@inline
def extend(segment: Any, latest: Any, step: float, clipped: float, edge: float) -> None:
    kept = 1.0 if segment["buckets"] else 0.0
    if not segment["buckets"]:
        segment["started"], segment["prior_trend"] = latest["started"], latest["prior_trend"]
    segment["buckets"] += 1
    segment["cusum"] += step
    segment["clipped"] = kept * segment["clipped"] + clipped
    segment["edge"] = kept * segment["edge"] + edge
    segment["observed"] = kept * segment["observed"] + latest["observed"]
    segment["deficit"] = kept * segment["deficit"] + latest["deficit"]
    segment["weight"] = kept * segment["weight"] + latest["weight"]
    segment["expected"] = kept * segment["expected"] + latest["expected"]
    segment["whole"] = kept * segment["whole"] + latest["whole"]
    segment["usual"] = kept * segment["usual"] + latest["usual"]
