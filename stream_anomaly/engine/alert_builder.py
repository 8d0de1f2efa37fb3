"""Makes one monitor's alerts, and knows which of its incidents are open."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_anomaly.alert import FIGURES, Alert, Kind, Reason
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.expectations import Expectations
from stream_anomaly.engine.keys import Key
from stream_anomaly.engine.observer import Observer
from stream_anomaly.engine.readings import Moment, Reading
from stream_anomaly.zone import as_text


class Open(msgspec.Struct):
    series: int
    started: int
    alert: Alert
    of_slice: bool = False

    @property
    def slot(self) -> str:
        """A series has one incident of each kind at a time, and any number in its slices."""
        return self.alert.incident if self.of_slice else self.alert.kind


class AlertBuilder:
    def __init__(self, monitor: MonitorConfig, zone: str, observers: Sequence[Observer]) -> None:
        self._monitor, self._zone, self._observers = monitor, zone, observers
        self.open: dict[tuple[int, str], Open] = {}  # by series and slot
        self.tells_escalations = False
        self._expectations: Expectations | None = None
        self._folder = ""
        self._made: list[tuple[Moment, Alert]] = []
        self._names: set[Key] = set()  # of the incidents' labels, which differ only with the key `_labels`
        self._open_by_key: Counter[Key] = Counter()  # by names, and then values
        self._changes: defaultdict[Key, list[tuple[Moment, int]]] = defaultdict(list)

    @property
    def follows(self) -> bool:
        """Whether it needs to hear of each anomalous point of an open incident."""
        return self._expectations is not None

    def expect(self, expectations: Expectations, folder: str) -> None:
        """Withholds the alerts of incidents that are like a marked one. Call it again when those change."""
        self._expectations, self._folder = expectations, folder
        for incident in self.open.values():
            alert = incident.alert
            if alert.kind == "anomaly" and alert.incident not in expectations.extents:
                figures = {name: own for name in FIGURES if (own := getattr(alert, name)) is not None}
                extent = expectations.follow(alert.incident, folder, alert.labels)
                extent.add({alert.metric: figures}, (incident.of_slice and alert.causes) or (), False)
            incident.alert = msgspec.structs.replace(alert, withheld_by=expectations.like(alert.incident))

    def follow(self, at: Reading, slot: str = "anomaly") -> None:
        """A further anomalous point, with which a withheld incident may cease to be as expected."""
        if (incident := self.open.get((at.series, slot))) is None:
            return
        if incident.alert.withheld_by is None:
            self._measure(incident.alert.incident, at)
        elif (like := self._like(incident.alert.incident, at)) != incident.alert.withheld_by:
            facts = self._facts(at, "" if at.message else self._words(at))
            incident.alert = msgspec.structs.replace(incident.alert, withheld_by=like, **facts)
            self._made.append((at.moment, incident.alert))

    def fire(self, at: Reading, started: int, critical: bool) -> None:
        alert = self._firing("anomaly", at, started, critical, self._words(at))
        if self._monitor.alert.each:
            self._made.append((at.moment, alert))
        else:
            self._begin(Open(at.series, started, alert), at.moment)

    def fire_slice(self, at: Reading, started: int, critical: bool) -> str:
        """Returns the incident."""
        alert = self._firing("anomaly", at, started, critical, "")
        self._begin(Open(at.series, started, alert, of_slice=True), at.moment)
        return alert.incident

    def escalate(self, at: Reading, slot: str = "anomaly") -> None:
        """An open warning has become critical."""
        incident = self.open[at.series, slot]
        at = at._replace(causes=at.causes or incident.alert.causes)
        like = self._like(incident.alert.incident, at)
        incident.alert = msgspec.structs.replace(
            incident.alert,
            id=digest(incident.alert.incident, "critical"),
            severity="critical",
            withheld_by=incident.alert.withheld_by and like,
            **self._facts(at, "" if at.message else self._words(at)),
        )
        if self.tells_escalations:
            self._made.append((at.moment, incident.alert))

    def fire_no_data(self, at: Reading, started: int) -> None:
        alert = self._firing("no_data", at, started, True, wording.no_data(started, self._zone))
        self._begin(Open(at.series, started, alert), at.moment)

    def resolve(self, at: Reading, slot: str, reason: Reason, ended: int | None = None) -> None:
        """`ended` is the time of the first calm point, where that came before this reading."""
        if (incident := self.open.pop((at.series, slot), None)) is None:
            return
        first = incident.alert
        ended = at.time if ended is None else ended
        if at.by_metric:  # it tells of the incident's column, whichever has the largest share by now
            at = at._replace(figures=at.by_metric[first.metric])
        value = at.figures["value"] if at.figures else None
        words = wording.ending(reason, value, ended - incident.started, at.is_share)
        where = first.causes[0]["labels"] if incident.of_slice and first.causes else {}
        subject = wording.subject(self._monitor, first.metric, first.labels | where)
        alert = _resolved(first, reason, at.time, ended, f"{subject} {words}", _measures(at))
        self._count(incident, at.moment, -1)
        self._made.append((at.moment, alert))

    def firing_at(self, labels: dict[str, str], moment: Moment) -> bool:
        """Whether a series whose labels are among these was firing, at a moment since the last `take`."""
        keys = ((*names, *(labels.get(name, "") for name in names)) for names in self._names)
        return any(
            self._open_by_key[key]
            > sum(change for when, change in self._changes.get(key, ()) if when > moment)
            for key in keys
        )

    def take(self) -> list[tuple[Moment, Alert]]:
        made, self._made = self._made, []
        self._changes.clear()
        return made

    def restore(self, incidents: list[Open]) -> None:
        for incident in incidents:
            self._begin(incident, (incident.started, -1))
        self.take()

    def drop(self, series: int, slot: str) -> None:
        """Forgets an open incident, without an alert."""
        if incident := self.open.pop((series, slot), None):
            self._count(incident, (incident.started, -1), -1)

    def _begin(self, incident: Open, moment: Moment) -> None:
        self.open[incident.series, incident.slot] = incident
        self._count(incident, moment, 1)
        self._made.append((moment, incident.alert))

    def _count(self, incident: Open, moment: Moment, change: int) -> None:
        if incident.of_slice:  # it inhibits no other monitor
            return
        self._names.add(names := tuple(incident.alert.labels))
        key = (*names, *incident.alert.labels.values())
        self._open_by_key[key] += change
        self._changes[key].append((moment, change))
        if not self._open_by_key[key]:
            del self._open_by_key[key]

    def _firing(self, kind: Kind, at: Reading, started: int, critical: bool, words: str) -> Alert:
        monitor = self._monitor
        metric = None if monitor.detector.multivariate else at.metric
        where = [(own["labels"], at.message is None) for own in at.causes or ()][:1]
        incident = digest(monitor.name, sorted(at.labels.items()), metric, kind, *at.point, *where)
        alert = Alert(
            id=digest(incident, "firing"),
            incident=incident,
            status="firing",
            kind=kind,
            severity="critical" if critical else "warning",
            started=as_text(started),
            monitor=monitor.name,
            labels=at.labels,
            detector=monitor.detector.name,
            withheld_by=self._like(incident, at),
            annotations=monitor.annotations or None,
            **self._facts(at, words),
        )
        for observer in self._observers:
            observer.fired(at, alert)
        return alert

    def _like(self, incident: str, at: Reading) -> str | None:
        """Adds the point to the incident's extent. Returns the expectation that still covers it."""
        if self._expectations is None or at.figures is None:
            return None
        self._measure(incident, at)
        return self._expectations.like(incident)

    def _measure(self, incident: str, at: Reading) -> None:
        assert self._expectations is not None and at.figures is not None
        others = {name: own for name, own in (at.by_metric or {}).items() if _is_outside_band(own)}
        self._expectations.follow(incident, self._folder, at.labels).add(
            others | {at.metric: at.figures},
            (at.message and at.causes) or (),
            at.phrase == wording.BEYOND_LIMIT,
        )

    def _words(self, at: Reading) -> str:
        assert at.figures is not None
        if at.phrase == wording.BEYOND_LIMIT:
            return wording.beyond_limit(self._monitor.alert, at.figures["value"], at.is_share)
        is_special = at.phrase == wording.SPECIAL_DAY
        phrase = wording.SPECIAL_DAY_PHRASE if is_special else self._monitor.detector.phrases[at.phrase]
        return wording.anomaly(phrase, at.figures, at.point[0], self._zone, at.is_share)

    def _facts(self, at: Reading, words: str) -> dict[str, Any]:
        """What a firing alert says of its point."""
        direction = at.figures and ("up" if at.figures["value"] >= at.figures["expected"] else "down")
        subject = wording.subject(self._monitor, at.metric, at.labels)
        message = at.message or wording.with_cause(f"{subject} {words}", at.causes or [])
        facts = {"time": as_text(at.time), "metric": at.metric, "direction": direction, "message": message}
        return facts | _measures(at) | ({"causes": at.causes or []} if self._monitor.dimensions else {})


