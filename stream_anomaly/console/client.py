"""The command line's way to the running service."""

from pathlib import Path
from typing import Any

import httpx

from stream_anomaly.config import ConsoleConfig
from stream_anomaly.console.access import credential, token_of
from stream_anomaly.console.address import local_url
from stream_anomaly.errors import InputError

_TIMEOUT = 60  # seconds


class Client:
    def __init__(self, settings: ConsoleConfig, folder: Path) -> None:
        self._url, self._public = local_url(folder), settings.url
        self._token = token_of(settings, folder)

    def call(self, method: str, path: str, body: object = None, **query: str | int) -> Any:
        """`path` is below /api. Returns the answer's JSON."""
        try:
            reply = httpx.request(
                method,
                f"{self._url}/api{path}",
                params=query,
                json=body,
                headers={"authorization": f"Bearer {self._token}"},
                timeout=_TIMEOUT,
                trust_env=False,  # a proxy must not see the token
            )
        except httpx.HTTPError as error:
            raise OSError(f"the service at {self._url} did not answer ({type(error).__name__})") from None
        if reply.status_code == 401:
            raise InputError("the running service has another token than this config gives")
        if reply.is_error:
            raise (InputError if reply.is_client_error else OSError)(reply.json()["error"])
        return reply.json()

    def sign_in_link(self) -> str:
        self.call("POST", "/session")  # so that a link is never one that will be refused
        return f"{(self._public or self._url).rstrip('/')}/#code={credential(self._token, 'link')}"
