"""The kernels that `auto` is built from, each beside a slow and obvious twin."""

import numpy as np
import pytest

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.online.auto.seasons import LONG, SEASONS, SHORT, note, turn, usual
from stream_anomaly.online.auto.seen import SEEN, distance, ends, see
from stream_anomaly.online.auto.tail import TAIL, close_block, feed

pytestmark = pytest.mark.parametrize("seed", range(3))


def fresh(layout):
    return np.zeros(1, layout)[0]


def test_a_tail_has_the_quantiles_of_its_last_blocks(seed):
    tail, blocks = fresh(TAIL), np.random.default_rng(seed).exponential(10, (500, 4)).round()
    for count, block in enumerate(blocks, 1):
        for size in block:
            feed(tail, size)
        close_block(tail, 0.0)
        peaks = blocks[:count].max(axis=1)[-192:]
        assert [tail.typical, tail.rare, tail.top] == list(np.quantile(peaks, [0.5, 0.97, 1], method="lower"))
        assert (
            np.quantile(peaks, 0.9, method="lower") <= tail.high <= np.quantile(peaks, 0.9, method="higher")
        )


def test_the_distance_to_what_was_seen_is_exact_outside_the_narrowest_gaps(seed):
    seen, values = fresh(SEEN), np.random.default_rng(seed).standard_t(2, 1500)
    see(seen, values[0])
    for count, value in enumerate(values[1:], 1):
        earlier = values[:count]
        exact, found = np.abs(earlier - value).min(), distance(seen, value)
        assert ends(seen) == (earlier.min(), earlier.max())
        assert found == exact or (found == 0 and exact <= np.ptp(earlier) / 48)
        see(seen, value)


def test_seasons_are_medians_over_earlier_days_and_weeks(seed):
    random, seasons, known = np.random.default_rng(seed), fresh(SEASONS), {}
    for hour in np.flatnonzero(random.random(120 * 24) < 0.9) + 480_000:  # long enough to go round the ring
        turn(seasons, hour * HOUR, HOUR, False)
        days = [known[hour - 24 * back] for back in range(1, 8) if hour - 24 * back in known]
        weeks = [known[hour - 168 * back] for back in range(1, 4) if hour - 168 * back in known]
        if days:
            assert usual(seasons, SHORT) == pytest.approx(np.median(days))
        if len(weeks) >= 2:
            assert usual(seasons, LONG) == pytest.approx(np.median([*weeks, np.median(days)][:3]))
        known[hour] = random.normal()
        note(seasons, known[hour], 0.0)


def test_a_surprise_is_routine_once_it_has_come_on_three_days_of_seven(seed):
    seasons, surprises = fresh(SEASONS), np.random.default_rng(seed).normal(size=(14, 24))
    for day, hour in np.ndindex(surprises.shape):
        turn(seasons, day * DAY + hour * HOUR, HOUR, False)
        if day >= 7 and 0 < hour < 23:
            about_now = surprises[day - 7 : day, hour - 1 : hour + 2]
            third = [max(np.sort((sign * about_now).max(axis=1))[-3], 0) for sign in (1, -1)]
            assert list(seasons.routine) == third
        note(seasons, 1.0, surprises[day, hour])
