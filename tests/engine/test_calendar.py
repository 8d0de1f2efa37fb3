import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.calendar import Calendar, SpecialDays
from stream_anomaly.errors import InputError
from tests.helpers import START, firing, random_cuts, run_engine, series

DAY = 17  # a Thursday
CALENDAR = {"events": [{"name": "sale", "start": "2026-03-19", "end": "2026-03-20"}]}
TOTALS = {"every": "5m", "agg": "sum", "value": "value"}
Z = {"type": "robust-z", "threshold": 4}


def hour(hours, day=DAY):
    return START + pd.Timedelta(days=day, hours=hours)


def traffic(*changes, days=DAY + 9, step="5min", seed=0, peak=1000):
    """Counts with a daily rhythm. Each change is a factor between two hours of the special day."""
    times = pd.date_range(START, hour(0, days), freq=step, inclusive="left")
    rate = peak * (0.6 - 0.4 * np.cos((times.hour + times.minute / 60 - 3).to_numpy() / 12 * np.pi))
    for start, end, factor in changes:
        rate = np.where((times >= hour(start)) & (times < hour(end)), rate * factor, rate)
    return series(np.random.default_rng(seed).poisson(rate), step)


def pages(frame, calendar=CALENDAR, **options):
    alerts = firing(sa.detect(frame, calendar=calendar, **options))
    return alerts[alerts.time.between(hour(-6), hour(48))]


def special_dates(start, end, zone="Europe/Berlin", **calendar):
    times = pd.date_range(start, end, freq="1h", tz=zone, unit="ns")
    special = times[SpecialDays(Calendar.parse(calendar), zone).during(times.asi8)]
    return special.strftime("%m-%d").value_counts().to_dict()


def test_holidays_are_whole_days_of_the_zone_and_subdivisions_add_theirs():
    assert special_dates("2025-12-27", "2026-01-10", holidays="DE") == {"01-01": 24}
    assert special_dates("2025-12-27", "2026-01-10", holidays=["de-by"]) == {"01-01": 24, "01-06": 24}
    assert special_dates("2026-05-16", "2026-05-19", holidays=[False]) == {"05-17": 24}  # NO, in YAML


def test_an_event_ends_before_its_end_or_else_at_midnight():
    events = [
        {"start": "2026-03-29"},
        {"start": "2026-04-02", "end": "2026-04-04"},
        {"start": "2026-04-03T20:00", "end": "2026-04-04T02:00"},
        {"start": "2026-04-07", "end": "2026-04-07"},
    ]
    hours = {"03-29": 23, "04-02": 24, "04-03": 24, "04-04": 2, "04-07": 24}
    assert special_dates("2026-03-20", "2026-04-10", events=events) == hours


@pytest.mark.parametrize(
    ("calendar", "words"),
    [
        ({"holidays": ["Germany"]}, "write an ISO 3166 code"),
        ({"holidays": ["DE-BAY"]}, "did you mean 'DE-BY'"),
        ({"events": [{"start": "2026-03-02", "end": "2026-03-01"}]}, "must end after it starts"),
        ({"events": [{"start": "9999-12-31"}]}, "must start before"),
    ],
)
def test_a_wrong_calendar_is_refused(calendar, words):
    with pytest.raises(InputError, match=words):
        sa.Stream(value="value", calendar=calendar)


@pytest.mark.parametrize("level", [0.3, 3])
@pytest.mark.parametrize(
    "detector", ["auto", Z, "shesd", "mahalanobis", {"type": "snapshot", "method": "knn"}]
)
def test_the_level_may_differ_and_a_dip_and_an_outage_still_fire(detector, level):
    frame = traffic((0, 24, level), (12, 13, 0.5), (18, 19, 0), days=DAY + 2)[14 * 288 :]
    alerts = sa.detect(frame, calendar=CALENDAR, detector=detector, **TOTALS).alerts
    alerts = alerts[alerts.started.between(hour(-2), hour(26))]
    assert alerts[["status", "started"]].to_numpy().tolist() == [
        [status, hour(start)] for start in (12, 18) for status in ("firing", "resolved")
    ]
    assert alerts.ended.dropna().tolist() == [hour(13), hour(19)]
    assert alerts.expected.iloc[0] == pytest.approx(880 * level, 0.1)
    assert alerts.message.iloc[0].endswith("allowing for the holiday or event")


