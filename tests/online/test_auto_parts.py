"""The parts of `auto` and `novelty`, each beside a slow and obvious twin."""

import numpy as np
import pandas as pd
import pytest

from stream_anomaly.durations import HOUR
from stream_anomaly.online.auto import model
from stream_anomaly.online.auto.features.maxima import MAXIMA, add_block
from stream_anomaly.online.auto.features.table import COLUMNS, SCALES
from stream_anomaly.online.auto.forecast.calendar import first_of
from stream_anomaly.online.novelty.seasons import LONG, SEASONS, SHORT, note, turn, usual
from stream_anomaly.online.seen import SEEN, distance, ends, see

seeds = pytest.mark.parametrize("seed", range(3))


def fresh(layout):
    return np.zeros(1, layout)[0]


@seeds
def test_block_maxima_give_their_90th_percentile(seed):
    maxima, peaks = fresh(MAXIMA), np.random.default_rng(seed).lognormal(1.5, 0.6, 1000)
    high = [add_block(maxima, peak, block, 1.0, float(block)) for block, peak in enumerate(peaks, 1)]
    assert high[-1] == pytest.approx(np.quantile(peaks, 0.9), rel=0.04)


def test_months_begin_when_the_calendar_says():
    months = pd.date_range("1970-01-01", "2200-01-01", freq="MS")
    assert [first_of(month) for month in range(len(months))] == (months - months[0]).days.tolist()


@seeds
def test_the_model_is_monotone_in_each_feature_that_says_so(seed):
    random, weights, scratch = np.random.default_rng(seed), model.shipped()[0], np.zeros(model.SCRATCH, "f4")
    values = (SCALES * random.standard_cauchy((20, len(COLUMNS)))).astype(np.float32)
    for column, effect in enumerate(COLUMNS.values()):
        rows = np.tile(values[0], (len(values), 1))
        rows[:, column] = np.sort(values[:, column])
        odds = [model.log_odds(weights, row, scratch) for row in rows]
        assert (effect * np.diff(odds) > -1e-3).all()


@seeds
def test_the_distance_to_what_was_seen_is_exact_outside_the_narrowest_gaps(seed):
    seen, values = fresh(SEEN), np.random.default_rng(seed).standard_t(2, 1500)
    see(seen, values[0])
    for count, value in enumerate(values[1:], 1):
        earlier = values[:count]
        exact, found = np.abs(earlier - value).min(), distance(seen, value)
        assert ends(seen) == (earlier.min(), earlier.max())
        assert found == exact or (found == 0 and exact <= np.ptp(earlier) / 48)
        see(seen, value)


@seeds
def test_noveltys_seasons_are_medians_over_earlier_days_and_weeks(seed):
    random, seasons, known = np.random.default_rng(seed), fresh(SEASONS), {}
    for hour in np.flatnonzero(random.random(120 * 24) < 0.9) + 480_000:  # long enough to go round the ring
        turn(seasons, hour * HOUR, HOUR)
        days = [known[hour - 24 * back] for back in range(1, 8) if hour - 24 * back in known]
        weeks = [known[hour - 168 * back] for back in range(1, 4) if hour - 168 * back in known]
        if days:
            assert usual(seasons, SHORT) == pytest.approx(np.median(days))
        if len(weeks) >= 2:
            assert usual(seasons, LONG) == pytest.approx(np.median([*weeks, np.median(days)][:3]))
        known[hour] = random.normal()
        note(seasons, known[hour])
