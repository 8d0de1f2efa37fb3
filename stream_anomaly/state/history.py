"""The alerts of the last two weeks, and when each sink took them. The outbox forgets what is delivered.

The tables are in the outbox's file, so they change in the same transactions.
"""

import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.state.database import Database

KEPT_FOR = 14 * 86400  # seconds
_MOST_ALERTS = 50_000  # apart from those of open incidents

# An outbox of format 1 knows that an alert was delivered, but not when: its receipt has the time 0.
SCHEMA = """
CREATE TABLE IF NOT EXISTS history (
    turn INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    incident TEXT NOT NULL,
    monitor TEXT NOT NULL,
    alert BLOB NOT NULL,
    open INTEGER NOT NULL,
    raised REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS history_by_incident ON history (incident);
CREATE INDEX IF NOT EXISTS history_by_age ON history (open, raised);
CREATE TABLE IF NOT EXISTS receipts (
    id TEXT NOT NULL, sink TEXT NOT NULL, at INTEGER NOT NULL, summary TEXT, PRIMARY KEY (id, sink)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS receipts_by_summary ON receipts (summary) WHERE summary NOT NULL;
INSERT OR IGNORE INTO receipts SELECT id, sink, 0, summary FROM alerts WHERE state = 'delivered' AND open;
CREATE TRIGGER IF NOT EXISTS receipt AFTER UPDATE OF state ON alerts
WHEN new.state = 'delivered' AND old.state != 'delivered' BEGIN
    INSERT OR IGNORE INTO receipts VALUES (new.id, new.sink, strftime('%s', 'now'), new.summary);
END;
CREATE TRIGGER IF NOT EXISTS no_receipts AFTER DELETE ON history BEGIN
    DELETE FROM receipts WHERE id = old.id;
END"""
IS_COMPLETE = "SELECT 1 FROM sqlite_master WHERE name = 'no_receipts'"  # the last to be made

_NO_SUMMARY = "NOT EXISTS (SELECT * FROM receipts WHERE summary = history.incident AND summary NOT NULL)"

_decode = msgspec.json.Decoder(Alert).decode


class Incident(NamedTuple):
    alerts: list[Alert]  # in the order in which they were raised
    open: bool


class Receipt(NamedTuple):
    sink: str
    state: str  # delivered, or as in the outbox
    at: int | None  # when it was delivered, in seconds
    summary: str | None  # the incident of the summary that stood for it
    refusal: str | None


def add(connection: sqlite3.Connection, alert: Alert, lasting: bool) -> None:
    query = "INSERT OR IGNORE INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?)"
    connection.execute(
        query, (alert.id, alert.incident, alert.monitor, alert.to_json(), lasting, time.time())
    )
    if alert.status == "resolved":
        connection.execute("UPDATE history SET open = 0 WHERE incident = ?", (alert.incident,))


def forget_old(connection: sqlite3.Connection) -> None:
    """An incident goes as a whole, by its last alert."""
    query = "SELECT raised FROM history WHERE open = 0 ORDER BY raised DESC LIMIT 1 OFFSET ?"
    (excess,) = connection.execute(query, (_MOST_ALERTS,)).fetchone() or (0,)
    query = """DELETE FROM history WHERE open = 0 AND raised <= ?1 AND NOT EXISTS (
        SELECT * FROM history AS later WHERE later.incident = history.incident AND later.raised > ?1)"""
    connection.execute(query, (max(time.time() - KEPT_FOR, excess),))


def find(database: Database, incident: str) -> Incident | None:
    with database.snapshot() as connection:
        return one(connection, incident)


def open_incidents(connection: sqlite3.Connection) -> list[Incident]:
    alerts: dict[str, list[Alert]] = {}
    query = f"""SELECT alert FROM history
        WHERE incident IN (SELECT incident FROM history WHERE open = 1 AND {_NO_SUMMARY}) ORDER BY turn"""
    for (text,) in connection.execute(query):
        alerts.setdefault((alert := _decode(text)).incident, []).append(alert)
    return [Incident(own, True) for own in alerts.values()]


def past_incidents(connection: sqlite3.Connection) -> Iterator[Incident]:
    """The latest to end comes first."""
    query = f"""SELECT incident FROM history WHERE NOT open AND {_NO_SUMMARY} AND NOT EXISTS (
        SELECT * FROM history AS other WHERE incident = history.incident AND (turn > history.turn OR open)
        ) ORDER BY turn DESC"""
    return _each(connection, query)


def of_key(connection: sqlite3.Connection, monitor: str, labels: dict[str, str]) -> Iterator[Incident]:
    pairs = [msgspec.json.encode({name: text})[1:-1] for name, text in labels.items()]
    has_pairs = "AND instr(alert, ?) " * len(pairs)
    query = f"""SELECT incident FROM history NOT INDEXED WHERE monitor = ? {has_pairs}
        AND {_NO_SUMMARY} GROUP BY incident ORDER BY max(turn) DESC"""
    return (own for own in _each(connection, query, monitor, *pairs) if own.alerts[0].labels == labels)


def in_summary(connection: sqlite3.Connection, summary: str) -> Iterator[Incident]:
    query = "SELECT DISTINCT incident FROM receipts JOIN history USING (id) WHERE summary = ?"
    return _each(connection, query, summary)


def receipts(connection: sqlite3.Connection, alert: Alert) -> list[Receipt]:
    """Of each sink that the alert was routed to. One in a summary has arrived when the summary has."""
    query = """SELECT sink, state, NULL, summary, refusal FROM alerts INDEXED BY by_incident
        WHERE incident = ? AND id = ? AND state != 'delivered'"""
    found = {row[0]: Receipt(*row) for row in connection.execute(query, (alert.incident, alert.id))}
    query = "SELECT sink, 'delivered', at, summary, NULL FROM receipts WHERE id = ?"
    found |= {row[0]: Receipt(*row) for row in connection.execute(query, (alert.id,))}
    for own in list(found.values()):
        if own.summary and (summary := one(connection, own.summary)):
            for sent in receipts(connection, summary.alerts[0]):
                found[own.sink] = sent._replace(summary=own.summary, at=sent.at and max(sent.at, own.at or 0))
    return sorted(found.values())


def one(connection: sqlite3.Connection, incident: str) -> Incident | None:
    query = "SELECT alert, open FROM history WHERE incident = ? ORDER BY turn"
    rows = connection.execute(query, (incident,)).fetchall()
    return Incident([_decode(text) for text, _ in rows], bool(rows[-1][1])) if rows else None


def _each(connection: sqlite3.Connection, query: str, *values: object) -> Iterator[Incident]:
    return filter(None, (one(connection, incident) for (incident,) in connection.execute(query, values)))
