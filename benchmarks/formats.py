"""`run` on Avro and Protobuf from a real broker, beside plain loops of the same client, a decoder and River.

    source .ci/services
    python -m benchmarks.formats [--scale 1]

Rates are per CPU second, and leave out the start-up.
"""

import argparse
import io
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, islice, product
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import fastavro
import numpy as np
from confluent_kafka import Consumer
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaConsumer
from river import anomaly

from benchmarks.live import now_ms, read_up_to
from benchmarks.timing import compare
from tests.formats.helpers import StandIn, Writer, classes, record
from tests.live.harness import Running
from tests.services import REAL_KAFKA, Topic

_KEYS, _WARMING, _FOR_PEERS = 1000, 200, 60_000
_MONITOR = {"name": "points", "key": "page", "value": "value", "alert": {"no_data": False}}
_TIME = {"type": "long", "logicalType": "timestamp-millis"}
_AVRO = record(time=_TIME, page="string", value="double", status="int", agent=["null", "string"])
_PROTO = """syntax = "proto3";
message Event { int64 time = 1; string page = 2; double value = 3; int32 status = 4; string agent = 5; }"""

Decode = Callable[[bytes], Any]


def avro(writer: Writer, _: Path, context: Any) -> tuple[Any, Any, dict[str, Decode]]:
    """How to write an event, how to get the key and value of one that was read, and the ways to read one."""
    parsed, confluent = fastavro.parse_schema(_AVRO), AvroDeserializer(writer.client)
    decoders = {
        "fastavro": lambda body: fastavro.schemaless_reader(io.BytesIO(body[5:]), parsed),
        "Confluent's deserializer": lambda body: confluent(body, context),
    }
    header = writer.avro(_AVRO)({"time": 0, "page": "", "value": 0, "status": 0})[:5]

    def write(event: dict[str, Any]) -> bytes:
        fastavro.schemaless_writer(file := io.BytesIO(), parsed, event)
        return header + file.getvalue()

    return write, itemgetter("page", "value"), decoders


def protobuf(writer: Writer, folder: Path, context: Any) -> tuple[Any, Any, dict[str, Decode]]:
    (path := folder / "event.proto").write_text(_PROTO)
    confluent = ProtobufDeserializer(kind := classes(path)("Event"))
    decoders = {
        "protobuf": lambda body: kind.FromString(body[6:]),
        "Confluent's deserializer": lambda body: confluent(body, context),
    }
    header = writer.protobuf(kind)(kind())
    return lambda event: header + kind(**event).SerializeToString(), attrgetter("page", "value"), decoders


def send(topic: Topic, write: Callable[[dict[str, Any]], bytes], seconds: range) -> int:
    """An event a second for each key, which keeps to its partition."""
    for second in seconds:
        for key, value in enumerate(np.random.default_rng(second).normal(100, 2, _KEYS).tolist()):
            event = {"time": second * 1000, "page": f"/articles/{key:07d}", "value": value}
            body = write(event | {"status": 200, "agent": "Mozilla/5.0 X11"})
            topic.producer.produce(topic.name, body, partition=key % 4)
        if second % 50 == 0:
            topic.producer.flush()
    topic.producer.flush()
    return len(seconds) * _KEYS


def bodies(topic: Topic, client: str) -> Iterator[bytes]:
    consumer: Any
    if client == "confluent":
        consumer = Consumer(
            {
                "bootstrap.servers": topic.brokers,
                "group.id": str(time.time()),
                "auto.offset.reset": "earliest",
            }
        )
        consumer.subscribe([topic.name])
        found = (one.value() for one in chain.from_iterable(iter(lambda: consumer.consume(1000, 1), None)))
    else:
        consumer = KafkaConsumer(topic.name, bootstrap_servers=topic.brokers, auto_offset_reset="earliest")
        found = (one.value for one in consumer)
    try:
        yield from found
    finally:
        consumer.close()


def plain_loop(messages: Iterator[bytes], decode: Decode, fields: Any) -> float:
    """As in the service, each key is past its learning period, in which River gives no score."""
    scorers = {f"/articles/{key:07d}": anomaly.GaussianScorer() for key in range(_KEYS)}
    for scorer, value in product(
        scorers.values(), np.random.default_rng(0).normal(100, 2, _WARMING).tolist()
    ):
        scorer.learn_one(None, value)
    decode(next(messages))
    start = time.process_time()
    for body in islice(messages, _FOR_PEERS):
        page, value = fields(decode(body))
        scorer = scorers[page]
        scorer.score_one(None, value)
        scorer.learn_one(None, value)
    return _FOR_PEERS / (time.process_time() - start)


def measure(form: Any, registry: StandIn, folder: Path, steps: int) -> None:
    """A first part warms the services, which are then held until the rest is there, and go on one by one."""
    topic, end, name = Topic(), now_ms() // 1000, form.__name__
    write, fields, decoders = form(
        Writer(registry.url), folder, SerializationContext(topic.name, MessageField.VALUE)
    )
    warming = send(topic, write, range(end - steps - _WARMING, end - steps))
    with ExitStack() as stack:
        runs = {}
        for client in ("kafka-python", "confluent"):
            source = {
                "type": "kafka",
                **topic.settings(client),
                "format": name,
                "schema_registry": registry.url,
            }
            sinks = [{"type": "file", "path": "alerts.jsonl"}]
            (own := folder / client).mkdir()
            content = {"source": source, "time": "time", "monitors": [_MONITOR], "sinks": sinks}
            read_up_to(run := stack.enter_context(Running(own, content, quiet=True)), warming)
            runs[client] = run, run.metric("process_cpu_seconds_total")
            run.process.send_signal(signal.SIGSTOP)
        count = send(topic, write, range(end - steps, end))
        for client, (run, start) in runs.items():
            run.process.send_signal(signal.SIGCONT)
            read_up_to(run, warming + count)
            rate = count / (run.metric("process_cpu_seconds_total") - start)
            assert not run.metric("skipped_rows_total"), run.log
            run.stop()
            for decoder, decode in decoders.items():
                peer = plain_loop(bodies(topic, client), decode, fields)
                compare(f"{name} with {client}, each judged", rate, f"the loop with {decoder}", peer, 2)
    topic.delete()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="shrinks it, for a quick try")
    steps = int(800 * parser.parse_args().scale)
    if not REAL_KAFKA:
        sys.exit("TEST_KAFKA must name a broker; `source .ci/services` starts one")
    for form in (avro, protobuf):
        with StandIn() as registry, tempfile.TemporaryDirectory() as folder:
            measure(form, registry, Path(folder), steps)


if __name__ == "__main__":
    main()
