"""Makes one monitor's alerts, and knows which of its incidents are open."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_anomaly.alert import Alert, Kind, Reason
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.keys import Key
from stream_anomaly.engine.readings import Moment, Reading
from stream_anomaly.engine.watcher import Watcher
from stream_anomaly.zone import as_text

_CRITICAL = 2  # times the threshold
_FIGURES = ("value", "expected", "lower", "upper", "score")


class Open(msgspec.Struct):
    series: int
    started: int
    alert: Alert


class Announcer:
    def __init__(self, monitor: MonitorConfig, zone: str, watchers: Sequence[Watcher]) -> None:
        self._monitor, self._zone, self._watchers = monitor, zone, watchers
        self.open: dict[tuple[int, Kind], Open] = {}
        self._made: list[tuple[Moment, Alert]] = []
        self._open_by_key: Counter[Key] = Counter()
        self._changes: defaultdict[Key, list[tuple[Moment, int]]] = defaultdict(list)

    def fire(self, at: Reading, started: int) -> None:
        assert at.figures is not None
        detector, figures = self._monitor.detector, at.figures
        critical = at.strength >= _CRITICAL or figures["value"] == 0 < figures["expected"]
        words = wording.anomaly(detector.phrases[at.view], figures, at.point[0], self._zone)
        alert = self._firing("anomaly", at, started, critical, words)
        if self._monitor.alert.each:
            self._made.append((at.moment, alert))
        else:
            self._begin(Open(at.series, started, alert), at.moment)

    def fire_no_data(self, at: Reading, started: int) -> None:
        alert = self._firing("no_data", at, started, True, wording.no_data(at.time - started))
        self._begin(Open(at.series, started, alert), at.moment)

    def resolve(self, at: Reading, kind: Kind, reason: Reason) -> None:
        if (incident := self.open.pop((at.series, kind), None)) is None:
            return
        first = incident.alert
        words = wording.ending(
            reason, at.figures["value"] if at.figures else None, at.time - incident.started
        )
        subject = wording.subject(self._monitor, first.metric, first.labels)
        alert = _resolved(first, reason, at.time, f"{subject} {words}", _measures(at))
        self._count(first, at.moment, -1)
        self._made.append((at.moment, alert))

    def firing_at(self, key: Key, moment: Moment) -> bool:
        """Whether a series with this key was firing, at a moment since the last `take`."""
        later = sum(change for when, change in self._changes.get(key, ()) if when > moment)
        return self._open_by_key[key] > later

    def take(self) -> list[tuple[Moment, Alert]]:
        made, self._made = self._made, []
        self._changes.clear()
        return made

    def restore(self, incidents: list[Open]) -> None:
        for incident in incidents:
            self._begin(incident, (incident.started, -1))
        self.take()

    def _begin(self, incident: Open, moment: Moment) -> None:
        self.open[incident.series, incident.alert.kind] = incident
        self._count(incident.alert, moment, 1)
        self._made.append((moment, incident.alert))

    def _count(self, alert: Alert, moment: Moment, change: int) -> None:
        key = tuple(alert.labels.values())
        self._open_by_key[key] += change
        self._changes[key].append((moment, change))
        if not self._open_by_key[key]:
            del self._open_by_key[key]

    def _firing(self, kind: Kind, at: Reading, started: int, critical: bool, words: str) -> Alert:
        monitor = self._monitor
        metric = None if monitor.detector.multivariate else at.metric
        incident = digest(monitor.name, sorted(at.labels.items()), metric, kind, *at.point)
        alert = Alert(
            id=digest(incident, "firing"),
            incident=incident,
            status="firing",
            kind=kind,
            severity="critical" if critical else "warning",
            time=as_text(at.time),
            started=as_text(started),
            monitor=monitor.name,
            labels=at.labels,
            metric=at.metric,
            detector=monitor.detector.name,
            direction=None
            if not at.figures
            else "up"
            if at.figures["value"] >= at.figures["expected"]
            else "down",
            message=f"{wording.subject(monitor, at.metric, at.labels)} {words}",
            **_measures(at),
        )
        for watcher in self._watchers:
            watcher.fired(at, alert)
        return alert


def abandoned(incident: Open, time: int) -> Alert:
    """Closes an incident whose monitor is no longer in the config as it was."""
    message = f"the monitor {incident.alert.monitor} was changed or removed, so its incident is closed"
    return _resolved(incident.alert, "expired", time, message, dict.fromkeys(_FIGURES))


def _resolved(first: Alert, reason: Reason, time: int, message: str, measures: dict[str, Any]) -> Alert:
    own = digest(first.incident, "resolved")
    return msgspec.structs.replace(
        first, id=own, status="resolved", reason=reason, time=as_text(time), message=message, **measures
    )


def _measures(at: Reading) -> dict[str, Any]:
    finite = {name: figure for name, figure in (at.figures or {}).items() if math.isfinite(figure)}
    return {**dict.fromkeys(_FIGURES), **finite, "contributions": at.contributions, "row": at.row}


def digest(*content: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(content), digest_size=12).hexdigest()
