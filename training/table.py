"""Rows of features with their labels, in bags."""

from collections.abc import Iterable
from typing import NamedTuple

import numba
import numpy as np

from stream_anomaly.points import Floats, Ints


class Table(NamedTuple):
    features: np.ndarray
    label: Floats  # 1 in an incident and 0 outside, or a chance between them
    weight: Floats
    bag: Ints  # an incident, or a stretch without one
    fold: Ints

    def where(self, wanted: np.ndarray) -> "Table":
        return Table(*(column[wanted] for column in self))

    def weighted(self, factor: float) -> "Table":
        return self._replace(weight=factor * self.weight)


def joined(tables: Iterable[Table]) -> Table:
    numbered, bags = [], 0
    for table in tables:
        bag = bags + np.cumsum(np.diff(table.bag, prepend=0.5) != 0)
        numbered.append(table._replace(bag=bag))
        bags = bag.max(initial=bags)
    return Table(*map(np.concatenate, zip(*numbered, strict=True)))


@numba.njit
def highest(bag: Ints, figures: Floats, count: Ints) -> Ints:
    """The rows with the highest figures in each bag, as many as `count` has at its first row."""
    chosen, first = np.zeros(len(bag), np.bool_), 0
    for end in range(1, len(bag) + 1):
        if end == len(bag) or bag[end] != bag[first]:
            if end - first <= count[first]:
                chosen[first:end] = True
            else:
                chosen[first + np.argsort(-figures[first:end])[: count[first]]] = True
            first = end
    return np.flatnonzero(chosen)
