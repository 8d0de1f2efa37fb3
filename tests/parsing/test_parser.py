from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.parser import Parser, wanted_rows
from stream_anomaly.parsing.request import Request
from stream_anomaly.parsing.skipped import Skipped
from tests.parsing.helpers import shape

DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]


def chosen(columns, **request):
    parser = Parser(Request(all_numbers=True, **request), pa.record_batch(columns))
    return parser.time, parser.numbers


def test_names_match_in_any_case_and_come_back_as_asked():
    rows = shape({"Time ": DAYS, "Page  Views": ["1", "2", "3"]}, time="time", values=("page views",))
    assert rows["value:page views"] == [1, 2, 3]


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="no column 'veiws'; did you mean 'views'"):
        shape({"t": DAYS, "views": [1, 2, 3]}, values=("veiws",))


def test_the_time_and_the_numbers_are_found():
    columns = {"column1": ["0", "1", "2"], "id": ["001", "002", "003"], "when": DAYS, "k": [1, 1, 2]}
    columns |= {"bytes": [1706709900] * 3, "x": ["1", "", "n/a"]}
    assert chosen(columns, keys=("k",), derive={"big": "x > 5"}) == ("when", ("bytes", "x", "big"))
    assert chosen({"ts": [1706709900] * 3, "bytes": [1706709900] * 3}) == ("ts", ("bytes",))
    assert chosen({"date": [20240131] * 3, "sold": [2020] * 3}) == ("date", ("sold",))


def test_a_measure_named_after_time_is_no_time():
    assert chosen({"ts": DAYS, "uptime": [1706709900] * 3, "time_ms": [5, 6, 7]})[0] == "ts"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ordered": DAYS, "shipped": DAYS}, "several columns hold times .'ordered', 'shipped'.*--time"),
        ({"x": [1, 2, 3]}, "no column holds times"),
        ({"t": DAYS, "name": ["a", "b", "c"]}, "no other column holds numbers"),
        ({"date": DAYS, "hour": ["10:00"] * 3, "x": [1, 2, 3]}, "time of day in 'hour'.*--derive"),
    ],
)
def test_what_cannot_be_chosen_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        chosen(columns)


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["007", " 7 ", None], ["007", "7", ""]),
        (["Zu\N{COMBINING DIAERESIS}rich", "Zürich", "NA"], ["Zürich", "Zürich", "NA"]),
        ([7, None, 10**18], ["7", "", str(10**18)]),
        ([17850.0, float("nan"), 2.5], ["17850", "", "2.5"]),
        ([True, False, None], ["true", "false", ""]),
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", "", "a"]),
        (pa.nulls(3), ["", "", ""]),
    ],
)
def test_keys_are_text(cells, keys):
    assert shape({"t": DAYS, "k": cells}, time="t", keys=("k",))["key:k"] == keys


def test_faults_are_counted_by_cause():
    raw = pa.record_batch({"t": ["soon", *DAYS, DAYS[2]], "x": ["?", "", "\x1b[1m", "inf", "4"]})
    parser, skipped = Parser(Request(time="t", values=("x",)), raw), Skipped()
    rows = parser(raw, skipped, lambda row: f"row {row}")
    np.testing.assert_array_equal(rows["value:x"], [np.nan, np.nan, np.nan, 4])
    assert parser.dropped.tolist() == [0]
    assert skipped.counts == {"unreadable time": 1, "empty value": 1, "unreadable value": 2}
    assert skipped.examples["unreadable value"] == r"x is '\x1b[1m' in row 2"


def test_a_stream_may_lack_a_field_or_change_its_type():
    request = Request(time="t", keys=("k",), values=("x",), keep=("x",), where="coalesce(size, 0) < 5")
    parser = Parser(request, {}, lenient=True)
    assert set(parser.columns) == {"t", "k", "x", "size"}
    first = parser(pa.record_batch({"t": DAYS[:1], "x": [1]}), Skipped())
    second = parser(
        pa.record_batch({"t": [1704067200] * 2, "x": ["1.5", "2"], "k": [7, 7], "size": ["1", "9"]}),
        Skipped(),
    )
    rows = wanted_rows(pa.concat_batches([first, second])).to_pydict()
    assert (rows["key:k"], rows["value:x"], rows["keep:x"]) == (["", "7"], [1, 1.5], [1, 1.5])


def test_kept_cells_keep_their_kind_whatever_the_sample_held():
    parser = Parser(Request(time="t", keep=("id",)), pa.record_batch({"t": DAYS, "id": ["1", "2", "3"]}))
    cells = ["9007199254740993", "2.5", "007", "C12", "1E5", "true", "", None]
    kept = parser(pa.record_batch({"t": DAYS[:1] * 8, "id": cells}), Skipped())["keep:id"].to_pylist()
    assert repr(kept) == repr([9007199254740993, 2.5, "007", "C12", "1E5", True, None, None])


def test_a_kept_column_of_codes_is_text_throughout():
    assert shape({"t": DAYS, "id": ["123", " 007 ", "456"]}, keep=("id",))["keep:id"] == ["123", "007", "456"]


def test_arrow_types_as_values():
    columns = {"t": DAYS[:1], "a": [Decimal("2.55")], "b": [True], "c": pa.array([1500], pa.duration("ms"))}
    rows = shape(columns, values=("a", "b", "c"), decimal=",")
    assert [rows[f"value:{name}"] for name in "abc"] == [[2.55], [1], [1.5]]


@pytest.mark.parametrize("values", [np.arange(20), np.arange(20) / 2, np.arange(20) % 3 == 0])
def test_arrays_convert_both_ways_from_any_offset(values):
    valid = np.arange(20) % 4 > 0
    assert to_arrow(values[::2]).to_pylist() == values[::2].tolist()
    np.testing.assert_array_equal(to_numpy(to_arrow(values, valid).slice(3, 11)), (values * valid)[3:14])
