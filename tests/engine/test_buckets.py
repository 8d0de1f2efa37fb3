from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.config import Config
from stream_anomaly.engine import buckets
from stream_anomaly.engine.engine import Engine
from stream_anomaly.zone import from_local, to_local
from tests.helpers import at, events, merged, random_cuts, run_engine, series, typed

pytestmark = pytest.mark.filterwarnings("ignore:too short", "ignore:skipped")


def sales(seed):
    random = np.random.default_rng(seed)
    frame = merged(
        *(events([1, *random.poisson(2, 150), 1], seed=seed, shop=shop) for shop in ("a", "b", "c"))
    )
    return frame.assign(
        amount=np.where(random.random(len(frame)) < 0.05, np.nan, random.lognormal(size=len(frame)))
    )


@pytest.mark.parametrize("agg", ["count", "sum", "mean", "min", "max", "median", "p90", "p99.9"])
def test_aggregates_agree_with_pandas_in_any_batches(agg, monkeypatch):
    monkeypatch.setattr(buckets, "_MOST_POINTS", 40)
    monkeypatch.setattr(buckets, "_MERGE_AFTER", 2)
    frame = sales(len(agg)).dropna()
    monitors = [{"key": "shop", "value": "amount", "every": "2m", "agg": agg, "detector": "robust-z"}]
    _, scores = run_engine(monitors, frame)
    grouped = frame.set_index("time").groupby("shop").amount.resample("2min")
    wanted = grouped.quantile(float(agg[1:]) / 100) if agg.startswith("p") else grouped.agg(agg)
    np.testing.assert_allclose(
        scores.set_index(["shop", "time"]).value.sort_index(), wanted.dropna(), rtol=1e-12
    )
    assert run_engine(monitors, frame, random_cuts(len(frame), 200, 0))[1].equals(scores)


def test_events_may_come_in_any_order_until_their_bucket_closes():
    frame = sales(0)
    monitors = [{"key": "shop", "every": "1m", "detector": "robust-z"}]
    tables = []
    engine, shuffled = (
        Engine(Config.parse({"monitors": monitors}), tables.append),
        typed(frame.sample(frac=1, random_state=0)),
    )
    for start in range(0, len(frame), 100):
        engine.feed(shuffled.slice(start, 100))
    engine.feed(None, at(152).value)
    assert tables[0]["value"].to_numpy().sum() == len(frame) and not engine.skipped.counts
    engine.feed(shuffled.slice(0, 7))
    assert engine.skipped.counts == {"late": 7}


def test_where_and_derive_give_an_error_rate():
    frame = series(np.zeros(600), "1s").assign(status=[200, 200, 500, 301] * 150)
    options = {"derive": {"failed": "status >= 500"}, "value": "failed", "every": "1m", "agg": "mean"}
    assert sa.detect(frame, **options).scores.value.tolist() == [0.25] * 10
    config = {"monitors": [{"name": "all"}, {"name": "served", "where": "status <> 301"}]}
    means = sa.detect(frame, config=config, **options).scores.groupby("monitor").value.mean()
    assert means.to_dict() == {"all": 0.25, "served": pytest.approx(1 / 3)}


@pytest.mark.parametrize("total", [{}, {"agg": "sum", "value": "value"}], ids=["count", "sum"])
@pytest.mark.parametrize(
    ("top", "own"), [(None, "status >= 500"), ("status >= 500", None), ("status >= 500", "value > 0")]
)
def test_a_first_ever_burst_of_picked_rows_fires_after_weeks_without_any(total, top, own):
    frame = series(np.ones(20 * 1440)).assign(status=200)
    frame.loc[28_000:28_019, "status"] = 500
    result = sa.detect(frame, where=top, monitors=[{"where": own, "every": "10m", **total}])
    assert result.alerts[["status", "value"]].values.tolist() == [["firing", 10], ["resolved", 0]]
    assert (len(result.scores), result.scores.value.sum()) == (20 * 144, 20)


