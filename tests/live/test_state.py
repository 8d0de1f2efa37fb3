import json
import sqlite3
import threading
import time
from contextlib import closing

import pytest
import yaml

from stream_anomaly.errors import InputError
from stream_anomaly.state.folder import StateFolder
from tests.live.harness import COUNTS, NOON, POINTS, QUICK, Simulation, outline, point, points
from tests.live.test_time import DAY, events, warm
from tests.services import Receiver

FIRED, RESOLVED = ("points", "firing"), ("points", "resolved")


def test_a_crash_at_any_point_of_an_outage_changes_no_alert(tmp_path):
    """The clock closes these buckets, so no rereading of the source could repeat them."""
    outcomes = []
    for crashing in (False, True):
        run = warm(tmp_path / str(crashing))
        for phase in (run.wait, run.flow, run.flow):
            for _ in range(4):
                phase(10)
                if crashing:
                    run.checkpointer.commit([])  # as it would within a second
                    run.restart(crash=True)
        outcomes.append(run.alerts)
    assert outcomes[0] == outcomes[1]
    assert outline(outcomes[0]) == [("counts", "firing"), ("counts", "resolved")]


@pytest.mark.parametrize("crash", [False, True])
def test_a_new_threshold_and_a_new_monitor_forget_nothing(tmp_path, crash):
    run = warm(tmp_path, POINTS)
    run.tick([point(run.now, "h0", 900)])
    run.restart(crash, monitors=[POINTS | {"detector": QUICK | {"threshold": 50}}, COUNTS | {"key": "other"}])
    run.tick([point(run.now, "h1", 130), point(run.now, "h2", 9000)])
    run.flow(6)
    assert [(alert.labels["host"], alert.status) for alert in run.alerts] == [
        ("h0", "firing"),
        ("h2", "firing"),
        ("h0", "resolved"),
        ("h2", "resolved"),
    ]


def test_a_removed_monitors_incident_is_closed(tmp_path):
    run = warm(tmp_path, POINTS)
    run.tick([point(run.now, "h0", 900)])
    run.restart(crash=True, monitors=[COUNTS])
    assert (outline(run.alerts), run.alerts[1].reason) == ([FIRED, RESOLVED], "expired")


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("slip", [{"name": "cuonts"}, {"where": "hots = 'a'"}, {"every": "10m"}])
def test_a_monitor_that_is_put_back_after_a_slip_has_forgotten_nothing(tmp_path, slip, crash):
    run = Simulation(tmp_path, counts := COUNTS | {"every": "1s"}, grace="2s")
    run.flow(45), run.wait(10)
    for monitor in (counts | slip, counts | slip | {"key": "hots"}, counts):
        run.checkpointer.commit([])
        run.restart(crash, monitors=[monitor]), run.flow(10)
    assert [alert.reason for alert in run.alerts] == [None, "expired"]  # its time away is no outage
    run.wait(10)
    assert outline(run.alerts[2:]) == [("counts", "firing")]


@pytest.mark.parametrize("replica", [False, True])
def test_a_replica_that_returns_sends_only_what_is_recent_or_still_open(tmp_path, replica):
    start = int(time.time()) - 3600
    run = Simulation(tmp_path, POINTS, now=start + 60, replica=replica)
    run.tick([*points(start, start + 60), point(start + 60, value=900)])
    run.restart()
    run.restart(crash=True)
    odd = {"a": (start + 500, start + 3500), "b": range(start + 1000, start + 3600)}
    seconds = range(start + 61, start + 3600)
    rows = [point(at, host, 0 if at in odd[host] else None) for at in seconds for host in "ab"]
    run.tick(rows, seconds=3540), run.wait(2)
    fired = [(own.labels["host"], own.started) for own in run.alerts if own.status == "firing"]
    assert [host for host, _ in sorted(fired)] == ["a"] * (2 if replica else 3) + ["b"]
    assert outline(run.alerts).count(RESOLVED) == len(fired) - 1


def test_a_sink_without_a_name_keeps_its_queue_when_the_others_change(tmp_path):
    def names(*receivers):
        run.restart(sinks=[{"type": "webhook", "url": f"http://127.0.0.1:1/{own}"} for own in receivers])
        return [worker.sink.name for worker in run.delivery.workers]

    run = Simulation(tmp_path, POINTS)
    assert names("a", "b") == ["webhook", "webhook-2"]
    assert names("b", "a") == ["webhook-2", "webhook"]
    assert names("b") == ["webhook-2"]
    assert names("c", "a", "b") == ["webhook-3", "webhook", "webhook-2"]
    assert names("a", "moved") == ["webhook", "webhook-2"]


