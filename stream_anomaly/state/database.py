"""One SQLite file of the state folder, whose writes are atomic, durable, and wait out a full disk."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from stream_anomaly.errors import InputError
from stream_anomaly.saved import FORMAT, refuse_newer

log = logging.getLogger(__name__)
T = TypeVar("T")

# On macOS, a plain fsync leaves the data in the drive's cache.
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
DISK_TROUBLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)


def damaged(path: Path, cause: object) -> InputError:
    advice = "restore the folder from a backup, or move it away to learn afresh"
    return InputError(f"{path} is damaged ({cause}) and was left untouched; {advice}")


def create(path: Path, schema: str, page_bytes: int = 4096) -> None:
    """Under another name first, so that a file without its tables is always a damaged one."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript(f"PRAGMA page_size = {page_bytes}; {_DURABLE}")
        connection.executescript(f"PRAGMA journal_mode = WAL; {schema}; PRAGMA user_version = {FORMAT}")
    draft.rename(path)


def look_into(path: Path) -> sqlite3.Connection:
    """A connection that can't write, to a file that is sound and of a released format."""
    # At rest, `immutable` keeps SQLite from adding files.
    at_rest = not path.with_name(f"{path.name}-wal").exists()
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable={at_rest:d}", uri=True)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        refuse_newer(found, path)
        if not found or connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its content is not sound")
    except (InputError, sqlite3.DatabaseError):
        connection.close()
        raise
    return connection


class Database:
    """Threads take turns at its one connection."""

    def __init__(self, path: Path, stopping: threading.Event) -> None:
        self._path, self._stopping = path, stopping
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.executescript(
            f"{_DURABLE}; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 67108864"
        )
        self._turn = threading.Lock()
        self.trouble: str | None = None

    def read(self, query: str, *values: object) -> list[Any]:
        with self._turn:
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A connection of its own, for long reads that must keep no write waiting."""
        with closing(sqlite3.connect(f"{self._path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("BEGIN")
            yield connection

    def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction. While the disk is full it is tried again, unless we are stopping."""
        while True:
            try:
                with self._turn, self._connection:
                    changes = self._connection.total_changes
                    outcome = change(self._connection)
                    wrote = self._connection.total_changes > changes
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in DISK_TROUBLE:
                    raise
                trouble = f"cannot write {self._path}: {error}"
                if not self.trouble:
                    log.error("%s; waiting for free space", trouble)
                self.trouble = trouble
                if self._stopping.wait(1):
                    raise InputError(f"{trouble}; what was saved before is intact") from None
            else:
                if self.trouble and wrote:
                    log.info("%s can be written again", self._path)
                    self.trouble = None
                return outcome

    def close(self) -> None:
        with self._turn:
            self._connection.close()
