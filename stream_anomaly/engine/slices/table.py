"""The watched slices of one series: the total, each dimension's larger values and pool, and pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.keys import combined
from stream_anomaly.engine.slices.open_buckets import OTHER_CODE, Codes, Events
from stream_anomaly.engine.slices.records import HOUR_SLOT, MATURE, SEGMENT, SLICE, SLOTS, TINY, State
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints, Saved
from stream_anomaly.saved import Stored, by_name

ANY, POOLED = -1, -2  # in place of a value's code
_MOST_VALUES = 250  # of one dimension
_MOST_SLICES = 2_000
SLICE_BYTES = SLICE.itemsize + 3 * SEGMENT.itemsize + SLOTS * HOUR_SLOT.itemsize

_SMALLEST_PAIR = 0.001  # of all events, were its two values independent
_REPLACEMENTS = 2  # in one bucket and dimension
_BURST = 10  # events in a bucket, with which a value replaces any that is smaller in the long run


class Budget:
    """How many slices a monitor's series may have. Each is sure of a few, and all share the rest."""

    def __init__(self, memory: int, dimensions: int) -> None:
        self.fewest = 16 * dimensions
        self.most = min(max(memory // SLICE_BYTES, self.fewest), _MOST_SLICES)
        self._shared = memory // SLICE_BYTES

    def spare(self, count: int) -> int:
        """For a series that has so many."""
        return max(self.fewest - count, 0) + max(self._shared, 0)

    def record(self, before: int, after: int) -> None:
        self._shared -= max(after, self.fewest) - max(before, self.fewest)


class SliceTable:
    """Row 0 is the total, and the next rows are the dimensions' pools."""

    def __init__(self, dimensions: int, budget: Budget) -> None:
        self._dimensions, self._most, self._budget = dimensions, budget.most, budget
        self._rows: dict[tuple[int, ...], int] = {}
        self.codes = np.zeros((0, dimensions), np.int64)
        self.slices, self.segments = np.zeros(0, SLICE), np.zeros((0, 3), SEGMENT)
        self.profiles = np.zeros((0, SLOTS), HOUR_SLOT)
        self.clear()

    def clear(self) -> None:
        total_and_pools = np.where(np.eye(self._dimensions + 1, self._dimensions, -1), POOLED, ANY)
        self._change(total_and_pools, kept=np.zeros(len(self.codes), np.bool_))

    @property
    def state(self) -> State:
        return self.slices, self.segments, self.profiles

    @property
    def values(self) -> Flags:
        """The slices that are one value of one dimension: not the total, a pool or a pair."""
        return np.asarray(self.singles & (self.codes.max(axis=1) >= 0))

    def find(self, codes: Sequence[int]) -> int | None:
        return self._rows.get(tuple(codes))

    def place(self, codes: Codes, scratch: NDArray[np.int16]) -> tuple[NDArray[np.int16], int]:
        """Each event's row for each dimension, then for each two; -1 for a pair that is not watched.

        The number is that of the events before the first that has a pooled value.
        """
        out = np.empty((len(codes), self._dimensions * (self._dimensions + 1) // 2), np.int16)
        return out, _place(self.codes, self.slices, np.ascontiguousarray(codes), scratch, out)

    def admit(self, events: Events, pooled: Flags) -> bool:
        """Takes the largest of a bucket's pooled values, into free places or those of smaller values."""
        kept, added = np.ones(len(self.codes), np.bool_), [self.codes[:0]]
        most = min(_MOST_VALUES, self._most // (2 * self._dimensions))
        spare = self._budget.spare(len(self.codes)) // self._dimensions
        pooled = pooled & (events.codes != OTHER_CODE)
        for dimension in np.flatnonzero(pooled.any(axis=0)).tolist():
            codes = events.codes[pooled[:, dimension], dimension]
            group, firsts = combined([codes.astype(np.int64)])
            weights = np.bincount(group, np.abs(events.weight[pooled[:, dimension]]))
            watched = np.flatnonzero(self.singles & (self.codes[:, dimension] >= 0))
            free = min(max(most - len(watched), 0), spare)
            largest = np.argsort(-weights, kind="stable")[: free + _REPLACEMENTS].tolist()
            smallest = watched[np.argsort(self.slices["size"][watched], kind="stable")].tolist()
            chosen, whole = largest[:free], np.abs(events.weight).sum() or 1
            for new, old in zip(largest[free:], smallest, strict=False):
                size = weights[new] / whole * (1 if weights[new] >= _BURST else self.slices["size_rate"][0])
                if size > self.slices["size"][old]:
                    kept &= self.codes[:, dimension] != self.codes[old, dimension]
                    chosen.append(new)
            added.append(np.full((len(chosen), self._dimensions), ANY))
            added[-1][:, dimension] = codes[firsts[chosen]]
        return self._change(np.concatenate(added), kept)

    def review(self, idle_before: int) -> None:
        """Forgets the values that have gone, and adds the pairs that have enough events."""
        gone = self.values & (self.slices["last"] < idle_before)
        self._change(self.codes[:0], ~gone[self.slices["parents"]].any(axis=1))
        own = self.slices
        ready = np.flatnonzero(self.values & (own["seen"] >= MATURE))
        size, dimension = own["size"][ready], own["dimension"][ready]
        sizes = np.outer(size, size) * (dimension[:, None] < dimension)
        watched = own["parents"][~self.singles]
        sizes[*np.searchsorted(ready, watched).T] = 0
        first, second = np.nonzero(sizes >= _SMALLEST_PAIR)
        free = min(max(self._most // 2 - len(watched), 0), self._budget.spare(len(self.codes)) // 2)
        largest = np.argsort(-sizes[first, second], kind="stable")[:free]
        self._change(np.maximum(self.codes[ready[first[largest]]], self.codes[ready[second[largest]]]))

    def overlap(self, row: int, amounts: Floats) -> tuple[Floats, Floats]:
        """The least and the most of each slice that lies in this one, by these amounts."""
        parents, least, most = self.slices["parents"], np.ones(len(amounts)), np.ones(len(amounts))
        for single in set(parents[row].tolist()):
            dimension = self.slices["dimension"][single]
            given = np.full(len(amounts), min(amounts[single] / max(amounts[0], TINY), 1.0))
            pairs = np.flatnonzero(~self.singles & (parents == single).any(axis=1))
            others = parents[pairs].sum(axis=1) - single
            given[others] = (amounts[pairs] / amounts[others].clip(TINY)).clip(0, 1)
            fewest = given
            if not len(pairs):  # a larger value may hold all of it or none, as a platform does of a version
                is_larger = (amounts > amounts[single]) & (self.codes != ANY).any(axis=1)
                fewest = np.where(is_larger, 0, given)
                given = np.where(is_larger, amounts[single] / amounts.clip(TINY), given)
            own = self.codes[:, dimension]
            least *= np.where(own == ANY, fewest[parents].min(axis=1), own == own[single])
            most *= np.where(own == ANY, given[parents].max(axis=1), own == own[single])
        return least, most

    def save(self) -> Saved:
        return {name: getattr(self, name).copy() for name in ("codes", "slices", "segments", "profiles")}

    def restore(self, state: Stored) -> None:
        for name in ("codes", "slices", "segments", "profiles"):
            setattr(self, name, by_name(state[name], getattr(self, name).dtype))
        self._index()

    def _change(self, added: Ints, kept: Flags | None = None) -> bool:
        if not len(added) and (kept is None or kept.all()):
            return False
        rows = np.arange(len(self.codes)) if kept is None else np.flatnonzero(kept)
        self.codes = np.concatenate((self.codes[rows], added))
        self.slices, self.segments, self.profiles = (
            _extended(own, rows, len(added)) for own in (self.slices, self.segments, self.profiles)
        )
        self.slices["level"][len(rows) :] = 1
        self._index()
        return True

    def _index(self) -> None:
        self._budget.record(len(self._rows), len(self.codes))
        self._rows = {codes: row for row, codes in enumerate(map(tuple, self.codes.tolist()))}
        named = self.codes != ANY
        self.singles = named.sum(axis=1) < 2
        self.slices["dimension"] = named.argmax(axis=1)
        parents = np.arange(len(named)).repeat(2).reshape(-1, 2)
        pairs, dimensions = np.nonzero(named & ~self.singles[:, None])
        alone = np.full((len(pairs), self._dimensions), ANY)
        alone[np.arange(len(pairs)), dimensions] = self.codes[pairs, dimensions]
        parents[pairs[::2]] = np.reshape([self._rows[tuple(own)] for own in alone.tolist()], (-1, 2))
        self.slices["parents"] = parents


def _extended(array: NDArray[Any], rows: Ints, more: int) -> NDArray[Any]:
    out = np.zeros((len(rows) + more, *array.shape[1:]), array.dtype)
    if len(rows):  # as bytes, since NumPy copies records field by field
        source, target = (own.view(np.uint8).reshape(len(own), -1) for own in (array, out))
        target[: len(rows)] = source[rows]
    return out


@kernel
def _place(
    table: Ints, slices: NDArray[Any], codes: Codes, scratch: NDArray[np.int16], out: NDArray[np.int16]
) -> int:
    """`scratch` has a zero for each dimension and code, before and after."""
    dimensions = codes.shape[1]
    rank, singles = np.zeros(len(table), np.int64), 1  # among the values; 0 for pools
    for row in range(dimensions + 1, len(table)):
        own = slices[row]
        if own["parents"][0] == row:
            scratch[own["dimension"], table[row, own["dimension"]]] = row
            rank[row], singles = singles, singles + 1
    pairs = np.zeros((singles, singles), np.int16)
    for row in range(dimensions + 1, len(table)):
        parents = slices[row]["parents"]
        if parents[0] != row:
            pairs[rank[parents[0]], rank[parents[1]]] = row
    watched = len(codes)
    for event in range(len(codes)):
        for first in range(dimensions):
            row = scratch[first, codes[event, first]]
            out[event, first] = row if row else first + 1
            watched = watched if row else min(watched, event)
        column = dimensions
        for first in range(dimensions):
            for second in range(first + 1, dimensions):
                row = pairs[rank[out[event, first]], rank[out[event, second]]]
                out[event, column] = row if row else -1
                column += 1
    for row in range(dimensions + 1, len(table)):
        scratch[slices[row]["dimension"], table[row, slices[row]["dimension"]]] = 0
    return watched
