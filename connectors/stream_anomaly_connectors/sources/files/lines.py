"""A text file as UTF-8, in blocks of whole lines."""

import codecs
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.files.packed import unpacked
from stream_anomaly_connectors.sources.files.reader import MOST_CELLS

LONGEST_LINE = 4 << 20
BLOCK = 4 << 20
_HEAD = 256 << 10
ENCODING_HINT = "name its encoding with --encoding (`encoding` in a config), such as cp1252 or utf-16"


class Lines:
    def __init__(self, path: Path, name: str, encoding: str = "utf-8") -> None:
        self.path, self.name, self._encoding = path, name, encoding
        self.progress = 0.0

    def pieces(self, size: int) -> Iterator[bytes]:
        """Cut anywhere between two characters."""
        line, first = 1, True
        try:
            "\n".encode(self._encoding)  # codecs also has some that give no text
            with unpacked(self.path, self.name) as (content, file):
                for text in codecs.iterdecode(iter(partial(content.read, size), b""), self._encoding):
                    self.progress = min(file.tell() / max(self.path.stat().st_size, 1), 1)
                    yield text.encode().removeprefix(codecs.BOM_UTF8 * first)
                    line, first = line + text.count("\n"), False
        except LookupError:
            raise InputError(f"{self._encoding!r} is no encoding; try utf-8, cp1252 or utf-16") from None
        except UnicodeError as error:
            line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            raise InputError(
                f"{self.name} line {line} is not {self._encoding} text; {ENCODING_HINT}"
            ) from None

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        rest = b""
        for more in self.pieces(size or BLOCK):
            # A carriage return at the very end may be half of a line end.
            end = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
            block, rest = (rest + memoryview(more)[:end], more[end:]) if end else (b"", rest + more)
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
    """As `splitlines` would, but without making them."""
    letters = np.frombuffer(block, np.uint8)
    ends = np.count_nonzero(letters[:-1] == ord("\n"))
    if b"\r" in block:
        ends += np.count_nonzero((letters[:-1] == ord("\r")) & (letters[1:] != ord("\n")))
    return 1 + int(ends)


def halved(block: bytes, columns: int) -> Iterator[bytes]:
    """Where each line fills only a few of very many columns, a whole block's cells would fill the memory."""
    middle = block.find(b"\n", len(block) // 2, -1) + 1
    if middle and columns > 8 and count_lines(block) * columns > MOST_CELLS:
        yield from halved(block[:middle], columns)
        yield from halved(block[middle:], columns)
    else:
        yield block


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True
