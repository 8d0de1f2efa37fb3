"""Prometheus' HTTP API: a range query's answer as arrays, and what its failures mean."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

import httpx
import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.arrays import split_text, to_numpy
from stream_anomaly_connectors.web import cause_of

_MOST_BYTES = 128 << 20  # of an answer
_HINTS = {
    401: "; it wants a `username` and its `password`, or a `token`",
    404: "; `url` must be the address that /api/v1 is under",
}


class Failure(Exception):
    """The message holds no secret."""


class TooSlow(Failure):
    """Fewer steps may be answered in time."""


class Rejected(Failure):
    """The server is up, but won't evaluate this query over these steps."""


class Invalid(Rejected):
    """For a single step, that is the fault of the query itself."""


class Answer(NamedTuple):
    labels: list[dict[str, str]]  # of each series
    series: NDArray[np.int64]  # of each point, like the next two
    steps: NDArray[np.int64]  # its place among the times that were asked for
    values: NDArray[np.float64]
    warnings: list[str]


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}
    values: msgspec.Raw = msgspec.Raw(b"[]")
    histograms: msgspec.Raw = msgspec.Raw()


class _Data(msgspec.Struct):
    result: list[_Series] | None = None


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None


class Api:
    def __init__(self, client: httpx.Client, url: str, timeout: float) -> None:
        self._client, given = client, httpx.URL(url)
        root = re.sub(r"(/api/v1(/\w*)?|/graph)?/*$", "", given.path, count=1)
        # Thanos and VictoriaMetrics would otherwise answer with what some of their stores have.
        whole = {"partial_response": "false", "deny_partial_response": "1", "timeout": f"{timeout:g}"}
        self._url = given.copy_with(path=f"{root}/api/v1/query_range").copy_merge_params(whole)
        if given.scheme == "http":  # so it is near, and compressing would cost both ends more than it saves
            client.headers["accept-encoding"] = "identity"
        self._ahead = 0.0  # seconds, of our clock

    def now(self) -> float:
        """By the server's clock, if that is behind ours: it would make up steps that lie in its future."""
        return time.time() - self._ahead

    def query(self, promql: str, times: range) -> Answer:
        """The times are Unix seconds."""
        span = {"start": times[0], "end": times[-1], "step": times.step}
        status, body = self._get(self._url.copy_set_param("query", promql).copy_merge_params(span))
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.DecodeError, UnicodeDecodeError):
            reply = _Reply("")
        if status != 200 or reply.status != "success":
            raise _failure(status, " ".join(reply.error.split())[:300])
        series = (reply.data and reply.data.result) or []
        if any(len(own.histograms) for own in series):
            raise Invalid("it gives native histograms; take histogram_quantile or histogram_count of them")
        try:
            return _answer(series, times, reply.warnings or [])
        except ValueError:
            raise Failure("its answer has values that are no numbers") from None

    def close(self) -> None:
        self._client.close()

    def _get(self, url: httpx.URL) -> tuple[int, bytearray]:
        body, asked = bytearray(), time.time()
        try:
            with self._client.stream("GET", url) as reply:
                for part in reply.iter_bytes():
                    body += part
                    if len(body) > _MOST_BYTES:
                        raise Rejected(f"its answer has over {_MOST_BYTES >> 20} MB")
        except httpx.HTTPError as error:
            raise (TooSlow if isinstance(error, httpx.ReadTimeout) else Failure)(cause_of(error)) from None
        if reply.is_success and (date := parsedate_tz(reply.headers.get("date", ""))):
            self._ahead = max(asked - mktime_tz(date) - 1, 0)  # the date is rounded down
        return reply.status_code, body


def _failure(status: int, error: str) -> Failure:
    """Only the API's own words on a query are quoted. A proxy's may hold a secret."""
    if error and status in (400, 422):
        return (Invalid if status == 400 else Rejected)(error)
    if status == 200:
        return Failure(f"the answer is not that of Prometheus' API{_HINTS[404]}")
    words = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}{_HINTS.get(status, '')}"
    return (TooSlow if status in (413, 504) or (error and status >= 500) else Failure)(words)


def _answer(series: list[_Series], times: range, warnings: list[str]) -> Answer:
    """All `[time, "value"]` pairs are read as one list of numbers, with no Python object for a point."""
    texts = [bytes(own.values) for own in series]
    counts = [max(text.count(b"[") - 1, 0) for text in texts]
    joined = b",".join(text for text, count in zip(texts, counts, strict=True) if count)
    numbers = np.empty(0)
    if joined:
        numbers = to_numpy(split_text(joined.translate(None, b'[]" \t\r\n'), ",").cast(pa.float64()))
    moments, values = numbers.reshape(sum(counts), 2).T
    steps = np.rint((moments - times.start) / times.step).astype(np.int64)
    owners = np.arange(len(series)).repeat(counts)
    if not (asked := (steps >= 0) & (steps < len(times))).all():  # a cache may answer with more
        owners, steps, values = owners[asked], steps[asked], values[asked]
    return Answer([own.metric for own in series], owners, steps, values, warnings)
