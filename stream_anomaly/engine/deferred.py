"""A copy that is made later, by the thread that writes a checkpoint, while detection goes on."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.pages import sparse_copy
from stream_anomaly.jit import kernel
from stream_anomaly.points import Ints

_STRETCH = 32  # words that are compared at once


class DeferredCopy:
    """`np.asarray` gives, once, the array as it was when this was made.

    Until then an undo log keeps the words that are overwritten. A point changes few of its series' words,
    but on most of its pages, so a copy on write of rows or pages would soon be a second state.
    """

    def __init__(self, array: NDArray[Any], on_read: Callable[[], object]) -> None:
        self._array, self._on_read = array, on_read
        self._words = _words(array)
        self._lock = threading.Lock()
        self._log: list[tuple[NDArray[np.uint32], NDArray[Any]]] | None = []  # places and old words
        self._logged = self._distinct = 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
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
            before = self._words.take(rows := rows[rows < len(self._words)], 0)
            try:
                yield
            finally:  # the checkpoint that is under way is still written when a step fails
                self._log.append(_overwritten(before, self._words, rows))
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


def _words(array: NDArray[Any]) -> NDArray[Any]:
    """A row of the widest integers that fit for each of the array's."""
    return array.reshape(-1).view(f"u{math.gcd(array[:1].nbytes, 8)}").reshape(len(array), -1)


@kernel
def _overwritten(
    before: NDArray[Any], words: NDArray[Any], rows: Ints
) -> tuple[NDArray[np.uint32], NDArray[Any]]:
    """The places in `words` at which these rows differ from what they were, and what was there."""
    places, old, count = np.empty(before.size, np.uint32), np.empty(before.size, before.dtype), 0
    width = words.shape[1]
    for number, row in enumerate(rows):
        for start in range(0, width, _STRETCH):
            then, now, differs = before[number, start : start + _STRETCH], words[row, start:], False
            for i in range(len(then)):
                differs |= then[i] != now[i]
            for i in range(len(then) if differs else 0):
                places[count], old[count] = row * width + start + i, then[i]
                count += then[i] != now[i]
    return places[:count].copy(), old[:count].copy()