def is_escalation(alert: Alert) -> bool:
    return alert.severity == "critical" and alert.id == digest(alert.incident, "critical")


def abandoned(incident: Open, time: int) -> Alert:
    """Closes an incident whose monitor is no longer in the config as it was."""
    message = f"the monitor {incident.alert.monitor} was changed or removed, so its incident is closed"
    return _resolved(incident.alert, "expired", time, time, message, dict.fromkeys(FIGURES))


def _resolved(
    first: Alert, reason: Reason, time: int, ended: int, message: str, measures: dict[str, Any]
) -> Alert:
    changes = {"time": as_text(time), "ended": as_text(ended), "message": message, **measures}
    own = digest(first.incident, "resolved")
    return msgspec.structs.replace(
        first, id=own, status="resolved", reason=reason, withheld_by=None, **changes
    )


def _is_outside_band(figures: dict[str, float]) -> bool:
    return figures["value"] < figures["lower"] or figures["value"] > figures["upper"]


def _measures(at: Reading) -> dict[str, Any]:
    finite = {name: figure for name, figure in (at.figures or {}).items() if math.isfinite(figure)}
    return {**dict.fromkeys(FIGURES), **finite, "contributions": at.contributions, "row": at.row}


def digest(*content: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(content), digest_size=12).hexdigest()
