"""Dates and times of day in the forms that programs and spreadsheets write, taken apart by pattern."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import present, texts, to_arrow, to_numpy
from stream_anomaly.durations import DAY, HOUR, MINUTE, SECOND
from stream_anomaly.parsing.cells import matches, pick
from stream_anomaly.points import Flags, Ints

NO_TIME = np.iinfo(np.int64).min
YEARS = range(1679, 2262)  # what nanoseconds can hold, with room for a zone's offset

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?)"
    r"(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?)?"
    r" *(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = (
    r" *(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?"
    r"(?: ?[\[(].*[\])]| [a-z]{3,5})?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_TAIL = rf"(?:(?:[t_]|,? +|,? at | - ){_CLOCK}(?:{_ZONE})?)?"
_FORMS = tuple(
    rf"^{_WEEKDAY}{form}$"
    for form in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TAIL}",
        rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}{_TAIL}",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}{_TAIL}",  # with points, always day first
        rf"{_DAY}\.?[-/ ]?{_NAME}[-/, ]*{_YEAR}{_TAIL}",
        rf"{_DAY}/?{_NAME}/?(?P<year>\d{{4}}):{_CLOCK}(?:{_ZONE})?",  # web servers' logs
        rf"{_NAME}[-/ ]+{_DAY}[-/, ]+{_YEAR}{_TAIL}",
        rf"{_NAME} +{_DAY} {_CLOCK}(?:{_ZONE})? (?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}{_TAIL}",
        rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TAIL}",
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)",
        rf"{_NAME}[-/ ]+(?P<year>\d{{4}})",
    )
)


class Dates(NamedTuple):
    """Each cell read both ways. The two differ only for forms like 01/02/2024."""

    day_first: Ints
    month_first: Ints
    zoned: Flags  # these are in UTC, and the others on the wall clock


def read_dates(text: pa.Array) -> Dates:
    """Patterns are slow, so they see each hour once, and the minutes and seconds are added afterwards."""
    hours, past = _cut_minutes(text)
    distinct = hours.dictionary_encode()
    day_first, month_first, zoned = (
        part[to_numpy(distinct.indices)] for part in _by_pattern(distinct.dictionary)
    )
    return Dates(at_clock(day_first, past), at_clock(month_first, past), zoned)


def _cut_minutes(text: pa.Array) -> tuple[pa.Array, Ints]:
    """The cells with 00 for the MM and SS of ` H:MM:SS`, and the time that this took away."""
    _, offsets, data = text.buffers()
    letters = np.frombuffer(bytearray(data) + bytes(8), np.uint8)
    bounds = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    colon = bounds[:-1] + to_numpy(pc.find_substring(text, ":"))
    fits, past = matches(text, r"^[^:]*([ T]\d|/\d{4}:\d)\d?:[0-5]\d"), np.zeros(len(text), np.int64)
    is_digit = letters[np.stack([colon - 3, colon - 2])] - np.uint8(ord("0")) < 10
    colon += 3 * (fits & is_digit.all(axis=0))  # in a web server's log the first colon follows the year
    for unit in (MINUTE, SECOND):
        tens, ones = (letters[colon + place] - np.uint8(ord("0")) for place in (1, 2))
        fits = fits & (letters[colon] == ord(":")) & (colon + 2 < bounds[1:]) & (tens < 6) & (ones < 10)
        past += (fits * (10 * tens + ones)).astype(np.int64) * unit
        letters[colon[fits] + 1] = letters[colon[fits] + 2] = ord("0")
        colon += 3
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(bounds), pa.py_buffer(letters)), past


def _by_pattern(text: pa.Array) -> Dates:
    count = len(text)
    dates = Dates(np.full(count, NO_TIME), np.full(count, NO_TIME), np.zeros(count, np.bool_))
    for rows, parts in _parts(text):
        year = _number(parts, "year")
        year = np.where(
            _number(parts, "year", length=True) == 2, year + np.where(year < 69, 2000, 1900), year
        )
        if "first" in parts:
            first, second = _number(parts, "first"), _number(parts, "next")
            orders = [(second, first), (first, second)]
        else:
            named = to_numpy(pc.index_in(parts["name"], texts(_MONTHS))) + 1 if "name" in parts else None
            month = _number(parts, "month") if named is None else named.astype(np.int64)
            orders = [(month, _number(parts, "day") if "day" in parts else np.ones_like(month))] * 2
        clock = _clock(parts)
        for times, (month, day) in zip(dates[:2], orders, strict=True):
            times[rows] = at_clock(midnight(year, month, day), clock)
        dates.zoned[rows] = _number(parts, "zone", length=True) > 0
    return dates


def may_be_year_first(text: pa.Array) -> bool:
    """Whether dates like 24-01-31 change faster at the end, where their year should be, than at the start."""
    text = pc.binary_slice(text.view(pa.binary()), 0, 9).unique()
    found = pc.extract_regex(text, r"^(?P<first>\d\d)[-/.]\d\d?[-/.](?P<last>\d\d)(?:\D|$)").drop_null()
    first, last = (to_numpy(part.unique().cast(pa.string()).cast(pa.int64())) for part in found.flatten())
    return len(last) > 2 * len(first) and int(last.max()) <= 31


def midnight(year: Ints, month: Ints, day: Ints) -> Ints:
    """NO_TIME for a date that doesn't exist."""
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    first, after = (start.astype("M8[D]").view(np.int64) for start in (months, months + 1))
    exists = (year >= YEARS.start) & (year < YEARS.stop) & (month >= 1) & (month <= 12)
    return np.where(exists & (day >= 1) & (day <= after - first), (first + day - 1) * DAY, NO_TIME)


