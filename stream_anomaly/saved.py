"""Saved state: plain arrays with path-like names, whose fields are found by name."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_anomaly.errors import InputError

FORMAT = 2
"""Of all stores. Adding an array or a field that may start at zero needs no new one."""

Stored = Mapping[str, NDArray[Any]]
T = TypeVar("T")


class Lazy(Stored):
    """Loads an array each time it is asked for, so that a large state is never in memory twice."""

    def __init__(self, loaders: Mapping[str, Callable[[], NDArray[Any]]]) -> None:
        self.loaders = dict(loaders)

    @classmethod
    def of(cls, state: Stored) -> "Lazy":
        return cls({name: partial(state.__getitem__, name) for name in state})

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)


def into(folder: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def whole(saved: Mapping[str, NDArray[Any] | None]) -> Stored:
    """A snapshot that leaves out nothing, as one to restore."""
    return {name: array for name, array in saved.items() if array is not None}


def within(folder: str, state: Stored) -> Lazy:
    prefix = f"{folder}/"
    names = (name for name in state if name.startswith(prefix))
    return Lazy({name.removeprefix(prefix): partial(state.__getitem__, name) for name in names})


def as_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def encode(value: object) -> NDArray[np.uint8]:
    """As JSON, for what is text or has no fixed size."""
    return as_array(msgspec.json.encode(value))


def decode(array: NDArray[Any], kind: type[T]) -> T:
    return msgspec.json.decode(array.tobytes(), type=kind)


def by_name(saved: NDArray[Any], kind: np.dtype[Any]) -> NDArray[Any]:
    """A copy in today's layout. A field that is new starts at zero, and one that is gone is dropped."""
    if saved.dtype == kind:
        return saved.copy()
    if not (kind.names and saved.dtype.names):
        return saved.astype(kind, casting="safe")
    out = np.zeros(saved.shape, kind)
    for name in set(kind.names) & set(saved.dtype.names):
        if kind[name].shape != saved.dtype[name].shape:
            raise InputError(f"the saved field {name!r} has another shape than this release keeps")
        out[name] = by_name(saved[name], kind[name].base)
    return out


def refuse_newer(found: int, what: object) -> None:
    if found > FORMAT:
        raise InputError(f"{what} has format {found}, from a newer release; this one reads up to {FORMAT}")
