"""The plan that Spark runs: input, blocks, shards, findings."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config
from stream_anomaly.parsing.parser import Parser
from stream_anomaly.parsing.plan import SAMPLE_ROWS
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.spark import shuffle, splits
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.runners.spark.micro_batch import run_batch
from stream_anomaly.runners.spark.shard import Report, replay_shard
from stream_anomaly_connectors.decoders.decoder import Decoder
from stream_anomaly_connectors.decoders.json import JSON
from stream_anomaly_connectors.sources.files.columnar import TableReader

log = logging.getLogger(__name__)

Read = Callable[[int, splits.Batches], Iterator[shuffle.Split]]
"""Takes a task's number and its batches."""

_KAFKA = {"value": "binary", "partition": "int", "offset": "bigint", "timestamp": "timestamp"}
_BLOCKS = pa.schema({"shard": pa.int32(), "first": pa.int64(), "block": pa.binary()})
_FINDINGS = pa.schema({"alert": pa.string(), "report": pa.string()})  # JSON, one or the other
_FINDINGS_DDL = "alert string, report string"


def prepare(frame: DataFrame, config: Config, decoder: Decoder = JSON) -> tuple[DataFrame, Job, Read]:
    """Matches the config to the columns here on the driver, so that a mistake is a plain error."""
    if _KAFKA.items() <= dict(frame.dtypes).items():
        job = Job.of(config)
        Intake(job.config)
        return frame.select(*_KAFKA), job, partial(splits.of_messages, job.config, decoder=decoder)
    head = frame
    if frame.isStreaming:
        Job.of(config)  # there are no rows yet to choose the values from
        head = frame.sparkSession.createDataFrame([], frame.schema)
    sample = TableReader(head.limit(SAMPLE_ROWS if head is frame else 0).toArrow(), "the DataFrame").sample()
    parser = Parser(config.request(), sample)
    job = Job.of(config.with_values(parser.numbers).model_copy(update={"time": parser.time}))
    # Spark reads only the columns that are selected. A nested field is named by its dotted path.
    needed = [
        own
        for own in frame.columns
        if any(f"{name}.".startswith(f"{own.strip()}.") for name in parser.columns)
    ]
    narrow = frame.select(*(f"`{name.replace('`', '``')}`" for name in needed or frame.columns[:1]))
    return narrow, job, partial(splits.of_table, job.config, None if frame.isStreaming else sample)


def findings(frame: DataFrame, job: Job, read: Read) -> DataFrame:
    """Each shard's alerts in their order, and its reports."""
    posted = frame.mapInArrow(partial(_post, job, read), "shard int, first long, block binary")
    if not frame.isStreaming:
        in_order = posted.repartitionById(job.shards, "shard").sortWithinPartitions("first")
        return in_order.mapInArrow(partial(_replay, job), _FINDINGS_DDL)
    timeout = GroupStateTimeout.ProcessingTimeTimeout if job.silence_counts else GroupStateTimeout.NoTimeout
    return posted.groupBy("shard").applyInPandasWithState(
        partial(_micro_batch, job), _FINDINGS_DDL, "blob binary", "append", timeout
    )


def _post(job: Job, read: Read, batches: splits.Batches) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    for split in read(task.partitionId() if task else 0, batches):
        posted = list(shuffle.post(job, split))
        columns = [
            range(job.shards),
            [own.first for own in posted],
            list(map(msgspec.msgpack.encode, posted)),
        ]
        yield pa.record_batch(columns, schema=_BLOCKS)


def _replay(job: Job, batches: splits.Batches) -> Iterator[pa.RecordBatch]:
    received = (shuffle.decode(cell.as_buffer()) for batch in batches for cell in batch["block"])
    for alerts, report in replay_shard(job, received):
        if alerts or report:
            yield _found(job, alerts, report)


def _micro_batch(
    job: Job, key: Any, frames: Iterable[pd.DataFrame], state: GroupState
) -> Iterator[pd.DataFrame]:
    received = [shuffle.decode(cell) for frame in frames for cell in frame["block"]]
    now = state.getCurrentProcessingTimeMs() * 1_000_000
    blob, alerts, report = run_batch(job, int(key[0]), state.get[0] if state.exists else None, received, now)
    state.update((blob,))
    if job.silence_counts:
        state.setTimeoutDuration(1)  # so the shard is called in every micro-batch, with or without blocks
    yield _found(job, alerts, report).to_pandas()


def _found(job: Job, alerts: list[Alert], report: Report | None) -> pa.RecordBatch:
    rows = [{"alert": alert.to_json()} for alert in alerts]
    if report:
        rows.append({"report": msgspec.json.encode(report)})
        for note in report.skipped.notes() if job.warns else ():
            log.warning("stream-anomaly: %r", note)
    return pa.RecordBatch.from_pylist(rows, _FINDINGS)


def collect(found: DataFrame) -> tuple[list[Alert], list[Report]]:
    rows = found.collect()
    return (
        [msgspec.json.decode(row.alert, type=Alert) for row in rows if row.alert],
        [msgspec.json.decode(row.report, type=Report) for row in rows if row.report],
    )
