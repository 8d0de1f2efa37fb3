"""`POST /events`, which answers once the events are in the spool."""

import asyncio
import hashlib
import hmac

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stream_anomaly_connectors.sources.pushed.body import messages_in, too_large, unzipped
from stream_anomaly_connectors.sources.pushed.spool import Batch, Spool

USAGE = "POST a JSON array of objects, or JSON Lines, in UTF-8, to /events"
_LONGEST_UPLOAD = 60  # seconds
_KEPT_OF_A_BAD_BODY = 8192  # bytes
_RETRY = {"retry-after": "1"}


class Endpoint:
    def __init__(self, spool: Spool, token: str | None, most_body: int, most_unread: int) -> None:
        self._spool, self._token, self._most_body, self._most_unread = spool, token, most_body, most_unread
        self._in_memory = 0  # bytes of the requests that have yet to be answered
        self._waiting: list[Batch] = []
        self._next_commit: asyncio.Task[bool] | None = None
        routes = [Route("/events", self._post, methods=["POST"])]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
        self.app.router.redirect_slashes = False

    async def _post(self, request: Request) -> Response:
        self._guard(request.headers)
        body = bytearray()
        try:
            async with asyncio.timeout(_LONGEST_UPLOAD):
                async for part in request.stream():
                    body += part
                    self._in_memory += len(part)
                    self._check_size(len(body))
            return JSONResponse({"accepted": await self._accept(bytes(body), request.headers)})
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body must come within {_LONGEST_UPLOAD} seconds") from None
        finally:
            self._in_memory -= len(body)

    def _guard(self, headers: Headers) -> None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                advice = "send the source's token as `Authorization: Bearer TOKEN`"
                raise HTTPException(401, advice, {"www-authenticate": "Bearer"})
        elif "origin" in headers:  # any page in a browser on this machine can post to loopback
            raise HTTPException(403, "a browser's request is refused unless the source has a token")
        if headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
            raise HTTPException(415, "send the body as it is, or with gzip", {"accept-encoding": "gzip"})
        if int(headers.get("content-length", 0)) > self._most_body:
            raise too_large(f"{self._most_body:,} bytes")

    def _check_size(self, own: int) -> None:
        if own > self._most_body:
            raise too_large(f"{self._most_body:,} bytes")
        if (others := self._spool.unread + self._in_memory - own) and others + own > self._most_unread:
            raise HTTPException(429, "events come faster than they are judged; send these again", _RETRY)

    async def _accept(self, body: bytes, headers: Headers) -> int:
        if headers.get("content-encoding", "").lower() == "gzip":
            body = unzipped(body, self._most_body)
        try:
            messages = messages_in(body)
        except (ValueError, RecursionError) as error:
            await self._store(Batch(msgspec.msgpack.encode([body[:_KEPT_OF_A_BAD_BODY]])))  # to be counted
            raise HTTPException(400, f"the body can't be read ({error}); {USAGE}") from None
        if messages:
            key = headers.get("idempotency-key")
            digest = hashlib.sha256(f"{key}\n".encode() + body).digest()[:16] if key else None
            await self._store(Batch(msgspec.msgpack.encode(messages), key=digest))
        return len(messages)

    async def _store(self, batch: Batch) -> None:
        """The requests that come during one commit share the next."""
        self._waiting.append(batch)
        self._next_commit = self._next_commit or asyncio.create_task(self._commit())
        if not await asyncio.shield(self._next_commit):
            raise HTTPException(503, "the events can't be stored; send them again", _RETRY)

    async def _commit(self) -> bool:
        """It blocks the server, since another thread would have to wait twice for the interpreter's lock."""
        batches, self._waiting, self._next_commit = self._waiting, [], None
        return self._spool.append(batches)


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    words = USAGE if error.status_code in (404, 405) else error.detail
    return JSONResponse({"error": words}, error.status_code, error.headers)
