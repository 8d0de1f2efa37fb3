"""Pairs alerts into incidents, and ranks them."""

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from stream_anomaly.alert import Alert
from stream_anomaly.durations import format_duration
from stream_anomaly.engine import wording
from stream_anomaly.runners.replay import Replayed
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.wall_clock import readings
from stream_anomaly.zone import as_nanoseconds


def incidents_of(replayed: Replayed) -> list[Incident]:
    monitors = {monitor.name: monitor for monitor in replayed.engine.config.monitors}
    alerts = replayed.alerts
    resolved = {alert.incident: alert for alert in alerts if alert.status == "resolved"}
    ongoing = {alert.incident: alert for alert in replayed.engine.firing()}

    def incident(alert: Alert) -> Incident:
        resolution, is_ongoing = resolved.get(alert.incident), alert.incident in ongoing
        started = ended = nanoseconds(alert.started)
        if resolution:
            ended = nanoseconds(resolution.ended or resolution.time)
        elif is_ongoing and replayed.clock is not None:
            ended = max(replayed.clock, started)
        description = alert.message
        if alert.kind == "no_data" and alert.monitor in monitors and ended > started:
            subject = wording.subject(monitors[alert.monitor], alert.metric, alert.labels)
            over = "over " * bool(resolution and resolution.reason == "expired")  # the silence went on
            length = over + format_duration(ended - started)
            description = f"{subject} {'has ' * is_ongoing}sent no data for {length}"
        if alert.row:
            description += "".join(f"; {name}={cell}" for name, cell in alert.row.items())
        if (last := resolution or ongoing.get(alert.incident, alert)).severity != alert.severity:
            alert = replace(alert, severity=last.severity)
        return Incident(alert, resolution, is_ongoing, started, ended, description)

    return [incident(alert) for alert in alerts if alert.status == "firing"]


def start_times(incidents: Sequence[Incident], zone: tzinfo) -> list[str]:
    return readings(np.array([incident.started for incident in incidents], np.int64), zone)


def rank_key(alert: Alert) -> tuple[bool, float, str]:
    return alert.severity == "critical", alert.score or 0, alert.id


def strongest_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda incident: rank_key(incident.alert), reverse=True)


@lru_cache(1024)
def nanoseconds(text: str) -> int:
    """Of an alert's time, to the microsecond."""
    return as_nanoseconds(datetime.fromisoformat(text), "UTC")
