"""States of format 2 must open whole, and go on as a run that was never stopped."""

import shutil
from contextlib import closing

import pandas as pd

from stream_anomaly.eventtime.tick import END
from stream_anomaly.state import history
from stream_anomaly.state.scores.names import series_id
from tests.stored import cases, format_2
from tests.stored.format_2 import STORED

TRAINED = {"auto", "sliced"}  # the monitors whose scores change with each new model


def facts(alerts):
    return sorted(
        (alert.id, alert.time, alert.severity, str(alert.acknowledged), f"{alert.score or 0:.7g}")
        for alert in alerts
        if alert.monitor not in TRAINED
    )


def assert_trained_monitors_go_on(firing, alerts):
    (sliced,) = (
        own for own in firing if own.monitor == "sliced" and own.causes[0]["labels"] == {"host": "a"}
    )
    (auto,) = (own for own in firing if own.monitor == "auto" and own.labels == {"host": "b"})
    assert {sliced.incident, auto.incident} <= {own.incident for own in alerts if own.status == "resolved"}
    drop = {own.monitor for own in alerts if own.status == "firing" and own.started == "2026-03-31T10:00:00Z"}
    assert drop >= TRAINED


def test_a_streams_file():
    scores, expected = [], []
    stream, unbroken = format_2.stream(on_scores=scores.append), format_2.stream(on_scores=expected.append)
    unbroken.feed(cases.rows(0, cases.SAVED))
    expected.clear()
    assert stream.restore(STORED / "stream.npz") == []
    firing, alerts = stream.firing(), stream.feed(later := cases.rows(cases.SAVED))
    assert facts(alerts) == facts(unbroken.feed(later))
    assert_trained_monitors_go_on(firing, alerts)
    scores, expected = pd.concat(scores), pd.concat(expected)
    assert scores.score.notna().equals(expected.score.notna())
    pd.testing.assert_frame_equal(*(own[~own.monitor.isin(TRAINED)] for own in (scores, expected)), rtol=1e-7)


def test_the_folder_of_a_crashed_service(tmp_path):
    run = format_2.service(shutil.copytree(STORED / "crashed", tmp_path / "stored"), cases.SAVED)
    unbroken = format_2.before_the_crash(tmp_path / "unbroken")
    with closing(run.folder), closing(unbroken.folder):
        assert run.folder.step > run.folder.checkpoint_step > 0
        assert sorted(run.in_force()) == ["ack", "expected", "silence"]
        assert facts(run.alerts) == []
        _, points = run.folder.scores.read(series_id("z", "value", {"host": "a"}), 0, END)
        assert points["time"][0] < (cases.START + pd.Timedelta(hours=cases.CHECKPOINT - 100)).value
        firing, unbroken.alerts = run.pipeline.firing(), []
        assert all(history.find(run.folder.outbox, own.incident).open for own in firing)
        for own in (run, unbroken):
            format_2.send(own, cases.SAVED, cases.HOURS)
        assert facts(run.alerts) == facts(unbroken.alerts)
        assert_trained_monitors_go_on(firing, run.alerts)
        assert {own.labels["host"] for own in run.alerts if own.monitor == "shesd"} == {"b", "c"}  # not a
        assert sorted(run.in_force()) == ["expected", "silence"]


def test_the_shards_of_a_spark_query():
    query, unbroken = format_2.shards(), format_2.shards()
    unbroken.batch(cases.rows(0, cases.SAVED))
    unbroken.alerts, query.now = [], unbroken.now
    query.blobs = {shard: (STORED / f"shard-{shard}.npz").read_bytes() for shard in range(2)}
    for own in (query, unbroken):
        own.batch(cases.rows(cases.SAVED))
    assert len(query.alerts) > 8 and facts(query.alerts) == facts(unbroken.alerts)
