"""The kernel reads what Google's library writes."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.decoders.binary.protoc import compile_file
from tests.formats.helpers import classes, damaged, decoder_for, read

SCALARS = {
    "double": -0.1,
    "float": 2.5,
    "int32": -5,
    "int64": -(2**63),
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 1,
    "sint32": -(2**31),
    "sint64": 2**63 - 1,
    "fixed32": 2**32 - 1,
    "fixed64": 2**64 - 1,
    "sfixed32": -7,
    "sfixed64": -(2**62),
    "bool": True,
    "string": "Zürich",
}
EVENT = f"""syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/wrappers.proto";
import "google/type/money.proto";
import "confluent/type/decimal.proto";
import "confluent/meta.proto";
message Event {{
  enum State {{ UNKNOWN = 0; PAID = 1; }}
  message Shop {{ string name = 1; int32 size = 2; Shop parent = 3; }}
  {" ".join(f"{kind} a_{kind} = {number};" for number, kind in enumerate(SCALARS, 1))}
  State state = 20;
  optional int32 maybe = 21;
  oneof way {{ string card = 22; string bank = 23; }}
  Shop shop = 24;
  map<string, string> tags = 25;
  map<int32, Shop> shops = 26;
  repeated int32 sizes = 27;
  repeated Shop others = 28;
  google.protobuf.Timestamp time = 3000;
  google.protobuf.Duration took = 31;
  google.protobuf.DoubleValue wrapped = 32;
  google.type.Money price = 33;
  confluent.type.Decimal tax = 34 [(confluent.field_meta) = {{ params: [{{ key: "scale", value: "2" }}] }}];
}}
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The class of an event, and a decoder."""
    (path := tmp_path_factory.mktemp("shop") / "event.proto").write_text(EVENT)
    return classes(path)("shop.Event"), decoder_for(format="protobuf", schema_file=path)


def through(shop, *messages):
    event, decoder = shop
    return read(decoder, [event(**message).SerializeToString() for message in messages])


def test_each_scalar_is_read_and_its_default_is_no_gap(shop):
    columns = through(shop, {f"a_{kind}": value for kind, value in SCALARS.items()}, {})
    assert {kind: columns[f"a_{kind}"] for kind in SCALARS} == {
        kind: [value, type(value)()] for kind, value in SCALARS.items()
    }


@pytest.mark.parametrize(
    ("name", "values", "column", "expected"),
    [
        ("state", ["PAID", 9], "state", ["PAID", "9", "UNKNOWN"]),
        ("maybe", [0], "maybe", [0, None]),
        ("card", [""], "card", ["", None]),
        ("shop", [{"size": 3}, {}], "shop.size", [3, 0, None]),
        ("tags", [{"app.name": "web", "app": "x"}, {"app.name": ""}], "tags.app.name", ["web", "", None]),
        ("shops", [{0: {"name": "a"}, 300: {"name": "b"}}], "shops.0.name", ["a", None]),
        ("shops", [{0: {"name": "a"}, -3: {"name": "b"}}], "shops.-3.name", ["b", None]),
        ("sizes", [[1, 2]], "sizes", ["[1, 2]", "[]"]),
        ("others", [[{"name": "a"}]], "others", ['[{"name": "a", "size": 0}]', "[]"]),
        ("time", [{"seconds": 17, "nanos": 5}, {"seconds": 2**40}], "time", [17 * 10**9 + 5, None, None]),
        ("took", [{"seconds": 1, "nanos": 100_000_000}, {}], "took", [1.1, 0, None]),
        ("wrapped", [{"value": 1.5}, {}], "wrapped", [1.5, 0, None]),
        ("price", [{"units": -19, "nanos": -990_000_000}], "price", [-19.99, None]),
        ("price", [{"currency_code": "EUR"}], "price.currency_code", ["EUR", None]),
        ("tax", [{"value": b"\x07\xcf", "scale": 2}, {}], "tax", [19.99, 0, None]),
    ],
)
def test_a_field_is_read_and_then_left_out(shop, name, values, column, expected):
    assert through(shop, *({name: value} for value in values), {})[column] == expected


def test_a_recursive_field_is_read_if_it_is_named(shop):
    event, decoder = shop
    body = event(shop={"parent": {"parent": {"name": "all"}}}).SerializeToString()
    assert read(decoder, [body], "shop.parent.parent.name") == {"shop.parent.parent.name": ["all"]}


def test_a_damaged_message_is_read_as_the_library_reads_it_or_not_at_all(shop):
    event, decoder = shop
    sound = [event(a_sint64=-(n**5), a_double=n, shop={"size": n}).SerializeToString() for n in range(1, 400)]
    bodies = [body for body in damaged(sound, np.random.default_rng(0)) if body[:1] != b"\0"]
    rows, indices = decoder.decode(bodies, ("a_sint64", "a_double", "shop.size"))
    expected = {}
    for index, body in enumerate(bodies):
        with suppress(DecodeError):
            one = event.FromString(body)
            expected[index] = repr(
                (one.a_sint64, one.a_double, one.shop.size if one.HasField("shop") else None)
            )
    found = {
        index: repr((*row.values(),)) for index, row in zip(indices.tolist(), rows.to_pylist(), strict=True)
    }
    both = found.keys() & expected.keys()  # the kernel looks less into skipped fields, and more at wire types
    assert {index: found[index] for index in both} == {index: expected[index] for index in both}
    assert len(both) > 0.9 * len(found.keys() | expected.keys()) > 300


def test_a_field_of_another_type_is_not_taken_for_its_default(shop):
    bodies = [b"\x08\x05", b'{"a_double": 5}', b"\x0b" * 5000, None, b""]
    assert shop[1].decode(bodies, ("a_double",)).indices.tolist() == [4]


def test_proto2_has_its_own_defaults_and_groups(tmp_path):
    (path := tmp_path / "old.proto").write_text(
        'syntax = "proto2"; message Old { optional group Part = 1 { optional int32 size = 2; }'
        ' optional int32 count = 3 [default = 1]; optional string unit = 4 [default = "kg"];'
        " optional bool ok = 5 [default = true]; optional double rate = 6; }"
    )
    old, decoder = classes(path)("Old"), decoder_for(format="protobuf", schema_file=path)
    bodies = [old(part={"size": 2}, count=0, unit="g", ok=False, rate=1).SerializeToString(), b""]
    expected = {"count": [0, 1], "unit": ["g", "kg"], "ok": [False, True], "rate": [1, None]}
    assert read(decoder, bodies) == {"part.size": [2, None]} | expected
    assert read(decoder, bodies, *expected) == expected


def test_the_header_or_message_type_picks_among_several(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/common.proto").write_text('syntax = "proto3"; message Money { int32 cents = 1; }')
    (path := tmp_path / "shop/events.proto").write_text(
        'syntax = "proto3";\r\nimport "shop/common.proto"; package shop; message View { int32 page = 1; }'
        " message Payment { message Line { int32 count = 1; } Money total = 1; }",
        "utf-8-sig",
    )
    header, payment = b"\0\0\0\0\1", b"\x0a\x02\x08\x03"
    bodies = [header + b"\0\x08\x01", header + b"\4\2\0\x08\x02", header + b"\2\2" + payment, payment]
    decoder = decoder_for(format="protobuf", schema_file=path)
    assert read(decoder, bodies) == {
        "page": [1, None, None],
        "total.cents": [None, None, 3],
        "count": [None, 2, None],
    }
    assert "message_type" in decoder.fault(payment)
    (compiled := tmp_path / "events.binpb").write_bytes(compile_file(path))
    decoder = decoder_for(format="protobuf", schema_file=compiled, message_type="shop.Payment")
    assert read(pickle.loads(pickle.dumps(decoder)), bodies[2:]) == {"total.cents": [3, 3]}
    with pytest.raises(InputError, match=r"has no message 'shop\.Paymant'; did you mean 'shop\.Payment'"):
        decoder_for(format="protobuf", schema_file=compiled, message_type="shop.Paymant")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.proto", 'syntax = "proto3";\nmessage A { int32 a = 1 }', 'a.proto:2:25: Expected ";"'),
        ("a.proto", 'syntax = "proto3"; import "gone.proto";', "gone.proto: File not found"),
        ("a.proto", "", "has no message"),
        ("a.avsc", '{"type": "string"}', "is neither a .proto file nor a descriptor set"),
    ],
)
def test_a_bad_file_is_refused_at_the_start(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"schema_file: .*{words}"):
        decoder_for(format="protobuf", schema_file=tmp_path / name)
