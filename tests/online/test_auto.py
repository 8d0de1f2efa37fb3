"""What `auto` catches and what it lets pass, on generated series."""

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.online.auto import Auto
from tests.helpers import START, at, firing, noise, series
from training.clean import CLEAN

DAY = 1440
STEPS = {"10s": 8640, "1min": DAY, "10min": 144, "1h": 24}  # points a day


def detect(values, step="1min", **settings):
    return sa.detect(series(values, step), time="time", value="value", detector=Auto(**settings))


def fired(values, step="1min", **settings):
    """The positions at which incidents begin."""
    return positions(firing(detect(values, step, **settings)), step)


def positions(alerts, step="1min"):
    return [(time - START) // pd.Timedelta(step) for time in alerts.time]


def resolved(result):
    return result.alerts[result.alerts.status == "resolved"]


def rhythm(days, a_day=DAY):
    """From 0.4 at 02:00 to 1.6 at 14:00."""
    return 1 - 0.6 * np.cos(2 * np.pi * (np.arange(days * a_day) / a_day - 2 / 24))


def traffic(days, a_day=DAY, seed=0):
    return 1000 * rhythm(days, a_day) + noise(days * a_day, 0, 20, seed)


MONTH = np.arange(30 * DAY)
HOUR_OF_DAY = MONTH % DAY / 60


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("change", [400, -400, None], ids=["spike", "dip", "zero"])
def test_a_brief_incident_fires_at_once_at_any_step(step, change):
    values = traffic(10, STEPS[step])
    start = int(8.3 * STEPS[step])
    values[start : start + 3] = values[start : start + 3] + change if change else 0
    result = detect(values, step)
    began, ended = positions(result.alerts, step)
    assert (began, ended) == (start, start + 7)
    assert result.alerts.direction.iloc[0] == ("up" if change == 400 else "down")


@pytest.mark.parametrize("age", [100, 300, 1000])
def test_it_is_useful_from_a_hundred_points_on(age):
    values = noise(age + 20)
    values[age] += 10
    assert fired(values) == [age]


@pytest.mark.parametrize("step", ["1min", "5min", "1h"])
@pytest.mark.parametrize("age", [100, 400, 3000])
def test_a_plain_spike_in_steady_counts_fires_at_any_age(step, age):
    random, times = np.random.default_rng(age), pd.date_range(START, periods=age + 1, freq=step)
    for level in (20, 60, 1000):
        for sigmas in (14, 25, 80):
            values = np.append(random.poisson(level, age), round(level + sigmas * level**0.5))
            assert Auto().update(values, times).anomaly[-1], (level, sigmas)


@pytest.mark.parametrize("step", ["1min", "10min", "1h"])
@pytest.mark.parametrize(
    "shift", [lambda x: x + 120, lambda x: x * 0.6, lambda x: x * 3], ids=["+", "less", "more"]
)
def test_a_lasting_level_is_one_incident_that_ends_once_learnt(step, shift):
    a_day = STEPS[step]
    values, start = traffic(40, a_day), int(15.5 * a_day)
    values[start:] = shift(values[start:])
    result = detect(values, step)
    assert len(result.alerts) == 2
    begin, end = positions(result.alerts, step)
    assert start <= begin <= start + 15 and end <= start + 2 * a_day


def test_a_small_level_shift_is_caught_on_the_first_day():
    values = noise(1200)
    values[800:] += 5
    (position,) = fired(values)
    assert 800 <= position < 815


@pytest.mark.parametrize("step", ["1min", "10min", "1h"])
def test_a_missing_daily_peak_is_one_incident(step):
    a_day = STEPS[step]
    shape = rhythm(20, a_day)
    shape[16 * a_day : 17 * a_day] = shape[16 * a_day : 17 * a_day].clip(max=1)
    (alert,) = firing(detect(1000 * shape + noise(len(shape), 0, 20), step)).itertuples()
    assert alert.direction == "down" and at(16 * 24 + 8, "1h") <= alert.time <= at(16 * 24 + 11, "1h")


@pytest.mark.parametrize("factor", [4, 0.05])
def test_a_change_of_variance_fires_and_is_soon_learnt(factor):
    values = noise(12 * DAY, 0)
    values[8 * DAY :] *= factor
    positions = fired(100 + values)
    assert 1 <= len(positions) <= 1 + 2 * (factor > 1)  # its first large points may pass for lone spikes
    assert all(8 * DAY <= position < 8 * DAY + 60 for position in positions)


@pytest.mark.parametrize("first", [2, 9, 12], ids=["early", "later", "on a saturday"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_repeat_of_last_weeks_outage_fires_like_the_first(first, share):
    values, starts = traffic(21), [first * DAY + 800, (first + 7) * DAY + 800]
    for start in starts:
        values[start : start + 90] *= share
    assert positions(detect(values).alerts) == [starts[0], starts[0] + 94, starts[1], starts[1] + 94]


def test_an_incident_leaves_the_forecast_and_the_band_as_they_were():
    values = traffic(12)
    clean = detect(values).scores
    values[9 * DAY + 600 : 9 * DAY + 720] *= 3
    after = slice(9 * DAY + 780, None)
    hurt = detect(values).scores
    assert (hurt.expected - clean.expected)[after].abs().quantile(0.99) < 30
    assert ((hurt.upper - hurt.lower) / (clean.upper - clean.lower))[after].median() < 1.2


@pytest.mark.parametrize("days", [0.02, 2, 25])
def test_zero_is_never_the_new_normal(days):
    values, start, end = traffic(45).round(), 10 * DAY + 700, int((10 + days) * DAY) + 700
    values[start:end] = 0
    result = detect(values)
    assert result.scores.anomaly[start:end].all()
    assert positions(result.alerts) == [start, end + 4]
    assert result.alerts.severity.iloc[0] == "critical"


@pytest.mark.parametrize("night", [0.5, 150])
def test_an_outage_that_begins_in_a_quiet_night_stays_firing(night):
    counts = np.random.default_rng(0).poisson(night + 1500 * (rhythm(20) - 0.4))
    counts[10 * DAY + 120 :] = 0
    result = detect(counts)
    assert len(result.alerts[result.alerts.time > at(2 * DAY)]) == 1
    assert result.scores.anomaly[10 * DAY + 300 :].all()


def test_zeros_are_an_outage_even_where_noise_is_as_large_as_the_level():
    values = np.random.default_rng(0).lognormal(4, 0.8, 3 * DAY)
    values[4000:4030] = 0
    assert positions(detect(values).alerts)[-2:] == [pytest.approx(4001, abs=1), 4034]


@pytest.mark.parametrize("step", ["1min", "1h"])
def test_a_shop_that_closes_is_no_outage_but_one_that_fails_to_open_is(step):
    hours = np.arange(35 * STEPS[step]) * 24 / STEPS[step]
    is_open = (hours % 24 >= 9) & (hours % 24 < 18) & (hours // 24 % 7 != 5) & (hours // 24 != 30)
    alerts = firing(detect(np.random.default_rng(0).poisson(200 * is_open), step))
    (time,) = alerts.time[alerts.time > at(7, "1D")]
    assert at(30 * 24 + 9, "1h") <= time <= at(30 * 24 + 10, "1h")


@pytest.mark.parametrize("minutes", [1, 10, 60])
def test_a_nightly_job_is_quiet_after_a_few_nights_but_not_by_day(minutes):
    values = noise(len(MONTH), 100, 3) + 300 * ((HOUR_OF_DAY >= 2) & (2 + minutes / 60 > HOUR_OF_DAY))
    values[25 * DAY + 800] += 300
    assert [position for position in fired(values) if position > 3 * DAY] == [25 * DAY + 800]


@pytest.mark.parametrize("start", ["2026-03-10", "2026-10-06"])
@pytest.mark.parametrize("step", ["5min", "1h"])
def test_a_clock_change_is_no_alert(start, step):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta("28D"), freq=step, tz="Europe/Berlin")
    values = np.where((times.hour >= 8) & (times.hour < 18), 1000, 200) + noise(len(times), 0, 10)
    frame = pd.DataFrame({"time": times, "value": values})
    alerts = firing(sa.detect(frame, time="time", value="value", detector="auto", timezone="Europe/Berlin"))
    assert not (alerts.time > times[0] + pd.Timedelta("7D")).any()


def test_gaps_empty_values_and_repeated_times_keep_the_season_in_phase():
    frame = series(traffic(14, 144), "10min")
    frame.loc[np.random.default_rng(0).choice(1500, 100), "value"] = np.nan
    frame.loc[1900, "value"] += 400
    frame = pd.concat([frame.drop(range(1200, 1270)), frame.iloc[1400:1420]])
    assert positions(firing(sa.detect(frame, time="time", value="value", detector="auto")), "10min") == [1900]


def test_a_silence_of_ten_days_leaves_the_seasons():
    frame = series(traffic(30, 144), "10min").drop(range(1400, 2900))
    assert firing(sa.detect(frame, time="time", value="value", detector="auto")).empty


def test_daily_data_learns_weekends_and_a_yearly_dip():
    days = pd.date_range("2020-02-01", "2024-03-01", tz="UTC")
    holidays = (days.month == 12) & (days.day >= 24) & (days.day <= 26)
    values = (
        1000 * np.where(days.day_of_week >= 5, 0.7, 1) * np.where(holidays | (days == "2023-06-14"), 0.4, 1)
    )
    frame = pd.DataFrame({"time": days, "value": values + noise(len(days), 0, 15)})
    alerts = firing(sa.detect(frame, time="time", value="value", detector="auto"))
    assert [f"{time:%F}" for time in alerts.time if time.year > 2020] == ["2023-06-14"]


@pytest.mark.parametrize("level", [0, 5000, -0.1])
def test_a_constant_series_is_quiet(level):
    scores = detect(np.full(3 * DAY, level)).scores.iloc[100:]
    assert (scores.score < 0.3).all() and np.allclose(scores.expected, level)


def test_a_smooth_curve_without_noise_is_quiet():
    assert fired(1000 * rhythm(20)) == []


@pytest.mark.parametrize("size", [50, 0.37])
def test_a_spike_among_zeros_has_no_echo_and_its_repeat_fires(size):
    values = np.zeros(20 * DAY)
    values[[2000, 15000]] = size
    assert fired(values) == [2000, 15000]


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_of_rare_events_is_judged_as_their_count(seed):
    events = np.random.default_rng(seed).poisson(0.02, 3 * DAY)
    events[4000] = 12
    assert fired(events / 270)[-1:] == fired(events)[-1:] == [4000] and len(fired(events / 270)) <= 2


def test_a_forecast_that_has_faded_to_nothing_is_worded_as_0():
    values = np.zeros(2 * DAY)
    values[[30, 2000]] = 0.001, 0.37
    assert firing(detect(values)).message.tolist() == ["value rose to 0.37; about 0 is usual"]


@pytest.mark.parametrize("zeros", [500, 5000])
def test_a_first_burst_of_errors_fires(zeros):
    assert fired(np.r_[np.zeros(zeros), 11, np.zeros(20)]) == [zeros]


def test_a_burst_among_small_counts_fires():
    values = np.random.default_rng(0).choice(4, 5 * DAY, p=[0.85, 0.1, 0.04, 0.01])
    values[5000] = 30
    assert fired(values) == [5000]


def test_the_score_follows_the_size_of_a_change_after_a_constant_run():
    scores = [Auto().update([5000] * 3000 + [value]).score[-1] for value in (5001, 5500, 9000)]
    assert scores[0] < 1 < scores[1] < scores[2]


@pytest.mark.parametrize("start", [300, 5000])
def test_a_smaller_incident_fires_an_hour_after_a_huge_spike(start):
    values = noise(6000, 100, 3)
    values[start], values[start + 60] = 10_000, 160
    assert fired(values) == [start, start + 60]


@pytest.mark.parametrize("seed", range(6))
def test_the_way_back_from_a_spike_in_a_smooth_series_is_no_incident(seed):
    values = noise(3 * DAY, 2, 0.2, seed)
    values[-60:-56] += [18, 20, 6, 2]
    anomalous = Auto().update(np.convolve(values, np.ones(5) / 5, "valid")).anomaly
    assert anomalous[-60:-53].all() and not anomalous[-52:].any()


def test_the_band_keeps_up_with_a_steady_climb():
    values = noise(20 * DAY, 100, 2) + np.arange(20 * DAY) / 20
    values[-200:] -= 8
    assert [position - len(values) + 200 < 30 for position in fired(values) if position > 3 * DAY] == [True]
    assert fired(values)[-1] >= len(values) - 200


def test_with_each_only_rows_that_are_odd_themselves_fire():
    values = noise(3000, 100, 5)
    values[2000:2300] += 12  # plain for the series, but most rows of it are ordinary
    values[2600] = 160
    alerts = firing(sa.detect(series(values), each=True))
    assert 160 in alerts.value.tolist() and (alerts.value > 112).all()


def test_a_value_that_hovers_at_the_edge_is_one_incident():
    values = noise(6000)
    values[5000:5200] += detect(values).scores.upper[5000] - 100
    assert len(fired(values)) == 1


def test_sensitivity_gives_more_alerts():
    spiked = [np.append(noise(5000), 100 + sigmas) for sigmas in np.arange(4, 12, 0.25)]
    counts = [
        sum(Auto(sensitivity=own).update(values).anomaly[-1] for values in spiked) for own in (0.3, 1, 2.5)
    ]
    assert counts[0] < counts[1] < counts[2]


def test_a_point_is_outside_its_band_just_when_it_is_anomalous():
    values = np.random.default_rng(0).poisson(30 * rhythm(12)).astype(float)
    values[9000], values[12000:12200], values[15000:15020] = 200, values[12000:12200] + 25, 0
    scores = detect(values).scores.dropna()
    assert scores.anomaly.sum() > 50 and (scores.lower >= 0).all()
    assert (scores.anomaly == ((scores.value < scores.lower) | (scores.value > scores.upper))).all()


def test_an_alert_says_what_was_usual_at_that_time():
    values = traffic(10)
    values[9 * DAY + 845] = 400
    (alert,) = firing(detect(values)).itertuples()
    assert alert.expected == pytest.approx(1600, abs=30)
    assert "fell to 400" in alert.message and "usual on a Wednesday at 14:05" in alert.message


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_makes_no_difference(unit):
    values = traffic(5)
    values[6000] += 400
    assert fired(values * unit) == fired(values) == [6000]


def test_the_largest_numbers_leave_no_harm():
    values = noise(20_000)
    values[[1000, 1001, 19_000]] = np.finfo(float).max, np.finfo(float).min, 130
    verdict = Auto().update(values)
    assert np.isfinite(verdict.score[100:]).all() and verdict.anomaly[[1000, 19_000]].all()


def test_a_series_takes_under_48_kb():
    assert sum(array.nbytes for array in Auto().allocate(1, 1).values()) < 47_500


@pytest.mark.parametrize(("usual", "odd"), [(0, 1), (1, 0)], ids=["error rate", "up"])
def test_a_flag_that_flips_fires_each_time_but_a_stray_one_does_not(usual, odd):
    values = np.full(1500, usual)
    values[[300, *range(500, 550), *range(1200, 1210)]] = odd
    alerts = sa.detect(series(values), detector="auto").alerts
    assert [time.hour * 60 + time.minute for time in alerts.time] == pytest.approx(
        [502, 554, 1203, 1214], abs=2
    )


@pytest.mark.parametrize("kind", ["a sawtooth", "a worker"])
def test_leaps_within_the_usual_range_become_a_habit_but_not_those_beyond_it(kind):
    values = CLEAN[kind](np.random.default_rng(0))
    values[35_000:35_005], values[40_000:40_020] = 2 * values.max(), 0
    assert [position for position in fired(values) if position > 7 * DAY] == [
        35_000,
        pytest.approx(40_001, abs=1),
    ]


def test_the_same_dip_within_a_seasons_range_fires_every_time():
    values, starts = traffic(14), [day * DAY + 600 + 47 * day for day in range(7, 14)]
    for start in starts:
        values[start : start + 20] *= 0.5
    assert fired(values) == starts


def test_the_rhythm_is_still_known_after_a_month_without_points():
    frame = series(traffic(45), "1min")
    frame = frame[(frame.index < 14 * DAY + 120) | (frame.index >= 44 * DAY + 840)]  # from a trough to a peak
    result = sa.detect(frame, time="time", value="value", expire="100d")
    assert firing(result).query("kind == 'anomaly'").empty


def with_quiet_nights(days):
    """A ninth of the noon peak, which is well within that peak's noise."""
    hours = np.arange(days * DAY) / 60 % 24
    usual = 100 + 800 * np.exp(-(((hours - 12) / 3.5) ** 2)) + 650 * np.exp(-(((hours - 20) / 2.2) ** 2))
    random = np.random.default_rng(0)
    return random.poisson(usual * np.exp(random.normal(0, 0.05, len(usual)))).astype(float)


def alerts_from(values, start):
    return [alert for alert in detect(values).alerts.itertuples() if alert.time >= at(start)]


@pytest.mark.parametrize(("day", "share"), [(2, 0), (20, 0), (20, 0.3)])
def test_an_outage_in_the_quiet_hours_fires_and_lasts(day, share):
    values, start = with_quiet_nights(21), day * DAY + 60
    values[start : start + 60] = (values[start : start + 60] * share).round()
    first, last = alerts_from(values, start)
    assert first.time <= at(start + 5) and 80 < first.expected < 120
    assert (last.time, last.reason) == (at(start + 64), "recovered")


@pytest.mark.parametrize("hour", [1, 10, 22])
def test_a_lasting_loss_of_most_traffic_is_one_incident_and_no_recovery(hour):
    values, start = with_quiet_nights(24), 20 * DAY + hour * 60
    values[start:] = (values[start:] * 0.05).round()
    _, last = alerts_from(values, start)
    assert last.reason == "new_normal" and last.time >= at(start + 360)


@pytest.mark.parametrize("seed", range(6))
def test_a_fall_by_most_for_an_hour_fires_among_few_events(seed):
    weekend = np.where(np.arange(24 * DAY) // DAY % 7 >= 5, 0.7, 1)
    rate, start = 6 * rhythm(24) * weekend, (18 + seed) * DAY + 780
    rate[start : start + 60] *= 0.4
    assert [start <= own < start + 60 for own in fired(np.random.default_rng(seed).poisson(rate))][-1:] == [
        True
    ]


def test_a_morning_that_fails_to_come_fires_in_the_first_week():
    hour = np.arange(DAY) / 60
    office = 100 + 500 * np.sin((hour - 7) / 12 * np.pi).clip(0)
    caught = [
        fired(np.random.default_rng(seed).poisson(np.r_[np.tile(office, days), np.full(DAY // 2, 100)]))[-1:]
        > [days * DAY]
        for days in (4, 5, 6)
        for seed in range(4)
    ]
    assert all(caught)


def test_a_slide_over_three_days_fires():
    values = with_quiet_nights(24)
    values[21 * DAY :] = (values[21 * DAY :] * np.linspace(1, 0.3, 3 * DAY)).round()
    alerts = firing(detect(values))
    assert set(alerts[alerts.time > at(21 * DAY)].direction) == {"down"}


@pytest.mark.parametrize("seed", range(4))
def test_a_rate_that_sinks_by_a_quarter_over_three_days_fires(seed):
    views = np.random.default_rng(seed).poisson(2000 * rhythm(24, 96))
    rate = 0.16 * np.interp(np.arange(len(views)), [21 * 96, 24 * 96], [1, 0.75])
    frame = series(np.random.default_rng(seed).binomial(views, rate), "15min").assign(views=views)
    alerts = firing(sa.detect(frame, value="value", per="views", agg="ratio", every="15m"))
    assert [21 * 96 < position < 23.5 * 96 for position in positions(alerts, "15min")] == [True]


def test_an_outage_of_a_small_site_fires_though_its_zeros_are_common():
    values, start = (
        np.random.default_rng(0).poisson(with_quiet_nights(21) / 200).astype(float),
        20 * DAY + 960,
    )
    assert (values == 0).mean() > 0.2
    values[start : start + 60] = 0
    (position,) = [position for position in fired(values) if position > start - 5 * DAY]
    assert start < position < start + 30


def test_a_series_of_20_points_keeps_out_of_its_history():
    for step in ("1min", "15min", "1h", "1D"):
        detector = Auto()
        detector.update(series(noise(20), step, START + pd.Timedelta("23h50min")).set_index("time").value)
        state = detector._series.state(1)
        assert state["recent"].nbytes < 4600 and not state["history"].view(np.uint8).any()


def test_daily_data_is_useful_within_three_weeks():
    values = np.random.default_rng(0).poisson(np.resize([2000] * 5 + [1200] * 2, 21)).astype(float)
    values[18] *= 0.5
    assert fired(values, "1D") == [18]


@pytest.mark.parametrize("step", ["1h", "1D"])
@pytest.mark.parametrize("day", ["is_month_start", "is_month_end"])
def test_the_turn_of_a_month_is_quiet_after_a_few_months_but_the_same_peak_within_one_fires(step, day):
    times = pd.date_range("2025-01-06", "2025-10-20", freq=step, tz="UTC")
    peaks = getattr(times, day) | (times.normalize() == "2025-10-14")
    values = (
        noise(len(times), 1000, 20) * np.where(peaks, 2, 1) * (1 + 0.5 * np.sin(times.hour / 24 * 2 * np.pi))
    )
    alerts = firing(sa.detect(pd.DataFrame({"time": times, "value": values})))
    assert [f"{time:%F}" for time in alerts.time if time.month > 4] == ["2025-10-14"]


def test_the_same_failure_rate_fires_among_many_events_but_not_among_few():
    random = np.random.default_rng(0)
    times = pd.date_range(START, periods=20 * 144, freq="10min")
    events = np.where((times.hour >= 8) & (times.hour < 18), 200, 4)
    failures = random.binomial(events, 0.02)
    failures[[15 * 144 + 18, 17 * 144 + 72]] = 1, 50
    within = np.arange(events.sum()) - np.repeat(np.cumsum(events) - events, events)
    frame = pd.DataFrame({"time": times.repeat(events), "failed": (within < failures.repeat(events)) * 1})
    alerts = firing(sa.detect(frame, value="failed", every="10m", agg="mean"))
    assert positions(alerts, "10min") == [17 * 144 + 72]


@pytest.mark.parametrize("value", [500, 0])
def test_a_large_departure_in_the_learning_period_is_noted(value):
    values = noise(300)
    assert detect(values).notes == []
    values[30:33] = value
    with pytest.warns(UserWarning, match=f"learning period of 1 series.*was {value} at 2026-03-02T00:30"):
        assert detect(values).alerts.empty


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"new_normal_after": "soon"}, "no duration"),
        ({"new_normal_after": "0s"}, "greater than 0"),
        ({"new_normal_after": "1d", "detector": "shesd"}, "needs the detector auto"),
    ],
)
def test_a_bad_new_normal_after_is_refused(options, words):
    with pytest.raises(sa.InputError, match=words):
        sa.detect(series(noise(100)), **options)


@pytest.mark.parametrize("level", [-2, 0, 2])
@pytest.mark.parametrize("step", ["1min", "1h", "1D"])
def test_a_series_that_crosses_zero_is_judged_by_its_noise_and_not_by_its_level(step, level):
    size = {"1min": 14 * DAY, "1h": 1500, "1D": 400}[step]
    values, up, down = noise(size, level, 1, 3), size // 2, size - 10
    values[up], values[down] = level + 9, level - 9
    assert fired(values, step) == [up, down]
