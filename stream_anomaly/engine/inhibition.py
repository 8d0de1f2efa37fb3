"""`muted_by`: a monitor judges a time only once the monitor that may inhibit it has judged that time."""

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import pack, to_arrow, to_numpy, unpack
from stream_anomaly.engine.grid import Grid
from stream_anomaly.points import State
from stream_anomaly.saved import Stored, as_array


class Inhibition:
    """How far a monitor runs behind the watermark, by its own open bucket and by its inhibitors'."""

    def __init__(self, grid: Grid | None, inhibitor: "Inhibition | None") -> None:
        self._grid, self._inhibitor = grid, inhibitor
        self.clock: int | None = None
        self._held: list[pa.RecordBatch] = []

    @property
    def waits(self) -> bool:
        return bool(self._grid or self._inhibitor)

    def horizon(self, clock: int) -> int:
        """The time before which this monitor may judge."""
        return self._inhibitor._settled(clock) if self._inhibitor else clock

    def known(self, time: int) -> int:
        """The watermark at which this monitor and its inhibitors have judged this time."""
        end = self._grid.end_of(time) if self._grid else time + 1
        return self._inhibitor.known(end - 1) if self._inhibitor else end

    def hold(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)

    def release(self, before: int) -> list[pa.RecordBatch]:
        if not self._held:
            return []
        parts = [(rows, to_numpy(rows["time"]) < before) for rows in self._held]
        self._held = [_where(rows, ~due) for rows, due in parts if not due.all()]
        return [_where(rows, due) for rows, due in parts if due.any()]

    def save(self) -> State:
        held = {str(place): as_array(pack(rows)) for place, rows in enumerate(self._held)}
        return {"clock": np.array([] if self.clock is None else [self.clock], np.int64), **held}

    def restore(self, state: Stored) -> None:
        self.clock = next(iter(state["clock"].tolist()), None)
        self._held = [unpack(state[str(place)].tobytes()) for place in range(len(state) - 1)]

    def _settled(self, clock: int) -> int:
        time = self.horizon(clock)
        return self._grid.start(self._grid.bucket(time)) if self._grid else time


def _where(rows: pa.RecordBatch, kept: np.ndarray) -> pa.RecordBatch:
    return rows if kept.all() else rows.take(to_arrow(np.flatnonzero(kept)))
