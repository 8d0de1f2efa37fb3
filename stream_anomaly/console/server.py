"""The console's application: what is open to all, and the guard before the rest."""

import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from anyio import CapacityLimiter, to_thread
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from stream_anomaly import http_server
from stream_anomaly.addresses import is_loopback
from stream_anomaly.config import ConsoleConfig
from stream_anomaly.console import access, page
from stream_anomaly.console.address import default_url
from stream_anomaly.console.api import Call, NotFound, Route, Unavailable
from stream_anomaly.errors import InputError

log = logging.getLogger(__name__)

MOST_BODY = 64 << 10  # bytes
_STATUSES: dict[type, int] = {NotFound: 404, Unavailable: 503}
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_encode = msgspec.json.Encoder(enc_hook=np.ndarray.tolist).encode


class Console:
    def __init__(self, settings: ConsoleConfig, folder: Path, listener: socket.socket) -> None:
        self._folder, self._listener, self._budget = folder, listener, http_server.CpuBudget()
        self._on_loopback = is_loopback(listener.getsockname()[0])
        self.configure(settings)

    def configure(self, settings: ConsoleConfig) -> None:
        """Can be called while serving."""
        self._token = access.token_of(settings, self._folder, make=True)
        self.url = (settings.url or default_url(self._listener)).rstrip("/")

    def link(self, incident: str) -> str:
        return f"{self.url}/#incident={incident}"

    @contextmanager
    def serving(
        self, metrics: Callable[[], bytes], trouble: Callable[[], str | None], routes: Iterable[Route] = ()
    ) -> Iterator[None]:
        # Each kind of request has its own threads, so a queue of charts holds up no scrape or action.
        scrapes, reads, first_use, actions = map(CapacityLimiter, (1, 1, 1, 4))

        async def scrape(_: Request) -> Response:
            body = await to_thread.run_sync(self._budget.charging, metrics, limiter=scrapes)
            return Response(body, media_type="text/plain; version=0.0.4; charset=utf-8")

        async def health(_: Request) -> Response:
            return PlainTextResponse(f"{why}\n", 503) if (why := trouble()) else PlainTextResponse("ok\n")

        async def file(request: Request) -> Response:
            files = await to_thread.run_sync(page.served, limiter=first_use)
            if not (found := files.get(request.scope["path"])):
                raise HTTPException(404)
            if "gzip" in request.headers.get("accept-encoding", ""):
                return Response(found.zipped, headers=found.headers | {"content-encoding": "gzip"})
            return Response(found.content, headers=found.headers)

        api = [
            routing.Route(
                f"/api{route.path}",
                self._endpoint(route, reads if route.method == "GET" else actions),
                methods=[route.method],
            )
            for route in routes
        ]
        app = Starlette(
            routes=[
                routing.Route("/", file),
                routing.Route("/assets/{name:path}", file),
                routing.Route("/metrics", scrape),
                routing.Route("/healthz", health),
                routing.Route("/api/session", self._sign_in, methods=["POST"]),
                *api,
            ],
            exception_handlers={HTTPException: _refusal, Exception: _failure},
        )
        app.router.redirect_slashes = False
        with http_server.serving(app, self._listener, self._budget):
            log.info("/metrics and /healthz are at %s:%d", *self._listener.getsockname()[:2])
            log.info("the console is at %s; `stream-anomaly console CONFIG` signs a browser in", self.url)
            yield

    def _guard(self, request: Request, purpose: access.Purpose) -> None:
        if why := access.foreign(request.headers, self.url, self._on_loopback):
            raise HTTPException(403, why)
        if not access.admits(self._token, request.headers, purpose):
            advice = "send the console's token as `Authorization: Bearer TOKEN`"
            raise HTTPException(401, advice, {"www-authenticate": "Bearer"})

    async def _sign_in(self, request: Request) -> Response:
        self._guard(request, "link")
        return _json({"session": access.credential(self._token, "session")})

    def _endpoint(self, route: Route, threads: CapacityLimiter) -> Callable[[Request], Awaitable[Response]]:
        def answer(call: Call) -> Response:
            try:
                return _json(route.answer(call))
            except InputError as error:
                raise HTTPException(_STATUSES.get(type(error), 400), str(error)) from None

        async def endpoint(request: Request) -> Response:
            self._guard(request, "session")
            call = Call(request.path_params, dict(request.query_params), await _body(request))
            return await to_thread.run_sync(self._budget.charging, partial(answer, call), limiter=threads)

        return endpoint


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async for part in request.stream():
            if len(body := body + part) > MOST_BODY:
                raise HTTPException(413, f"a request may have {MOST_BODY:,} bytes", {"connection": "close"})
    except ClientDisconnect:
        raise HTTPException(400) from None
    return body


def _json(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, _PRIVATE, "application/json")


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


async def _failure(_: Request, error: Exception) -> Response:
    log.error("the console could not answer a request: %r", error)
    return _json({"error": "the console could not answer; the service's log says why"}, 500)
