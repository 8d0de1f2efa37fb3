"""The formats through Kafka, in `check` and in `run`."""

import json
import threading
import time
from base64 import b64decode, b64encode
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from stream_anomaly.runners.live import service, watchdog
from stream_anomaly_connectors.decoders.binary import decoders
from stream_anomaly_connectors.sources.kafka import Kafka
from tests.formats.helpers import REAL_REGISTRY, Writer, classes, record
from tests.live.harness import NOON, POINTS, Running
from tests.services import Receiver, Topic, both_clients, free_address, until
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/formats.md"
PAYMENT = {"time": {"type": "long", "logicalType": "timestamp-millis"}, "shop": "string", "amount": "double"}
MONITOR = POINTS | {"key": "shop", "value": "amount"}


def payments(start, end, spikes=(), first=NOON):
    """One each second."""
    return [
        {
            "time": datetime.fromtimestamp(first + second, UTC),
            "shop": "north",
            "amount": 900.0 if second in spikes else 100.0 + second * 7 % 5,
        }
        for second in range(start, end)
    ]


def avro_config(topic, url, **more):
    source = {"type": "kafka", **topic.settings(), "format": "avro", "schema_registry": url}
    return {"source": source, "monitors": [MONITOR], **more}


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content):
        Path("config.yaml").write_text(yaml.safe_dump(content))
        ran = cli("check", "config.yaml")
        return ran.status, " ".join((ran.out + ran.err).split())

    return run


@both_clients
@pytest.mark.parametrize(
    "recipe", [*map(yaml.safe_load, blocks(PAGE, "yaml"))], ids=lambda one: one["source"]["format"]
)
def test_the_recipes_work(recipe, client, registry, check, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", "s3cret")
    registry.authorization = "Basic " + b64encode(b"detector:s3cret").decode()
    Path("payment.proto").write_text(blocks(PAGE, "proto")[0])
    topic, source = Topic(), dict(recipe["source"])
    if source["format"] == "avro":
        source["schema_registry"] = source["schema_registry"] | {
            "url": (url := REAL_REGISTRY or registry.url)
        }
        bodies = map(Writer(url).avro(record(**PAYMENT)), payments(0, 40))
    elif source["format"] == "protobuf":
        write = Writer(registry.url).protobuf(payment := classes(Path("payment.proto"))("shop.Payment"))
        bodies = (write(payment(**one)) for one in payments(0, 40))
    else:
        write = Writer(registry.url).json()
        bodies = (write(one | {"time": one["time"].isoformat()}) for one in payments(0, 40))
    topic.send(bodies)
    status, said = check(recipe | {"source": source | topic.settings(client)})
    assert (status, "40 rows from 40 messages" in said, "warning" in said) == (0, True, False), said


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        (
            b"\0\0\0\0\1\x80\xd0\x0anorth",
            "time",
            "binary, not JSON; set the source's `format` to avro or protobuf",
        ),
        (b"\n\5north\x10\x07", None, "binary, not JSON; set the source's `format`"),
        (b'\0\0\0\0\1{"a": 1}', None, "the source needs `format: json-schema`"),
    ],
)
def test_binary_messages_under_the_default_format_are_an_error(check, body, field, words):
    (topic := Topic()).send([body] * 20)
    status, said = check(
        {"source": {"type": "kafka", **topic.settings()}, "time": field, "monitors": [MONITOR]}
    )
    assert (status, words in said) == (2, True), said


def test_check_tries_the_registry_even_on_an_empty_topic(check, registry):
    topic, address = Topic(), free_address()
    assert (
        f"the schema registry at http://{address}: cannot connect"
        in check(avro_config(topic, f"http://{address}"))[1]
    )
    assert "nothing yet" in check(avro_config(topic, registry.url))[1]
    topic.send([{"time": 1}] * 20)
    status, said = check(avro_config(topic, registry.url))
    assert (status, "doesn't start with a schema's id; check the source's `format`" in said) == (2, True), (
        said
    )


