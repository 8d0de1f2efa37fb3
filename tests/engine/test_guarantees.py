"""What the engine promises whatever the detector says, on seeded random streams."""

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from tests.helpers import at, events, firing, merged, noise, random_cuts, run_engine, series

Z = {"type": "robust-z", "window": 2000}
DETECTORS = {
    "auto": "auto",
    "novelty": "novelty",
    "robust-z": Z,
    "shesd": {"type": "shesd", "period": 60},
    "mahalanobis": "mahalanobis",
    "snapshot": {"type": "snapshot", "method": "robust_z", "threshold": 8, "every": 20},
}
LEVELS = {"up": 2, "down": 0.4, "zero": 0}


def phases(*parts, seed=0, before=1500):
    """A steady series, then each (kind, points) in turn, then steady again."""
    factors = np.concatenate([np.ones(before), *(np.full(n, LEVELS[kind]) for kind, n in parts), np.ones(60)])
    return series(noise(len(factors), 1000, 10, seed) * factors)


def during(alerts, start, end):
    return alerts[alerts.started.between(at(start), at(end))]


@pytest.mark.parametrize(("dip", "severities"), [(890, ["warning", "critical"]), (400, ["critical"])])
def test_zero_right_after_a_dip_fires_anew_unless_that_was_critical(dip, severities):
    frame = series(np.concatenate([noise(1500, 1000, 10), [dip, 0, 0]]))
    alerts = firing(sa.detect(frame, detector=Z | {"threshold": 8}))
    assert alerts.drop_duplicates("started").severity.tolist() == severities


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(
    "turn", [("up", "down"), ("up", "zero"), ("down", "up"), ("down", "zero")], ids="-".join
)
def test_an_open_incident_never_hides_a_reversal_or_a_fall_to_zero(detector, turn):
    for seed in range(3):
        first, second = np.random.default_rng(seed).integers(1, 15, 2).tolist()
        frame = phases((turn[0], first), (turn[1], second), seed=seed)
        alerts = during(sa.detect(frame, detector=DETECTORS[detector]).alerts, 1500, 1500 + first)
        fired, replaced, again, _ = alerts.itertuples()
        assert (replaced.incident, replaced.reason) == (fired.incident, "superseded")
        assert replaced.ended == again.started == at(1500 + first) and replaced.time == again.time
        assert again.status == "firing" and again.incident != fired.incident
        assert again.value == frame.value[1500 + first]


def test_a_superseded_incident_ended_at_its_first_calm_point():
    frame = phases(("up", 5), ("zero", 10))
    frame.loc[1503:1504, "value"] = 1000
    _, replaced, again, _ = sa.detect(frame, detector=Z).alerts.itertuples()
    assert (replaced.ended, again.started, again.severity) == (at(1503), at(1505), "critical")
    assert replaced.message == "value has changed course after 3m; a new incident replaces this one"


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("kind", ["up", "down"])
def test_a_recovery_is_no_reversal(detector, kind):
    for points in (1, 4, 12):
        alerts = sa.detect(phases((kind, points)), detector=DETECTORS[detector]).alerts
        assert during(alerts, 1500, 1600).status.tolist() == ["firing", "resolved"]


def test_a_partial_recovery_from_zero_is_the_same_incident():
    frame = phases(*[("zero", 10), ("down", 10)] * 4)
    assert len(firing(sa.detect(frame, detector=Z))) == 1


@pytest.mark.parametrize(
    ("rules", "fired"),
    [({"fire_after": 3}, [(1500, 1502), (1510, 1512)]), ({"direction": "up"}, [(1500, 1500)])],
)
def test_the_new_incident_obeys_the_alert_rules(rules, fired):
    alerts = firing(sa.detect(phases(("up", 10), ("zero", 10)), detector=Z, alert=rules))
    assert list(zip(alerts.started, alerts.time, strict=True)) == [(at(a), at(b)) for a, b in fired]


