"""Work beside the service's loop, which neither holds up the exit nor ends the service by failing."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from stream_anomaly.errors import InputError

T = TypeVar("T")


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    outcome = Future[T]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return outcome


def in_words(failure: BaseException) -> str:
    """Only our own messages and the system's are known to be free of secrets."""
    return str(failure) if isinstance(failure, InputError | OSError) else type(failure).__name__
