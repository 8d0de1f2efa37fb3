"""One shard's pipeline, and how it takes a whole input at once."""

from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.arrays import unpack
from stream_anomaly.engine.engine import Engine, Summary
from stream_anomaly.errors import InputError
from stream_anomaly.eventtime.reorder import ReorderBuffer
from stream_anomaly.eventtime.tick import END
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.runners.spark.shuffle import UNUSABLE, Block, Rank


class Report(msgspec.Struct):
    """What a shard tells of itself, after a micro-batch or at the end of its input."""

    skipped: Skipped
    summaries: list[Summary]
    firing: list[Alert] = []  # at the end of its input; in a stream, those about the monitors' health
    watermark: int | None = None
    state_bytes: int = 0
    latest: int | None = None  # the last row's time, at the end of its input


def pipeline_for(job: Job, streaming: bool) -> Pipeline:
    config = job.shard_config(saved=streaming)
    filters = {name: f"filter:{place}" for place, name in enumerate(config.filters)}
    names = [filters.get(name, name) for name in job.schema.names]

    def adapt(rows: pa.RecordBatch) -> pa.RecordBatch:
        return job.conformed(rows).rename_columns(names)

    pipeline = Pipeline(config, "watermark" if streaming else "sorted", adapt=adapt)
    if job.escalates:
        pipeline.engine.with_escalations()
    return pipeline


def refuse_unusable(engine: Engine) -> None:
    if why := engine.skipped.examples.get(UNUSABLE):
        raise InputError(why)


def replay_shard(job: Job, blocks: Iterable[Block]) -> Iterator[tuple[list[Alert], Report | None]]:
    """Takes all of a shard's blocks, in order of their first times, and holds only those that overlap."""
    pipeline, held = pipeline_for(job, streaming=False), dict[Rank, ReorderBuffer]()
    engine = pipeline.engine
    for block in blocks:
        engine.skipped.merge(block.skipped)
        if block.rows:
            yield pipeline.step(_merged(held, block.first - 1)), None
            held.setdefault(block.rank, ReorderBuffer()).add(unpack(block.rows))
    refuse_unusable(engine)
    alerts = pipeline.step(_merged(held, END)) + pipeline.finish()
    yield alerts, Report(engine.skipped, engine.summaries(), engine.firing(), latest=pipeline.latest)


def _merged(held: dict[Rank, ReorderBuffer], until: int) -> pa.RecordBatch | None:
    due = ReorderBuffer()
    for rank in sorted(held):
        due.add(held[rank].take(until))
        if not len(held[rank]):
            del held[rank]
    return due.rest()
