"""What release 0.1.0 (commit 60ed31e) stored must open whole, and go on as that release went on.

The files in format-1/ were made by that commit, and are never made again. Beside each state are the alerts
and scores that it gave for the rows that follow.
"""

import shutil
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import yaml

import stream_anomaly as sa
from stream_anomaly.alert import Alert
from stream_anomaly.state import history
from stream_anomaly_connectors.sources.follow import File
from stream_anomaly_connectors.sources.live import Source
from stream_anomaly_connectors.sources.merged import Merged
from tests.helpers import noise, series
from tests.live.harness import NOON, POINTS, Simulation, point, points
from tests.stored import cases

STORED = Path(__file__).with_name("format-1")
END = "2026-03-30T16:00"  # of the incident that the crash fell into
REBUILT = {"auto", "joint"}  # the monitors whose detector now scores otherwise
REASONS = {"26c1ee961859a5b306a6c688": "recovered"}  # a return to the old level, stored as a new normal


def stored_alerts(name):
    return msgspec.json.Decoder(Alert).decode_lines((STORED / f"{name}.jsonl").read_bytes())


def facts(alerts):
    return sorted(
        (
            alert.id,
            alert.time,
            alert.severity,
            REASONS.get(alert.id, alert.reason),
            alert.value,
            f"{alert.score or 0:.7g}",
        )
        for alert in alerts
        if alert.monitor not in REBUILT
    )


def assert_same_scores(scores, name, rebuilt):
    """A rebuilt detector judges from its first point on, and expects about what the old one did."""
    names = ["monitor", "host", "metric", "time"]
    old, new = (
        frame.assign(time=pd.to_datetime(frame.time).dt.as_unit("ns")).set_index(names).sort_index()
        for frame in (pd.read_csv(STORED / f"{name}.scores.csv"), scores)
    )
    same = ~old.index.isin(rebuilt, "monitor")
    pd.testing.assert_frame_equal(new[same], old[same], rtol=1e-7)
    assert new.index.equals(old.index) and np.isfinite(new.score).all()
    assert ((new.expected / old.expected - 1).abs().groupby("monitor").quantile(0.8) < 0.05).all()


def assert_goes_on(alerts, expected):
    assert facts(alerts) == facts(expected)
    begun = {alert.incident for alert in expected if alert.status == "firing"}
    carried = {alert.incident for alert in expected} - begun
    assert len(carried) > 6
    assert carried <= {alert.incident for alert in alerts if alert.status == "resolved"}
    drop = [alert for alert in alerts if alert.status == "firing" and alert.time == "2026-03-31T10:00:00Z"]
    assert {"auto", "joint"} <= {alert.monitor for alert in drop}


def test_a_streams_file():
    scores = []
    stream = sa.Stream(config=cases.CONFIG, on_scores=scores.append)
    assert stream.restore(STORED / "stream.npz") == []
    assert_goes_on(stream.feed(cases.rows(cases.SAVED)), stored_alerts("stream.alerts"))
    assert_same_scores(pd.concat(scores), "stream", REBUILT)


def test_a_folder_that_a_replay_left(tmp_path, cli):
    monitors = [
        {"name": "sums", "every": "2h", "agg": "sum"},
        {"name": "novelty", "detector": "novelty", "alert": {"muted_by": "sums"}},
        {"name": "z", "detector": {"type": "robust-z", "window": 50}},
        {"name": "shesd", "detector": {"type": "shesd", "period": 24, "window": 120}},
        {"name": "joint", "detector": "mahalanobis"},
        {"name": "iqr", "detector": {"type": "snapshot", "method": "iqr", "window": 50, "every": 5, "k": 6}},
    ]
    values = noise(540).round(2)
    values[500:504] = 900
    series(values, "1h", host="a")[502:].to_csv(rows := tmp_path / "rows.csv", index=False)
    (config := tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"monitors": [own | cases.COMMON for own in monitors]})
    )
    state, scores = shutil.copytree(STORED / "replayed", tmp_path / "state"), tmp_path / "scores.csv"
    alerts = cli("replay", rows, "--config", config, "--state", state, "--scores", scores, "--alerts", "-")
    rebuilt = {"sums" if name == "auto" else name for name in REBUILT}
    assert_same_scores(pd.read_csv(scores), "replayed", rebuilt)
    after_the_spike = pd.read_csv(scores).query("monitor == 'sums'")[3:]
    assert (after_the_spike.upper - after_the_spike.lower).max() < 30
    rebuilt.add("novelty")  # it fires when the sums, which mute it, resolve
    assert [alert["status"] for alert in alerts.lines if alert["monitor"] == "novelty"] == [
        "firing",
        "resolved",
    ]
    expected = {alert.id for alert in stored_alerts("replayed.alerts") if alert.monitor not in rebuilt}
    assert {alert["id"] for alert in alerts.lines if alert["monitor"] not in rebuilt} == expected


