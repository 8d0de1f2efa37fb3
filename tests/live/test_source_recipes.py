"""The recipes of docs/sources.md and docs/replicas.md, run as users do, with a quicker detector."""

import json
import os
import subprocess
import threading
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from tests.live.harness import NOON, POINTS, QUICK, Running, point
from tests.services import Receiver, Topic, free_address, until, web
from tests.test_docs import ROOT, blocks

SOURCES, REPLICAS = ROOT / "docs/sources.md", ROOT / "docs/replicas.md"
SINK = {"sinks": [{"type": "file", "path": "alerts.jsonl"}]}


def recipe(page, number, **replaced):
    text = blocks(page, "yaml")[number]
    for old, new in replaced.items():
        text = text.replace(old, new)
    content = yaml.safe_load(text)
    return content | {"monitors": [own | {"detector": QUICK} for own in content["monitors"]]}


def firing(folder):
    path = folder / "alerts.jsonl"
    alerts = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [alert for alert in alerts if alert["status"] == "firing" and alert["kind"] == "anomaly"]


def minutes(spike):
    """The seconds of some events in each of the last 80 minutes, and of many in one of them."""
    now = int(time.time())
    counts = {ago: 200 if ago == spike else 10 + ago % 3 for ago in range(80, -1, -1)}
    starts = {now // 60 * 60 - 60 * ago: count for ago, count in counts.items()}
    return [
        at for start, count in starts.items() for n in range(count) if (at := start + n * 59 // count) <= now
    ]


def test_two_topics_and_a_file_that_is_missing_at_first(tmp_path, cli, monkeypatch):
    views, payments = Topic(), Topic()
    content = recipe(SOURCES, 0, views=views.name, payments=payments.name) | SINK
    content["source"][0] |= views.settings() | {"topic": content["source"][0]["topic"]}
    views.send({"timestamp": at} for at in minutes(spike=9))
    payments.send({"timestamp": at, "amount": 5} for at in minutes(spike=6))
    with Running(tmp_path, content) as run:
        until(lambda: len(firing(tmp_path)) >= 3, 180)
        assert "cannot read the file refunds.csv" in run.get("/healthz").text
        assert 'source_up{source="refunds"} 0.0' in run.get("/metrics").text
        (tmp_path / "draft").write_text(
            "booked_at,refund\n" + "".join(f"{at},1\n" for at in minutes(spike=3))
        )
        (tmp_path / "draft").rename(tmp_path / "refunds.csv")
        until(lambda: len(firing(tmp_path)) >= 4)
        assert (run.ready().metric("skipped_rows_total"), run.stop()) == (0, 0)
    assert sorted(
        (own["monitor"], own["labels"].get("_topic"), own["value"]) for own in firing(tmp_path)
    ) == [
        ("paid", None, 1000),
        ("refunded", None, 200),
        *sorted(("traffic", topic.name, 200) for topic in (views, payments)),
    ]
    monkeypatch.chdir(tmp_path)
    checked = cli("check", "config.yaml")
    assert (checked.status, checked.out.count(" rows from "), "warning" in checked.out) == (0, 3, False)


def test_positions_outlive_a_kill_and_sources_that_are_added_moved_and_removed(tmp_path):
    now, written = int(time.time()), 0

    def run_with(*names):
        """Each run has one more line in each file, and must read no other."""
        nonlocal written
        written += 1
        for name in names:
            with (tmp_path / name).open("a") as file:
                file.write(json.dumps(point(now + written, name)) + "\n")
        content = {"source": [{"type": "file", "path": name} for name in names], "monitors": [POINTS]}
        with Running(tmp_path, content | {"time": "time", "checkpoint": "100ms"}) as run:
            assert run.said(r"caught up after (\d+)")[1] == str(len(names))
            saved = run.metric("checkpoints_total")
            until(lambda: run.metric("checkpoints_total") > saved + 1, 180)

    run_with("a")
    run_with("b", "a")
    run_with("a", "b")
    run_with("b")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ([{"type": "stdin"}, {"type": "stdin"}], "source.1: standard input is named twice"),
        (
            {"type": "kafka", "brokers": "b:1", "topic": ["t", "t"]},
            "source: the topic t at b:1 is named twice",
        ),
        ([{"type": "stdin", "name": "x"}, {"type": "http", "name": "x"}], "two sources are called 'x'"),
        ({"type": "kafka", "brokers": "b:1", "topic": ["t", "u"]}, "Spark reads one source with one topic"),
        (["rows.csv"], "or a list of them"),
        ([], "needs a `source`"),
    ],
)
def test_a_wrong_list_is_refused_by_name(source, words):
    with pytest.raises(InputError, match=words):
        wiring.make_source(Config.parse({"source": source}), "Spark")


