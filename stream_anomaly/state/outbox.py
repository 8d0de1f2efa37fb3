"""The alerts on their way to each sink: a table with a row for each alert and sink, in the order of sending.

The SQL is what SQLite 3.34 has without extensions.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.state import history
from stream_anomaly.state.database import Database
from stream_anomaly_connectors.sinks.sink import EXPIRY

# state    `held` may yet be folded into a summary. `due` with a `refusal` is deferred: others go first.
# open     Whether this is a firing alert whose resolved one is still to be raised.
# step     Of the journal. A row stays until a checkpoint has passed it, so the same id is never taken twice.
# queued   When it was raised. Once delivered: when its incident ends at a repeating sink, and otherwise 0.
# summary  The summary that its incident was folded into.
SCHEMA = """
CREATE TABLE alerts (
    turn INTEGER PRIMARY KEY,
    sink TEXT NOT NULL,
    id TEXT NOT NULL,
    incident TEXT NOT NULL,
    alert BLOB NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('held', 'due', 'delivered', 'refused')),
    open INTEGER NOT NULL,
    step INTEGER NOT NULL,
    queued REAL NOT NULL,
    summary TEXT,
    refusal TEXT,
    UNIQUE (sink, id)
);
CREATE INDEX by_state ON alerts (state, sink);
CREATE INDEX by_incident ON alerts (incident);
CREATE INDEX by_summary ON alerts (summary, open) WHERE summary NOT NULL"""
# Left to itself, SQLite would search all of a sink's alerts for those of one incident.
BY_INCIDENT = "alerts INDEXED BY by_incident"
OF_INCIDENT = "incident = ? AND sink = ?"

decode = msgspec.json.Decoder(Alert).decode


class Routed(NamedTuple):
    """An alert with its routes. A resolved one needs none: it goes where the firing one went."""

    alert: Alert
    sinks: Mapping[str, str] = {}  # who takes it, and whether as `held` or `due`
    lasting: bool = False  # a resolved alert will follow
    updating: Collection[str] = ()  # the sinks that are told of an escalation or, for a notice, of that


class Backlog(NamedTuple):
    waiting: int
    since: float | None  # when the oldest of those was raised
    refused: int


class _Place(NamedTuple):
    state: str
    summary: str | None = None
    refusal: str | None = None


def add(connection: sqlite3.Connection, alerts: Iterable[Routed], step: int) -> None:
    query = """INSERT OR IGNORE INTO alerts
        (sink, id, incident, alert, open, step, queued, state, summary, refusal)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
    for routed in alerts:
        alert = routed.alert
        history.add(connection, alert, routed.lasting)
        row = alert.id, alert.incident, alert.to_json(), routed.lasting, step, time.time()
        connection.executemany(query, [(sink, *row, *place) for sink, place in _places(connection, routed)])
        if alert.status == "resolved":
            connection.execute("UPDATE alerts SET open = 0 WHERE incident = ? AND open", (alert.incident,))


def _places(connection: sqlite3.Connection, routed: Routed) -> Iterator[tuple[str, _Place]]:
    """An incident's later alerts share the place of the one before, so they never overtake it."""
    alert = routed.alert
    query = "SELECT sink, open, alert, state, summary, refusal FROM alerts WHERE incident = ? ORDER BY turn"
    latest = {sink: row for sink, *row in connection.execute(query, (alert.incident,))}
    yield from ((sink, _Place(state)) for sink, state in routed.sinks.items() if sink not in latest)
    for sink, (is_open, text, state, summary, refusal) in latest.items():
        is_news = sink in routed.updating and _is_news(alert, decode(text))
        if is_open and (alert.status == "resolved" or is_news):
            state = "held" if summary else "due" if state == "delivered" else state
            yield sink, _Place(state, summary, refusal)


def _is_news(alert: Alert, before: Alert) -> bool:
    if alert.acknowledged is not None:
        return alert.acknowledged != bool(before.acknowledged)
    return (before.severity, alert.severity) == ("warning", "critical")


def open_alerts(database: Database, monitor: str) -> list[Alert]:
    """The latest firing alert of each of the monitor's open incidents. Summaries don't count."""
    query = """SELECT alert FROM alerts WHERE open AND instr(alert, ?)
        AND incident NOT IN (SELECT summary FROM alerts WHERE summary NOT NULL) ORDER BY turn"""
    alerts = (decode(text) for (text,) in database.read(query, msgspec.json.encode(monitor)))
    own = (alert for alert in alerts if alert.monitor == monitor and alert.acknowledged is None)
    return list({alert.incident: alert for alert in own}.values())


def is_resolved(database: Database, incident: str) -> bool:
    """Whether its resolved alert has been raised since the last checkpoint."""
    return database.read("SELECT max(open) FROM alerts WHERE incident = ?", incident) == [(0,)]


def forget_delivered(connection: sqlite3.Connection, step: int) -> None:
    """Drops the incidents that a sink is wholly done with, up to a checkpoint's step."""
    query = """DELETE FROM alerts WHERE state = 'delivered' AND NOT open AND NOT EXISTS (
        SELECT * FROM alerts AS other INDEXED BY by_incident
        WHERE other.incident = alerts.incident AND other.sink = alerts.sink
        AND (other.state != 'delivered' OR other.step > ? OR other.queued > ?))"""
    connection.execute(query, (step, time.time() - EXPIRY))


