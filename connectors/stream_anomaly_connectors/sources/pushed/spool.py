"""A queue of batches in an SQLite file. A batch stays until the state has all its rows."""

import sqlite3
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from uuid import uuid4
from zlib import crc32

import msgspec
import numpy as np
from pydantic import ByteSize, Field

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders.json import JSON
from stream_anomaly_connectors.decoders.lines import Lines
from stream_anomaly_connectors.sources.live import Messages, Progress, Reader, Source

_MESSAGES_AT_ONCE = 20_000
_REMEMBERED_KEYS = 100_000
_SETUP = """
    PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864;
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF;
    BEGIN;
    CREATE TABLE IF NOT EXISTS batches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, received INTEGER, head TEXT, records BLOB);
    CREATE TABLE IF NOT EXISTS keys (id INTEGER PRIMARY KEY, key BLOB UNIQUE);
    CREATE TABLE IF NOT EXISTS identity AS SELECT '{identity}' AS id;
    COMMIT
"""


class Batch(NamedTuple):
    records: bytes  # a list of messages, in MessagePack
    head: str = ""  # the first lines of CSV or of an access log; empty for JSON
    key: bytes | None = None  # a later batch with the same key is a repeat


class Position(msgspec.Struct):
    spool: str = ""  # the file's name
    identity: str = ""  # a file that was made anew has another
    batch: int = 0  # the last that was read


class Spooled(Source):
    folder: Path = Path()  # the state's
    backlog: ByteSize = Field(ByteSize(64 << 20), gt=0)  # unread, beyond which senders must wait

    is_pushed = True
    kind: ClassVar[str]

    def owns(self, position: dict[str, Any]) -> bool:
        return str(position.get("spool")).startswith(f"spool-{self.kind}-")

    def look(self, position: dict[str, Any]) -> Reader:
        return SpoolReader(*self.found(position))

    def found(self, position: dict[str, Any]) -> tuple[Path, Position]:
        """The file that the position is in, so a source keeps its spool under another name or address."""
        name = f"spool-{self.kind}-{crc32((self.name + self.describe()).encode()):08x}.db"
        start = msgspec.convert(position, Position) if self.owns(position) else Position(name)
        return self.folder / start.spool, start


class SpoolReader:
    """Changes nothing, so it can read beside the service."""

    def __init__(self, path: Path, position: Position) -> None:
        self._position, self._connection = position, None
        self.trouble: str | None = None
        if path.exists():
            try:
                self._connection = sqlite3.connect(path, check_same_thread=False)
                (identity,) = self._connection.execute("SELECT id FROM identity").fetchone()
            except sqlite3.Error as error:
                raise _unusable(path, error) from None
            if identity != position.identity:
                self._position = Position(position.spool, identity)

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        checked, messages, lag = time.time_ns(), Messages(), 0
        if self._connection:
            messages = Messages() if paused else self._take(self._connection)
            (last,) = self._connection.execute("SELECT max(id) FROM batches").fetchone()
            lag = max((last or 0) - self._position.batch, 0)
        return messages, Progress(msgspec.to_builtins(self._position), {0: lag}, checked, self.trouble)

    def saved(self, position: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _take(self, connection: sqlite3.Connection) -> Messages:
        bodies: list[bytes] = []
        starts, numbers, times, first_head = [], [], [], ""
        query = "SELECT id, received, head, records FROM batches WHERE id > ? ORDER BY id"
        with closing(connection.execute(query, (self._position.batch,))) as batches:
            for number, received, head, records in batches:
                if len(bodies) >= _MESSAGES_AT_ONCE or (bodies and head != first_head):
                    break
                starts.append(len(bodies))
                numbers.append(number)
                times.append(received)
                bodies += msgspec.msgpack.decode(records)
                self._position.batch, first_head = number, head
                self._count_read(len(records))

        def origin(index: int) -> str:
            place = int(np.searchsorted(starts, index, "right")) - 1
            return f"batch {numbers[place]}, message {index - starts[place] + 1}"

        def timestamps() -> list[int]:
            return list(np.repeat(times, np.diff([*starts, len(bodies)])).tolist())

        decoder = Lines(first_head.encode()) if first_head else JSON
        return Messages(bodies, [0] * len(bodies), origin, timestamps, decoder)

    def _count_read(self, size: int) -> None:
        pass


class Spool(SpoolReader):
    """One thread appends, and another reads."""

    def __init__(self, path: Path, position: Position) -> None:
        try:
            self._writer = sqlite3.connect(path, check_same_thread=False)
            self._writer.executescript(_SETUP.format(identity=uuid4()))
            super().__init__(path, position)
            query = "SELECT total(length(records)) FROM batches WHERE id > ?"
            self._written = int(self._writer.execute(query, (self._position.batch,)).fetchone()[0])
        except sqlite3.Error as error:
            raise _unusable(path, error) from None
        self._path, self._read, self._safe = path, 0, self._position.batch
        self._arrived = threading.Event()

    @property
    def unread(self) -> int:
        """In bytes."""
        return self._written - self._read

    def append(self, batches: Sequence[Batch]) -> bool:
        """Returns True once they are on disk, and False if none of them is."""
        writer, size = self._writer, 0
        try:
            with writer:
                writer.execute("DELETE FROM batches WHERE id <= ?", (self._safe,))
                for records, head, key in batches:
                    if key is None or self._is_new(key):
                        row = (time.time_ns() // 1_000_000, head, records)
                        writer.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?)", row)
                        size += len(records)
        except sqlite3.OperationalError as error:
            self.trouble = f"cannot write {self._path}: {error}"
            return False
        self._written, self.trouble = self._written + size, None
        self._arrived.set()
        return True

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        if not self.unread:
            self._arrived.wait(timeout)
        self._arrived.clear()
        return super().read(timeout, paused)

    def saved(self, position: dict[str, Any]) -> None:
        if position.get("identity") == self._position.identity:
            self._safe = position["batch"]

    def close(self) -> None:
        super().close()
        with closing(self._writer), suppress(sqlite3.Error):
            self.append(())

    def _is_new(self, key: bytes) -> bool:
        added = self._writer.execute("INSERT OR IGNORE INTO keys VALUES (NULL, ?)", (key,))
        if is_new := added.rowcount > 0:
            self._writer.execute("DELETE FROM keys WHERE id <= ? - ?", (added.lastrowid, _REMEMBERED_KEYS))
        return is_new

    def _count_read(self, size: int) -> None:
        self._read += size


def _unusable(path: Path, error: sqlite3.Error) -> InputError:
    return InputError(f"cannot use {path} ({error}); moving it away drops the rows that wait in it")
