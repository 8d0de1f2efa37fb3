"""A route of the API is a plain function, which runs in a worker thread and returns what is sent as JSON."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from stream_anomaly.errors import InputError

T = TypeVar("T")


class NotFound(InputError):
    """Answered with 404. Any other InputError gets 400."""


class Unavailable(InputError):
    """Answered with 503."""


class Call(NamedTuple):
    path: Mapping[str, str]
    query: Mapping[str, str]
    data: bytes

    def body(self, kind: type[T]) -> T:
        """The JSON that was sent. None counts as an empty object."""
        try:
            return msgspec.json.decode(self.data or b"{}", type=kind)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the request's body: {error}") from None

    def parameters(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.query, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"the request's query: {error}") from None


class Route(NamedTuple):
    method: str
    path: str  # below /api, such as /incidents/{incident}
    answer: Callable[[Call], object]
