"""A monitor with dimensions raises one incident for one event, and names its slice."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.config import Config
from stream_anomaly.engine.engine import Engine
from tests.helpers import START, at, random_cuts, run_engine, typed

COUNTRIES = {"DE": 0.5, "US": 0.3, "FR": 0.18, "NL": 0.02}
VERSIONS = {"web": 0.5, "ios-1": 0.2, "ios-2": 0.3}
DAY = 96  # buckets
LATE = 8 * DAY + 48
Z = {"type": "robust-z", "window": 200, "threshold": 6}
DIMENSIONS = ["country", "platform", "version"]
VIEWS = {
    "name": "views",
    "every": "15m",
    "agg": "sum",
    "value": "views",
    "dimensions": DIMENSIONS,
    "detector": Z,
}
FAILURES = VIEWS | {"name": "failures", "agg": "ratio", "value": "failed", "per": "views"}


def shop(*changes, buckets=LATE + 60, seed=0, rhythm=False):
    """A row for each bucket and cell. A change is a column, query, first bucket, length and factor."""
    frame = pd.DataFrame(
        product(range(buckets), COUNTRIES, VERSIONS), columns=["bucket", "country", "version"]
    )
    frame["platform"] = frame.version.str[:3]
    views = 2000 * frame.country.map(COUNTRIES) * frame.version.map(VERSIONS)
    if rhythm:
        views *= 1 + 0.8 * np.cos(2 * np.pi * (frame.bucket / DAY + 0.4 * (frame.country == "US")))
    rates = {"views": views, "failed": pd.Series(0.02, frame.index)}
    for column, query, first, length, factor in changes:
        rates[column][
            frame.eval(query or "bucket >= 0") & frame.bucket.between(first, first + length - 1)
        ] *= factor
    random = np.random.default_rng(seed)
    frame["views"] = random.poisson(rates["views"])
    frame["failed"] = random.binomial(frame.views, rates["failed"])
    frame["ok"] = frame.views - frame.failed
    return frame.assign(time=START + frame.pop("bucket") * pd.Timedelta("15min"))


def alerts_of(monitor, frame, **config):
    return run_engine([monitor], frame, **config)[0]


def pages(alerts):
    return [
        (own.direction, [cause["labels"] for cause in own.causes]) for own in alerts if own.status == "firing"
    ]


def bucket_of(time):
    return (pd.Timestamp(time) - START) / pd.Timedelta("15min")


@pytest.mark.parametrize(
    ("query", "factor", "labels"),
    [
        ("country == 'NL'", 0, {"country": "NL"}),
        ("country == 'US'", 8, {"country": "US"}),
        ("country == 'DE'", 0.5, {"country": "DE"}),
        ("platform == 'ios'", 0, {"platform": "ios"}),
        ("version == 'ios-1'", 5, {"version": "ios-1"}),
        ("country == 'FR' and version == 'ios-2'", 0.1, {"country": "FR", "version": "ios-2"}),
    ],
)
def test_one_event_is_one_incident_with_its_cause(query, factor, labels):
    alerts = alerts_of(VIEWS, shop(("views", query, LATE, 12, factor)))
    assert pages(alerts) == [("up" if factor > 1 else "down", [labels])]
    firing, resolved = alerts
    assert (firing.labels, resolved.reason, resolved.causes) == ({}, "recovered", firing.causes)
    assert bucket_of(firing.time) <= LATE + 2
    assert bucket_of(resolved.ended) == LATE + 12
    assert not firing.lower <= firing.value <= firing.upper


def test_the_message_names_the_cause():
    firing = alerts_of(FAILURES, shop(("failed", "country == 'DE' and version == 'ios-2'", LATE, 8, 7)))[0]
    (cause,) = firing.causes
    assert (cause["value"], cause["expected"]) == pytest.approx((0.14, 0.02), rel=0.3)
    assert cause["share"] > 0.8
    assert "% for country=DE, version=ios-2; about " in firing.message
    assert firing.message.endswith("% is usual. The rest is normal.")


def test_a_share_near_one_is_judged_by_its_complement():
    alerts = alerts_of(FAILURES | {"value": "ok"}, shop(("failed", "country == 'FR'", LATE, 8, 5)))
    assert pages(alerts) == [("down", [{"country": "FR"}])]
    assert alerts[0].value == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("monitor", "column", "factor"), [(VIEWS, "views", 0.5), (FAILURES, "failed", 5)])
def test_no_cause_where_all_are_hit_alike(monitor, column, factor):
    assert [causes for _, causes in pages(alerts_of(monitor, shop((column, None, LATE, 10, factor))))] == [[]]


def test_a_second_event_meanwhile_is_a_second_incident():
    frame = shop(("views", "version == 'web'", LATE, 30, 4), ("views", "country == 'NL'", LATE + 10, 10, 0))
    assert [causes for _, causes in pages(alerts_of(VIEWS, frame))] == [
        [{"version": "web"}],
        [{"country": "NL"}],
    ]


def test_an_outage_is_not_hidden_by_a_slice_incident():
    frame = shop(("views", "country == 'NL'", LATE, 30, 0), ("views", None, LATE + 10, 5, 0))
    assert pages(alerts_of(VIEWS, frame)) == [("down", [{"country": "NL"}]), ("down", [])]


def test_a_slice_that_stays_down_after_an_outage_is_an_incident():
    frame = shop(("views", None, LATE, 2, 0), ("views", "country == 'NL'", LATE, 60, 0))
    assert pages(alerts_of(VIEWS, frame)) == [("down", []), ("down", [{"country": "NL"}])]


def test_a_slice_recovers_when_failures_stop_altogether():
    frame = shop(("failed", "country == 'FR'", LATE, 8, 15))
    frame.loc[
        (frame.country != "FR") | ~frame.time.between(at(LATE, "15min"), at(LATE + 7, "15min")), "failed"
    ] = 0
    firing, resolved = alerts_of(FAILURES, frame)
    assert (firing.causes[0]["labels"], resolved.reason) == ({"country": "FR"}, "recovered")
    assert bucket_of(resolved.ended) == LATE + 8


def test_slices_that_fail_together_are_one_incident():
    ((_, causes),) = pages(alerts_of(FAILURES, shop(("failed", "country in ('FR', 'NL')", LATE, 10, 20))))
    assert causes == [{"country": "FR"}, {"country": "NL"}]


@pytest.mark.parametrize("seed", range(3))
def test_other_time_zones_are_no_incident(seed):
    assert not any(own.causes for own in alerts_of(VIEWS, shop(seed=seed, rhythm=True)))


def test_a_holiday_in_one_country_is_no_incident_but_an_outage_on_it_is():
    holiday, calendar = (
        ("views", "country == 'FR'", 8 * DAY, DAY, 0.55),
        {"events": [{"start": "2026-03-10"}]},
    )
    assert pages(alerts_of(VIEWS, frame := shop(holiday, buckets=10 * DAY)))
    assert not any(own.causes for own in alerts_of(VIEWS, frame, calendar=calendar))
    for factor in (0, 0.4):
        frame = shop(holiday, ("views", "country == 'FR'", LATE + 8, 8, factor), buckets=10 * DAY)
        assert pages(alerts_of(VIEWS, frame, calendar=calendar)) == [("down", [{"country": "FR"}])]


def test_a_lasting_change_becomes_the_new_normal():
    alerts = alerts_of(VIEWS, shop(("views", "country == 'NL'", LATE, 10**6, 3), buckets=LATE + 4 * DAY))
    assert [own.reason for own in alerts] == [None, "new_normal"]


@pytest.mark.parametrize("rules", [{"direction": "up"}, {"min_deviation": 100}, {"fire_after": 20}])
def test_the_alert_rules_hold_for_slices(rules):
    assert alerts_of(VIEWS | {"alert": rules}, shop(("views", "country == 'NL'", LATE, 12, 0))) == []


def test_a_broken_limit_names_the_cause():
    frame = shop(("failed", "country == 'DE'", LATE, 8, 20))
    alerts = alerts_of(FAILURES | {"alert": {"above": 0.1}}, frame)
    assert pages(alerts) == [("up", [{"country": "DE"}])]
    assert "above its limit" in alerts[0].message


def requests(count=60_000, minutes=300, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(np.sort(random.uniform(0, minutes, count)), "min"),
            "zone": random.choice(["a", "b", "c"], count),
            "user": random.integers(10**6, size=count).astype(str),
            "ms": random.lognormal(5, 0.4, count),
        }
    )


@pytest.mark.parametrize("agg", ["p95", "median", "mean", "sum"])
def test_a_slow_slice(agg):
    frame = requests()
    frame.loc[(frame.zone == "b") & frame.time.between(at(240), at(260)), "ms"] *= 4
    monitor = {"every": "1m", "agg": agg, "value": "ms", "dimensions": "zone", "detector": Z}
    assert pages(alerts_of(monitor, frame)) == [("up", [{"zone": "b"}])]


def test_distinct_users_of_a_slice():
    frame = requests().query("not (zone == 'c' and time >= @at(240) and time < @at(260))")
    found = sa.detect(frame, every="1m", agg="distinct", value="user", dimensions="zone", detector=Z).alerts
    assert [own[0]["labels"] for own in found.causes] == [{"zone": "c"}] * 2


def test_many_values_are_pooled_and_a_newcomer_that_floods_is_named():
    frame = requests(120_000)
    flood = frame[frame.time.between(at(240), at(250))].assign(user="bot")
    frame = pd.concat([frame, flood]).sort_values("time", kind="stable")
    monitor = {"every": "1m", "agg": "count", "dimensions": ["zone", "user"], "detector": Z}
    engine, alerts, rows = Engine(Config.parse({"monitors": [monitor]})), [], typed(frame)
    for start in range(0, len(rows), 5000):
        part = rows.slice(start, 5000)
        alerts += engine.feed(part, part["time"][-1].as_py())
    assert pages(alerts) == [("up", [{"user": "bot"}])]
    assert sum(own.nbytes for name, own in engine.save().items() if "/slices/" in name) < 1_500_000


@pytest.mark.parametrize("agg", ["count", "mean", "p90"])
def test_batches_and_restarts_change_nothing(agg):
    frame = requests(20_000, 150).assign(host=lambda own: np.where(own.index % 2, "x", "y"))
    odd = (frame.zone == "b") & frame.time.between(at(100), at(120))
    frame.loc[odd, "ms"] *= 5
    frame = pd.concat([frame, *[frame[odd]] * 3]).sort_values("time", kind="stable")
    monitor = {
        "key": "host",
        "every": "1m",
        "agg": agg,
        "value": "ms",
        "dimensions": ["zone", "user"],
        "detector": Z,
    }
    whole = alerts_of(monitor, frame)
    assert any(own.causes for own in whole)
    assert run_engine([monitor], frame, random_cuts(len(frame), 25, 0), restart=True)[0] == whole


def stopped_in_an_incident():
    rows = typed(shop(("views", "country == 'NL'", LATE, 12, 0)))
    engine = Engine(Config.parse({"monitors": [VIEWS]}))
    engine.feed(rows.slice(0, LATE * 12), at(LATE, "15min").value)
    before = engine.save()
    (alert,) = engine.feed(rows.slice(LATE * 12, 72), at(LATE + 6, "15min").value)
    return before, engine.save(), alert, rows


def test_other_dimensions_keep_what_the_total_has_learnt():
    _, saved, alert, _ = stopped_in_an_incident()
    for dimensions in ([], ["country"]):
        engine = Engine(Config.parse({"monitors": [VIEWS | {"dimensions": dimensions}]}))
        (closed,) = engine.restore(saved)
        assert (closed.incident, closed.reason) == (alert.incident, "expired")
        assert (engine.firing(), engine.summaries()[0].series, engine.summaries()[0].learning) == ([], 1, 0)


def test_an_incident_that_only_the_sinks_know_is_taken_over():
    before, _, alert, rows = stopped_in_an_incident()
    engine = Engine(Config.parse({"monitors": [VIEWS]}))
    assert engine.restore(before) + engine.reconcile(lambda _: [alert], lambda _: False) == []
    (resolved,) = engine.feed(rows.slice(LATE * 12), rows["time"][-1].as_py())
    assert (resolved.incident, resolved.reason) == (alert.incident, "recovered")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"every": None, "agg": None}, "need `every`"),
        ({"counter": True}, "can't go with"),
        ({"key": "country"}, "both a key and a dimension"),
        ({"detector": "mahalanobis"}, "single values"),
        ({"dimensions": list("abcdefghi")}, "at most 8"),
    ],
)
def test_what_cannot_go_with_dimensions(change, message):
    with pytest.raises(sa.InputError, match=message):
        Config.parse({"monitors": [VIEWS | change]})


def test_a_nightly_job_is_known_after_two_nights_unless_it_grows():
    nights = [("views", "country == 'NL'", day * DAY + 12, 2, 10 if day < 8 else 60) for day in range(3, 9)]
    alerts = [own for own in alerts_of(VIEWS, shop(*nights)) if own.status == "firing"]
    assert [bucket_of(own.time) // DAY for own in alerts] == [3, 4, 8]


def test_a_ratio_whose_denominator_is_low_by_chance_is_no_incident():
    frame = shop()
    cell = (frame.time == at(LATE, "15min")) & (frame.country == "NL") & (frame.version == "web")
    frame.loc[cell, ["views", "failed"]] = 1, 8
    assert alerts_of(FAILURES, frame) == []


def test_a_failure_that_spreads_to_all_is_superseded_and_not_recovered():
    changes = ("failed", "country == 'FR'", LATE, 40, 8), ("failed", "country != 'FR'", LATE + 10, 30, 8)
    alerts = alerts_of(FAILURES, shop(*changes))
    assert pages(alerts) == [("up", [{"country": "FR"}]), ("up", [])]
    assert [own.reason for own in alerts if own.causes] == [None, "superseded"]


def test_a_total_that_returns_just_after_it_was_adopted_has_recovered():
    changes = ("failed", "country == 'DE'", LATE, 40, 8), ("failed", "country != 'DE'", LATE + 10, 30, 8)
    alerts = alerts_of(FAILURES | {"detector": "auto"}, shop(*changes))
    assert [own.reason for own in alerts] == [None, None, "superseded", "recovered"]
    assert all("%" in own.message for own in alerts if own.reason != "superseded")


@pytest.mark.parametrize(
    "options", [{"agg": "sum", "per": None}, {"agg": "sum", "per": None, "alert": {"above": 9}}]
)
@pytest.mark.parametrize("labels", [{"country": "FR"}, {"country": "FR", "platform": "web"}, {}])
def test_a_first_burst_has_its_cause(options, labels):
    frame = shop(("failed", None, 0, LATE, 0), buckets=LATE + 1)
    frame["failed"] *= 10 * (frame[[*labels]] == pd.Series(labels)).all(axis=1)
    monitor = FAILURES | options | {"dimensions": ["country", "platform"], "detector": "auto"}
    frame = pd.concat([frame, frame[-1:].assign(time=at(LATE + 1, "15min"), failed=0)])
    assert pages(alerts_of(monitor, frame)) == [("up", [labels] if labels else [])]


def fed(monitor, frame, step):
    """The alerts, the engine, and the most bytes that its slices have had."""
    engine, alerts, rows, most = Engine(Config.parse({"monitors": [monitor]})), [], typed(frame), 0
    for start in range(0, len(rows), step):
        part = rows.slice(start, step)
        alerts += engine.feed(part, part["time"][-1].as_py())
        most = max(most, sum(own.nbytes for name, own in engine.save().items() if "/slices/" in name))
    return alerts, engine, most


def test_thousands_of_keys_have_slices():
    frame = requests(12_000, 3).assign(tenant=lambda own: (own.index % 3000).astype(str))
    _, engine, _ = fed({"key": "tenant", "every": "1m", "dimensions": "zone", "detector": Z}, frame, 10**6)
    assert engine.summaries()[0].series == 3000


def test_the_slices_of_all_keys_stay_within_the_memory():
    frame = requests(30_000, 4).assign(tenant=lambda own: (own.index % 20).astype(str))
    monitor = {"key": "tenant", "every": "1m", "dimensions": "user", "detector": Z, "memory": "4MB"}
    _, engine, most = fed(monitor, frame, 5000)
    assert engine.summaries()[0].series == 20
    assert most < 4e6


@pytest.mark.parametrize("options", [{}, {"agg": "p90", "value": "ms"}])
def test_open_buckets_stay_within_the_memory_and_a_flood_is_still_named(options):
    calm = requests(60_000, 60)
    busy = requests(150_000, 1, seed=1).assign(time=lambda own: own.time + pd.Timedelta("60min"))
    busy.loc[busy.zone == "b", "ms"] *= 5
    busy.loc[busy.index % 4 > 0, "user"] = "bot"
    monitor = {"every": "1m", "dimensions": ["zone", "user"], "detector": Z, "memory": "8MB"} | options
    alerts, _, most = fed(monitor, pd.concat([calm, busy, calm[:1].assign(time=at(61))]), 10_000)
    assert pages(alerts) == [("up", [{"zone": "b"} if options else {"user": "bot"}])]
    assert most < 2.5e6


def test_a_sample_of_distinct_users_stands_for_all():
    frame = pd.concat(
        [
            requests(40_000, 40),
            requests(150_000, 1).assign(zone="b", time=at(40)),
            requests(1).assign(time=at(42)),
        ]
    )
    options = {"every": "1m", "agg": "distinct", "value": "user", "dimensions": "zone", "detector": Z}
    stream = sa.Stream(time="time", memory="8MB", **options)
    alerts = [
        own for start in range(0, len(frame), 10_000) for own in stream.feed(frame[start : start + 10_000])
    ]
    assert alerts[0].causes[0]["labels"] == {"zone": "b"}
    assert alerts[0].value == pytest.approx(frame.user[frame.time == at(40)].nunique(), rel=0.05)


@pytest.mark.parametrize(("count", "causes"), [(1, []), (3, [{"zone": "b", "user": "bot"}])])
def test_a_first_few_errors_name_their_slice_unless_it_may_be_chance(count, causes):
    frame = requests(3000, 100).assign(failed=0)
    frame.loc[frame[frame.time > at(90)].index[:count], ["zone", "user", "failed"]] = "b", "bot", 1
    monitor = {"where": "failed = 1", "every": "1m", "dimensions": ["zone", "user"], "alert": {"above": 0}}
    alerts = sa.detect(frame, config={"monitors": [monitor | {"detector": Z}]}).alerts
    assert [own["labels"] for own in alerts.causes[0]] == causes


def test_the_beginning_of_a_first_burst_is_not_its_baseline():
    frame = shop(("failed", None, 0, LATE, 0), buckets=LATE + 5)
    frame["failed"] *= 10 * (frame.country == "FR")
    frame.loc[frame.time < at(LATE + 2, "15min"), "failed"] //= 20
    monitor = FAILURES | {"agg": "sum", "per": None, "alert": {"above": 9}}
    assert pages(alerts_of(monitor, frame)) == [("up", [{"country": "FR"}])]


def test_at_the_memory_limit_too_batches_do_not_decide_which_slices_are_watched():
    frame = requests(6000, 30).assign(tenant=lambda own: (own.index % 4).astype(str))
    frame["user"] = (np.arange(len(frame)) // 4 % 7 + np.arange(len(frame)) // 40).astype(str)
    monitor = {"key": "tenant", "every": "1m", "dimensions": "user", "detector": Z, "memory": "1.5MB"}
    sizes = [
        [len(own) for name, own in fed(monitor, frame, step)[1].save().items() if name.endswith("/profiles")]
        for step in (70, 6000)
    ]
    assert sizes[0] == sizes[1] and 16 < min(sizes[0]) < 80


@pytest.mark.parametrize("agg", ["sum", "mean"])
def test_negative_values_are_sliced_like_their_mirror_image(agg):
    frame = shop(("views", "country == 'NL'", LATE, 12, 0.2))
    up, down = (alerts_of(VIEWS | {"agg": agg}, frame.assign(views=sign * frame.views)) for sign in (1, -1))
    assert (pages(up), pages(down)) == ([("down", [{"country": "NL"}])], [("up", [{"country": "NL"}])])
    assert (down[0].time, down[0].value) == (up[0].time, pytest.approx(-up[0].value))
    assert down[0].lower < down[0].expected < down[0].upper < down[0].value


def test_a_slice_whose_sum_turns_negative_shows_that_sum():
    frame = shop()
    frame.loc[(frame.country == "NL") & (frame.time >= at(LATE, "15min")), "views"] = -30
    alerts = alerts_of(VIEWS, frame)
    assert (pages(alerts), alerts[0].value) == ([("down", [{"country": "NL"}])], -90)
