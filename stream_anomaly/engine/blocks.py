"""A detector's state for many series, in blocks: it grows without copying, and is saved block by block."""

import numpy as np

from stream_anomaly.online import Detector
from stream_anomaly.points import Ints, Points, Saved, State, Verdicts

# Under 4 MiB, NumPy asks for no huge pages, so memory is committed only as a series' history grows.
_BLOCK_BYTES = 4_000_000
_MOST_ROWS = 1024


class Blocks:
    def __init__(self, detector: Detector, columns: int) -> None:
        self._detector, self._columns = detector, columns
        self.row_bytes = sum(array.nbytes for array in detector.allocate(1, columns).values())
        self._rows = min(max(_BLOCK_BYTES // self.row_bytes, 1), _MOST_ROWS)
        self._blocks: dict[int, State] = {}
        self._used: dict[int, int] = {}  # rows of each block
        self._changed: set[int] = set()

    def judge(self, points: Points) -> Verdicts:
        out = Verdicts.blank(*points.values.shape)
        run = 0
        while run < len(points.series):
            number = int(points.series[run]) // self._rows
            end = int(np.searchsorted(points.series, (number + 1) * self._rows))
            rows, bounds = points.series[run:end] - number * self._rows, points.bounds[run : end + 1]
            part = slice(bounds[0], bounds[-1])
            cells = (points.time[part], points.local[part], points.step[part], points.values[part])
            block = self._block(number, int(rows[-1]) + 1)
            self._detector.judge(block, Points(rows, bounds - bounds[0], *cells), out.part(part))
            run = end
        return out

    def forget(self, series: Ints) -> None:
        for number, row in zip(*(part.tolist() for part in np.divmod(series, self._rows)), strict=True):
            if row < self._used.get(number, 0):
                for array in self._block(number, row + 1).values():
                    array[row] = np.zeros((), array.dtype)

    def save(self, changed_only: bool) -> Saved:
        changed, self._changed = self._changed, set()
        return {
            f"{number}/{name}": array[: self._used[number]].copy()
            if number in changed or not changed_only
            else None
            for number, block in self._blocks.items()
            for name, array in block.items()
        }

    def restore(self, state: State) -> None:
        for path, saved in state.items():
            number, name = path.split("/")
            self._block(int(number), len(saved))[name][: len(saved)] = saved
        self._changed.clear()

    def _block(self, number: int, rows: int) -> State:
        if number not in self._blocks:
            self._blocks[number] = self._detector.allocate(self._rows, self._columns)
        self._used[number] = max(self._used.get(number, 0), rows)
        self._changed.add(number)
        return self._blocks[number]
