"""The kernel reads what fastavro writes."""

import io
import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pytest

from stream_anomaly.errors import InputError
from tests.formats.helpers import damaged, decoder_for, read, record

NOON, NOON_NS = datetime(2026, 3, 2, 12, tzinfo=UTC), 1_772_452_800 * 10**9
HEADER = b"\0\0\0\0\7"


def written(schema, *messages):
    parsed, files = fastavro.parse_schema(schema), [io.BytesIO() for _ in messages]
    for file, message in zip(files, messages, strict=True):
        fastavro.schemaless_writer(file, parsed, message)
    return [file.getvalue() for file in files]


@pytest.fixture
def decoder(tmp_path):
    def make(schema):
        (tmp_path / "event.avsc").write_text(json.dumps(schema))
        return decoder_for(format="avro", schema_file=tmp_path / "event.avsc")

    return make


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


CENTS = logical("bytes", "decimal", precision=12, scale=2)
WIDE = ["12345678901234567890.123456789012345678", "-0.000000000000000001"]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("long", [0, -1, 2**63 - 1, -(2**63)], None),
        ("int", [63, 64, -(2**31)], None),
        ("boolean", [True, False], None),
        ("float", [0.5, -3.25], None),
        ("double", [0.1, -1e300], None),
        ("string", ["", "Zürich", "a\0b", "x" * 300], None),
        ("bytes", [b"ok", b"\xff"], ["ok", "\\xff"]),
        (["null", "double"], [None, 1.5], None),
        (["string", "null"], ["a", None, ""], None),
        (["long", "double"], [2, 1.234], None),
        (["long", "double"], [2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        (["null", "long", "string"], [2**60 + 1, "n/a", None], [str(2**60 + 1), "n/a", None]),
        ({"type": "enum", "name": "State", "symbols": ["PAID", "FAILED"]}, ["FAILED", "PAID"], None),
        ({"type": "fixed", "name": "Code", "size": 2}, [b"DE"], ["DE"]),
        ({"type": "array", "items": "string"}, [[], ["a", "b"]], ["[]", '["a", "b"]']),
        (logical("long", "timestamp-millis"), [NOON, 2**62], [NOON_NS, None]),
        (logical("long", "timestamp-micros"), [NOON], [NOON_NS]),
        (logical("long", "timestamp-nanos"), [NOON_NS + 1], [NOON_NS + 1]),
        (logical("int", "date"), [date(1970, 1, 2)], [86_400 * 10**9]),
        (logical("long", "of-our-own"), [7], None),
        (["null", CENTS], [Decimal("19.99"), None, Decimal("-1.28"), Decimal(0)], [19.99, None, -1.28, 0]),
        (logical("bytes", "decimal", precision=38, scale=18), [*map(Decimal, WIDE)], [*map(float, WIDE)]),
        (logical("fixed", "decimal", name="D", size=8, precision=9, scale=3), [Decimal("-4.1")], [-4.1]),
        (logical("bytes", "decimal", precision=30), [Decimal(10**25 + 1)], [str(10**25 + 1)]),
        (logical("fixed", "uuid", name="U", size=16), [bytes(16)], ["00000000-0000-0000-0000-000000000000"]),
        (
            record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
            [{"scale": 2, "value": b"\x07\xcf"}, {"scale": -2, "value": b"\xff"}],
            [19.99, -100],
        ),
    ],
)
def test_each_type_is_read_and_skipped(decoder, kind, values, expected):
    schema = record(field=kind, after="int")
    bodies = written(schema, *({"field": value, "after": 7} for value in values))
    assert read(decoder(schema), bodies, "field") == {"field": expected or values}
    assert read(decoder(schema), bodies, "after") == {"after": [7] * len(values)}


def test_a_local_time_has_no_zone(decoder):
    schema = record(here=logical("long", "local-timestamp-millis"), utc=logical("long", "timestamp-millis"))
    rows = decoder(schema).sample(written(schema, {"here": 0, "utc": 0}))
    assert [kind.tz for kind in rows.schema.types] == [None, "UTC"]


def test_records_and_maps_are_named_by_their_paths(decoder):
    tags = {"type": "map", "values": ["null", "string"]}
    schema = record(shop=["null", record("Shop", name="string", parent=["null", "Shop"])], tags=tags)
    north = {"name": "north", "parent": {"name": "all", "parent": None}}
    bodies = written(
        schema,
        {"shop": north, "tags": {"hos": "x", "host": "a"}},
        {"shop": None, "tags": {"app.name": "web"}},
    )
    assert read(decoder(schema), bodies) == {
        "shop.name": ["north", None],
        "tags.hos": ["x", None],
        "tags.host": ["a", None],
        "tags.app.name": [None, "web"],
    }
    assert read(decoder(schema), bodies, "shop.parent.name", "other") == {
        "shop.parent.name": ["all", None],
        "other": [None, None],
    }


