"""A detector's arrays for all series. They grow in segments, without copying, and are saved in blocks."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.deferred import DeferredCopy, Spares
from stream_anomaly.engine.pages import copy_pages, sparse_copy, untouched
from stream_anomaly.points import Ints, Saved, State

_BLOCK_BYTES = 4_000_000
_MOST_ROWS = 1024  # of a block
_MOST_BLOCKS = 256  # of a segment


class Blocks:
    """Each segment doubles the room, so that a batch of any series needs few calls of the detector."""

    def __init__(self, row: State) -> None:
        self.row, self.row_bytes = row, sum(array.nbytes for array in row.values())
        self._rows = min(max(_BLOCK_BYTES // self.row_bytes, 1), _MOST_ROWS)
        self._segments: list[State] = []
        self._starts = [0]  # each segment's first series, and the end of the last
        self._series = 0
        self._saved = np.zeros(0, np.bool_)  # whether each block is as at the last save with `changed_only`
        self._deferred: dict[tuple[int, str], DeferredCopy] = {}  # by block and name, until they are read
        self._may_read = threading.Event()
        self._may_read.set()

    def __len__(self) -> int:
        return self._series

    def split(self, series: Ints) -> list[int]:
        """Makes room for these series, which are in order. Returns the bounds of the parts for `change`."""
        self._reserve(series.item(-1) + 1)
        self._saved[series // self._rows] = False
        if len(self._segments) == 1 and not self._deferred:
            return [0, len(series)]
        starts = np.arange(0, self._series + self._rows, self._rows) if self._deferred else self._starts
        return sorted(set(series.searchsorted(starts).tolist()))

    def change(self, series: Ints, change: Callable[[State, Ints], None]) -> None:
        """`change` gets the arrays that hold these series, and their rows in them."""
        state, start = self._segment(first := series.item(0))
        if not self._deferred:
            return change(state, series - start)
        with ExitStack() as stack:
            for name in state:
                if copy := self._deferred.get((first // self._rows, name)):
                    stack.enter_context(copy.changing(series % self._rows))
            return change(state, series - start)

    @contextmanager
    def with_all_cores(self) -> Iterator[None]:
        """Meanwhile the thread that writes a checkpoint starts on no further block."""
        self._may_read.clear()
        try:
            yield
        finally:
            self._may_read.set()

    def save(self, changed_only: bool) -> Saved:
        """Each block is named by its first series. With `changed_only`, the copies are deferred."""
        if changed_only and self._deferred:
            raise RuntimeError("the last save has not been read")
        saved: dict[str, Any] = {}
        spares = {name: Spares(self._rows) for name in self.row}
        for block, first in enumerate(range(0, self._series, self._rows)):
            state, start = self._segment(first)
            for name, array in state.items():
                own: Any = array[first - start : min(first + self._rows, self._series) - start]
                if not changed_only:
                    own = sparse_copy(own)
                elif self._saved[block]:
                    own = None
                else:
                    key = block, name
                    own = self._deferred[key] = DeferredCopy(
                        own, partial(self._deferred.pop, key), spares[name], self._may_read
                    )
                saved[f"{first}/{name}"] = own
            self._saved[block] |= changed_only
        return saved

    def load(self, name: str, first: int, rows: Any) -> None:
        """Into rows that are still zero."""
        self._reserve(first + len(rows))
        while len(rows):
            state, start = self._segment(first)
            target = state[name][first - start :][: len(rows)]
            copy_pages(rows[: len(target)], target)
            first, rows = first + len(target), rows[len(target) :]

    def _segment(self, series: int) -> tuple[State, int]:
        number = bisect_right(self._starts, series) - 1
        return self._segments[number], self._starts[number]

    def _reserve(self, series: int) -> None:
        if series > self._series:
            self._series, self._saved = series, grown(self._saved, -(-series // self._rows))
        while (end := self._starts[-1]) < series:
            rows = min(max(end, self._rows), _MOST_BLOCKS * self._rows)
            self._segments.append({name: untouched(row, rows) for name, row in self.row.items()})
            self._starts.append(end + rows)
