"""A Schema Registry with Confluent's API, and the two requests that reading needs."""

from collections.abc import Container
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import quote

import httpx
import msgspec
from pydantic import BeforeValidator, Field

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders.decoder import Unavailable
from stream_anomaly_connectors.web import WebAddress, WebService, cause_of, public

_TIMEOUT = 5  # seconds
_ADVICE = {
    401: "; check its `username` and `password`, or its `token`",
    403: "; these credentials may not read the schema",
    404: "; check the path of its `url`",
}


class SchemaRegistry(WebService):
    url: Annotated[
        tuple[WebAddress, ...],
        BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given),
        Field(min_length=1),
    ]


class NotRegistered(Exception):
    """The registry has answered that it has no such schema."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class Registry:
    """Each call raises Unavailable if no address gives an answer."""

    def __init__(self, settings: SchemaRegistry) -> None:
        self._urls = list(settings.url)
        try:
            self._client = settings.client(_TIMEOUT)
        except InputError as error:  # it worked at the start, so a certificate may just be being replaced
            raise Unavailable(f"schema_registry: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def ping(self) -> None:
        """Asks for a schema that it may well lack or forbid, since a reader may have no other right."""
        with suppress(NotRegistered):
            self._get("schemas/ids/1", "schema 1", unknown=(403, 404))

    def schema(self, number: int) -> tuple[str, dict[str, str]]:
        """Its type, and texts by name: those that it refers to, each after its own, and last itself."""
        own, texts = self._get(path := f"schemas/ids/{number}", what := f"schema {number}"), dict[str, str]()
        kind = own.schema_type or "AVRO"
        get, seen = self._compiled if kind == "PROTOBUF" else self._get, set[str]()

        def add(name: str, registered: _Registered) -> None:
            for one in registered.references or ():
                if one.name not in seen and not one.name.startswith("google/protobuf/"):
                    seen.add(one.name)
                    version = f"subjects/{quote(one.subject, safe='')}/versions/{one.version}"
                    needed = f"version {one.version} of {one.subject!r}, which {what} refers to"
                    add(one.name, get(version, needed, {"deleted": "true"}))
            texts[name] = registered.schema

        add("", get(path, what, {}) if kind == "PROTOBUF" else own)
        return kind, texts

    def _compiled(self, path: str, what: str, query: dict[str, str]) -> _Registered:
        """Confluent takes text that protoc refuses, so it is asked to compile it. Karapace may fail to."""
        try:
            return self._get(path, what, query | {"format": "serialized"})
        except Unavailable:
            return self._get(path, what, query)

    def _get(
        self, path: str, what: str, query: dict[str, str] | None = None, unknown: Container[int] = ()
    ) -> _Registered:
        for url in self._urls:
            name = f"the schema registry at {public(url)}"
            try:
                reply = self._client.get(f"{url.get_secret_value().rstrip('/')}/{path}", params=query)
                if reply.is_success:
                    self._urls.sort(key=lambda other: other is not url)
                    return msgspec.json.decode(reply.content, type=_Registered)
                if _is_unknown(reply) or reply.status_code in unknown:
                    raise NotRegistered(f"{name} has no {what}")
                status = reply.status_code
                cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}{_ADVICE.get(status, '')}"
            except httpx.HTTPError as error:
                cause = cause_of(error)
            except msgspec.DecodeError:
                cause = f"its answer is no schema{_ADVICE[404]}"
        raise Unavailable(f"{name}: {cause}")


def _is_unknown(reply: httpx.Response) -> bool:
    """A proxy or a wrong path gives 404 too, but not with one of the API's codes of five digits."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(reply.content, type=_Refusal).error_code // 100 == 404
    return False
