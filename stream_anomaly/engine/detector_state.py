"""Judges points on arrival, with a detector and what it has learnt of each series."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.blocks import Blocks
from stream_anomaly.engine.judged import Judged, kept_rows
from stream_anomaly.errors import InputError
from stream_anomaly.online import Detector
from stream_anomaly.online.detector import CompiledDetector
from stream_anomaly.points import Floats, Ints, Points, Saved, State, Verdicts
from stream_anomaly.saved import Stored, by_name
from stream_anomaly.zone import to_local

_THREADS = min(os.cpu_count() or 1, 4)
_POINTS_FOR_THREADS = 30_000
_PART = 7_500  # points; so that the threads end together, also where one shares its core


class DetectorState:
    def __init__(
        self,
        detector: Detector,
        columns: int,
        zone: str,
        monitor: MonitorConfig,
        stretch: Callable[[Ints], Floats | None] | None,
    ) -> None:
        self._detector, self._zone, self._kept, self._stretch = detector, zone, monitor.kept, stretch
        totals = monitor.aggregate in ("count", "sum", "distinct")
        self._about = (totals, monitor.alert.new_normal_after or 0, monitor.alert.each)
        self._blocks = Blocks(detector.allocate(1, columns))
        self.row_bytes = self._blocks.row_bytes
        self._is_compiled = isinstance(detector, CompiledDetector)

    def judge(self, points: Arrivals, step: Ints, tie: Ints, rows: pa.RecordBatch | None) -> Judged:
        # A total is judged as if its bucket had the usual length, which a clock change can alter.
        stretch = self._stretch(points.time) if self._stretch else None
        values = points.values if stretch is None else points.values / stretch
        local = to_local(points.time, self._zone)
        out = self._detect(Points(*points.runs, points.time, local, step, values, points.weight))
        if stretch is not None:
            for figures in (out.expected, out.lower, out.upper):
                figures *= stretch
        strength = out.score / self._detector.limit
        return Judged(
            points, tie, out, strength, points, lambda at: kept_rows(rows, self._kept, points.row[at])
        )

    def flush(self, series: Ints) -> Judged | None:
        """No point waits for its verdict."""
        return None

    def forget(self, series: Ints) -> None:
        if len(series := series[series < len(self._blocks)]):
            for start, end in pairwise(self._blocks.split(series)):
                self._blocks.change(series[start:end], _clear)

    def swap(self, other: "DetectorState") -> None:
        self._blocks, other._blocks = other._blocks, self._blocks

    def save(self, changed_only: bool) -> Saved:
        return self._blocks.save(changed_only)

    def restore(self, state: Stored) -> None:
        """An array that the save lacks starts at zero. The saved blocks may have another size."""
        for path in state:
            first, name = path.split("/")
            if (row := self._blocks.row.get(name)) is None:
                continue
            if (saved := state[path]).shape[1:] != row.shape[1:]:
                raise InputError(f"the state has other arrays than {self._detector.name} keeps; start afresh")
            self._blocks.load(name, int(first), by_name(saved, row.dtype))

    def _detect(self, points: Points) -> Verdicts:
        """Series are independent, and kernels release the GIL, so threads share a large batch."""
        out, cuts = Verdicts.blank(*points.values.shape), self._blocks.split(points.series)
        if len(points.time) < _POINTS_FOR_THREADS or not self._is_compiled:
            for runs in pairwise(cuts):
                self._judge_runs(points, out, runs)
        else:
            even = points.bounds.searchsorted(np.arange(0, len(points.time), _PART)).tolist()
            with self._blocks.with_all_cores(), ThreadPoolExecutor(_THREADS, "judge") as threads:
                list(threads.map(partial(self._judge_runs, points, out), pairwise(sorted({*cuts, *even}))))
        return out

    def _judge_runs(self, points: Points, out: Verdicts, runs: tuple[int, int]) -> None:
        series, bounds, *cells = points[:7]
        if runs != (0, len(series)):
            series, bounds = series[runs[0] : runs[1]], bounds[runs[0] : runs[1] + 1]
            if not self._is_compiled:  # a kernel goes by the bounds, but others may take whole columns
                part = slice(first := bounds.item(0), bounds.item(-1))
                bounds, cells, out = bounds - first, [own[part] for own in cells], out.part(part)

        def judge(state: State, rows: Ints) -> None:
            self._detector.judge(state, Points._make((rows, bounds, *cells, *self._about)), out)

        self._blocks.change(series, judge)


def _clear(state: State, rows: Ints) -> None:
    for array in state.values():
        array[rows] = np.zeros((), array.dtype)
