"""What the sinks that post JSON share."""

import logging
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property

import httpx
from pydantic import Field, SecretStr, field_validator

from stream_anomaly.durations import SECOND
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.sinks.sink import Refused, Sink, Undelivered

_PASSING = {408, 425, 429}  # the statuses under 500 that are worth another try
_LONGEST_WAIT = 3600

logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log each URL


class HttpSink(Sink):
    url: SecretStr
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    timeout: Duration = Field(15 * SECOND, gt=0)

    def post(
        self, body: bytes, headers: Mapping[str, str] | None = None, url: httpx.URL | None = None
    ) -> None:
        """Neither httpx's messages nor the reply's body are passed on: both may quote a secret."""
        try:
            reply = self._client.post(url or self.url.get_secret_value(), content=body, headers=headers)
        except httpx.HTTPError as error:
            raise Undelivered(_cause(error)) from None
        if reply.is_success:
            return
        status = f"HTTP {reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".strip()
        if reply.is_client_error and reply.status_code not in _PASSING:
            raise Refused(status)
        raise Undelivered(status, _seconds_in(reply.headers.get("retry-after", "")))

    def prepare(self) -> None:
        _ = self._client  # loading the authorities' certificates takes a while

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> httpx.Client:
        headers = httpx.Headers({"content-type": "application/json", "user-agent": "stream-anomaly"})
        headers.update({name: value.get_secret_value().strip() for name, value in self.headers.items()})
        return httpx.Client(headers=headers, timeout=self.timeout / SECOND)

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


def _cause(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no reply in time"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the receiver's certificate is not trusted; SSL_CERT_FILE can name your own authority"
    return "cannot connect" if isinstance(error, httpx.ConnectError) else f"no reply ({type(error).__name__})"


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after):
        return min(float(retry_after), _LONGEST_WAIT)
    date = parsedate_tz(retry_after)
    return min(mktime_tz(date) - time.time(), _LONGEST_WAIT) if date else 0
