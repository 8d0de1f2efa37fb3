"""Events that are posted over HTTP."""

import logging
from contextlib import ExitStack, suppress
from typing import Any, Self

import httpx
from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator

from stream_anomaly import http_server
from stream_anomaly.addresses import fits_a_header, is_loopback, listen, parse_address, reachable_at
from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.pushed.endpoint import USAGE, Endpoint
from stream_anomaly_connectors.sources.pushed.spool import Spool, Spooled, SpoolReader

log = logging.getLogger(__name__)


class Http(Spooled):
    listen: str = "127.0.0.1:8080"
    token: SecretStr | None = None
    max_body: ByteSize = Field(ByteSize(10 << 20), gt=0, le=500 << 20)

    kind = "http"

    def open(self, position: dict[str, Any]) -> "Listener":
        return Listener(self, position)

    def look(self, position: dict[str, Any]) -> SpoolReader:
        """Also tries the address, which must be free unless it is the service that has it."""
        reader, address = SpoolReader(*self.found(position)), parse_address(self.listen)
        try:
            listen(address, "source").close()
        except InputError as error:
            reader.trouble = str(error).removeprefix("source: ")
            with suppress(httpx.HTTPError):
                if USAGE in httpx.get(f"{reachable_at(*address)}/events", trust_env=False).text:
                    reader.trouble = None
        return reader

    def describe(self) -> str:
        return f"the events posted to {self.listen}"

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not fits_a_header(token.get_secret_value()):
            raise ValueError("it must not be empty, and only ASCII can be sent in a header")
        return token

    @field_validator("listen")
    @classmethod
    def _an_address(cls, address: str) -> str:
        parse_address(address)
        return address

    @model_validator(mode="after")
    def _check(self) -> Self:
        host, _ = parse_address(self.listen)
        if not (self.token or is_loopback(host)):
            raise ValueError(f'other machines can reach {host}, so it needs a token: "${{EVENTS_TOKEN}}"')
        return self


class Listener(Spool):
    def __init__(self, source: Http, position: dict[str, Any]) -> None:
        with ExitStack() as stack:
            socket = stack.enter_context(listen(parse_address(source.listen), "source"))
            super().__init__(*source.found(position))
            stack.callback(super().close)
            token = source.token.get_secret_value().strip() if source.token else None
            endpoint = Endpoint(self, token, source.max_body, source.backlog)
            log.info("taking events at %s/events", reachable_at(*socket.getsockname()[:2]))
            stack.enter_context(http_server.serving(endpoint.app, socket))
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()
