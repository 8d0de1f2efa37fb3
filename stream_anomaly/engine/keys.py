"""Gives each combination of key values a small number, up to a limit."""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stream_anomaly.jit import kernel
from stream_anomaly.parsing.arrays import to_arrow, to_numpy
from stream_anomaly.parsing.cells import as_text
from stream_anomaly.points import Ints

Key = tuple[str, ...]
REFUSED = -1


class KeyIndex:
    def __init__(self, keys: Sequence[Sequence[str] | None] = ()) -> None:
        self.keys = [None if key is None else tuple(key) for key in keys]  # None marks a number that is free
        self._numbers = {key: number for number, key in enumerate(self.keys) if key is not None}
        self._free = [number for number, key in enumerate(self.keys) if key is None]
        self.unconfirmed = set(self._numbers.values())
        """Each new number joins these, for an owner that frees the unused ones without a look at all."""

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> Key:
        return self.keys[number] or ()

    def find(self, key: Key) -> int | None:
        return self._numbers.get(key)

    def numbers(self, columns: Sequence[pa.Array], rows: int, limit: int) -> Ints:
        """Each row's number. New keys get theirs in order of arrival, and REFUSED past the limit."""
        if not columns:
            return np.full(rows, self._number((), limit))
        codes, count, firsts = _combined(columns)
        keys = list(zip(*[_texts(column, firsts) for column in columns], strict=True))
        numbers: list[Any] = list(map(self._numbers.get, keys))
        if None in numbers:
            numbers = [self._number(key, limit) for key in keys]
        by_code = np.empty(count, np.int64)
        by_code[codes[firsts]] = numbers
        return by_code.take(codes)

    def release(self, number: int) -> None:
        if (key := self.keys[number]) is not None:
            del self._numbers[key]
            self.keys[number] = None
            self.unconfirmed.discard(number)
            heapq.heappush(self._free, number)

    def _number(self, key: Key, limit: int) -> int:
        if key not in self._numbers and len(self) < limit:
            if not self._free:
                self._free.append(len(self.keys))
                self.keys.append(None)
            number = self._numbers[key] = heapq.heappop(self._free)
            self.keys[number] = key
            self.unconfirmed.add(number)
        return self._numbers.get(key, REFUSED)


def combined(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Numbers the rows' combinations. Returns each row's number, and the first row of each."""
    codes, _, firsts = _combined([to_arrow(np.ascontiguousarray(own)) for own in columns])
    return codes, firsts


def _texts(column: pa.Array, rows: Ints) -> list[str]:
    if isinstance(column, pa.DictionaryArray):
        column, rows = column.dictionary, to_numpy(column.indices)[rows]
        if len(column) == len(rows):  # all are in use, as in a batch that was just parsed
            return list(map(as_text(column).to_pylist().__getitem__, rows.tolist()))
    return list(as_text(column.take(to_arrow(rows))).to_pylist())


def _combined(columns: Sequence[pa.Array]) -> tuple[Ints, int, Ints]:
    codes, count = _codes(columns[0])
    for column in columns[1:]:
        more, kinds = _codes(column)
        codes, count = _codes(to_arrow(codes * kinds + more))
    return codes, count, _first_rows(codes, np.zeros(count, np.bool_), np.empty(count, np.int64))


def _codes(column: pa.Array) -> tuple[Ints, int]:
    encoded = column if isinstance(column, pa.DictionaryArray) else column.dictionary_encode()
    return to_numpy(encoded.indices).astype(np.int64), len(encoded.dictionary)


@kernel
def _first_rows(codes: Ints, seen: np.ndarray, rows: Ints) -> Ints:
    found = 0
    for row, code in enumerate(codes):
        if not seen[code]:
            seen[code] = True
            rows[found] = row
            found += 1
            if found == len(rows):
                break
    return rows[:found]