@pytest.mark.parametrize("seed", range(10))
def test_swings_do_not_flap_and_what_follows_them_is_not_hidden(seed):
    random = np.random.default_rng(seed)
    longest = int(random.choice([1, 4, 9, 19]))
    kinds = [kind for _ in range(400 // longest) for kind in ("up", random.choice(["down", "zero"]))]
    swings = [(kind, int(random.integers(1, longest + 1))) for kind in kinds]
    last = ("zero", "up")[seed % 2]
    frame = phases(*swings, (last, 2 * longest + 5), seed=seed)
    monitors = [{"value": "value", "detector": Z}]
    alerts, _ = run_engine(monitors, frame)
    fired = [alert for alert in alerts if alert.status == "firing"]
    assert 2 <= len(fired) <= 4 + {1: 0, 4: 0, 9: 1, 19: 2}[longest]
    assert fired[-1].value == 0 if last == "zero" else fired[-1].direction == "up"
    assert [alert.status for alert in alerts] == ["firing", "resolved"] * len(fired)
    assert run_engine(monitors, frame, random_cuts(len(frame), 40, seed), restart=True)[0] == alerts


def test_a_muted_reversal_fires_when_the_muter_resolves():
    frame = phases(("up", 10), ("zero", 40)).assign(total=noise(1610))
    frame.loc[1505:1519, "total"] = 500
    monitors = [
        {"name": "part", "value": "value", "detector": Z, "alert": {"muted_by": "site"}},
        {"name": "site", "value": "total", "detector": Z},
    ]
    alerts, _ = run_engine(monitors, frame)
    fired = [alert for alert in alerts if alert.monitor == "part" and alert.status == "firing"]
    assert [(pd.Timestamp(one.started), pd.Timestamp(one.time)) for one in fired] == [
        (at(1500), at(1500)),
        (at(1510), at(1524)),
    ]


MEANS = {"key": "shop", "value": "value", "every": "15m", "agg": "mean", "detector": "robust-z"}


@pytest.mark.parametrize("swing", [0, 0.8], ids=["steady", "daily"])
@pytest.mark.parametrize("seed", range(2))
def test_sparse_keys_raise_no_no_data_for_gaps_that_their_rate_explains(seed, swing):
    random, buckets = np.random.default_rng(seed), 96 * 21
    day = 1 + swing * np.sin(np.arange(buckets) * 2 * np.pi / 96)
    shops = [
        events(random.poisson(rate * day), "15min", seed=seed, shop=str(rate))
        for rate in np.geomspace(0.05, 5, 60)
    ]
    alerts = sa.detect(merged(*shops).assign(value=1.0), **MEANS).alerts
    assert len(alerts.query("status == 'firing'")) <= 1


@pytest.mark.parametrize(("rate", "buckets"), [(50, 5), (6, 7), (1.5, 30)])
def test_a_sparse_key_that_stops_is_still_missed(rate, buckets):
    stops = events(np.random.default_rng(0).poisson(rate, 1000), "15min", shop="stops")
    frame = merged(stops, events([5] * 1100, "15min", shop="stays")).assign(value=1.0)
    (alert,) = firing(sa.detect(frame, **MEANS), "no_data").itertuples()
    assert alert.labels == {"shop": "stops"} and alert.time <= at(999 + buckets, "15min")


def test_neither_an_outage_nor_weekends_make_a_regular_series_look_sparse():
    minutes = series(noise(1000)).drop([*range(100, 400), 500, 600, *range(900, 910)])
    assert firing(sa.detect(minutes, detector=Z), "no_data").time.tolist() == [at(104), at(904)]
    days = series(noise(500), "1D").drop(range(402, 420))
    alerts = firing(sa.detect(days[days.time.dt.day_of_week < 5], detector=Z), "no_data")
    assert alerts.time.tolist() == [at(406, "1D")]


@pytest.mark.parametrize("early", [[-1000], np.arange(-6000, 0, 60)], ids=["one old point", "a longer step"])
def test_gaps_from_before_a_series_had_its_step_do_not_hide_an_outage(early):
    minutes = np.concatenate([early, np.arange(1000), np.arange(1030, 1040)])
    frame = pd.DataFrame({"time": [at(minute) for minute in minutes], "value": noise(len(minutes))})
    assert firing(sa.detect(frame, detector=Z), "no_data").started.tolist() == [at(999)]
