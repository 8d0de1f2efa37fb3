"""Triggers and resolves PagerDuty alerts, through its Events API v2."""

from collections.abc import Sequence
from typing import Any

import msgspec
from pydantic import Field, SecretStr

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.http import HttpSink
from stream_anomaly_connectors.sinks.sink import is_link, notes_of, shortened

_MOST_DETAILS = 400_000  # bytes; an event may have 512 KB


class PagerDuty(HttpSink):
    escalates = True
    final_statuses = (400, 410)

    url: SecretStr = SecretStr("https://events.pagerduty.com/v2/enqueue")
    routing_key: SecretStr = Field(min_length=1)
    summarize_after: int = Field(5, ge=0)

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            event: dict[str, Any] = {
                "routing_key": self.routing_key.get_secret_value().strip(),
                "dedup_key": alert.incident,
                "event_action": "trigger" if alert.status == "firing" else "resolve",
            }
            if alert.status == "firing":
                event["payload"] = {
                    "summary": shortened(alert.message, 1024),
                    "source": alert.monitor,
                    "severity": alert.severity,
                    "timestamp": alert.time,
                    "class": alert.kind,
                    "custom_details": alert if len(alert.to_json()) < _MOST_DETAILS else {"id": alert.id},
                }
                if links := [{"href": note, "text": name} for name, note in notes_of(alert) if is_link(note)]:
                    event["links"] = links
            self.post(msgspec.json.encode(event))
