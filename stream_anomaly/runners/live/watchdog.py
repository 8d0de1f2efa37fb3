"""Tells the sinks when a source can't be read, since its series can't fire then."""

import time

from stream_anomaly.alerting import notices
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.durations import SECOND
from stream_anomaly.state import outbox
from stream_anomaly_connectors.sinks.sink import SOURCE
from stream_anomaly_connectors.sources.live import Progress

_ALERT_AFTER = 60  # seconds; a broker's restart or a file's rotation takes less


class Watchdog:
    """The outbox remembers its incident, so that goes on through a restart. A lone source has no `name`."""

    def __init__(self, delivery: Delivery, source: str, name: str | None = None) -> None:
        self._delivery, self._source, self._labels = delivery, source, {"source": name} if name else {}
        incidents = outbox.open_alerts(delivery.database, SOURCE)
        self._firing = next((alert for alert in incidents if alert.labels == self._labels), None)
        self._since: float | None = None

    def failing(self, cause: str) -> None:
        self._since = self._since or time.monotonic()
        if (lasted := time.monotonic() - self._since) >= _ALERT_AFTER:
            self.failed(cause, lasted)

    def failed(self, cause: str, lasted: float = 0) -> None:
        if not self._firing:
            effect = "the series of one source are not" if self._labels else "nothing is"
            message = f"{effect} being watched: cannot read {self._source}: {cause}"
            self._firing = notices.firing(
                SOURCE, "no_data", "critical", message, int(lasted * SECOND), self._labels
            )
            self._delivery.post([self._firing])

    def working(self) -> None:
        firing, self._firing, self._since = self._firing, None, None
        if firing:
            self._delivery.post([notices.resolved(firing, f"{self._source} can be read again")])


class Watchdogs:
    """One for each source."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._by_name: dict[str | None, Watchdog] = {}

    def observe(self, progress: Progress) -> None:
        parts = {part.name if part.is_shared else None: (part.source, own) for part, own in progress.parts}
        if parts.keys() != self._by_name.keys():
            self._by_name = {
                name: Watchdog(self._delivery, source.describe(), name) for name, (source, _) in parts.items()
            }
            incidents = outbox.open_alerts(self._delivery.database, SOURCE)
            if obsolete := [alert for alert in incidents if alert.labels.get("source") not in parts]:
                message = "the config has other sources now"
                self._delivery.post([notices.resolved(alert, message, "expired") for alert in obsolete])
        for name, (_, own) in parts.items():
            if own.trouble:
                self._by_name[name].failing(own.trouble)
            elif own.checked:
                self._by_name[name].working()
