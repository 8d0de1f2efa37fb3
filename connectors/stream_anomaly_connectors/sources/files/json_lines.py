"""JSON Lines, with nested fields as columns named by their dotted path."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from stream_anomaly_connectors.sources.files.lines import Lines, count_lines, halved
from stream_anomaly_connectors.sources.files.reader import Chunk, check_width, flat, one_batch, quote_line

Field = tuple[str, ...]
Tree = dict[str, "Tree | set[type]"]  # the fields within an object, or the types of one field

_DEEPEST = 32  # what lies deeper stays JSON text
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")  # JSON can spell it, but no column can be named with it
_OBJECT, _ANY = msgspec.json.Decoder(dict), msgspec.json.Decoder()
_KINDS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class JsonReader:
    """Arrow reads a block whose fields have the types last seen. Any other block is read line by line."""

    commas_likely = False

    def __init__(self, lines: Lines, unit: str = "line") -> None:
        self._lines, self.name, self.unit = lines, lines.name, unit
        self._types: dict[Field, set[type]] = {}
        self._learn(_records(lines.head(), 1)[0])

    @property
    def progress(self) -> float:
        return self._lines.progress

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(map(".".join, self._types)))

    def sample(self) -> pa.RecordBatch:
        names = self.headings
        return self._read(next(halved(self._lines.head(), len(names))), 1, names)[0].rows

    def discover(self) -> None:
        for block in self._lines.blocks():
            try:  # quick, and fails unless the block has nothing new
                msgspec.json.Decoder(_only_known(self._tree(self._types))).decode_lines(block)
            except (ValueError, RecursionError):
                self._learn(_records(block, 1)[0])

    def records(self) -> list[dict[str, Any]]:
        """The objects as they were written, one for each row."""
        return [record for block in self._lines.blocks() for record in _records(block, 1)[0]]

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        line = 1
        for block in self._lines.blocks():
            for piece in halved(block, len(columns)):
                chunk, line = self._read(piece, line, columns)
                yield chunk

    def _read(self, block: bytes, line: int, columns: Sequence[str]) -> tuple[Chunk, int]:
        wanted = set(columns)
        fields = [field for field in self._types if ".".join(field) in wanted]
        table = self._by_arrow(block, fields) if len(fields) == len(columns) else None
        count = count_lines(block)
        if table is not None and table.shape == (count, len(columns)):
            return Chunk(one_batch(table.select(columns)), range(line, line + count)), line + count
        records, places, broken = _records(block, line)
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
        example = ""
        if broken:
            example = quote_line(broken[0][1], f"{self.name} {self.unit} {broken[0][0]}", "is no JSON object")
        return Chunk(rows, np.array(places, np.int64), len(broken), example), line + count

    def _tree(self, fields: Iterable[Field]) -> Tree:
        """Raises ValueError if a field is both a cell and a parent of others."""
        tree: Tree = {}
        for field in fields:
            branch = tree
            for name in field[:-1]:
                if not isinstance(inner := branch.setdefault(name, {}), dict):
                    raise ValueError(field)
                branch = inner
            branch.setdefault(field[-1], self._types[field])
        return tree

    def _by_arrow(self, block: bytes, fields: list[Field]) -> pa.Table | None:
        try:
            schema = pa.schema(_struct(self._tree(fields)))
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except ValueError:
            return None
        return flat(table)

    def _learn(self, records: list[dict[str, Any]], parent: Field = ()) -> None:
        """Notes the fields that are new, or were only null so far."""
        names = filterfalse(_HALF_CHARACTER.search, dict.fromkeys(chain.from_iterable(records)))
        fields: dict[str, list[Any]] = {name: [] for name in names if not self._types.get((*parent, name))}
        for record in records if fields else ():
            for name in fields.keys() & record.keys():
                if record[name] is not None:
                    fields[name].append(record[name])
        for name, values in fields.items():
            nested = [value for value in values if type(value) is dict and len(parent) < _DEEPEST]
            if nested:
                self._learn(nested, (*parent, name))
            if len(nested) < len(values) or not values:
                self._types[*parent, name] = set(map(type, values))
                check_width(len(self._types), self.name)


def _records(block: bytes, line: int) -> tuple[list[dict[str, Any]], Sequence[int], list[tuple[int, bytes]]]:
    """The objects, their line numbers, and the broken lines."""
    texts = block.splitlines()
    with suppress(ValueError, RecursionError):
        return list(map(_OBJECT.decode, texts)), range(line, line + len(texts)), []
    records, places, broken = [], [], []
    for place, text in enumerate(texts, line):
        if isinstance(record := decode_loosely(text), dict):
            records.append(record)
            places.append(place)
        elif text.strip():
            broken.append((place, text))
    return records, places, broken


def decode_loosely(text: bytes) -> Any:
    """None for a broken line."""
    try:
        return _ANY.decode(text)
    except (ValueError, RecursionError):
        # Python writes NaN, and lines that were cut from an array end in commas.
        with suppress(ValueError, RecursionError):
            return json.loads(text.decode().rstrip(", \t\r\n"))
        return None


def values_at(records: list[Any], field: Field) -> list[Any]:
    for name in field:
        records = [record.get(name) if type(record) is dict else None for record in records]
    return records


def _kind(types: set[type]) -> pa.DataType:
    if types == {int, float}:
        return pa.float64()
    return _KINDS.get(next(iter(types)), pa.string()) if len(types) == 1 else pa.string()


def _struct(tree: Tree) -> pa.DataType:
    return pa.struct(
        {name: _struct(own) if isinstance(own, dict) else _kind(own) for name, own in tree.items()}
    )


def _only_known(tree: Tree) -> Any:
    """The type of an object that has no other fields, and still null in those that were only null."""
    slots = {f"f{number}": name for number, name in enumerate(tree)}
    kinds = (
        _only_known(own) | None if isinstance(own, dict) else Any if own else None for own in tree.values()
    )
    fields = [(slot, kind, None) for slot, kind in zip(slots, kinds, strict=True)]
    return msgspec.defstruct("Known", fields, rename=slots, forbid_unknown_fields=True, gc=False)


def as_column(values: list[Any]) -> pa.Array:
    """Of one type where the values allow it, and otherwise text."""
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeError):
        return pa.array(values, _kind(set(map(type, values)) - {type(None)}))
    cells = [value if value is None or type(value) is str else json.dumps(value) for value in values]
    return pa.array([cell and cell.encode(errors="replace") for cell in cells], pa.string())
