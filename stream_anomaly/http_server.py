"""An HTTP server whose clients, however slow or greedy, can take little from the rest of the process."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

T = TypeVar("T")

MOST_CONNECTIONS = 128  # each takes a file descriptor, which the state and the sinks need too
_SHARE, _BURST = 0.1, 1.0  # of one core in the long run; CPU seconds that may be spent at once
_STOP_TIMEOUT = 1  # seconds


class CpuBudget:
    """A token bucket of CPU time. Threads share the interpreter's lock, so detection gets only the rest."""

    def __init__(self) -> None:
        self._repaid_at, self._turn = 0.0, threading.Lock()

    def spend(self, seconds: float) -> None:
        with self._turn:
            self._repaid_at = max(self._repaid_at, time.monotonic()) + seconds / _SHARE

    def charging(self, work: Callable[[], T]) -> T:
        start = time.thread_time()
        try:
            return work()
        finally:
            self.spend(time.thread_time() - start)

    @property
    def pause(self) -> float:
        """The seconds until more may be spent."""
        return max(self._repaid_at - time.monotonic() - _BURST / _SHARE, 0)


class _Connection(H11Protocol):
    """One too many closes the one that has been quiet longest, so idle clients can't shut others out."""

    _heard = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # asyncio sets this only on sockets of its own making. Without it, each answer's body waits 40 ms.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._heard = time.monotonic()
        if len(self.connections) > MOST_CONNECTIONS:
            quietest = min(self.connections, key=lambda other: getattr(other, "_heard", 0))
            self.connections.discard(quietest)
            quietest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        super().data_received(data)


@contextmanager
def serving(app: ASGIApp, listener: socket.socket, budget: CpuBudget | None = None) -> Iterator[None]:
    logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # or any client could fill the log
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=MOST_CONNECTIONS,
            timeout_graceful_shutdown=_STOP_TIMEOUT,
        )
    )

    async def serve() -> None:
        task, used = asyncio.create_task(server.serve([listener])), 0.0
        while budget and not task.done():
            await asyncio.wait([task], timeout=0.02)
            budget.spend(-used + (used := time.thread_time()))
            time.sleep(min(budget.pause, _STOP_TIMEOUT))  # blocks the loop, so it starts no further work
        await task

    thread = threading.Thread(target=asyncio.run, args=[serve()], name="http server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(3 * _STOP_TIMEOUT)
