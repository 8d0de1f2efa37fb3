"""A Protobuf schema, compiled to a table of the wanted fields for the kernel."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_anomaly.arrays import texts
from stream_anomaly.errors import suggest
from stream_anomaly_connectors.decoders.binary import kernels
from stream_anomaly_connectors.decoders.binary.cells import Cells
from stream_anomaly_connectors.decoders.binary.packed import Packed
from stream_anomaly_connectors.decoders.binary.protoc import compile_file, compile_texts
from stream_anomaly_connectors.decoders.binary.schema import (
    BadSchema,
    Part,
    Plan,
    RecordType,
    Schema,
    Wanted,
    below,
    by_key,
)


def _as(kind: type, cells: Cells) -> pa.Array:
    return cells.numbers(cells.values.astype(kind).astype(np.int64))


def _unsigned(cells: Cells) -> pa.Array:
    return cells.numbers(cells.values.view(np.uint64))


def _zigzag(cells: Cells) -> pa.Array:
    return cells.numbers((cells.values.view(np.uint64) >> 1).view(np.int64) ^ -(cells.values & 1))


def _fraction(whole: Cells, billionths: Cells) -> pa.Array:
    digits = whole.values * 1e9 + billionths.values  # so it is rounded only once, up to 9 million
    return whole.numbers(digits / 1e9)


_SCALARS: dict[int, tuple[int, Callable[[Cells], pa.Array]]] = {
    Field.TYPE_DOUBLE: (kernels.I64, Cells.doubles),
    Field.TYPE_FLOAT: (kernels.I32, Cells.floats),
    Field.TYPE_INT64: (kernels.VARINT, Cells.numbers),
    Field.TYPE_UINT64: (kernels.VARINT, _unsigned),
    Field.TYPE_INT32: (kernels.VARINT, partial(_as, np.int32)),
    Field.TYPE_UINT32: (kernels.VARINT, partial(_as, np.uint32)),
    Field.TYPE_SINT64: (kernels.VARINT, _zigzag),
    Field.TYPE_SINT32: (kernels.VARINT, _zigzag),
    Field.TYPE_FIXED64: (kernels.I64, _unsigned),
    Field.TYPE_FIXED32: (kernels.I32, Cells.numbers),
    Field.TYPE_SFIXED64: (kernels.I64, Cells.numbers),
    Field.TYPE_SFIXED32: (kernels.I32, partial(_as, np.int32)),
    Field.TYPE_BOOL: (kernels.VARINT, Cells.booleans),
    Field.TYPE_ENUM: (kernels.VARINT, Cells.numbers),
    Field.TYPE_STRING: (kernels.LEN, Cells.texts),
    Field.TYPE_BYTES: (kernels.LEN, Cells.texts),
}
_MONEY = "google.type.Money"
# The messages that stand for one value: the fields that it is made of, and how.
_PAIRS: dict[str, tuple[str, str, Callable[[Cells, Cells], pa.Array]]] = {
    "google.protobuf.Timestamp": ("seconds", "nanos", lambda one, two: one.times(10**9, "UTC", two.values)),
    "google.protobuf.Duration": ("seconds", "nanos", _fraction),
    _MONEY: ("units", "nanos", _fraction),
    "confluent.type.Decimal": ("value", "scale", lambda one, two: one.decimals(two.values)),
}
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WRAPPERS = {"google.type.Decimal", *(f"google.protobuf.{kind}Value" for kind in _WRAPPED)}

Finder = Callable[[Any], Any]
"""Finds a field in a message that the library has read. None if it is absent."""


class Protobuf(Schema):
    """`compiled` is a FileDescriptorSet. With `name`, all messages are of that type."""

    def __init__(self, compiled: bytes, name: str | None = None) -> None:
        self._given, pool = (compiled, name), DescriptorPool()
        try:
            for file in (files := FileDescriptorSet.FromString(compiled).file):
                pool.Add(file)
            top = pool.FindFileByName(files[-1].name).message_types_by_name
        except (DecodeError, TypeError, IndexError) as error:
            raise BadSchema(f"is neither a .proto file nor a descriptor set ({error})") from None
        self._types = dict(_by_header([top[one.name] for one in files[-1].message_type], ()))
        self._bare = self._types[b"\0"] if len(top) == 1 else None
        if not top:
            raise BadSchema("has no message")
        if name:
            kinds = {kind.descriptor.full_name: kind for kind in self._types.values()}
            named = [kind for full, kind in kinds.items() if name in (full, kind.descriptor.name)]
            if not named:
                raise BadSchema(f"has no message {name!r}; {suggest(name, kinds)}")
            self._bare = kinds.get(name, named[0])
        self._only = self._bare if name else None

    @classmethod
    def from_file(cls, path: Path, name: str | None = None) -> Self:
        return cls(compile_file(path) if path.suffix.lower() == ".proto" else path.read_bytes(), name)

    @classmethod
    def from_registry(cls, texts: dict[str, str]) -> Self:
        return cls(compile_texts(texts))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given

    def framed(self, messages: Packed) -> Iterator[Part]:
        for header, kind in self._types.items():
            if (own := messages.start_with(header)).any():
                yield Part(self._only or kind, messages[own].after(len(header)))
                if not (messages := messages[~own]):
                    return

    def bare(self) -> RecordType | None:
        return self._bare


def _by_header(descriptors: list[Any], outer: tuple[int, ...]) -> Iterator[tuple[bytes, "_MessageType"]]:
    """After the schema's id comes the type's place in its file: a count and so many indexes, or just 0."""
    for index, descriptor in enumerate(descriptors):
        place, kind = (*outer, index), _MessageType(descriptor)
        if place == (0,):
            yield b"\0", kind
        yield b"".join(_varint(2 * number) for number in (len(place), *place)), kind
        yield from _by_header(list(descriptor.nested_types), place)


class _MessageType(RecordType):
    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.descriptor = descriptor

    def compile(self, wanted: Wanted) -> Plan:
        plan = Plan(kernels.scan_protobuf)
        plan.rows, plan.keys, plan.slots = [[0] * 4, [0] * 4], [b"", b""], 2
        _fields(plan, 1, self.descriptor, wanted, lambda message: message)
        return plan

    def load(self, body: bytes) -> Any:
        with suppress(DecodeError):
            return GetMessageClass(self.descriptor).FromString(body)
        return None

    def paths(self, records: list[Any]) -> Iterator[str]:
        return _paths(self.descriptor, records, "", ())


def _fields(plan: Plan, outer: int, descriptor: Any, wanted: Wanted, find: Finder) -> None:
    for field in descriptor.fields:
        if not (inner := below(wanted, [field.name])):
            continue
        find_own = partial(_inner, find, field.name)
        if _is_map(field):
            key_field, value_field = field.message_type.fields
            for key, of_value in by_key(inner).items():
                if entry := _entry(key_field, key):
                    slot = _add(plan, outer, field, entry[1])
                    _value(plan, slot, value_field, of_value, partial(_at_key, find_own, entry[0]), False)
        elif field.is_repeated:
            for column in (column for column, rest in inner.items() if not rest):
                plan.lists[column].append(partial(_as_list, find_own, field))
        else:
            _value(plan, outer, field, inner, find_own, field.has_presence and not field.has_default_value)


def _value(plan: Plan, outer: int, field: Any, wanted: Wanted, find: Finder, may_be_absent: bool) -> None:
    """Protobuf leaves out a field that has its default, such as 0. It is absent only if `outer` is."""
    slot, own = _add(plan, outer, field), [column for column, rest in wanted.items() if not rest]
    if not (kind := field.message_type):
        build = partial(_scalar, field, slot, slot if may_be_absent else outer)
    elif kind.full_name in _WRAPPERS:
        return _fields(plan, slot, kind, {column: rest or "value" for column, rest in wanted.items()}, find)
    else:
        _fields(plan, slot, kind, wanted, find)
        if not (own and kind.full_name in _PAIRS):
            return None
        *names, make = _PAIRS[kind.full_name]
        build = partial(_pair, make, slot, [_add(plan, slot, kind.fields_by_name[name]) for name in names])
    for column in own:
        plan.builds[column].append(build)
    return None


def _add(plan: Plan, outer: int, field: Any, key: bytes = b"") -> int:
    """The field's slot, which it may have already."""
    slot = plan.rows[outer][2]
    while slot and (plan.rows[slot][0], plan.keys[slot]) != (field.number, key):
        slot = plan.rows[slot][3]
    if not slot:
        nested = kernels.GROUP if field.type == Field.TYPE_GROUP else kernels.LEN
        wire = nested if field.message_type else _SCALARS[field.type][0]
        plan.rows.append([field.number, wire, 0, plan.rows[outer][2]])
        plan.keys.append(key)
        plan.rows[outer][2] = slot = plan.slots
        plan.slots += 1
    return slot


