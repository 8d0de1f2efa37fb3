import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from stream_anomaly.errors import InputError
from stream_anomaly.parsing.parser import Parser
from stream_anomaly.parsing.request import Request
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.parsing.times import Times
from stream_anomaly.runners.files import open_files
from tests.parsing.helpers import ns, shape

FORMS = {
    "2024-01-31T14:05": [
        "2024-01-31T14:05:00Z",
        "2024-01-31 14:05",
        " 2024-01-31t14:05:00z ",
        "2024-01-31T19:35:00+05:30",
        "2024-01-31T09:05:00-0500",
        "2024-01-31 15:05:00+01",
        "2024-01-31 15:05:00 +0100",
        "2024-01-31 15:05:00 +0100 CET",
        "2024-01-31 14:05:00 UTC",
        "2024-01-31T15:05:00+01:00[Europe/Berlin]",
        "20240131T140500Z",
        "2024/1/31 14:05",
        "31/01/2024 14:05",
        "1/31/24 2:05 PM",
        "1/31/2024, 2:05:00\N{NARROW NO-BREAK SPACE}pm",
        "31.01.2024 14:05:00",
        "31-Jan-24 14:05",
        "January 31st, 2024 at 2:05 p.m.",
        "Wed, 31 Jan 2024 14:05:00 GMT",
        "Wed Jan 31 14:05:00 UTC 2024",
        "Wed Jan 31 2024 15:05:00 GMT+0100 (Central European Standard Time)",
        "31/Jan/2024:15:05:00 +0100",
        "1706709900",
        "1706709900.0",
        "1.7067099E+12",
        "1706709900000000",
        "1706709900000000000",
    ],
    "2024-01-31": ["2024-01-31", "31 Jan 2024", "1/31/2024 12:00 AM", "2024-01-30T24:00:00"],
    "2024-01-31T09:59:58": ["31.01.2024 9:59:58", "1/31/2024 9:59:58 AM", "31.01.2024 15.29.58 +05:30"],
    "2024-02-01": ["2024-02", "Feb 2024", "01.02.2024"],
    "2024-01-31T14:05:00.123456789": ["2024-01-31T14:05:00.1234567891Z", "1706709900123456789"],
    "2024-01-31T14:05:00.25": [
        "2024-01-31 14:05:00,250",
        "31.01.2024 14:04:60.25",
        "1706709900.25",
        "1706709900250",
    ],
}


def times(cells, **request):
    return shape({"t": cells}, time="t", **request)["time"]


@pytest.mark.parametrize(("moment", "cell"), [(moment, cell) for moment in FORMS for cell in FORMS[moment]])
def test_a_form_is_read_alone_and_among_others(moment, cell):
    assert times([cell]) == ns(moment)
    assert times(["2020-01-01T00:00:00Z", "oops", cell, None]) == ns("2020-01-01", moment)


@pytest.mark.parametrize(
    "cell",
    [
        "2023-02-29 10:00",
        "2024-13-01",
        "2024-01-31 25:00",
        "9999-12-31",
        "Jan 31 10:00:00",
        "45000",
        "1e400",
        "",
    ],
)
def test_an_impossible_time_costs_its_own_row_only(cell):
    assert times(["2024-01-01 10:00", cell, "2024-01-02 10:00"]) == ns("2024-01-01T10", "2024-01-02T10")


@pytest.mark.parametrize("kind", [pa.string(), pa.int64(), pa.float64()])
@pytest.mark.parametrize(
    ("digits", "moment"),
    [(20240131, "2024-01-31"), (202401, "2024-01"), (2024, "2024"), (20240131140500, "2024-01-31T14:05")],
)
def test_dates_in_digits_are_no_epochs(digits, moment, kind):
    assert times(pa.array([digits, 0, digits]).cast(kind)) == ns(moment, moment)


