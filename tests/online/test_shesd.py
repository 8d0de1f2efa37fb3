import numpy as np
import pandas as pd
import pytest

from stream_anomaly import batch
from stream_anomaly.errors import InputError
from stream_anomaly.online.shesd import SHESD, season_fit

LIMIT = SHESD().limit


@pytest.fixture
def random():
    return np.random.default_rng(0)


def clock(days, step="1h", zone="UTC"):
    start = pd.Timestamp("2026-03-02", tz=zone)
    return pd.date_range(start, start + pd.Timedelta(days=days), freq=step, inclusive="left")


def traffic(random, times):
    """From 200 at night to 1,800 at noon, give or take 10."""
    hours = times.hour + times.minute / 60 + times.second / 3600
    return 1000 - 800 * np.cos(hours.to_numpy() * np.pi / 12) + random.normal(0, 10, len(times))


def flagged(x, times, **parameters):
    return np.flatnonzero(SHESD(**parameters).update(x, times).anomaly).tolist()


@pytest.fixture
def fits(monkeypatch):
    """The windows that were fitted."""
    windows, fit = [], season_fit.fit_season
    monkeypatch.setattr(season_fit, "fit_season", lambda *given: windows.append(given[0]) or fit(*given))
    return windows


def test_each_point_is_judged_by_batch_shesd_on_an_earlier_window(random, fits):
    x = traffic(random, clock(30))
    verdict = SHESD(period=24, window=337).update(x)
    ends = [np.flatnonzero(x == window[-1])[0] + 1 for window in fits]
    assert len(fits[-1]) == 337
    assert np.isnan(verdict.score[: ends[0]]).all()
    for window, end, later in zip(fits, ends, [*ends[1:], len(x)], strict=True):
        np.testing.assert_array_equal(window, x[end - len(window) : end])
        slow = batch.shesd(window, period=24, max_anoms=0.02)
        np.testing.assert_allclose(verdict.expected[end:later], np.resize(slow.center[-24:], later - end))
        reach = LIMIT * (slow.upper - slow.center)[0]
        assert (verdict.upper - verdict.expected)[end:later].min() >= reach
    edge = np.where(x > verdict.expected, verdict.upper, verdict.lower)
    np.testing.assert_allclose(verdict.score, LIMIT * (x - verdict.expected) / (edge - verdict.expected))


def test_series_refit_at_different_points(random, fits):
    for _ in range(12):
        SHESD(period=48).update(random.normal(size=115))
    assert len({len(window) for window in fits}) > 5


@pytest.mark.parametrize(("step", "days"), [("10s", 4), ("1min", 4), ("7min", 6), ("10min", 6), ("1h", 20)])
def test_the_daily_season_is_found_at_any_step(random, step, days):
    times = clock(days, step)
    x = traffic(random, times)
    noon, night = times.searchsorted([times[-1] - pd.Timedelta(hours=hours) for hours in (12, 2)])
    x[noon] -= 300
    x[night] += 300
    assert flagged(x, times) == [noon, night]


def test_daily_points_have_a_weekly_season(random):
    times = clock(140, "1D")
    x = np.where(times.day_of_week < 5, 1000, 300) + random.normal(0, 10, 140)
    x[131] = 1000
    assert times[131].day_name() == "Saturday"
    assert flagged(x, times) == [131]


def test_weekends_are_learnt(random):
    times = clock(42)
    x = traffic(random, times) * np.where(times.day_of_week < 5, 1, 0.4)
    noon = 24 * 38 + 12
    x[noon] *= 0.4
    assert [point for point in flagged(x, times) if point > 24 * 7] == [noon]


@pytest.mark.parametrize("step", ["1h", "2min"])
@pytest.mark.parametrize("hours", [range(24), range(8, 20)])
@pytest.mark.parametrize("days", [[5], [5, 6]])
def test_days_on_which_a_shop_is_closed_are_learnt(random, step, hours, days):
    times = clock(63, step)
    x = traffic(random, times) * (times.hour.isin(hours) & ~times.day_of_week.isin(days))
    x[outage := (times.day_of_year == times[-1].day_of_year - 4) & (times.hour == 12)] = 0
    third_week = times.searchsorted(times[0] + pd.Timedelta(days=21))
    assert [point for point in flagged(x, times) if point > third_week] == np.flatnonzero(outage).tolist()


@pytest.mark.parametrize("days", [1, 9, 16])
def test_one_long_outage_is_no_closure(random, days):
    x = traffic(random, times := clock(60))
    x[24 * 4 : 24 * (4 + days)] = x[24 * 25 : 24 * 26] = 0
    assert set(flagged(x, times)) >= set(range(24 * 25 + 6, 24 * 26))


@pytest.mark.parametrize("period", ["6h", 6, "6"])
@pytest.mark.parametrize("window", [None, "3d", 72])
def test_period_and_window_are_durations_or_points(random, period, window):
    x = np.resize([10, 80, 20, 50, 90, 30], 240) + random.normal(0, 0.5, 240)
    x[200] = 80
    assert flagged(x, clock(10), period=period, window=window) == [200]