def test_a_new_sink_hears_of_the_open_incidents(tmp_path):
    run = warm(tmp_path, POINTS)
    run.tick([point(run.now, "h0", 900)])
    run.restart(sinks=[{"type": "stdout", "name": "new"}])
    run.flow(6)
    assert outline(run.alerts) == [FIRED, FIRED, RESOLVED]


@pytest.mark.parametrize("changes", [{}, {"monitors": [POINTS | {"keep": "id"}, COUNTS | {"key": "other"}]}])
def test_rows_that_wait_for_another_partition_survive_a_restart(tmp_path, changes):
    run = warm(tmp_path, POINTS | {"keep": "id"}, partitions=2)
    run.tick([point(run.now, "h0", 900) | {"id": "T1"}], 0, behind=[1])
    assert run.alerts == []
    run.restart(**changes)
    run.tick([point(run.now, "h1") | {"id": "T2"}])
    assert [alert.row for alert in run.alerts] == [{"id": "T1"}]


def test_a_second_process_is_refused(tmp_path):
    with (
        closing(StateFolder(tmp_path, threading.Event())),
        pytest.raises(InputError, match="another process"),
    ):
        StateFolder(tmp_path, threading.Event())


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


HARMS = {
    "newer release": lambda path: execute(path / "state.db", "PRAGMA user_version = 99"),
    "checksum": lambda path: execute(path / "state.db", "UPDATE blobs SET data = zeroblob(length(data))"),
    "not a database": lambda path: (path / "state.db").write_bytes(b"something else" * 99),
    "not sound": lambda path: (path / "state.db").write_bytes(b""),
    "malformed": lambda path: (path / "outbox.db").write_bytes((path / "outbox.db").read_bytes()[:5000]),
    "missing": lambda path: (path / "outbox.db").unlink(),
    "is missing": lambda path: (path / "state.db").unlink(),
}


@pytest.mark.parametrize("words", HARMS)
def test_a_damaged_or_newer_state_is_an_error_and_left_untouched(tmp_path, words):
    run = Simulation(tmp_path, POINTS)
    run.tick(points(NOON - 60, NOON))
    run.checkpointer.close()
    run.folder.close()
    HARMS[words](tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=words):
        run.start()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.fixture
def replay(cli, tmp_path):
    def run(rows, monitor, *flags, **more):
        (history := tmp_path / "history.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (config := tmp_path / "config.yaml").write_text(
            yaml.safe_dump({"time": "time", "monitors": [monitor], **more})
        )
        return cli("replay", history, "--config", config, "--alerts", "-", *flags)

    return run


@pytest.mark.parametrize("source_starts", [-4000, -3003, -45], ids=["overlap", "seamless", "gap"])
def test_a_replay_warms_up_a_run(replay, tmp_path, source_starts):
    assert replay(events(NOON - 4000, NOON - 3003), COUNTS, "--state", tmp_path / "state").lines == []
    run = Simulation(tmp_path / "state", COUNTS)
    run.tick(events(NOON + source_starts, NOON), seconds=0)
    run.flow(20)
    assert run.alerts == []
    assert run.skipped == ({"already in the state": 997 * 5} if source_starts == -4000 else {})
    run.wait(25)
    assert outline(run.alerts) == [("counts", "firing")]


@pytest.mark.parametrize("first_row_after", [0, 100])
@pytest.mark.parametrize("monitor", [COUNTS, POINTS | {"alert": {}}])
def test_a_history_that_ended_long_ago_warms_up_a_run(replay, tmp_path, monitor, first_row_after):
    end = NOON - 60 * DAY
    history = events(end - 1000, end) + points(end - 1000, end, "gone")
    replay(history, monitor | {"key": "host"}, "--state", tmp_path / "state")
    run = Simulation(tmp_path / "state", monitor | {"key": "host"})
    run.wait(first_row_after)
    run.flow(80)
    assert run.alerts == []
    (summary,) = run.pipeline.engine.summaries()
    assert (summary.series, summary.learning) == (6, 0)
    run.wait(80)
    assert sorted(alert.labels["host"] for alert in run.alerts) == ["h0", "h1", "h2", "h3", "h4"]


