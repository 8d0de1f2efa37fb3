"""What the sinks that post JSON share."""

import logging
import re
import ssl
import time
from collections.abc import Collection, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, ClassVar, Self

import httpx
from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from stream_anomaly.durations import SECOND
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.sinks.sink import Deferred, Refused, Sink, Undelivered

_BUSY = {408, 425, 429}  # the statuses from 400 to 499 that say nothing of the request
_LONGEST_WAIT = 3600

logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log each URL


class HttpSink(Sink):
    # A deploy or a rotated credential can cause any other status, even 400 for a wrong signature.
    final_statuses: ClassVar[tuple[int, ...]] = (410,)

    url: SecretStr
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    timeout: Duration = Field(15 * SECOND, gt=0)
    ca: FilePath | None = None  # the authorities that this sink trusts, in place of the public ones

    def post(
        self, body: bytes, headers: Mapping[str, str] | None = None, url: httpx.URL | None = None
    ) -> None:
        """Neither httpx's messages nor the reply's body are passed on: both may quote a secret."""
        reply = self.request("POST", url or self.url.get_secret_value(), content=body, headers=headers)
        if not reply.is_success:
            wait = _seconds_in(reply.headers.get("retry-after", ""))
            raise failure_of(reply.status_code, self.final_statuses, wait)

    def request(self, method: str, url: httpx.URL | str, **content: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **content)
        except httpx.HTTPError as error:
            raise Undelivered(_cause(error)) from None

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> httpx.Client:
        headers = httpx.Headers({"content-type": "application/json", "user-agent": "stream-anomaly"})
        headers.update({name: value.get_secret_value().strip() for name, value in self.headers.items()})
        try:
            trusted = ssl.create_default_context(cafile=self.ca) if self.ca else httpx.create_ssl_context()
        except OSError:
            raise ValueError(
                f"{'ca' if self.ca else 'SSL_CERT_FILE'} names no file of PEM certificates"
            ) from None
        try:
            return httpx.Client(headers=headers, timeout=self.timeout / SECOND, verify=trusted)
        except (ValueError, httpx.InvalidURL):
            raise ValueError(
                "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http://, https://, socks5:// or socks5h:// "
                "addresses, and NO_PROXY a list of hosts"
            ) from None

    @model_validator(mode="after")
    def _client_can_be_made(self) -> Self:
        """So that a wrong `ca` or proxy shows at the start, and not with the first alert."""
        _ = self._client
        return self

    @field_validator("url")
    @classmethod
    def _web_address(cls, url: SecretStr) -> SecretStr:
        try:
            parts = httpx.URL(url.get_secret_value().strip())
        except httpx.InvalidURL:
            parts = httpx.URL()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise ValueError("must be a web address that starts with https:// or http://")
        return SecretStr(str(parts))

    @field_validator("headers")
    @classmethod
    def _one_line_each(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            text = value.get_secret_value().strip()
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and text.isascii() and text.isprintable()):
                raise ValueError(f"{name!r} needs a name without spaces and a value of one line of ASCII")
        return headers


def failure_of(status: int, final: Collection[int], wait: float = 0) -> Undelivered:
    words = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in final:
        return Refused(words)
    return (Deferred if httpx.codes.is_client_error(status) and status not in _BUSY else Undelivered)(
        words, wait
    )


def _cause(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no reply in time"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the receiver's certificate is not trusted; the sink's `ca` can name your own authority"
    if isinstance(error, httpx.ProxyError):
        return "the proxy did not connect us"
    return "cannot connect" if isinstance(error, httpx.ConnectError) else f"no reply ({type(error).__name__})"


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after):
        return min(float(retry_after), _LONGEST_WAIT)
    date = parsedate_tz(retry_after)
    return min(mktime_tz(date) - time.time(), _LONGEST_WAIT) if date else 0
