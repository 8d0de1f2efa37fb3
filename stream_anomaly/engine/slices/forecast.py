"""A slice's two forecasts: its daily profile times its recent level, and its weekly profile."""

from typing import Any

import numpy as np

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.engine.slices.records import (
    DAY_HOURS,
    MATURE,
    TINY,
    WARM_UP,
    WEEK_HOURS,
    WEEKLY,
    Batch,
    Rules,
    State,
)
from stream_anomaly.engine.slices.uncounted import uncounted_kernel
from stream_anomaly.jit import inline
from stream_anomaly.points import Floats

AMOUNT, DAILY_FORECAST, WEEKLY_FORECAST = range(3)  # the sums of a dimension's values
_SHARE_PRIORS, _RATE_PRIORS = (2.0, 3.0), (15.0, 9.5)  # events, for the daily and the weekly profile
_PRIOR_EVENTS = 10  # a dispersion starts as if so many had come at random
_LEAST_NOISE = 0.01  # of the forecast


@inline
def hours_around(local: int, every: int) -> tuple[int, int, float]:
    """The two hours of the week that a bucket lies between, and how near it is to the second."""
    hour, within = divmod(local + min(every, HOUR) // 2 - HOUR // 2, HOUR)
    return hour % WEEK_HOURS, (hour + 1) % WEEK_HOURS, within / HOUR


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
def _is_compared(own: Any, total: Any, every: int) -> bool:
    """Whether the value came after the first day, and has yet to be compared with the others."""
    is_late = total["buckets"] - own["buckets"] > max(DAY / every, WARM_UP)
    return bool(is_late and own["compared"] < MATURE and own["buckets"] < WEEK / every)


@inline
def _dispersion(own: Any, total: Any, rules: Rules, unit: float) -> float:
    """Its variance over its mean. Until a slice has its own, it takes the largest of the others."""
    if own["seen"] < MATURE:
        return float(total["dispersion"])
    prior = _PRIOR_EVENTS * unit * noise_rate(own, rules)
    return float((own["squares"] + prior) / max(own["variance"] + prior, TINY) * (1 + 5 / own["seen"]))


@uncounted_kernel
def forecast(state: State, rules: Rules, batch: Batch, bucket: int, sums: Floats) -> None:
    """Adds up, for each dimension, its values' amounts and their two forecasts.

    Each rate is drawn towards a coarser one: the weekly towards the daily, and that towards the mean.
    """
    slices, _, profiles = state
    total, whole = slices[0], batch.amounts[bucket, 0]
    is_over_one = not rules.is_total and whole > batch.weights[bucket, 0]
    total["fractional"] |= whole != np.rint(whole) or is_over_one
    unit = 1.0 if rules.is_linear and not total["fractional"] else 0.0  # the amount of one event, if known
    first, second, near = hours_around(batch.local[bucket], rules.every)
    first_daily, second_daily = first % DAY_HOURS, second % DAY_HOURS
    overall, widest = (total["amount"] + unit / 2) / max(total["base"], TINY), 0.0
    # A rate that follows the hour mostly does so in all slices, whereas a share may have any rhythm.
    hourly = _rate(profiles[0, first_daily], profiles[0, second_daily], near, overall, 30 * unit + TINY)
    daily_prior, weekly_prior = _SHARE_PRIORS if rules.is_total else _RATE_PRIORS
    for row in range(1, len(slices)):
        own = slices[row]
        base = whole if rules.is_total else batch.weights[bucket, row]
        dispersion = _dispersion(own, total, rules, unit)
        widest = max(widest, dispersion) if own["seen"] >= MATURE else widest
        dispersion = max(dispersion, unit, TINY)
        if rules.is_total:
            mean = (own["amount"] + unit / 2) / max(own["base"], whole, TINY)
        else:
            mean = hourly * (own["amount"] + 3 * dispersion) / (own["base"] * overall + 3 * dispersion)
        daily = _rate(
            profiles[row, first_daily], profiles[row, second_daily], near, mean, daily_prior * dispersion
        )
        weekly = _rate(
            profiles[row, WEEKLY + first],
            profiles[row, WEEKLY + second],
            near,
            daily,
            weekly_prior * dispersion,
        )
        own["forecast"], own["weekly"] = base * daily * own["level"], base * weekly
        is_single = own["parents"][0] == row
        own["is_compared"] = not rules.is_total and is_single and _is_compared(own, total, rules.every)
        if own["is_compared"]:
            own["forecast"] = own["weekly"] = base * hourly
        own["dispersion"] = max(dispersion, _LEAST_NOISE**2 * own["forecast"])
        if is_single:
            sums[own["dimension"], AMOUNT] += batch.amounts[bucket, row]
            sums[own["dimension"], DAILY_FORECAST] += own["forecast"]
            sums[own["dimension"], WEEKLY_FORECAST] += own["weekly"]
    total["dispersion"], total["forecast"] = widest, sums[0, DAILY_FORECAST]
