import json
import signal
import time

import numpy as np
import pandas as pd
import pytest
import yaml

from stream_anomaly.config import Config
from stream_anomaly.console.charts import unpacked
from stream_anomaly.console.recorder import record_scores, recording_a_replay
from stream_anomaly.durations import DAY, HOUR, MINUTE, SECOND
from stream_anomaly.engine.engine import Engine
from stream_anomaly.errors import InputError
from stream_anomaly.runners.files import open_table
from stream_anomaly.runners.replay import replay
from stream_anomaly.state.scores.names import Named, series_id
from stream_anomaly.state.scores.points import STORED, Resolution, thinned
from stream_anomaly.state.scores.store import ScoreStore
from tests.console.conftest import Service, history, write
from tests.helpers import START, events, merged, noise, series, typed
from tests.live.harness import POINTS, QUICK
from tests.services import until

GB, EVER = 10**9, (0, 2**62)


@pytest.fixture
def store(tmp_path):
    yield (made := ScoreStore(tmp_path / "scores"))
    made.close()


def recording(store, *monitors):
    engine = Engine(Config.parse({"monitors": monitors}), (tables := []).append)
    record_scores(engine, store, GB)
    return engine, tables


def read(store, metric="value", monitor="points", **labels):
    return unpacked(store.read(series_id(monitor, metric, labels), *EVER)[1])


def add(store, count, times, values=None, names="h"):
    named = [Named(f"{names}{own}", f"{names}{own}", "m", "v", {}) for own in range(count)]
    numbers = store.numbers(named)
    with store.adding(count * len(times)) as points:
        points[:] = np.zeros(1, STORED)
        points["series"], points["time"] = numbers.repeat(len(times)), np.tile(times, count)
        points["value"] = noise(len(points)) if values is None else values


