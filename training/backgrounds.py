"""Kinds of generated series without incidents. Each can be drawn again with its level changed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from stream_anomaly.points import Flags, Floats
from training.rhythms import Clock, clock, day_shape, drift, growth, rhythm, spread


@dataclass
class Background:
    clock: Clock
    mean: Floats  # what an observer who knew the rhythm would expect
    draw: Callable[[Floats], Floats]  # values, given a factor on the level at each point
    unforeseen: Flags
    quantum: float = 0.0  # what an event adds to value x weight; 0 where the noise is additive
    jitter: float = 0.0  # the relative noise of a point, and of the level
    wander: float = 0.0
    weight: Floats | None = None
    events: Callable[[], Floats] | None = None  # for totals: the events behind the last values drawn


def _any_clock(random: Generator) -> Clock:
    step = random.choice([1 / 6, 1, 2, 5, 10, 15, 30, 60], p=[0.01, 0.14, 0.03, 0.27, 0.1, 0.22, 0.05, 0.18])
    return clock(
        random, step, random.uniform(0.7, 1.2) * {1 / 6: 5, 1: 24, 2: 28, 30: 60, 60: 90}.get(step, 38)
    )


def _level(random: Generator, own: Clock, wander: float, jitter: float) -> Floats:
    slow = drift(random, len(own.days), spread(random, 60, 1500) / own.step)
    return np.asarray(np.exp(wander * slow + jitter * random.normal(size=len(slow))))


def traffic(random: Generator) -> Background:
    """Counts, from one an hour to thousands a minute."""
    own = _any_clock(random)
    shape, unforeseen = rhythm(random, own, random.uniform(0.03, 0.6) * (random.random() < 0.92))
    mean = spread(random, 0.3, 5000) * own.step**0.7 * shape * growth(random, own)
    wander, jitter = spread(random, 0.008, 0.08), spread(random, 0.005, 0.08)
    rate = mean * _level(random, own, wander, jitter)
    return Background(
        own, mean, lambda factor: random.poisson(rate * factor) * 1.0, unforeseen, 1, jitter, wander
    )


def sparse(random: Generator) -> Background:
    """Small steady counts, such as those of one key among many."""
    own = clock(random, random.choice([1, 5, 5, 15, 60]), 1)
    own = clock(random, own.step, random.uniform(3000, 9000) * own.step / 1440)
    shape, unforeseen = (
        rhythm(random, own, 0.3) if random.random() < 0.25 else (np.ones(len(own.days)), own.age < 0)
    )
    mean = spread(random, 0.005, 6) * shape
    return Background(own, mean, lambda factor: random.poisson(mean * factor) * 1.0, unforeseen, 1)


def outdoors(random: Generator) -> Background:
    """Hourly or daily traffic that weather, news and holidays move."""
    own = (
        clock(random, 60, random.uniform(150, 450))
        if random.random() < 0.5
        else clock(random, 1440, spread(random, 60, 2000))
    )
    size, day = len(own.days), own.age.astype(int)
    shape, unforeseen = rhythm(random, own, spread(random, 0.01, 0.2))
    mean = spread(random, 50, 50_000) * shape * growth(random, own)
    wander, jitter = spread(random, 0.025, 0.2), spread(random, 0.03, 0.15)
    weather = drift(random, size, max(spread(random, 200, 900) / own.step, 0.5))
    rain, sun = np.maximum(weather - 1.3, 0), np.maximum(-weather - 1.3, 0)
    level = _level(random, own, wander, jitter) * np.exp(random.uniform(0, 5) * wander * (sun - rain))
    level *= np.exp(
        0.5 * jitter * random.standard_t(3, size).clip(-10, 10) / (shape + 0.05) ** 0.4
    )  # nights are erratic
    level *= np.exp(random.uniform(0, 1.5) * wander * drift(random, size, 20 * 1440 / own.step))
    holidays = np.isin(own.days.astype(int) % 365, random.integers(365, size=9))
    holidays |= (random.random(day[-1] + 2) < 0.01)[own.days.astype(int) - int(own.days[0])]
    holiday_shape = (0.1 + day_shape(random, own.hour)) / (0.5 * shape + 0.1) if own.step < 1440 else 1
    level *= np.where(holidays, random.uniform(0.5, 0.9) * np.clip(holiday_shape, 0.4, 2.5), 1)
    if own.step == 1440:
        level *= 1 + (random.random(size) < 0.015) * random.exponential(3 * wander, size)
    else:  # showers of an hour or two
        showers = (random.random(size) < spread(random, 0.001, 0.015)) * random.exponential(5 * wander, size)
        level *= np.exp(-np.convolve(showers, [1, 0.7, 0.25])[:size].clip(max=2.3))
    return Background(
        own,
        mean,
        lambda factor: random.poisson(mean * level * factor) * 1.0,
        unforeseen,
        1,
        jitter,
        1.5 * wander,
    )


def days(random: Generator) -> Background:
    """Daily totals, from a few weeks of them on."""
    own = clock(random, 1440, spread(random, 30, 700))
    shape, _ = rhythm(random, own, 1)
    mean, jitter = spread(random, 10, 100_000) * shape * growth(random, own), spread(random, 0.01, 0.15)
    rate = mean * _level(random, own, 0, jitter)
    return Background(own, mean, lambda factor: random.poisson(rate * factor) * 1.0, own.age < 0, 1, jitter)


def revenue(random: Generator) -> Background:
    """Sums of a few amounts of very unequal size."""
    own = clock(random, random.choice([15, 60, 60]), random.uniform(40, 100))
    shape, unforeseen = rhythm(random, own, random.choice([0, 0.1]))
    orders, skew, is_whole = spread(random, 0.5, 30) * shape, random.uniform(0.6, 1.5), random.random() < 0.5
    counts = np.zeros(len(orders))

    def draw(factor: Floats) -> Floats:
        counts[:] = random.poisson(orders * factor)
        amounts = random.lognormal(3 - skew**2 / 2, skew, int(counts.sum()))
        rows = np.repeat(np.arange(len(counts)), counts.astype(int))
        return np.bincount(rows, np.ceil(amounts) if is_whole else amounts, len(counts))

    events = counts.copy if random.random() < 0.5 else None
    return Background(own, np.exp(3) * orders, draw, unforeseen, np.exp(3 + skew**2), events=events)


def _buckets(random: Generator) -> tuple[Clock, Floats]:
    """The times of the buckets that have events, and how many."""
    own = clock(random, random.choice([5, 10, 15, 60]), random.uniform(15, 40))
    shape = (
        rhythm(random, own, spread(random, 0.003, 0.3))[0]
        if random.random() < 0.7
        else np.ones(len(own.days))
    )
    events = random.poisson(spread(random, 0.15, 1000) * shape)
    return Clock(own.days[events > 0], own.step), events[events > 0] * 1.0


def failures(random: Generator) -> Background:
    """The share of a bucket's events that failed."""
    own, events = _buckets(random)
    mean, wander = np.full(len(events), spread(random, 0.002, 0.2)), spread(random, 0.01, 0.15)
    rate = mean * _level(random, own, wander, 0)

    def draw(factor: Floats) -> Floats:
        return np.asarray(random.binomial(events.astype(int), np.minimum(rate * factor, 1)) / events)

    return Background(own, mean, draw, own.age < 0, 1, 0, wander, events)


