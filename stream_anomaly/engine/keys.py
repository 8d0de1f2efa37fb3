"""Gives each combination of key values a small number, up to a limit."""

import heapq
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.jit import kernel
from stream_anomaly.parsing.cells import as_text, plain
from stream_anomaly.points import Flags, Ints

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
        codes, keys = _distinct(columns) if columns else (np.zeros(rows, np.int64), [()])
        numbers = np.fromiter(map(self._numbers.get, keys, repeat(REFUSED)), np.int64, len(keys))
        if np.count_nonzero(is_new := numbers == REFUSED):
            new = codes[_first_rows(codes, ~is_new)]
            numbers[new] = self._add(list(map(keys.__getitem__, new.tolist())), limit)
        return numbers.take(codes)

    def release(self, number: int) -> None:
        if (key := self.keys[number]) is not None:
            del self._numbers[key]
            self.keys[number] = None
            self.unconfirmed.discard(number)
            heapq.heappush(self._free, number)

    def _add(self, keys: list[Key], limit: int) -> list[int]:
        """Each gets the lowest number that is free."""
        new = list(dict.fromkeys(keys))[: max(limit - len(self), 0)]
        numbers = list(map(heapq.heappop, repeat(self._free, min(len(new), len(self._free)))))
        for number, key in zip(numbers, new, strict=False):
            self.keys[number] = key
        first, reused = len(self.keys), len(numbers)
        self.keys += new[reused:]
        numbers += range(first, len(self.keys))
        self._numbers.update(zip(new, numbers, strict=True))
        self.unconfirmed.update(numbers)
        return numbers if len(new) == len(keys) else list(map(self._numbers.get, keys, repeat(REFUSED)))


def combined(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Numbers the rows' combinations. Returns each row's number, and the first row of each."""
    return _combined([to_arrow(np.ascontiguousarray(own)) for own in columns])


def _distinct(columns: Sequence[pa.Array]) -> tuple[Ints, list[Key]]:
    """Each row's place in a list of keys, which is no longer than the rows and may have unused ones."""
    first = columns[0]
    if len(columns) == 1 and isinstance(first, pa.DictionaryArray) and len(first.dictionary) <= len(first):
        return _codes(first)[0], list(zip(as_text(first.dictionary).to_pylist()))
    codes, firsts = _combined(columns)
    texts = [as_text(plain(own.take(to_arrow(firsts)))).to_pylist() for own in columns]
    return codes, list(zip(*texts, strict=True))


def _combined(columns: Sequence[pa.Array]) -> tuple[Ints, Ints]:
    """Codes are given in order of arrival, with none left out."""
    first = columns[0]
    codes, count = _codes(
        first.indices if isinstance(first, pa.DictionaryArray) and len(columns) == 1 else first
    )
    for column in columns[1:]:
        more, kinds = _codes(column)
        codes, count = _codes(to_arrow(codes * kinds + more))
    return codes, _first_rows(codes, np.zeros(count, np.bool_))


def _codes(column: pa.Array) -> tuple[Ints, int]:
    encoded = column if isinstance(column, pa.DictionaryArray) else column.dictionary_encode()
    return to_numpy(encoded.indices).astype(np.int64), len(encoded.dictionary)


@kernel
def _first_rows(codes: Ints, seen: Flags) -> Ints:
    """Of the codes that have not been seen."""
    rows, found = np.empty(len(seen) - seen.sum(), np.int64), 0
    for row, code in enumerate(codes):
        if not seen[code]:
            seen[code] = True
            rows[found] = row
            found += 1
            if found == len(rows):
                break
    return rows[:found]
