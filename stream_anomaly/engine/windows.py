"""Each series' latest points, which wait here for the snapshot that gives them their verdict."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals, joined
from stream_anomaly.engine.judged import Cells, Judged, kept_cells
from stream_anomaly.errors import InputError
from stream_anomaly.online.snapshot import Snapshot
from stream_anomaly.points import Ints, Saved, State, Verdicts
from stream_anomaly.rows.skipped import Skipped

_WARM_UP = 100  # points, before the first snapshot
_CELL_BYTES = 100


@dataclass
class _Window:
    points: Arrivals
    tie: Ints
    cells: list[Cells | None]
    waiting: int = 0  # how many of the last points have no verdict yet


class Windows:
    def __init__(self, monitor: MonitorConfig, snapshot: Snapshot, columns: int, skipped: Skipped) -> None:
        snapshot.try_out(columns)
        self._monitor, self._snapshot, self._skipped = monitor, snapshot, skipped
        self.row_bytes = snapshot.window * (8 * (columns + 5) + _CELL_BYTES * len(monitor.kept))
        self._windows: dict[int, _Window] = {}
        self._changed: set[int] = set()

    def judge(self, points: Arrivals, step: Ints, tie: Ints, rows: pa.RecordBatch | None) -> Judged | None:
        size, every, ahead, parts = self._snapshot.window, self._snapshot.every, self._snapshot.ahead, []
        series, bounds = points.runs
        for number, start, end in zip(series.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            window = self._windows.setdefault(number, _Window(points.take(tie[:0]), tie[:0], []))
            self._changed.add(number)
            while start < end:
                count = min(every - (window.waiting - ahead) % every, size - window.waiting, end - start)
                new = points.take(np.arange(start, start + count))
                cells = [kept_cells(rows, self._monitor.kept, row) for row in new.row.tolist()]
                latest = np.arange(len(window.points) + count)[-size:]
                window.points = joined([window.points, new]).take(latest)
                window.tie = np.append(window.tie, tie[start : start + count])[latest]
                window.cells = (window.cells + cells)[-size:]
                window.waiting += count
                start += count
                due = window.waiting > ahead and (window.waiting - ahead) % every == 0
                if window.waiting == size or (due and self._is_warm(window)):
                    parts.append(self._snap(window, len(window.points) == size, ahead))
        return _together(parts)

    def flush(self, series: Ints) -> Judged | None:
        """Verdicts for the waiting points of series that will get no more."""
        windows = (self._windows.get(number) for number in series.tolist())
        return _together([self._snap(window, True, 0) for window in windows if window and window.waiting])

    def forget(self, series: Ints) -> None:
        for number in series.tolist():
            self._windows.pop(number, None)

    def save(self, changed_only: bool) -> Saved:
        changed, self._changed = self._changed, set()
        saved: Saved = {}
        for number, window in self._windows.items():
            saved |= dict.fromkeys(f"{number}/{name}" for name in ("marks", "values", "rest"))
            if number in changed or not changed_only:
                saved[f"{number}/marks"] = np.stack((window.points.time, window.points.row, window.tie))
                saved[f"{number}/values"] = window.points.values
                saved[f"{number}/rest"] = np.frombuffer(
                    msgspec.json.encode((window.cells, window.waiting)), np.uint8
                )
        return saved

    def restore(self, state: State) -> None:
        for number in {int(name.partition("/")[0]) for name in state}:
            time, row, tie = state[f"{number}/marks"]
            points = Arrivals(np.full(len(time), number), time, row, state[f"{number}/values"])
            self._windows[number] = _Window(
                points, tie, *msgspec.json.decode(state[f"{number}/rest"].tobytes())
            )

    def _is_warm(self, window: _Window) -> bool:
        return len(window.points) >= min(_WARM_UP, self._snapshot.window)

    def _snap(self, window: _Window, final: bool, ahead: int) -> Judged | None:
        """A method may need more points than there are yet. Unless `final`, they then wait on.

        The last `ahead` points wait on in any case.
        """
        points, new = window.points, window.waiting
        verdicts, strength = Verdicts.blank(new, points.values.shape[1]), np.full(new, np.nan)
        try:
            if self._is_warm(window):
                verdicts, strength = self._snapshot.judge(
                    points.values, points.time, self._table(window), new
                )
        except InputError as error:
            if not final:
                return None
            self._skipped.add("snapshot failed", new, f"{self._monitor.name}: {error}")
        window.waiting, done = ahead, slice(new - ahead)
        latest = np.arange(len(points))[-new:][done]
        known = points.take(np.full(len(latest), len(points) - 1))
        cells = window.cells[-new:].__getitem__
        return Judged(
            points.take(latest), window.tie[latest], verdicts.part(done), strength[done], known, cells
        )

    def _table(self, window: _Window) -> list[list[Any]] | None:
        if not self._snapshot.takes_text:
            return None
        return [[(cells or {}).get(name) for name in self._monitor.value] for cells in window.cells]


def _together(found: list[Judged | None]) -> Judged | None:
    if not (parts := [part for part in found if part]):
        return None
    points, tie, verdicts, strength, known, _ = zip(*parts, strict=True)
    cells = [part.cells(i) for part in parts for i in range(len(part.points))]
    together = Verdicts(*map(np.concatenate, zip(*verdicts, strict=True)))
    return Judged(
        joined(points),
        np.concatenate(tie),
        together,
        np.concatenate(strength),
        joined(known),
        cells.__getitem__,
    )