def latency(random: Generator) -> Background:
    """The mean or a high percentile of a bucket's skewed durations."""
    own, events = _buckets(random)
    skew, wander, is_mean = random.uniform(0.3, 1), spread(random, 0.005, 0.06), random.random() < 0.5
    level = 200 * _level(random, own, wander, spread(random, 0.003, 0.05))
    # A high percentile of few events is their maximum, which grows with their number.
    bias = 1.0 if is_mean else np.exp(1.64 * skew * (1 - events**-0.6))
    sigma = skew / events**0.5 if is_mean else skew * np.minimum(2.1 / events**0.5, events**-0.25)

    def draw(factor: Floats) -> Floats:
        return np.asarray(level * bias * factor * random.lognormal(-(sigma**2) / 2, sigma))

    return Background(
        own, 200 * bias * np.ones(len(events)), draw, own.age < 0, 200 * skew**2, 0.03, wander, events
    )


def _noise(random: Generator, size: int) -> Floats:
    kind = random.choice(6, p=[0.35, 0.15, 0.15, 0.15, 0.05, 0.15])
    if kind == 1:
        return random.standard_t(random.uniform(2.5, 7), size)
    if kind == 2:
        skew = random.uniform(0.3, 1)
        return np.asarray((random.lognormal(0, skew, size) - 1) / skew)
    if kind == 3:
        return np.asarray(
            drift(random, size, spread(random, 1, 200)) + random.uniform(0, 0.7) * random.normal(size=size)
        )
    if kind == 4:
        return random.uniform(-1.7, 1.7, size)
    return np.asarray(
        random.normal(size=size) * np.exp((kind == 5) * 0.3 * drift(random, size, spread(random, 10, 500)))
    )


