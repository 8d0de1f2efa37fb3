"""Each series' latest value, expected value, band and score on /metrics, for the monitors that `publish`."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from prometheus_client.core import GaugeMetricFamily, Metric

from stream_anomaly.alert import FIGURES, Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.observer import Observer
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Ints

_ABOUT = {
    "value": "The series' latest point.",
    "expected": "What was expected of it.",
    "lower": "The lower edge of its expected band.",
    "upper": "The upper edge of its expected band.",
    "score": "How strange it was.",
}
_TAKEN = ("monitor", "metric", "series", "job", "instance", "le", "quantile")  # by us, or by Prometheus


class Gauges(Observer):
    """The first series to be judged get the places, and keep them until they expire."""

    def __init__(self, monitor: MonitorConfig, series: Series) -> None:
        super().__init__(monitor, series)
        self._places = monitor.publish // series.columns
        self._numbers = np.full(self._places, -1)  # each place's series
        self._labels: list[list[dict[str, str]]] = [[] for _ in range(self._places)]  # of each column
        self._figures = np.full((self._places, series.columns, len(FIGURES)), np.nan)

    @property
    def left_out(self) -> int:
        return max(len(self.series.keys) * self.series.per_key - self._places, 0) * self.series.columns

    def scored(self, scored: Scored) -> None:
        points, verdicts, _ = scored
        if not self._places or not len(points):
            return
        series, bounds = points.runs
        if len(free := np.flatnonzero(self._numbers < 0)):
            for place, number in zip(
                free.tolist(), np.setdiff1d(series, self._numbers).tolist(), strict=False
            ):
                self._numbers[place], self._labels[place] = number, self._labelled(number)
        run = np.searchsorted(series, self._numbers).clip(max=len(series) - 1)
        places = np.flatnonzero(series[run] == self._numbers)
        last = bounds[run[places] + 1] - 1
        cells = [own[last] for own in (points.values, verdicts.expected, verdicts.lower, verdicts.upper)]
        self._figures[places] = np.stack(np.broadcast_arrays(*cells, verdicts.score[last, None]), axis=-1)

    def fired(self, at: Reading, alert: Alert) -> None:
        if alert.kind == "no_data":  # or a silent series would look steady
            self._figures[self._numbers == at.series] = np.nan

    def forgot(self, series: Ints) -> None:
        gone = np.isin(self._numbers, series)
        self._numbers[gone], self._figures[gone] = -1, np.nan

    def samples(self) -> Iterator[tuple[dict[str, str], list[float]]]:
        """Any thread may ask."""
        for columns, figures in zip(list(self._labels), self._figures.tolist(), strict=True):
            yield from zip(columns, figures, strict=False)

    def _labelled(self, number: int) -> list[dict[str, str]]:
        keys = self.series.labels(number)
        own = {"monitor": self.monitor.name, "series": wording.listed(keys) or "all"}
        own |= dict(zip(_label_names(keys), keys.values(), strict=True))
        return [own | {"metric": self.series.metric(number, column)} for column in range(self.series.columns)]


def gauge_metrics(monitors: Sequence[Gauges]) -> Iterator[Metric]:
    """A figure that is unknown, as while a series learns, is left out."""
    if not (monitors := [own for own in monitors if own.monitor.publish]):
        return
    families = [GaugeMetricFamily(f"stream_anomaly_{name}", _ABOUT[name]) for name in FIGURES]
    left_out = GaugeMetricFamily("stream_anomaly_series_unpublished", "Series beyond `publish`.")
    for own in monitors:
        left_out.add_sample(left_out.name, {"monitor": own.monitor.name}, own.left_out)
        for labels, figures in own.samples():
            for family, figure in zip(families, figures, strict=True):
                if figure == figure:
                    family.add_sample(family.name, labels, figure)
    yield from (*families, left_out)


def _label_names(keys: Iterable[str]) -> list[str]:
    """Those that Prometheus accepts, and that differ from each other and from ours."""
    names: list[str] = []
    for key in keys:
        name = re.sub(r"^(?=\d|__|$)", "key_", re.sub(r"[^a-zA-Z0-9_]", "_", key))
        while name in (*_TAKEN, *names):
            name = f"key_{name}"
        names.append(name)
    return names