def test_a_few_hours_in_digits_are_no_seconds_of_the_future(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000)
    assert times([2024010100, 2024010101]) == ns("2024-01-01T00", "2024-01-01T01")


def test_an_epoch_that_could_be_digits_is_an_epoch():
    assert times([1800010100, 2001010100]) == [1800010100 * 10**9, 2001010100 * 10**9]


@pytest.mark.parametrize("stray", [0, 4102444800000])
def test_a_stray_epoch_changes_no_other(stray):
    assert times([stray, 1706709900, 1706709960])[1:] == ns("2024-01-31T14:05", "2024-01-31T14:06")


@pytest.mark.parametrize("stray", [20240131, 2024, 20240131140500])
def test_a_lone_first_date_in_digits_spoils_no_later_epoch(stray):
    column = Times("t")
    column(pa.array([stray]))
    assert column(pa.array([1706709900])).time.tolist() == ns("2024-01-31T14:05")


def test_day_or_month_first_is_settled_by_another_row_or_by_the_option():
    assert times(["01/02/2024", "13/02/2024"])[0] == ns("2024-02-01")[0]
    assert times(["01/02/2024", "01/13/2024"])[0] == ns("2024-01-02")[0]
    assert times(["01/02/2024"], time_format="day-first") == ns("2024-02-01")
    assert times(["01/02/2024"], time_format="month-first") == ns("2024-01-02")
    with pytest.raises(InputError, match=r"'01/02/2024'.*--time-format day-first"):
        times(["01/01/2024", "01/02/2024"])


def test_a_short_year_in_front_is_not_taken_for_a_day():
    cells = [f"24-01-{day:02}" for day in range(1, 10)]
    with pytest.raises(InputError, match="year first"):
        times(cells)
    assert times(cells, time_format="%y-%m-%d")[1] == ns("2024-01-02")[0]


def test_a_pattern():
    cells = ["2024|031|14.5 +0100", "2024|400|14.5 +0100"]
    assert times(cells, time_format="%Y|%j|%H.%f %z", timezone="Asia/Tokyo") == ns("2024-01-31T13:00:00.5")
    assert times(["24 31 14Z"], time_format="%y %j %H%z", timezone="Asia/Tokyo") == ns("2024-01-31T14")
    with pytest.raises(InputError, match="no time format"):
        times(cells, time_format="%Q")
    with pytest.raises(InputError, match="no time format"):
        times(cells, time_format="dd/mm/yyyy")


def test_spreadsheet_serials_need_the_option():
    with pytest.raises(InputError, match="--time-format spreadsheet"):
        times(["45322.5868055556"])
    assert times(["45322,5868055556"], time_format="spreadsheet") == ns("2024-01-31T14:05")


def test_the_zone_applies_only_to_times_without_one():
    cells = ["2024-07-01 12:00", "2024-07-01T12:00Z", "1719835200"]
    assert times(cells, timezone="Europe/Berlin") == ns("2024-07-01T10", "2024-07-01T12", "2024-07-01T12")
    dates = pa.array([datetime(2024, 7, 1).date()])
    assert times(dates, timezone="Europe/Berlin") == ns("2024-06-30T22")