def test_every_figure_comes_back_from_memory_from_the_file_and_after_a_restart(store, tmp_path):
    frame = merged(*(series(noise(2000, 1e12, seed=seed), host=f"h{seed}") for seed in range(20)))
    frame.loc[30_003, "value"] *= 1.5
    engine, tables = recording(store, POINTS)

    def check(store):
        scores = pd.concat(table.to_pandas() for table in tables).query("host == 'h3'")
        found = read(store, host="h3")
        assert found["time"].tolist() == scores.time.astype("int64").tolist()
        for name in ("value", "expected", "lower", "upper", "score", "anomaly"):
            np.testing.assert_allclose(found[name], scores[name], rtol=1e-7 * (name != "value"))
        return found

    for start in range(0, len(frame), 400):
        engine.feed(typed(frame[start : start + 400]))
        if start % 8000 == 0:
            check(store)
        store.flush()
    assert check(store)["anomaly"][1500]
    (again := ScoreStore(tmp_path / "scores")).configure(GB, int)
    check(again)
    again.close()


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_each_intervals_extremes_or_its_anomaly_and_loses_no_more_when_repeated(seed):
    random, points = np.random.default_rng(seed), np.zeros(3000, STORED)
    points["series"], points["value"] = random.integers(0, 3, 3000), random.normal(size=3000)
    points["time"] = np.sort(random.choice(12 * HOUR // SECOND, 3000, replace=False)) * SECOND
    points["anomaly"][1000], points["value"][1000], points["expected"][1000] = True, 0, -5
    limits = 0, 6 * HOUR, Resolution(MINUTE, HOUR)
    kept = thinned(points, *limits)

    def by_interval(own):
        width = np.where(own["time"] < 6 * HOUR, HOUR, MINUTE)
        frame = pd.DataFrame(own).assign(interval=own["time"] // width * width)
        return frame.groupby(["series", "interval"]).agg(
            low=("value", "min"), high=("value", "max"), odd=("anomaly", "max"), count=("value", "size")
        )

    before, after = by_interval(points), by_interval(kept)
    assert (after["count"] == before["count"].clip(upper=2)).all()
    assert after[["low", "odd"]].equals(before[["low", "odd"]])
    assert (after.high == before.high)[~before.odd].all()
    assert thinned(kept, *limits).tolist() == kept.tolist()


def test_two_weeks_stay_within_the_budget_and_older_points_go(store):
    store.configure(budget := 10_000_000, lambda: 50)
    sizes, start = [], time.time_ns() // HOUR * HOUR - 17 * DAY
    for hour in range(0, 17 * 24, 2):
        values = noise(50 * 120)
        values[60] = 999 if hour == 100 else values[60]
        add(store, 50, start + hour * HOUR + np.arange(120) * MINUTE, values)
        store.flush()
        sizes.append(store.size)
    _, points = store.read("h0", *EVER)
    assert 17 * 24 * 60 * 50 * STORED.itemsize > 4 * budget > 4 * max(sizes)
    assert 14 * DAY - HOUR < points["time"][-1] - points["time"][0] <= 14 * DAY
    assert points["value"].max() == 999
    assert (np.diff(points["time"][-300:]) == MINUTE).all()


def test_a_lower_budget_drops_the_oldest_points_and_none_removes_the_file(store, tmp_path):
    store.configure(GB, lambda: 20)
    for day in range(13):
        add(store, 20, START.value + day * DAY + np.arange(1440) * MINUTE)
        store.flush()
    assert store.size > 12_000_000
    store.configure(10_000_000, lambda: 20)
    add(store, 20, [START.value + 13 * DAY])
    store.flush()
    times = store.read("h0", *EVER)[1]["time"]
    assert store.size < 10_000_000 and times[0] > START.value and times[-1] == START.value + 13 * DAY
    store.configure(0, int)
    assert not list(tmp_path.iterdir())


def test_series_that_have_gone_leave_the_search(store):
    store.configure(GB, lambda: 2)
    add(store, 1, [START.value], names="gone")
    for day in range(17):
        add(store, 1, [START.value + day * DAY], names="stays")
        store.flush()
    assert [own.name for own in store.search("", None, 10, 0)[1]] == ["stays0"]


@pytest.mark.parametrize("name", ["points.db", "series.db"])
def test_a_damaged_file_is_replaced(store, tmp_path, caplog, name):
    (tmp_path / "scores").mkdir()
    (tmp_path / "scores/series.db").touch()
    (tmp_path / "scores" / name).write_bytes(b"no database" * 1000)
    engine, _ = recording(store, POINTS)
    engine.feed(typed(series(noise(10), host="a")))
    store.flush()
    assert len(read(store, host="a")) == 10 and "is damaged" in caplog.text


def test_a_file_that_cannot_be_written_costs_only_charts(store, tmp_path, caplog):
    (tmp_path / "scores").touch()
    engine, _ = recording(store, POINTS)
    rows = typed(series([*noise(200), 900, 100], host="a"))
    assert [alert.value for alert in engine.feed(rows.slice(0, 201))] == [900]
    assert "cannot use" in store.trouble and caplog.text.count("will have a gap") == 1
    (tmp_path / "scores").unlink()
    engine.feed(rows.slice(201))
    store.flush()
    assert read(store, host="a")["value"].tolist() == [100] and not store.trouble


def test_a_series_that_takes_an_expired_ones_number_has_its_own_chart(store):
    engine, _ = recording(store, POINTS | {"expire": "10m"})
    engine.feed(typed(series([1, 2], host="first")), START.value + HOUR)
    engine.expire(START.value + HOUR)
    engine.feed(typed(series([3], start=START + pd.Timedelta("1h"), host="second")))
    assert [read(store, host=host)["value"].tolist() for host in ("first", "second")] == [[1, 2], [3]]


def test_only_the_column_to_blame_has_the_anomaly(store):
    frame = series(noise(1500)).assign(other=noise(1500, seed=1))
    frame.loc[1400, "other"] = 900
    engine, _ = recording(store, {"name": "points", "value": ["value", "other"], "detector": "mahalanobis"})
    engine.feed(typed(frame))
    assert [read(store, metric)["anomaly"][1400] for metric in ("value", "other")] == [False, True]


@pytest.mark.parametrize(("places", "length"), [(1000, 399), (0, 200)])
def test_slices_are_kept_and_any_that_an_alert_names_from_before_it(store, monkeypatch, places, length):
    monkeypatch.setattr("stream_anomaly.console.recorder._MOST_KEPT", places)
    counts = {
        name: np.random.default_rng(size).poisson(size, 400)
        for name, size in (("DE", 300), ("FR", 200), ("NL", 40))
    }
    counts["NL"][350:] = 0
    frame = merged(*(events(own, country=name) for name, own in counts.items()))
    monitor = {"name": "views", "every": "1m", "dimensions": "country", "detector": QUICK}
    engine, _ = recording(store, monitor)
    for minute, rows in frame.groupby(frame.time.dt.floor("5min")):
        engine.feed(typed(rows), minute.value + 5 * MINUTE)
    found = read(store, "count", "views", country="NL")
    assert found["value"][-length:].tolist() == counts["NL"][-length:].tolist()
    assert 30 < found["expected"][-1] < 50 and found["anomaly"].sum() == 1
    is_inside = (found["lower"] <= found["value"]) & (found["value"] <= found["upper"])
    assert is_inside[-200:-50].mean() > 0.97 and not is_inside[-50:].any()
    assert store.search("country", None, 10, 0)[0] == (3 if places else 1)


def test_a_replay_leaves_the_scores_of_its_sorted_pass_for_run(cli, store, tmp_path):
    frame = events(np.full(200, 6000))
    pd.concat([frame[::2], frame[1::2]]).to_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    ran = cli(
        "replay", tmp_path / "rows.parquet", "--every", "1m", "--detector", "robust-z", "--state", tmp_path
    )
    assert ran.status == 0, ran.err
    store.configure(GB, int)
    assert read(store, "count", "main")["value"][1:].tolist() == [6000] * 198


def test_a_kill_loses_no_point_and_repeats_none(tmp_path):
    write(tmp_path, rows := history(["a"], days=1))
    with Service(tmp_path, checkpoint="1h") as service:
        service.said("caught up")
        assert service.stop() == 0
    with Service(tmp_path, checkpoint="1h") as service:
        service.ready().send("a", 101)
        time.sleep(0.01)
        service.incident("a")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"time": time.time(), "host": "a", "value": 7}) + "\n")
    with Service(tmp_path) as service:
        wanted, own = [*(row["value"] for row in rows), 101, 900, 7], service.series("")
        until(lambda: service.api(f"series/{own}", last="2w")["value"][-1] == 7)
        assert service.api(f"series/{own}", last="2w")["value"] == wanted


