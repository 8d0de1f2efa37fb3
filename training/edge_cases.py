"""Generated series whose right result is plain: steady ones, constant ones, habits, and lasting changes."""

import numpy as np
from numpy.random import Generator

from stream_anomaly.points import Floats
from training.backgrounds import outdoors
from training.rhythms import Clock, clock, day_shape, drift, spread

Labelled = tuple[Clock, Floats, Floats]  # the values and their labels


def _calm(random: Generator, own: Clock) -> tuple[Floats, Floats]:
    """A level, flat or a daily wave, and normal noise of variance 1."""
    level = spread(random, 15, 300)
    wave = (
        random.uniform(0.2, 0.7) * np.sin((own.days + random.random()) * 2 * np.pi) * (random.random() < 0.5)
    )
    return level * (1 + wave), random.normal(size=len(wave))


def _mark(label: Floats, first: int, within: int, end: int) -> None:
    label[first : end + 3] = np.nan
    label[first : first + within] = 1


def _with_a_step(random: Generator, own: Clock, values: Floats, sigma: float) -> Labelled:
    """Without incidents among the series of some kind, the model would learn that it has none."""
    label, first = np.zeros(len(values)), random.integers(len(values) * 2 // 3, len(values) - 5)
    length = random.choice([1, 10, len(values)])
    size = sigma * spread(random, 1, 5) * (10 if length == 1 else 4)
    values[first : first + length] += size * random.choice([-1, 1])
    _mark(label, first, min(length, 10) if first > 100 else 0, first + length)
    return own, values, label


def steady(random: Generator) -> Labelled:
    """Counts or readings of any age, with spikes, dips and steps from just plain to huge, in any order."""
    step = random.choice([1 / 6, 1, 1, 1, 5, 15, 60])
    own = clock(random, step, spread(random, 95, 12_000 if step >= 1 else 60_000) * step / 1440)
    size, level = len(own.days), spread(random, 5, 20_000)
    wave = random.uniform(0.2, 0.7) * (own.age[-1] > 4 and random.random() < 0.5)
    mean = level * (1 + wave * np.sin((own.days + random.random()) * 2 * np.pi))
    is_count, label = random.random() < 0.5, np.zeros(size)
    sigma = mean**0.5 if is_count else np.full(size, level / spread(random, 15, 500))
    first, least = random.integers(max(size // 2, 70), size - 20), 0.0
    if random.random() < 0.25:
        earlier, least = first - random.integers(20, min(200, first - 45)), 14.0
        mean[earlier] += sigma[earlier] * spread(random, 100, 10_000)
        _mark(label, earlier, int(earlier > 65), earlier + 1)
    elif random.random() < 0.3:  # an earlier step that has ended
        start, end = np.sort(random.integers(max(first - 1000, first // 2), first - 20, 2))
        mean[start:end] *= 1 + random.choice([-1, 1]) * min(spread(random, 2, 6) * sigma[start] / level, 0.5)
        _mark(label, start, 0, end + 10)
        least = 11.0
    length = random.choice([1, 1, 3, 10, 400])
    least = max(least, 3.5 if length > 10 else 4.5 if length == 10 else 9 if is_count else 7.5)
    sigmas = least * (spread(random, 1, 2.5) if random.random() < 0.7 else spread(random, 1, 15))
    is_down = sigmas * sigma[first] < 0.9 * mean[first] and random.random() < 0.6
    mean[first : first + length] += (-1 if is_down else 1) * sigmas * sigma[first : first + length]
    _mark(label, first, min(length, int(np.ceil(1.5 * (9 / sigmas) ** 2)), 12), first + length)
    mean = np.maximum(mean, 0)
    return own, random.poisson(mean) * 1.0 if is_count else np.abs(random.normal(mean, sigma)), label


def orders(random: Generator) -> Labelled:
    """Irregular amounts, with refunds and a heavy tail. A record by far is an incident, as is its repeat."""
    size = int(spread(random, 3000, 30_000))
    own = Clock(np.cumsum(random.exponential(spread(random, 0.1, 3) / 1440, size)), 1)
    values = random.lognormal(2, random.uniform(0.7, 1.4), size) * (1 + random.pareto(3, size))
    values *= np.where(random.random(size) < random.uniform(0, 0.03), -1, 1)
    label = np.where(np.abs(values) > 0.7 * np.maximum.accumulate(np.abs(values)), np.nan, 0)
    first, amount = random.integers(size // 4, size - 400), np.abs(values).max() * spread(random, 2.5, 10)
    for sign in random.choice([-1, 1], random.integers(1, 5)):
        values[first] = sign * amount * random.uniform(0.9, 1)
        _mark(label, first, 1, first + 1)
        first += random.integers(15, 100)
    return own, values.round(2), label


def constant(random: Generator) -> Labelled:
    """A series that keeps one value, but for a few incidents. A change by 1 is one only if it lasts."""
    own = clock(random, random.choice([1, 1, 5, 60]), 1)
    own = clock(random, own.step, spread(random, 500, 15_000) * own.step / 1440)
    size, level = (
        len(own.days),
        random.choice([0, 0, 0, 0, 1, 1, random.integers(2, 5000), random.normal(0, 50)]),
    )
    values, label = np.full(size, float(level)), np.zeros(size)
    is_flag, height = level in (0, 1) and random.random() < 0.5, spread(random, 7, 500) + abs(level) / 5
    unit = spread(random, 0.001, 1) if level == 0 and not is_flag and random.random() < 0.5 else 1
    for first in np.unique(random.integers(1, size // 200, random.integers(1, 5))) * 200:
        length = random.choice([1, 10, 50] if is_flag else [1, 1, 3, 30])
        values[first : first + length] = (
            1 - level if is_flag else level + unit * np.round(height * random.uniform(0.7, 1.5))
        )
        if length > 1 or not is_flag:
            _mark(label, first, min(length, 6 if is_flag else 1), first + length)
    return own, values, label


def first_errors(random: Generator) -> Labelled:
    """Several errors at once, after hours or days without any."""
    step = random.choice([1, 1, 5, 15])
    own = clock(random, step, spread(random, 200, 3000) * step / 1440)
    values, label = np.zeros((2, len(own.days)))
    values[-10] = round(spread(random, 7, 30))
    _mark(label, len(label) - 10, 1, len(label))
    return own, values, label


def restless(random: Generator) -> Labelled:
    """Noise that grows or all but stops, for a while or for good. That is one incident."""
    own = clock(random, random.choice([1, 5, 15]), 1)
    own = clock(random, own.step, random.uniform(5, 12))
    (level, noise), label = _calm(random, own), np.zeros(len(own.days))
    first = int(random.uniform(0.5, 0.8) * len(label))
    end = first + random.choice([60, 200, len(label)])
    grows = random.random() < 0.6
    noise[first:end] *= random.uniform(3.5, 8) if grows else random.uniform(0, 0.08)
    _mark(label, first, 45, min(end, first + (120 if grows else int(2 * 1440 / own.step))))
    label[end : end + 60] = np.nan
    return own, level + noise, label


def relevelled(random: Generator) -> Labelled:
    """A lasting new level, by a factor or by an amount."""
    own = clock(random, random.choice([1, 2, 5, 10, 30, 60, 60]), random.uniform(15, 30))
    (level, noise), label = _calm(random, own), np.zeros(len(own.days))
    first, a_day, kind = int(random.uniform(0.4, 0.7) * len(label)), int(1440 / own.step), random.integers(3)
    after = (
        level[first:] + spread(random, 5, 40) if kind else level[first:] * random.choice([0.3, 0.6, 1.6, 3])
    )
    if abs(after[0] - level[first]) > 4:
        _mark(label, first, 6, first + a_day * 5 // 4)
    else:
        _mark(label, first, 0, first + a_day * 5 // 4)
    level[first:] = after
    return own, level + noise, label


def gradual(random: Generator) -> Labelled:
    """A daily peak that fails to come, or a swell over hours. It is anomalous for as long as it is plain."""
    own = clock(random, random.choice([1, 1, 2, 5, 10, 30, 60]), random.uniform(5, 22))
    wave = np.sin((own.days + random.random()) * 2 * np.pi)
    level, a_day = spread(random, 25, 300), int(1440 / own.step)
    first = len(wave) - 2 * a_day + int(wave[-2 * a_day : -a_day].argmin())
    change, label = np.zeros(len(wave)), np.zeros(len(wave))
    swell = np.maximum(wave[first : first + a_day] - random.uniform(-0.3, 0.4), 0)
    depth = random.uniform(0.4, 0.7)
    change[first : first + a_day] = level * depth * swell * random.choice([-1, -1, 1])
    label[first + int(np.argmax(swell > 0)) :] = np.nan
    for sigmas in (6, 18, 40):
        plain = np.flatnonzero((sigmas < np.abs(change)) & (np.abs(change) < 1.6 * sigmas))
        label[plain[plain < first + a_day // 2]] = 1
    return own, level * (1 + depth * wave) + change + random.normal(size=len(wave)), label


def lost_day(random: Generator) -> Labelled:
    """Busy traffic fails to rise, or sinks within hours. That is plain even beside the first days' errors."""
    step = random.choice([1, 1, 1, 2, 5, 15, 60])
    own = Clock(
        np.arange(random.integers(1440 // step), int(spread(random, 5, 16)) * 1440 // step) * step / 1440,
        step,
    )
    night, peak = spread(random, 20, 5000), spread(random, 1.5, 10) * day_shape(random, own.hour)
    since = (own.days - int(own.days[-1])) * 24 - random.uniform(0, 10)
    lost = random.uniform(0.5, 1) * np.clip(since / spread(random, 0.5, 5), 0, 1)
    mean = night * (1 + peak)
    lost *= night * peak if random.random() < 0.7 else 0.9 * mean
    jitter, label = spread(random, 0.002, 0.04), np.where((own.age < 3) | (since > 0), np.nan, 0)
    plain = np.flatnonzero((lost > 0.4 * mean) & (lost > 7 * np.sqrt(mean + (jitter * mean) ** 2)))
    for rows in np.array_split(plain, 3):
        label[rows[: max(len(rows) // 2, 3)]] = 1
    return own, random.poisson((mean - lost) * np.exp(jitter * random.normal(size=len(mean)))) * 1.0, label


def lost_hours(random: Generator) -> Labelled:
    """Most of a busy day's traffic is lost for hours. That is an incident even where weather moves it."""
    background = outdoors(random)
    own, mean = background.clock, background.mean
    factor, label = np.ones(len(mean)), np.where(background.unforeseen, np.nan, 0)
    a_day, busy = int(1440 / own.step), np.flatnonzero(mean > 0.8 * mean.mean())
    for day in range(random.integers(25, 50), int(own.age[-1]) - 3, random.integers(25, 50)):
        first = busy[min(np.searchsorted(busy, int((day + random.random()) * a_day)), len(busy) - 1)]
        length = random.integers(5, 13) if a_day > 1 else 1
        factor[first : first + length] = random.uniform(0.05, 0.28)
        _mark(label, first, length, first + length + 3)
    return own, background.draw(factor), label


def job(random: Generator) -> Labelled:
    """A job at the same time each day. From the fourth day on, it is an incident only at another time."""
    own = clock(random, random.choice([1, 1, 1, 2, 5]), random.uniform(8, 25))
    start, height = random.integers(96) / 4, spread(random, 10, 300)
    runs = (own.hour - start) % 24 < max(spread(random, 1, 90), own.step) / 60
    values = spread(random, 10, 300) + height * runs + random.normal(size=len(runs))
    label = np.where(own.age < 3.1, np.nan, 0)
    first = np.flatnonzero(runs)[-1] - int(random.uniform(5, 18) * 60 / own.step)
    values[first] += height
    _mark(label, first, 1, first + 1)
    return own, values, label


def slide(random: Generator) -> Labelled:
    """A loss of most traffic over some days, or a leak that doubles the level."""
    own = clock(random, random.choice([5, 15, 60, 60]), random.uniform(14, 35))
    (level, noise), label = _calm(random, own), np.zeros(len(own.days))
    began, days, change = (
        own.age[-1] - random.uniform(3, 5),
        random.uniform(2, 7),
        random.choice([-0.8, -0.6, -0.4, 1]),
    )
    lost = np.clip((own.age - began) / days, 0, 1) * change
    wander = spread(random, 0.003, 0.03)
    values = level * (1 + lost) * np.exp(wander * drift(random, len(level), 360 / own.step)) + noise
    plain = max(7 * wander, 0.1, 3 / level.mean())
    label[lost != 0] = np.nan
    label[(plain < abs(lost)) & (abs(lost) < 1.6 * plain)] = 1
    return own, values, label


def smooth(random: Generator) -> Labelled:
    """Curves and slopes with next to no noise."""
    own = clock(random, random.choice([1, 5, 15, 60]), spread(random, 2, 18))
    level, noise = _calm(random, own)
    slope = random.normal(0, 5) * (random.random() < 0.5)
    values = 200 + level + slope * own.age + noise * random.choice([0, 0.001, 0.1])
    return _with_a_step(random, own, values, 1 + np.ptp(values) / 10)


def trend(random: Generator) -> Labelled:
    """A steady climb or fall of some sigmas a day, such as that of a disk."""
    own = clock(random, random.choice([1, 1, 2, 5]), random.uniform(8, 25))
    change = spread(random, 1, 60) * (own.age if random.random() < 0.75 else own.age[::-1])
    return _with_a_step(random, own, spread(random, 60, 500) + change + random.normal(size=len(change)), 1)


def spiky(random: Generator) -> Labelled:
    """Heavy tails, routine spikes or rare errors. None of them is an incident, but one far beyond them is."""
    own = clock(random, random.choice([1, 1, 1, 1, 2, 5]), 1)
    own = clock(random, own.step, spread(random, 1500, 40_000) * own.step / 1440)
    size, kind, label = (
        len(own.days),
        random.choice(4, p=[0.33, 0.12, 0.27, 0.28]),
        np.zeros(len(own.days)),
    )
    level = spread(random, 10, 300) * (1 + 0.3 * np.sin(own.days * 2 * np.pi) * (random.random() < 0.2))
    hits = random.random(size) < spread(random, 0.002, 0.012)
    if kind == 0:
        values = level + random.standard_t(random.uniform(2.5, 4.5), size)
    elif kind == 1:
        values = level * random.lognormal(0, random.uniform(0.4, 1), size)
    else:
        heights = spread(random, 12, 100) * random.uniform(1, random.uniform(1, 2.5), size)
        values = (
            level + random.normal(size=size) + hits * heights
            if kind == 2
            else random.poisson(hits.mean(), size) / random.uniform(2, 900)
        )
        label[np.flatnonzero(hits if kind == 2 else values)[:1]] = np.nan
    first, length = random.integers(size // 2, size - 30), random.choice([1, 5, 20])
    values[first : first + length] += (
        (values.max() - values.mean()) * random.uniform(1, 3) * (2.5 if length == 1 else 1)
    )
    _mark(label, first, min(length, 4), first + length)
    return own, values, label


def leaping(random: Generator) -> Labelled:
    """A heap that is emptied, or a worker that goes on and off. From the second time on, that is a habit."""
    own = clock(random, random.choice([1, 1, 5]), 1)
    own = clock(random, own.step, spread(random, 3000, 15_000) * own.step / 1440)
    size, height, label = len(own.days), spread(random, 10, 300), np.zeros(len(own.days))
    lengths = (spread(random, 150, 900) * random.uniform(0.6, 1.4, 200)).astype(int)
    is_worker = random.random() < 0.5
    cycles = [
        np.full(length, i % 2) if is_worker else np.linspace(0, 1, length) for i, length in enumerate(lengths)
    ]
    values = height * (random.uniform(0.2, 5) + np.concatenate(cycles)[:size]) + random.normal(size=size)
    for leap in np.cumsum(lengths)[: 1 + is_worker]:
        label[leap : leap + 30] = np.nan
    first = random.integers(size // 2, size - 30)
    values[first : first + 5] = values.max() + height * random.uniform(0.8, 3)
    _mark(label, first, 2, first + 5)
    return own, values, label


def recurring(random: Generator) -> Labelled:
    """The same spike or dip, too seldom to be routine and at no fixed time. Each is an incident."""
    own = clock(random, random.choice([1, 1, 5]), 1)
    own = clock(random, own.step, spread(random, 6000, 20_000) * own.step / 1440)
    (level, noise), label = _calm(random, own), np.zeros(len(own.days))
    length, height, apart = random.choice([1, 2, 5, 20]), spread(random, 10, 50), spread(random, 1200, 3000)
    sign = -1 if level.min() > 1.5 * height and random.random() < 0.6 else 1
    for first in (1500 + np.cumsum(apart * random.uniform(0.5, 1.5, 20))).astype(int):
        noise[first : first + length] += sign * height * random.uniform(0.9, 1.4)
        _mark(label, first, min(length, 2), first + length)
    return own, level + noise, label


def first_morning(random: Generator) -> Labelled:
    """Traffic that is flat through the first night, and then climbs for hours."""
    own = Clock(np.arange(0, 1.2, (step := random.choice([1, 2, 5])) / 1440), step)
    shape = np.sin((own.hour - random.uniform(3, 9)) / random.uniform(9, 15) * np.pi).clip(
        0
    ) ** random.uniform(1, 2)
    return (
        own,
        random.poisson(spread(random, 10, 500) * (1 + random.uniform(1, 8) * shape)) * 1.0,
        np.zeros(len(shape)),
    )


CASES = {
    steady: 6000,
    recurring: 200,
    slide: 200,
    spiky: 1200,
    leaping: 600,
    first_morning: 1000,
    constant: 600,
    restless: 400,
    relevelled: 600,
    smooth: 320,
    orders: 200,
    trend: 300,
    gradual: 400,
    job: 400,
    first_errors: 120,
    lost_hours: 500,
    lost_day: 900,
}
