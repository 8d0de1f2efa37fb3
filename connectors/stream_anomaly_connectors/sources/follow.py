"""A growing file of JSON Lines or CSV, through rotation and truncation."""

import codecs
import glob
import re
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from os import fstat, pread
from pathlib import Path
from typing import Any, Literal

import msgspec
from pydantic import field_validator

from stream_anomaly_connectors.sources.files.layout import find_layout
from stream_anomaly_connectors.sources.files.lines import is_utf8
from stream_anomaly_connectors.sources.files.quotes import Quotes
from stream_anomaly_connectors.sources.live import Messages, Progress, Source

_CHUNK = 2 << 20  # bytes in one read, and so the longest line
_MARK = 256  # bytes before the offset, by which a file is known under any name
_HEAD_LINES = 50
_LINGER = 1.0  # seconds of quiet before a rotated file is left, as its writer may not have let go yet
_PATIENCE = 30.0  # seconds that the lines behind an open quote wait for it to be closed
_NOT_PLAIN = (".gz", ".bz2", ".xz", ".zst", ".zip", ".parquet", ".feather", ".arrow", ".xlsx", ".ods")
_ROTATED = re.compile(r"[._-][0-9][0-9._T-]*")


class File(Source):
    path: Path
    follow: Literal[True] = True
    encoding: str = "utf-8"

    def open(self, position: dict[str, Any]) -> "Follower":
        known = position.get("path") == str(self.path)
        place = msgspec.convert(position, Place) if known else Place(str(self.path))
        return Follower(self.path, place, self.encoding)

    def describe(self) -> str:
        return f"the file {self.path}"

    @field_validator("follow", mode="before")
    @classmethod
    def _always(cls, follow: Any) -> Any:
        if follow is False:
            raise ValueError("`run` follows its file; to read one to its end and stop, use `replay`")
        return follow

    @field_validator("encoding")
    @classmethod
    def _extends_ascii(cls, encoding: str) -> str:
        with suppress(LookupError, UnicodeError):
            if b"a\n".decode(encoding) == "a\n":
                return encoding
        raise ValueError(f"a file in {encoding!r} can't be followed; one in utf-8 or cp1252 can")

    @field_validator("path")
    @classmethod
    def _plain_text(cls, path: Path) -> Path:
        if path.suffix.lower() in _NOT_PLAIN:
            raise ValueError(
                "only a plain file of CSV or JSON Lines can be followed; `replay` reads this kind"
            )
        return path


class Place(msgspec.Struct):
    path: str
    offset: int = 0
    mark: int = 0  # the checksum of the bytes just before the offset
    head: str | None = None  # the first lines; empty for JSON Lines
    overlong: bool = False  # the offset is in a line that is being passed over
    after: int | None = None  # files last written by then are done with; at offset 0 no mark tells


