"""Folds a storm of alerts into one summary, for the sinks that people read.

A summary is an incident like any other. It turns critical when an incident in it does, and resolves when the
last of them has.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.alerting import notices
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.state import outbox
from stream_anomaly.state.database import Database
from stream_anomaly.state.outbox import BY_INCIDENT, OF_INCIDENT

_WINDOW = 60  # seconds, in which a monitor may send a few alerts of its own and one summary
_GROUP_WAIT = 2  # seconds, so that a summary has the whole of a storm that came in several batches
_EXAMPLES = 5
_HELD = f"{OF_INCIDENT} AND state = 'held'"


class _Group(msgspec.Struct):
    """One monitor's firing alerts that are held."""

    since: float
    alerts: dict[str, Alert]  # the latest of each incident
    last_turn: int = 0


class Grouping:
    def __init__(self, database: Database, sink: str, most: int) -> None:
        self._database, self._sink, self._most = database, sink, most
        self._groups: dict[str, _Group] = {}
        self._sent_singly = defaultdict[str, list[float]](list)  # when, by monitor
        self._last_summary: dict[str, float] = {}

    def release(self, flush: bool) -> None:
        """Makes held alerts due, folds them, or leaves them for later. With `flush` none is left."""
        now, storms, single, folded = time.time(), [], list[Alert](), self._read_held()
        for monitor, group in list(self._groups.items()):
            sent = [when for when in self._sent_singly[monitor] if when > now - _WINDOW]
            self._sent_singly[monitor] = sent
            if not self._most or len(sent) + len(group.alerts) <= self._most:
                sent += [now] * len(group.alerts)
                single += group.alerts.values()
            elif flush or now > max(group.since + _GROUP_WAIT, self._last_summary.get(monitor, 0) + _WINDOW):
                self._last_summary[monitor] = now
                if len(group.alerts) > 1:
                    storms.append(list(group.alerts.values()))
                else:
                    single += group.alerts.values()
            else:
                continue
            del self._groups[monitor]

        def change(connection: sqlite3.Connection) -> None:
            query = f"UPDATE {BY_INCIDENT} SET state = 'due' WHERE {_HELD}"
            connection.executemany(query, [(alert.incident, self._sink) for alert in single])
            for storm in storms:
                self._fold(connection, storm)
            self._update_summaries(connection, chain(folded, *storms))

        if single or storms or folded:
            self._database.write(change)

    def _read_held(self) -> list[Alert]:
        """Adds the newly held alerts to their groups. Returns those whose incidents are already folded."""
        # The outbox may use a turn again, but none below that of an alert that is still held.
        known, folded = max((group.last_turn for group in self._groups.values()), default=0), []
        query = """SELECT turn, queued, summary, alert FROM alerts
            WHERE state = 'held' AND sink = ? AND turn > ? ORDER BY turn"""
        for turn, queued, summary, text in self._database.read(query, self._sink, known):
            alert = outbox.decode(text)
            if summary:
                folded.append(alert)
                continue
            if alert.status == "firing":
                self._groups.setdefault(alert.monitor, _Group(queued, {})).alerts[alert.incident] = alert
            if group := self._groups.get(alert.monitor):
                group.last_turn = turn
        return folded

    def _fold(self, connection: sqlite3.Connection, storm: list[Alert]) -> None:
        summary = _summary(storm, self._sink)
        query = f"UPDATE {BY_INCIDENT} SET summary = ? WHERE {OF_INCIDENT}"
        connection.executemany(query, [(summary.incident, alert.incident, self._sink) for alert in storm])
        # Only alerts that have no resolution are both closed and alone in their incidents.
        query = "SELECT max(open) OR count(*) > ? FROM alerts WHERE summary = ? AND sink = ?"
        (lasting,) = connection.execute(query, (len(storm), summary.incident, self._sink)).fetchone()
        outbox.add(connection, [outbox.Routed(summary, {self._sink: "due"}, lasting)], 0)

    def _update_summaries(self, connection: sqlite3.Connection, folded: Iterable[Alert]) -> None:
        """Settles the held alerts of folded incidents, and escalates or resolves their summaries."""
        critical, resolved = dict[str, Alert](), dict[str, Alert]()
        for key in [(alert.incident, self._sink) for alert in folded]:
            query = f"SELECT summary, alert FROM {BY_INCIDENT} WHERE {_HELD}"
            for summary, text in connection.execute(query, key).fetchall():
                if (alert := outbox.decode(text)).status == "resolved":
                    resolved[summary] = alert
                elif alert.severity == "critical":
                    critical.setdefault(summary, alert)
            connection.execute(f"UPDATE {BY_INCIDENT} SET state = 'delivered', queued = 0 WHERE {_HELD}", key)
        for summary, alert in critical.items():
            if (first := self._open_alert(connection, summary)) and first.severity == "warning":
                routed = outbox.Routed(_escalated(first, alert), lasting=True, updating=[self._sink])
                outbox.add(connection, [routed], 0)
        query = "SELECT 1 FROM alerts WHERE summary = ? AND open = 1 AND sink = ?"
        for summary, last in resolved.items():
            first = self._open_alert(connection, summary)
            if first and not connection.execute(query, (summary, self._sink)).fetchone():
                message = f"the incidents of {first.monitor} in the summary of {first.time} are all over"
                ending = notices.resolved(first, message, last.reason, last.time, last.ended)
                outbox.add(connection, [outbox.Routed(ending)], 0)

    def _open_alert(self, connection: sqlite3.Connection, summary: str) -> Alert | None:
        query = f"SELECT alert FROM {BY_INCIDENT} WHERE {OF_INCIDENT} AND open ORDER BY turn DESC"
        row = connection.execute(query, (summary, self._sink)).fetchone()
        return outbox.decode(row[0]) if row else None


def _escalated(summary: Alert, critical: Alert) -> Alert:
    message = f"an incident in the summary of {summary.time} has turned critical: {critical.message}"
    own = digest(summary.incident, "critical")
    again = False if summary.acknowledged else None  # then it is the notice that pages again
    return msgspec.structs.replace(summary, id=own, severity="critical", message=message, acknowledged=again)


def _summary(storm: Sequence[Alert], sink: str) -> Alert:
    worst = sorted(storm, key=lambda alert: (alert.severity != "critical", -(alert.score or 0)))
    incident = digest("summary", sink, [alert.incident for alert in storm])
    examples = "".join(f"\n{alert.message}" for alert in worst[:_EXAMPLES])
    return msgspec.structs.replace(
        worst[0],
        id=digest(incident, "firing"),
        incident=incident,
        time=storm[-1].time,
        started=storm[0].started,
        labels={},
        message=f"{len(storm):,} alerts of {storm[0].monitor} fired together. The worst:{examples}",
        contributions=None,
        row=None,
    )