@pytest.mark.parametrize("cut", [1, 7, 10_000])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "by key"])
@pytest.mark.parametrize("minutes", [5, 30, 60])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", (2024, 10, 26)),
        ("Europe/Berlin", (2024, 3, 30)),
        ("America/New_York", (2024, 11, 3)),
    ],
)
def test_local_times_across_a_clock_change(zone, day, minutes, order, cut):
    start = datetime(*day, 22 if "Europe" in zone else 3, tzinfo=UTC)
    rows = [(start + timedelta(minutes=step), key) for step in range(0, 360, minutes) for key in "ab"]
    rows = {"oldest first": rows, "newest first": rows[::-1], "by key": rows[::2] + rows[1::2]}[order]
    walls = [f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" for time, _ in rows]
    raw = pa.record_batch({"t": walls, "k": [key for _, key in rows]})
    parser = Parser(Request(time="t", keys=("k",), timezone=zone), raw)
    parts = [parser(raw.slice(first, cut), Skipped())["time"] for first in range(0, len(raw), cut)]
    assert pa.concat_arrays(parts).to_pylist() == [int(time.timestamp()) * 10**9 for time, _ in rows]


@pytest.mark.parametrize("request_", [{"where": "k = 'b'"}, {"derive": {"K2": "upper(k)"}, "keys": ("K2",)}])
def test_hourly_series_that_only_sql_tells_apart(request_):
    walls = [f"2024-10-27 0{hour}:00" for hour in (1, 1, 2, 2, 2, 2)]
    rows = shape({"t": walls, "k": list("ababab")}, time="t", timezone="Europe/Berlin", **request_)
    hours = ns("2024-10-26T23", "2024-10-27T00", "2024-10-27T01")
    assert rows["time"] == (hours if "where" in request_ else sorted(hours * 2))


def test_events_logged_a_little_late_do_not_turn_the_clock():
    walls = [f"2024-10-27 {clock}" for clock in ("01:59", "02:10", "02:10", "02:09", "02:58", "02:01")]
    expected = ns(
        "2024-10-26T23:59", *(f"2024-10-27T{t}" for t in ("00:10", "00:10", "00:09", "00:58", "01:01"))
    )
    assert times(walls, timezone="Europe/Berlin", counts_events=True) == expected


def test_a_time_in_the_missing_hour_keeps_its_place():
    walls = ["2024-03-31 01:59", "2024-03-31 02:30", "2024-03-31 03:01"]
    assert times(walls, timezone="Europe/Berlin") == ns(
        "2024-03-31T00:59", "2024-03-31T01", "2024-03-31T01:01"
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S.%f%z",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M %p",
        "%d/%b/%Y:%H:%M:%S %z",
        "%a, %d %b %Y %H:%M:%S %z",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d%H%M%S",
    ],
)
def test_random_times_read_as_strptime_reads_them(pattern):
    chance = random.Random(pattern)
    zones = [timezone(timedelta(minutes=15 * chance.randint(-48, 56))) for _ in range(300)]
    cells = [datetime.fromtimestamp(chance.uniform(4e8, 2.9e9), zone).strftime(pattern) for zone in zones]
    moments = [datetime.strptime(cell, pattern) for cell in cells]
    expected = ns(*(own.replace(tzinfo=None) - (own.utcoffset() or timedelta()) for own in moments))
    assert times(cells) == times(cells, time_format=pattern) == expected


@pytest.mark.parametrize("order", ["by the clock", "shuffled", "hourly files"])
@pytest.mark.parametrize("counts_events", [False, True])
def test_the_repeated_hour_is_no_surge_and_no_outage_in_any_order(tmp_path, order, counts_events):
    start = datetime(2024, 10, 26, 22, tzinfo=UTC)
    times = [start + timedelta(minutes=step) for step in range(360)]
    walls = [f"{time.astimezone(ZoneInfo('Europe/Berlin')):%F %R},{key}" for time in times for key in "ab"]
    files = {
        "by the clock": [sorted(walls)],
        "shuffled": [Random(0).sample(walls, len(walls))],
        "hourly files": [walls[first : first + 120] for first in range(0, 720, 120)],
    }[order]
    for number, lines in enumerate(files):
        (tmp_path / f"{number}.csv").write_text("\n".join(["t,k", *lines, ""]))
    request = Request(time="t", keys=("k",), timezone="Europe/Berlin", counts_events=counts_events)
    with open_files([tmp_path], request) as source:
        found = pa.concat_batches(list(source.batches(sort=True)))["time"].to_pylist()
    hours = Counter(time // (3600 * 10**9) for time in found)
    assert list(hours.values()) == pytest.approx([120] * 6, abs=4 * (order == "shuffled"))
