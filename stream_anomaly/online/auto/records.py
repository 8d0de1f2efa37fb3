"""A series' memory is one record with named fields, laid over a row of a plain array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline
from stream_anomaly.points import State

Record = Any
Records = NDArray[Any]

_LARGEST = 1e290


def layout(**fields: Any) -> np.dtype[Any]:
    """Each field is a type, or a type and a shape."""
    return np.dtype((np.record, list(fields.items())), align=True)


def blank(series: int, memory: np.dtype[Any]) -> State:
    return {"memory": np.zeros((series, memory.itemsize // 8), np.int64)}


def records(state: State, memory: np.dtype[Any]) -> Records:
    return np.frombuffer(state["memory"], memory)


@inline
def bounded(value: float) -> float:
    """Leaves room for sums, so that no infinity gets into a memory."""
    return min(max(value, -_LARGEST), _LARGEST)
