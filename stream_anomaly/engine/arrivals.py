"""Points on their way through a monitor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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

    def __len__(self) -> int:
        return len(self.time)

    @property
    def weight(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, which: Flags | Ints) -> "Arrivals":
        at = np.flatnonzero(which) if which.dtype == np.bool_ else which
        weights = None if self.weights is None else self.weights.take(at)
        return Arrivals(
            self.series.take(at), self.time.take(at), self.row.take(at), self.values.take(at, 0), weights
        )

    def where(self, kept: Flags) -> "Arrivals":
        """Like `take`, but free where all are kept."""
        return self if kept.all() else self.take(kept)

    def grouped(self) -> "Arrivals":
        """Points in any order, brought into the order that this class promises."""
        if (self.series[1:] >= self.series[:-1]).all():
            return self
        if (highest := self.series.max()) > 16 * len(self):  # a counting sort would visit all series
            return self.take(self.series.argsort(kind="stable"))
        return self.take(_order_by(self.series, np.zeros(highest + 2, np.int64), np.empty_like(self.series)))

    @cached_property
    def runs(self) -> tuple[Ints, Ints]:
        """Each run's series, and the bounds of the runs."""
        return _runs(self.series)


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
def _order_by(series: Ints, starts: Ints, order: Ints) -> Ints:
    """A counting sort, which is stable."""
    for number in series:
        starts[number + 1] += 1
    for number in range(1, len(starts)):
        starts[number] += starts[number - 1]
    for i, number in enumerate(series):
        order[starts[number]] = i
        starts[number] += 1
    return order