def test_the_season_keeps_its_phase_over_gaps_and_repeats(random):
    times = clock(20).delete(range(200, 231))
    times = times[random.random(len(times)) > 0.1]
    times = times.repeat(np.where(np.arange(len(times)) % 17 == 16, 2, 1))
    x = traffic(random, times)
    repeat = np.flatnonzero(times.duplicated())[-1]
    x[repeat] += 300
    assert flagged(x, times) == [repeat]


def test_a_gap_longer_than_the_window(random):
    times = clock(60).delete(range(24 * 10, 24 * 50 + 5))
    x = traffic(random, times)
    x[250] += 300
    assert flagged(x, times) == [250]


@pytest.mark.parametrize("start", ["2026-03-15", "2026-10-11"])
def test_a_clock_change_is_quiet(random, start):
    times = pd.date_range(start, periods=48 * 20, freq="30min", tz="Europe/Berlin")
    verdict = SHESD().update(traffic(random, times), times)
    assert verdict.score[48 * 3 :].max() < LIMIT


def test_jitter_in_the_times_is_quiet(random):
    times = clock(10, "10min")
    x = np.where(times.hour < 12, 100, 900) + random.normal(size=len(times))
    x[1300] += 30
    assert flagged(x, times + pd.to_timedelta(random.normal(0, 5, len(x)), "s")) == [1300]


def test_irregular_events_follow_the_clock(random):
    times = pd.Timestamp("2026-03-02") + pd.to_timedelta(np.sort(random.uniform(0, 14 * 24, 4000)), "h")
    x = traffic(random, times)
    x[3900] += 800
    assert flagged(x, times) == [3900]


def test_a_period_in_points_counts_irregular_events(random):
    times = pd.Timestamp("2026-03-02") + pd.to_timedelta(np.sort(random.uniform(0, 24, 300)), "h")
    x = np.resize([10, 80, 20, 50, 90], 300) + random.normal(0, 0.5, 300)
    x[250] = 80
    assert flagged(x, times, period=5) == [250]


def test_a_new_step_is_learnt_afresh(random):
    times = clock(30, "1D").append(clock(14) + pd.Timedelta(days=30))
    x = traffic(random, times)
    x[-12] -= 300
    assert [point for point in flagged(x, times) if point > 24 * 10] == [len(x) - 12]


@pytest.mark.parametrize("level", [0, 0.3, 5000])
def test_a_constant_series_scores_0(level):
    assert (SHESD().update(np.full(720, level), clock(30)).score[72:] == 0).all()


@pytest.mark.parametrize("at", [20, 45, 70, 100, 400])
@pytest.mark.parametrize("spike", [0.5, 50])
def test_a_spike_among_zeros_has_no_echo(at, spike):
    x = np.zeros(720)
    x[at] = spike
    assert flagged(x, clock(30)) == [at] * (at > 64)


@pytest.mark.parametrize("at", [20, 45, 70, 100])
def test_an_early_spike_has_no_echo(random, at):
    x = traffic(random, times := clock(12))
    x[at] = 1e5
    assert flagged(x, times) == [at] * (at > 64)


def test_small_counts_are_quiet_and_a_burst_fires(random):
    x = random.choice(4, 720, p=[0.7, 0.18, 0.09, 0.03])
    x[600] = 30
    assert flagged(x, clock(30)) == [600]


def test_the_score_of_a_flat_series_follows_the_size_of_the_change():
    x = np.full(720, 5000)
    x[[400, 500, 600]] = 5001, 5100, 6000
    small, medium, large = SHESD().update(x, clock(30)).score[[400, 500, 600]]
    assert small < medium < LIMIT < large


@pytest.mark.parametrize("spike", [1e5, 1e300])
def test_a_huge_spike_hides_no_later_incident(random, spike):
    x = traffic(random, times := clock(10, "10min"))
    x[[1000, 1006, 1400]] += spike, 300, 300
    assert flagged(x, times) == [1000, 1006, 1400]


@pytest.mark.parametrize("minute", range(5))
def test_a_nightly_job_is_quiet_and_hides_nothing(random, minute):
    x = traffic(random, times := clock(8, "1min"))
    x[(times.hour == 3) & (times.minute == minute)] += 2000
    x[-700] += 300
    assert flagged(x, times) == [len(x) - 700]


def test_a_new_level_is_one_incident_and_is_learnt(random):
    x = traffic(random, times := clock(60))
    x[500:] += 500
    verdict = SHESD().update(x, times)
    incident = np.flatnonzero(verdict.anomaly).tolist()
    assert incident == list(range(500, incident[-1] + 1))
    assert incident[-1] < 500 + 48
    np.testing.assert_allclose(verdict.expected[-24:], x[-24:], atol=50)


def test_zero_is_never_the_new_normal_even_at_night(random):
    x = np.maximum(traffic(random, times := clock(60)) - 400, 0)
    x[24 * 10 + 12 : 24 * 50 + 12] = 0
    assert flagged(x, times) == list(range(24 * 10 + 12, 24 * 50 + 12))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"period": 1}, "period: give a duration"),
        ({"period": "0s"}, "period: give a duration"),
        ({"window": 2.5}, "window: .* no duration"),
        ({"period": "1d", "window": "36h"}, "at least two periods"),
        ({"period": 24, "window": 47}, "at least two periods"),
    ],
)
def test_bad_parameters_are_explained(parameters, cause):
    with pytest.raises(InputError, match=cause):
        SHESD.parse(parameters)
