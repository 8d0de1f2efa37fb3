"""scores.db. Points gather in memory, and a thread of its own writes them.

All are written before a checkpoint, so after a crash the journal brings back the rest. Trouble with this
file costs charts and nothing else: it is logged, and a damaged file is replaced.
"""

import logging
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.eventtime.tick import END
from stream_anomaly.points import Ints
from stream_anomaly.state.scores import blocks, names
from stream_anomaly.state.scores.names import Named
from stream_anomaly.state.scores.points import KEPT_FOR, STORED, Resolution, StoredPoints, thinned

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 8 << 20  # bytes in memory, and in one transaction
_FILE_SHARE = 0.9  # of the budget; the rest is for SQLite's log, and for what one write adds
_BYTES_FOR_A_NAME = 2000  # of the budget, so that keys that come and go leave room for points
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SETUP = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"


class ScoreStore:
    """One thread adds to it, and any may flush or read. It does nothing until it has a budget."""

    def __init__(self, path: Path) -> None:
        self._path, self.budget = path, 0
        self._count_series: Callable[[], int] = int
        self._turn = threading.RLock()
        self._writer = ThreadPoolExecutor(1, "scores")
        self._written: Future[None] = Future()
        self._written.set_result(None)
        self._buffer, self._filled = np.empty(0, STORED), 0
        self._writing = self._buffer
        self._unwritten: dict[str, tuple[int, Named]] = {}
        self._lookups: sqlite3.Connection | None = None
        self._next_number, self._swept, self._seen = 0, -END, np.zeros(0, np.uint32)
        self.latest = -END  # the event time that ages count from
        self.generation = 0  # when it changes, the series' numbers must be asked for again
        self.trouble: str | None = None

    def configure(self, budget: int, count_series: Callable[[], int]) -> None:
        self.budget, self._count_series = int(budget), count_series
        if not budget:
            self._remove()
        with self._guarded():
            if budget:
                self._open()

    @property
    def resolution(self) -> Resolution:
        return Resolution.within(self.budget, self._count_series())

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self._files if path.exists())

    def numbers(self, series: Sequence[Named]) -> Ints | None:
        """None while the file can't be used."""
        with self._turn, self._guarded():
            connection, found = self._open(), []
            for own in series:
                known = self._unwritten.get(own.id)
                if (number := known[0] if known else names.number_of(connection, own.id)) is None:
                    number, self._next_number = self._next_number, self._next_number + 1
                    self._unwritten[own.id] = number, own
                found.append(number)
            return np.array(found, np.int64)
        return None

    @contextmanager
    def adding(self, count: int) -> Iterator[StoredPoints]:
        """Gives room for so many points, to be filled in."""
        if self._filled + count > len(self._buffer):
            self._hand_over()
        with self._turn:
            if count > len(self._buffer):
                self._buffer = np.empty(max(count, self._at_once // STORED.itemsize), STORED)
            yield self._buffer[self._filled : self._filled + count]
            self._filled += count

    def flush(self) -> None:
        self._hand_over().result()

    def roll_back(self, time: int) -> None:
        """Forgets the points after this time, and may take some of the hours before it too."""
        self.flush()
        with self._guarded(), self._connected() as connection:
            blocks.drop_after(connection, time)
            self.latest = time

    def read(self, series: str, start: int, end: int) -> tuple[Named, StoredPoints] | None:
        """Its points in a span, in time order."""
        with self._turn:  # memory first, since points move from there to the file
            unwritten, recent = self._unwritten.get(series), (self._writing, self._buffer[: self._filled])
        with self._guarded(), self._connected() as connection:
            if not (found := unwritten or names.find(connection, series)):
                return None
            parts = blocks.read(connection, found[0], start, end)
            points = np.concatenate([*parts, *(own[own["series"] == found[0]] for own in recent)])
            points = points[(points["time"] >= max(start, self.latest - KEPT_FOR)) & (points["time"] <= end)]
            points = points[np.lexsort((points["value"], points["time"]))]
            # A journal that is replayed repeats the points that were written since the checkpoint.
            is_new = np.ones(len(points), np.bool_)
            is_new[1:] = (np.diff(points["time"]) != 0) | (np.diff(points["value"]) != 0)
            return found[1], points[is_new]
        return None

    def search(self, text: str, monitor: str | None, limit: int, offset: int) -> tuple[int, list[Named]]:
        if self._unwritten:
            self._writer.submit(self._write_names).result()
        with self._guarded(), self._connected() as connection:
            return names.search(connection, text, monitor, limit, offset)
        return 0, []

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        if self._lookups:
            self._lookups.close()

    @property
    def _at_once(self) -> int:
        return min(_MOST_AT_ONCE, self.budget // 40)

    @property
    def _files(self) -> list[Path]:
        return [self._path.with_name(self._path.name + end) for end in ("", "-wal", "-shm")]

    def _open(self) -> sqlite3.Connection:
        """The connection for the look-ups of the thread that adds, which never wait for a write."""
        with self._turn:
            if not self._lookups:
                connection = sqlite3.connect(self._path, check_same_thread=False)
                connection.executescript(f"{_SETUP}; {names.SCHEMA}; {blocks.SCHEMA}")
                self._next_number = max(self._next_number, names.next_number(connection))
                self._lookups, self.latest = connection, blocks.latest(connection) or -END
            return self._lookups

    def _remove(self) -> None:
        with self._turn:
            if self._lookups:
                self._lookups.close()
            self._lookups, self.generation = None, self.generation + 1
            for path in self._files:
                path.unlink(missing_ok=True)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        self._open()
        with closing(sqlite3.connect(self._path)) as connection, connection:
            connection.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF; "
                f"PRAGMA journal_size_limit = {self._at_once}; "
                f"PRAGMA wal_autocheckpoint = {self._at_once >> 13}"  # pages of 4 KB
            )
            yield connection

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                log.warning("%s is damaged (%s); the console's charts start afresh", self._path, error)
                self._remove()
            elif not self.trouble:
                self.trouble = f"cannot use {self._path}: {error}"
                log.warning("%s; the console's charts will have a gap", self.trouble)

    def _hand_over(self) -> Future[None]:
        """Waits for the write before, so that memory holds two buffers at most."""
        while True:
            (before := self._written).result()
            with self._turn:
                if before is self._written:
                    if self._filled:
                        self._writing = self._buffer[: self._filled]
                        self._buffer, self._filled = self._buffer[:0], 0
                        self._written = self._writer.submit(self._write, self._writing)
                    return self._written

    def _write_names(self) -> None:
        with self._turn:
            unwritten, recent = dict(self._unwritten), self._buffer[: self._filled]
        with self._guarded():
            with self._connected() as connection:
                names.add(connection, unwritten.values(), int(recent["time"].max(initial=self.latest)))
            with self._turn:
                self._unwritten = {key: own for key, own in self._unwritten.items() if key not in unwritten}

    def _write(self, points: StoredPoints) -> None:
        with self._guarded(), self._connected() as connection:
            self.latest = max(self.latest, int(points["time"].max()))
            self._write_names()
            thin = partial(thinned, latest=self.latest, resolution=self.resolution)
            blocks.add(connection, points := thin(points))
            connection.commit()
            blocks.compact(connection, self.latest, thin, self._at_once)
            self._sweep_names(connection, points)
            self._shrink(connection)
            self.trouble = None
        self._writing = np.empty(0, STORED)

    def _sweep_names(self, connection: sqlite3.Connection, points: StoredPoints) -> None:
        series = points["series"]
        self._seen = np.union1d(self._seen, series[np.diff(series, prepend=-1) != 0])
        if self.latest >= self._swept + 6 * HOUR:
            names.mark_seen(connection, self._seen.tolist(), self.latest)
            self._swept, self._seen = self.latest, self._seen[:0]
            most = max(self.budget // _BYTES_FOR_A_NAME, self._count_series())
            if names.forget(connection, self.latest - KEPT_FOR - DAY, most):
                connection.commit()
                self.generation += 1

    def _shrink(self, connection: sqlite3.Connection) -> None:
        """To the budget, and to half the room on a disk that is filling up, which the state needs more."""

        def figure(name: str) -> int:
            return int(connection.execute(f"PRAGMA {name}").fetchone()[0])

        room = (shutil.disk_usage(self._path).free + self.size) // 2
        most = int(_FILE_SHARE * min(self.budget, room)) // figure("page_size")
        while figure("page_count") - figure("freelist_count") > most and blocks.drop_oldest(connection):
            connection.commit()
        if figure("page_count") - figure("freelist_count") > most:  # the names alone are too much
            self._swept = -END
        if (excess := figure("page_count") - most) > 0:
            connection.executescript(f"PRAGMA incremental_vacuum({excess})")
        connection.commit()
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
