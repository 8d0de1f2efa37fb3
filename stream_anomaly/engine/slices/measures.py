"""A monitor's aggregate for each bucket and slice, as an amount and a weight."""

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.arrivals import bounds_of
from stream_anomaly.engine.slices.events import Events
from stream_anomaly.jit import kernel
from stream_anomaly.points import Floats, Ints

TOTALS = (
    "count",
    "sum",
    "distinct",
)  # a slice is a part of the total; with others, amount over weight is its value
FOLDING = ("count", "sum", "mean", "ratio")

_FEWEST = 10  # events in a slice's bucket, for a percentile or the like


def measure(
    aggregate: str, events: Events, bounds: Ints, rows: NDArray[np.int16], slices: int
) -> tuple[Floats, Floats]:
    """`rows` has the slices of each event, and `bounds` the events of each bucket."""
    amounts, weights = np.zeros((2, len(bounds) - 1, slices))
    _add(bounds, rows, events.amount, events.weight, amounts, weights)
    if aggregate not in FOLDING and len(rows):
        rows = np.column_stack((rows, np.zeros(len(rows), np.int16)))
        event, column = np.nonzero(rows >= 0)
        cell = np.arange(len(bounds) - 1).repeat(np.diff(bounds))[event] * slices + rows[event, column]
        values = events.amount[event]
        order = np.lexsort((values, cell)) if aggregate == "distinct" else np.argsort(cell, kind="stable")
        cell, values = cell[order], values[order]
        cells = bounds_of(cell[1:] != cell[:-1])
        if aggregate == "distinct":
            firsts = bounds_of((cell[1:] != cell[:-1]) | (values[1:] != values[:-1]))[:-1]
            amounts.flat[:] = np.bincount(cell[firsts], events.weight[event[order[firsts]]], amounts.size)
        else:
            weights[weights < _FEWEST] = 0
            amounts.flat[cell[cells[:-1]]] = Aggregate(aggregate).reduce(values[:, None], cells).ravel()
            amounts *= weights
    usable = np.isfinite(amounts) & np.isfinite(weights) & (weights > 0)
    return np.where(usable, amounts.clip(0), 0.0), np.where(usable, weights, 0.0)


@kernel
def _add(
    bounds: Ints, rows: NDArray[np.int16], amount: Floats, weight: Floats, amounts: Floats, weights: Floats
) -> None:
    for bucket in range(len(bounds) - 1):
        for event in range(bounds[bucket], bounds[bucket + 1]):
            amounts[bucket, 0] += amount[event]
            weights[bucket, 0] += weight[event]
            for column in range(rows.shape[1]):
                row = rows[event, column]
                if row >= 0:
                    amounts[bucket, row] += amount[event]
                    weights[bucket, row] += weight[event]
