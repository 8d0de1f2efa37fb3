"""Rows whose order doesn't tell the repeated hour's passes apart: shuffled, or sorted by local time.

All in one pass, they would look like a surge and an outage. So events are dealt to the two passes in turn,
and a series' second point at one time goes to the other pass.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.parsing.wall_clock import second_passes
from stream_anomaly.points import Flags, Ints
from stream_anomaly.zone import from_local, to_local


class RepeatedHour:
    def __init__(self, zone: str, counts_events: bool) -> None:
        self._zone, self._counts_events = zone, counts_events
        self._dealt = 0  # events
        self._taken: set[tuple[object, ...]] = set()  # each point's time and series

    def over_both_passes(self, batches: Iterable[tuple[pa.RecordBatch, bool]]) -> Iterator[pa.RecordBatch]:
        """Each batch says whether it has such rows. Those at its end wait, as the hour may yet turn."""
        held: list[pa.RecordBatch] = []
        for rows, has_some in batches:
            if not (has_some or held):
                yield rows
            elif not len(outside := np.flatnonzero(self._shifts(rows) * has_some == 0)):
                held.append(rows)
            else:
                end = int(outside[-1]) + 1
                yield self._spread(pa.concat_batches([*held, rows.slice(0, end)]))
                held = [rows.slice(end)] if end < len(rows) else []
        yield from held  # the input may have ended in the first pass

    def _shifts(self, rows: pa.RecordBatch) -> Ints:
        """What moves each row to the other pass; 0 outside the hour."""
        times = to_numpy(rows["time"])
        first = from_local(wall := to_local(times, self._zone), self._zone)
        (inside, second), shifts = second_passes(wall, first, self._zone), np.zeros_like(times)
        shifts[inside] = np.where(times == first, second - times, first - times)[inside]
        return shifts

    def _spread(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        times, shifts = to_numpy(rows["time"]).copy(), self._shifts(rows)
        inside = np.flatnonzero(shifts)
        run = inside - np.arange(len(inside))  # the same for rows that follow one another
        in_first = shifts[inside] > 0
        unturned = ~np.isin(run, np.intersect1d(run[in_first], run[~in_first]))
        if self._counts_events:
            turns = self._dealt + np.cumsum(unturned)
            moves, self._dealt = turns % 2 != in_first, self._dealt + int(unturned.sum())
        else:
            moves = self._repeats(rows.take(to_arrow(inside)))
        moved = inside[moves & unturned]
        times[moved] += shifts[moved]
        return rows.set_column(rows.schema.get_field_index("time"), "time", to_arrow(times))

    def _repeats(self, rows: pa.RecordBatch) -> Flags:
        names = [own for own in rows.schema.names if own.startswith(("key:", "filter:")) or own == WANTED]
        repeats = np.zeros(len(rows), np.bool_)
        for i, point in enumerate(zip(*(rows[name].to_pylist() for name in ("time", *names)), strict=True)):
            repeats[i] = point in self._taken
            self._taken ^= {point}
        return repeats