def _scalar(field: Any, slot: int, outer: int, cells: Callable[[int], Cells]) -> pa.Array:
    found = cells(slot)
    own = found._replace(absent=cells(outer).absent)
    if field.enum_type:
        numbers = np.where(found.absent, field.default_value, own.values.astype(np.int32))
        names = {one.number: one.name for one in reversed(field.enum_type.values)}
        return own._replace(values=numbers).symbols(names)
    column = _SCALARS[field.type][1](own)
    if not (default := field.default_value):
        return column
    default = texts([default.decode(errors="backslashreplace") if type(default) is bytes else str(default)])
    is_default = found._replace(values=found.absent.astype(np.int64), absent=own.absent).booleans()
    return pc.if_else(is_default, default.cast(column.type)[0], column)


def _pair(
    make: Callable[..., pa.Array], outer: int, slots: list[int], cells: Callable[[int], Cells]
) -> pa.Array:
    return make(*(cells(slot)._replace(absent=cells(outer).absent) for slot in slots))


def _entry(key_field: Any, key: str) -> tuple[Any, bytes] | None:
    """A map's key, and the bytes with which its entry starts. None if the map can have no such key."""
    with suppress(ValueError, KeyError):
        is_bool = key_field.type == Field.TYPE_BOOL
        typed: Any = key
        if key_field.type != Field.TYPE_STRING:
            typed = {"true": True, "false": False}[key] if is_bool else int(key)
        written = GetMessageClass(key_field.containing_type)(key=typed).SerializeToString()
        # Writers spell out even a key of 0 or false.
        wire = _SCALARS[key_field.type][0]
        return typed, written or bytes([8 | wire]) + bytes({kernels.I64: 8, kernels.I32: 4}.get(wire, 1))
    return None


