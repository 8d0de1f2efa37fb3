"""The table of series: what each is called, and the number under which its points are stored."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from stream_anomaly.engine.alert_builder import digest

# `seen` is the event time of its latest point, within some hours. A number is never used twice.
SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, seen INTEGER NOT NULL,
    words TEXT NOT NULL, name TEXT NOT NULL, monitor TEXT NOT NULL, metric TEXT NOT NULL, labels TEXT NOT NULL
)"""
_COLUMNS = "id, name, monitor, metric, labels"


class Named(NamedTuple):
    id: str
    name: str
    monitor: str
    metric: str
    labels: dict[str, str]  # a slice has its dimensions' too


def series_id(monitor: str, metric: str, labels: dict[str, str]) -> str:
    return digest(monitor, metric, sorted(labels.items()))


def add(connection: sqlite3.Connection, series: Iterable[tuple[int, Named]], seen: int) -> None:
    def row(number: int, own: Named) -> tuple[object, ...]:
        words = own.name if own.monitor in own.name else f"{own.name} {own.monitor}"
        return number, seen, words.casefold(), *own[:-1], msgspec.json.encode(own.labels)

    query = f"INSERT OR IGNORE INTO series (number, seen, words, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    connection.executemany(query, (row(*pair) for pair in series))


def next_number(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(seq) + 1, 0) FROM sqlite_sequence").fetchone()[0])


def number_of(connection: sqlite3.Connection, series: str) -> int | None:
    row = connection.execute("SELECT number FROM series WHERE id = ?", (series,)).fetchone()
    return int(row[0]) if row else None


def has_monitor(connection: sqlite3.Connection, monitor: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM series WHERE monitor = ?", (monitor,)).fetchone())


def find(connection: sqlite3.Connection, series: str) -> tuple[int, Named] | None:
    row = connection.execute(f"SELECT number, {_COLUMNS} FROM series WHERE id = ?", (series,)).fetchone()
    return (row[0], _named(*row[1:])) if row else None


def search(
    connection: sqlite3.Connection, text: str, monitor: str | None, limit: int, offset: int
) -> tuple[int, list[Named]]:
    """How many series have each of the words in their names, and a page of them."""
    words = text.casefold().split()
    found = "series WHERE coalesce(monitor = ?, 1)" + " AND instr(words, ?)" * len(words)
    (total,) = connection.execute(f"SELECT count(*) FROM {found}", (monitor, *words)).fetchone()
    query = f"SELECT {_COLUMNS} FROM {found} ORDER BY words, number LIMIT ? OFFSET ?"
    return total, [_named(*row) for row in connection.execute(query, (monitor, *words, limit, offset))]


def mark_seen(connection: sqlite3.Connection, numbers: Iterable[int], time: int) -> None:
    connection.executemany("UPDATE series SET seen = ? WHERE number = ?", ((time, own) for own in numbers))


def forget(connection: sqlite3.Connection, before: int, most: int) -> bool:
    """Those last seen before a time, and all but the latest `most`. Returns whether there were any."""
    query = """DELETE FROM series WHERE seen < ? OR number IN (
        SELECT number FROM series ORDER BY seen DESC, number LIMIT -1 OFFSET ?)"""
    return connection.execute(query, (before, most)).rowcount > 0


def _named(series: str, name: str, monitor: str, metric: str, labels: bytes) -> Named:
    return Named(series, name, monitor, metric, msgspec.json.decode(labels))
