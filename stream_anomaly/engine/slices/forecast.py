"""A slice's two forecasts: its daily profile times its recent level, and its weekly profile."""

from typing import Any

import numpy as np

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.engine.slices.records import MATURE, TINY, WARM_UP, Batch, Rules, State
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Floats


@inline
def hours_around(local: int, every: int) -> tuple[int, int, float]:
    """The two hours of the week that a bucket lies between, and how near it is to the second."""
    hour, within = divmod(local + min(every, HOUR) // 2 - HOUR // 2, HOUR)
    return hour % 168, (hour + 1) % 168, within / HOUR


@inline
def _rate(first: Any, second: Any, near: float, prior: float, events: float) -> float:
    """A profile's rate between two slots, drawn towards the prior as if by so many events."""
    amount = (1 - near) * first["amount"] + near * second["amount"]
    base = (1 - near) * first["base"] + near * second["base"]
    return float(prior * (amount + events) / (base * prior + events))


@inline
def noise_rate(own: Any, rules: Rules) -> float:
    return float(max(2 / own["buckets"], min(2 * rules.every / WEEK, 0.003)))


@inline
def _is_new(own: Any, total: Any, every: int) -> bool:
    """Whether the value came after the first day, and has yet to be compared with the others."""
    is_late = total["buckets"] - own["buckets"] > max(DAY / every, WARM_UP)
    return bool(is_late and own["tried"] < MATURE and own["buckets"] < WEEK / every)


@kernel
def forecast(state: State, rules: Rules, batch: Batch, bucket: int, sums: Floats) -> None:
    """Adds up, for each dimension, its values' amounts and their two forecasts."""
    slices, _, profiles = state
    total, whole = slices[0], batch.amounts[bucket, 0]
    total["fractional"] |= whole != np.rint(whole) or (
        not rules.is_total and whole > batch.weights[bucket, 0]
    )
    unit = 1.0 if rules.is_linear and not total["fractional"] else 0.0
    first, second, near = hours_around(batch.local[bucket], rules.every)
    overall, widest = (total["amount"] + unit / 2) / max(total["base"], TINY), 0.0
    # A rate that follows the hour mostly does so in all slices, whereas a share may have any rhythm.
    hourly = _rate(profiles[0, first % 24], profiles[0, second % 24], near, overall, 30 * unit + TINY)
    prior_events = 2 if rules.is_total else 15
    for row in range(1, len(slices)):
        own = slices[row]
        base = whole if rules.is_total else batch.weights[bucket, row]
        dispersion = total["dispersion"]
        if own["seen"] >= MATURE:
            prior = 10 * unit * noise_rate(own, rules)  # as if so many events had come at random
            dispersion = (own["squares"] + prior) / max(own["variance"] + prior, TINY) * (1 + 5 / own["seen"])
            widest = max(widest, dispersion)
        dispersion = max(dispersion, unit, TINY)
        if rules.is_total:
            mean = (own["amount"] + unit / 2) / max(own["base"], whole, TINY)
        else:
            mean = hourly * (own["amount"] + 3 * dispersion) / (own["base"] * overall + 3 * dispersion)
        daily = _rate(
            profiles[row, first % 24], profiles[row, second % 24], near, mean, prior_events * dispersion
        )
        weekly = _rate(
            profiles[row, 24 + first],
            profiles[row, 24 + second],
            near,
            daily,
            (2 + prior_events / 2) * dispersion,
        )
        own["forecast"], own["weekly"] = base * daily * own["level"], base * weekly
        own["on_trial"] = not rules.is_total and own["parents"][0] == row and _is_new(own, total, rules.every)
        if own["on_trial"]:
            own["forecast"] = own["weekly"] = base * hourly
        own["dispersion"] = max(dispersion, 1e-4 * own["forecast"])
        if own["parents"][0] == row:
            sums[own["dimension"], 0] += batch.amounts[bucket, row]
            sums[own["dimension"], 1] += own["forecast"]
            sums[own["dimension"], 2] += own["weekly"]
    total["dispersion"], total["forecast"] = widest, sums[0, 1]
