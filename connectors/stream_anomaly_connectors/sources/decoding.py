"""Gives a reader's messages their decoder, and holds them back until it has their schemas."""

import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, wait
from typing import Any

from stream_anomaly.background import in_background
from stream_anomaly_connectors.decoders.decoder import Bodies, Decoder, Unavailable
from stream_anomaly_connectors.sources.live import Messages, Progress, Reader

_RETRY = 1  # seconds


class DecodingReader:
    """While a batch is held, it counts as unread, and nothing further is read."""

    def __init__(self, reader: Reader, decoder: Decoder, position: dict[str, Any]) -> None:
        self._reader, self._decoder, self._position = reader, decoder, position
        self._held: tuple[Messages, Progress] | None = None
        self._attempt: Future[None] = Future()
        self._trouble: str | None = None

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        messages, progress = self._held or self._reader.read(timeout, paused)
        if not self._held and not self._decoder.is_ready(messages.bodies):
            self._held = messages, progress
            self._prepare(messages.bodies, 0)
        if self._held and not self._is_prepared(messages.bodies, timeout):
            lag = Counter(progress.lag)
            lag.update(messages.lanes)
            checked = progress.checked if messages.bodies else None  # `check` waits for the registry's answer
            return Messages(), Progress(self._position, dict(lag), checked, self._trouble or progress.trouble)
        self._held, self._trouble, self._position = None, None, progress.position
        return messages._replace(decoder=self._decoder), progress

    def saved(self, position: dict[str, Any]) -> None:
        self._reader.saved(position)

    def close(self) -> None:
        self._reader.close()

    def _is_prepared(self, bodies: Bodies, timeout: float) -> bool:
        if not wait([self._attempt], timeout).done:
            return False
        try:
            self._attempt.result()
        except Unavailable as error:
            self._trouble = str(error)
            self._prepare(bodies, _RETRY)
            return False
        return True

    def _prepare(self, bodies: Bodies, delay: float) -> None:
        def work() -> None:
            time.sleep(delay)
            self._decoder.prepare(bodies)

        self._attempt = in_background("schemas", work)
