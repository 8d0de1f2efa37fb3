"""Incidents, as the API gives them."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, Any, Literal

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.worker import Link
from stream_anomaly.console.api import NotFound
from stream_anomaly.console.recorder import SCORE
from stream_anomaly.console.standing import Standing
from stream_anomaly.durations import SECOND, format_duration
from stream_anomaly.engine import wording
from stream_anomaly.state import history
from stream_anomaly.state.action import Action
from stream_anomaly.state.scores.names import series_id
from stream_anomaly.ui.incident import Incident
from stream_anomaly.zone import as_text, from_text

_MOST_MEMBERS = 200


class Page(msgspec.Struct, forbid_unknown_fields=True):
    search: Annotated[str, msgspec.Meta(max_length=500)] = ""
    monitor: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 1000
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0


class Wanted(Page):
    status: Literal["open", "firing", "resolved"] | None = None


def headline(stored: history.Incident) -> Alert:
    """The latest firing alert that is no notice of an action. One that began in a backlog may have none."""
    firing = (own for own in reversed(stored.alerts) if own.status == "firing" and own.acknowledged is None)
    return next(firing, stored.alerts[-1])


class Incidents:
    """For one request."""

    def __init__(self, standing: Standing, connection: sqlite3.Connection, link: Link) -> None:
        self._standing, self._connection, self._link = standing, connection, link
        self._monitors = {monitor.name: monitor for monitor in standing.config.monitors}

    def listed(self, wanted: Wanted) -> list[dict[str, Any]]:
        def urgency(stored: history.Incident) -> tuple[bool, bool, str]:
            alert = headline(stored)
            return not self._action(stored), alert.severity == "critical", alert.started

        def matches(stored: history.Incident) -> bool:
            alert = headline(stored)
            text = f"{alert.monitor} {alert.message} {alert.incident}".casefold()
            return wanted.monitor in (None, alert.monitor) and all(word in text for word in words)

        words = wanted.search.casefold().split()
        firing = history.open_incidents(self._connection) if wanted.status != "resolved" else []
        past = history.past_incidents(self._connection) if wanted.status in (None, "resolved") else ()
        found = filter(matches, chain(sorted(firing, key=urgency, reverse=True), past))
        return self.as_json(islice(found, wanted.offset, wanted.offset + wanted.limit))

    def find(self, incident: str) -> history.Incident:
        if not (stored := history.one(self._connection, incident)):
            raise NotFound("there is no such incident; those that ended are kept for two weeks")
        return stored

    def of_series(self, monitor: str, metric: str, labels: dict[str, str]) -> Iterator[history.Incident]:
        """Newest first. A slice has those that name it, and a total has its slices' too."""
        dimensions = self._monitors[monitor].dimensions if monitor in self._monitors else ()
        where = {name: text for name, text in labels.items() if name in dimensions}
        keys = {name: text for name, text in labels.items() if name not in dimensions}
        for stored in history.of_key(self._connection, monitor, keys):
            alert = headline(stored)
            has_metric = metric in (alert.metric, SCORE, *(alert.contributions or ()))
            if has_metric and (not where or any(own["labels"] == where for own in alert.causes or ())):
                yield stored

    def in_detail(self, incident: str) -> dict[str, Any]:
        stored = self.find(incident)
        members = self.as_json(islice(history.in_summary(self._connection, incident), _MOST_MEMBERS))
        alerts = [
            msgspec.to_builtins(alert) | {"deliveries": self._deliveries(alert)} for alert in stored.alerts
        ]
        charts = [] if members else list(self._charts(headline(stored)))
        return self.as_json([stored])[0] | {"alerts": alerts, "charts": charts, "members": members}

    def spanned(self, stored: history.Incident) -> Incident:
        alert, last = headline(stored), stored.alerts[-1]
        resolution, started = last if last.status == "resolved" else None, from_text(alert.started)
        ended = from_text(resolution.ended or resolution.time) if resolution else started
        if stored.open:
            ended = max(self._standing.watermark or 0, from_text(alert.time)) // SECOND * SECOND
        worst = msgspec.structs.replace(alert, severity=last.severity)
        return Incident(worst, resolution, stored.open, started, max(ended, started), alert.message)

    def as_json(self, found: Iterable[history.Incident]) -> list[dict[str, Any]]:
        listed = []
        for stored in found:
            own, action = self.spanned(stored), self._action(stored)
            state = {
                "status": "firing" if own.ongoing else "resolved",
                "open": own.ongoing,
                "ended": None if own.ongoing else as_text(own.ended),
                "lasted": format_duration(own.ended - own.started),
                "reason": own.resolution and own.resolution.reason,
                "ending": own.ending,
                "acknowledged": action is not None and action.kind == "ack",
                "action": action and action.as_json(),
                "url": self._link(own.alert.incident),
            }
            listed.append(msgspec.to_builtins(own.alert) | state)
        return listed

    def _action(self, stored: history.Incident) -> Action | None:
        quieting = self._standing.quieting
        return quieting(stored.alerts[0].incident) if quieting and stored.open else None

    def _deliveries(self, alert: Alert) -> list[dict[str, Any]]:
        return [
            own._asdict() | {"at": as_text(own.at * SECOND) if own.at else None}
            for own in history.receipts(self._connection, alert)
        ]

    def _charts(self, alert: Alert) -> Iterator[dict[str, Any]]:
        """The most telling first: the causes, or the columns by their shares of the score."""

        def entry(name: str, metric: str, labels: dict[str, str], share: float | None) -> dict[str, Any]:
            return {"series": series_id(alert.monitor, metric, labels), "name": name, "share": share}

        if alert.detector == "none":  # about the service itself
            return
        for cause in alert.causes or ():
            yield entry(
                wording.listed(cause["labels"]), alert.metric, alert.labels | cause["labels"], cause["share"]
            )
        if (monitor := self._monitors.get(alert.monitor)) and monitor.detector.takes_text:
            yield entry(SCORE, SCORE, alert.labels, None)
        for metric, share in sorted((alert.contributions or {}).items(), key=lambda pair: -pair[1]):
            yield entry(metric, metric, alert.labels, share)
        if not alert.contributions:
            yield entry("the whole" if alert.causes else alert.metric, alert.metric, alert.labels, None)
