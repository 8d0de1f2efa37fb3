"""Rows that wait for slower partitions or for the clock, so that the engine gets them in time order."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.eventtime.tick import END

_MOST_RUNS = 32


class ReorderBuffer:
    """Rows with equal times keep their order of arrival."""

    def __init__(self) -> None:
        self._runs: list[pa.RecordBatch] = []  # each in time order

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def count(self, until: int) -> int:
        return sum(self._cuts(until))

    def add(self, rows: pa.RecordBatch | None) -> None:
        if rows is not None and len(rows):
            self._runs.append(_in_order(rows))
        if len(self._runs) > _MOST_RUNS:  # as when each batch leaves a row from a fast clock behind
            start = len(self._runs) // 2
            while start and len(self._runs[start - 1]) < 2 * sum(map(len, self._runs[start:])):
                start -= 1  # so a large run is copied rarely
            self._runs[start:] = [_joined(self._runs[start:])]

    def take(self, until: int = END) -> pa.RecordBatch | None:
        if until == END:
            runs, self._runs = self._runs, []
            return _merged(runs)
        cuts = list(zip(self._runs, self._cuts(until), strict=True))
        self._runs = [run.slice(cut) for run, cut in cuts if cut < len(run)]
        return _merged([run.slice(0, cut) for run, cut in cuts if cut])

    def take_by(self, column: str, untils: Mapping[int, int]) -> pa.RecordBatch | None:
        """With a time for each number in the column. Other rows go with the earliest."""
        taken, left, earliest = [], [], min(untils.values())
        for run in self._runs:
            times, numbers = to_numpy(run["time"]), to_numpy(run[column], -1)
            is_due = times <= earliest
            for number, until in untils.items():
                is_due |= (numbers == number) & (times <= until) if until > earliest else False
            taken += [run.filter(to_arrow(is_due))] if is_due.any() else []
            left += [] if is_due.all() else [run.filter(to_arrow(~is_due)) if is_due.any() else run]
        self._runs = left
        return _merged(taken)

    def rest(self) -> pa.RecordBatch | None:
        """All that waits, which goes on waiting."""
        return _merged(self._runs)

    def _cuts(self, until: int) -> list[int]:
        return [int(np.searchsorted(to_numpy(run["time"]), until, "right")) for run in self._runs]


def _merged(runs: list[pa.RecordBatch]) -> pa.RecordBatch | None:
    if len(runs) < 2:
        return runs[0] if runs else None
    return _joined(runs)


def _joined(runs: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Columns are matched by name, as restored rows may have them in another order."""
    names = runs[-1].schema.names
    return _in_order(pa.concat_batches([run.select(names) for run in runs]))


def _in_order(rows: pa.RecordBatch) -> pa.RecordBatch:
    times = to_numpy(rows["time"])
    is_unsorted = np.count_nonzero(times[1:] < times[:-1])
    return rows.take(to_arrow(np.argsort(times, kind="stable"))) if is_unsorted else rows
