"""Plants incidents in generated series. One counts only if it stands out from what comes anyway."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from stream_anomaly.durations import DAY, SECOND
from stream_anomaly.points import Floats, Ints
from training.backgrounds import KINDS, Background, failures, latency, traffic
from training.edge_cases import CASES
from training.examples import Example
from training.rhythms import Clock, spread

_WINDOWS = (1, 2, 3, 5, 8, 14, 24, 45, 90, 180)
_LEAST_SIGMAS = 5.7
_OVER_CLEAN = {False: 1.45, True: 1.15}  # up and down, times what a clean series reaches in four months
_SLIDES = 1200  # series
_FIRST_MONDAY = 19_723 * DAY


def generated(seed: int) -> Iterator[Example]:
    for number, (kind, count) in enumerate(KINDS.items()):
        for own in range(count):
            random = np.random.default_rng([seed, number, own])
            yield plant(random, kind(random), kind.__name__, str(own))
    for number, (case, count) in enumerate(CASES.items(), len(KINDS)):
        for own in range(count):
            clock, values, label = case(np.random.default_rng([seed, number, own]))
            yield Example(case.__name__, str(own), _times(clock), values, label)
    for own in range(_SLIDES):
        random = np.random.default_rng([seed, len(KINDS) + len(CASES), own])
        yield plant_slide(random, (traffic, failures, failures, latency)[own % 4](random), str(own))


def _times(clock: Clock) -> Ints:
    return _FIRST_MONDAY + np.rint(clock.days * 86_400).astype(np.int64) * SECOND


def plant(random: Generator, background: Background, kind: str, name: str) -> Example:
    size = len(background.mean)
    factor, label = np.ones(size), np.zeros(size)
    clean = background.draw(factor)
    residual = _sigmas(background, clean)
    incidents = list(_places(random, background))
    for first, end in incidents:
        factor[first:end] = _change(random, background, clean, first, end)
    values = background.draw(factor)
    rare = 1 - 1 / np.clip(120 * 1440 / background.clock.step, 100, 20_000)
    scale = np.maximum(residual.std(axis=1, keepdims=True), 1e-9)
    strength = _sigmas(background, values) / scale
    edges = [np.quantile(sign * residual / scale, rare, axis=1) for sign in (1, -1)]
    label[background.unforeseen] = np.nan
    a_day = int(1440 / background.clock.step)
    for first, end in incidents:
        is_down, last = factor[first:end].mean() < 1, min(end, first + max(3 * a_day // 2, 10))
        label[first : last + 2 + min(last - first, 20) // 2] = np.nan
        excess = (
            strength[:, first:last]
            / np.maximum(_OVER_CLEAN[is_down] * edges[int(is_down)], _LEAST_SIGMAS)[:, None]
        )
        excess *= (1 - 2 * is_down) * (np.array(_WINDOWS)[:, None] <= np.arange(last - first) + 1)
        reached = np.maximum.accumulate(excess.max(axis=0))
        if reached[-1] > 1 and not background.unforeseen[first]:  # it should fire before it is very plain
            label[first : first + min(np.searchsorted(reached, 1.7) + 2, last - first)] = 1
    weight = background.events() if background.events else background.weight
    return Example(kind, name, _times(background.clock), values, label, weight, background.events is not None)


def plant_slide(random: Generator, background: Background, name: str) -> Example:
    """A change over the last days: slow enough for the level to follow, but far beyond its wandering."""
    age, size = background.clock.age, len(background.mean)
    weight = np.ones(size) if background.weight is None else background.weight
    actual, expected = (
        np.bincount(age.astype(int), weight * own)[:-1]
        for own in (background.draw(np.ones(size)), background.mean)
    )
    wander, days = (actual / np.maximum(expected, 1e-9)).std(), random.uniform(1.5, 4)
    change = max(wander * spread(random, 7, 20), 0.15) * np.clip((age - age[-1]) / days + 1, 0, 1)
    change *= age[-1] > 12
    label = np.where(background.unforeseen | (change > 0), np.nan, 0)
    label[change > max(5 * wander, 0.1)] = 1
    values = background.draw(np.exp(change * random.choice([-1, -1, 1])))
    return Example("slow", name, _times(background.clock), values, label, background.weight)


def _places(random: Generator, background: Background) -> Iterator[tuple[int, int]]:
    """Each incident's first row and its end. Some series have none, and some end with a lasting change."""
    size, a_day = len(background.mean), 1440 / background.clock.step
    apart = max(spread(random, 1.2, 12) * a_day, 25 if a_day < 2 else 70)
    first = (
        int(max(spread(random, 0.02, 0.45) * size, 16 if a_day < 2 else 90))
        if random.random() < 0.85
        else size
    )
    while first < size - 3:
        if first > 0.6 * size and random.random() < 0.05:
            yield first, size
            return
        end = min(first + int(spread(random, 1, max(a_day / 2 if a_day < 50 else a_day / 5, 2.5))), size)
        yield first, end
        first = end + int(apart * random.uniform(0.3, 1.7))


def _change(random: Generator, background: Background, clean: Floats, first: int, end: int) -> Floats:
    """A factor on the level: an outage, a fall or a rise; at once, or over some time."""
    count, mean = end - first, background.mean[first:end]
    lasts = end == len(clean)
    window = min(count, 30)
    noise = np.convolve(clean - background.mean, np.ones(window) / window, "valid").std()
    relative = noise / max(np.abs(mean).mean(), 0.2 * np.abs(clean).mean(), 1e-9)
    size = relative * spread(random, 4, 40) if random.random() < 0.6 else spread(random, 0.2, 3)
    if random.random() < 0.08 and not lasts:
        return np.zeros(count)
    factor = (
        1 + size
        if random.random() < 0.45
        else max(1 - size, random.uniform(0.05, 0.3))
        if random.random() < 0.7
        else 1 / (1 + size)
    )
    ramp = random.uniform(0.2, 1) * count if random.random() < 0.15 and not lasts else 1
    return np.asarray(1 + (factor - 1) * np.minimum((np.arange(count) + 1) / ramp, 1))


def _sigmas(background: Background, values: Floats) -> Floats:
    """For each window, the residual of its sum, on a scale on which the noise is the same at all levels."""
    weight = np.ones(len(values)) if background.weight is None else background.weight
    totals = np.cumsum(
        np.pad([weight * values, weight * background.mean], ((0, 0), (max(_WINDOWS), 0))), axis=1
    )
    out = []
    for window in _WINDOWS:
        sums = (totals[:, window:] - totals[:, :-window])[:, -len(values) :]
        if background.quantum:
            events = np.maximum(sums / background.quantum, 0)
            relative = background.jitter**2 / window + background.wander**2 + 1e-9
            sums = np.arcsinh(np.sqrt((events + 0.375) * relative))
        out.append(sums[0] - sums[1])
    return np.array(out)
