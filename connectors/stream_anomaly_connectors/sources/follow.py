"""A growing file of JSON Lines or CSV, through rotation and truncation."""

import codecs
import glob
import re
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from os import fstat, pread
from pathlib import Path
from typing import Any, Literal

import msgspec
from pydantic import field_validator

from stream_anomaly_connectors.sources.file_layout import find_layout
from stream_anomaly_connectors.sources.live import Messages, Progress, Source

_CHUNK = 2 << 20  # bytes in one read, and so the longest line
_MARK = 256  # bytes before the offset, by which a file is known under any name
_HEAD_LINES = 20
_LINGER = 1.0  # seconds of quiet before a rotated file is left, as its writer may not have let go yet
_ROTATED = re.compile(r"[._-][0-9][0-9._T-]*")


class File(Source):
    path: Path
    follow: Literal[True] = True

    def open(self, position: dict[str, Any]) -> "Follower":
        known = position.get("path") == str(self.path)
        return Follower(self.path, msgspec.convert(position, Place) if known else Place(str(self.path)))

    def describe(self) -> str:
        return f"the file {self.path}"

    @field_validator("follow", mode="before")
    @classmethod
    def _always(cls, follow: Any) -> Any:
        if follow is False:
            raise ValueError("`run` follows its file; to read one to its end and stop, use `replay`")
        return follow

    @field_validator("path")
    @classmethod
    def _plain_text(cls, path: Path) -> Path:
        if path.suffix.lower() in (".gz", ".parquet", ".zip", ".zst"):
            raise ValueError(
                "only a plain file of CSV or JSON Lines can be followed; `replay` reads this kind"
            )
        return path


class Place(msgspec.Struct):
    path: str
    offset: int = 0
    mark: int = 0  # the checksum of the bytes just before the offset
    head: str | None = None  # the first lines, as Latin-1, which keeps the bytes; empty for JSON Lines
    overlong: bool = False  # the offset is in a line that is being passed over


class Follower:
    def __init__(self, path: Path, place: Place) -> None:
        self._path, self._place = path, place
        self._file: FileIO | None = None
        self._grew = 0.0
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
        self._begin(self._path)
        if offset:
            lost.append(f"it was cut or replaced after byte {offset:,}; going on from its new start")

    def _begin(self, path: Path) -> None:
        file = FileIO(path)
        self.close()
        self._file, self._place = file, Place(str(self._path))

    def _move_to(self, path: Path) -> None:
        place = self._place
        self._begin(path)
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
        own = fstat(file.fileno())
        if (current := self._path.stat()).st_ino == own.st_ino or not current.st_size:
            return None
        return next(
            (path for path in self._rotated() if path.stat().st_mtime_ns > own.st_mtime_ns), self._path
        )

    def _take(self) -> tuple[Messages, int]:
        assert self._file
        file, place = self._file, self._place
        data = pread(file.fileno(), _CHUNK, place.offset)
        end, lag = data.rfind(b"\n") + 1, 0
        if len(data) == _CHUNK:
            end, lag = end or _CHUNK, max(fstat(file.fileno()).st_size - place.offset - _CHUNK, 1)
        if end:
            self._grew = time.monotonic()
        elif successor := self._successor(file):
            lag = 1
            if time.monotonic() - self._grew > _LINGER:
                if not data:
                    self._move_to(successor)
                    return Messages(), lag
                end = len(data)  # the last line will never get its newline
        start, lines = place.offset, data[:end].split(b"\n")[place.overlong :]
        lines = [line for line in lines if line.strip()]
        if lines and place.head is None and not self._take_head(lines) and not lag:
            return Messages(), lag  # only a row shows where the header ends
        if end:
            place.overlong = not data[:end].endswith(b"\n")
            place.offset += end
            place.mark = _mark(file, place.offset)
        head = place.head.encode("latin-1") if place.head else None
        return Messages(lines, [0] * len(lines), lambda _: f"a line from byte {start:,} on", head=head), lag

    def _take_head(self, lines: list[bytes]) -> bool:
        """Learns the file's form from its first lines, and removes those that are no rows."""
        lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        if self._path.suffix.lower() in (".jsonl", ".ndjson", ".json") or lines[0].lstrip().startswith(b"{"):
            self._place.head = ""
            return True
        head = b"\n".join([*lines[:_HEAD_LINES], b""])
        del lines[: find_layout(head, str(self._path)).skip]
        self._place.head = head.decode("latin-1") if lines else None
        return bool(lines)


def _mark(file: FileIO, offset: int) -> int:
    length = min(offset, _MARK)
    return zlib.crc32(pread(file.fileno(), length, offset - length))