def test_a_reload_charts_a_new_monitors_past_and_can_end_the_keeping(tmp_path):
    def reload():
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
        service.process.send_signal(signal.SIGHUP)

    write(tmp_path, rows := history(["a"], days=1))
    with Service(tmp_path) as service:
        service.said("caught up")
        content = yaml.safe_load((tmp_path / "config.yaml").read_text())
        content["monitors"].append(POINTS | {"name": "added"})
        reload()
        service.said("added has learnt its past")
        service.incident("a")
        for name in ("points", "added"):
            found = service.api(f"series/{service.series(name)}", last="2w")
            assert found["value"] == [*(row["value"] for row in rows), 900]
        content["console"] = {"disk": 0}
        reload()
        until(lambda: not (tmp_path / "state/scores").exists())
        service.send("a", 100)
        assert service.stop() == 0 and not (tmp_path / "state/scores").exists()


@pytest.mark.parametrize("given", ["1MB", -1, "much"])
def test_a_budget_of_no_use_is_refused(given):
    with pytest.raises(InputError, match=r"console\.disk"):
        Config.parse({"console": {"disk": given}})


@pytest.mark.parametrize(
    ("agg", "value"),
    [("mean", "succeeded"), ("mean", "ms"), ("p95", "ms"), ("sum", "ms"), ("distinct", "ms")],
)
def test_a_calm_slice_stays_in_a_band_that_is_not_much_wider_than_its_noise(store, agg, value):
    frame, random = events(np.full(300, 300)), np.random.default_rng(0)
    frame = frame.assign(
        country=random.choice(["DE", "FR", "NL"], len(frame)),
        succeeded=random.random(len(frame)) < 0.9,
        ms=random.lognormal(5, 0.5, len(frame)),
    )
    monitor = {"name": "m", "every": "1m", "agg": agg, "value": value, "dimensions": "country"}
    config = Config.parse({"time": "time", "monitors": [monitor | {"detector": QUICK}]})
    replay(open_table(frame, config.request()), config, on_start=recording_a_replay(store))
    found = read(store, value, "m", country="NL")[-150:-1]
    assert ((found["lower"] <= found["value"]) & (found["value"] <= found["upper"])).mean() > 0.95
    assert np.median(found["upper"] - found["lower"]) < 12 * found["value"].std()