@pytest.mark.parametrize("fault", ["away", "replica behind"])
def test_a_batch_counts_as_unread_until_its_schema_is_known(registry, fault, monkeypatch):
    monkeypatch.setattr(decoders, "_REPLICATION", 1000)
    topic, writer = Topic(), Writer(registry.url)
    topic.send([writer.avro(record(a="int"))({"a": 1})], partition=0)
    source = Kafka.parse(topic.settings() | {"format": "avro", "schema_registry": registry.url})
    with closing(source.open({})) as reader:

        def read_until(condition):
            return until(lambda: condition(*(found := reader.read(0.1, ()))) and found)

        _, before = read_until(lambda messages, _: messages.bodies)
        asked = len(registry.reads)
        registry.refusal, registry.hidden = (503, set()) if fault == "away" else (None, {2})
        topic.send([writer.avro(record(a="long"))({"a": 2})], partition=0)
        messages, progress = read_until(
            lambda messages, _: messages.bodies or len(registry.reads) > asked + 2
        )
        assert (messages.bodies, progress.position, progress.lag[0]) == ((), before.position, 1)
        assert bool(progress.trouble) == (fault == "away")
        registry.refusal, registry.hidden = None, set()
        messages, progress = read_until(lambda messages, _: messages.bodies)
    assert messages.decoder.decode(messages.bodies, ("a",)).rows.to_pydict() == {"a": [2]}
    assert (progress.trouble, progress.position["offsets"][0]) == (None, 2)


def test_a_kill_while_the_registry_is_away_loses_nothing(tmp_path, registry):
    topic, writer, start = Topic(), Writer(registry.url), int(time.time()) - 200
    registry.authorization = "Basic " + b64encode(b"ann:s3cret").decode()
    old, new = writer.avro(record(**PAYMENT)), writer.avro(record(coupon=["null", "string"], **PAYMENT))
    with Receiver() as receiver:
        sinks = [{"type": "webhook", "url": receiver.url}]
        content = avro_config(topic, registry.url.replace("//", "//ann:s3cret@"), sinks=sinks)

        def spikes():
            return {one["id"]: one["time"] for one in receiver.accepted if one["value"] == 900}

        topic.send(
            [*map(old, payments(0, 100, [90], start)), cut := old(payments(0, 1)[0])[:-1]], partition=0
        )
        with Running(tmp_path, content) as first:
            until(lambda: spikes() and first.metric("rows_total") == 101)
            registry.refusal = 503
            topic.send(map(new, payments(100, 200, [150], start)), partition=0)
            until(lambda: "schema registry" in first.get("/healthz").text)
        with Running(tmp_path, content) as second:
            until(lambda: "HTTP 503" in second.get("/healthz").text)
            registry.refusal = None
            until(lambda: len(set(spikes().values())) == 2 and second.get("/healthz").is_success)
            assert second.metric("skipped_rows_total") <= 1  # the one that was cut
            assert second.stop() == 0
    letters = (tmp_path / "state/dead-letters.jsonl").read_text().splitlines()
    assert {b64decode(json.loads(letter)["base64"]) for letter in letters} == {cut}
    assert "offset 100: it doesn't fit its schema 1" in first.log + second.log
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert b"s3cret" not in stored + (first.log + second.log).encode()


def test_the_sinks_are_told_of_a_registry_that_is_away(tmp_path, registry, monkeypatch):
    monkeypatch.setattr(watchdog, "_ALERT_AFTER", 0)
    (topic := Topic()).send(map(Writer(registry.url).avro(record(**PAYMENT)), payments(0, 30)))
    registry.refusal, stopping = 500, threading.Event()
    with Receiver() as receiver:
        more = {"sinks": [{"type": "webhook", "url": receiver.url}], "state": str(tmp_path), "metrics": 0}
        run = threading.Thread(target=service.run, args=[avro_config(topic, registry.url, **more), stopping])
        run.start()
        try:
            assert (
                f"schema registry at {registry.url}: HTTP 500"
                in until(lambda: receiver.accepted)[0]["message"]
            )
            registry.refusal = None
            until(lambda: len(receiver.accepted) > 1)
        finally:
            stopping.set()
            run.join()
    told = [(one["monitor"], one["status"]) for one in receiver.accepted]
    assert told == [("_source", "firing"), ("_source", "resolved")]
    assert not (tmp_path / "dead-letters.jsonl").exists()
