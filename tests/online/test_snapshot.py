import numpy as np
import pytest

import stream_anomaly as sa
from stream_anomaly import batch
from tests.helpers import at, events, firing, noise, series


def snapshot(method, **more):
    return {"type": "snapshot", "method": method, "window": 200, "every": 50, **more}


@pytest.mark.parametrize("method", batch.METHODS)
def test_every_method_gives_each_point_one_verdict_and_finds_a_spike(method):
    frame = series(noise(430)).assign(other=noise(430, seed=1))
    frame.loc[322, ["value", "other"]] = 140
    more = {"shesd": {"period": 24}, "dixon": {"window": 25, "every": 25}}.get(method, {})
    values = ["value", "other"] if batch.METHODS[method].multivariate else "value"
    result = sa.detect(frame, value=values, detector=snapshot(method, **more), alert={"each": True})
    scores = result.scores.query("metric == 'value'")
    assert scores.time.tolist() == frame.time.tolist() and scores.score.notna().all()
    (alert,) = firing(result)[firing(result).started == at(322)].itertuples()
    assert alert.time == at(324 if method == "dixon" else 349)
    assert alert.lower <= alert.expected <= alert.upper < alert.value == 140


def test_scores_are_the_batch_methods_own_on_the_latest_window():
    values = noise(430)
    scores = sa.detect(series(values), detector=snapshot("lof", k=7)).scores.score
    for start, end in [(0, 100), (100, 150), (350, 400), (400, 430)]:
        wanted = batch.lof(values[max(end - 200, 0) : end], k=7).scores[start - end :]
        np.testing.assert_array_equal(scores[start:end], wanted)


@pytest.mark.parametrize("period", [24, "1d"])
def test_a_season_keeps_its_phase_over_a_gap(period):
    values = noise(600) + 50 * np.sin(np.arange(600) * 2 * np.pi / 24)
    frame = series(values, "1h").drop(range(400, 404))
    frame.loc[420, "value"] += 15
    result = sa.detect(frame, detector=snapshot("shesd", period=period, alpha=1e-6))
    assert result.scores.score.notna().all()
    assert result.scores.query("anomaly and time > @frame.time[300]").time.tolist() == [at(420, "1h")]


def test_an_odd_mix_of_amount_country_and_channel_identifies_its_row():
    random = np.random.default_rng(0)
    country = random.choice(["DE", "FR"], 400)
    frame = series(np.where(country == "DE", noise(400, 20), noise(400, 200)), country=country)
    frame = frame.assign(channel=np.where(country == "DE", "web", "shop"), id=[f"t{n}" for n in range(400)])
    frame.loc[333, ["value", "country", "channel"]] = 200, "DE", "shop"
    options = {"value": ["value", "country", "channel"], "keep": "id", "alert": {"each": True}}
    alerts = sa.detect(frame, detector=snapshot("gower_lof", threshold=10), **options).alerts
    assert alerts.row.tolist() == [{"id": "t333", "value": 200, "country": "DE", "channel": "shop"}]


def test_waiting_points_are_judged_when_their_series_expires():
    frame = series([*noise(120), 500]).assign(time=[*map(at, range(121))])
    frame.loc[121] = at(400), 100
    with pytest.warns(UserWarning, match="too short"):
        result = sa.detect(frame, detector=snapshot("iqr", k=5), expire="1h", alert={"no_data": False})
    assert result.alerts.reason.fillna("").tolist() == ["", "expired"]


@pytest.mark.parametrize(
    ("detector", "cause"),
    [
        (snapshot("lofe"), "did you mean 'lof'"),
        (snapshot("lof", kk=3), "did you mean 'k'"),
        (snapshot("lof", every=500), "must not exceed"),
        (snapshot("dixon"), "can't run on a window of 200"),
        (snapshot("shesd"), "period"),
        (snapshot("gower_lof"), "name its columns"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(detector, cause):
    with pytest.raises(sa.InputError, match=cause):
        sa.detect(series(noise(10)), detector=detector)


def test_gini_sees_a_few_payments_carry_all_the_volume():
    frame = events([200] * 100)
    frame["amount"] = np.random.default_rng(0).uniform(10, 50, len(frame))
    frame.loc[80 * 200 : 80 * 200 + 2, "amount"] = 50_000
    result = sa.detect(frame, every="1m", agg="gini", detector="robust-z")
    assert firing(result).time.tolist() == [at(80)]
    assert result.scores.value[80] == pytest.approx(batch.gini(frame.amount[80 * 200 : 81 * 200]))


@pytest.mark.parametrize("every", [1, 50])
def test_a_method_that_looks_ahead_judges_every_point_but_the_ends(every):
    values = noise(400)
    values[248] = 900
    result = sa.detect(series(values), detector=snapshot("hampel", half_window=5, threshold=50, every=every))
    assert result.scores.score.notna().tolist() == [False] * 5 + [True] * 390 + [False] * 5
    assert firing(result).started.tolist() == [at(248)] and firing(result).time.iloc[0] >= at(253)
