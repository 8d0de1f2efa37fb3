"""The table of points. A row is a block: the points of 16 series over some span of time.

Each write adds a small block for those series. Small blocks are merged, and later thinned as they age. So
a write only appends, and a chart reads a few hundred rows however many series there are.
"""

import sqlite3
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from stream_anomaly.engine.arrivals import bounds_of
from stream_anomaly.state.scores.points import AGED_EVERY, KEPT_FOR, RECENT, STORED, StoredPoints

SCHEMA = """
CREATE TABLE IF NOT EXISTS blocks (
    shard INTEGER NOT NULL, tier INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    points BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS blocks_by_shard ON blocks (shard, last, tier, first);
CREATE INDEX IF NOT EXISTS blocks_by_tier ON blocks (tier, last, shard)"""

_SHARD = 16  # series
_SMALL, _MERGED, _OLD = range(3)
_MOST_SMALL, _SMALL_POINTS = 32, 1024

Thin = Callable[[StoredPoints], StoredPoints]


def add(
    connection: sqlite3.Connection, points: StoredPoints, old_until: int, least_tier: int = _SMALL
) -> None:
    """The points are in order of series."""
    if not len(points):
        return
    shard, time = points["series"] // _SHARD, points["time"]
    bounds = bounds_of(shard[1:] != shard[:-1])
    starts, data = bounds[:-1], points.view(np.uint8).reshape(len(points), -1)
    lasts = np.maximum.reduceat(time, starts)
    tiers = np.where(np.diff(bounds) > _SMALL_POINTS, np.where(lasts < old_until, _OLD, _MERGED), _SMALL)
    columns = shard[starts], tiers.clip(least_tier), np.minimum.reduceat(time, starts), lasts
    contents = (data[start:end].data for start, end in pairwise(bounds.tolist()))
    rows = zip(*(column.tolist() for column in columns), contents, strict=True)
    connection.executemany("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)", rows)


def read(connection: sqlite3.Connection, series: int, start: int, end: int) -> list[StoredPoints]:
    """Also some points outside the span."""
    query = "SELECT points FROM blocks WHERE shard = ? AND last >= ? AND first <= ?"
    found = (_joined([row]) for row in connection.execute(query, (series // _SHARD, start, end)))
    return [points[points["series"] == series] for points in found]


def latest(connection: sqlite3.Connection) -> int | None:
    query = "SELECT max(last) FROM blocks WHERE tier = ?"
    ends = (connection.execute(query, (tier,)).fetchone()[0] for tier in (_SMALL, _MERGED, _OLD))
    return max((end for end in ends if end is not None), default=None)


def compact(connection: sqlite3.Connection, now: int, thin: Thin, most_bytes: int) -> None:
    """Commits whenever it has rewritten `most_bytes`, so that no reader waits long."""
    connection.execute("DELETE FROM blocks WHERE tier IN (0, 1, 2) AND last < ?", (now - KEPT_FOR,))
    aged = f"SELECT DISTINCT shard FROM blocks WHERE tier IN (0, 1) AND last < {now - RECENT - AGED_EVERY}"
    crowded = f"SELECT shard FROM blocks WHERE tier = 0 GROUP BY shard HAVING count(*) >= {_MOST_SMALL}"
    steps = (aged, f"tier < 2 AND last < {now - RECENT}", _OLD), (crowded, "tier = 0", _MERGED)
    for shards, which, tier in steps:
        own, parts, size = f"blocks INDEXED BY blocks_by_shard WHERE shard = ? AND {which}", [], 0
        for shard in (due := sorted(connection.execute(shards))):
            parts += (rows := connection.execute(f"SELECT points FROM {own} ORDER BY last", shard).fetchall())
            connection.execute(f"DELETE FROM {own}", shard)
            size += sum(len(data) for (data,) in rows)
            if size > most_bytes or shard == due[-1]:
                add(connection, thin(_joined(parts)), now - RECENT, tier)
                connection.commit()
                parts, size = [], 0


def drop_oldest(connection: sqlite3.Connection) -> bool:
    """A fiftieth of the blocks. Returns whether there were any."""
    query = """DELETE FROM blocks WHERE rowid IN (
        SELECT rowid FROM blocks ORDER BY last LIMIT 1 + (SELECT count(*) FROM blocks) / 50)"""
    return connection.execute(query).rowcount > 0


def drop_after(connection: sqlite3.Connection, time: int) -> None:
    connection.execute("DELETE FROM blocks WHERE tier IN (0, 1, 2) AND last > ?", (time,))


def _joined(rows: Iterable[tuple[bytes]]) -> StoredPoints:
    return np.frombuffer(bytearray().join(data for (data,) in rows), STORED)
