"""Points on their way through a monitor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints

# A bucket has no row of its own. Its `row` says what kind it is.
WHOLE, EMPTY, PARTIAL = -1, -2, -3


@dataclass
class Arrivals:
    """Points grouped by series, in order of arrival within each."""

    series: Ints
    time: Ints
    row: Ints
    values: Floats  # points x columns
    weights: Floats | None = None  # the events behind each point; None where each is one row
    _runs: tuple[Ints, Ints] | None = field(default=None, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.time)

    @property
    def weight(self) -> Floats:
        if self.weights is not None:
            return self.weights
        (ones := np.empty(len(self.time))).fill(1)
        return ones

    def take(self, which: Flags | Ints) -> "Arrivals":
        at = which.nonzero()[0] if which.dtype.kind == "b" else which
        weights = None if self.weights is None else self.weights.take(at)
        return Arrivals(
            self.series.take(at), self.time.take(at), self.row.take(at), self.values.take(at, 0), weights
        )

    def where(self, kept: Flags) -> "Arrivals":
        """Like `take`, but free where all are kept."""
        return self if np.count_nonzero(kept) == len(kept) else self.take(kept)

    def grouped(self) -> "Arrivals":
        """Points in any order, brought into the order that this class promises."""
        return self.take(order) if len(order := order_by(self.series)) else self

    @property
    def runs(self) -> tuple[Ints, Ints]:
        """Each run's series, and the bounds of the runs."""
        self._runs = self._runs or _runs(self.series)
        return self._runs


def joined(parts: Sequence[Arrivals]) -> Arrivals:
    columns = zip(
        *((part.series, part.time, part.row, part.values, part.weight) for part in parts), strict=True
    )
    return Arrivals(*map(np.concatenate, columns))


def bounds_of(differs: Flags) -> Ints:
    """Where groups start, and the end of the last, given where an item differs from the next."""
    return np.concatenate(([0], np.flatnonzero(differs) + 1, [len(differs) + 1]))


def grown(state: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array with at least this many rows; new ones are zero."""
    if rows <= len(state):
        return state
    larger = np.zeros(max(rows, 2 * len(state)), state.dtype)
    larger[: len(state)] = state
    return larger


@kernel
def _runs(series: Ints) -> tuple[Ints, Ints]:
    numbers, bounds, count = np.empty(len(series), np.int64), np.empty(len(series) + 1, np.int64), 0
    for i, number in enumerate(series):
        if not i or number != series[i - 1]:
            numbers[count], bounds[count] = number, i
            count += 1
    bounds[count] = len(series)
    return numbers[:count], bounds[: count + 1]


@kernel
def order_by(series: Ints) -> Ints:
    """Empty if they are in order. A stable radix sort, with about as many digits as there are points."""
    highest, is_sorted, bits = 0, True, 1
    for number in series:
        highest, is_sorted = max(highest, number), is_sorted and number >= highest
    while highest >> bits and 1 << bits < 4 * len(series):
        bits += 1
    order, shift, mask = np.empty(0, np.int64), 0, (1 << bits) - 1
    while highest >> shift and not is_sorted:
        before, order, starts = order, np.empty(len(series), np.int64), np.zeros(mask + 2, np.int64)
        for number in series:
            starts[(number >> shift & mask) + 1] += 1
        for digit in range(mask):
            starts[digit + 1] += starts[digit]
        for place in range(len(series)):
            i = before[place] if shift else place
            digit = series[i] >> shift & mask
            order[starts[digit]] = i
            starts[digit] += 1
        shift += bits
    return order
