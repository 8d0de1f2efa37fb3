"""Rows travel to their shards in blocks of Arrow bytes, so Spark never handles them one by one.

Every shard gets a block from every split of the input, with the same heartbeats in it: a few rows that
outline the split's times. So all shards agree on where the stream starts, pauses and ends.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import pack, to_arrow, to_numpy
from stream_anomaly.durations import HOUR
from stream_anomaly.engine.coverage import Coverage, Needs, of_messages
from stream_anomaly.eventtime.tick import Sample
from stream_anomaly.parsing.cells import plain
from stream_anomaly.parsing.parser import within_times
from stream_anomaly.parsing.passthrough import with_cells
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Flags, Ints
from stream_anomaly.runners.spark.job import Job

UNUSABLE = "unusable input"  # a whole file, or all of a task's messages

_HEARTBEATS = 5  # different times in each hour: enough to tell a start or a jump from a stray time
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

Rank = tuple[int, ...]
"""A split's place in the source. Rows with equal times are judged in this order."""


class Split(NamedTuple):
    rows: pa.RecordBatch | None  # typed
    skipped: Skipped
    rank: Rank
    partition: int = 0  # Kafka's
    offsets: int = 0  # that it spans there
    coverage: Sequence[Coverage] | None = None  # None: as its rows show it


class Block(msgspec.Struct, array_like=True):
    rows: bytes  # in time order
    rank: Rank
    first: int  # the split's earliest time
    sample: Sample | None
    offsets: int
    coverage: Sequence[Coverage]
    skipped: Skipped  # only the first shard is told


decode = msgspec.msgpack.Decoder(Block).decode


def post(job: Job, split: Split) -> Iterator[Block]:
    """One for each shard, in their order."""
    packed, first, sample = [b""] * job.shards, 0, None
    if rows := within_times(split.rows) if split.rows and job.config.where else split.rows:
        order = np.argsort(to_numpy(rows["time"]), kind="stable")
        times = to_numpy(rows["time"])[order]
        packed = [pack(part) for part in _by_shard(job, rows, order, _heartbeats(times))]
        first, sample = int(times[0]), Sample.of(split.partition, times)
    coverage = _coverage(job, split) if job.silence_counts else ()
    for shard, own in enumerate(packed):
        yield Block(
            own, split.rank, first, sample, split.offsets, coverage, Skipped() if shard else split.skipped
        )


def _coverage(job: Job, split: Split) -> Sequence[Coverage]:
    if split.coverage is not None:
        return split.coverage
    if rows := split.rows:
        return [of_messages(len(rows), rows, np.arange(len(rows))), *Needs(job.config).coverage(rows)]
    count = split.skipped.counts.get(UNUSABLE)
    return [of_messages(count, None, np.arange(0), split.skipped.examples[UNUSABLE])] if count else []


def _by_shard(job: Job, rows: pa.RecordBatch, order: Ints, heartbeats: Ints) -> Iterator[pa.RecordBatch]:
    count, routes = len(rows), job.layout.routes
    by_keys = {keys: _shards(rows, keys, job.shards)[order] for keys in set(routes.values())}
    holds = {sql: to_numpy(rows[f"filter:{place}"])[order] for place, sql in enumerate(job.config.filters)}
    if where := job.config.where:
        holds[WANTED] = to_numpy(rows[WANTED])[order]
    targets = []  # for each monitor, the shard of each row; -1 where it is not wanted
    for folder, monitor in job.monitors.items():
        seen = monitor.tallies(where) or holds.get(WANTED, True)
        target = np.where(seen, by_keys[routes[folder]], -1)
        targets.append(np.where(holds[monitor.filter], target, -1) if monitor.filter else target)
    sent = [(target * count + np.arange(count))[target >= 0] for target in targets]
    sent.append((np.arange(job.shards)[:, None] * count + heartbeats).ravel())
    pairs = np.sort(np.concatenate(sent))
    shard, place = np.divmod(pairs[_differs(pairs)], count)
    flags = [holds[sql][place] for sql in job.tallies]
    counted = np.where(holds.get(WANTED, True), np.maximum.reduce(targets), -1)
    flags += [target[place] == shard for target in (*targets, counted)]
    taken = with_cells(rows).select(job.schema.names[: -len(flags)]).take(to_arrow(order[place]))
    columns = [*map(plain, taken.columns), *map(to_arrow, flags)]
    posted = pa.RecordBatch.from_arrays(columns, schema=job.schema)
    bounds = np.searchsorted(shard, np.arange(job.shards + 1))
    return (posted.slice(start, length) for start, length in zip(bounds, np.diff(bounds), strict=False))


def _shards(rows: pa.RecordBatch, keys: Sequence[str], shards: int) -> Ints:
    """The hash is part of the state's format: another would part the series from their history."""
    hashes = np.zeros(len(rows), np.uint64)
    for name in keys:
        coded = pc.dictionary_encode(rows[f"key:{name}"])
        own = np.fromiter(map(crc32, coded.dictionary.cast(pa.binary()).to_pylist()), np.uint64)
        hashes = (hashes ^ own[to_numpy(coded.indices)]) * _HASH_FACTOR
    return (hashes >> np.uint64(32)).astype(np.int64) % shards


def _heartbeats(times: Ints) -> Ints:
    """Of sorted times, the places of each hour's first few different ones, and of its last."""
    different = np.flatnonzero(_differs(times))
    hours = np.flatnonzero(_differs(times[different] // HOUR))
    ends = np.append(hours[1:], len(different)) - 1
    firsts = np.minimum(hours[:, None] + np.arange(_HEARTBEATS), ends[:, None])
    return np.asarray(different[np.union1d(firsts, ends)])


def _differs(numbers: Ints) -> Flags:
    return np.append(True, numbers[1:] != numbers[:-1])
