"""Takes kafka-python's fetches apart a batch at a time. Its own objects cost 8 microseconds a record.

The library still checks each batch's checksum, and leaves out markers and aborted transactions.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from numpy.typing import NDArray

from stream_anomaly.jit import kernel
from stream_anomaly.varints import zigzag

Record = tuple[bytes | None, int, int]  # the value, the offset and the timestamp


class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def take(self, most: int) -> list[Record]:
        """Whole batches, so there may be a few more."""
        taken: list[Record] = []
        for one in self.record_iterator:
            records = one.value if type(one.value) is list else [(one.value, one.offset, one.timestamp)]
            if records[0][1] < self.fetch_offset:
                records = [record for record in records if record[1] >= self.fetch_offset]
            taken += records
            if len(taken) >= most:
                break
        return taken

    def _unpack_records(self, partition: Any, batches: Any, *deserializers: Any) -> Any:
        return super()._unpack_records(partition, _Batches(batches), *deserializers)

    def _contains_abort_marker(self, batch: Any) -> bool:
        """The library expects a record in each control batch, but compaction leaves empty ones."""
        marker = next(batch, None) if batch.is_control_batch else None
        return marker is not None and bool(marker.abort)


class _Batches:
    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def next_batch(self) -> Any:
        """Batches from before Kafka 0.11 are left to the library."""
        if type(batch := self._batches.next_batch()) is DefaultRecordBatch:
            batch.__class__ = _Batch
        return batch


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    """Passes for one record, whose value is the list of all its records."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        self._maybe_uncompress()
        data, count = bytes(self._buffer), self.records_count
        found = np.empty((4, count if 0 <= count <= len(data) else 0), np.int64)
        if not _locate(data, self._pos, self.base_offset, self.first_timestamp, found):
            raise CorruptRecordError(f"the batch at offset {self.base_offset} is damaged")
        starts, ends, offsets, times = found.tolist()
        if self.timestamp_type == self.LOG_APPEND_TIME:
            times = [self.max_timestamp] * len(times)
        values = [data[start:end] if start <= end else None for start, end in zip(starts, ends, strict=True)]
        if records := list(zip(values, offsets, times, strict=True)):
            yield DefaultRecord(len(data), offsets[-1], times[-1], self.timestamp_type, None, records, [])


@kernel
def _locate(data: Any, end: int, base_offset: int, base_time: int, found: NDArray[np.int64]) -> bool:
    """Gives each record its value's start and end, its offset and its time. False if they don't fill `data`.

    A record is its size, attributes, time, offset, key, value and headers. A size of -1 stands for null.
    """
    for index in range(found.shape[1]):
        size, at = zigzag(data, end, len(data))
        if not 0 < size <= len(data) - at:
            return False
        end = at + size
        time, at = zigzag(data, at + 1, end)
        offset, at = zigzag(data, at, end)
        size, at = zigzag(data, at, end)
        size, at = zigzag(data, at + min(max(size, 0), end), end)
        if not (at < end and size < end - at):
            return False
        found[0, index], found[1, index] = at, at + max(size, -1)
        found[2, index], found[3, index] = base_offset + offset, base_time + time
    return end == len(data)
