"""Triggers, acknowledges and resolves PagerDuty alerts, through its Events API v2."""

from collections.abc import Sequence
from typing import Any

import msgspec
from pydantic import Field, SecretStr

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.http import HttpSink
from stream_anomaly_connectors.sinks.sink import is_link, notes_of, shortened
from stream_anomaly_connectors.web import WebAddress

_MOST_DETAILS = 400_000  # bytes; an event may have 512 KB


class PagerDuty(HttpSink):
    escalates = True
    final_statuses = (400, 410)

    url: WebAddress = SecretStr("https://events.pagerduty.com/v2/enqueue")
    routing_key: SecretStr = Field(min_length=1)
    summarize_after: int = Field(5, ge=0)
    acknowledgements: bool = True

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            if alert.acknowledged:
                self._send_event("acknowledge", alert)
                continue
            # A trigger only adds to the log of an acknowledged alert. A resolved one is raised anew.
            if alert.status == "resolved" or alert.acknowledged is False:
                self._send_event("resolve", alert)
            if alert.status == "firing":
                self._send_event("trigger", alert, **_details(alert))

    def _send_event(self, action: str, alert: Alert, **details: Any) -> None:
        key = self.routing_key.get_secret_value().strip()
        event = {"routing_key": key, "dedup_key": alert.incident, "event_action": action}
        self.post(msgspec.json.encode(event | details))


def _details(alert: Alert) -> dict[str, Any]:
    payload = {
        "summary": shortened(alert.message, 1024),
        "source": alert.monitor,
        "severity": alert.severity,
        "timestamp": alert.time,
        "class": alert.kind,
        "custom_details": alert if len(alert.to_json()) < _MOST_DETAILS else {"id": alert.id},
    }
    links = [{"href": note, "text": name} for name, note in notes_of(alert) if is_link(note)]
    return {"payload": payload} | ({"links": links} if links else {})
