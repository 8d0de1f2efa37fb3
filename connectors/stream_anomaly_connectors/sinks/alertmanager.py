"""Posts to Prometheus Alertmanager's API v2."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import httpx
import msgspec
import yaml

from stream_anomaly.alert import FIGURES, Alert
from stream_anomaly.durations import SECOND, parse_duration
from stream_anomaly_connectors.sinks.http import HttpSink
from stream_anomaly_connectors.sinks.sink import EXPIRY, Incident, RepeatingSink, is_link

log = logging.getLogger(__name__)

_AUTHOR = "stream-anomaly"  # of the silences that are ours to end
_DEFAULT_TIMERS = {"group_wait": "30s", "group_interval": "5m"}
_LONGEST_HOLD = 900  # seconds; a route for daily digests must not delay all resolutions
_ANNOTATED = (*FIGURES, "direction", "reason", "row", "url")


class Alertmanager(HttpSink, RepeatingSink):
    batch = 200
    escalates = True

    acknowledgements: bool = True

    def hold(self) -> float:
        """A group notifies of what is firing after its `group_wait`, and then at each `group_interval`."""
        reply = self.request("GET", self._endpoint("status"))
        try:
            longest = _longest_timer(reply.json()["config"]["original"])
        except (ValueError, LookupError, TypeError, yaml.YAMLError):  # a gateway may let only alerts through
            longest = max(_timers(_DEFAULT_TIMERS))
        return min(longest, _LONGEST_HOLD) * 1.05 + 2

    def publish(self, incidents: Sequence[Incident]) -> None:
        now = time.time()
        for incident in incidents:  # first, or the end of an incident would be silenced too
            if any(alert.acknowledged for alert in incident.alerts):
                self._set_silence(incident.alerts[-1], now)
        alerts = [posted for incident in incidents for posted in _alerts_of(incident, now)]
        self.post(msgspec.json.encode(alerts), url=self._endpoint("alerts"))

    def _set_silence(self, last: Alert, now: float) -> None:
        """Only a silence stops its reminders. One that is not renewed runs out, and no alert waits for it."""
        silences = self._endpoint("silences")
        matchers = {"incident": last.incident, "severity": last.severity}
        try:
            found = self.request("GET", silences, params={"filter": f'incident="{last.incident}"'})
            ours = [
                own
                for own in found.raise_for_status().json()
                if own["createdBy"] == _AUTHOR and own["status"]["state"] != "expired"
            ]
            if last.acknowledged:
                silence = {
                    "matchers": [
                        {"name": name, "value": own, "isRegex": False} for name, own in matchers.items()
                    ],
                    "startsAt": datetime.fromtimestamp(now, UTC),
                    "endsAt": datetime.fromtimestamp(now + EXPIRY, UTC),
                    "createdBy": _AUTHOR,
                    "comment": last.message,
                } | {name: own[name] for own in ours[:1] for name in ("id", "startsAt")}
                self.request("POST", silences, content=msgspec.json.encode(silence)).raise_for_status()
            for own in () if last.acknowledged else ours:
                self.request("DELETE", self._endpoint(f"silence/{own['id']}")).raise_for_status()
        except (httpx.HTTPStatusError, ValueError, LookupError, TypeError):
            log.warning("sink %s: cannot set the silence for the incident %s", self.name, last.incident)

    def _endpoint(self, name: str) -> httpx.URL:
        url = httpx.URL(self.url.get_secret_value())
        return url.copy_with(path=f"{url.path.rstrip('/').removesuffix('/api/v2/alerts')}/api/v2/{name}")


@lru_cache(8)
def _longest_timer(config: str) -> float:
    return max(_timers(_DEFAULT_TIMERS | yaml.load(config, yaml.BaseLoader)["route"]))


def _timers(route: dict[str, Any]) -> Iterator[float]:
    yield from (parse_duration(route[name]) / SECOND for name in _DEFAULT_TIMERS if name in route)
    for child in route.get("routes", ()):
        yield from _timers(child)


def _alerts_of(incident: Incident, now: float) -> Iterator[dict[str, Any]]:
    """Labels are an alert's identity, so a warning and its escalation are two alerts, which end together."""
    last = incident.alerts[-1]
    is_over = last.status == "resolved"
    end = datetime.fromtimestamp(incident.end if is_over else now + EXPIRY, UTC)
    first_of = {own.severity: own for own in reversed(incident.alerts) if own.status == "firing"}
    for alert in list(first_of.values())[::-1] or [last]:
        shown = last if is_over and incident.end <= now else alert
        yield {
            "labels": _labels(alert),
            "annotations": _annotations(shown) | ({"resolution": last.message} if is_over else {}),
            # Event time may be ahead of the clock, and Alertmanager refuses a start after the end.
            "startsAt": min(datetime.fromisoformat(alert.started), datetime.fromtimestamp(now, UTC), end),
            "endsAt": end,
        } | ({"generatorURL": alert.url} if alert.url else {})


def _annotations(alert: Alert) -> dict[str, str]:
    """`summary` and `runbook_url` are the names that notification templates and Grafana look for."""
    own = _named(alert.annotations or {}, {})
    facts = {name: str(fact) for name in _ANNOTATED if (fact := getattr(alert, name)) is not None}
    runbook = {"runbook_url": own["runbook"]} if is_link(own.get("runbook", "")) else {}
    return {"message" if "summary" in own else "summary": alert.message} | facts | runbook | own


def _labels(alert: Alert) -> dict[str, str]:
    labels = {
        "alertname": alert.monitor,
        "incident": alert.incident,
        "kind": alert.kind,
        "metric": alert.metric,
        "severity": alert.severity,
    }
    return _named(alert.labels, labels)


def _named(given: dict[str, str], named: dict[str, str]) -> dict[str, str]:
    """Adds texts under names that Alertmanager takes, and that are still free."""
    for key, text in given.items():
        name = re.sub(r"[^a-zA-Z0-9_]", "_", key)
        while name in named or not name[:1].isalpha():
            name = f"key_{name}"
        named[name] = text
    return named
