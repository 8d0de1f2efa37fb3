"""Each series' latest points, which wait here for the snapshot that gives them their verdict."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals, joined
from stream_anomaly.engine.judged import Cells, Judged, kept_rows
from stream_anomaly.errors import InputError
from stream_anomaly.online.snapshot import Snapshot
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Floats, Ints, Saved, Verdicts
from stream_anomaly.saved import Stored, encode

_WARM_UP = 100  # points, before the first snapshot
_CELL_BYTES = 100

_Snap = tuple[Arrivals, Ints, Verdicts, Floats, Arrivals, list[Cells | None]]
"""The fields of a `Judged`, with the cells as a list."""


@dataclass
class _Window:
    points: Arrivals
    tie: Ints
    cells: list[Cells | None]
    waiting: int = 0  # how many of the last points have no verdict yet

    def followed_by(self, new: "_Window") -> "_Window":
        tie = np.concatenate([self.tie, new.tie])
        return _Window(joined([self.points, new.points]), tie, self.cells + new.cells, self.waiting)

    def latest(self, count: int) -> "_Window":
        at = np.arange(max(len(self.tie) - count, 0), len(self.tie))
        return _Window(self.points.take(at), self.tie[at], self.cells[-count:], self.waiting)


class Windows:
    def __init__(self, monitor: MonitorConfig, snapshot: Snapshot, columns: int, skipped: Skipped) -> None:
        snapshot.try_out(columns)
        self._monitor, self._snapshot, self._skipped = monitor, snapshot, skipped
        self.row_bytes = snapshot.window * (8 * (columns + 5) + _CELL_BYTES * len(monitor.kept))
        self._warm_up = min(_WARM_UP, snapshot.window)
        self._windows: dict[int, _Window] = {}
        self._changed: set[int] = set()

    def judge(self, points: Arrivals, step: Ints, tie: Ints, rows: pa.RecordBatch | None) -> Judged | None:
        size, every, ahead, parts = self._snapshot.window, self._snapshot.every, self._snapshot.ahead, []
        series, bounds = points.runs
        cells = kept_rows(rows, self._monitor.kept, points.row)
        for number, start, end in zip(series.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            own = _Window(points.take(np.arange(start, end)), tie[start:end], cells[start:end])
            if held := self._windows.get(number):
                own = held.followed_by(own)
            seen = len(own.tie) - (end - start)
            while seen < len(own.tie):
                count = min(every - (own.waiting - ahead) % every, size - own.waiting, len(own.tie) - seen)
                own.waiting, seen = own.waiting + count, seen + count
                due = own.waiting > ahead and (own.waiting - ahead) % every == 0
                if own.waiting == size or (due and seen >= self._warm_up):
                    parts.append(self._snap(own, seen, seen >= size, ahead))
            self._windows[number] = own.latest(size)
            self._changed.add(number)
        return _together(parts)

    def flush(self, series: Ints) -> Judged | None:
        """Verdicts for the waiting points of series that will get no more."""
        windows = (self._windows.get(number) for number in series.tolist())
        return _together([self._snap(own, len(own.tie), True, 0) for own in windows if own and own.waiting])

    def forget(self, series: Ints) -> None:
        for number in series.tolist():
            self._windows.pop(number, None)

    def save(self, changed_only: bool) -> Saved:
        changed, self._changed = self._changed, set() if changed_only else self._changed
        saved: Saved = {}
        for number, window in self._windows.items():
            saved |= dict.fromkeys(f"{number}/{name}" for name in ("marks", "values", "rest"))
            if number in changed or not changed_only:
                saved[f"{number}/marks"] = np.stack((window.points.time, window.points.row, window.tie))
                saved[f"{number}/values"] = window.points.values
                saved[f"{number}/rest"] = encode((window.cells, window.waiting))
        return saved

    def restore(self, state: Stored) -> None:
        for number in {int(name.partition("/")[0]) for name in state}:
            time, row, tie = state[f"{number}/marks"]
            points = Arrivals(np.full(len(time), number), time, row, state[f"{number}/values"])
            self._windows[number] = _Window(
                points, tie, *msgspec.json.decode(state[f"{number}/rest"].tobytes())
            )
            self._changed.add(number)

    def _snap(self, window: _Window, end: int, final: bool, ahead: int) -> _Snap | None:
        """Judges the points that wait before `end`, but for the last `ahead`.

        A method may need more points than there are yet. Unless `final`, they then wait on.
        """
        points, new, part = window.points, window.waiting, slice(max(end - self._snapshot.window, 0), end)
        found = None
        try:
            if end >= self._warm_up:
                table = self._table(window.cells[part]) if self._snapshot.takes_text else None
                found = self._snapshot.judge(points.values[part], points.time[part], table, new)
        except InputError as error:
            if not final:
                return None
            self._skipped.add("snapshot failed", new, f"{self._monitor.name}: {error}")
        verdicts, strength = found or (Verdicts.blank(new, points.values.shape[1]), np.full(new, np.nan))
        window.waiting, done, judged = ahead, slice(new - ahead), slice(end - new, end - ahead)
        known = points.take(np.full(new - ahead, end - 1))
        own = points.take(np.arange(judged.start, judged.stop))
        return own, window.tie[judged], verdicts.part(done), strength[done], known, window.cells[judged]

    def _table(self, rows: list[Cells | None]) -> list[list[Any]]:
        return [[(cells or {}).get(name) for name in self._monitor.value] for cells in rows]


def _together(found: list[_Snap | None]) -> Judged | None:
    if not (parts := [part for part in found if part]):
        return None
    points, tie, verdicts, strength, known, cells = zip(*parts, strict=True)
    kept = list(chain.from_iterable(cells))
    return Judged(
        joined(points),
        np.concatenate(tie),
        Verdicts(*map(np.concatenate, zip(*verdicts, strict=True))),
        np.concatenate(strength),
        joined(known),
        lambda which: [kept[i] for i in which],
    )
