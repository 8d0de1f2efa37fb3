"""The state folder. state.db has the last checkpoint; outbox.db has the alerts, and a journal of all since.

They are two files so that writing a large checkpoint never keeps an alert waiting.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from crc32c import crc32c

from stream_anomaly.errors import InputError
from stream_anomaly.points import Saved
from stream_anomaly.saved import FORMAT, Stored
from stream_anomaly.state import checkpoints, history, outbox
from stream_anomaly.state.database import DISK_TROUBLE, Database, create, damaged, look_into
from stream_anomaly.state.scores.store import ScoreStore

_LARGEST_PAGE = 65536  # bytes; SQLite takes a system call or two for each page of a large array
_JOURNAL = "CREATE TABLE journal (step INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL)"


class StateFolder:
    """Opening it takes the lock and checks everything, before anything is written."""

    def __init__(self, path: Path, stopping: threading.Event, spark: bool = False) -> None:
        self.path = path
        self._lock, self.scores = _locked(path), ScoreStore(path / "scores")
        state, alerts = path / "state.db", path / "outbox.db"
        try:
            with reading(path) as (arrays, self.checkpoint_step, self.step):
                if arrays and ("spark" in arrays) != spark:
                    whose = f"a run {'without' if spark else 'with'} --engine spark"
                    raise InputError(f"{path} has the state of {whose}; name another folder")
            if not alerts.exists():
                create(alerts, f"{_JOURNAL}; {outbox.SCHEMA}")
            if not state.exists():
                create(state, checkpoints.SCHEMA, page_bytes=_LARGEST_PAGE)
            self._checkpoints, self.outbox = Database(state, stopping), Database(alerts, stopping)
            if not self.outbox.read(history.IS_COMPLETE):
                self.outbox.write(lambda connection: connection.executescript(history.SCHEMA))
        except (InputError, OSError, sqlite3.Error) as error:
            os.close(self._lock)
            raise (
                error if isinstance(error, InputError) else InputError(f"cannot write in {path}: {error}")
            ) from None

    @property
    def trouble(self) -> str | None:
        return self.outbox.trouble or self._checkpoints.trouble

    @property
    def arrays(self) -> Stored:
        """The checkpoint's. They can be read until the next one."""
        return checkpoints.arrays_in(self._checkpoints.read)

    def journal(self) -> Iterator[bytes]:
        """The entries since the checkpoint, which are of its format."""
        for step in range(self.checkpoint_step + 1, self.step + 1):
            yield self.outbox.read("SELECT data FROM journal WHERE step = ?", step)[0][0]

    def record(self, entry: bytes, alerts: list[outbox.Routed]) -> None:
        """Commits a journal entry and the alerts that came of it: both or neither."""

        def change(connection: sqlite3.Connection) -> None:
            connection.execute("INSERT INTO journal VALUES (?, ?, ?)", (self.step + 1, crc32c(entry), entry))
            outbox.add(connection, alerts, self.step + 1)

        self.outbox.write(change)
        self.step += 1

    def checkpoint(self, saved: Saved, step: int) -> None:
        """Commits the state as it was after a step, then drops what that makes needless."""

        def prune(connection: sqlite3.Connection) -> None:
            # The step's own entry stays, to show that the two files belong together.
            connection.execute("DELETE FROM journal WHERE step < ?", (step,))
            outbox.forget_delivered(connection, step)
            history.forget_old(connection)
            connection.execute(f"PRAGMA user_version = {FORMAT}")

        self.scores.flush()  # the journal will no longer bring them back
        checkpoints.write(self._checkpoints, saved, step)
        self.checkpoint_step = step
        self.outbox.write(prune)

    def close(self) -> None:
        self.scores.close()
        self._checkpoints.close()
        self.outbox.close()
        os.close(self._lock)


class Content(NamedTuple):
    arrays: Stored
    checkpoint_step: int
    step: int  # the journal's last


@contextmanager
def reading(folder: Path) -> Iterator[Content]:
    """Verifies both files, and writes to neither."""
    arrays: Stored = {}
    checkpoint_step, steps = 0, set()
    with ExitStack() as stack:
        try:
            if (path := folder / "state.db").exists():
                state = stack.enter_context(closing(look_into(path)))
                state.execute("BEGIN")  # one checkpoint, though a running service may write the next
                (checkpoint_step,) = state.execute("SELECT step FROM checkpoint").fetchone()
                _verify(state, checkpoints.table_in(read := partial(_read, state)))
                arrays = checkpoints.arrays_in(read)
            if (path := folder / "outbox.db").exists():
                with closing(look_into(path)) as connection:
                    steps = _verify(connection, "journal")
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in DISK_TROUBLE:
                advice = "is the disk full, or the folder another user's?"
                raise InputError(f"cannot open {path}: {error}; {advice}") from None
            raise damaged(path, error) from None
        step = max(steps, default=0)
        if step < checkpoint_step or not steps >= set(range(checkpoint_step + 1, step)):
            raise damaged(folder, "state.db or outbox.db is missing, or older than the other")
        yield Content(arrays, checkpoint_step, step)


def _read(connection: sqlite3.Connection, query: str, *values: object) -> list[Any]:
    return connection.execute(query, values).fetchall()


def _verify(connection: sqlite3.Connection, table: str) -> set[int]:
    """Returns the rows' ids."""
    rows = set()
    for row, checksum, data in connection.execute(f"SELECT rowid, checksum, data FROM {table}"):
        if not isinstance(data, bytes) or crc32c(data) != checksum:
            raise sqlite3.DatabaseError("a checksum is wrong")
        rows.add(row)
    return rows


def _locked(path: Path) -> int:
    """The lock is on the folder itself, and ends with the process however that ends."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot use {path} as the state folder: {error.strerror}") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(folder)
        raise InputError(
            f"another process is using the state folder {path}; stop it, or name another"
        ) from None
    return folder
