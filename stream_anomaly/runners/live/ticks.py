"""What the pipeline is told of a read, beside its rows."""

import pyarrow as pa

from stream_anomaly.arrays import to_numpy
from stream_anomaly.eventtime.tick import Sample, SourceTick, Tick, samples_of
from stream_anomaly.points import Ints
from stream_anomaly_connectors.sources.live import Progress


def tick_of(now: int, progress: Progress, rows: pa.RecordBatch | None, partitions: Ints) -> Tick:
    """`partitions` has that of each row."""
    samples = samples_of(to_numpy(rows["time"]), partitions) if rows else []
    is_pushed = bool(progress.parts) and all(part.source.is_pushed for part, _ in progress.parts)
    if len(progress.parts) < 2:
        return _tick(now, progress, samples, is_pushed)
    tick = _tick(now, progress, [own for own in samples if own.partition in progress.lag], is_pushed)
    tick.lost = all(own.lost for _, own in progress.parts)
    for part, own in progress.parts:
        has_messages = part is progress.latest
        own_tick = _tick(now, own, samples if has_messages else [], part.source.is_pushed)
        span = (part.partitions.start, part.partitions.stop)
        tick.sources.append(
            SourceTick(part.number, part.name, span, own_tick, has_messages, part.source.is_sampled)
        )
    return tick


def _tick(now: int, progress: Progress, samples: list[Sample], is_pushed: bool) -> Tick:
    is_away, has_lost = bool(progress.trouble), bool(progress.lost)
    return Tick(
        now,
        progress.checked,
        progress.lag,
        samples,
        is_away,
        has_lost,
        pushed=is_pushed,
        ended=progress.has_ended,
    )
