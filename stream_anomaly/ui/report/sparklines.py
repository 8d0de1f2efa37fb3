"""The few values around the start of each of the strongest incidents, as a line of text."""

import heapq
from dataclasses import dataclass, field

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.observer import Observer, SliceValues
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.jit import kernel
from stream_anomaly.points import Floats, Ints
from stream_anomaly.ui.report.causes import CauseCharts
from stream_anomaly.ui.report.incidents import nanoseconds, rank_key

MOST_INCIDENTS = 50
BLOCKS, ASCII = "·▁▂▃▄▅▆▇█", " _.-~=*#@"  # no value, then low to high
_BEFORE, _WIDTH = 6, 16


@dataclass(order=True)
class _Sparkline:
    rank: tuple[bool, float, str]
    at: Reading = field(compare=False)
    alert: Alert = field(compare=False)
    values: list[float] | None = field(default=None, compare=False)  # None until its point is scored

    @property
    def complete(self) -> bool:
        return self.values is not None and (len(self.values) == _WIDTH or self.alert.kind == "no_data")


class Sparklines(Observer):
    def __init__(self, monitor: MonitorConfig, series: Series) -> None:
        super().__init__(monitor, series)
        self._columns = 1 if monitor.detector.takes_text else series.columns
        self._recent = np.zeros(0, [("count", np.int64), ("values", np.float64, (_BEFORE, self._columns))])
        self._strongest: list[_Sparkline] = []  # a heap
        self._causes = CauseCharts()

    def fired(self, at: Reading, alert: Alert) -> None:
        keep = heapq.heappush if len(self._strongest) < MOST_INCIDENTS else heapq.heappushpop
        keep(self._strongest, _Sparkline(rank_key(alert), at, alert))
        self._causes.fired(at.series, alert)

    def sliced(self, series: int, buckets: SliceValues) -> None:
        self._causes.sliced(series, buckets)

    def scored(self, scored: Scored) -> None:
        points = scored.points
        # Text can't be plotted, so its score is.
        values = scored.verdicts.score[:, None] if self.monitor.detector.takes_text else points.values
        for sparkline in self._strongest:
            if not sparkline.complete:
                run = slice(*points.series.searchsorted([sparkline.at.series, sparkline.at.series + 1]))
                self._extend(
                    sparkline, values[run, self._column(sparkline)], _points_before(sparkline, scored, run)
                )
        series, bounds = points.runs
        self._recent = grown(self._recent, int(series[-1]) + 1)
        _remember(self._recent, series, bounds, values)

    def lines(self, signs: str = BLOCKS) -> dict[str, str]:
        """By the id of the firing alert. That of an alert with causes shows the first of them."""
        return {
            sparkline.alert.id: _drawn(
                self._of_cause(sparkline) or sparkline.values or self._latest(sparkline), signs
            )
            for sparkline in self._strongest
        }

    def _of_cause(self, sparkline: _Sparkline) -> list[float]:
        for chart in self._causes.by_series.get(sparkline.at.series, ()):
            if chart.alert.id == sparkline.alert.id:
                times, (values, *_) = chart.points(sparkline.at.time)
                at = int(times.searchsorted(sparkline.at.time))
                return [*[np.nan] * _BEFORE, *values][at : at + _WIDTH]
        return []

    def _extend(self, sparkline: _Sparkline, values: Floats, before: int) -> None:
        if before == len(values):
            return
        if sparkline.values is None:
            sparkline.values = (self._latest(sparkline) + values[:before][-_BEFORE:].tolist())[-_BEFORE:]
        if not sparkline.complete:
            sparkline.values += values[before:][: _WIDTH - len(sparkline.values)].tolist()

    def _column(self, sparkline: _Sparkline) -> int:
        return self.series.metrics.index(sparkline.at.metric) % self._columns

    def _latest(self, sparkline: _Sparkline) -> list[float]:
        self._recent = grown(self._recent, sparkline.at.series + 1)
        count, ring = self._recent[sparkline.at.series]
        column = self._column(sparkline)
        return [ring[i % _BEFORE, column] if i >= 0 else np.nan for i in range(count - _BEFORE, count)]


def _points_before(sparkline: _Sparkline, scored: Scored, run: slice) -> int:
    """How many of the series' new points came before the incident."""
    if sparkline.values is not None:
        return 0
    times = scored.points.time[run]
    if sparkline.alert.kind == "no_data":
        return int(times.searchsorted(nanoseconds(sparkline.alert.started) + 999, "right"))
    same = times == sparkline.at.point[0]
    if not sparkline.alert.causes:  # a slice's score is not the total's
        same &= scored.verdicts.score[run] == (sparkline.at.figures or {})["score"]
    return int(same.argmax()) if len(same) else 0


def _drawn(values: list[float], signs: str) -> str:
    heights = np.array(values + [np.nan] * (_WIDTH - len(values)))
    heights -= np.fmin.reduce(heights)
    levels = 1 + (heights / (np.fmax.reduce(heights) or 1) * (len(signs) - 2)).round()
    return "".join(signs[level] for level in np.nan_to_num(levels).astype(int))


@kernel
def _remember(recent: np.ndarray, series: Ints, bounds: Ints, values: Floats) -> None:
    for run, number in enumerate(series):
        own, start, end = recent[number], bounds[run], bounds[run + 1]
        for i in range(max(start, end - _BEFORE), end):
            for column in range(values.shape[1]):
                own["values"][(own["count"] + i - start) % _BEFORE, column] = values[i, column]
        own["count"] += end - start
