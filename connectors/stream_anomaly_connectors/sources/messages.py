"""Messages as raw columns. The parsing is that of the file readers, so that both read a row alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly_connectors.sources.files.delimited import CsvParser
from stream_anomaly_connectors.sources.files.json_lines import (
    JsonReader,
    as_column,
    decode_loosely,
    values_at,
)
from stream_anomaly_connectors.sources.files.layout import find_layout
from stream_anomaly_connectors.sources.files.lines import Lines, is_utf8
from stream_anomaly_connectors.sources.live import Messages

_SAMPLED = 500  # messages
_NO_OBJECT = str | float | bool | list[Any] | None


class Decoded(NamedTuple):
    rows: pa.RecordBatch
    indices: NDArray[np.int64]  # of each row's message; the others are broken


def sample(messages: Messages) -> pa.RecordBatch:
    """The first rows, with all their fields."""
    bodies = [body for body in messages.bodies[:_SAMPLED] if body]
    if messages.head is not None:
        return _from_csv(messages.head, bodies, find_layout(messages.head, "the file").names).rows
    lines = [body.replace(b"\n", b" ").replace(b"\r", b" ") for body in bodies]
    if (rows := _try_sample(lines)) is None:
        rows = _try_sample([line for line in lines if _try_sample([line]) is not None])
    return pa.RecordBatch.from_arrays([], []) if rows is None else rows


def _try_sample(lines: list[bytes]) -> pa.RecordBatch | None:
    block = b"\n".join(lines)
    try:
        return JsonReader(_InMemory(block)).sample()
    except (ValueError, RecursionError):
        return None


def decode(messages: Messages, columns: tuple[str, ...]) -> Decoded:
    if messages.head is not None:
        return _from_csv(messages.head, list(filter(None, messages.bodies)), columns)
    # One call for each message: joined up, a bad one could run into the next.
    decoder, slots = _decoder(columns)
    try:
        records, indices = list(map(decoder.decode, messages.bodies)), np.arange(len(messages.bodies))
    except (ValueError, TypeError, RecursionError):
        records = [_carefully(decoder, body) for body in messages.bodies]
        indices = np.flatnonzero([record is not None for record in records])
        records = [record for record in records if record is not None]
    arrays = [_array(_cells(records, slots, name)) for name in columns]
    return Decoded(pa.RecordBatch.from_arrays(arrays, list(columns)), indices)


@lru_cache(8)
def _decoder(columns: tuple[str, ...]) -> tuple[Any, dict[str, str]]:
    """Decodes only the fields that these columns may lie in. Returns also each one's attribute."""
    kinds = _kinds(path for name in columns for path in _paths(name))
    slots = {field: f"f{number}" for number, field in enumerate(kinds)}
    fields = [(slots[field], kind, None) for field, kind in kinds.items()]
    record = msgspec.defstruct(
        "Record", fields, rename=dict(zip(slots.values(), slots, strict=True)), gc=False
    )
    return msgspec.json.Decoder(record), slots


def _kinds(paths: Iterable[tuple[str, ...]]) -> dict[str, Any]:
    """The type of each first field. Of a nested object, the fields off these paths are passed over."""
    within = defaultdict(list)
    for first, *rest in paths:
        within[first].append(tuple(rest))
    make: Any = TypedDict
    return {
        field: Any if () in rests else make("Part", _kinds(rests), total=False) | _NO_OBJECT
        for field, rests in within.items()
    }


def _paths(name: str) -> list[tuple[str, ...]]:
    """`a.b` is the field b within a, or a field with a dot in its name."""
    parts = name.split(".")
    paths = [(".".join(parts[:cut]), *parts[cut:]) for cut in range(1, len(parts) + 1)]
    return paths + [(*parts[:cut], ".".join(parts[cut:])) for cut in range(1, len(parts) - 1)]


def _cells(records: list[Any], slots: dict[str, str], name: str) -> list[Any]:
    cells: list[Any] = []
    for first, *rest in _paths(name):
        found = values_at(list(map(attrgetter(slots[first]), records)), tuple(rest))
        cells = (
            [new if old is None else old for old, new in zip(cells, found, strict=True)] if cells else found
        )
    return cells


def _array(cells: list[Any]) -> pa.Array:
    try:
        return as_column(cells)
    except RecursionError:
        return as_column([None if isinstance(cell, list | dict) else cell for cell in cells])


def _carefully(decoder: Any, body: bytes | None) -> Any:
    try:
        return decoder.decode(body)
    except (ValueError, TypeError, RecursionError):
        record = decode_loosely(body or b"")
        fields = decoder.type.__struct_encode_fields__
        return decoder.type(*map(record.get, fields)) if isinstance(record, dict) else None


def _from_csv(head: bytes, records: Sequence[bytes], columns: Sequence[str]) -> Decoded:
    parser, names = _csv_parser(head)
    if not is_utf8(block := b"\n".join([*records, b""])):
        return _from_csv(head, [record if is_utf8(record) else b"" for record in records], columns)
    chunk, lines, _ = parser.parse(block, 0, [name for name in columns if name in names] or names[:1], True)
    indices = np.asarray(chunk.places, np.int64)
    if lines > len(records):  # quoted fields hold line breaks
        ends = np.cumsum([len(record.splitlines()) or 1 for record in records])
        indices = np.searchsorted(ends, indices, "right")
    return Decoded(chunk.rows, indices)


@lru_cache(1)
def _csv_parser(head: bytes) -> tuple[CsvParser, list[str]]:
    layout = find_layout(head, "the file")
    return CsvParser(layout, "the file"), layout.names


class _InMemory(Lines):
    def __init__(self, data: bytes) -> None:
        super().__init__(Path(), "the source")
        self.data = data

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        yield self.data
