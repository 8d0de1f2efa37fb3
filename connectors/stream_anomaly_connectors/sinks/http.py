"""What the sinks that post JSON share."""

import re
import time
from collections.abc import Collection, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, ClassVar, Self

import httpx
from pydantic import Field, FilePath, model_validator

from stream_anomaly.durations import SECOND
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.kafka.connection import Tls
from stream_anomaly_connectors.sinks.sink import Deferred, Refused, Sink, Undelivered
from stream_anomaly_connectors.web import Headers, WebAddress, cause_of, make_client

_BUSY = {408, 425, 429}  # the statuses from 400 to 499 that say nothing of the request
_LONGEST_WAIT = 3600


class HttpSink(Sink):
    # A deploy or a rotated credential can cause any other status, even 400 for a wrong signature.
    final_statuses: ClassVar[tuple[int, ...]] = (410,)

    url: WebAddress
    headers: Headers = Field(default_factory=dict)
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
            raise Undelivered(cause_of(error)) from None

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> httpx.Client:
        client = make_client(self.headers, Tls(ca=self.ca), self.timeout / SECOND)
        client.headers.setdefault("content-type", "application/json")
        return client

    @model_validator(mode="after")
    def _client_can_be_made(self) -> Self:
        """So that a wrong `ca` or proxy shows at the start, and not with the first alert."""
        _ = self._client
        return self


def failure_of(status: int, final: Collection[int], wait: float = 0) -> Undelivered:
    words = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in final:
        return Refused(words)
    kind = Deferred if httpx.codes.is_client_error(status) and status not in _BUSY else Undelivered
    return kind(words, wait)


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after):
        return min(float(retry_after), _LONGEST_WAIT)
    date = parsedate_tz(retry_after)
    return min(mktime_tz(date) - time.time(), _LONGEST_WAIT) if date else 0
