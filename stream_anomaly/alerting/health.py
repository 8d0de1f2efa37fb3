"""Raises an alert while a monitor can't judge, or while rows come at the wrong time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from stream_anomaly.alert import Alert, Severity
from stream_anomaly.alerting import notices
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.durations import DAY, MINUTE, SECOND, format_duration
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.engine.coverage import NOT_AHEAD, READABLE, Coverage, Need, of_source
from stream_anomaly.engine.presence import Presence
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.eventtime.gaps import Span
from stream_anomaly.eventtime.grace import LONG
from stream_anomaly.eventtime.partition import Partition
from stream_anomaly_connectors.sinks.sink import MONITOR

_BLIND_FOR, _BLIND_BUCKETS = 45 * SECOND, 3  # of useless rows before the alert, whichever is shorter
_OFF_FOR = 30 * SECOND


class HealthState(msgspec.Struct):
    presence: dict[str, Presence] = {}
    firing: dict[str, Alert] = {}  # by subject
    last_late_row: int = 0  # the clock when one was skipped
    met: dict[str, set[Need] | None] = {}  # by source, where there are several


class _Trouble(NamedTuple):
    severity: Severity
    labels: dict[str, str]
    message: str
    since: int
    annotations: dict[str, str] | None = None


class Health:
    def __init__(self, config: Config, state: HealthState) -> None:
        self._monitors = {monitor.name: monitor for monitor in config.monitors}
        self._folders = {monitor.name: folder_of(config, monitor) for monitor in config.monitors}
        self._tells_of_grace = config.grace is None and any(monitor.every for monitor in config.monitors)
        self._state = state
        self._already_over: dict[str, _Trouble] = {}  # a backlog showed both the start and the end
        # A monitor that was changed or removed has another name here.
        state.presence = {name: own for name, own in state.presence.items() if name == self._name(own.need)}

    def of_source(self, batch: Iterable[Coverage], source: str | None, names: list[str]) -> list[Coverage]:
        """The part of a batch's coverage that its source answers for. `names` are all, if several."""
        state = self._state
        if list(state.met) != names:
            state.met = {name: state.met.get(name) for name in names}
            gone = {own.need for own in self._fields() if own.need.role == "message"}
            gone -= {READABLE._replace(field=name) for name in names or [""]}
            state.presence = {name: own for name, own in state.presence.items() if own.need not in gone}
        return list(of_source(batch, source, state.met) if source else batch)

    def unreadable_spans(self, source: str, now: int) -> list[Span]:
        own = self._state.presence.get(self._name(READABLE._replace(field=source)))
        return own.blind_spans(now) if own else []

    def observe(self, batch: Iterable[Coverage], now: int, is_history: bool = False) -> bool:
        """Returns whether the producers' clock has just been set back from far ahead."""
        set_back = False
        for coverage in batch:
            own = self._state.presence.setdefault(self._name(coverage.need), Presence(coverage.need))
            if span := own.span_ended_by(coverage, now):
                if own.need == NOT_AHEAD:
                    set_back = True
                elif span[1] - span[0] >= self._wait(own.need) and not is_history:
                    self._already_over[_subject(own.need)] = self._trouble(own, now)
            own.add(coverage, now)
        return set_back

    def firing(self) -> list[Alert]:
        return list(self._state.firing.values())

    def faults(self, now: int, fewest_rows: int, never_seen_in: int) -> list[str]:
        """Why monitors can't judge, by the rows so far and without waiting for more."""
        return [
            self._trouble(own, now).message
            for own in self._fields()
            if own.is_reported
            or (own.is_gone and own.run >= fewest_rows)
            or (not own.met and own.run >= never_seen_in)
        ]

    def blind_spans(self, now: int) -> dict[str, list[Span]]:
        """For each monitor. One that has lost a dimension, or one value of several, goes on with the rest."""
        spans: dict[str, list[Span]] = {name: [] for name in self._monitors}
        for own in self._state.presence.values():
            for monitor in () if _is_of_one_source(own.need) else self._affected(own.need):
                is_partial = own.need.role in ("value", "derive") and own.need.field != monitor.per
                if own.need.role != "dimension" and not (is_partial and len(monitor.value) > 1):
                    spans[monitor.name] += own.blind_spans(now)
        return spans

    def alerts(self, partitions: Mapping[Any, Partition], grace: int, now: int) -> list[Alert]:
        troubles, firing, alerts = dict(self._timing(partitions, grace, now)), self._state.firing, []
        for own in sorted(self._fields(), key=lambda own: (not own.is_reported, not own.is_certain(now))):
            subject = _subject(own.need)
            if own.is_gone and (subject in firing or own.run_until - own.run_from >= self._wait(own.need)):
                troubles.setdefault(subject, self._trouble(own, now))
        for subject, trouble in (self._already_over | troubles).items():
            severity, labels, message, since, annotations = trouble
            if (first := firing.get(subject)) is None:
                notice = notices.firing(MONITOR, "no_data", severity, message, now - since, labels, now)
                firing[subject] = msgspec.structs.replace(notice, annotations=annotations)
            elif (first.severity, severity) == ("warning", "critical"):
                changes = {"id": digest(first.incident, "critical"), "severity": severity, "message": message}
                firing[subject] = msgspec.structs.replace(first, **changes)
            if firing[subject] is not first:
                alerts.append(firing[subject])
        for subject in [subject for subject in firing if subject not in troubles]:
            message = f"{subject} can be judged as usual again"
            alerts.append(notices.resolved(firing.pop(subject), message, now=now))
        self._already_over.clear()
        return alerts

    def _timing(
        self, partitions: Mapping[Any, Partition], grace: int, now: int
    ) -> Iterator[tuple[str, _Trouble]]:
        if self._tells_of_grace and grace > LONG:
            message = f"rows come so late that buckets close after {_in_words(grace)}; set `grace` to choose"
            yield "buckets", _Trouble("warning", {}, message, now)
        for number, own in partitions.items():
            if own.off_from is None or own.off_until - own.off_from < _OFF_FOR or now - own.off_until > DAY:
                continue
            subject = f"the rows of partition {number}" if len(partitions) > 1 else "the source's rows"
            if own.offset > 0:
                words = "ahead of the clock, and are judged that late; check their clock and time zone"
            elif own.slow or self._state.last_late_row >= own.off_from:
                words = f"late, and are not waited for; `grace` is {_in_words(grace)}"
            else:
                continue
            message = f"{subject} are {_in_words(own.offset)} {words}"
            yield subject, _Trouble("warning", {"partition": str(number)}, message, own.off_from)

    def _fields(self) -> list[Presence]:
        return [own for own in self._state.presence.values() if own.need != NOT_AHEAD]

    def _trouble(self, own: Presence, now: int) -> _Trouble:
        monitors = self._affected(own.need)
        names = ", ".join(monitor.name for monitor in monitors)
        is_certain = own.is_certain(now)
        subject = _subject(own.need) if own.need.monitor or own.need.field else names
        message = f"{subject} cannot be judged: {_cause(own, is_certain)}"
        annotations = monitors[0].annotations if len(monitors) == 1 else {}
        severity: Severity = "critical" if is_certain else "warning"
        return _Trouble(severity, {"monitor": names}, message, own.run_from, annotations or None)

    def _name(self, need: Need) -> str:
        return f"{self._folders.get(need.monitor, need.monitor)}/{need.role}/{need.field}"

    def _affected(self, need: Need) -> list[MonitorConfig]:
        return [self._monitors[need.monitor]] if need.monitor else list(self._monitors.values())

    def _wait(self, need: Need) -> int:
        return min(_BLIND_FOR, *(_BLIND_BUCKETS * (own.every or MINUTE) for own in self._affected(need)))


def _is_of_one_source(need: Need) -> bool:
    return need.role == "message" and bool(need.field)


def _subject(need: Need) -> str:
    if _is_of_one_source(need):
        return f"the messages of {need.field}"
    if need.role == "dimension":
        return f"the slices of {need.monitor}"
    return need.monitor or "the source's messages"


def _cause(own: Presence, is_certain: bool) -> str:
    need, rows = own.need, own.run
    match need.role:
        case "message":
            return f"none of the last {rows:,} messages could be read ({own.example})"
        case "query":
            return own.example
        case "value":
            return f"none of its last {rows:,} rows has a usable value in {need.field!r}"
        case "key" | "dimension":
            return f"none of its last {rows:,} rows has the {need.role} {need.field!r}"
    advice = "" if is_certain else "; if it is optional, test it with IS NOT NULL or coalesce"
    return f"none of the last {rows:,} rows has the field {need.field!r}, which `{need.role}` needs{advice}"


def _in_words(span: int) -> str:
    return format_duration(abs(span) // SECOND * SECOND)
