"""A copy that is made later, by the thread that writes a checkpoint, while detection goes on."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.pages import sparse_copy
from stream_anomaly.jit import kernel
from stream_anomaly.points import Ints

_STRETCH = 32  # words that are compared at once


class Spares:
    """Room for a block's rows, for each thread that needs it. Fresh memory takes several times as long."""

    def __init__(self, rows: int) -> None:
        self._rows, self._free = rows, SimpleQueue[NDArray[Any]]()
        self.put = self._free.put

    def take(self, like: NDArray[Any]) -> NDArray[Any]:
        try:
            return self._free.get_nowait()
        except Empty:
            return np.empty((self._rows, like.shape[1]), like.dtype)


class DeferredCopy:
    """`np.asarray` gives, once, the array as it was when this was made.

    Until then an undo log keeps the words that are overwritten. A point changes few of its series' words,
    but on most of its pages, so a copy on write of rows or pages would soon be a second state.
    """

    def __init__(
        self, array: NDArray[Any], on_read: Callable[[], object], spares: Spares, may_read: threading.Event
    ) -> None:
        self._may_read = may_read
        self._array, self._on_read, self._spares = array, on_read, spares
        self._lock = threading.Lock()
        self._log: list[tuple[NDArray[np.uint32], NDArray[Any]]] | None = []  # places and old words
        self._logged = self._distinct = 0

    @cached_property
    def _words(self) -> NDArray[Any]:
        """A row of the widest integers that fit for each of the array's."""
        array = self._array
        return np.frombuffer(array, f"u{math.gcd(array.nbytes // len(array), 8)}").reshape(len(array), -1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._may_read.wait()
        with self._lock:
            places, words = self._merged()
            then = sparse_copy(self._array, int(places[-1]) // self._words.shape[1] + 1 if len(places) else 0)
            self._log = None
        self._on_read()
        then.reshape(-1).view(words.dtype)[places] = words
        return then

    @contextmanager
    def changing(self, rows: Ints) -> Iterator[None]:
        """These rows may be changed within. Those past the array's end are no part of the copy."""
        with self._lock:
            if self._log is None:
                yield
                return
            words, rows = self._words, rows[rows < len(self._words)]
            spare = self._spares.take(words)
            before = words.take(rows, 0, spare[: len(rows)], "clip")  # any other mode makes a copy of its own
            try:
                yield
            finally:  # the checkpoint that is under way is still written when a step fails
                self._log.append(_overwritten(before, words, rows))
                self._spares.put(spare)
            self._logged += len(self._log[-1][0])
            if self._logged > 2 * self._distinct + self._words.size // 32:  # a busy series repeats itself
                self._log = [self._merged()]
                self._logged = self._distinct = len(self._log[0][0])

    def _merged(self) -> tuple[NDArray[np.uint32], NDArray[Any]]:
        """The oldest word of each place, in order of place."""
        if self._log is None:
            raise RuntimeError("a deferred copy can be read only once")
        none = np.zeros(0, np.uint32), np.zeros(0, self._words.dtype)
        places, words = map(np.concatenate, zip(none, *self._log, strict=True))
        places, first = np.unique(places, return_index=True)
        return places, words[first]


@kernel
def _overwritten(
    before: NDArray[Any], words: NDArray[Any], rows: Ints
) -> tuple[NDArray[np.uint32], NDArray[Any]]:
    """The places in `words` at which these rows differ from what they were, and what was there."""
    places, old, count = np.empty(before.size, np.uint32), np.empty(before.size, before.dtype), 0
    width = words.shape[1]
    for number, row in enumerate(rows):
        then, now = before[number], words[row]
        for start in range(0, width, _STRETCH):
            differs = np.uint64(start + _STRETCH > width)
            for i in range(0 if differs else _STRETCH):  # unsigned places let it be vectorised
                differs |= then[np.uint64(start + i)] ^ now[np.uint64(start + i)]
            for i in range(start, min(start + _STRETCH, width) if differs else 0):
                places[count], old[count] = row * width + i, then[i]
                count += then[i] != now[i]
    return places[:count].copy(), old[:count].copy()
