"""One micro-batch of one shard: its state as a blob and its blocks in, the next blob and the alerts out.

Spark's own watermark would jump with a single stray time, and would drop rows unseen. The pipeline's is
worked out from the samples that every shard gets, so all shards agree on it.
"""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.arrays import to_numpy, unpack
from stream_anomaly.durations import SECOND
from stream_anomaly.eventtime.partition import LONGEST_WAIT
from stream_anomaly.eventtime.tick import END, Sample, Tick
from stream_anomaly.eventtime.watermarks import Watermarks
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners.spark.job import Job, Layout
from stream_anomaly.runners.spark.shard import Report, pipeline_for, refuse_unusable
from stream_anomaly.runners.spark.shuffle import Block
from stream_anomaly.saved import decode, encode
from stream_anomaly.state.migrations import migrate
from stream_anomaly_connectors.sinks.sink import MONITOR

BEYOND_SKEW = "beyond the skew"
_FASTER = 2  # a factor on the clock's pace
_OVERRUN = 30 * SECOND  # a micro-batch that is later than its trigger by more shows that the query was down


def run_batch(
    job: Job, shard: int, blob: bytes | None, blocks: Iterable[Block], now: int
) -> tuple[bytes, list[Alert], Report]:
    """`now` is the micro-batch's time by Spark's log, so a repeat after a crash gives the same alerts."""
    pipeline, blocks = pipeline_for(job, streaming=True), sorted(blocks, key=lambda block: block.rank)
    engine, alerts = pipeline.engine, []
    if blob:
        alerts = _restore(pipeline, job, blob)
    elif not job.after_backlog:  # Spark has found the source empty so far
        pipeline.step(None, _tick(pipeline, job, [], now))
    for block in blocks:
        engine.skipped.merge(block.skipped)
        if (rows := unpack(block.rows)) is not None:
            late = int(np.searchsorted(to_numpy(rows["time"]), pipeline.watermark))
            pipeline.count_skipped(rows.slice(0, late), BEYOND_SKEW)
            pipeline.add(rows, now)
    coverage = [own for block in blocks for own in block.coverage] if job.silence_counts else []
    alerts += pipeline.step(None, _tick(pipeline, job, blocks, now), coverage)
    if pipeline.state.source.frontier is None:
        refuse_unusable(engine)  # while nothing has been of use, the config is at fault

    arrays: Any = pipeline.snapshot() | {"layout": encode(job.layout)}
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    watermark = None if pipeline.watermark == -END else pipeline.watermark
    report = Report(engine.skipped, engine.summaries(), pipeline.health.firing(), watermark, file.tell())
    tells_health = job.silence_counts and not shard  # every shard finds the same
    return file.getvalue(), [alert for alert in alerts if tells_health or alert.monitor != MONITOR], report


def _restore(pipeline: Pipeline, job: Job, blob: bytes) -> list[Alert]:
    with np.load(io.BytesIO(blob), allow_pickle=False) as file:
        state = migrate(file, pipeline.engine.config)
        job.refuse_change(decode(state["layout"], Layout))
        alerts = pipeline.restore(state)
    if (waiting := pipeline.waiting.take()) is not None:
        pipeline.waiting.add(job.conformed(waiting))
    return alerts


def _tick(pipeline: Pipeline, job: Job, blocks: list[Block], now: int) -> Tick:
    """Spark tells no lag. A partition has some if its micro-batch is over half full, or it is catching up."""
    samples = sorted((block.sample for block in blocks if block.sample), key=lambda own: own.latest[-1])
    is_full = bool(job.full_batch and 2 * sum(block.offsets for block in blocks) > job.full_batch)
    source = pipeline.state.source
    lag = dict.fromkeys(source.partitions or [own.partition for own in samples] or [0], 0)
    lag |= {own.partition: int(is_full or _is_catching_up(source, own, samples[-1], now)) for own in samples}
    return Tick(now, now if job.silence_counts else None, lag, samples, interval=job.trigger + _OVERRUN)


def _is_catching_up(source: Watermarks, own: Sample, fastest: Sample, now: int) -> bool:
    """Whether it trails another partition, and its times run faster than the clock or may do so."""
    partition, reached = source.partitions.get(own.partition), own.latest[-1]
    if reached >= fastest.latest[-1] - LONGEST_WAIT or own.partition == fastest.partition:
        return False
    if not (partition and partition.recent):
        return True
    return reached - max(partition.recent) > _FASTER * (now - partition.arrival)
