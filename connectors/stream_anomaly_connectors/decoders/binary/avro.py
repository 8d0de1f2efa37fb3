"""An Avro schema, compiled to a program for the kernel. Each message is read by its writer's schema."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import fastavro
import pyarrow as pa
from fastavro.schema import UnknownType

from stream_anomaly.durations import DAY
from stream_anomaly_connectors.decoders.binary import kernels
from stream_anomaly_connectors.decoders.binary.cells import Cells
from stream_anomaly_connectors.decoders.binary.packed import Packed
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

_TICKS = {"millis": 10**6, "micros": 10**3, "nanos": 1}
_VARIABLE_SCALE = "io.debezium.data.VariableScaleDecimal"
_SCALARS: dict[str, tuple[int, int, Callable[[Cells], pa.Array]]] = {
    "boolean": (kernels.BITS, 1, Cells.booleans),
    "int": (kernels.LONG, 0, Cells.numbers),
    "long": (kernels.LONG, 0, Cells.numbers),
    "float": (kernels.BITS, 4, Cells.floats),
    "double": (kernels.BITS, 8, Cells.doubles),
    "bytes": (kernels.BYTES, 0, Cells.texts),
    "string": (kernels.BYTES, 0, Cells.texts),
}
_KINDS = {"null", "array", "map", "record", "enum", "fixed", *_SCALARS}


class Avro(Schema, RecordType):
    """`texts` are the schemas that it refers to, each after those that it needs, and last its own."""

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        self._texts, self._named = texts, dict[str, Any]()
        try:
            for text in texts:
                own = json.loads(text, object_hook=_as_fastavro_wants)
                message = {"type": "record", "name": "_Message", "fields": [{"name": "value", "type": own}]}
                self._named.pop("_Message", None)
                self._parsed: Any = fastavro.parse_schema(message, self._named)
        except UnknownType as error:
            raise BadSchema(f"uses the type {error.name}, which is not defined") from error
        except Exception as error:
            raise BadSchema(f"is no Avro schema ({type(error).__name__}: {error})") from None
        self._root = self._parsed["fields"][0]["type"]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """A type that it lacks comes from the file beside it of that name, such as shop.Money.avsc."""
        paths = [path]
        while True:
            try:
                return cls([one.read_text("utf-8-sig") for one in paths])
            except BadSchema as error:
                name = getattr(error.__cause__, "name", "")
                beside = (path.with_name(f"{one}.avsc") for one in (name, name.rpartition(".")[2]))
                found = (
                    next(filter(Path.is_file, beside), None) if name.replace(".", "").isidentifier() else None
                )
                if not found or found == paths[0] or len(paths) > 1000:
                    raise
                paths = [found, *(one for one in paths if one != found)]

    @classmethod
    def from_registry(cls, texts: dict[str, str]) -> Self:
        return cls(list(texts.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._texts,)

    def framed(self, messages: Packed) -> Iterable[Part]:
        return [Part(self, messages)]

    def bare(self) -> RecordType:
        return self

    def compile(self, wanted: Wanted) -> Plan:
        itself = {column: "" for column, rest in wanted.items() if rest == "value"}
        is_nested = any(kind["type"] in ("record", "map") for kind in self._branches(self._root))
        return _Compiler(self._resolved).compile(self._root, wanted if is_nested else itself)

    def load(self, body: bytes) -> Any:
        with suppress(Exception):  # such as a time beyond the year 9999
            return fastavro.schemaless_reader(io.BytesIO(body), self._parsed)
        return None

    def paths(self, records: list[Any]) -> Iterator[str]:
        found = self._paths(self._root, [record["value"] for record in records], (), ())
        return (".".join(path) or "value" for path in found)

    def _paths(
        self, schema: Any, values: list[Any], path: tuple[str, ...], outer: tuple[str, ...]
    ) -> Iterator[tuple[str, ...]]:
        values = [value for value in values if isinstance(value, dict)]
        for kind in self._branches(schema):
            if kind["type"] == "map":
                for key in dict.fromkeys(key for value in values for key in value):
                    yield from self._paths(
                        kind["values"], [one.get(key) for one in values], (*path, key), outer
                    )
            elif kind["type"] != "record" or kind["name"] == _VARIABLE_SCALE:
                yield from [path] * (kind["type"] != "null")
            elif kind["name"] not in outer:
                for field in kind["fields"]:
                    inner = [value.get(field["name"]) for value in values]
                    yield from self._paths(
                        field["type"], inner, (*path, field["name"]), (*outer, kind["name"])
                    )

    def _branches(self, schema: Any) -> list[dict[str, Any]]:
        return list(map(self._resolved, schema if isinstance(schema, list) else [schema]))

    def _resolved(self, schema: Any) -> dict[str, Any]:
        found: dict[str, Any] = (
            self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        )
        return found | {"type": "record"} if found["type"] == "error" else found


class _Compiler:
    """A record with wanted fields is written out where it is used. Any other is skipped by a subroutine."""

    def __init__(self, resolved: Callable[[Any], dict[str, Any]]) -> None:
        self._resolved, self._plan = resolved, Plan(kernels.scan_avro)
        self._calls: list[tuple[list[int], dict[str, Any]]] = []

    def compile(self, root: Any, wanted: Wanted) -> Plan:
        self._value(root, wanted, ("value",))
        self._emit(kernels.RETURN)
        addresses: dict[str, int] = {}
        for call, record in self._calls:  # the list grows on the way
            if record["name"] not in addresses:
                addresses[record["name"]] = len(self._plan.rows)
                for field in record["fields"]:
                    self._value(field["type"], {}, ())
                self._emit(kernels.RETURN)
            call[2] = addresses[record["name"]]
        return self._plan

    def _value(self, schema: Any, wanted: Wanted, path: tuple[str, ...]) -> None:
        own = [column for column, rest in wanted.items() if not rest]
        if isinstance(schema, list):
            self._emit(kernels.UNION, argument=len(schema))
            self._either([(self._emit(kernels.JUMP), branch, wanted, path) for branch in schema])
        elif (schema := self._resolved(schema))["type"] == "array":
            for column in own:
                self._plan.lists[column].append(partial(_list_at, path))
            self._blocks(partial(self._value, schema["items"], {}, ()))
        elif schema["type"] == "map":
            self._blocks(partial(self._entry, schema["values"], wanted, path))
        elif schema["type"] == "record":
            self._record(schema, wanted, own, path)
        elif schema["type"] != "null":
            operation, argument, build = _scalar(schema)
            slot = self._slot() if own else kernels.UNUSED
            self._emit(operation, slot, argument)
            for column in own:
                self._plan.builds[column].append(lambda cells: build(cells(slot)))

    def _record(self, schema: dict[str, Any], wanted: Wanted, own: list[str], path: tuple[str, ...]) -> None:
        if not wanted:
            self._calls.append((self._emit(kernels.CALL), schema))
        elif own and schema["name"] == _VARIABLE_SCALE:
            self._emit(kernels.LONG, scale := self._slot())
            self._emit(kernels.BYTES, digits := self._slot())
            for column in own:
                self._plan.builds[column].append(lambda cells: cells(digits).decimals(cells(scale).values))
        else:
            taken = {field["name"] for field in schema["fields"]}
            for field in schema["fields"]:
                names = [field["name"], *set(field.get("aliases", ())) - taken]
                self._value(field["type"], below(wanted, names), (*path, field["name"]))

    def _entry(self, schema: Any, wanted: Wanted, path: tuple[str, ...]) -> None:
        self._emit(kernels.BYTES)
        ways = []
        for key, inner in by_key(wanted).items():
            ways.append((self._emit(kernels.MATCH, len(self._plan.keys)), schema, inner, (*path, key)))
            self._plan.keys.append(key.encode(errors="replace"))
        self._either([*ways, (self._emit(kernels.JUMP), schema, {}, ())])

    def _either(self, ways: Sequence[tuple[list[int], Any, Wanted, tuple[str, ...]]]) -> None:
        """Each way is the jump that leads to it, and its value."""
        exits = []
        for jump, schema, wanted, path in ways:
            jump[2] = len(self._plan.rows)
            self._value(schema, wanted, path)
            exits.append(self._emit(kernels.JUMP))
        for jump in exits:
            jump[2] = len(self._plan.rows)

    def _blocks(self, item: Callable[[], None]) -> None:
        block, first = self._emit(kernels.BLOCK), len(self._plan.rows)
        item()
        self._emit(kernels.NEXT, argument=first)
        block[2] = len(self._plan.rows)

    def _emit(self, operation: int, slot: int = kernels.UNUSED, argument: int = 0) -> list[int]:
        self._plan.rows.append(row := [operation, slot, argument])
        return row

    def _slot(self) -> int:
        self._plan.slots += 1
        return self._plan.slots - 1


def _as_fastavro_wants(part: dict[str, Any]) -> Any:
    """It refuses what Java lets pass: a name in braces, and a wrong default, which reading never needs."""
    if "name" not in part and isinstance(kind := part.get("type"), str) and kind not in _KINDS:
        return kind
    return {key: value for key, value in part.items() if key != "default"}


def _scalar(schema: dict[str, Any]) -> tuple[int, int, Callable[[Cells], pa.Array]]:
    """The operation that reads it, with its argument, and what makes a column of it."""
    kind, logical = schema["type"], str(schema.get("logicalType"))
    if kind == "enum":
        return (
            kernels.ENUM,
            len(schema["symbols"]),
            partial(Cells.symbols, names=dict(enumerate(schema["symbols"]))),
        )
    operation, argument, build = _SCALARS.get(kind) or (kernels.FIXED, int(schema["size"]), Cells.texts)
    moment, _, unit = logical.rpartition("-")
    if kind == "long" and moment in ("timestamp", "local-timestamp") and unit in _TICKS:
        build = partial(Cells.times, tick=_TICKS[unit], zone="UTC" if moment == "timestamp" else None)
    elif kind == "int" and logical == "date":
        build = partial(Cells.times, tick=DAY, zone=None)
    elif kind in ("bytes", "fixed") and logical == "decimal":
        build = partial(Cells.decimals, scales=int(schema.get("scale") or 0))
    elif kind == "fixed" and logical == "uuid":
        build = partial(Cells.spelt, spell=_uuid)
    return operation, argument, build


def _uuid(cell: bytes) -> str:
    return "-".join(part.hex() for part in (cell[:4], cell[4:6], cell[6:8], cell[8:10], cell[10:]))


def _list_at(path: tuple[str, ...], value: Any) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, list) else None
