"""A stand-in for a Schema Registry, and Confluent's own serializers to write with."""

import json
import os
import re
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from stream_anomaly_connectors.decoders.binary.protoc import compile_file
from stream_anomaly_connectors.decoders.formats import Formatted
from tests.services import LoopbackServer

REAL_REGISTRY = os.environ.get("TEST_SCHEMA_REGISTRY")
needs_real_registry = pytest.mark.skipif(not REAL_REGISTRY, reason="TEST_SCHEMA_REGISTRY names no registry")


class StandIn(LoopbackServer):
    """Registers and serves schemas as Confluent's does. A `refusal` is its status for every read."""

    def __init__(self, authorization=None, tls=None):
        self.schemas, self.subjects, self.reads = [], {}, []
        self.authorization, self.refusal, self.hidden = authorization, None, set()
        self.compiles = True  # Karapace fails to, where a schema has references
        super().__init__(_Handler, tls)

    def register(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return schema | {"id": number, "subject": subject, "version": versions.index(number) + 1}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["content-length"])))
        usual = {"schemaType": "AVRO", "references": []}  # which the registry leaves out of its answers
        schema = {name: value for name, value in given.items() if value and value != usual.get(name)}
        self._answer(200, self.server.register(unquote(urlsplit(self.path).path.split("/")[2]), schema))

    def do_GET(self):
        registry, address = self.server, urlsplit(self.path)
        if not address.path.startswith(("/schemas/", "/subjects/")):
            return self._answer(404, {"error_code": 404})
        registry.reads.append((address.path, parse_qs(address.query)))
        if registry.refusal:
            return self._answer(registry.refusal, {"error_code": registry.refusal})
        if not registry.compiles and self.path.startswith("/schemas/") and "serialized" in address.query:
            return self._answer(500, {"error_code": 500})
        if self.headers.get("authorization") != registry.authorization:
            return self._answer(401, {"error_code": 401, "message": self.headers.get("authorization")})
        if found := re.fullmatch(r"/schemas/ids/(\d+)", address.path):
            number = int(found[1])
        else:
            found = re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", address.path)
            number = dict(enumerate(registry.subjects.get(unquote(found[1]), ()), 1)).get(int(found[2]), 0)
        if not 0 < number <= len(registry.schemas) or number in registry.hidden:
            return self._answer(404, {"error_code": 40403})
        self._answer(200, registry.schemas[number - 1] | {"id": number})

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("content-length", str(len(body := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Writer:
    """Each method makes one of Confluent's serializers, as a function from a message to its bytes."""

    def __init__(self, url):
        from confluent_kafka.schema_registry import SchemaRegistryClient

        self.client = SchemaRegistryClient({"url": url})

    def reference(self, name, text, kind="AVRO"):
        from confluent_kafka.schema_registry import Schema, SchemaReference

        self.client.register_schema(subject := uuid.uuid4().hex, Schema(text, kind))
        return SchemaReference(name, subject, 1)

    def avro(self, schema, references=()):
        from confluent_kafka.schema_registry import Schema
        from confluent_kafka.schema_registry.avro import AvroSerializer

        return _bound(AvroSerializer(self.client, Schema(json.dumps(schema), "AVRO", list(references))))

    def protobuf(self, kind):
        from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

        return _bound(ProtobufSerializer(kind, self.client))

    def json(self):
        from confluent_kafka.schema_registry.json_schema import JSONSerializer

        schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Event", "type": "object"}
        return _bound(JSONSerializer(json.dumps(schema), self.client))


def _bound(serializer):
    from confluent_kafka.serialization import MessageField, SerializationContext

    context = SerializationContext(uuid.uuid4().hex, MessageField.VALUE)
    return lambda message: serializer(message, context)


def record(name="Event", /, **fields):
    """An Avro record."""
    return {"type": "record", "name": name, "fields": [{"name": one, "type": fields[one]} for one in fields]}


def classes(path):
    """Gives the class of each message in a .proto file, by its full name."""
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString(compile_file(path)).file:
        pool.Add(file)
    return lambda name: GetMessageClass(pool.FindMessageTypeByName(name))


def decoder_for(**settings):
    return Formatted.parse(settings).decoder()


def read(decoder, bodies, *columns):
    """The columns as lists; all of them, if none is named. Times are nanoseconds."""
    if not decoder.is_ready(bodies):
        decoder.prepare(bodies)
    rows = decoder.decode(bodies, columns).rows if columns else decoder.sample(bodies)
    rows.validate(full=True)
    return {
        name: (column.view("int64") if "timestamp" in str(column.type) else column).to_pylist()
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
    }


def damaged(bodies, random):
    """Each message cut short, with a byte changed, and with one added."""
    for body in bodies:
        place, byte = random.integers(len(body)), random.bytes(1)
        yield from (body[:place], body[:place] + byte + body[place + 1 :], body[:place] + byte + body[place:])
