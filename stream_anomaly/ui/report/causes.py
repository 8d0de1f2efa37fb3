"""Keeps the points of the slices that alerts name, from some time before the alert to some time after."""

from collections import deque
from typing import NamedTuple

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.engine.observer import SliceValues
from stream_anomaly.engine.wording import listed
from stream_anomaly.points import Floats, Ints

_BEFORE, _AFTER = 200, 400  # buckets
_MOST = 300  # charts for one monitor


class CauseChart(NamedTuple):
    name: str  # unique within its series
    alert: Alert
    labels: dict[str, str]
    times: list[Ints]
    figures: list[Floats]  # as in SliceValues

    def add(self, buckets: SliceValues) -> None:
        self.times.append(buckets.time)
        self.figures.append(buckets.of(self.labels))

    def points(self, fired: int) -> tuple[Ints, Floats]:
        times, figures = np.concatenate(self.times), np.hstack(self.figures)
        at = int(np.searchsorted(times, fired))
        near = np.arange(max(at - _BEFORE, 0), min(at + _AFTER, len(times)))
        near = near[np.isfinite(figures[0, near])]
        return times[near], figures[:, near]


class CauseCharts:
    def __init__(self) -> None:
        self.by_series: dict[int, list[CauseChart]] = {}
        self._recent: dict[int, deque[SliceValues]] = {}
        self._growing: dict[int, list[tuple[CauseChart, int]]] = {}  # with the number of buckets still wanted

    def fired(self, series: int, alert: Alert) -> None:
        for cause in alert.causes or ():
            if sum(map(len, self.by_series.values())) < _MOST:
                charts = self.by_series.setdefault(series, [])
                earlier = sum(own.labels == cause["labels"] for own in charts)
                name = listed(cause["labels"]) + (f" ({earlier + 1})" if earlier else "")
                charts.append(chart := CauseChart(name, alert, cause["labels"], [], []))
                for buckets in self._recent.get(series, ()):
                    chart.add(buckets)
                self._growing.setdefault(series, []).append((chart, _AFTER + _BEFORE))

    def sliced(self, series: int, buckets: SliceValues) -> None:
        growing = self._growing.get(series, [])
        for chart, _ in growing:
            chart.add(buckets)
        growing[:] = [
            (chart, left - len(buckets.time)) for chart, left in growing if left > len(buckets.time)
        ]
        recent = self._recent.setdefault(series, deque())
        recent.append(buckets)
        while sum(len(own.time) for own in recent) - len(recent[0].time) >= _BEFORE:
            recent.popleft()