def test_a_message_may_be_a_union_of_records_or_one_value(decoder):
    schema = [record("Paid", shop="string", amount="double"), record("Viewed", shop="string")]
    bodies = written(schema, ("Viewed", {"shop": "a"}), ("Paid", {"shop": "b", "amount": 2.0}))
    assert read(decoder(schema), bodies) == {"shop": ["a", "b"], "amount": [None, 2]}
    assert read(decoder("double"), written("double", 1.5)) == {"value": [1.5]}


def test_blocks_may_give_their_size_as_javas_writer_does(decoder):
    schema = record(items={"type": "array", "items": "int"}, after="int")
    assert read(decoder(schema), [b"\x03\x04\x02\x04" + b"\x02\x06" + b"\0\x0e"], "after") == {"after": [7]}


def test_a_default_that_only_java_accepts_is_no_error(decoder):
    schema = {"type": "record", "name": "E", "fields": [{"name": "a", "type": "int", "default": None}]}
    assert read(decoder(schema), [b"\2"]) == {"a": [1]}


def test_messages_are_read_with_or_without_a_header(decoder):
    schema = record(a="long", b="string")
    bodies = written(schema, *({"a": number, "b": "x" * number} for number in range(10)))
    assert read(decoder(schema), bodies[:5] + [HEADER + body for body in bodies[5:]], "a") == {
        "a": [*range(10)]
    }
    # Framed, this one is a=1. Bare, it is a=0 with a text of 9 bytes.
    both = b"\0\x12\0\0\0" + written(schema, {"a": 1, "b": "four"})[0]
    assert read(decoder(schema), [*bodies[1:3], both], "a") == {"a": [1, 2, 0]}
    assert read(decoder(schema), [HEADER + bodies[2], both], "a") == {"a": [2, 1]}


def test_a_damaged_message_is_read_as_fastavro_reads_it_or_not_at_all(decoder):
    tree = record("Tree", leaves={"type": "array", "items": "Tree"}, flags={"type": "map", "values": "long"})
    schema, random = record(tree=tree, text="bytes", number=["null", "long"]), np.random.default_rng(0)
    leaf = {"leaves": [], "flags": {"a": 1}}
    sound = [
        {"tree": leaf | {"leaves": [leaf] * (n % 3)}, "text": b"t" * n, "number": n**5} for n in range(200)
    ]
    bodies = [HEADER + body for body in damaged(written(schema, *sound), random)]
    rows, indices = decoder(schema).decode(bodies, ("number",))
    expected = {}
    for index, body in enumerate(bodies):
        try:
            file = io.BytesIO(body[5:])
            number = fastavro.schemaless_reader(file, schema, handle_unicode_errors="ignore")["number"]
            expected |= {} if file.read() else {index: number}
        except Exception:
            pass
    found = dict(zip(indices.tolist(), rows["number"].to_pylist(), strict=True))
    assert found.items() <= expected.items()  # fastavro also takes a branch of -1
    assert len(found) > 0.95 * len(expected) > 100


def test_endless_and_bottomless_messages_are_broken(decoder):
    schema = record("Node", nulls={"type": "array", "items": "null"}, next=["null", "Node"])
    bodies = [b"\xfe" + b"\xff" * 7 + b"\x7f\0\0", b"\0\2" * 5000 + b"\0\0", None, b"", b"\0\2\0\0"]
    assert decoder(schema).decode(bodies, ("a",)).indices.tolist() == [4]


def test_a_file_finds_its_types_beside_it_and_travels_without_them(tmp_path):
    money = record("shop.Money", cents="long")
    files = {"shop.Money": money, "Line": record("shop.Line", price="Money")}
    for name, schema in (files | {"event": record(total="shop.Money", line="shop.Line")}).items():
        (tmp_path / f"{name}.avsc").write_text(json.dumps(schema, indent=2), "utf-8-sig", newline="\r\n")
    decoder = pickle.loads(pickle.dumps(decoder_for(format="avro", schema_file=tmp_path / "event.avsc")))
    assert read(decoder, [b"\2\4"]) == {"total.cents": [1], "line.price.cents": [2]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is no Avro schema"),
        ('syntax = "proto3";', "is no Avro schema"),
        ('{"type": "record"}', "is no Avro schema"),
        (json.dumps(record(a="shop.Money")), "uses the type shop.Money, which is not defined"),
    ],
)
def test_a_bad_file_is_refused_at_the_start(tmp_path, text, words):
    (tmp_path / "a.avsc").write_text(text)
    with pytest.raises(InputError, match=rf"schema_file: .*a\.avsc {words}"):
        decoder_for(format="avro", schema_file=tmp_path / "a.avsc")
