"""The state's folder of scores. Points gather in memory, and a thread of its own writes them.

All are written before a checkpoint, so after a crash the journal brings back the rest. Trouble here
costs charts and nothing else: it is logged, and damaged files are replaced.

series.db has a write-ahead log, so that looking up a new series waits for no write. points.db has none,
since a log would write each point twice.
"""

import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.eventtime.tick import END
from stream_anomaly.points import Ints
from stream_anomaly.state.scores import blocks, names
from stream_anomaly.state.scores.names import Named
from stream_anomaly.state.scores.points import KEPT_FOR, RECENT, STORED, Resolution, StoredPoints, thinned

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 8 << 20  # bytes in memory, and in one transaction
_FILE_SHARE = 0.9  # of the budget; the rest is for SQLite's journals, and for what one write adds
_BYTES_FOR_A_NAME = 2000  # of the budget, so that keys that come and go leave room for points
_BUSY_TIMEOUT = 60  # seconds
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NAMES, _POINTS = "series.db", "points.db"


class ScoreStore:
    """Any thread may use it. It does nothing until it has a budget."""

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
        self._next_number, self._swept, self._seen = 0, -END, set[int]()
        self.latest = -END  # the event time that ages count from
        self.generation = 0  # when it changes, the series' numbers must be asked for again
        self.trouble: str | None = None

    def configure(self, budget: int, count_series: Callable[[], int]) -> None:
        self.flush()
        self.budget, self._count_series = int(budget), count_series
        with self._guarded():
            if budget:
                self._open()
            else:
                self._remove()

    @property
    def resolution(self) -> Resolution:
        return Resolution.within(self.budget, self._count_series())

    @property
    def size(self) -> int:
        return _size_of(self._path)

    def numbers(self, series: Sequence[Named]) -> Ints | None:
        """None while nothing can be stored."""
        if not self.budget:
            return None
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
        while True:
            with self._turn:
                if not self._filled and count > len(self._buffer):
                    self._buffer = np.empty(max(count, self._at_once // STORED.itemsize), STORED)
                if self._filled + count <= len(self._buffer):
                    yield self._buffer[self._filled : self._filled + count]
                    self._filled += count
                    return
            self._hand_over()

    def flush(self) -> None:
        self._hand_over().result()

    def roll_back(self, until: int) -> None:
        """Forgets the points after this time, and may take some of the hours before it too."""
        self.flush()
        with self._guarded(), self._connected(_POINTS) as connection:
            blocks.drop_after(connection, until)
            self.latest = until

    def read(self, series: str, start: int, end: int) -> tuple[Named, StoredPoints] | None:
        """Its points in a span, in time order."""
        with self._turn:  # memory first, since points move from there to the file
            unwritten, recent = self._unwritten.get(series), (self._writing, self._buffer[: self._filled])
        with self._guarded():
            with self._connected(_NAMES) as connection:
                if not (found := unwritten or names.find(connection, series)):
                    return None
            with self._connected(_POINTS) as connection:
                parts = blocks.read(connection, found[0], start, end)
            points = np.concatenate([*parts, *(own[own["series"] == found[0]] for own in recent)])
            points = points[(points["time"] >= max(start, self.latest - KEPT_FOR)) & (points["time"] <= end)]
            points = points[np.lexsort((points["anomaly"] == 0, points["value"], points["time"]))]
            # A replayed journal repeats the points since the checkpoint, and an alert those of its slices.
            is_new = np.ones(len(points), np.bool_)
            is_new[1:] = (np.diff(points["time"]) != 0) | (np.diff(points["value"]) != 0)
            return found[1], points[is_new]
        return None

    def search(self, text: str, monitor: str | None, limit: int, offset: int) -> tuple[int, list[Named]]:
        if self._unwritten:
            self._writer.submit(self._write_names).result()
        with self._guarded(), self._connected(_NAMES) as connection:
            return names.search(connection, text, monitor, limit, offset)
        return 0, []

    def knows(self, monitor: str) -> bool:
        with self._guarded(), self._connected(_NAMES) as connection:
            return names.has_monitor(connection, monitor)
        return False

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        if self._lookups:
            self._lookups.close()

    @property
    def _at_once(self) -> int:
        return min(_MOST_AT_ONCE, self.budget // 40)

    def _open(self) -> sqlite3.Connection:
        """The connection for look-ups."""
        with self._turn:
            if not self._lookups:
                self._path.mkdir(exist_ok=True)
                if not (self._path / _NAMES).exists():  # or new series would take over the points' numbers
                    (self._path / _POINTS).unlink(missing_ok=True)
                with closing(sqlite3.connect(self._path / _POINTS)) as points:
                    points.executescript(f"PRAGMA page_size = 8192; PRAGMA auto_vacuum = 2; {blocks.SCHEMA}")
                    self.latest = blocks.latest(points) or -END
                connection = sqlite3.connect(self._path / _NAMES, check_same_thread=False)
                connection.executescript(f"PRAGMA auto_vacuum = 1; PRAGMA journal_mode = WAL; {names.SCHEMA}")
                self._next_number = max(self._next_number, names.next_number(connection))
                self._lookups = connection
            return self._lookups

    def _remove(self) -> None:
        with self._turn:
            if self._lookups:
                self._lookups.close()
            self._lookups, self.generation = None, self.generation + 1
            shutil.rmtree(self._path, ignore_errors=True)

    @contextmanager
    def _connected(self, file: str) -> Iterator[sqlite3.Connection]:
        self._open()
        with closing(sqlite3.connect(self._path / file, _BUSY_TIMEOUT)) as connection, connection:
            connection.executescript("PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 0")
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
            with self._connected(_NAMES) as connection:
                names.add(connection, unwritten.values(), int(recent["time"].max(initial=self.latest)))
            with self._turn:
                self._unwritten = {key: own for key, own in self._unwritten.items() if key not in unwritten}

    def _write(self, points: StoredPoints) -> None:
        if not self.budget:
            return
        with self._guarded(), self._connected(_POINTS) as connection:
            self.latest = max(self.latest, int(points["time"].max()))
            self._write_names()
            old_until = max(self.latest, time.time_ns()) - RECENT  # so a long backlog is thinned at once
            thin = partial(
                thinned, oldest=self.latest - KEPT_FOR, old_until=old_until, widths=self.resolution
            )
            blocks.add(connection, points := thin(points), old_until)
            connection.commit()
            blocks.compact(connection, self.latest, thin, self._at_once)
            self._sweep_names(points)
            self._shrink(connection)
            self.trouble = None
        self._writing = np.empty(0, STORED)

    def _sweep_names(self, points: StoredPoints) -> None:
        series = points["series"]
        self._seen.update(series[:1].tolist(), series[1:][series[1:] != series[:-1]].tolist())
        if self.latest >= self._swept + 6 * HOUR:
            with self._connected(_NAMES) as connection:
                names.mark_seen(connection, self._seen, self.latest)
                most = max(self.budget // _BYTES_FOR_A_NAME, self._count_series())
                have_gone = names.forget(connection, self.latest - KEPT_FOR - DAY, most)
                connection.commit()
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._swept, self._seen, self.generation = self.latest, set(), self.generation + have_gone

    def _shrink(self, connection: sqlite3.Connection) -> None:
        """To the budget, and to half the room on a disk that is filling up, which the state needs more."""

        def figure(name: str) -> int:
            return int(connection.execute(f"PRAGMA {name}").fetchone()[0])

        connection.commit()
        size, page = self.size, figure("page_size")
        room = min(self.budget, (shutil.disk_usage(self._path).free + size) // 2)
        others = size - page * figure("page_count")
        most = (int(_FILE_SHARE * room) - others) // page
        while figure("page_count") - figure("freelist_count") > most and blocks.drop_oldest(connection):
            connection.commit()
        if (excess := figure("page_count") - most) > 0:
            connection.executescript(f"PRAGMA incremental_vacuum({excess})")
        if others > room // 4:  # keys come and go so fast that their names can't wait for the next sweep
            self._swept = -END


def _size_of(folder: Path) -> int:
    size = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):  # a journal comes and goes
            size += path.stat().st_size
    return size
