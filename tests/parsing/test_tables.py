from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest

from stream_anomaly.errors import InputError
from stream_anomaly.parsing.request import Request
from stream_anomaly.parsing.tables import as_columns
from stream_anomaly.runners.files import open_table
from tests.parsing.helpers import drain, ns

DAYS = pd.date_range("2024-01-01", periods=3)
TIMES = ns("2024-01-01", "2024-01-02", "2024-01-03")


def rows_of(table, **request):
    return drain(open_table(table, Request(**request)))[0]


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.rename("when"),
        DAYS.as_unit("s"),
        DAYS.to_period(),
        DAYS.date,
        DAYS.tz_localize(UTC).tz_convert("Asia/Tokyo"),
    ],
)
def test_an_index_of_times_is_a_column(index):
    frame = pd.DataFrame({0: [1, 2, 3]}, index)
    assert rows_of(frame, all_numbers=True) == list(zip(TIMES, [1, 2, 3], strict=True))


def test_untidy_columns_and_the_frame_is_unchanged():
    frame = pd.DataFrame(
        {
            "t": [DAYS[2], pd.NaT, DAYS[0], DAYS[1]],
            "k": pd.Categorical(["a", "b", None, "a"]),
            "x": [1, 2, "n/a", "2.5"],
            "y": pd.array([1, 2, None, 4], "Int8"),
            "unused": [{"a": 1}, [2], 3j, object()],
        },
        [9, 8, 7, 6],
    )
    before = frame.copy()
    rows = rows_of(frame, keys=("k",), all_numbers=True)
    assert rows == [(TIMES[0], "", None, None), (TIMES[1], "a", 2.5, 4), (TIMES[2], "a", 1, 1)]
    pd.testing.assert_frame_equal(frame, before)


def test_times_of_mixed_kinds_keep_their_zones():
    cells = [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, 9), "2024-01-03T00:00Z"]
    for count in (2, 3):
        frame = pd.DataFrame({"t": pd.Series(cells[:count], dtype=object)})
        assert rows_of(frame, timezone="Asia/Tokyo") == [(time,) for time in TIMES[:count]]


def test_levels_of_an_index_and_of_columns():
    frame = pd.DataFrame(
        {("x", "max"): [1, 2, 3]}, pd.MultiIndex.from_arrays([list("aab"), DAYS], names=["k", "t"])
    )
    assert rows_of(frame, keys=("k",), values=("x.max",))[2] == (TIMES[2], "b", 3)


@pytest.mark.parametrize(
    "make", [dict, pa.table, pa.record_batch, lambda columns: pa.table(columns).to_reader()]
)
def test_anything_that_arrow_takes(make):
    table = make({"t": TIMES, "m": [{"x": 1}, {"x": 2}, None]})
    assert rows_of(table, all_numbers=True) == list(zip(TIMES, [1, 2, None], strict=True))


@pytest.mark.parametrize(
    ("table", "message"), [(5, "no table"), ("a.csv", "no table"), (pd.DataFrame(), "no rows")]
)
def test_what_is_no_table(table, message):
    with pytest.raises(InputError, match=message):
        open_table(table, Request())


def test_columns_that_pandas_keeps_together_come_out_in_their_places():
    times = pd.to_datetime(["2026-01-01", None, "2026-01-03"])
    columns = {"a": [1.5, None, 3], "t": times, "n": [1, 2, 3], "b": [4.5, 5, 6], "u": times[::-1]}
    frame = pd.DataFrame(columns | {"k": pd.Categorical(list("xyx")), "z": times.tz_localize("Asia/Tokyo")})
    for own in (frame, frame.iloc[::-2, ::-1]):
        assert pa.table(*as_columns(own)).equals(pa.Table.from_pandas(own, preserve_index=False))


@pytest.mark.parametrize("form", [list, pd.DataFrame])
@pytest.mark.parametrize(
    ("needed", "names"),
    [
        (["b", "a"], ["a", "b"]),
        (["a", "c.d"], ["a", "b", "c", " e"]),  # it has yet to be flattened
        (["e"], ["a", "b", "c", " e"]),  # or to be named properly
    ],
)
def test_columns_are_left_out_only_if_the_needed_ones_are_plainly_there(form, needed, names):
    assert as_columns(form([{"a": 1, "b": 2, "c": {"d": 3}, " e": 4}]), needed)[1] == names
