"""Takes kafka-python's fetches apart a batch at a time. Its own objects cost 8 microseconds a record.

The library still checks each batch's checksum, and leaves out markers and aborted transactions.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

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
        try:
            records = self._records()
        except (IndexError, ValueError):
            raise CorruptRecordError(f"the batch at offset {self.base_offset} is damaged") from None
        if records:
            yield DefaultRecord(self.size_in_bytes, *records[-1][1:], self.timestamp_type, None, records, [])

    def _records(self) -> list[Record]:
        """A record is its size, attributes, time, offset, key, value and headers."""
        data, end, records = bytes(self._buffer), self._pos, []
        base, first_time = self.base_offset, self.first_timestamp
        append_time = self.max_timestamp if self.timestamp_type == self.LOG_APPEND_TIME else None
        for _ in range(self.records_count):
            size, at = decode_varint(data, end)
            end = at + size
            time, at = decode_varint(data, at + 1)
            offset, at = decode_varint(data, at)
            size, at = decode_varint(data, at)
            size, at = decode_varint(data, at + size if size > 0 else at)
            if at + size >= end:
                raise ValueError
            value = data[at : at + size] if size >= 0 else None
            records.append((value, base + offset, append_time or first_time + time))
        if end != len(data):
            raise ValueError
        return records
