"""Every runner gives the same alerts, and no crash changes them."""

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from tests.helpers import START, at, events, merged, random_cuts, series
from tests.live.harness import Simulation
from tests.spark.cases import by_id, in_one_process
from tests.spark.test_shards import Query, backfill

Z = {"type": "robust-z", "window": 50, "threshold": 6}
MONITORS = [
    {"name": "site", "every": "1m", "agg": "count", "detector": Z},
    {"name": "hosts", "key": "host", "every": "1m", "agg": "count", "alert": {"muted_by": "site"}},
    {"name": "large", "every": "2m", "agg": "sum", "value": "value", "where": "value > 99", "detector": Z},
    {"name": "p90", "key": "host", "every": "2m", "agg": "p90", "value": "value", "detector": Z},
    {
        "name": "points",
        "key": "host",
        "value": "value",
        "where": "host = 'sensor'",
        "detector": Z,
        "expire": "1h",
    },
    {"name": "ratio", "key": "host", "every": "2m", "value": "value", "per": "row", "detector": Z},
    {
        "name": "limits",
        "key": "host",
        "every": "1m",
        "alert": {"above": 30, "below": 3},
        "silences": [{"cron": "*/20 * * * *", "duration": "3m"}],
        "detector": Z,
    },
    {"name": "active", "every": "1m", "agg": "distinct", "value": ["host", "value"], "detector": Z},
    {"name": "sliced", "every": "1m", "agg": "count", "dimensions": ["host", "parity"], "detector": Z},
    {"name": "means", "key": "host", "every": "1m", "value": "value", "dimensions": "parity", "detector": Z},
    {"name": "each", "key": "host", "value": "value", "keep": "row", "detector": Z, "alert": {"each": True}},
]
CONFIG = {"time": "time", "monitors": MONITORS, "where": "host <> 'bot'", "spark": {"shards": 3}}
CALENDAR = {"holidays": ["DE"], "events": [{"start": "2026-03-02T02:50", "end": "2026-03-02T03:10"}]}


def awkward(seed):
    """Ties, spikes, bursts, outages, keys that stop, filtered rows, stray times, and a gap of two months."""
    random, frames = np.random.default_rng(seed), []
    outage = random.integers(130, 170)
    for number, host in enumerate(["a", "b", "c", "bot"]):
        counts = random.poisson(12, 200)
        counts[random.integers(110, 200)] *= 8
        counts[outage : outage + 9] *= host == "bot" and seed % 2
        counts[185:] *= host != "c"
        frames.append(events(counts, seed=seed * 4 + number, host=host))
    silence = random.integers(60, 100)
    frames.append(series(np.zeros(200), host="sensor").drop(range(silence, silence + [70, 9, 70, 70][seed])))
    first = merged(*frames).assign(time=lambda own: own.time.dt.floor("2s"))
    later = first[first.time < at(130)].query("host != 'b'")
    frame = pd.concat([first, later.assign(time=later.time + pd.Timedelta(days=61))], ignore_index=True)
    frame["value"] = (random.normal(100, 3, len(frame)) + 500 * (random.random(len(frame)) < 0.002)).round(2)
    strays = frame[:2].assign(time=[pd.Timestamp(year, tz="UTC") for year in ("1970", "2099")])
    place = random.integers(100, len(frame))
    frame = pd.concat([frame[:place], strays, frame[place:]], ignore_index=True)
    return frame.assign(row=frame.index, parity=np.where(frame.index % 2, "odd", "even"))


def batches(frame, seed, count):
    cuts = random_cuts(len(frame), count, seed)
    return [frame[start:end] for start, end in zip([0, *cuts], [*cuts, len(frame)], strict=True)]


def clock_after(batch):
    return batch.time[batch.time.between(START, at(100_000))].max()


def through_stream(frame, seed, path):
    stream, alerts = sa.Stream(config=CONFIG), []
    for batch in batches(frame, seed, 10):
        alerts += stream.feed(batch)
        stream.save(path / "saved.npz")
        alerts += (stream := sa.Stream(config=CONFIG)).restore(path / "saved.npz")
    return alerts


