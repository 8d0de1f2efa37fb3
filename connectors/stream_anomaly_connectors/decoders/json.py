"""A JSON object in each message, read as a file's are."""

import re
from contextlib import suppress

import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders.decoder import HEADER, SAMPLED, Bodies, Decoded, Decoder
from stream_anomaly_connectors.sources.files import json_objects
from stream_anomaly_connectors.sources.files.lines import is_utf8

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


class Json(Decoder):
    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        bodies, fields = bodies[:SAMPLED], json_objects.Fields("the source")
        with suppress(InputError):  # too many fields; the first ones still serve
            fields.add(sorted(json_objects.objects(bodies), key=lambda record: len(record) > SAMPLED))
        return json_objects.decode(bodies, fields.by_column())[0]

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        return Decoded(*json_objects.decode(bodies, {name: _fields(name) for name in columns}))


JSON = Json()


class JsonMessages(Json):
    """For a source that could have been given another `format`."""

    def fault(self, body: bytes) -> str | None:
        if body[:1] == b"\0" and json_objects.objects([body[HEADER:]]):
            return "it is JSON behind a schema's id; the source needs `format: json-schema`"
        if body.lstrip()[:1] != b"{" and (_CONTROL.search(body) or not is_utf8(body)):
            return "it is binary, not JSON; set the source's `format` to avro or protobuf"
        return None


class JsonSchema(JsonMessages):
    """JSON behind Confluent's header. It names its own fields, so the schema is never fetched."""

    def sample(self, bodies: Bodies) -> pa.RecordBatch:
        return super().sample(_without_headers(bodies[:SAMPLED]))

    def decode(self, bodies: Bodies, columns: tuple[str, ...]) -> Decoded:
        return super().decode(_without_headers(bodies), columns)

    def fault(self, body: bytes) -> str | None:
        return super().fault(_without_headers([body])[0] or b"")


def _without_headers(bodies: Bodies) -> Bodies:
    return [body[HEADER:] if body and not body[0] else body for body in bodies]


def _fields(name: str) -> list[json_objects.Field]:
    """`a.b` is the field b within a, or a field with a dot in its name."""
    parts = name.split(".")
    paths = [(".".join(parts[:cut]), *parts[cut:]) for cut in range(1, len(parts) + 1)]
    return paths + [(*parts[:cut], ".".join(parts[cut:])) for cut in range(1, len(parts) - 1)]
