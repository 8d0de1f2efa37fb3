"""A source's `format`, and the decoder for it. A format's libraries are imported only if it is used."""

import re
from importlib.util import find_spec
from typing import Any, Literal, Self

from pydantic import FilePath, field_validator, model_validator

from stream_anomaly.errors import InputError
from stream_anomaly.settings import Settings
from stream_anomaly_connectors.decoders.decoder import Decoder
from stream_anomaly_connectors.decoders.json import JsonMessages, JsonSchema
from stream_anomaly_connectors.decoders.registry import SchemaRegistry

_NEEDS = {"avro": ["fastavro"], "protobuf": ["google", "google.protobuf", "google.type", "grpc_tools"]}


class Formatted(Settings):
    format: Literal["json", "json-schema", "avro", "protobuf"] = "json"
    schema_registry: SchemaRegistry | None = None
    schema_file: FilePath | None = None
    message_type: str | None = None

    def decoder(self) -> Decoder:
        """A new one, for one reader."""
        if self.format not in _NEEDS:
            return JsonSchema() if self.format == "json-schema" or self.schema_registry else JsonMessages()
        from stream_anomaly_connectors.decoders.binary.decoders import FromFile, FromRegistry
        from stream_anomaly_connectors.decoders.binary.schema import BadSchema

        kind: Any
        if self.format == "avro":
            from stream_anomaly_connectors.decoders.binary.avro import Avro as kind
        else:
            from stream_anomaly_connectors.decoders.binary.protobuf import Protobuf as kind
        if self.schema_registry:
            return FromRegistry(self.schema_registry, self.format.upper(), kind.from_registry)
        assert self.schema_file
        try:
            schema = kind.from_file(self.schema_file, *filter(None, [self.message_type]))
        except BadSchema as error:
            raise InputError(f"schema_file: {self.schema_file} {error}") from None
        except (OSError, UnicodeError) as error:
            raise InputError(f"schema_file: cannot read {self.schema_file}: {error}") from None
        return FromFile(schema, self.schema_file.name)

    @field_validator("format", mode="before")
    @classmethod
    def _one_spelling(cls, given: Any) -> Any:
        return re.sub("json.?schema", "json-schema", str(given).lower())

    @field_validator("schema_registry", mode="before")
    @classmethod
    def _address_alone(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str | list) else given

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if self.message_type and not (self.format == "protobuf" and self.schema_file):
            raise ValueError("`message_type` is for `format: protobuf` with a `schema_file`")
        if self.format == "json" and self.schema_file:
            raise ValueError("`schema_file` needs `format: avro` or `format: protobuf`")
        if self.format in _NEEDS and bool(self.schema_registry) == bool(self.schema_file):
            raise ValueError(f"`format: {self.format}` needs either a `schema_registry` or a `schema_file`")
        if not all(map(find_spec, _NEEDS.get(self.format, ()))):
            raise ValueError(
                f"`format: {self.format}` needs stream-anomaly installed with its `{self.format}` extra"
            )
        if self.schema_file:
            self.decoder()  # so a mistake in the file shows before the state is touched
        return self
