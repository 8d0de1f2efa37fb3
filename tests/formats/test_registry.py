"""Bytes from Confluent's serializers, with their schemas in a registry."""

import json
import pickle
import ssl
import subprocess
from base64 import b64encode
from decimal import Decimal

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders import formats
from stream_anomaly_connectors.decoders.binary import decoders
from stream_anomaly_connectors.decoders.decoder import Unavailable
from tests.formats.helpers import (
    REAL_REGISTRY,
    StandIn,
    Writer,
    classes,
    decoder_for,
    needs_real_registry,
    read,
    record,
)
from tests.services import free_address

ONE, NUMBER = b"\0\0\0\0\1\2", {"schema": '"long"'}
COMMON = 'syntax = "proto3"; package common; message Money { int64 cents = 1; }'
EVENTS = """syntax = "proto3"; package shop;
import "common/money.proto"; import "google/protobuf/timestamp.proto";
message View { string page = 1; }
message Payment {
  message Refund { common.Money total = 4; }
  common.Money total = 1;
  google.protobuf.Timestamp time = 2;
}
"""


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_real_registry)])
def url(request, registry):
    return registry.url if request.param == "stand-in" else REAL_REGISTRY


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/money.proto").write_text(COMMON)
    (tmp_path / "events.proto").write_text(EVENTS)
    return classes(tmp_path / "events.proto")


