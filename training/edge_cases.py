"""Generated series whose right result is plain: young ones, constant ones, habits, and lasting changes."""

import numpy as np
from numpy.random import Generator

from stream_anomaly.points import Floats
from training.rhythms import Clock, clock, drift, spread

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


def young(random: Generator) -> Labelled:
    """A spike or a step in the first hours, or a huge spike and then a smaller one."""
    step = random.choice([1, 1, 5, 15, 60])
    own = clock(random, step, spread(random, 95, 2000) * step / 1440)
    size = len(own.days)
    values, label = spread(random, 20, 1000) + random.normal(size=size), np.zeros(size)
    first, length = random.integers(max(size // 2, 70), size - 20), random.choice([1, 1, 3, 10, 400])
    if random.random() < 0.4:
        earlier = first - random.integers(20, min(200, first - 45))
        values[earlier] += spread(random, 100, 10_000)
        _mark(label, earlier, int(earlier > 65), earlier + 1)
    height = spread(random, 4 if length >= 10 else 8, 20) + 8 * label.any()
    values[first : first + length] += random.choice([-1, 1]) * min(height, values[first] - 1)
    _mark(label, first, min(length, 1 if height > 8 else 8), first + length)
    return own, values, label


def brief(random: Generator) -> Labelled:
    """Plain spikes and dips of a few points, at any step. Each fires on its first point."""
    step = random.choice([1 / 6, 1 / 2, 1, 10, 60])
    own = clock(random, step, random.uniform(3, 9) if step < 1 else random.uniform(6, 30))
    (level, noise), label = _calm(random, own), np.zeros(len(own.days))
    noise *= level.mean() / spread(random, 25, 100)
    sigma, count = noise.std(), random.integers(1, 4)
    for first in (len(label) * (1 - 0.2 * np.arange(count) - random.uniform(0.05, 0.15, count))).astype(int):
        length = random.choice([1, 3, 6])
        noise[first : first + length] += random.choice([-1, 1]) * sigma * spread(random, 8, 25)
        _mark(label, first, 1, first + length)
    return own, np.maximum(level + noise, 0), label


def plain(random: Generator) -> Labelled:
    """A spike, dip or step far beyond the noise of steady counts or readings, at any age and step."""
    step = random.choice([1, 1, 5, 15, 60])
    own = clock(random, step, spread(random, 90, 3000) * step / 1440)
    size, level = len(own.days), spread(random, 5, 5000)
    mean, label = np.full(size, level), np.zeros(size)
    first, length, change = size - 20, random.choice([1, 1, 3, 20]), spread(random, 10, 100) * level**0.5
    mean[first : first + length] += -change if change < level and random.random() < 0.7 else change
    _mark(label, first, 1, size)
    is_count = random.random() < 0.75
    return own, random.poisson(mean) * 1.0 if is_count else random.normal(mean, level**0.5), label


def small_step(random: Generator) -> Labelled:
    """A lasting step of a few sigmas in plain noise, which only several points together show."""
    step = random.choice([1, 1, 5, 15])
    own = clock(random, step, spread(random, 300, 6000) * step / 1440)
    size = len(own.days)
    values, label = spread(random, 20, 1000) + random.normal(size=size), np.zeros(size)
    first = random.integers(size // 2, size - 30)
    values[first:] += random.choice([-1, 1]) * spread(random, 3.5, 7)
    _mark(label, first, 12, size)
    return own, values, label


def orders(random: Generator) -> Labelled:
    """Amounts at irregular times, with refunds and a heavy tail. Only a record by far is an incident."""
    size = int(spread(random, 3000, 30_000))
    own = Clock(np.cumsum(random.exponential(spread(random, 0.1, 3) / 1440, size)), 1)
    values = random.lognormal(2, random.uniform(0.7, 1.4), size) * (1 + random.pareto(3, size))
    values *= np.where(random.random(size) < random.uniform(0, 0.03), -1, 1)
    label = np.where(np.abs(values) > 0.7 * np.maximum.accumulate(np.abs(values)), np.nan, 0)
    first, amount = random.integers(size // 4, size - 200), np.abs(values).max() * spread(random, 2.5, 10)
    for sign in random.permutation([-1, 1])[: random.integers(1, 3)]:
        values[first] = sign * amount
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
    noise[first:end] *= random.uniform(3.5, 8) if random.random() < 0.6 else random.uniform(0, 0.08)
    _mark(label, first, 45, min(end, first + int(2 * 1440 / own.step)))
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
    """Curves and slopes with next to no noise, and no incident."""
    own = clock(random, random.choice([1, 5, 15, 60]), spread(random, 2, 18))
    level, noise = _calm(random, own)
    slope = random.normal(0, 5) * (random.random() < 0.5)
    return own, 200 + level + slope * own.age + noise * random.choice([0, 0.001, 0.1]), np.zeros(len(level))


def trend(random: Generator) -> Labelled:
    """A steady climb or fall of some sigmas a day, such as that of a disk, and no incident."""
    own = clock(random, random.choice([1, 1, 2, 5]), random.uniform(8, 25))
    change = spread(random, 1, 20) * (own.age if random.random() < 0.75 else own.age[::-1])
    return own, spread(random, 20, 500) + change + random.normal(size=len(change)), np.zeros(len(change))


def mentions(random: Generator) -> Labelled:
    """Counts that come in bursts of every size. Only a burst well beyond all earlier ones is an incident."""
    own = clock(random, random.choice([5, 5, 5, 1, 10, 15]), 1)
    own = clock(random, own.step, random.uniform(4000, 16_000) * own.step / 1440)
    size, level = len(own.days), spread(random, 0.3, 100)
    rate = (
        level
        * (1 + 0.5 * np.sin(own.days * 2 * np.pi))
        * np.exp(random.uniform(0.2, 0.6) * drift(random, size, 30))
    )
    bursts = (random.random(size) < spread(random, 0.003, 0.04)) * random.pareto(random.uniform(1.3, 3), size)
    rate += 3 * (level + 2) * np.convolve(bursts, random.uniform(0.1, 0.8) ** np.arange(12))[:size]
    values, label = random.poisson(rate * random.lognormal(0, 0.25, size)) * 1.0, np.zeros(size)
    over = values / np.maximum(np.roll(np.maximum.accumulate(values), 6), 1)
    for first in np.flatnonzero(over > 0.85):
        label[max(first - 2, 0) : first + 10] = np.nan
    label[(over > 1.2) & (np.arange(size) > 500)] = 1
    return own, values * random.choice([1, 1, 0.37]), label


def spiky(random: Generator) -> Labelled:
    """Heavy tails, routine spikes or rare errors. None of them is an incident, but one far beyond them is."""
    own = clock(random, random.choice([1, 1, 1, 1, 2, 5]), 1)
    own = clock(random, own.step, spread(random, 1500, 40_000) * own.step / 1440)
    size, kind, label = (
        len(own.days),
        random.choice(5, p=[0.25, 0.15, 0.1, 0.3, 0.2]),
        np.zeros(len(own.days)),
    )
    level = spread(random, 10, 300) * (1 + 0.3 * np.sin(own.days * 2 * np.pi) * (random.random() < 0.2))
    hits = random.random(size) < spread(random, 0.002, 0.012)
    if kind <= 1:
        values = level + random.standard_t(random.uniform(2.5, 4.5), size)
    elif kind == 2:
        values = level * random.lognormal(0, random.uniform(0.4, 1), size)
    else:
        heights = spread(random, 12, 100) * random.uniform(1, random.uniform(1, 2.5), size)
        values = (
            level + random.normal(size=size) + hits * heights
            if kind == 3
            else random.poisson(hits.mean(), size) / random.uniform(2, 900)
        )
        label[np.flatnonzero(hits if kind == 3 else values)[:1]] = np.nan
    first, length = random.integers(size // 2, size - 30), random.choice([1, 5, 20])
    values[first : first + length] += (
        (values.max() - values.mean()) * random.uniform(1, 3) * (2.5 if length == 1 else 1)
    )
    _mark(label, first, min(length, 4), first + length)
    return own, values, label


def rare_errors(random: Generator) -> Labelled:
    """The first days of a rate that came without its weights. Only its first error can't be foreseen."""
    own = clock(random, random.choice([1, 1, 5]), 1)
    own = clock(random, own.step, spread(random, 1500, 10_000) * own.step / 1440)
    errors = random.poisson(spread(random, 0.002, 0.02), len(own.days))
    label = np.where(np.cumsum(errors) == 1, np.nan, 0)
    return own, errors / random.uniform(2, 900), label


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
    recurring: 40,
    slide: 100,
    spiky: 440,
    leaping: 200,
    first_morning: 100,
    mentions: 50,
    young: 1200,
    constant: 300,
    restless: 140,
    relevelled: 200,
    smooth: 80,
    brief: 100,
    orders: 100,
    small_step: 200,
    rare_errors: 150,
    trend: 40,
    gradual: 200,
    job: 120,
    first_errors: 60,
    plain: 1000,
}
