"""Finds each message's schema: in a registry, by the id in its header, or in a file."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import inf
from typing import Any
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from stream_anomaly_connectors.decoders.binary.packed import Packed
from stream_anomaly_connectors.decoders.binary.schema import BadSchema, Part, Schema, joined
from stream_anomaly_connectors.decoders.decoder import SAMPLED, Bodies, Decoded, Decoder, Unavailable
from stream_anomaly_connectors.decoders.registry import NotRegistered, Registry, SchemaRegistry

_REPLICATION = 10  # seconds in which a new schema may not have reached each node of the registry
_BETWEEN_WAITS = 60  # seconds
_ASK_AGAIN = 2  # seconds, for an id that was unknown
_MANY = 20  # messages


class _Binary(Decoder):
    @abstractmethod
    def _parts(self, messages: Packed) -> Iterator[Part]: ...

    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        parts = self._parts(Packed.of(bodies := bodies[:SAMPLED]))
        names = dict.fromkeys(chain.from_iterable(kind.names(own) for kind, own in parts))
        return self.decode(bodies, tuple(names)).rows

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        return joined([kind.decode(own, columns) for kind, own in self._parts(Packed.of(bodies))], columns)


class FromFile(_Binary):
    """Messages may have Confluent's header, or none."""

    def __init__(self, schema: Schema, name: str) -> None:
        self._schema, self._name = schema, name
        self._framed_lead = 0  # how many more messages have fitted with a header than without

    def fault(self, body: bytes) -> str:
        if self._schema.bare() is None and body[:1] != b"\0":
            return f"{self._name} has several types of message; say which with the source's `message_type`"
        return f"it doesn't fit {self._name}; check the source's `format` and `schema_file`"

    def _parts(self, messages: Packed) -> Iterator[Part]:
        parts = [Part(kind, kind.fitting(own)) for kind, own in self._schema.framed(messages.framed())]
        framed = np.concatenate([np.empty(0, np.int64), *(part.messages.indices for part in parts)])
        if bare := self._schema.bare():
            # A bare Avro message can start with a zero too, and by a rare chance it fits both ways.
            own = bare.fitting(messages)
            self._framed_lead += len(framed) - len(own)
            if self._framed_lead >= 0:
                own = own[~np.isin(own.indices, framed)]
            else:
                parts = [Part(kind, some[~np.isin(some.indices, own.indices)]) for kind, some in parts]
            parts.append(Part(bare, own))
        return (part for part in parts if part.messages)


class FromRegistry(_Binary):
    """`kind` is the registry's name for the format, and `make` takes a schema's texts."""

    def __init__(self, settings: SchemaRegistry, kind: str, make: Callable[[dict[str, str]], Schema]) -> None:
        self._settings, self._kind, self._make = settings, kind, make
        self._schemas: dict[int, Schema] = {}
        self._faults: dict[int, tuple[str, float]] = {}  # why an id has no schema, and until when that holds
        self._has_answered = False
        self._name = uuid4()
        self._waited = -inf  # when an unknown id was last waited for in vain

    def __reduce__(self) -> tuple[Any, ...]:
        """Spark sends a copy with each task. Those in one process are the same, and so keep the schemas."""
        return _copy, (self._name, self._settings, self._kind, self._make)

    def is_ready(self, bodies: Bodies) -> bool:
        return self._has_answered and not (bodies and self._missing(bodies))

    def prepare(self, bodies: Bodies) -> None:
        missing, start = self._missing(bodies), time.monotonic()
        patience = _REPLICATION if start > self._waited + _BETWEEN_WAITS else 0  # so strays cost little
        with Registry(self._settings) as registry:
            if not (missing or self._has_answered):  # so a wrong address shows on an empty topic too
                registry.ping()
            unknown = self._fetch_all(registry, missing)
            if sum(missing[number] for number in unknown) >= _MANY and not self._schemas:
                raise Unavailable(f"{next(iter(unknown.values()))}, so it may not be the producers' registry")
            while unknown and time.monotonic() < start + patience:
                time.sleep(1)
                unknown = self._fetch_all(registry, unknown)
        self._has_answered, now = True, time.monotonic()
        self._waited = now if unknown and patience else self._waited
        self._faults = {number: fault for number, fault in self._faults.items() if fault[1] > now}
        self._faults |= {number: (fault, now + _ASK_AGAIN) for number, fault in unknown.items()}

    def fault(self, body: bytes) -> str:
        if not (framed := Packed.of([body]).framed()):
            return "it doesn't start with a schema's id; check the source's `format`, or give a `schema_file`"
        (number,) = framed.schema_ids().tolist()
        return self._faults.get(number, [f"it doesn't fit its schema {number}"])[0]

    def _fetch_all(self, registry: Registry, numbers: Iterable[int]) -> dict[int, str]:
        """Returns the ids that the registry doesn't know, each with that in words."""
        unknown = {}
        for number in numbers:
            try:
                self._schemas[number] = self._fetch(registry, number)
            except BadSchema as error:
                self._faults[number] = f"its schema {number} {error}", inf
            except NotRegistered as error:
                unknown[number] = str(error)
        return unknown

    def _fetch(self, registry: Registry, number: int) -> Schema:
        kind, texts = registry.schema(number)
        if kind != self._kind:
            spelt = "json-schema" if kind == "JSON" else kind.lower()
            raise BadSchema(f"is not {self._kind.title()}; the source needs `format: {spelt}`")
        try:
            return self._make(texts)
        except BadSchema as error:  # the registry took it, so its messages are sound and must not be lost
            raise Unavailable(
                f"schema {number} {error}; a `schema_file` can take the registry's place"
            ) from None
        except OSError as error:
            raise Unavailable(f"cannot compile schema {number}: {error}") from None

    def _missing(self, bodies: Bodies) -> dict[int, int]:
        """The ids to ask for, each with its number of messages."""
        numbers, counts = np.unique(Packed.of(bodies).framed().schema_ids(), return_counts=True)
        return {
            number: count
            for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)
            if number not in self._schemas and self._faults.get(number, ("", -inf))[1] < time.monotonic()
        }

    def _parts(self, messages: Packed) -> Iterator[Part]:
        numbers = (framed := messages.framed()).schema_ids()
        for number in np.unique(numbers).tolist():
            if schema := self._schemas.get(number):
                yield from schema.framed(framed[numbers == number])


_copies: dict[UUID, FromRegistry] = {}


def _copy(name: UUID, *given: Any) -> FromRegistry:
    return _copies.setdefault(name, FromRegistry(*given))
