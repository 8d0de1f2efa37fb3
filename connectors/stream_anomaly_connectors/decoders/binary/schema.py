"""What Avro and Protobuf share: a schema is compiled for the wanted columns, and then reads batches."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import texts, to_arrow
from stream_anomaly_connectors.decoders.binary.cells import Cells, first_present, unified
from stream_anomaly_connectors.decoders.binary.packed import Packed
from stream_anomaly_connectors.decoders.decoder import Decoded

_MOST_NAMES = 1000  # in a sample; any other field can still be named in the config

Wanted = Mapping[str, str]
"""For each column, the part of its name that lies below some field."""

Build = Callable[[Callable[[int], Cells]], pa.Array]
"""Makes a column, given the cells of each slot."""


class BadSchema(ValueError):
    """Its text follows the schema's name, as in "is no Avro schema"."""


class Plan:
    """A kernel's tables for some columns, and how each column is made from what the kernel finds."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel = kernel
        self.rows: list[list[int]] = []
        self.keys: list[bytes] = []
        self.slots = 1
        self.builds: defaultdict[str, list[Build]] = defaultdict(list)
        self.lists: defaultdict[str, list[Callable[[Any], Any]]] = defaultdict(list)
        """The columns of lists, each with ways to find it in what the format's library reads."""

    def scan(self, messages: Packed) -> tuple[Packed, Callable[[int], Cells]]:
        """The sound messages, and their cells."""
        keys = np.zeros((len(self.keys), 1 + max(map(len, self.keys), default=0)), np.int64)
        for row, key in zip(keys, self.keys, strict=True):
            row[: len(key) + 1] = len(key), *key
        values = np.zeros((self.slots, len(messages)), np.int64)
        sizes = np.full(values.shape, -1, np.int32)
        bounds = map(np.ascontiguousarray, (messages.starts, messages.ends))
        sound = self._kernel(messages.data, *bounds, np.array(self.rows, np.int64), keys, values, sizes)

        def cells(slot: int) -> Cells:
            return Cells(messages.data, values[slot][sound], own := sizes[slot][sound], own < 0)

        return messages[sound], cells


class RecordType(ABC):
    """One type of message."""

    def __init__(self) -> None:
        self._plans: dict[tuple[str, ...], Plan] = {}

    @abstractmethod
    def compile(self, wanted: Wanted) -> Plan: ...

    @abstractmethod
    def load(self, body: bytes) -> Any:
        """The whole message, by the format's own library, which is slow. None if that refuses it."""

    @abstractmethod
    def paths(self, records: list[Any]) -> Iterator[str]:
        """The dotted path of each field. The keys of maps are those that these loaded messages have."""

    def names(self, messages: Packed) -> list[str]:
        sound = self.fitting(messages)
        records = [record for record in map(self.load, sound) if record is not None]
        return list(islice(self.paths(records), _MOST_NAMES)) if sound else []

    def fitting(self, messages: Packed) -> Packed:
        return self._plan(()).scan(messages)[0]

    def decode(self, messages: Packed, columns: tuple[str, ...]) -> Decoded:
        plan = self._plan(columns)
        sound, cells = plan.scan(messages)
        records = list(map(self.load, sound)) if plan.lists else []

        def column(name: str) -> pa.Array:
            parts = [build(cells) for build in plan.builds.get(name, ())]
            for find in plan.lists.get(name, ()):
                lists = (None if record is None else find(record) for record in records)
                parts.append(texts([None if one is None else json.dumps(one, default=str) for one in lists]))
            return first_present(parts, len(sound))

        return Decoded(pa.RecordBatch.from_arrays(list(map(column, columns)), list(columns)), sound.indices)

    def _plan(self, columns: tuple[str, ...]) -> Plan:
        if columns not in self._plans:
            self._plans[columns] = self.compile({name: name for name in columns})
        return self._plans[columns]


class Part(NamedTuple):
    """The messages of a batch that have one type."""

    kind: RecordType
    messages: Packed


class Schema(ABC):
    @abstractmethod
    def framed(self, messages: Packed) -> Iterable[Part]:
        """Takes messages from the end of their schema's id on."""

    @abstractmethod
    def bare(self) -> RecordType | None:
        """The type of a message that has no header, if only one is possible."""


def below(wanted: Wanted, names: Iterable[str]) -> dict[str, str]:
    """What is wanted of a field with any of these names. An empty rest stands for the field itself."""
    return {
        column: rest[len(name) + 1 :]
        for name in names
        for column, rest in wanted.items()
        if rest == name or rest.startswith(f"{name}.")
    }


def by_key(wanted: Wanted) -> dict[str, dict[str, str]]:
    """What may be wanted of a map's values. A key can have dots in it, as `service.name` has."""
    names = (rest.split(".") for rest in wanted.values() if rest)
    keys = dict.fromkeys(".".join(parts[: cut + 1]) for parts in names for cut in range(len(parts)))
    return {key: below(wanted, [key]) for key in keys}


def joined(parts: Sequence[Decoded], columns: tuple[str, ...]) -> Decoded:
    """In the order of their messages."""
    if len(parts := [part for part in parts if len(part.indices)]) == 1:
        return parts[0]
    indices = np.concatenate([np.empty(0, np.int64), *(part.indices for part in parts)])
    arrays = [
        pa.concat_arrays(unified([pa.nulls(0), *(part.rows[name] for part in parts)])) for name in columns
    ]
    order = np.argsort(indices, kind="stable")
    rows = pa.RecordBatch.from_arrays([array.take(to_arrow(order)) for array in arrays], list(columns))
    return Decoded(rows, indices[order])
