"""Spark reads Kafka with the decoders of `run`."""

import json
import os
import pickle

import pyarrow as pa
import pytest

from stream_anomaly.config import Config
from stream_anomaly.runners.spark import splits
from stream_anomaly_connectors.decoders.decoder import Unavailable
from tests.formats.helpers import StandIn, Writer, classes, decoder_for, record
from tests.formats.test_live import MONITOR, PAGE, PAYMENT, payments
from tests.services import Topic, free_address, needs_real_kafka
from tests.spark.cases import needs_spark
from tests.spark.test_commands import running, write_config
from tests.test_docs import blocks


def test_a_task_fails_rather_than_skip_messages_whose_registry_is_away(monkeypatch):
    monkeypatch.setattr(splits, "_LONGEST_WAIT", 0)
    with StandIn() as registry:
        bodies = list(map(Writer(registry.url).avro(record(**PAYMENT)), payments(0, 3)))
        batch = pa.record_batch(
            {"value": bodies, "partition": [0] * 3, "offset": [0, 1, 2], "timestamp": [0] * 3}
        )
        decoder = pickle.loads(pickle.dumps(decoder_for(format="avro", schema_registry=registry.url)))
        config, registry.refusal = Config.parse({"monitors": [MONITOR]}), 503
        with pytest.raises(Unavailable, match="HTTP 503"):
            next(splits.of_messages(config, 0, [batch], decoder))
        registry.refusal = None
        assert next(splits.of_messages(config, 0, [batch], decoder)).rows["value:amount"].to_pylist() == [
            100,
            102,
            104,
        ]


@needs_spark
@needs_real_kafka
@pytest.mark.skipif("TEST_SPARK_JARS" not in os.environ, reason="needs the Kafka connector of .ci/spark")
def test_protobuf_with_a_registry_raises_its_alert(tmp_path):
    (path := tmp_path / "payment.proto").write_text(blocks(PAGE, "proto")[0])
    topic, payment, out = Topic(), classes(path)("shop.Payment"), tmp_path / "alerts.jsonl"
    with StandIn("Bearer s3cret") as registry:
        write, settings = (
            Writer(registry.url).protobuf(payment),
            {"url": registry.url, "token": "${TOKEN:-s3cret}"},
        )
        source = {"type": "kafka", **topic.settings(), "format": "protobuf", "schema_registry": settings}
        content = {
            "source": source,
            "time": "time",
            "monitors": [MONITOR],
            "sinks": [{"type": "file", "path": str(out)}],
        }
        content |= {"metrics": free_address(), "spark": {"shards": 1, "skew": "2s"}}
        config = write_config(tmp_path, content, **{"spark.jars": os.environ["TEST_SPARK_JARS"]})
        with running(config) as (_, wait_for):
            topic.send((write(payment(**one)) for one in payments(0, 120, [90])), partition=0)
            wait_for(lambda: out.exists() and "\n" in out.read_text())
    alert = json.loads(out.read_text().splitlines()[0])
    assert (alert["labels"], alert["value"], alert["time"]) == (
        {"shop": "north"},
        900,
        "2026-03-02T12:01:30Z",
    )
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path != config]
    assert not any(b"s3cret" in path.read_bytes() for path in written)