@pytest.mark.parametrize("step", ["5min", "1h", "1D"])
def test_only_the_calendar_keeps_the_day_quiet_and_an_outage_fires_at_any_step(step):
    frame = traffic((0, 24, 0.3), step=step, peak=20_000)
    assert len(pages(frame, calendar=None, detector=Z | {"window": 14} if step == "1D" else "auto"))
    assert pages(frame).empty
    assert pages(traffic((0, 24, 0), step=step, peak=20_000)).time.tolist() == [hour(0)]


def test_the_day_does_not_change_what_is_expected_afterwards():
    plain, sale = (
        sa.detect(traffic((0, 24, level), peak=10**6), calendar=CALENDAR).scores for level in (1, 3)
    )
    later = plain.time >= hour(26)
    assert np.allclose(sale.expected[later], plain.expected[later], rtol=0.01)


def test_a_value_leaves_its_band_just_when_it_is_anomalous():
    frame = traffic((0, 24, 2), (9, 11, 0.6), (14, 15, 0), (20, 21, 9), peak=100)
    scores = sa.detect(frame, calendar=CALENDAR, **TOTALS).scores
    day = scores[scores.time.between(hour(-2), hour(25))]
    assert day.anomaly.sum() > 30
    assert (day.anomaly != day.value.between(day.lower, day.upper)).all()


def test_a_total_may_surge_unless_only_rises_are_watched():
    frame = traffic((9, 24, 2.5))
    assert pages(frame, **TOTALS).empty
    assert pages(frame, **TOTALS, direction="up").time.tolist() == [hour(9)]
    assert pages(traffic((9, 10, 8)), **TOTALS).time.tolist() == [hour(9)]


def slide(start, hours, factor):
    """By the same share every five minutes, until the factor is reached."""
    return [(start + step / 12, 24, factor ** (1 / (12 * hours))) for step in range(12 * hours)]


@pytest.mark.parametrize("peak", [100, 10_000])
def test_a_slow_slide_to_near_nothing_fires_until_it_is_over(peak):
    for level in (1, 0.3):
        frame = traffic((0, 24, level), *slide(8, 14, 0.01), peak=peak / level, days=DAY + 2)[10 * 288 :]
        alerts = sa.detect(frame, calendar=CALENDAR, **TOTALS).alerts.query("reason != 'superseded'")
        assert hour(11) < alerts.time.iloc[0] < hour(16)
        assert alerts.ended.dropna().between(hour(24), hour(25)).tolist() == [True]
    assert pages(traffic(*slide(6, 12, 0.35), peak=peak, days=DAY + 2)[10 * 288 :], **TOTALS).empty


@pytest.mark.parametrize(("options", "incidents"), [({}, 0), ({"direction": "up"}, 1), ({"agg": "p95"}, 1)])
def test_only_traffic_may_climb_to_any_height(options, incidents):
    frame = traffic(*slide(4, 18, 8), days=DAY + 1)[10 * 288 :]
    assert len(pages(frame, **TOTALS | options)) == incidents


@pytest.mark.parametrize(("start", "end"), [(-4, 5), (21, 28)])
def test_an_outage_over_the_start_or_the_end_is_one_incident(start, end):
    alerts = sa.detect(traffic((0, 24, 0.4), (start, end, 0)), calendar=CALENDAR, **TOTALS).alerts
    alerts = alerts[alerts.started.between(hour(-6), hour(30))]
    assert alerts.started.tolist() == [hour(start)] * 2
    assert hour(end) <= alerts.ended.iloc[1] <= hour(end + 0.5)


def test_a_shop_may_close_as_usual_or_stay_closed():
    nights = [(24 * day - 4, 24 * day + 8, 0) for day in range(-DAY, 10)]
    assert pages(traffic(*nights, (0, 24, 2)), **TOTALS).empty
    assert pages(traffic(*nights, (0, 24, 0)), **TOTALS).empty
    assert pages(traffic(*nights, (14, 15, 0)), **TOTALS).time.tolist() == [hour(14)]


