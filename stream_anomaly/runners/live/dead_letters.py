"""The latest messages that could not be read, in two files of bounded size."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from stream_anomaly_connectors.sources.live import Messages

MOST_BYTES = 5 << 20  # in one file
_LONGEST = 8192  # bytes that are kept of a message


class DeadLetters:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "dead-letters.jsonl"

    def keep(self, cause: str, messages: Messages, indices: Sequence[int]) -> None:
        lines, now = bytearray(), datetime.now(UTC)
        for index in indices:
            text = (body := (messages.bodies[index] or b"")[:_LONGEST]).decode(errors="backslashreplace")
            letter = {"time": now, "cause": cause, "origin": messages.origin(index), "message": text}
            if text.encode() != body:
                letter["base64"] = body
            if len(lines) + len(line := msgspec.json.encode(letter) + b"\n") > MOST_BYTES:
                break
            lines += line
        if not lines:
            return
        with suppress(OSError):  # a full disk is reported where the state is written
            if self._path.exists() and self._path.stat().st_size + len(lines) > MOST_BYTES:
                self._path.replace(self._path.with_suffix(".jsonl.1"))
            with self._path.open("ab") as file:
                file.write(lines)
