"""Alerts that come from no monitor's point: a test, trouble with the service, the end of a summary."""

import time

import msgspec

from stream_anomaly.alert import Alert, Kind, Reason, Severity
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.zone import as_text


def firing(
    monitor: str,
    kind: Kind,
    severity: Severity,
    message: str,
    lasted: int = 0,
    labels: dict[str, str] | None = None,
    now: int | None = None,
) -> Alert:
    now = now or time.time_ns()
    incident = digest(monitor, message, now)
    return Alert(
        id=digest(incident, "firing"),
        incident=incident,
        status="firing",
        kind=kind,
        severity=severity,
        time=_to_the_second(now),
        started=_to_the_second(now - lasted),
        monitor=monitor,
        labels=labels or {},
        metric="none",
        detector="none",
        value=None,
        expected=None,
        lower=None,
        upper=None,
        score=None,
        direction=None,
        message=message,
    )


def resolved(
    first: Alert,
    message: str,
    reason: Reason | None = "recovered",
    at: str = "",
    ended: str | None = None,
    now: int | None = None,
) -> Alert:
    own, at = digest(first.incident, "resolved"), at or _to_the_second(now or time.time_ns())
    changes = {"time": at, "ended": ended or at, "message": message, "acknowledged": None}
    return msgspec.structs.replace(first, id=own, status="resolved", reason=reason, **changes)


def _to_the_second(moment: int) -> str:
    return as_text(moment // SECOND * SECOND)
