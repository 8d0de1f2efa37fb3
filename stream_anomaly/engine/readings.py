"""Picks out of the columns what one alert needs."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.grid import Grid
from stream_anomaly.engine.incidents import strangest_columns
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Verdicts

Moment = tuple[int, int]
"""When something became known: a time, then the row of the batch that brought it. The clock's is row -1."""


class Reading(NamedTuple):
    """A point with its verdict; for a multivariate one, the column that adds most to the score."""

    series: int
    labels: dict[str, str]
    metric: str
    time: int
    moment: Moment
    tie: int = 0  # how many earlier points of the series have the same time
    figures: dict[str, float] | None = None  # value, expected, lower, upper and score
    view: int = 0
    contributions: dict[str, float] | None = None
    row: dict[str, Any] | None = None


class Readings:
    def __init__(self, monitor: MonitorConfig, series: Series, grid: Grid | None) -> None:
        self._monitor, self._series, self._grid = monitor, series, grid

    def moment(self, points: Arrivals, i: int) -> Moment:
        time = int(points.time[i])
        return self.moment_after(time) if self._grid else (time, int(points.row[i]))

    def moment_after(self, time: int) -> Moment:
        """When the clock shows that nothing more will come for this time."""
        return (self._grid.end_of(time) if self._grid else time + 1, -1)

    def bare(self, series: int, time: int, moment: Moment) -> Reading:
        return Reading(series, self._series.labels(series), self._series.metric(series), time, moment)

    def of(
        self, points: Arrivals, verdicts: Verdicts, i: int, tie: int, rows: pa.RecordBatch | None
    ) -> Reading:
        series, column, shares, kept = int(points.series[i]), 0, None, None
        if self._monitor.detector.multivariate:
            column = int(strangest_columns(verdicts, np.array([i]))[0])
            shares = dict(zip(self._series.metrics, np.nan_to_num(verdicts.share[i]).tolist(), strict=True))
        if rows is not None and self._monitor.keep:
            cells = {name: rows[f"keep:{name}"][int(points.row[i])].as_py() for name in self._monitor.keep}
            kept = msgspec.to_builtins(cells, enc_hook=str)
        figures = {
            "value": points.values.item(i, column),
            "expected": verdicts.expected.item(i, column),
            "lower": verdicts.lower.item(i, column),
            "upper": verdicts.upper.item(i, column),
            "score": verdicts.score.item(i),
        }
        labels, metric = self._series.labels(series), self._series.metric(series, column)
        time, view = int(points.time[i]), int(verdicts.view[i])
        return Reading(series, labels, metric, time, self.moment(points, i), tie, figures, view, shares, kept)