def through_run(frame, seed, path):
    more = {name: part for name, part in CONFIG.items() if name != "monitors"}
    run = Simulation(path / "state", *MONITORS, now=START.timestamp(), partitions=3, **more)
    run.tick(seconds=0)
    for number, batch in enumerate(batches(frame, seed, 14)):
        rows = batch.assign(time=batch.time.astype(str)).to_dict("records")
        run.tick(rows, batch.row % 3, seconds=clock_after(batch).timestamp() - run.now)
        if number % 7 == 6:
            run.checkpointer.commit([])
            run.restart(crash=number % 2)
    return run.alerts


def through_spark(frame, seed, _):
    query = Query(CONFIG, now=START, silence_counts=True)
    for batch in batches(frame, seed, 6):
        query.batch(batch, seconds=(clock_after(batch) - query.now).total_seconds())
    return query.alerts


def through_a_spark_batch(frame, seed, _):
    return backfill(batches(frame, seed, 5), CONFIG)[0]


@pytest.mark.parametrize(("seed", "calendar"), [(0, CALENDAR), (1, {}), (2, {}), (3, {})])
def test_every_runner_gives_the_alerts_of_a_replay(seed, calendar, tmp_path, monkeypatch):
    monkeypatch.setitem(CONFIG, "calendar", calendar)
    frame = awkward(seed)
    end = f"{clock_after(frame) - pd.Timedelta(minutes=4):%FT%T}"  # a stream's last buckets stay open
    expected = [alert for alert in in_one_process(frame, CONFIG) if alert.time < end]
    assert len({alert.monitor for alert in expected}) >= 4
    assert any(alert.causes for alert in expected)
    assert {alert.kind for alert in expected} == {"anomaly", "no_data"}
    assert any("holiday" in alert.message for alert in expected) == bool(calendar)
    assert seed == 1 or "expired" in {alert.reason for alert in expected}
    for runner in (through_stream, through_run, through_spark, through_a_spark_batch):
        alerts = [alert for alert in runner(frame, seed, tmp_path) if alert.time < end]
        assert by_id(alerts) == by_id(expected), runner.__name__


def test_rows_that_the_config_filters_out_still_show_an_outage_at_the_end():
    frame = merged(events([50] * 100, kind="view"), events([1] * 110, kind="ping"))
    result = sa.detect(frame, where="kind = 'view'", every="1m", detector=Z)
    assert result.alerts[["time", "value"]].to_numpy().tolist() == [[at(100), 0]]


@pytest.mark.parametrize("monitor", [{"every": "1m"}, {"every": "1m", "key": "kind"}, {"value": "value"}])
def test_the_end_of_the_span_that_the_config_picks_is_no_outage(monitor):
    frame = events([6] * 200, kind="view").assign(value=1.0)
    content = {"time": "time", "where": f"time < '{at(100):%F %T}'", "monitors": [monitor | {"detector": Z}]}
    content["monitors"][0]["alert"] = {} if "every" in monitor else {"no_data": "5m"}
    assert in_one_process(frame, content) == sa.Stream(config=content).feed(frame) == []
    assert backfill(batches(frame, 0, 3), content)[0] == []


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_jumps_in_time_are_decided_alike_in_any_batches_and_across_restarts(size, tmp_path):
    minutes = [10**7, *range(10), 10**7, 10, 11, *range(10**4, 10**4 + 5), 10**7, 10**7]
    frame, scores, skipped = series(minutes).assign(time=[at(minute) for minute in minutes]), [], 0
    for start in range(0, len(frame), size):
        stream = sa.Stream(time="time", value="value", detector=Z, on_scores=scores.append)
        if start:
            stream.restore(tmp_path / "saved.npz")
        stream.feed(frame[start : start + size])
        stream.finish() if start + size >= len(frame) else stream.save(tmp_path / "saved.npz")
        skipped += sum(stream.skipped.counts.values())
    assert (pd.concat(scores).value.tolist(), skipped) == ([own for own in minutes if own < 10**7], 4)


def test_advancing_past_a_jump_that_is_in_doubt_confirms_it():
    stream = sa.Stream(time="time", value="value", detector=Z)
    stream.feed(series(np.ones(100)))
    assert [
        alert.status for alert in stream.advance(at(2999)) + stream.feed(series([1], start=at(3000)))
    ] == ["firing"]
    assert [alert.reason for alert in stream.advance(at(3002))] == ["recovered"]