def test_posting_with_curl(tmp_path, cli, monkeypatch):
    address, token = free_address(), {"EVENTS_TOKEN": "s3cret-token"}
    with Running(tmp_path, recipe(SOURCES, 1, **{"127.0.0.1:8080": address}) | SINK, **token) as run:
        run.ready()
        usual = "".join(json.dumps({"shop": "north", "amount": 20 + n % 7}) + "\n" for n in range(100))
        headers = {"authorization": "Bearer s3cret-token"}
        web.post(f"http://{address}/events", content=usual + "{oops", headers=headers)
        command = blocks(SOURCES, "sh")[0].replace("127.0.0.1:8080", address)
        answer = subprocess.check_output(["sh", "-c", command], env={"PATH": os.environ["PATH"]} | token)
        assert json.loads(answer) == {"accepted": 1}
        assert [alert["value"] for alert in until(lambda: firing(tmp_path), 180)] == [950]
        monkeypatch.chdir(tmp_path), monkeypatch.setenv(*token.popitem())
        assert f"ok      source: the events posted to {address}" in cli("check", "config.yaml").out
        assert (run.metric("skipped_rows_total"), run.stop()) == (1, 0)
    assert json.loads((tmp_path / "state/dead-letters.jsonl").read_text())["message"] == "{oops"
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert "s3cret" not in run.log and not any(b"s3cret" in path.read_bytes() for path in files)


def test_a_first_batch_that_the_config_does_not_fit_stops_nothing(tmp_path):
    content = {"source": {"type": "http", "listen": 0}, "time": "time", "monitors": [POINTS]}
    with Running(tmp_path, content) as run:
        url = run.said(r"taking events at (\S+)")[1]
        web.post(url, json=[{"hello": "world"}] * 50)
        run.said("no field 'time'")
        web.post(url, json=point(int(time.time())))
        until(lambda: run.metric("series"), 180)
        assert (run.metric("skipped_rows_total"), run.stop()) == (50, 0)


def test_each_posted_event_counts_once_through_kills(tmp_path):
    address, start, answered, stopping = (
        free_address(),
        int(time.time()) // 60 * 60 - 120,
        [],
        threading.Event(),
    )
    total = {"name": "total", "every": "1m", "agg": "count", "detector": QUICK, "alert": {"above": 0.5}}
    content = {"source": {"type": "http", "listen": address}, "monitors": [total], "grace": "1h"} | SINK

    def post():
        """A batch is repeated until it is answered."""
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            while True:
                with suppress(httpx.TransportError):
                    key = {"idempotency-key": str(len(answered))}
                    answered.append(client.post("/events", json=[{"time": start}] * 10, headers=key).json())
                    if stopping.is_set():
                        return
                time.sleep(0.005)

    (poster := threading.Thread(target=post, daemon=True)).start()
    for _ in range(3):
        with Running(tmp_path, content) as run:
            until(lambda: run.metric("rows_total") > 500, 180)
    with Running(tmp_path, content) as run:
        stopping.set()
        poster.join(180)
        assert run.ready().stop() == 0
    with Running(tmp_path, content | {"grace": "1s"}) as run:
        run.ready()
        web.post(f"http://{address}/events", json=[{"time": time.time()}] * 30)
        assert until(lambda: firing(tmp_path), 180)[0]["value"] == 10 * len(answered)


def test_a_pipe_is_read_through_a_kill_and_to_its_end(tmp_path):
    content, now, (reading, writing) = recipe(SOURCES, 2) | SINK, int(time.time()), os.pipe()
    lines = [f"{now - 200 + n},/cart,{900 if n in (100, 149) else 20 + n % 7}" for n in range(150)]
    with Running(tmp_path, content, stdin=reading):
        os.write(writing, "\r\n".join(["time,route,milliseconds", *lines[:101], ""]).encode())
        until(lambda: firing(tmp_path), 180)
    os.write(writing, "\r\n".join(lines[101:]).encode())
    os.close(writing)
    with Running(tmp_path, content, stdin=reading) as run:
        assert (run.process.wait(180), "skipped" in run.log) == (0, False)
    os.close(reading)
    assert len({alert["id"] for alert in firing(tmp_path)}) == 2


def test_two_replicas_send_the_same_and_one_goes_on_alone(tmp_path):
    topic, content = Topic(), recipe(REPLICAS, 0) | {"grace": "5m"}
    content["source"] |= topic.settings()
    content["monitors"][0] |= {"every": "1s", "alert": {"resolve_after": 200}}

    def send(start, end):
        counts = {at: 100 if at in (100, 490, 900) else 4 + at % 3 for at in range(start, end)}
        topic.send({"timestamp": NOON + at, "page": "/"} for at, n in counts.items() for _ in range(n))

    def replica(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return Running(tmp_path / name, content, REPLICA=name, PAGERDUTY_KEY=name)

    def events(name):
        """A kill may repeat one."""
        own = [event for event in pager.accepted if event["routing_key"] == name]
        return list(dict.fromkeys((event["event_action"], event["dedup_key"]) for event in own))

    with Receiver() as pager:
        content["sinks"][0]["url"] = pager.url
        with replica("b") as survivor:
            with replica("a") as lost:
                lost.said("caught up"), survivor.said("caught up")
                send(0, 800)
                until(lambda: len(events("a")) == len(events("b")) == 3, 180)
            assert (lost.process.returncode, events("a")) == (-9, events("b"))
            send(800, 1500)
            until(lambda: len(events("b")) == 6)
        with replica("a") as returned:
            returned.said("caught up")
            until(lambda: not returned.metric("outbox_waiting"))
    assert [action for action, _ in events("b")] == ["trigger", "resolve"] * 3
    assert events("a") == events("b")[:4]  # it resolves what it had raised, and leaves the rest to b