def _inner(find: Finder, name: str, message: Any) -> Any:
    return getattr(find(message), name, None)


def _at_key(find: Finder, key: Any, message: Any) -> Any:
    return (find(message) or {}).get(key)


def _as_list(find: Finder, field: Any, message: Any) -> list[Any] | None:
    if (items := find(message)) is None:
        return None
    if field.enum_type:
        return [getattr(field.enum_type.values_by_number.get(item), "name", item) for item in items]
    with suppress(Exception):  # such as a time beyond the year 9999, or an Any of an unknown type
        return [MessageToDict(item, True, True) for item in items] if field.message_type else list(items)
    return None


def _paths(descriptor: Any, messages: list[Any], path: str, outer: tuple[Any, ...]) -> Iterator[str]:
    name = descriptor and descriptor.full_name
    if path and (not descriptor or name in _WRAPPERS or name in _PAIRS):
        yield path[:-1]
        yield from [f"{path}currency_code"] * (name == _MONEY)
        return
    for field in descriptor.fields if name not in outer else ():
        values, inner = [getattr(message, field.name) for message in messages], f"{path}{field.name}."
        if _is_map(field):
            kind = field.message_type.fields[1].message_type
            for key in dict.fromkeys(key for value in values for key in value):
                spelt = key if isinstance(key, str) else str(key).lower()
                yield from _paths(
                    kind, [one[key] for one in values if key in one], f"{inner}{spelt}.", (*outer, name)
                )
        else:
            yield from _paths(
                None if field.is_repeated else field.message_type, values, inner, (*outer, name)
            )


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
