"""When a monitor raises nothing: in its silences, while it is blind, and while it is inhibited."""

from collections.abc import Sequence

import numpy as np

from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.readings import Moment
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.sources import SeriesSources
from stream_anomaly.points import Flags, Ints
from stream_anomaly.silences import SilentTimes

_TOTALS = ("count", "sum", "distinct", "ratio")
_LOST_SHARE = 0.1  # of a bucket's time in a blind span, from which its total is not judged


class Suppression:
    def __init__(
        self,
        config: Config,
        monitor: MonitorConfig,
        series: Series,
        inhibitors: Sequence[tuple[MonitorConfig, AlertBuilder]],
    ) -> None:
        self._series, self.inhibitors = series, inhibitors
        # A bucket is silenced if any part of it is.
        self._lead = monitor.every - 1 if monitor.every else 0
        self._silences = [
            (SilentTimes(own, config.timezone), own.labels) for own in config.silences + monitor.silences
        ]
        self.blind_spans: Sequence[tuple[int, int]] = ()
        self.sources = SeriesSources(monitor)
        self._total_of = (monitor.every or 0) if monitor.aggregate in _TOTALS else 0

    def silenced(self, points: Arrivals) -> Flags:
        silenced = np.zeros(len(points), np.bool_)
        for times, labels in self._silences:
            if (during := times.overlap(points.time, self._lead)).any():
                series, bounds = points.runs
                matching = np.array([self._matches(number, labels) for number in series.tolist()])
                silenced |= during & matching.repeat(np.diff(bounds))
        for (start, end), affected in self._blind(points.series, points.time) if self._total_of else ():
            lost = np.minimum(points.time + self._total_of, end) - np.maximum(points.time, start)
            silenced |= affected & (lost >= _LOST_SHARE * self._total_of)
        return silenced

    def without_keyless(self, points: Arrivals) -> Arrivals:
        """While a key is gone, rows without it start no series of their own."""
        for start, end in self.blind_spans:
            during = (points.time > start) & (points.time < end)
            series = np.unique(points.series[during]).tolist()
            keyless = [number for number in series if "" in self._series.labels(number).values()]
            points = points.where(~(during & np.isin(points.series, keyless))) if keyless else points
        return points

    def silenced_at(self, series: int, time: int, timeout: int) -> bool:
        """Whether a series that is overdue at this time raises no no_data."""
        blind = self._blind(np.array([series]), np.array([time - timeout]))
        return any(affected and start <= time < end + timeout for (start, end), affected in blind) or any(
            self._matches(series, labels) and times.overlap(np.array([time]), self._lead)[0]
            for times, labels in self._silences
        )

    def muted(self, series: int, moment: Moment) -> bool:
        labels = self._series.labels(series)
        return any(alerts.firing_at(labels, moment) for _, alerts in self.inhibitors)

    def _blind(self, series: Ints, times: Ints) -> list[tuple[tuple[int, int], Flags | bool]]:
        """Each span, and which of the series it affects."""
        missing = (
            self.sources.missing(series, int(times.min())) if self.sources.progress and len(times) else []
        )
        return [*((span, True) for span in self.blind_spans), *missing]

    def _matches(self, series: int, labels: dict[str, str]) -> bool:
        return labels.items() <= self._series.labels(series).items()
