"""The service as users run it."""

import json
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from stream_anomaly.runners.live import service, watchdog
from tests.live.harness import POINTS, QUICK, Running, point
from tests.services import Broker, Receiver, Topic, both_clients, free_address, needs_own_kafka, until

SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
HOOK = {"type": "webhook", "url": "${URL}", "secret": "${SECRET}"}


def steady(start, end):
    return [point(second, value=100 + number % 5) for second in range(start, end) for number in range(50)]


def outline(receiver):
    return [(body["monitor"], body["status"]) for body in receiver.accepted]


@both_clients
def test_from_a_topic_to_a_webhook_through_a_restart_and_an_outage(tmp_path, client):
    topic, now = Topic(), int(time.time())
    counts = {"name": "counts", "every": "1s", "agg": "count", "detector": QUICK}
    source = {"type": "kafka", **topic.settings(client)}
    content = {"source": source, "grace": "1s", "monitors": [POINTS, counts], "sinks": [HOOK]}
    with Receiver() as receiver:
        variables = {"URL": f"{receiver.url}/token-in-path", "SECRET": SECRET}
        topic.send([*steady(now - 100, now), b"junk", point(now, value=900)])
        with Running(tmp_path, content, **variables) as first:
            until(lambda: len(receiver.accepted) == 2 and first.metric("incidents_open") == 2)
            assert outline(receiver) == [("points", "firing"), ("counts", "firing")]
            assert first.get("/healthz").is_success
            figures = [
                first.metric(name) for name in ("rows_total", "skipped_rows_total", "source_lag", "series")
            ]
            assert figures == [5002, 1, 0, 2]
            first.said("caught up after 5,002 messages: points has 1 series, 0 still learning")
            assert first.stop() == 0
        topic.send([point(time.time())] * 5)
        with Running(tmp_path, content, **variables) as second:
            until(lambda: len(receiver.accepted) == 3)
            assert (second.metric("rows_total"), second.stop()) == (5, 0)
    assert (receiver.accepted[2]["incident"], outline(receiver)[2][1]) == (
        receiver.accepted[0]["incident"],
        "resolved",
    )
    assert json.loads((tmp_path / "state/dead-letters.jsonl").read_text())["message"] == "junk"
    left = (first.log + second.log).encode() + b"".join(
        path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()
    )
    assert b"token-in-path" not in left and SECRET[6:].encode() not in left


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_pauses_the_service_and_loses_nothing(tmp_path):
    """A limit on the size of files makes writes fail as a full disk does."""
    now, path = int(time.time()), tmp_path / "points.csv"
    path.write_text("time,host,value\n" + "".join(f"{now - 100 + n},a,{100 + n % 5}\n" for n in range(60)))

    def fill_disk_and_add(run, line):
        resource.prlimit(run.ready().process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        with path.open("a") as file:
            file.write(line)
        until(lambda: "cannot write" in run.get("/healthz").text)

    with Receiver() as receiver:
        monitors = [POINTS | {"alert": {"each": True, "no_data": False}}]
        sinks = [{"type": "webhook", "url": receiver.url}]
        content = {"source": {"type": "file", "path": path.name}, "monitors": monitors, "sinks": sinks}
        with Running(tmp_path, content) as run:
            fill_disk_and_add(run, f"{now - 2},a,900\n")
            resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            until(lambda: run.metric("delivered_total"))
            fill_disk_and_add(run, f"{now - 1},a,800\n")
            assert (run.stop(), "what was saved before is intact" in run.log) == (2, True)
        with Running(tmp_path, content):
            until(lambda: len(receiver.accepted) == 2)
    assert [body["value"] for body in receiver.accepted] == [900, 800]


def test_a_source_that_cannot_be_read_is_an_incident(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_ALERT_AFTER", 0.1)
    path, stopping = tmp_path / "points.jsonl", threading.Event()
    with Receiver() as receiver, ThreadPoolExecutor() as pool:
        content = {
            "source": {"type": "file", "path": str(path)},
            "monitors": [POINTS],
            "sinks": [{"type": "webhook", "url": receiver.url}],
            "state": str(tmp_path / "state"),
            "metrics": 0,
        }
        running = pool.submit(service.run, content, stopping)
        try:
            until(lambda: receiver.accepted or running.done())
            path.touch()
            until(lambda: len(receiver.accepted) > 1 or running.done())
        finally:
            stopping.set()
        running.result()
    assert outline(receiver) == [("_source", "firing"), ("_source", "resolved")]


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "kafka") as own:
        yield own


@needs_own_kafka
def test_a_broker_restart_is_reported_as_that_and_loses_nothing(tmp_path, broker):
    topic, now = Topic(broker=broker), int(time.time())
    counts = {
        "name": "counts",
        "every": "1s",
        "agg": "count",
        "detector": QUICK,
        "alert": {"direction": "down"},
    }
    (one := tmp_path / "one").mkdir()
    (two := tmp_path / "two").mkdir()

    def flow(condition):
        nonlocal now
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline
            while now < time.time():
                topic.send(steady(now, now + 1))
                now += 1
            time.sleep(0.2)

    with Receiver() as receiver:
        content = {
            "grace": "6s",
            "monitors": [POINTS, counts],
            "sinks": [{"type": "webhook", "url": receiver.url}],
        }
        sources = [
            {"source": {"type": "kafka", **topic.settings(client)}}
            for client in ("kafka-python", "confluent")
        ]
        topic.send(steady(now - 100, now))
        with Running(one, content | sources[0]) as first, Running(two, content | sources[1]) as second:
            flow(lambda: "caught up" in first.log and "caught up" in second.log)
            broker.stop()
            try:
                for run in (first, second):
                    run.said("cannot read the topic")
                    assert (run.get("/healthz").status_code, run.metric("source_up")) == (503, 0)
            finally:
                broker.start()
            now = int(time.time())
            topic.send([point(now, value=900)])
            flow(lambda: len(receiver.accepted) >= 4)
            assert first.metric("skipped_rows_total") == second.metric("skipped_rows_total") == 0
    assert sorted(outline(receiver)) == [("points", "firing")] * 2 + [("points", "resolved")] * 2


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text(json.dumps(point(1_700_000_000)) + "\n")

    def check(*flags, **changes):
        content = {"source": {"type": "file", "path": "rows.jsonl"}, "monitors": [POINTS]} | changes
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
        return cli("check", "config.yaml", *flags)

    return check


def test_check_calls_sinks_only_when_asked_and_leaves_no_incident_open(check, tmp_path):
    with Receiver() as receiver:
        sinks = [{"type": "webhook", "url": receiver.url}]
        assert (check(sinks=sinks).status, receiver.requests) == (0, [])
        ran = check("--send-test", sinks=[*sinks, {"type": "slack", "url": f"http://{free_address()}"}])
    assert outline(receiver) == [("test", "firing"), ("test", "resolved")]
    assert (ran.status, ran.err) == (2, "error: sink slack: cannot connect\n")
    assert not (tmp_path / "state").exists()


def test_check_shows_a_misspelt_field(check):
    assert "no field 'hots'; did you mean 'host'?" in check(monitors=[POINTS | {"key": "hots"}]).out


def test_a_misspelt_value_is_refused_before_the_state_is_touched(check, cli, tmp_path):
    rows = [json.dumps(point(time)) for time in range(1_700_000_000, 1_700_000_030)]
    (tmp_path / "rows.jsonl").write_text("\n".join(rows) + "\n")
    assert check().status == 0
    assert cli("replay", "--config", "config.yaml", "--state", "state").status == 0
    saved = (tmp_path / "state/state.db").read_bytes()

    checked = check(monitors=[POINTS | {"value": "vaule"}], metrics=free_address())
    assert "will forget what 1 changed" in checked.out
    for ran in (checked, cli("run", "config.yaml")):
        assert ran.status == 2 and "did you mean 'value'?" in ran.err
    assert (tmp_path / "state/state.db").read_bytes() == saved
    assert check(monitors=[POINTS | {"value": "refund"}]).status == 0  # it may be rare


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"source": None}, "needs a `source`"),
        ({"source": {"type": "kafak"}}, "source: unknown type 'kafak'; did you mean 'kafka'?"),
        ({"source": {"type": "kafka", "brokers": "kafka://b", "topic": "t"}}, "host:port"),
        ({"sinks": [{"type": "webhook", "url": "${NOT_SET}"}]}, "sinks.0: the environment variable NOT_SET"),
        ({"sinks": [{"type": "stdout", "monitors": "point"}]}, "did you mean 'points'?"),
        ({"sinks": [{"type": "stdout", "severty": "critical"}]}, "did you mean 'severity'?"),
        ({"monitors": [{"key": "host"}]}, "needs a `value`"),
        ({"where": "value >"}, "SQL"),
        ({"metrics": "everywhere"}, "host:port"),
    ],
)
def test_a_bad_config_gets_one_line(check, changes, words):
    ran = check(**changes)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err