def time_of_day(hour: Ints, minute: Ints, second: Ints) -> Ints:
    """24:00 and a leap second run on into what follows."""
    clock = hour * HOUR + minute * MINUTE + second * SECOND
    return np.where((clock <= DAY) & (minute < 60) & (second <= 60), clock, NO_TIME)


def at_clock(day: Ints, clock: Ints) -> Ints:
    return np.where((day == NO_TIME) | (clock == NO_TIME), NO_TIME, day + clock)


def _parts(text: pa.Array) -> Iterator[tuple[Ints, dict[str, pa.Array]]]:
    """For each form that occurs, its rows and the text of each of its groups."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    rows = np.arange(len(text))
    for form in _FORMS:
        if not len(rows):
            return
        found = pc.extract_regex(text, form)
        fits = present(found)
        if fits.any():
            yield rows[fits], dict(zip(found.type.names, pick(found, fits).flatten(), strict=True))
            rows, text = rows[~fits], text.filter(to_arrow(~fits))


def _clock(parts: dict[str, pa.Array]) -> Ints:
    """The time of day, less the zone's offset."""
    hour = _number(parts, "hour")
    if "hour" not in parts:
        return hour
    am, pm = (to_numpy(pc.starts_with(parts["half"], half)) for half in "ap")
    hour = np.where(am & (hour == 12), 0, np.where(pm & (hour < 12), hour + 12, hour))
    fraction = _number(parts, "fraction") * 10 ** (9 - _number(parts, "fraction", length=True))
    offset = _number(parts, "zone_hour") * HOUR + _number(parts, "zone_minute") * MINUTE
    west = to_numpy(pc.starts_with(parts["sign"], "-"))
    shift = np.where(offset < DAY, fraction + np.where(west, offset, -offset), NO_TIME)
    return at_clock(time_of_day(hour, _number(parts, "minute"), _number(parts, "second")), shift)


def _number(parts: dict[str, pa.Array], name: str, length: bool = False) -> Ints:
    """A group's value or its length; 0 where the group is empty or the form has none."""
    if name not in parts:
        return np.zeros(len(parts["year"]), np.int64)
    group = pc.binary_length(parts[name]) if length else pc.ascii_lpad(parts[name], 1, "0")
    return to_numpy(group.cast(pa.int64()))