class Follower:
    def __init__(self, path: Path, place: Place, encoding: str) -> None:
        self._path, self._place, self._encoding = path, place, encoding
        self._file: FileIO | None = None
        self._stuck_since = time.monotonic()
        self._checked: int | None = None

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        now, messages, lag, trouble = time.time_ns(), Messages(), 0, None
        lost: list[str] = []
        try:
            if not (self._file and self._has_place(self._file)):
                self._find_place(lost)
            messages, lag = self._take()
            self._checked = now
        except OSError as error:
            trouble = error.strerror
        return messages, Progress(msgspec.structs.asdict(self._place), {0: lag}, self._checked, trouble, lost)

    def saved(self, position: dict[str, Any]) -> None:
        """A file has no use for it."""

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _has_place(self, file: FileIO) -> bool:
        return _mark(file, self._place.offset) == self._place.mark

    def _find_place(self, lost: list[str]) -> None:
        """Opens the file that has our place in it, which may have been renamed, or copied and emptied."""
        self.close()
        for path in [self._path, *reversed(self._rotated())] if self._place.offset else ():
            with suppress(FileNotFoundError):
                self._file = FileIO(path)
                if self._has_place(self._file):
                    return
                self.close()
        offset = self._place.offset
        after = None if offset else self._place.after
        self._begin(self._first_after(after) if after else self._path, after)
        if offset:
            lost.append(f"it was cut or replaced after byte {offset:,}; going on from its new start")

    def _begin(self, path: Path, after: int | None) -> None:
        file = FileIO(path)
        self.close()
        self._file, self._place = file, Place(str(self._path), after=after or _written(file))

    def _move_to(self, path: Path, after: int) -> None:
        place = self._place
        self._begin(path, after)
        if self._file and _mark(self._file, place.offset) == place.mark:  # the same content, saved anew
            self._place = place

    def _rotated(self) -> list[Path]:
        """Such as points.csv.1 and points-2026-03-02.csv, oldest first."""
        stem, suffix = self._path.stem, self._path.suffix
        return sorted(
            (
                path
                for path in self._path.parent.glob(glob.escape(stem) + "?*")
                if _ROTATED.fullmatch(path.name.removeprefix(stem).replace(suffix, "", 1))
            ),
            key=lambda path: path.stat().st_mtime_ns,
        )

    def _successor(self, file: FileIO) -> Path | None:
        """The file to go on with, where this one has been rotated away and the writer has moved on."""
        if (current := self._path.stat()).st_ino == fstat(file.fileno()).st_ino or not current.st_size:
            return None
        return self._first_after(_written(file))

    def _first_after(self, written: int) -> Path:
        return next((path for path in self._rotated() if path.stat().st_mtime_ns > written), self._path)

    def _take(self) -> tuple[Messages, int]:
        assert self._file
        file, place = self._file, self._place
        data = pread(file.fileno(), _CHUNK, place.offset)
        unread = max(fstat(file.fileno()).st_size - place.offset - _CHUNK, 1) if len(data) == _CHUNK else 0
        lines = data[: data.rfind(b"\n") + 1]
        records, end = self._records(lines, last=False)
        if not end:
            stuck = time.monotonic() - self._stuck_since
            if unread:
                records, end = self._records(lines or data, last=True)
            elif successor := self._successor(file):
                unread = 1
                if stuck > _LINGER and not data:
                    self._move_to(successor, _written(file))
                elif stuck > _LINGER:  # the last line will never get its newline
                    records, end = self._records(data, last=True)
            elif not lines:  # nothing waits behind a quote
                self._stuck_since = time.monotonic()
            elif place.head and stuck > _PATIENCE:
                records, end = self._records(lines, last=True)
        start = place.offset
        if end:
            self._stuck_since = time.monotonic()
            place.overlong = not data[:end].endswith(b"\n")
            place.offset += end
            place.mark = _mark(file, place.offset)

        def origin(index: int) -> str:
            hint = f", which is not {self._encoding} text; name its `encoding` in the config"
            return f"a line from byte {start:,} on" + ("" if is_utf8(records[index]) else hint)

        head = place.head.encode() if place.head else None
        return Messages(records, [0] * len(records), origin, head=head), unread

    def _records(self, block: bytes, last: bool) -> tuple[list[bytes], int]:
        """The records that are complete, as UTF-8, and the bytes that they take up."""
        place, end = self._place, len(block)
        if place.overlong:
            block = block.partition(b"\n")[2]
        if place.head is None and block.strip():
            block = self._below_head(block)
        if place.head is None:
            return [], end if last else 0  # only a row shows where the header ends
        if place.head:
            records, _, _, rest = _quotes(place.head).split(block, 0, last)
            end -= len(rest)
        else:
            records = block.split(b"\n")
        records = [record for record in records if record.strip()]
        return records if self._encoding == "utf-8" else list(map(self._as_utf8, records)), end

    def _as_utf8(self, record: bytes) -> bytes:
        """Bytes that mean nothing in the encoding stay, so the line is set aside as broken."""
        return record.decode(self._encoding, "surrogateescape").encode(errors="surrogateescape")

    def _below_head(self, block: bytes) -> bytes:
        """Learns the file's form from its first lines, and leaves out those that are no rows."""
        block = block.removeprefix(codecs.BOM_UTF8)
        if self._path.suffix.lower() in (".jsonl", ".ndjson", ".json") or block.lstrip().startswith(b"{"):
            self._place.head = ""
            return block
        lines = block.splitlines(keepends=True)
        head = b"".join(lines[:_HEAD_LINES]).decode(self._encoding, "replace")
        rows = b"".join(lines[find_layout(head.encode(), str(self._path)).skip :])
        if rows.strip() and _quotes(head).split(rows, 0, last=False).texts:
            self._place.head = head
        return rows


@lru_cache(1)
def _quotes(head: str) -> Quotes:
    layout = find_layout(head.encode(), "the file")
    return Quotes(layout.separator, len(layout.names))


def _written(file: FileIO) -> int:
    return fstat(file.fileno()).st_mtime_ns


def _mark(file: FileIO, offset: int) -> int:
    length = min(offset, _MARK)
    return zlib.crc32(pread(file.fileno(), length, offset - length))
