import json

import pyarrow as pa
import pytest

from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.runners.live import dead_letters
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly_connectors.decoders.columns import COLUMNS, Rows
from stream_anomaly_connectors.decoders.json import JSON
from stream_anomaly_connectors.decoders.lines import Lines
from stream_anomaly_connectors.sources.live import Messages
from tests.live.harness import NOON

GOOD = b'{"time": %d, "host": "007", "value": 1.5}' % NOON
BAD = [
    None,
    b"",
    b"[1]",
    b"\xff\xfe",
    b'{"time": 1, "val',
    b'ue": 2}',
    GOOD + GOOD,
    b'{"host":' * 100_000,
    b'{"time": "soon", "value": 1}',
    b'{"time": 99999999999999999999999, "value": 1}',
    b'{"time": {"a": []}, "value": 1}',
    b'{"time": "03/04/2026 10:00", "value": 1}',
]


@pytest.fixture
def take(tmp_path):
    skipped = Skipped()

    def take(*batches, monitor=None, decoder=JSON, timestamps=None, constants=(), **more):
        config = Config.parse(
            {"time": "time", "monitors": [monitor or {"key": "host", "value": "value"}]} | more
        )
        intake, rows = Intake(config, dead_letters.DeadLetters(tmp_path).keep), []
        for bodies in batches:
            messages = Messages(bodies, [0] * len(bodies), str, timestamps, decoder, dict(constants))
            typed, *_ = intake(messages, skipped)
            rows += [tuple(row.values()) for row in typed.to_pylist()] if typed else []
        return rows

    take.skipped = skipped.counts
    take.letters = lambda: [
        json.loads(line) for line in (tmp_path / "dead-letters.jsonl").read_bytes().splitlines()
    ]
    return take


@pytest.mark.parametrize("bad", BAD, ids=range(len(BAD)))
@pytest.mark.parametrize("first", [False, True])
def test_a_bad_message_is_counted_and_kept_and_costs_no_other(take, bad, first):
    batches = [[bad], [GOOD, GOOD]] if first else [[GOOD, bad, GOOD]]
    assert take(*batches) == [(NOON * 10**9, "007", 1.5)] * 2
    assert sum(take.skipped.values()) == 1
    assert [letter["message"] for letter in take.letters()] == [
        (bad or b"")[:8192].decode(errors="backslashreplace")
    ]


@pytest.mark.parametrize(
    "field", [b'"\\ud800": 1', b'"host": ' + b"[" * 900 + b"]" * 900, b'"x": NaN'], ids=range(3)
)
def test_an_odd_field_costs_no_row(take, field):
    assert len(take([GOOD[:-1] + b", " + field + b"}", GOOD])) == 2


def test_a_value_that_is_no_number_is_kept_and_an_empty_one_only_counted(take):
    take([GOOD, GOOD.replace(b"1.5", b'"high"'), GOOD.replace(b"1.5", b"null")])
    assert take.skipped == {"unreadable value": 1, "empty value": 1}
    assert [letter["origin"] for letter in take.letters()] == ["1"]


def test_the_dead_letters_are_bounded(take, tmp_path, monkeypatch):
    monkeypatch.setattr(dead_letters, "MOST_BYTES", 2000)
    take(*([b"junk %d" % number] * 100 for number in range(9)))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 4000
    assert (take.letters()[0]["message"], take.skipped) == ("junk 8", {"broken message": 900})


def test_fields_are_found_nested_dotted_or_in_another_case(take):
    nested = json.dumps({"Time": NOON, "card": {"country": "DE"}, "amount": "2"}, indent=1).encode()
    dotted = json.dumps({"Time": NOON, "card.country": 7, "amount": 3}).encode()
    monitor = {"key": "card.country", "value": "cents"}
    rows = take([nested, dotted], monitor=monitor, derive={"cents": "amount * 100"})
    assert [row[1:] for row in rows] == [("DE", 200), ("7", 300)]


@pytest.mark.parametrize(("time", "body"), [("_timestamp", GOOD), (None, b'{"host": "007", "value": 1.5}')])
def test_the_time_can_be_the_records(take, time, body):
    assert take([body], time=time, timestamps=lambda: [1_700_000_000_123]) == [
        (1_700_000_000_123_000_000, "007", 1.5)
    ]


def test_lines_of_csv_are_read_as_a_replay_reads_them(take):
    head = b"Report\ntime;host;value\n2026-03-02 12:00:00;007;1,5\n"
    rows = take(
        [b"2026-03-02 12:00:00;007;1,5", b"too;many;of;them"],
        [b'2026-03-02 12:00:01;"a;b";2\r'],
        decoder=Lines(head),
    )
    assert rows == [(NOON * 10**9, "007", 1.5), ((NOON + 1) * 10**9, "a;b", 2)]
    assert [letter["message"] for letter in take.letters()] == ["too;many;of;them"]


def test_a_misspelt_time_field_is_an_error_before_the_backlog_is_spent(take):
    with pytest.raises(InputError, match="did you mean 'time'"):
        take([GOOD] * 50, time="tme")


def test_a_nested_field_is_found_whatever_lies_beside_it_or_in_its_place(take):
    cards = [{"at": {"shop": "a", "x": [1]}, "y": {}}, {"at.shop": "b"}, {"at": "web"}, 7, [1], None, 10**30]
    bodies = [json.dumps({"time": NOON, "value": 1, "card": card}).encode() for card in cards]
    rows = take(bodies, monitor={"key": "card.at.shop", "value": "value"})
    assert [key for _, key, _ in rows] == ["a", "b", "", "", "", "", ""]


def test_a_readers_constants_are_columns(take):
    monitor = {"key": "_topic", "value": "value", "where": "_source = 'shop'"}
    rows = take([GOOD] * 30, monitor=monitor, constants={"_topic": "views", "_source": "shop"})
    assert rows == [(NOON * 10**9, "views", True, 1.5)] * 30


def test_ready_columns_are_taken_as_they_are_and_a_bad_row_is_kept(take):
    batch = pa.record_batch({"time": [NOON, None], "value": [1.5, 2], "other": [1, 2]})
    assert take(Rows(batch), decoder=COLUMNS) == [(NOON * 10**9, "", 1.5)]
    assert json.loads(take.letters()[0]["message"]) == {"time": None, "value": 2, "other": 2}
