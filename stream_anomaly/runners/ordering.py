"""Puts typed rows in time order: a check where they are in order, and a merge sort on disk where not."""

from collections.abc import Callable, Iterable, Iterator
from tempfile import gettempdir
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.errors import InputError
from stream_anomaly.points import Ints

RUN_BYTES = 16 << 20  # sorted in memory at a time
BLOCKS_PER_RUN = 128  # the merge holds one block of each run


class OutOfOrder(Exception):
    """A time went backwards. Start again, sorting."""


def in_order(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    last = np.iinfo(np.int64).min
    for rows in batches:
        times = to_numpy(rows["time"])
        if times[0] < last or (times[1:] < times[:-1]).any():
            raise OutOfOrder
        last = times[-1]
        yield rows


def regroup(batches: Iterable[pa.RecordBatch], rows: float, size: float) -> Iterator[pa.RecordBatch]:
    """Joins batches until they have that many rows or bytes. None comes out empty."""
    held: list[pa.RecordBatch] = []
    count = used = 0
    for batch in filter(len, batches):
        held.append(batch)
        count, used = count + len(batch), used + batch.nbytes
        if count >= rows or used >= size:
            yield _join(held)
            count = used = 0
    if held:
        yield _join(held)


class _Block(NamedTuple):
    time: int  # of its first row
    run: int
    offset: int
    size: int


class SortedRuns:
    """Keeps rows as sorted runs in `file`, until they are merged."""

    def __init__(self, batches: Iterable[pa.RecordBatch], file: IO[bytes]) -> None:
        self._file = file
        self._blocks: list[_Block] = []
        for run, rows in enumerate(map(_sorted, regroup(batches, np.inf, RUN_BYTES))):
            self._write(run, rows)

    def merged(self, on_progress: Callable[[float], None]) -> Iterator[pa.RecordBatch]:
        """Rows with equal times keep their order. Blocks are loaded in order of their first times."""
        pending: dict[int, list[pa.RecordBatch]] = {}
        for done, block in enumerate(sorted(self._blocks)):
            if done % (BLOCKS_PER_RUN // 2) == 0:
                on_progress(done / len(self._blocks))
                yield from _release(pending, block.time, block.run)
            self._file.seek(block.offset)
            rows = pa.ipc.read_record_batch(self._file.read(block.size), self._schema)
            pending.setdefault(block.run, []).append(rows)
        yield from _release(pending, np.iinfo(np.int64).max, 0)

    def _write(self, run: int, rows: pa.RecordBatch) -> None:
        step = 1 + max(len(rows), RUN_BYTES * len(rows) // rows.nbytes) // BLOCKS_PER_RUN
        for start in range(0, len(rows), step):
            block = _without_dictionaries(rows.slice(start, step))
            try:
                size = self._file.write(block.serialize())
                self._file.flush()
            except OSError as error:
                raise InputError(f"cannot sort in {gettempdir()}: {error.strerror}; set TMPDIR") from None
            self._schema = block.schema
            self._blocks.append(_Block(block["time"][0].as_py(), run, self._file.tell() - size, size))


def _release(pending: dict[int, list[pa.RecordBatch]], time: int, next_run: int) -> Iterator[pa.RecordBatch]:
    """Takes out the rows that come before the next block, which starts at `time` in `next_run`."""
    ready = []
    for run in sorted(pending):
        blocks, pending[run] = pending[run], []
        for block in blocks:
            end = int(np.searchsorted(to_numpy(block["time"]), time, "right" if run <= next_run else "left"))
            ready += [block.slice(0, end)] if end else []
            pending[run] += [block.slice(end)] if end < len(block) else []
    if ready:
        yield _sorted(_join(ready))


def _sorted(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(to_arrow(_stable_order(to_numpy(rows["time"]))))


def _stable_order(times: Ints) -> Ints:
    """Sorting plain numbers is many times faster than a stable argsort, so the row number joins the time."""
    bits = len(times).bit_length()
    ticks = (times - times.min()).view(np.uint64)
    ticks //= max(np.gcd.reduce(ticks), np.uint64(1))
    if int(ticks.max()).bit_length() + bits > 64:
        return np.argsort(times, kind="stable")
    ticks <<= np.uint64(bits)
    ticks |= np.arange(len(times), dtype=np.uint64)
    ticks.sort()
    order: Ints = ticks.view(np.int64) & ((1 << bits) - 1)
    return order


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empties the list, so that the parts are freed."""
    joined = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    batches.clear()
    return joined


def _without_dictionaries(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        for column in rows.columns
    ]
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)
