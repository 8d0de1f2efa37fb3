"""The watched slices of one series: the total, each dimension's larger values and pool, and pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.slices.admission import Room, admitted
from stream_anomaly.engine.slices.open_buckets import Codes, Events
from stream_anomaly.engine.slices.records import (
    ANY,
    HOUR_SLOT,
    MATURE,
    POOLED,
    SEGMENT,
    SLICE,
    SLOTS,
    TINY,
    Rows,
    Scratch,
    State,
)
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints, Saved
from stream_anomaly.saved import Stored, by_name

_MOST_VALUES = 250  # of one dimension
_MOST_SLICES = 2_000
SLICE_BYTES = SLICE.itemsize + 3 * SEGMENT.itemsize + SLOTS * HOUR_SLOT.itemsize

_SMALLEST_PAIR = 0.001  # of all events, were its two values independent
_SAVED = ("codes", "slices", "segments", "profiles")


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
        self._rows: dict[tuple[int, ...], int] = {}  # by codes, once one has been looked for
        self.codes = np.zeros((0, dimensions), np.int64)
        self.slices, self.segments, self.profiles = _blank(0)
        self.clear()

    def clear(self) -> None:
        total_and_pools = np.where(np.eye(self._dimensions + 1, self._dimensions, -1), POOLED, ANY)
        self._change(total_and_pools, np.zeros(len(self.codes), np.bool_))

    @property
    def state(self) -> State:
        return self.slices, self.segments, self.profiles

    @property
    def singles(self) -> Flags:
        """All but the pairs."""
        return np.asarray(np.equal(*self.slices["parents"].T))

    @property
    def values(self) -> Flags:
        """The slices that are one value of one dimension: not the total, a pool or a pair."""
        return np.asarray(self.singles & (self.codes.max(axis=1) >= 0))

    def find(self, codes: Sequence[int]) -> int | None:
        self._rows = self._rows or {own: row for row, own in enumerate(map(tuple, self.codes.tolist()))}
        return self._rows.get(tuple(codes))

    def place(self, codes: Codes, scratch: Scratch) -> tuple[Rows, int]:
        """Each event's row for each dimension, then for each two; -1 for a pair that is not watched.

        The number is that of the events before the first that has a pooled value.
        """
        out = np.empty((len(codes), self._dimensions * (self._dimensions + 1) // 2), np.int16)
        return out, _place(self.codes, self.slices, np.ascontiguousarray(codes), scratch, out)

    def admit(self, events: Events, rows: Rows, scratch: Scratch) -> bool:
        """Takes the largest of a bucket's pooled values, into free places or those of smaller values."""
        most = min(_MOST_VALUES, self._most // (2 * self._dimensions))
        room = Room(most, self._budget.spare(len(self.codes)) // self._dimensions)
        return self._change(*admitted(self.slices, events, rows, room, scratch))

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
        parents = np.column_stack((ready[first[largest]], ready[second[largest]]))
        self._change(self.codes[parents].max(axis=1), np.ones(len(own), np.bool_))
        self.slices["parents"][len(own) :] = parents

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
        return {name: getattr(self, name).copy() for name in _SAVED}

    def restore(self, state: Stored) -> None:
        self._set(*(by_name(state[name], getattr(self, name).dtype) for name in _SAVED))

    def _change(self, added: Ints, kept: Flags) -> bool:
        """The slices that are added go last, each as its own parent."""
        count = int(np.count_nonzero(kept)) + len(added)
        if not len(added) and count == len(kept):
            return False
        codes = np.empty((count, self._dimensions), np.int64)  # always new, since charts keep it
        state = self.state if count == len(kept) else _blank(count)
        _rearrange(self.codes, self.state, kept, added, _NEW, codes, state)
        self._set(codes, *state)
        return True

    def _set(self, codes: Ints, *state: NDArray[Any]) -> None:
        self._budget.record(len(self.codes), len(codes))
        self.codes, (self.slices, self.segments, self.profiles), self._rows = codes, state, {}


def _blank(count: int) -> State:
    return np.zeros(count, SLICE), np.zeros((count, 3), SEGMENT), np.zeros((count, SLOTS), HOUR_SLOT)


_NEW = _blank(1)
_NEW[0]["level"] = 1


@kernel
def _rearrange(
    old_codes: Ints, old: State, kept: Flags, added: Ints, blank: State, codes: Ints, new: State
) -> None:
    """`new` may be `old`."""
    places, place = np.empty(len(kept), np.int64), 0
    for row in range(len(kept)):
        if kept[row]:
            if place != row or len(codes) != len(kept):
                _copy(old, row, new, place)
            for dimension in range(codes.shape[1]):
                codes[place, dimension] = old_codes[row, dimension]
            places[row], parents = place, new[0][place]["parents"]
            parents[0], parents[1] = places[parents[0]], places[parents[1]]  # they come before a pair
            place += 1
    for row in range(len(added)):
        _copy(blank, 0, new, place)
        own = new[0][place]
        own["parents"][0] = own["parents"][1] = place
        for dimension in range(codes.shape[1] - 1, -1, -1):
            codes[place, dimension] = added[row, dimension]
            if added[row, dimension] != ANY:
                own["dimension"] = dimension
        place += 1


@kernel
def _copy(source: State, row: int, target: State, place: int) -> None:
    target[0][place] = source[0][row]
    for side in range(3):
        target[1][place, side] = source[1][row, side]
    for slot in range(SLOTS):
        target[2][place, slot] = source[2][row, slot]


@kernel
def _place(table: Ints, slices: NDArray[Any], codes: Codes, scratch: Scratch, out: Rows) -> int:
    dimensions = codes.shape[1]
    rank, paired = np.zeros(len(table), np.int64), 1  # among the values that are in pairs; 0 for others
    for row in range(dimensions + 1, len(table)):
        own = slices[row]
        if own["parents"][0] == row:
            scratch[own["dimension"], table[row, own["dimension"]]] = row
            continue
        for side in range(2):
            if not rank[own["parents"][side]]:
                rank[own["parents"][side]], paired = paired, paired + 1
    pairs = np.zeros((paired, paired), np.int16)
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
