"""Alerts for series that stop: no_data, and the closing of incidents at expiry.

The clock may notice a silence while it lasts, or the next point may reveal it. The alerts are the same.
"""

import numpy as np

from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.churn import Churn
from stream_anomaly.engine.readings import Readings
from stream_anomaly.engine.suppression import Suppression
from stream_anomaly.engine.timeline import MISSING, NEVER, Timeline
from stream_anomaly.points import Flags


class Absence:
    def __init__(
        self,
        timeline: Timeline,
        readings: Readings,
        suppression: Suppression,
        alerts: AlertBuilder,
        churn: Churn | None,
    ) -> None:
        self._churn = churn
        self._timeline, self._readings, self._suppression, self._alerts = (
            timeline,
            readings,
            suppression,
            alerts,
        )

    def check(self, time: int, only: Flags | None = None) -> list[int]:
        """Returns the series that have ended by design, whose incidents are over."""
        overdue, ended = self._timeline.overdue(time), []
        for series in (overdue if only is None else np.intersect1d(overdue, np.flatnonzero(only))).tolist():
            due = int(self._timeline.series["due"][series])
            self._check(series, min(time, int(self._timeline.expires(series))))
            if self._timeline.series["due"][series] == NEVER:
                reading = self._readings.bare(series, due, self._readings.moment_after(due))
                self._alerts.resolve(reading, "anomaly", "expired")
                ended.append(series)
        return ended

    def end(self, points: Arrivals, i: int, due: int, timeout: int, last: int) -> None:
        """Point `i` has come after its series was due."""
        series, time = int(points.series[i]), int(points.time[i])
        self._fire(series, time, due, timeout, last)
        reading = self._readings.bare(series, time, self._readings.moment(points, i))
        self._alerts.resolve(reading, "no_data", "recovered")

    def expire(self, series: int, calm_since: int | None) -> None:
        time = int(self._timeline.expires(series))
        self._check(series, time)
        reading = self._readings.bare(series, time, self._readings.moment_after(time))
        self._alerts.resolve(reading, "anomaly", "expired", calm_since)
        self._alerts.resolve(reading, "no_data", "expired")

    def close(self, series: int, slot: str, time: int) -> None:
        """Ends an incident that may be long over. A series that was missing is awaited again."""
        self._alerts.resolve(self._readings.bare(series, time, (time, -1)), slot, "expired")
        if slot == "no_data":
            self._timeline.await_again(series, time)

    def _check(self, series: int, until: int) -> None:
        own = self._timeline.series[series]
        own["due"] = self._fire(series, until, int(own["due"]), int(own["timeout"]), int(own["last_real"]))

    def _fire(self, series: int, until: int, due: int, timeout: int, last: int) -> int:
        """Fires if the series was due before `until`. Returns `due`, which a suppression puts off."""
        while MISSING < due < until:
            if self._churn and self._churn.explains(series, last, due):
                return NEVER
            moment = self._readings.moment_after(due)
            if not (
                self._suppression.silenced_at(series, due, timeout) or self._suppression.muted(series, moment)
            ):
                self._alerts.fire_no_data(self._readings.bare(series, due, moment), last)
                return MISSING
            due += timeout
        return due
