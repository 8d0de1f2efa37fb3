"""Lets other threads have work done in the service's loop, which alone may touch the pipeline."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any, TypeVar

from stream_anomaly.console.api import Unavailable

T = TypeVar("T")

_TIMEOUT = 45  # seconds; the command line waits longer


class Inbox:
    def __init__(self) -> None:
        self._waiting = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()
        self._closed = False

    def call(self, work: Callable[[], T]) -> T:
        """Waits until the loop has done the work. If it isn't begun in time, it never is."""
        self._waiting.put((work, outcome := Future[T]()))
        try:
            return outcome.result(0 if self._closed else _TIMEOUT)
        except (TimeoutError, CancelledError):
            if outcome.cancel():
                raise Unavailable("the service is busy or stopping, and did nothing; try again") from None
        return outcome.result()

    def work(self) -> None:
        """A failure is the loop's too, as it may have left the pipeline ahead of its journal."""
        for _ in range(self._waiting.qsize()):
            work, outcome = self._waiting.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(Unavailable(f"the service is stopping: {error}"))
                    raise

    def close(self) -> None:
        self._closed = True
        for _ in range(self._waiting.qsize()):
            self._waiting.get()[1].cancel()
