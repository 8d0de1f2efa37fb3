"""Reads a file as it grows, and each rotated file to its end before the next."""

import time
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from os import fstat
from pathlib import Path
from typing import Any

import msgspec

from stream_anomaly_connectors.decoders.json import JSON
from stream_anomaly_connectors.decoders.lines import Lines
from stream_anomaly_connectors.sources.files.lines import is_utf8
from stream_anomaly_connectors.sources.follow.position import Position, advance, read_on
from stream_anomaly_connectors.sources.follow.records import Splitter, whole_lines
from stream_anomaly_connectors.sources.follow.rotation import Rotation
from stream_anomaly_connectors.sources.live import Messages, Progress

LONGEST_LINE = 2 << 20  # bytes, and so many are read at once
_ROTATE_WAIT = 1.0  # seconds without a write before leaving a rotated file, which may still be open
QUOTE_WAIT = 30.0  # seconds that the lines after an open quote wait for it to be closed


class Follower:
    """A lag of 0 means that every whole line written before `checked` has been handed over."""

    def __init__(self, path: Path, position: Position, encoding: str) -> None:
        self._path, self._position, self._encoding = path, position, encoding
        self._rotation, self._splitter = Rotation(path), Splitter(path, encoding)
        self._file: FileIO | None = None
        self._waiting_since = time.monotonic()
        self._lag = 0
        self._checked: int | None = None

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        now, messages, trouble = time.time_ns(), Messages(), None
        lost: list[str] = []
        try:
            if not (self._file and read_on(self._file, self._position, 0)):
                self._reopen(lost)
            messages, self._lag = self._take()
            self._checked = now
        except OSError as error:
            trouble = error.strerror
        position = msgspec.to_builtins(self._position)
        return messages, Progress(position, {0: self._lag}, self._checked, trouble, lost)

    def saved(self, position: dict[str, Any]) -> None:
        """A file has no offsets to commit."""

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _reopen(self, lost: list[str]) -> None:
        """Opens the file that holds the position, which may have been renamed, or copied and emptied."""
        position = self._position
        if offset := position.offset:
            with suppress(FileNotFoundError):
                if self._resume(self._path):
                    return
            for path in reversed(self._rotation.similar()):
                with suppress(FileNotFoundError, PermissionError):
                    if self._resume(path):
                        return
        self._start(position.read_until)
        if offset:
            lost.append(f"it was cut or replaced after byte {offset:,}; going on from its new start")

    def _resume(self, path: Path) -> bool:
        self.close()
        self._file = FileIO(path)
        if not read_on(self._file, self._position, 0):
            self.close()
        return self._file is not None

    def _start(self, read_until: int | None) -> None:
        """Goes on at the start of the next generation, or at a first start in the live file."""
        old = self._position
        file = self._rotation.open_first_after(read_until, old) if read_until else FileIO(self._path)
        self.close()
        self._file = file
        if old.offset and read_on(file, old, 0):  # an editor saved the same content as a new file
            return
        self._position = Position(
            old.path,
            previous_head=old.head or old.previous_head,
            read_until=read_until or fstat(file.fileno()).st_mtime_ns,
            pattern=old.pattern,
            neighbours=old.neighbours,
        )

    def _take(self) -> tuple[Messages, int]:
        """The next records, and the lag after them."""
        assert self._file
        position, status, missing = self._position, fstat(self._file.fileno()), None
        try:
            superseded = self._rotation.has_successor(status, position)
        except FileNotFoundError as error:
            superseded, missing = False, error
        if not (found := read_on(self._file, position, LONGEST_LINE)):  # it was truncated just now
            return Messages(), 1
        (checked, data), start = found, position.offset
        if position.head is None and data.startswith(b"\0"):
            # A writer that keeps its offset when the file is emptied leaves zeros before its next line.
            advance(position, checked, data[: len(data) - len(data.lstrip(b"\0"))])
            return Messages(), 1
        records, consumed, held = self._splitter.split(lines := whole_lines(data), position, last=False)
        if not consumed:
            waited = time.monotonic() - self._waiting_since
            if superseded and waited > _ROTATE_WAIT and not data:
                self._start(status.st_mtime_ns)
            elif len(data) == LONGEST_LINE or (superseded and waited > _ROTATE_WAIT):  # no line end will come
                records, consumed, held = self._splitter.split(lines or data, position, last=True)
            elif held and waited > QUOTE_WAIT:
                records, consumed, held = self._splitter.split(lines, position, last=True)
            elif missing:
                raise missing
        if consumed:
            advance(position, checked, data[:consumed])
            position.read_until = status.st_mtime_ns
        if consumed or not (held or superseded):
            self._waiting_since = time.monotonic()
        more = superseded or held or len(data) == LONGEST_LINE
        return self._messages(records, start), max(status.st_size - start - consumed, 1) if more else 0

    def _messages(self, records: list[bytes], start: int) -> Messages:
        def origin(index: int) -> str:
            hint = f", which is not {self._encoding} text; name its `encoding` in the config"
            return f"a line from byte {start:,} on" + ("" if is_utf8(records[index]) else hint)

        decoder = Lines(self._position.head.encode()) if self._position.head else JSON
        return Messages(records, [0] * len(records), origin, decoder=decoder)
