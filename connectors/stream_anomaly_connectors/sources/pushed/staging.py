"""The bytes that have left standard input and are not yet in the spool, in a file that outlasts a kill."""

import os
import stat
import struct
from pathlib import Path

_HEADER = struct.Struct("<16sQ")  # the key, and the pipe's inode


class Staging:
    """`key` changes when bytes are dropped, so the spool knows a batch that a crash makes us repeat."""

    def __init__(self, path: Path) -> None:
        own = os.fstat(0)
        self._path, self._pipe = path, own.st_ino if stat.S_ISFIFO(own.st_mode) else 0
        saved = path.read_bytes() if path.exists() else b""
        self.key, pipe = _HEADER.unpack_from(saved.ljust(_HEADER.size, b"\0"))
        self.data = saved[_HEADER.size :]
        self.is_of_this_input = bool(pipe) and pipe == self._pipe

    def read(self, most: int) -> bool:
        """Adds to the data. Returns False at the end of the input."""
        end = _HEADER.size + len(self.data)
        with self._path.open("r+b", buffering=0) as file:
            if self._pipe and hasattr(os, "splice"):  # so they are either in the pipe or in the file
                data = os.pread(file.fileno(), os.splice(0, file.fileno(), most, offset_dst=end), end)
            else:
                os.pwrite(file.fileno(), data := os.read(0, most), end)
        self.data += data
        return bool(data)

    def drop(self, count: int) -> None:
        self.key, self.data = os.urandom(16), self.data[count:]
        (draft := self._path.with_suffix(".draft")).write_bytes(
            _HEADER.pack(self.key, self._pipe) + self.data
        )
        draft.replace(self._path)
