"""Updates each slice's level, profiles and noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.engine.slices.forecast import hours_around, noise_rate
from stream_anomaly.engine.slices.records import (
    DAY_HOURS,
    LATEST,
    MATURE,
    NEARLY_WHOLE,
    RECENT,
    STAGED,
    TINY,
    WARM_UP,
    WEEK_HOURS,
    WEEKLY,
    Batch,
    Rules,
    State,
)
from stream_anomaly.engine.slices.uncounted import uncounted_kernel
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Ints

_SUSPECT = 12  # evidence, from which a bucket moves neither the level nor the daily profile
_COMPARABLE = 0.02  # the least part of the whole with which a bucket counts as a comparison
_SHARE_MEMORY, _RATE_MEMORY = 100, 300  # the fewest events over which a level is followed
_PROFILE_DAYS, _PROFILE_WEEKS = 7, 3
_HELD = 0.98  # what the sums of an incident keep at each bucket


@inline
def _learn_slot(slot: Any, near: float, rate: float, amount: float, base: float) -> None:
    slot["amount"] += near * (amount - rate * slot["amount"])
    slot["base"] += near * (base - rate * slot["base"])


@kernel
def _commit(profiles: NDArray[Any], hour: int) -> None:
    """An hour enters the weekly profile when it is over, or an incident would be its own baseline."""
    for row in range(len(profiles)):
        staged = profiles[row, STAGED + hour % 2]
        if staged["base"]:
            _learn_slot(
                profiles[row, WEEKLY + hour], 1.0, 1 / _PROFILE_WEEKS, staged["amount"], staged["base"]
            )
        staged["amount"] = staged["base"] = 0.0


@inline
def _learn_noise(own: Any, latest: Any, rate: float, is_settling: bool) -> None:
    expected, residual = latest["expected"], latest["observed"] - latest["expected"]
    if is_settling:  # a share that is still growing or fading is not noisy for that
        residual -= (1 - RECENT) * latest["prior_trend"]
    variance = expected * (1 - min(expected / latest["whole"], NEARLY_WHOLE))
    if own["seen"] >= 2 * MATURE:
        most = 6 * np.sqrt(own["dispersion"] * (variance + own["dispersion"]))
        residual = min(max(residual, -most), most)
    own["squares"] += rate * (residual**2 - own["squares"])
    own["variance"] += rate * (variance - own["variance"])
    own["residual"] = RECENT * own["residual"] + residual
    own["recent_variance"] = RECENT * own["recent_variance"] + variance
    # By chance alone the square would be 0.53 times the summed variance.
    own["drift"] += rate * (
        own["residual"] ** 2 - 0.8 * own["dispersion"] * own["recent_variance"] - own["drift"]
    )
    own["drift_base"] += rate * (
        own["recent_variance"] ** 2 + (3 * own["dispersion"]) ** 2 + TINY - own["drift_base"]
    )


@inline
def _learn_level(own: Any, amount: float, expected: float, hours: float, rules: Rules) -> None:
    """Over an hour, or longer where events are few. It rises by at most a fifth, and decays towards 1."""
    events = _SHARE_MEMORY if rules.is_total else _RATE_MEMORY
    rate = min(hours, 1 / 12, expected / (events * own["dispersion"]))
    change = min(amount / expected, 1 + 0.2 / rate) - 1
    own["level"] = max(own["level"] * (1 + rate * change) + 0.02 * rate * (1 - own["level"]), 0.01)


@inline
def _learn_recent(own: Any, amount: float, base: float, expected: float, held: bool) -> None:
    own["held_amount"] = _HELD * own["held_amount"] + amount if held else 0.0
    own["held_base"] = _HELD * own["held_base"] + base if held else 0.0
    own["held_forecast"] = _HELD * own["held_forecast"] + own["forecast"] if held else 0.0
    own["recent"] = RECENT * own["recent"] + amount
    own["trend"] = RECENT * own["trend"] + amount - expected


@uncounted_kernel
def learn(state: State, rules: Rules, batch: Batch, bucket: int, held: bool) -> None:
    """While an incident is open the baseline is `held`, but for the weekly profile, which only widens it."""
    slices, segments, profiles = state
    total, whole, special = slices[0], batch.amounts[bucket, 0], batch.special[bucket]
    if not batch.weights[bucket, 0]:
        return
    first, second, near = hours_around(batch.local[bucket], rules.every)
    hours, weeks = min(rules.every / HOUR, 1.0), min(rules.every / WEEK, 0.05)
    for hour in (total["hour"], (total["hour"] + 1) % WEEK_HOURS):
        if hour != first and hour != second:
            _commit(profiles, hour)
    total["hour"] = first
    total["size_rate"] = max(1 / (total["buckets"] + 1), min(rules.every / DAY, 0.01))
    for row in range(len(slices)):
        own, latest = slices[row], segments[row, LATEST]
        amount, weight = batch.amounts[bucket, row], batch.weights[bucket, row]
        base = whole if rules.is_total else weight
        own["size"] += total["size_rate"] * (weight / batch.weights[bucket, 0] - own["size"])
        if weight:
            own["last"] = batch.time[bucket]
        if not special:
            _learn_slot(profiles[row, STAGED + first % 2], 1 - near, 0.0, amount, base)
            _learn_slot(profiles[row, STAGED + second % 2], near, 0.0, amount, base)
        _learn_recent(own, amount, base, latest["expected"] if row else segments[1, LATEST]["usual"], held)
        if held:
            continue
        own["buckets"] += 1
        own["age"] += 1
        own["weekly_amount"] += amount - weeks * own["weekly_amount"]
        if not own["is_compared"]:
            own["seen"] += weight > 0
        elif latest["expected"] > _COMPARABLE * latest["whole"]:
            own["compared"] += min(latest["expected"] / (3 * own["dispersion"]), 1.0)
        is_suspect, is_usual = own["evidence"] > _SUSPECT, not special or own["seen"] < WARM_UP
        if row and own["seen"] > 1 and own["buckets"] > 3 and base and latest["whole"] and not special:
            is_settling = own["age"] < min(DAY / rules.every, total["age"] - WARM_UP)
            if not (is_settling and is_suspect):  # or one bucket would hide its own outage
                _learn_noise(own, latest, noise_rate(own, rules), is_settling)
        if is_usual:
            own["amount"] += amount - weeks * own["amount"]
            own["base"] += base - weeks * own["base"]
        if is_suspect and own["seen"] > MATURE:
            continue
        if row and own["seen"] > MATURE and latest["expected"]:
            _learn_level(own, amount, latest["expected"], hours, rules)
        if is_usual:
            _learn_slot(profiles[row, first % DAY_HOURS], 1 - near, hours / _PROFILE_DAYS, amount, base)
            _learn_slot(profiles[row, second % DAY_HOURS], near, hours / _PROFILE_DAYS, amount, base)


def accept_new_normal(state: State) -> None:
    """Moves each slice's daily profile to where the slice has been while its baseline was held."""
    slices, _, profiles = state
    unit = slices["dispersion"][1:]
    factor = slices["level"][1:] * (slices["held_amount"][1:] + unit) / (slices["held_forecast"][1:] + unit)
    slices["amount"][1:] *= factor
    profiles["amount"][1:, :DAY_HOURS] *= factor[:, None]
    slices["level"] = 1
    new = slices["seen"] < MATURE
    slices["amount"][new], slices["base"][new] = slices["held_amount"][new], slices["held_base"][new]
    profiles[new, :DAY_HOURS] = 0
    slices["compared"][slices["is_compared"] > 0] = MATURE


def relearn_shares(state: State, values: Ints) -> None:
    """After a move, these values and their pairs learn their shares as new ones do."""
    slices, segments, profiles = state
    rows, latest = np.isin(slices["parents"], values).any(axis=1), segments[:, LATEST]
    slices["amount"][rows] = latest["observed"][rows]
    slices["base"][rows] = latest["whole"][rows]
    slices["level"][rows] = 1
    usual = np.median(slices["dispersion"][1:])  # the move may have passed for noise
    slices["squares"][rows] = np.minimum(slices["squares"], 2 * usual * slices["variance"])[rows]
    for name in ("age", "evidence", "trend", "residual", "drift"):
        slices[name][rows] = 0
    profiles[rows] = segments["cusum"][rows] = segments["buckets"][rows] = 0
    latest["expected"][rows] = latest["observed"][rows]
