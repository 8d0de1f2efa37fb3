"""Makes the states in format-2/, with `python -m tests.stored.format_2`.

Run it again if what is saved changes before format 2 is released, and never after that.
"""

import shutil
from pathlib import Path

import stream_anomaly as sa
from stream_anomaly.config import SparkConfig
from stream_anomaly.runners.spark.session import session
from tests.live.test_actions import TOLD, OnCall
from tests.spark.test_shards import Query
from tests.stored import cases

STORED = Path(__file__).with_name("format-2")
_Z = {"detector": {"type": "robust-z", "window": 50}}
MONITORS = [
    *cases.MONITORS,
    {"name": "sliced", "every": "1h", "agg": "sum", "value": "value", "dimensions": "host"},
    {"name": "ratio", "every": "2h", "per": "other", **cases.COMMON, **_Z},
    {"name": "distinct", "every": "4h", "agg": "distinct", "value": "host", **_Z},
    {"name": "counter", "counter": True, "key": "host", "value": "total", **_Z},
]
CONFIG = {"derive": {"total": "epoch(time) + other"}, "monitors": MONITORS}
ON_SPARK = {"time": "time", "where": "value > 0", "monitors": MONITORS[1:5], "spark": {"shards": 2}}


def shards():
    """Spark's checkpoint holds each one's state as a blob."""
    return Query(ON_SPARK)


def on_spark(spark, content, rows, checkpoint):
    """The alerts, as JSON, of a query that takes all Parquet files of a folder."""
    found, schema = [], "time timestamp, host string, value double, other double"
    alerts = sa.spark.detect(spark.readStream.schema(schema).parquet(str(rows)), content)
    writer = alerts.writeStream.foreachBatch(lambda frame, _: found.extend(frame.toJSON().collect()))
    writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).start().awaitTermination()
    return found


def stream(**options):
    return sa.Stream(config=CONFIG, time="time", **options)


def service(folder, hour):
    now = cases.START.timestamp() + (hour - 1) * 3600
    return OnCall(folder, now=now, checkpoint="1000h", sinks=[TOLD], **CONFIG)


def send(run, start, end):
    for hour in range(start, end):
        run.tick(cases.messages(hour, hour + 1), seconds=3600)


def before_the_crash(folder):
    """The checkpoint holds a silence and an expected incident, and the journal an acknowledgement."""

    def mark(kind, monitor, host):
        (incident,) = (
            own.incident
            for own in run.pipeline.firing()
            if (own.monitor, own.labels.get("host"), own.kind) == (monitor, host, "anomaly")
        )
        run.mark(kind, incident, by="on-call")

    run = service(folder, cases.CHECKPOINT - 20)
    run.checkpointer._not_before = float("inf")  # no checkpoint but the one below
    run.tick(cases.messages(0, cases.CHECKPOINT - 20), seconds=0)
    send(run, cases.CHECKPOINT - 20, cases.CHECKPOINT + 1)
    mark("expected", "z", "a")
    run.silence("4d", monitor="shesd", labels={"host": "a"})
    run.checkpointer.begin_checkpoint()
    run.checkpointer.await_checkpoint()
    send(run, cases.CHECKPOINT + 1, cases.SAVED)
    mark("ack", "z", "b")
    return run


if __name__ == "__main__":
    shutil.rmtree(STORED, ignore_errors=True)
    before_the_crash(STORED / "crashed").folder.close()
    (saved := stream()).feed(cases.rows(0, cases.SAVED))
    saved.save(STORED / "stream.npz")
    (query := shards()).batch(cases.rows(0, cases.SAVED))
    for shard, blob in query.blobs.items():
        (STORED / f"shard-{shard}.npz").write_bytes(blob)
    (folder := Path("/tmp/format-2/rows")).mkdir(parents=True, exist_ok=True)
    cases.rows(0, cases.SAVED).to_parquet(folder / "1.parquet", index=False, coerce_timestamps="us")
    with session("local[1]", SparkConfig(options={"spark.sql.shuffle.partitions": "1"})) as spark:
        on_spark(spark, ON_SPARK, folder, STORED / "spark")