def crashed(tmp_path, **changes):
    """Has open incidents, alerts that wait, and a journal in which incidents fire and resolve."""
    folder = shutil.copytree(STORED / "crashed", tmp_path / "state")
    now = cases.START.timestamp() + (cases.SAVED - 1) * 3600
    return Simulation(folder, *cases.MONITORS, now=now, checkpoint="1h", **changes)


def go_on(run):
    for hour in range(cases.SAVED, cases.HOURS):
        run.tick(cases.messages(hour, hour + 1), seconds=3600)
        if hour == cases.SAVED + 1:
            run.checkpointer.commit([])
            run.restart(crash=True)
    return run.alerts


def test_the_folder_of_a_crashed_service(tmp_path):
    run, expected = crashed(tmp_path), stored_alerts("crashed.alerts")
    assert run.alerts[:7] == expected[:7]
    assert run.checkpointer.cursor.position == {"at": run.now * 10**9}
    assert_goes_on(go_on(run), expected)


def test_the_console_knows_which_open_incidents_were_delivered(tmp_path):
    run, sent = crashed(tmp_path), {alert.id for alert in stored_alerts("crashed.delivered")}
    with run.folder.outbox.snapshot() as connection:
        alerts = [own.alerts[0] for own in history.open_incidents(connection) if own.alerts[0].id in sent]
        states = [[own.state for own in history.receipts(connection, alert)] for alert in alerts]
    assert alerts and states == [["delivered"]] * len(alerts)


def test_its_source_keeps_its_position_when_others_are_added(tmp_path):
    class Own(Source):
        open = describe = lambda *_: "a source that can't tell its positions"

    position = crashed(tmp_path).checkpointer.cursor.position
    parts, _ = Merged([File(path="rows.csv"), Own()]).parts(position)
    assert [(part.number, own) for part, own in parts] == [(1, {}), (0, position)]


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_what_was_sent_stands_if_new_code_reads_the_journal_otherwise(tmp_path, monkeypatch, scale):
    """The journal is judged as if by a detector that finds nothing, or finds everything."""
    with monkeypatch.context() as patch:
        patch.setattr(sa.online.RobustZ, "limit", property(lambda own: own.threshold * scale))
        run = crashed(tmp_path)
    at_the_start = list(run.alerts)
    sent = [alert for alert in stored_alerts("crashed.delivered") + go_on(run) if alert.monitor == "z"]
    assert [alert for alert in at_the_start[7:] if alert.status == "resolved"] == []
    firing = set()
    for alert in sent:
        series = (alert.labels["host"], alert.kind)
        assert (series in firing) == (alert.status == "resolved"), alert
        firing ^= {series}
    assert not firing
    (ending,) = (
        own for own in stored_alerts("crashed.alerts") if own.monitor == "z" and own.time[:16] == END
    )
    assert (ending.id, ending.time) in [(alert.id, alert.time) for alert in sent]


def test_rows_that_wait_for_a_partition_under_a_where(tmp_path):
    """Partition 0 has been read to the end of ten minutes, with a spike, and partition 1 not at all."""
    folder = shutil.copytree(STORED / "waiting", tmp_path / "state")
    run = Simulation(folder, POINTS, now=NOON + 600, partitions=2, where="host <> 'bot'")
    run.tick([*points(NOON, NOON + 600, "b"), point(NOON + 10, "bot", 900)], 1)
    assert [(alert.status, alert.value) for alert in run.alerts] == [("firing", 900), ("resolved", 100)]
    assert not run.skipped


def test_a_newer_format_is_called_that(tmp_path):
    np.savez(tmp_path / "newer.npz", format=[99], unknown=[1])
    with pytest.raises(sa.InputError, match="format 99, from a newer release"):
        sa.Stream(config=cases.CONFIG).restore(tmp_path / "newer.npz")
