"""The exact median and MAD of a sliding window, whose values are kept in ascending order."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from stream_anomaly.jit import inline
from stream_anomaly.points import Floats

# Unsigned indices spare Numba's test for negative ones, which would keep these loops from being vectorised.
_at = np.uint64


@inline
def rank(ordered: Floats, size: int, value: float) -> int:
    """How many of the first `size` values are below `value`."""
    low = 0
    while size > 1:
        half = size >> 1
        low += half * (ordered[_at(low + half - 1)] < value)
        size -= half
    return low + int(size == 1 and ordered[_at(low)] < value)


@inline
def replace(ordered: Floats, hole: int, place: int, value: float) -> None:
    """Drops the value at `hole`, and adds one whose rank is `place`. A hole past the last drops none."""
    rises = int(place > hole)
    place -= rises
    low = min(place, hole)
    _move(ordered, low + 1 - rises, low + rises, abs(place - hole))
    ordered[_at(place)] = value


@intrinsic  # type: ignore[untyped-decorator]
def _move(_: Any, array: Any, to: Any, start: Any, count: Any) -> Any:
    """C's memmove, which spares a branch on the direction that no processor can predict."""

    def code(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, given[0]).data
        cgutils.raw_memmove(
            builder, builder.gep(data, given[1:2]), builder.gep(data, given[2:3]), given[3], 8
        )

    return types.void(array, types.intp, types.intp, types.intp), code


@inline
def slide(recent: Floats, ordered: Floats, count: int, value: float) -> None:
    """Adds to a short window that has been given `count` values. It visits all, and so needs no branches."""
    last = len(ordered) - 1
    for i in range(last + 1 if count == 0 else 0):
        recent[i] = ordered[i] = np.inf
    oldest = _at(count) % _at(last + 1)
    leaving, before, recent[oldest] = recent[oldest], -np.inf, value
    for i in range(last):
        here, after = ordered[i], ordered[i + 1]
        staying = here if here < leaving else after
        ordered[i], before = max(before, min(staying, value)), staying
    ordered[last] = max(before, value)


@inline
def median(ordered: Floats, size: int) -> float:
    return float(0.5 * ordered[_at((size - 1) >> 1)] + 0.5 * ordered[_at(size >> 1)])


@inline
def mad(ordered: Floats, size: int, centre: float, start: int) -> tuple[float, int]:
    """The median distance from `centre`, and where the nearer half of the values starts.

    That half is a contiguous stretch that barely moves from point to point, so pass its last `start` back in.
    """
    half = (size >> 1) + 1
    while start + half < size and centre - ordered[_at(start)] > ordered[_at(start + half)] - centre:
        start += 1
    while start > 0 and centre - ordered[_at(start - 1)] <= ordered[_at(start + half - 1)] - centre:
        start -= 1
    end = start + half - 1
    left, right = abs(ordered[_at(start)] - centre), abs(ordered[_at(end)] - centre)
    if size & 1:
        return max(left, right), start
    inner = max(abs(ordered[_at(start + 1)] - centre), abs(ordered[_at(end - 1)] - centre))
    return 0.5 * max(left, right) + 0.5 * max(min(left, right), inner if size > 2 else 0.0), start