@pytest.mark.parametrize("detector", ["auto", "robust-z"])
def test_a_new_keys_first_burst_fires_where_only_rises_are_watched(detector):
    """The cart has had its last error over `expire` ago."""
    errors = [("cart", 5, 1), ("pay", 28_000, 40), ("once", 29_000, 1), ("cart", 50_000, 40)]
    frame = merged(
        series(np.ones(2600), "20min", route="home"),
        *(series(np.ones(count), start=at(first), route=route) for route, first, count in errors),
    )
    monitor = {"key": "route", "every": "20m", "detector": detector}
    assert run_engine([monitor], frame)[0] == []
    monitors = [monitor | {"alert": {"direction": "up"}}]
    alerts, _ = run_engine(monitors, frame)
    assert [(own.labels["route"], own.value) for own in alerts if own.status == "firing"] == [
        ("pay", 20),
        ("cart", 20),
    ]
    assert run_engine(monitors, frame, random_cuts(len(frame), 30, 0), restart=True)[0] == alerts


@pytest.mark.parametrize("where", ["time >= '2026-03-04'", "today >= 4"])
def test_times_that_where_leaves_out_are_not_counted_as_zeros(where):
    result = sa.detect(series(np.ones(4 * 1440)), derive={"today": "day(time)"}, where=where, every="10m")
    assert (len(result.alerts), result.scores.value.tolist()) == (0, [10] * 2 * 144)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Asia/Kolkata"])
@pytest.mark.parametrize("every", ["1h", "2h", "1d"])
def test_steady_events_are_quiet_across_clock_changes(zone, every):
    frame = series(np.ones(330 * 24 * 30), "2min", pd.Timestamp("2026-01-01", tz=zone))
    result = sa.detect(frame[["time"]], every=every, detector={"type": "robust-z", "threshold": 3})
    assert result.alerts.empty and result.scores.value.sum() == len(frame)
    assert (result.scores.time.dt.minute == 0).all()
    if every == "1d":
        assert result.scores.value.tolist() == frame.groupby(frame.time.dt.date).size().tolist()


def test_weeks_start_on_monday():
    assert set(sa.detect(series(np.ones(40), "1D", at(3, "1D")), every="1w").scores.time.dt.day_name()) == {
        "Monday"
    }


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Tokyo"])
def test_wall_clock_agrees_with_pandas(zone):
    times = pd.date_range("2025-01-01", "2027-01-01", freq="10min", tz=zone, unit="ns")
    local = to_local(times.asi8, zone)
    np.testing.assert_array_equal(local, times.tz_localize(None).asi8)
    first = ~pd.Index(local).duplicated()
    np.testing.assert_array_equal(from_local(local, zone)[first], times.asi8[first])


class Weigh(sa.online.Detector):
    """Reports each point's weight as its expected value."""

    name = "weigh"
    limit: ClassVar[float] = 1.0

    def allocate(self, series, columns):
        return {"unused": np.zeros(series)}

    def judge(self, state, points, out):
        out.score[:], out.expected[:, 0] = points.totals, points.weight


@pytest.mark.parametrize("agg", ["count", "sum", "mean", "max", "p90"])
def test_a_detector_is_told_the_events_behind_each_point(agg, monkeypatch):
    monkeypatch.setattr(buckets, "_MERGE_AFTER", 2)
    frame = sales(0).query("shop == 'a'")
    monitors = [{"value": "amount", "every": "1m", "agg": agg, "detector": Weigh()}]
    _, scores = run_engine(monitors, frame, random_cuts(len(frame), 20, seed=0), restart=True)
    scores = scores.dropna(subset="score").set_index("time")
    counts = frame.set_index("time").amount.resample("1min").count()
    assert len(scores) > 100 and scores.expected.tolist() == counts[scores.index].tolist()
    assert (scores.score == (agg in ("count", "sum"))).all()
