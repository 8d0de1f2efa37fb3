"""A line in a Slack channel, through an incoming webhook."""

import html
from collections.abc import Sequence

import msgspec
from pydantic import Field

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.http import HttpSink
from stream_anomaly_connectors.sinks.sink import shortened

_MARKS = {"critical": "🔴 Critical", "warning": "🟠 Warning", "resolved": "🟢 Resolved"}


class Slack(HttpSink):
    final_statuses = (400, 410)

    summarize_after: int = Field(5, ge=0)
    acknowledgements: bool = True

    def send(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            mark = _MARKS[alert.severity if alert.status == "firing" else alert.status]
            mark = "🔕 Acknowledged" if alert.acknowledged else mark
            row = "".join(f"\n{name}: {value}" for name, value in (alert.row or {}).items())
            text = shortened(f"{mark} at {alert.ended or alert.time}: {alert.message}{row}", 3000)
            notes = "".join(f"\n{name}: {note}" for name, note in (alert.annotations or {}).items())
            text += shortened(notes, 900)
            # Escaped and without markup, text from the data can't mention anyone or disguise a link.
            text = html.escape(text, quote=False) + (f"\n{alert.url}" if alert.url else "")
            message = {"text": text, "mrkdwn": False, "unfurl_links": False}
            self.post(msgspec.json.encode(message | {"unfurl_media": False}))
