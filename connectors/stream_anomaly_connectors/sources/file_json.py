"""JSON Lines, with nested fields as columns named by their dotted path."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from stream_anomaly_connectors.sources.file_base import Chunk, check_width, flat, one_batch, quote_line
from stream_anomaly_connectors.sources.file_lines import Lines

Field = tuple[str, ...]

_DEEPEST = 32  # what lies deeper stays JSON text
_KINDS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class JsonReader:
    """Arrow reads a block whose fields have the types last seen. Any other block is read line by line."""

    unit = "line"
    commas_likely = False

    def __init__(self, lines: Lines, head: bytes) -> None:
        self._lines, self.name = lines, lines.name
        self._types: dict[Field, set[type]] = {}
        self._learn(self._records(head, 1)[0])

    @property
    def progress(self) -> float:
        return self._lines.progress

    def sample(self) -> pa.RecordBatch:
        names = list(dict.fromkeys(map(".".join, self._types)))
        return self._read(self._lines.head(), 1, names)[0].rows

    def discover(self) -> None:
        for block in self._lines.blocks():
            simple = [field for field, types in self._types.items() if not types & {list, dict}]
            table = self._by_arrow(block, simple, "infer")
            if table is None or not set(table.schema.names) <= set(map(".".join, self._types)):
                self._learn(self._records(block, 1)[0])

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        line = 1
        for block in self._lines.blocks():
            chunk, line = self._read(block, line, columns)
            yield chunk

    def _read(self, block: bytes, line: int, columns: Sequence[str]) -> tuple[Chunk, int]:
        fields = [field for field in self._types if ".".join(field) in columns]
        table = self._by_arrow(block, fields, "ignore") if len(fields) == len(columns) else None
        count = 1 + int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")))
        if table is not None and table.shape == (count, len(columns)):
            return Chunk(one_batch(table.select(columns)), range(line, line + count)), line + count
        records, places, broken = self._records(block, line)
        cells: dict[str, list[Any]] = {}
        for field in fields:
            values = values_at(records, field)
            self._types[field] = set(map(type, values)) - {type(None)} or self._types[field]
            if others := cells.get(".".join(field)):
                values = [
                    other if value is None else value for value, other in zip(values, others, strict=True)
                ]
            cells[".".join(field)] = values
        rows = pa.RecordBatch.from_arrays([as_column(cells[name]) for name in columns], list(columns))
        example = quote_line(broken[0][1], self.name, broken[0][0], "is no JSON object") if broken else ""
        return Chunk(rows, np.array(places, np.int64), len(broken), example), line + len(block.splitlines())

    def _by_arrow(self, block: bytes, fields: list[Field], unexpected: str) -> pa.Table | None:
        tree: dict[str, Any] = {}
        for field in fields:
            branch = tree
            for name in field[:-1]:
                branch = branch.setdefault(name, {})
                if not isinstance(branch, dict):
                    return None
            branch.setdefault(field[-1], _kind(self._types[field]))
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(pa.schema(_struct(tree)), unexpected_field_behavior=unexpected),
            )
            table.validate(full=True)
        except (pa.ArrowInvalid, UnicodeError):
            return None
        return flat(table)

    def _records(
        self, block: bytes, line: int
    ) -> tuple[list[dict[str, Any]], list[int], list[tuple[int, bytes]]]:
        records, places, broken = [], [], []
        for place, text in enumerate(block.splitlines(), line):
            if isinstance(record := decode_loosely(text), dict):
                records.append(record)
                places.append(place)
            elif text.strip(b" \t[]"):
                broken.append((place, text))
        return records, places, broken

    def _learn(self, records: list[dict[str, Any]], parent: Field = ()) -> None:
        fields: dict[str, list[Any]] = {}
        for record in records:
            for name, value in record.items():
                fields.setdefault(name, []).append(value)
        for name, given in fields.items():
            values = [value for value in given if value is not None]
            nested = [value for value in values if isinstance(value, dict) and len(parent) < _DEEPEST]
            if nested:
                self._learn(nested, (*parent, name))
            if len(nested) < len(values) or not values:
                self._types.setdefault((*parent, name), set()).update(map(type, values))
                check_width(len(self._types), self.name)


def decode_loosely(text: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    with suppress(ValueError, RecursionError):  # Python writes NaN, and an array's lines end in commas
        return json.loads(text.decode().strip().lstrip("[").rstrip(",]"))
    return None


def values_at(records: list[Any], field: Field) -> list[Any]:
    for name in field:
        records = [record.get(name) if type(record) is dict else None for record in records]
    return records


def _kind(types: set[type]) -> pa.DataType:
    if types == {int, float}:
        return pa.float64()
    return _KINDS.get(next(iter(types)), pa.string()) if len(types) == 1 else pa.string()


def _struct(tree: dict[str, Any]) -> pa.DataType:
    return pa.struct({name: _struct(kind) if isinstance(kind, dict) else kind for name, kind in tree.items()})


def as_column(values: list[Any]) -> pa.Array:
    """Of one type where the values allow it, and otherwise text."""
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeError):
        return pa.array(values, _kind(set(map(type, values)) - {type(None)}))
    cells = [value if value is None or type(value) is str else json.dumps(value) for value in values]
    return pa.array([cell and cell.encode(errors="replace") for cell in cells], pa.string())
