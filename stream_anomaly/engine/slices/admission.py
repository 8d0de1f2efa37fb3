"""Which of a bucket's pooled values become slices, and which slices make way for them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.slices.open_buckets import OTHER_CODE, Codes, Events
from stream_anomaly.engine.slices.records import ANY, Rows, Scratch
from stream_anomaly.jit import inline, kernel
from stream_anomaly.points import Flags, Floats, Ints

_REPLACEMENTS = 2  # in one bucket and dimension
_BURST = 10  # events in a bucket, with which a value replaces any that is smaller in the long run


class Room(NamedTuple):
    """For the values of each dimension."""

    most: int
    spare: int  # of the budget


def admitted(
    slices: NDArray[Any], events: Events, rows: Rows, room: Room, scratch: Scratch
) -> tuple[Ints, Flags]:
    """The codes of the new slices, and which old ones stay. `rows` has the slices of each event."""
    weights = np.abs(events.weight)
    return _admitted(slices, events.codes, weights, weights.sum() or 1.0, rows, *room, scratch)


@kernel
def _admitted(
    slices: NDArray[Any],
    codes: Codes,
    weights: Floats,
    whole: float,
    rows: Rows,
    most: int,
    spare: int,
    scratch: Scratch,
) -> tuple[Ints, Flags]:
    dimensions, count = codes.shape[1], 0
    added = np.empty((dimensions * min(len(codes), most + _REPLACEMENTS), dimensions), np.int64)
    kept, values, sizes = np.ones(len(slices), np.bool_), np.empty(len(codes), np.int64), np.empty(len(codes))
    for dimension in range(dimensions):
        pooled = _gather(codes, weights, rows, dimension, scratch, values, sizes)
        watched = 0
        for row in range(dimensions + 1, len(slices)):
            watched += _is_value_of(slices, row, dimension)
        free = min(max(most - watched, 0), spare)
        for rank in range(min(pooled, free + _REPLACEMENTS)):
            largest = 0
            for other in range(pooled):
                largest = other if sizes[other] > sizes[largest] else largest
            if rank >= free:
                size = sizes[largest] / whole * (1 if sizes[largest] >= _BURST else slices[0]["size_rate"])
                if not _make_way(slices, kept, dimension, dimensions + 1, size):
                    break
            for other in range(dimensions):
                added[count, other] = values[largest] if other == dimension else ANY
            sizes[largest], count = -1.0, count + 1
    for row in range(len(slices)):
        kept[row] = kept[slices[row]["parents"][0]] and kept[slices[row]["parents"][1]]
    return added[:count], kept


@inline
def _gather(
    codes: Codes, weights: Floats, rows: Rows, dimension: int, scratch: Scratch, values: Ints, sizes: Floats
) -> int:
    """Fills in the pooled values in order of arrival, and their events. Returns how many there are."""
    count = 0
    for event in range(len(codes)):
        code = codes[event, dimension]
        if rows[event, dimension] == dimension + 1 and code != OTHER_CODE:
            if not scratch[dimension, code]:
                values[count], sizes[count], scratch[dimension, code] = code, 0.0, count + 1
                count += 1
            sizes[scratch[dimension, code] - 1] += weights[event]
    for place in range(count):
        scratch[dimension, values[place]] = 0
    return count


@inline
def _is_value_of(slices: NDArray[Any], row: int, dimension: int) -> bool:
    return bool(slices[row]["parents"][0] == row and slices[row]["dimension"] == dimension)


@inline
def _make_way(slices: NDArray[Any], kept: Flags, dimension: int, first: int, size: float) -> bool:
    """Drops the dimension's smallest value, if that is under this size."""
    smallest = 0
    for row in range(first, len(slices)):
        if kept[row] and _is_value_of(slices, row, dimension) and slices[row]["size"] < size:
            smallest, size = row, slices[row]["size"]
    kept[smallest] = not smallest
    return smallest > 0
