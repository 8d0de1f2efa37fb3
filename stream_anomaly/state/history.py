"""The alerts of the last two weeks, and when each sink took them. The outbox forgets what is delivered.

The tables are in the outbox's file, so they change in the same transactions.
"""

import sqlite3
import time
from typing import NamedTuple

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.state.database import Database

KEPT_FOR = 14 * 86400  # seconds
_MOST_ALERTS = 50_000  # apart from those of open incidents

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
CREATE TRIGGER IF NOT EXISTS receipt AFTER UPDATE OF state ON alerts
WHEN new.state = 'delivered' AND old.state != 'delivered' BEGIN
    INSERT OR IGNORE INTO receipts VALUES (new.id, new.sink, strftime('%s', 'now'), new.summary);
END;
CREATE TRIGGER IF NOT EXISTS no_receipts AFTER DELETE ON history BEGIN
    DELETE FROM receipts WHERE id = old.id;
END"""

_decode = msgspec.json.Decoder(Alert).decode


class Incident(NamedTuple):
    alerts: list[Alert]  # in the order in which they were raised
    open: bool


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
    rows = database.read("SELECT alert, open FROM history WHERE incident = ? ORDER BY turn", incident)
    return Incident([_decode(text) for text, _ in rows], bool(rows[-1][1])) if rows else None
