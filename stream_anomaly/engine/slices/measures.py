"""A monitor's aggregate for each bucket and slice, as an amount and a weight."""

import numpy as np

from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.arrivals import bounds_of
from stream_anomaly.engine.slices.open_buckets import Events
from stream_anomaly.engine.slices.records import Rows
from stream_anomaly.jit import kernel
from stream_anomaly.points import Floats, Ints

# A slice is a part of the total; with the other aggregates, amount over weight is its value.
TOTALS = ("count", "sum", "distinct")
FOLDING = ("count", "sum", "mean", "ratio")

_FEWEST = 10  # events in a slice's bucket, for a percentile or the like


def measure(aggregate: str, events: Events, bounds: Ints, rows: Rows, slices: int) -> tuple[Floats, Floats]:
    """`rows` has the slices of each event, and `bounds` the events of each bucket."""
    amounts, weights = np.zeros(shape := (len(bounds) - 1, slices)), np.zeros(shape)
    _add(bounds, rows, events.amount, events.weight, amounts, weights)
    if aggregate not in FOLDING and len(rows):
        events_of, cells = _by_cell(bounds, rows, slices)
        used = np.flatnonzero(np.diff(cells))
        values, cells = events.amount[events_of], np.append(cells[used], cells[-1])
        if aggregate == "distinct":  # in a sample, each stands for as many as its weight
            cell = used.repeat(np.diff(cells))
            order = np.lexsort((values, cell))
            firsts = order[bounds_of((np.diff(cell) != 0) | (np.diff(values[order]) != 0))[:-1]]
            amounts.flat[:] = np.bincount(cell[firsts], events.weight[events_of[firsts]], amounts.size)
        else:
            weights[weights < _FEWEST] = 0
            amounts.flat[used] = Aggregate(aggregate).reduce(values[:, None], cells).ravel()
            amounts *= weights
    _drop_unusable(amounts, weights)
    return amounts, weights


@kernel
def _drop_unusable(amounts: Floats, weights: Floats) -> None:
    for bucket in range(amounts.shape[0]):
        for row in range(amounts.shape[1]):
            if not (np.isfinite(amounts[bucket, row]) and 0 < weights[bucket, row] < np.inf):
                amounts[bucket, row] = weights[bucket, row] = 0.0


@kernel
def _add(bounds: Ints, rows: Rows, amount: Floats, weight: Floats, amounts: Floats, weights: Floats) -> None:
    for bucket in range(len(bounds) - 1):
        for event in range(bounds[bucket], bounds[bucket + 1]):
            amounts[bucket, 0] += amount[event]
            weights[bucket, 0] += weight[event]
            for column in range(rows.shape[1]):
                row = rows[event, column]
                if row >= 0:
                    amounts[bucket, row] += amount[event]
                    weights[bucket, row] += weight[event]


@kernel
def _by_cell(bounds: Ints, rows: Rows, slices: int) -> tuple[Ints, Ints]:
    """A counting sort: the events of each bucket and slice, and their bounds."""
    ends = np.zeros((len(bounds) - 1) * slices + 2, np.int64)
    events = np.empty(rows.size + len(rows), np.int64)
    for is_counted in (False, True):
        for bucket in range(len(bounds) - 1):
            for event in range(bounds[bucket], bounds[bucket + 1]):
                for column in range(-1, rows.shape[1]):
                    row = rows[event, column] if column >= 0 else 0
                    if row >= 0:
                        cell = bucket * slices + row + (1 if is_counted else 2)
                        if is_counted:
                            events[ends[cell]] = event
                        ends[cell] += 1
        if not is_counted:
            ends = np.cumsum(ends)
    return events[: ends[-1]], ends[:-1]