def test_avro_schemas_change_within_a_batch(url):
    writer, cents = Writer(url), {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    first = writer.avro(record(shop="string", amount="int", old="string"))
    renamed = record(new=["null", "string"], amount=cents, store="string")
    renamed["fields"][2]["aliases"] = ["shop"]
    second = writer.avro(renamed)
    bodies = [
        first({"shop": "a", "amount": 1, "old": "x"}),
        second({"store": "b", "amount": Decimal("2.10"), "new": "y"}),
        None,
        b"{}",
        first({"shop": "c", "amount": 3, "old": "z"}),
    ]
    decoder = decoder_for(format="avro", schema_registry=url)
    assert read(decoder, bodies, "shop", "amount", "old", "new") == {
        "shop": ["a", "b", "c"],
        "amount": [1, 2.1, 3],
        "old": ["x", None, "z"],
        "new": [None, "y", None],
    }
    assert decoder.decode(bodies, ("shop",)).indices.tolist() == [0, 1, 4]


def test_avro_references_are_followed(url):
    writer = Writer(url)
    money = writer.reference("shop.Money", json.dumps(record("shop.Money", cents="long")))
    write = writer.avro(record(total="shop.Money", tax="shop.Money"), [money])
    body = write({"total": {"cents": 5}, "tax": {"cents": 1}})
    decoder = decoder_for(format="avro", schema_registry=url)
    assert read(decoder, [body]) == {"total.cents": [5], "tax.cents": [1]}


def test_a_topic_may_hold_a_union_of_references_that_share_a_type(registry):
    money = record("shop.Money", cents="long")
    parts = {"shop.Paid": record("shop.Paid", total=money), "shop.Refund": record("shop.Refund", back=money)}
    for name, schema in parts.items():
        registry.register(f"{name}/v", {"schema": json.dumps(schema)})
    references = [{"name": name, "subject": f"{name}/v", "version": 1} for name in parts]
    registry.register("all", {"schema": '["shop.Paid", {"type": "shop.Refund"}]', "references": references})
    bodies = [b"\0\0\0\0\3\0\2", b"\0\0\0\0\3\2\4"]
    decoder = decoder_for(format="avro", schema_registry=registry.url)
    assert read(decoder, bodies) == {"total.cents": [1, None], "back.cents": [None, 2]}


def test_protobuf_types_and_references_are_told_apart(url, shop):
    writer = Writer(url)
    messages = [
        shop("shop.Payment")(total={"cents": 5}, time={"seconds": 1}),
        shop("shop.View")(page="/"),
        shop("shop.Payment.Refund")(total={"cents": -2}),
    ]
    bodies = [writer.protobuf(type(message))(message) for message in messages]
    assert read(decoder_for(format="protobuf", schema_registry=url), bodies) == {
        "page": [None, "/", None],
        "total.cents": [5, None, -2],
        "time": [10**9, None, None],
    }


def test_a_registry_may_give_protobuf_as_text(url, registry, shop):
    from confluent_kafka.schema_registry import Schema

    writer, registry.compiles = Writer(url), False
    money = writer.reference("common/money.proto", COMMON, "PROTOBUF")
    number = writer.client.register_schema(f"{money.subject}-events", Schema(EVENTS, "PROTOBUF", [money]))
    body = number.to_bytes(5) + b"\2\2" + shop("shop.Payment")(total={"cents": 5}).SerializeToString()
    assert read(decoder_for(format="protobuf", schema_registry=url), [body], "total.cents") == {
        "total.cents": [5]
    }


@pytest.mark.parametrize("settings", [{"format": "json_schema"}, {"schema_registry": "http://127.0.0.1:1"}])
def test_json_schema_needs_no_registry(url, settings):
    write = Writer(url).json()
    bodies = [write({"card": {"country": "DE"}}), None, b'{"card": {"country": "FR"}}']
    assert read(decoder_for(**settings), bodies) == {"card.country": ["DE", "FR"]}


def test_a_schema_of_another_format_is_named(url):
    body = Writer(url).json()({})
    decoder = decoder_for(format="avro", schema_registry=url)
    assert read(decoder, [body], "a") == {"a": []}
    assert "the source needs `format: json-schema`" in decoder.fault(body)


def test_an_unknown_id_is_given_up_unless_the_registry_knows_none(url, monkeypatch):
    monkeypatch.setattr(decoders, "_REPLICATION", 0.1)
    stray, decoder = b"\0\7\7\7\7\2", decoder_for(format="avro", schema_registry=url)
    with pytest.raises(Unavailable, match="may not be the producers' registry"):
        decoder.prepare([stray] * 20)
    assert read(decoder, [stray] * 20 + [Writer(url).avro(record(a="int"))({"a": 1})], "a") == {"a": [1]}
    assert "has no schema 117901063" in decoder.fault(stray)


def test_strays_are_waited_for_only_now_and_then(registry, monkeypatch):
    monkeypatch.setattr(decoders, "_REPLICATION", 0.1)
    decoder = decoder_for(format="avro", schema_registry=registry.url)
    decoder.prepare([ONE])
    monkeypatch.setattr(decoders, "_REPLICATION", 30)
    registry.reads.clear()
    decoder.prepare([b"\0\0\0\0\2"])
    assert len(registry.reads) == 1


def test_a_text_may_refer_to_a_descriptor(registry, shop):
    compiled = b64encode(shop("common.Money").DESCRIPTOR.file.serialized_pb).decode()
    registry.register("money", {"schemaType": "PROTOBUF", "schema": compiled})
    money = {"name": "common/money.proto", "subject": "money", "version": 1}
    registry.register("events", {"schemaType": "PROTOBUF", "schema": EVENTS, "references": [money]})
    decoder = decoder_for(format="protobuf", schema_registry=registry.url)
    assert read(decoder, [b"\0\0\0\0\2\2\2\x0a\2\x08\5"], "total.cents") == {"total.cents": [5]}
    assert registry.reads[-1] == (
        "/subjects/money/versions/1",
        {"deleted": ["true"], "format": ["serialized"]},
    )


def test_a_descriptor_may_leave_its_type_names_unresolved(registry):
    inner = {"name": "Money", "field": [{"name": "cents", "number": 1, "type": "TYPE_INT64"}]}
    fields = [
        {"name": "total", "number": 1, "type_name": "Money"},
        {"name": "tax", "number": 2, "type_name": "confluent.type.Decimal"},
    ]
    file = FileDescriptorProto(
        name="default",
        package="shop",
        syntax="proto3",
        dependency=["confluent/type/decimal.proto"],
        message_type=[{"name": "Payment", "field": fields}, inner],
    )
    registry.register("a", {"schemaType": "PROTOBUF", "schema": b64encode(file.SerializeToString()).decode()})
    decoder = decoder_for(format="protobuf", schema_registry=registry.url)
    assert read(decoder, [b"\0\0\0\0\1\0\x0a\2\x08\5"]) == {"total.cents": [5], "tax": [None]}


def test_a_schema_that_does_not_compile_costs_no_message(registry):
    outside = {"name": "../outside.proto", "subject": "common", "version": 1}
    registry.register("common", {"schemaType": "PROTOBUF", "schema": COMMON})
    text = 'syntax = "proto3"; import "../outside.proto";'
    registry.register("a", {"schemaType": "PROTOBUF", "schema": text, "references": [outside]})
    with pytest.raises(Unavailable, match="schema 2 does not compile"):
        decoder_for(format="protobuf", schema_registry=registry.url).prepare([b"\0\0\0\0\2\0"])


def test_a_schema_is_fetched_once_in_each_process(registry):
    registry.register("numbers", NUMBER)
    sent = pickle.dumps(decoder_for(format="avro", schema_registry=registry.url))
    assert [read(pickle.loads(sent), [ONE]) for _ in range(3)] == [{"value": [1]}] * 3
    assert len(registry.reads) == 1


@pytest.mark.parametrize("status", [301, 403, 404, 429, 500])
def test_no_other_answer_is_taken_for_an_unknown_schema(registry, monkeypatch, status):
    monkeypatch.setattr(decoders, "_REPLICATION", 0)
    registry.refusal = status
    with pytest.raises(Unavailable, match=f"the schema registry at {registry.url}: HTTP {status}"):
        decoder_for(format="avro", schema_registry=registry.url).prepare([ONE])


def test_the_next_address_is_tried(registry):
    registry.register("numbers", NUMBER)
    decoder = decoder_for(format="avro", schema_registry=f"http://{free_address()}, {registry.url}/")
    assert read(decoder, [ONE]) == {"value": [1]}


@pytest.mark.parametrize(
    ("authorization", "settings"),
    [
        (
            "Basic " + b64encode(b"ann:s3cret").decode(),
            lambda url, secret: {"url": url, "username": "ann", "password": secret},
        ),
        (
            "Basic " + b64encode(b"ann:s3cret").decode(),
            lambda url, secret: url.replace("//", f"//ann:{secret}@"),
        ),
        ("Bearer s3cret", lambda url, secret: {"url": url, "token": f"{secret}\n"}),
        ("Own s3cret", lambda url, secret: {"url": url, "headers": {"Authorization": f"Own {secret}"}}),
    ],
)
def test_credentials_are_sent_and_never_shown(authorization, settings):
    with StandIn(authorization) as registry:
        registry.register("numbers", NUMBER)
        right, wrong = (
            formats.Formatted.parse({"format": "avro", "schema_registry": settings(registry.url, secret)})
            for secret in ("s3cret", "s3cret-old")
        )
        assert read(right.decoder(), [ONE]) == {"value": [1]}
        with pytest.raises(Unavailable, match="HTTP 401 Unauthorized; check its `username`") as refused:
            wrong.decoder().prepare([])
    assert "s3cret" not in f"{refused.value} {wrong!r}"


def test_tls_in_both_directions(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -passout pass:phrase -subj /CN=registry"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key, "phrase")
    context.verify_mode = ssl.CERT_REQUIRED
    with StandIn(tls=context) as registry:
        registry.register("numbers", NUMBER)

        def with_tls(**tls):
            return read(decoder_for(format="avro", schema_registry={"url": registry.url, "tls": tls}), [ONE])

        assert with_tls(ca=certificate, certificate=certificate, key=key, password="phrase") == {"value": [1]}
        with pytest.raises(Unavailable, match="its certificate is not trusted"):
            with_tls()
        with pytest.raises(Unavailable):
            with_tls(ca=certificate)
        with pytest.raises(InputError, match="with the key's `password`"):
            with_tls(certificate=certificate, key=key)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"format": "avro"}, "needs either a `schema_registry` or a `schema_file`"),
        ({"format": "thrift"}, "format: Input should be 'json', 'json-schema', 'avro' or 'protobuf'"),
        ({"schema_file": __file__}, "`schema_file` needs `format: avro`"),
        ({"format": "avro", "schema": "a.avsc"}, "did you mean 'schema_file'"),
        ({"format": "avro", "schema_registry": "localhost:8081"}, "starts with https:// or http://"),
        ({"schema_registry": {"url": "http://a", "password": "b"}}, "give a `username` and its `password`"),
        (
            {"schema_registry": "http://a", "message_type": "A"},
            "is for `format: protobuf` with a `schema_file`",
        ),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        decoder_for(**settings)


@pytest.mark.parametrize("name", ["avro", "protobuf"])
def test_a_missing_extra_is_named(monkeypatch, name):
    monkeypatch.setattr(formats, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=f"installed with its `{name}` extra"):
        decoder_for(format=name, schema_registry="http://127.0.0.1:1")
