"""`--engine spark` as users run it: each command is a process with a JVM of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import ANY

import msgspec
import pytest
import yaml

from tests.helpers import at
from tests.services import Receiver, Topic, free_address, needs_own_kafka, until, web
from tests.spark.cases import (
    COUNTS,
    POINTS,
    SMALL,
    config_of,
    cut,
    in_one_process,
    needs_spark,
    points,
    views,
)

pytestmark = needs_spark
PATIENCE = 240  # seconds


def write_config(folder, content, **options):
    content["spark"] |= {"trigger": "1s", "options": SMALL | options}
    (path := folder / "config.yaml").write_text(yaml.safe_dump(content | {"state": str(folder / "state")}))
    return path


def as_json(alerts, **more):
    return {alert.id: msgspec.to_builtins(alert) | more for alert in alerts}


@contextmanager
def running(config):
    """Yields the process, and a way to wait for something while it lives. The JVM is in its process group."""
    log = config.with_suffix(".log")
    words = [
        sys.executable,
        "-m",
        "stream_anomaly",
        "run",
        config,
        "--engine",
        "spark",
        "--master",
        "local[2]",
    ]
    with log.open("w") as file, subprocess.Popen(words, stderr=file, process_group=0) as process:

        def wait_for(condition):
            until(lambda: condition() or process.poll() is not None, PATIENCE)
            assert process.poll() is None, log.read_text()

        try:
            wait_for(lambda: "on Spark in" in log.read_text())
            yield process, wait_for
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def test_after_a_kill_and_a_restart_the_alerts_are_those_of_replay(tmp_path, cli):
    frame, inbox = views(), tmp_path / "inbox"
    inbox.mkdir()

    def arrive(name, text, modified=None):
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, modified and (modified, modified))
        (tmp_path / name).rename(inbox / name)

    with Receiver() as receiver:
        more = {"source": {"type": "file", "path": str(inbox)}, "metrics": (address := free_address())}
        content = config_of(
            COUNTS, sinks=[{"type": "webhook", "url": receiver.url, "summarize_after": 0}], **more
        )
        expected, config = as_json(in_one_process(frame, content)), write_config(tmp_path, content)
        first, second, third = (part.to_csv(index=False) for part in cut(frame, 3))
        with running(config) as (_, wait_for):
            arrive("1.csv", first)
            arrive("2.csv", second)
            wait_for(lambda: len(receiver.accepted) >= 10)
        # As if the kill had come between the outbox's commit and Spark's, so that the batch is repeated.
        commits = tmp_path / "state" / "spark" / "commits"
        batches = [int(path.name) for path in (commits.parent / "offsets").glob("[0-9]*")]
        for path in commits.glob(f"*{max(batches)}*"):
            path.unlink()
        arrive("3.csv", third, modified=1e9)  # an old file counts too
        with running(config) as (process, wait_for):
            wait_for(lambda: expected.keys() <= {alert["id"] for alert in receiver.accepted})
            arrive("2.csv", frame[:5].to_csv(index=False))  # and so does a reused name
            arrive("picture.png", "\x89PNG\0")
            counted = ('{cause="beyond the skew"} 5.0', '{cause="unusable input"} 1.0')
            wait_for(lambda: all(line in web.get(f"http://{address}/metrics").text for line in counted))
            listed = cli("incidents", config, "--all", "--json").out
            assert all(alert["incident"] in listed for alert in expected.values())
            process.send_signal(signal.SIGHUP)
            wait_for(lambda: "--engine spark needs a restart" in config.with_suffix(".log").read_text())
            for words in (["ack", config, "0" * 24], ["silence", config, "--monitor", "a", "--for", "1h"]):
                assert "--engine spark takes no actions" in cli(*words).err
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
    end = "2026-03-02T03:19"  # after it, the silence is an outage
    expected = {
        key: own | {"url": f"http://{address}/#incident={own['incident']}"} for key, own in expected.items()
    }
    assert {alert["id"]: alert for alert in receiver.accepted if alert["time"] < end} == expected
    ids = [alert["id"] for alert in receiver.accepted]
    assert len(ids) <= len(set(ids)) + 1  # only one that was on its way at the kill may come twice
    assert "5, beyond the skew" in config.with_suffix(".log").read_text()

    assert "the state of a run with --engine spark" in run_once(config).stderr
    content["spark"]["shards"] = 5
    refused = run_once(write_config(tmp_path, content), "--engine", "spark")
    assert refused.returncode == 2
    assert "spark.shards is 5, but the state was made with 4" in refused.stderr


def test_a_failure_of_spark_is_told_to_the_sinks(tmp_path, monkeypatch):
    from stream_anomaly.runners.spark import service

    def failing(*_):
        raise OSError("Spark failed: no broker")

    monkeypatch.setattr(service, "session", failing)
    with Receiver() as receiver, pytest.raises(OSError, match="no broker"):
        source, sinks = {"type": "file", "path": str(tmp_path)}, [{"type": "webhook", "url": receiver.url}]
        content = config_of(COUNTS, source=source, sinks=sinks, state=str(tmp_path / "state"))
        service.run(content, None, threading.Event())
    assert [(alert["monitor"], alert["status"]) for alert in receiver.accepted] == [("_source", "firing")]


def run_once(config, *words):
    words = [sys.executable, "-m", "stream_anomaly", "run", config, *words]
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)


@needs_own_kafka
@pytest.mark.skipif("TEST_SPARK_JARS" not in os.environ, reason="needs the Kafka connector of .ci/spark")
def test_from_kafka_over_tls_with_a_password_until_the_topic_falls_silent(tmp_path):
    frame, topic = points(), Topic(**{"linger.ms": 1000})
    frame["time"] = at(0) + (frame.time - at(0)) / 60  # a point a second
    ca, key = f"{os.environ['TEST_KAFKA_HOME']}/ca.pem", tmp_path / "key.pem"
    to_pkcs1 = ["openssl", "rsa", "-traditional", "-aes256", "-passout", "env:TEST_KAFKA_PASSWORD"]
    subprocess.run([*to_pkcs1, "-in", f"{os.environ['TEST_KAFKA_HOME']}/key.pem", "-out", key], check=True)
    source = {
        "type": "kafka",
        "brokers": os.environ["TEST_KAFKA_SECURE"],
        "topic": topic.name,
        "tls": {"ca": ca, "certificate": ca, "key": str(key), "password": "${TEST_KAFKA_PASSWORD}"},
        "sasl": {"mechanism": "SCRAM-SHA-512", "username": "tester", "password": "${TEST_KAFKA_PASSWORD}"},
    }
    sink = {"type": "file", "path": str(out := tmp_path / "alerts.jsonl")}
    monitor = POINTS | {"alert": {"no_data": "5s"}}
    content = config_of(monitor, skew="2s", source=source, sinks=[sink], metrics=free_address())
    expected = as_json(in_one_process(frame, content), url=ANY)
    config = write_config(tmp_path, content, **{"spark.jars": os.environ["TEST_SPARK_JARS"]})
    messages = [row | {"time": row["time"].isoformat()} for row in frame.to_dict("records")]

    def received():
        return {alert["id"]: alert for alert in map(json.loads, out.read_text().split("\n")[:-1])}

    out.touch()
    with running(config) as (process, wait_for):
        topic.send([b"{broken", *messages])
        wait_for(lambda: len(received()) >= len(expected) + 7)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    alerts = received()
    assert {id: alerts.pop(id) for id in expected} == expected
    assert [alert["kind"] for alert in alerts.values()] == ["no_data"] * 7
    assert "1, broken message" in config.with_suffix(".log").read_text()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert os.environ["TEST_KAFKA_PASSWORD"].encode() not in written


def test_on_a_cluster_of_two_executor_processes(tmp_path):
    frame, content = views(), config_of(COUNTS, POINTS)
    files = [tmp_path / f"{number}.parquet" for number in range(4)]
    for part, file in zip(cut(frame, 4), files, strict=True):
        part.to_parquet(file)
    (events := tmp_path / "events").mkdir()
    options = {
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": SMALL["spark.driver.extraJavaOptions"],
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(events),
    }
    words = ["replay", *files, "--config", write_config(tmp_path, content, **options), "--alerts", "-"]
    words += ["--engine", "spark", "--master", "local-cluster[2,1,1024]"]
    ran = subprocess.run(
        [sys.executable, "-m", "stream_anomaly", *words],
        capture_output=True,
        timeout=PATIENCE,
    )
    assert ran.returncode == 0, ran.stderr
    alerts = {alert["id"]: alert for alert in map(json.loads, ran.stdout.splitlines())}
    assert alerts == as_json(in_one_process(frame, content))
    logged = [json.loads(line) for path in events.rglob("events_*") for line in path.read_text().splitlines()]
    assert {own["Task Info"]["Executor ID"] for own in logged if "Task Info" in own} == {"0", "1"}
