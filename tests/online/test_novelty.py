"""What `novelty` catches and what it lets pass, on generated series."""

import numpy as np
import pytest

import stream_anomaly as sa
from stream_anomaly.online.novelty import Novelty
from tests.helpers import firing, noise, series

COUNT = 6000
PATTERN = np.resize([10.0, 14.5, 12.0, 90.0, 11.0, 13.0, 10.5], COUNT)  # with a routine spike


def odd(values, **settings):
    """Where runs of anomalous points begin."""
    points = np.flatnonzero(Novelty(**settings).update(values).anomaly)
    return points[np.diff(points, prepend=-99) > 5].tolist()


@pytest.mark.parametrize("value", [200, 50, -30], ids=["above", "between", "below"])
def test_a_new_value_is_news_only_the_first_time(value):
    values = PATTERN.copy()
    values[[5005, 5705]] = value
    assert odd(values) == [5005]


def test_routine_spikes_crowding_together_are_news():
    values = PATTERN.copy()
    values[4000:4040:2] = 90
    assert 4000 <= odd(values)[0] < 4020


def test_a_missing_daily_peak_is_news():
    hours = np.arange(20 * 24)
    values = np.where((hours % 24 > 8) & (hours % 24 < 18) & (hours // 24 != 15), 80.0, 20.0)
    alerts = firing(sa.detect(series(values, "1h"), time="time", value="value", detector="novelty"))
    assert f"{alerts.time.iloc[0]:%d %H}" == "17 09" and alerts.direction.iloc[0] == "down"


def test_a_smaller_incident_is_news_an_hour_after_a_huge_spike():
    values = noise(COUNT, 100, 3)
    values[5000], values[5060] = 10_000, 1000
    assert {5000, 5060} <= set(odd(values))


def test_an_old_incident_is_forgotten():
    values = np.resize(PATTERN[:7], 42_000)
    values[[700, 41_300]] = 200
    assert odd(values) == [700, 41_300]


@pytest.mark.parametrize("level", [0, 5000, -0.1])
def test_a_constant_series_is_quiet(level):
    assert (Novelty().update(np.full(COUNT, level)).score[100:] < 1e-6).all()


def test_the_next_whole_number_is_no_news_but_a_burst_is():
    values = np.resize([0, 0, 1, 0, 0, 2, 0], COUNT)
    values[3505], values[5000] = 3, 30
    assert odd(values) == [5000]


def test_the_band_is_the_range_seen_and_never_negative_for_counts():
    verdict = Novelty().update(np.random.default_rng(0).poisson(2, COUNT).clip(max=7))
    assert verdict.lower[-1] == 0 and 7 < verdict.upper[-1] < 10


def test_sensitivity_gives_more_alerts():
    counts = [len(odd(noise(COUNT), sensitivity=sensitivity)) for sensitivity in (0.1, 1, 5)]
    assert counts[0] < counts[1] < counts[2]
