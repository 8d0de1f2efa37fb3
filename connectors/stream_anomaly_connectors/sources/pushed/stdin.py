"""Lines on standard input, in the formats of a growing file."""

import select
import threading
import time
from collections.abc import Collection
from copy import copy
from pathlib import Path
from typing import Any

import msgspec

from stream_anomaly_connectors.sources.follow import TextEncoding
from stream_anomaly_connectors.sources.follow.follower import LONGEST_LINE, QUOTE_WAIT
from stream_anomaly_connectors.sources.follow.position import Position
from stream_anomaly_connectors.sources.follow.records import Splitter, whole_lines
from stream_anomaly_connectors.sources.live import Messages, Progress
from stream_anomaly_connectors.sources.pushed.spool import Batch, Spool, Spooled
from stream_anomaly_connectors.sources.pushed.staging import Staging

_POLL = 0.1  # seconds


class Stdin(Spooled):
    encoding: TextEncoding = "utf-8"

    kind = "stdin"

    def open(self, position: dict[str, Any]) -> "StdinReader":
        return StdinReader(self, position)

    def describe(self) -> str:
        return "standard input"


class _Input:
    """What is known of the process's input. It outlasts a reader, which a reload replaces."""

    position = Position("")
    staging: Staging | None = None
    has_ended = False


class StdinReader(Spool):
    def __init__(self, source: Stdin, position: dict[str, Any]) -> None:
        super().__init__(*source.found(position))
        self._most_unread, self._splitter = source.backlog, Splitter(Path("standard input"), source.encoding)
        if _Input.position.head is None:  # a writer that outlives us doesn't repeat its header
            _Input.position.previous_head = position.get("head")
        self._is_behind = True  # lines may wait outside the spool
        self._stopping, self._failure = threading.Event(), list[Exception]()
        self._thread = threading.Thread(target=self._run, name="standard input", daemon=True)
        self._thread.start()

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        has_ended, was_behind = not self._thread.is_alive(), self._is_behind
        if self._failure:
            raise self._failure[0]
        messages, progress = super().read(timeout * (not has_ended), paused)
        progress.position["head"] = _Input.position.head or _Input.position.previous_head
        lag = {0: progress.lag[0] or int(was_behind and not has_ended)}
        return messages, progress._replace(lag=lag, has_ended=has_ended and not progress.lag[0])

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        super().close()

    def _run(self) -> None:
        try:
            staging = _Input.staging = _Input.staging or self._recover()
            moved = time.monotonic()
            while not (self._stopping.is_set() or (_Input.has_ended and not staging.data)):
                if self.unread > self._most_unread:
                    self._stopping.wait(_POLL)
                elif self._spool_lines(staging, is_overdue=time.monotonic() - moved > QUOTE_WAIT):
                    moved = time.monotonic()
        except Exception as error:
            self._failure.append(error)

    def _recover(self) -> Staging:
        """Spools what an earlier process had read. Half a line goes on only if its pipe does."""
        staging = Staging(self._path.with_name("stdin.staged"))
        position = _Input.position if staging.is_of_this_input else copy(_Input.position)
        records, consumed, _ = self._splitter.split(whole_lines(staging.data), position, last=False)
        self._store(staging, records, consumed if staging.is_of_this_input else len(staging.data), position)
        return staging

    def _spool_lines(self, staging: Staging, is_overdue: bool) -> bool:
        """Returns False while lines wait for a quote to be closed."""
        patience, enough = _POLL, len(staging.data) + LONGEST_LINE
        while not _Input.has_ended and len(staging.data) < enough and _is_ready(patience):
            self._is_behind, patience = True, 0  # what has come meanwhile shares the write to disk
            _Input.has_ended = not staging.read(LONGEST_LINE)
        lines, position = whole_lines(rest := staging.data), _Input.position
        records, consumed, held = self._splitter.split(lines, position, last=False)
        if not consumed and (_Input.has_ended or len(rest) >= LONGEST_LINE or (held and is_overdue)):
            block = rest if _Input.has_ended else lines or rest
            records, consumed, held = self._splitter.split(block, position, last=True)
        if consumed:
            self._store(staging, records, consumed, position)
        self._is_behind = bool(held) or (not _Input.has_ended and _is_ready(0))
        return bool(consumed or not held)

    def _store(self, staging: Staging, records: list[bytes], consumed: int, position: Position) -> None:
        batch = Batch(msgspec.msgpack.encode(records), position.head or "", staging.key)
        while records and not self.append([batch]):
            if self._stopping.wait(1):
                return
        staging.drop(consumed)


def _is_ready(timeout: float) -> bool:
    return bool(select.select([0], [], [], timeout)[0])