def _habit(random: Generator, own: Clock) -> tuple[Floats, bool]:
    """What a machine does besides its noise, in sigmas, and whether that keeps to the clock."""
    size, height, kind = len(own.days), spread(random, 8, 100), random.integers(10)
    rows = np.arange(size)
    if kind in (0, 1):  # spikes at random
        hits = (random.random(size) < spread(random, 0.003, 0.05)) * random.lognormal(
            0, random.uniform(0.1, 0.6), size
        )
        return height * np.convolve(hits, random.uniform(0, 0.7) ** np.arange(6))[:size], False
    if kind == 2:  # a nightly job
        start = (
            random.integers(24)
            + (random.uniform(0, 0.15, 500) * (random.random() < 0.3))[own.age.astype(int)]
        )
        return height * ((own.hour - start) % 24 < max(spread(random, 1, 120), own.step) / 60), True
    if kind == 3:  # a job every so many points
        return height * (rows % random.choice([6, 12, 15, 30, 60, 97]) == 3), False
    if kind in (4, 5):  # a worker that goes on and off, or a heap that fills and is emptied
        lengths = (spread(random, 20, 600) * random.uniform(0.5, 1.5, size // 10 + 2)).astype(int)
        ends = np.cumsum(lengths)
        cycle = np.searchsorted(ends, rows, "right")
        return height * (
            cycle % 2 if kind == 4 else 3 * (rows - ends[cycle] + lengths[cycle]) / lengths.mean()
        ), False
    if kind == 6:  # a cycle that fits no day
        return height / 3 * np.sin(rows * 2 * np.pi / spread(random, 10, 1000)), False
    return rows * random.normal(0, 0.01) * (kind == 7), False


def gauge(random: Generator) -> Background:
    """A machine's metric: additive noise of many shapes, with or without a rhythm and a habit."""
    own = _any_clock(random)
    size, level = len(own.days), spread(random, 5, 300)
    shape, unforeseen = (
        rhythm(random, own, random.uniform(0.2, 0.9))
        if random.random() < 0.4
        else (np.ones(size), own.age < 0)
    )
    habit, is_timed = _habit(random, own)
    mean = level * shape + (habit if is_timed else habit.mean())
    rest = 0.0 if is_timed else habit - habit.mean()
    unforeseen = unforeseen | ((own.age < 3.1) & is_timed)
    noise, form = (
        _noise(random, size) * shape ** random.choice([0, 0.5, 1]),
        random.choice(3, p=[0.7, 0.15, 0.15]),
    )
    centre = level * (form == 2)

    def draw(factor: Floats) -> Floats:
        values = mean * factor + rest + noise
        return np.asarray(values - centre if form == 2 else np.maximum(values, 0).round(0 if form else 6))

    return Background(own, mean - centre, draw, unforeseen)


def errors(random: Generator) -> Background:
    """Mostly 0, with bursts: counts, or rates that came without their weights."""
    own = clock(random, random.choice([1, 5]), 1)
    own = clock(random, own.step, random.uniform(4000, 20_000) * own.step / 1440)
    size, unit = len(own.days), random.choice([1, random.uniform(0.001, 0.3)])
    mean, burst = (
        np.full(size, spread(random, 0.002, 0.2)),
        random.uniform(0.4, 1) if random.random() < 0.5 else 1.0,
    )

    def draw(factor: Floats) -> Floats:
        return np.asarray(unit * random.poisson(mean * factor) * random.geometric(burst, size))

    return Background(own, unit * mean / burst, draw, own.age < 0, unit * (2 - burst) / burst)


# With how many series of each the model is trained.
KINDS = {
    traffic: 1000,
    sparse: 220,
    outdoors: 600,
    days: 400,
    revenue: 320,
    failures: 800,
    latency: 100,
    gauge: 380,
    errors: 60,
}