def test_a_sink_for_critical_alerts_hears_once_of_a_warning_that_grows(tmp_path):
    run = warm(tmp_path, POINTS, sinks=[{"type": "stdout", "severity": "critical"}])
    run.tick([point(run.now, "h0", 125)])
    assert (len(run.pipeline.engine.firing()), run.alerts) == (1, [])
    run.tick([point(run.now, "h0", 900)])
    assert outline(run.alerts) == [FIRED]
    run.restart(crash=True)
    run.flow(6)
    assert outline(run.alerts) == [FIRED, RESOLVED]


def test_an_incident_that_a_replay_leaves_open_is_announced_once(replay, tmp_path):
    history = [
        point(time, value=900 if time in (NOON - 100, NOON - 1) else None) for time in range(NOON - 200, NOON)
    ]
    replayed = replay(history, POINTS, "--state", tmp_path / "state").lines
    run = Simulation(tmp_path / "state", POINTS)
    run.wait(2)
    run.restart()
    assert [alert.id for alert in run.alerts] == [replayed[2]["id"]]


@pytest.mark.parametrize("ago", [DAY, 30 * DAY])
@pytest.mark.parametrize("first_row_after", [5, 100])
def test_after_an_old_replay_only_what_is_true_now_is_sent(replay, tmp_path, ago, first_row_after):
    end, hosts = NOON - ago, ("h0", "h1", "gone")
    history = [
        point(time, host, 900 if time > end - 3 else None) for time in range(end - 999, end) for host in hosts
    ]
    monitors = [
        COUNTS,
        POINTS | {"alert": {"no_data": False, "muted_by": "counts"}},
        POINTS | {"name": "plain"},
    ]
    assert len(replay(history, COUNTS, "--state", tmp_path / "state", monitors=monitors).lines) == 3
    run = Simulation(tmp_path / "state", *monitors)
    run.wait(first_row_after - 1)
    run.alerts = [alert for alert in run.alerts if alert.time < "2026-03-02"]  # the silence is true enough
    for _ in range(60):
        run.tick([point(run.now, "h0"), point(run.now, "h0"), point(run.now, "h1", 900 + run.now % 2)])
    fired = [alert for alert in run.alerts if alert.status == "firing" and alert.monitor != "counts"]
    assert all(alert.started >= "2026-03-02T12" for alert in run.alerts)
    assert {alert.labels["host"] for alert in fired} == {"h1"}
    assert "plain" in {alert.monitor for alert in fired}


def test_replays_in_parts_give_the_alerts_of_the_whole(replay, tmp_path):
    history = [point(time, value=900 if time % 100 == 0 else None) for time in range(NOON - 290, NOON)]
    parts = [
        replay(part, POINTS, "--state", tmp_path / "state").lines for part in (history[:92], history[50:])
    ]
    assert parts[0] + parts[1] == replay(history, POINTS).lines
    assert (len(parts[0]), len(parts[1])) == (1, 3)


def test_a_replay_leaves_a_live_state_alone(replay, tmp_path):
    Simulation(tmp_path / "state", POINTS).folder.close()
    ran = replay(points(NOON - 60, NOON), POINTS, "--state", tmp_path / "state")
    assert (ran.status, "live run" in ran.err) == (2, True)


def test_a_replay_calls_a_network_sink_only_when_asked(replay, tmp_path):
    history = [*points(NOON - 100, NOON), point(NOON, value=900)]
    with Receiver() as receiver:
        sinks = [{"type": "webhook", "url": receiver.url}, {"type": "file", "path": str(tmp_path / "out")}]
        alerts = replay(history, POINTS, sinks=sinks).lines
        assert (receiver.requests, [json.loads((tmp_path / "out").read_text())]) == ([], alerts)
        assert replay(history, POINTS, "--send", sinks=sinks).lines == receiver.accepted
        receiver.answer = lambda _: 410
        assert replay(history, POINTS, "--send", sinks=sinks).status == 1


def test_a_replay_sends_a_critical_sink_the_warning_that_turned_critical(replay):
    values = [100 + second * 7 % 5 for second in range(100)] + [122] * 3 + [900] + [102] * 10
    history = [point(NOON + second, value=value) for second, value in enumerate(values)]
    with Receiver() as receiver:
        sinks = [{"type": "webhook", "url": receiver.url, "severity": "critical"}]
        written = replay(history, POINTS, "--send", sinks=sinks).lines
    assert [(one["status"], one["severity"]) for one in written] == [
        ("firing", "warning"),
        ("resolved", "critical"),
    ]
    assert [(one["status"], one["value"]) for one in receiver.accepted] == [
        ("firing", 900),
        ("resolved", 102),
    ]
