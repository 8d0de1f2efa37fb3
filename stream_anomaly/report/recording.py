"""Keeps the points for the report's charts as a replay runs, in space that grows only with the anomalies."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import bounds_of, grown
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.watcher import Watcher
from stream_anomaly.points import Flags
from stream_anomaly.report.thinning import extremes, near

POINT = np.dtype(
    [(name, np.int64) for name in ("chart", "position", "time")]  # the position counts the chart's points
    + [(name, np.float64) for name in ("value", "expected", "lower", "upper", "score")]
    + [("anomaly", np.bool_)],
    align=True,
)
Kept = NDArray[Any]
"""Of the type POINT, in order of chart and position."""

_HELD = 400_000  # points
_FEWEST, _MOST = 16, 20_000  # in one chart, besides anomalies and their surroundings
_CONTEXT = 100  # points on either side of an anomaly


class Recorded(NamedTuple):
    """One series. A multivariate one has a chart for each column."""

    series: int
    charts: dict[str, Kept]  # by metric
    alerts: list[Alert]


class Recording(Watcher):
    def __init__(self, monitor: MonitorConfig, series: Series) -> None:
        super().__init__(monitor, series)
        self._width = series.columns + monitor.detector.takes_text  # text has no height, but its score has
        self._parts: list[Kept] = [np.zeros(0, POINT)]
        self._waiting = 0
        self._counts = np.zeros(0, np.int64)
        self._alerts: dict[int, list[Alert]] = {}

    def fired(self, at: Reading, alert: Alert) -> None:
        self._alerts.setdefault(at.series, []).append(alert)

    def scored(self, scored: Scored) -> None:
        for column in range(self._width):
            if len(points := self._column(scored, column)):
                self._number(points)
                self._parts.append(points)
                self._waiting += len(points)
        if self._waiting > max(_HELD, len(self._parts[0])):
            self._parts, self._waiting = [thinned(self._together(), _HELD, growing=True)], 0

    def recorded(self) -> list[Recorded]:
        points = self._together()
        found = {series: Recorded(series, {}, alerts) for series, alerts in self._alerts.items()}
        for own in by_chart(points):
            series, column = divmod(int(own["chart"][0]), self._width)
            metric = self.series.metric(series, column) if column < self.series.columns else "score"
            found.setdefault(series, Recorded(series, {}, [])).charts[metric] = own
        return [found[series] for series in sorted(found)]

    def _column(self, scored: Scored, column: int) -> Kept:
        arrivals, verdicts, anomaly = scored
        points = np.empty(len(arrivals), POINT)
        points["chart"] = arrivals.series * self._width + column
        points["time"], points["score"], points["anomaly"] = arrivals.time, verdicts.score, anomaly
        figures = (arrivals.values, verdicts.expected, verdicts.lower, verdicts.upper)
        for name, cells in zip(("value", "expected", "lower", "upper"), figures, strict=True):
            if column < self.series.columns:
                points[name] = cells[:, column]
            else:
                points[name] = verdicts.score if name == "value" else np.nan
        present = np.isfinite(points["value"])
        return points if present.all() else points.compress(present)

    def _number(self, points: Kept) -> None:
        bounds = _bounds(points)
        charts, lengths = points["chart"][bounds[:-1]], np.diff(bounds)
        self._counts = grown(self._counts, int(charts[-1]) + 1)
        points["position"] = np.arange(len(points)) + (self._counts[charts] - bounds[:-1]).repeat(lengths)
        self._counts[charts] += lengths

    def _together(self) -> Kept:
        self._parts = [points := concatenated(self._parts)]
        return points.take(points["chart"].argsort(kind="stable"))


def thinned(points: Kept, budget: int, growing: bool = False) -> Kept:
    """About `budget` points, or more if there are more anomalies than that.

    The last points of a `growing` chart stay, since an anomaly may follow them.
    """
    if not len(points):
        return points
    bounds, odd = _bounds(points), points["anomaly"]
    place = points["chart"] << 40 | points["position"]
    budget = max(budget - int(odd.sum()), budget // 4)
    share = int(np.clip(budget // (len(bounds) - 1), _FEWEST, _MOST))
    kept = extremes(bounds, points["position"].copy(), points["value"].copy(), share)
    bursts = 1 + int(np.count_nonzero(np.diff(place[odd]) > 1))
    radius = min(_CONTEXT, budget // 8 // bursts)
    kept |= near(place, place[odd], radius) | _first_verdicts(points)
    if growing:
        kept |= near(place, place[bounds[1:] - 1], min(radius, share // 2))
    return points.compress(kept)


def concatenated(parts: list[Kept]) -> Kept:
    """As plain bytes, which NumPy copies several times as fast as fields."""
    return np.concatenate([part.view(f"V{POINT.itemsize}") for part in parts]).view(POINT)


def by_chart(points: Kept) -> list[Kept]:
    return np.split(points, _bounds(points)[1:-1]) if len(points) else []


def _bounds(points: Kept) -> NDArray[np.int64]:
    return bounds_of(points["chart"][1:] != points["chart"][:-1])


def _first_verdicts(points: Kept) -> Flags:
    """Where each chart's learning ends, and the point before."""
    judged = np.flatnonzero(~np.isnan(points["score"]))
    first = judged[np.diff(points["chart"][judged], prepend=-1) != 0]
    kept = np.zeros(len(points), np.bool_)
    kept[first] = kept[np.maximum(first - 1, 0)] = True
    return kept