BACKLOGS = """
SELECT sink, sum(state != 'refused'), min(iif(state = 'refused', NULL, queued)), sum(state = 'refused')
FROM alerts WHERE state IN ('held', 'due', 'refused') GROUP BY sink"""
LATEST_REFUSED = "SELECT sink, refusal, alert FROM alerts WHERE refusal NOT NULL ORDER BY turn DESC LIMIT ?"


def backlogs(database: Database) -> dict[str, Backlog]:
    return {sink: Backlog(*figures) for sink, *figures in database.read(BACKLOGS)}


class Row(NamedTuple):
    alert: Alert
    state: str
    open: bool
    queued: float


class Queue:
    """One sink's part of the outbox."""

    def __init__(self, database: Database, sink: str) -> None:
        self._database, self._sink = database, sink

    def due(self, most: int) -> list[Alert]:
        """The next alerts, apart from deferred ones."""
        query = """SELECT alert FROM alerts WHERE state = 'due' AND sink = ? AND refusal IS NULL
            ORDER BY turn LIMIT ?"""
        return [decode(text) for (text,) in self._database.read(query, self._sink, most)]

    def rows(self, incident: str) -> list[Row]:
        query = f"SELECT alert, state, open, queued FROM {BY_INCIDENT} WHERE {OF_INCIDENT} ORDER BY turn"
        return [Row(decode(text), *rest) for text, *rest in self._database.read(query, incident, self._sink)]

    def settle(self, alerts: Sequence[Alert], ends: Mapping[str, float] = {}) -> None:
        """Marks alerts as delivered, which lets the rest of their incidents go. `ends` is by incident."""

        def change(connection: sqlite3.Connection) -> None:
            query = f"""UPDATE {BY_INCIDENT} SET refusal = NULL, state = iif(id = ?1, 'delivered', state),
                queued = iif(id = ?1 OR state = 'delivered', ?2, queued) WHERE incident = ?3 AND sink = ?4"""
            rows = [(one.id, ends.get(one.incident, 0), one.incident, self._sink) for one in alerts]
            connection.executemany(query, rows)

        self._database.write(change)

    def set_aside(self, incident: str, cause: str, final: bool) -> None:
        """Defers all of an incident's due alerts, or marks them as refused."""
        query = f"UPDATE {BY_INCIDENT} SET state = ?, refusal = ? WHERE {OF_INCIDENT} AND state = 'due'"
        self._write(query, "refused" if final else "due", cause, incident, self._sink)

    def retry_all(self, one_offs: Collection[str]) -> None:
        """Makes deferred and refused alerts due, but no firing one whose resolution has gone ahead of it.

        The anomalies of the monitors in `one_offs` have no resolution.
        """

        def change(connection: sqlite3.Connection) -> None:
            query = "UPDATE alerts SET refusal = NULL WHERE state = 'due' AND sink = ? AND refusal NOT NULL"
            connection.execute(query, (self._sink,))
            query = f"""SELECT turn, alert, open OR EXISTS (SELECT * FROM {BY_INCIDENT}
                WHERE incident = own.incident AND sink = own.sink AND turn > own.turn AND state != 'delivered'
                ) FROM alerts AS own WHERE state = 'refused' AND sink = ?"""
            turns = [
                (turn,)
                for turn, text, unresolved in connection.execute(query, (self._sink,))
                if unresolved or (alert := decode(text)).status == "resolved" or is_one_off(alert, one_offs)
            ]
            connection.executemany("UPDATE alerts SET state = 'due', refusal = NULL WHERE turn = ?", turns)

        self._database.write(change)

    def to_repeat(self, after: float, until: float) -> Iterator[list[Row]]:
        """The delivered alerts of each incident that ends in a span. From 0 on, all open ones count too."""
        query = """SELECT alert, state, open, queued FROM alerts
            WHERE state = 'delivered' AND sink = ?1 AND summary IS NULL
            AND iif(open, ?2 = 0, queued > ?2 AND queued <= ?3) ORDER BY turn"""
        incidents = defaultdict[str, list[Row]](list)
        for text, *rest in self._database.read(query, self._sink, after, until):
            row = Row(decode(text), *rest)
            incidents[row.alert.incident].append(row)
        return (rows for rows in incidents.values() if rows[-1].open or rows[-1].alert.status == "resolved")

    def redeliver(self, ending_after: float) -> None:
        query = """UPDATE alerts SET state = 'due', queued = ?1
            WHERE state = 'delivered' AND sink = ?2 AND summary IS NULL AND queued > ?1"""
        self._write(query, ending_after, self._sink)

    def stop_repeating(self, before: float) -> None:
        query = """UPDATE alerts SET queued = 0
            WHERE state = 'delivered' AND sink = ? AND queued > 0 AND queued < ?"""
        self._write(query, self._sink, before)

    def _write(self, query: str, *values: object) -> None:
        self._database.write(lambda connection: connection.execute(query, values))


def is_one_off(alert: Alert, monitors: Collection[str]) -> bool:
    return alert.kind == "anomaly" and alert.monitor in monitors
