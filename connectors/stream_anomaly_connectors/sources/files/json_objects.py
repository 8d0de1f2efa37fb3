"""JSON objects as columns, with nested fields named by their dotted path."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, filterfalse, repeat
from operator import attrgetter
from types import NoneType
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.arrays import split_text, texts, to_arrow
from stream_anomaly_connectors.sources.files.reader import check_width

Field = tuple[str, ...]

_DEEPEST = 32  # what lies deeper stays JSON text
_MOST_PROVED = 300  # fields; making a strict type of thousands takes minutes
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell one alone, but no column can be named with it
_OBJECT = msgspec.json.Decoder(dict)
_NO_OBJECT = str | float | bool | list[Any] | None
_EXACT = 2**53  # a float holds the whole numbers below it


class Fields:
    """The fields that a source's objects have had so far."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._filled: dict[Field, bool] = {}  # False while it has only been null

    def by_column(self) -> dict[str, list[Field]]:
        columns = defaultdict(list)
        for field in self._filled:
            columns[".".join(field)].append(field)
        return columns

    def cover(self, lines: bytes) -> bool:
        """A quick proof that these lines have nothing to add."""
        if len(self._filled) > _MOST_PROVED:
            return False
        try:
            msgspec.json.Decoder(self._strict_type(self._filled, ())).decode_lines(lines)
        except (ValueError, RecursionError):
            return False
        return True

    def add(self, records: list[dict[str, Any]], parent: Field = ()) -> None:
        names = filterfalse(_SURROGATE.search, dict.fromkeys(chain.from_iterable(records)))
        fields: dict[str, list[Any]] = {name: [] for name in names if not self._filled.get((*parent, name))}
        for record in records if fields else ():
            for name in fields.keys() & record.keys():
                if record[name] is not None:
                    fields[name].append(record[name])
        for name, values in fields.items():
            if nested := [value for value in values if type(value) is dict and len(parent) < _DEEPEST]:
                self.add(nested, (*parent, name))
            if len(nested) < len(values) or not values:
                self._filled[*parent, name] = bool(values)
                check_width(len(self._filled), self._source)

    def _strict_type(self, fields: Iterable[Field], parent: Field) -> Any:
        """Refuses other fields, and a value in one that has only been null."""
        kinds = {}
        for name, rests in _by_first(fields).items():
            inner, own = list(filter(None, rests)), (*parent, name)
            kinds[name] = (
                msgspec.Raw
                if self._filled.get(own)
                else self._strict_type(inner, own) | None
                if inner
                else None
            )
        return _struct(kinds, forbid_unknown_fields=True)


def objects(texts: Iterable[bytes | None]) -> list[dict[str, Any]]:
    """Leaves out the texts that are no JSON object."""
    return [record for text in texts if (record := _object(text)) is not None]


def decode(
    texts: Sequence[bytes | None], columns: Mapping[str, Sequence[Field]]
) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
    """Each column takes the first of its fields that isn't null. Also returns each row's index in `texts`."""
    decoder = _decoder(tuple(chain.from_iterable(columns.values())))
    try:  # one call for each text: joined up, a broken one could run into the next
        records, indices = list(map(decoder.decode, texts)), np.arange(len(texts))
    except (ValueError, TypeError, RecursionError):
        records = [_record(decoder, text) for text in texts]
        indices = np.flatnonzero([record is not None for record in records])
        records = [record for record in records if record is not None]
    return _as_batch(decoder, records, columns), indices


def decode_lines(lines: bytes, columns: Mapping[str, Sequence[Field]]) -> pa.RecordBatch | None:
    """Faster than `decode`, but None unless there is nothing but objects."""
    decoder = _decoder(tuple(chain.from_iterable(columns.values())))
    try:
        return _as_batch(decoder, decoder.decode_lines(lines), columns)
    except (ValueError, RecursionError):
        return None


def _as_batch(decoder: Any, records: list[Any], columns: Mapping[str, Sequence[Field]]) -> pa.RecordBatch:
    slots = dict(zip(decoder.type.__struct_encode_fields__, decoder.type.__struct_fields__, strict=True))
    arrays = [_as_column(_cells(records, slots, fields)) for fields in columns.values()]
    return pa.RecordBatch.from_arrays(arrays, list(columns))


@lru_cache(8)
def _decoder(fields: tuple[Field, ...]) -> Any:
    return msgspec.json.Decoder(_struct(_kinds(fields)))


def _kinds(fields: Iterable[Field]) -> dict[str, Any]:
    """The type of each outermost field. It makes msgspec skip the nested fields that aren't listed."""
    make: Any = TypedDict
    return {
        name: Any if () in rests else make("Part", _kinds(rests), total=False) | _NO_OBJECT
        for name, rests in _by_first(fields).items()
    }


def _by_first(fields: Iterable[Field]) -> dict[str, list[Field]]:
    within = defaultdict(list)
    for first, *rest in fields:
        within[first].append(tuple(rest))
    return within


def _struct(kinds: Mapping[str, Any], **options: Any) -> Any:
    slots = {f"f{number}": name for number, name in enumerate(kinds)}
    fields = [(slot, kinds[name], None) for slot, name in slots.items()]
    return msgspec.defstruct("Record", fields, rename=slots, gc=False, **options)


def _record(decoder: Any, text: bytes | None) -> Any:
    if not text:
        return None
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError):
        found = _object(text)
        return None if found is None else decoder.type(*map(found.get, decoder.type.__struct_encode_fields__))


def _object(text: bytes | None) -> dict[str, Any] | None:
    if not text or b"{" not in text:
        return None
    try:
        return _OBJECT.decode(text)
    except (ValueError, RecursionError):
        # Python writes NaN, and lines that were cut from an array end in commas.
        with suppress(ValueError, RecursionError):
            record = json.loads(text.decode().rstrip(", \t\r\n"))
            return record if isinstance(record, dict) else None
        return None


def _cells(records: list[Any], slots: Mapping[str, str], fields: Iterable[Field]) -> list[Any]:
    cells: list[Any] = []
    for first, *rest in fields:
        found = list(map(attrgetter(slots[first]), records))
        for name in rest:
            try:
                found = list(map(dict.get, found, repeat(name)))
            except TypeError:
                found = [part.get(name) if type(part) is dict else None for part in found]
        cells = (
            [new if old is None else old for old, new in zip(cells, found, strict=True)] if cells else found
        )
    return cells


def _as_column(cells: list[Any]) -> pa.Array:
    """Of one type where the cells allow it, and otherwise text."""
    kinds = set(map(type, cells))
    if NoneType in kinds:
        valid = np.array([cell is not None for cell in cells])
        filled = _as_column([cell for cell in cells if cell is not None])
        return filled.take(to_arrow(np.cumsum(valid) - 1, valid))
    with suppress(OverflowError):
        if kinds == {bool}:
            return to_arrow(np.array(cells))
        if kinds == {int}:
            return to_arrow(np.fromiter(cells, np.int64, len(cells)))
        if kinds == {float} or (
            kinds == {int, float} and max(abs(n) for n in cells if type(n) is int) < _EXACT
        ):
            return to_arrow(np.fromiter(cells, np.float64, len(cells)))
    words = cells if kinds == {str} else list(map(_as_text, cells))
    column = split_text("\0".join(words).encode(errors="replace"), "\0")  # faster, unless some hold a NUL
    return column if len(column) == len(words) else texts(words)


def _as_text(cell: Any) -> str:
    try:
        return cell if type(cell) is str else json.dumps(cell)
    except RecursionError:
        return ""
