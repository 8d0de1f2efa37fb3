"""Keeps the points for the report's charts as a replay runs, in space that doesn't grow with its length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import bounds_of, grown
from stream_anomaly.engine.observer import Observer, SliceValues
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Ints
from stream_anomaly.ui.blame import marked
from stream_anomaly.ui.chart import POINT, ChartPoints
from stream_anomaly.ui.plots.downsampling import extremes, near
from stream_anomaly.ui.report.causes import CauseCharts
from stream_anomaly.zone import from_text

_MOST_IN_MEMORY = 400_000  # points
_FEWEST, _MOST = 16, 20_000  # in one chart, besides anomalies and their surroundings
_CONTEXT = 100  # points on either side of an anomaly


class CausePoints(NamedTuple):
    name: str
    incident: str
    labels: dict[str, str]
    points: ChartPoints


class Recording(Observer):
    """A multivariate series has a chart for each column."""

    def __init__(self, monitor: MonitorConfig, series: Series) -> None:
        super().__init__(monitor, series)
        self.width = series.columns + monitor.detector.takes_text  # text is charted by its score
        self._parts: list[ChartPoints] = [np.zeros(0, POINT)]
        self._unmerged = 0
        self._counts = np.zeros(0, np.int64)
        self._anomalies = np.zeros(0, np.int64)
        self.alerts: dict[int, list[Alert]] = {}  # by series
        self._causes = CauseCharts()
        self.span: list[int] = []  # the first time and the last

    def fired(self, at: Reading, alert: Alert) -> None:
        self.alerts.setdefault(at.series, []).append(alert)
        self._causes.fired(at.series, alert)

    def sliced(self, series: int, buckets: SliceValues) -> None:
        self._causes.sliced(series, buckets)

    def scored(self, scored: Scored) -> None:
        blamed = marked(scored, self.width)
        for column in range(self.width):
            if len(points := self._column(scored, column, blamed[:, column])):
                self._number(points)
                self._parts.append(points)
                self._unmerged += len(points)
                times = [*self.span, int(points["time"].min()), int(points["time"].max())]
                self.span = [min(times), max(times)]
        if self._unmerged > max(_MOST_IN_MEMORY, len(self._parts[0]) // 2):
            self._parts, self._unmerged = (
                [downsampled(_merged(self._parts), _MOST_IN_MEMORY, growing=True)],
                0,
            )

    @property
    def charted(self) -> Ints:
        """The series that have points."""
        return np.unique(np.flatnonzero(self._counts) // self.width)

    def anomalies(self, series: Sequence[int]) -> int:
        return int(self._anomalies[np.flatnonzero(self._wanted(series))].sum())

    def charts(self, series: Sequence[int]) -> dict[int, dict[str, ChartPoints]]:
        """By series and metric."""
        wanted = self._wanted(series)
        found: dict[int, dict[str, ChartPoints]] = {number: {} for number in series}
        for own in by_chart(_merged([part.compress(wanted[part["chart"]]) for part in self._parts])):
            number, column = divmod(int(own["chart"][0]), self.width)
            metric = self.series.metric(number, column) if column < self.series.columns else "score"
            found[number][metric] = own
        return found

    def cause_charts(self, series: int) -> Iterator[CausePoints]:
        for chart in self._causes.by_series.get(series, ()):
            times, figures = chart.points(fired := from_text(chart.alert.time))
            points = np.zeros(len(times), POINT)
            points["position"], points["time"], points["anomaly"] = (
                np.arange(len(times)),
                times,
                times == fired,
            )
            points["value"], points["expected"], points["lower"], points["upper"] = figures
            points["score"][points["anomaly"]] = chart.alert.score or 0
            if len(points):
                yield CausePoints(chart.name, chart.alert.incident, chart.labels, points)

    def _wanted(self, series: Sequence[int]) -> Flags:
        return np.isin(np.arange(len(self._counts)) // self.width, series)

    def _column(self, scored: Scored, column: int, anomaly: Flags) -> ChartPoints:
        arrivals, verdicts, _ = scored
        points = np.empty(len(arrivals), POINT)
        points["chart"] = arrivals.series * self.width + column
        points["time"], points["score"], points["anomaly"] = arrivals.time, verdicts.score, anomaly
        figures = (arrivals.values, verdicts.expected, verdicts.lower, verdicts.upper)
        for name, cells in zip(("value", "expected", "lower", "upper"), figures, strict=True):
            if column < self.series.columns:
                points[name] = cells[:, column]
            else:
                points[name] = verdicts.score if name == "value" else np.nan
        present = np.isfinite(points["value"])
        return points if present.all() else points.compress(present)

    def _number(self, points: ChartPoints) -> None:
        bounds = _bounds(points)
        charts, lengths = points["chart"][bounds[:-1]], np.diff(bounds)
        self._counts = grown(self._counts, int(charts[-1]) + 1)
        points["position"] = np.arange(len(points)) + (self._counts[charts] - bounds[:-1]).repeat(lengths)
        self._counts[charts] += lengths
        self._anomalies = grown(self._anomalies, len(self._counts))
        self._anomalies[charts] += np.add.reduceat(points["anomaly"], bounds[:-1], dtype=np.int64)


def downsampled(points: ChartPoints, budget: int, growing: bool = False) -> ChartPoints:
    """About `budget` points. Anomalies are downsampled, by score, only if they would take half of it.

    The last points of a `growing` chart stay, since an anomaly may follow them.
    """
    if not len(points):
        return points
    bounds, odd = _bounds(points), points["anomaly"].copy()
    place = points["chart"] << 40 | points["position"]
    if odd.sum() > budget // 2:
        odd[odd] = _bin_extremes(points.compress(odd), "score", budget // 2)
    budget = max(budget - int(odd.sum()), budget // 4)
    kept = _bin_extremes(points, "value", budget)
    bursts = 1 + int(np.count_nonzero(np.diff(place[odd]) > 1))
    radius = min(_CONTEXT, budget // 8 // bursts)
    kept |= near(place, place[odd], radius) | _warm_up_ends(points)
    if growing:
        kept |= near(place, place[bounds[1:] - 1], min(radius, budget // len(bounds) // 2))
    return points.compress(kept)


def _bin_extremes(points: ChartPoints, figure: str, budget: int) -> Flags:
    bounds = _bounds(points)
    share = int(np.clip(budget // (len(bounds) - 1), _FEWEST, _MOST))
    return extremes(bounds, points["position"].copy(), points[figure].copy(), share)


def _merged(parts: list[ChartPoints]) -> ChartPoints:
    """In order of chart. It empties the list, which frees each part once it is copied."""
    counts = np.zeros(max((int(part["chart"][-1]) + 1 for part in parts if len(part)), default=0), np.int64)
    for part in parts:
        counts += np.bincount(part["chart"], minlength=len(counts))
    points, places = np.empty(counts.sum(), POINT), counts.cumsum() - counts
    while parts:
        _spread(parts.pop(0), places, points)
    return points


@kernel
def _spread(part: ChartPoints, places: Ints, points: ChartPoints) -> None:
    """`places` has the next free one of each chart."""
    for point in part:
        points[places[point.chart]] = point
        places[point.chart] += 1


def concatenated(parts: list[ChartPoints]) -> ChartPoints:
    """As plain bytes, which NumPy copies several times as fast as fields."""
    return np.concatenate([part.view(f"V{POINT.itemsize}") for part in parts]).view(POINT)


def by_chart(points: ChartPoints) -> list[ChartPoints]:
    return np.split(points, _bounds(points)[1:-1]) if len(points) else []


def _bounds(points: ChartPoints) -> Ints:
    return bounds_of(points["chart"][1:] != points["chart"][:-1])


def _warm_up_ends(points: ChartPoints) -> Flags:
    """Where each chart's learning ends, and the point before."""
    judged = np.flatnonzero(~np.isnan(points["score"]))
    first = judged[np.diff(points["chart"][judged], prepend=-1) != 0]
    kept = np.zeros(len(points), np.bool_)
    kept[first] = kept[np.maximum(first - 1, 0)] = True
    return kept