def test_the_level_of_a_sale_is_no_rise_when_a_shop_opens():
    nights = [(24 * day - 4, 24 * day + 8.15, 0) for day in range(-DAY, 10)]
    frame = traffic(*nights, (0, 24, 3), (14, 15, 0.6))
    assert pages(frame).time.tolist() == pages(frame, **TOTALS).time.tolist() == [hour(14)]


def test_signed_values_may_shift_too():
    frame = traffic((0, 24, 1.5), (15, 16, 0.5)).assign(value=lambda own: own.value - 900)
    assert pages(frame).time.tolist() == [hour(15)]


def test_a_stream_that_starts_within_an_event_is_judged():
    frame = traffic((12, 13, 0))[DAY * 288 :]
    assert pages(frame).time.tolist() == [hour(12)]


@pytest.mark.parametrize("detector", ["auto", {"type": "snapshot", "method": "knn"}])
def test_batches_and_restarts_change_nothing(detector):
    frame = traffic((0, 24, 2), (12, 13, 0.4), (23, 25, 0), days=DAY + 2)[15 * 288 :]
    monitors = [TOTALS | {"detector": detector}]
    alerts, scores = run_engine(monitors, frame, calendar=CALENDAR)
    cut = run_engine(monitors, frame, random_cuts(len(frame), 25, 0), restart=True, calendar=CALENDAR)
    assert len(alerts) >= 4 and cut[0] == alerts
    pd.testing.assert_frame_equal(cut[1], scores, check_exact=True)


def test_adding_a_calendar_keeps_what_was_learnt(tmp_path):
    frame, scores = traffic(days=2), []
    stream = sa.Stream(time="time", value="value")
    stream.feed(frame[:-1])
    stream.save(tmp_path / "saved.npz")
    stream = sa.Stream(time="time", value="value", calendar=CALENDAR, on_scores=scores.append)
    stream.restore(tmp_path / "saved.npz")
    stream.feed(frame[-1:])
    assert scores[0].score.notna().all()


def failures(*changes):
    """2% of 1,000 payments, but for the changes."""
    frame = traffic(*changes, days=DAY + 3, peak=10**9).assign(tried=1000)[12 * 288 :]
    factor = frame.value / traffic(days=DAY + 3, peak=10**9).value[12 * 288 :]
    failed = np.random.default_rng(0).binomial(1000, 0.02 * factor)
    return frame.assign(value=failed, paid=1000 - failed)


RATE = {
    "every": "5m",
    "agg": "ratio",
    "value": "value",
    "per": "tried",
    "calendar": CALENDAR,
    "detector": Z | {"threshold": 6},
}


@pytest.mark.parametrize("options", [{}, {"value": "paid"}, {"agg": "sum", "per": None, "direction": "up"}])
@pytest.mark.parametrize("start", [0, 0.25, 24])
def test_failures_that_jump_as_the_day_begins_or_ends_are_one_incident(options, start):
    alerts = sa.detect(failures((start, start + 3, 8)), **RATE | options).alerts
    assert alerts.started.tolist() == [hour(start)] * 2
    assert (alerts.reason.iloc[1], alerts.ended.iloc[1]) == ("recovered", hour(start + 3))


@pytest.mark.parametrize("end", [5, 24])
def test_a_rate_may_differ_on_the_day_and_return_at_any_time(end):
    assert sa.detect(failures((0, end, 2.4)), **RATE).alerts.empty


def test_a_failure_rate_that_stays_high_is_one_incident_until_it_is_back():
    alerts = sa.detect(failures((0, 12, 10)), **RATE).alerts
    assert (alerts.started.tolist(), alerts.reason.iloc[1]) == ([hour(0)] * 2, "recovered")
    assert hour(12) <= alerts.ended.iloc[1] <= hour(12.25)


@pytest.mark.parametrize("value", ["value", "paid"])
@pytest.mark.parametrize(("factor", "incidents"), [(1, 0), (2, 0), (6, 1)])
def test_a_share_of_few_events_that_jumps_as_the_day_begins(value, factor, incidents):
    frame = failures().assign(tried=60)
    rate = np.where(frame.time.between(hour(0), hour(3)), 0.02 * factor, 0.02)
    failed = np.random.default_rng(0).binomial(60, rate)
    found = pages(frame.assign(value=failed, paid=60 - failed), **RATE | {"value": value})
    assert found.time.between(hour(0), hour(1)).tolist() == [True] * incidents
