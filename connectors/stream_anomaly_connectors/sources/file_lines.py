"""The bytes of a text file, plain or gzip, in blocks of whole lines."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from stream_anomaly.errors import InputError

LONGEST_LINE = 4 << 20
BLOCK = 4 << 20
_HEAD = 256 << 10
_GZIP = b"\x1f\x8b"


class Lines:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.progress = 0.0

    @contextmanager
    def open(self) -> Iterator[BinaryIO | gzip.GzipFile]:
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or incomplete gzip file: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        with self.open() as stream:
            total = max(self.path.stat().st_size, 1)
            rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while more := stream.read(size or BLOCK):
                self.progress = min(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / total, 1)
                # A carriage return at the very end may be half of a line end.
                end = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
                block, rest = (rest + memoryview(more)[:end], more[end:]) if end else (b"", rest + more)
                del more
                self._check_lengths(block)
                self._check_lengths(rest)
                if block:
                    yield block
            if rest:
                yield rest

    def head(self) -> bytes:
        """Enough to show the form of the file: at least 50 lines, unless they are very long."""
        head = b""
        for block in self.blocks(_HEAD):
            head += block
            if len(head) > LONGEST_LINE or (len(head) > _HEAD // 2 and head.count(b"\n") > 50):
                break
        return head

    def _check_lengths(self, block: bytes) -> None:
        start = 0
        while (end := start + LONGEST_LINE + 1) <= len(block):
            start = block.rfind(b"\n", start, end) + 1 or block.rfind(b"\r", start, end) + 1
            if not start:
                raise InputError(
                    f"{self.name} has a line of more than {LONGEST_LINE >> 20} MB, which is the limit"
                )


def count_lines(block: bytes) -> int:
    return 1 + int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")))
