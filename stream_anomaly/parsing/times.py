"""A column of times, in whatever form, as nanoseconds since 1970."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_anomaly.arrays import present, to_numpy
from stream_anomaly.durations import DAY
from stream_anomaly.errors import InputError
from stream_anomaly.jit import kernel
from stream_anomaly.parsing import epochs
from stream_anomaly.parsing.cells import Ambiguous, as_text, matches, pick, show, try_cast
from stream_anomaly.parsing.dates import NO_TIME, YEARS, may_be_year_first, read_dates
from stream_anomaly.points import Flags, Ints

if TYPE_CHECKING:
    from stream_anomaly.parsing.sql import Sql

_ORDERS = ("day-first", "month-first")
_NUMBER_FORMS = ("epoch", "spreadsheet")
_NUMBER_READERS = {
    "epoch": epochs.from_epoch,
    "spreadsheet": epochs.from_spreadsheet,
    "digits": epochs.from_digits,
}
_ISO = r"^(19|20)\d\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
_WHOLE, _DECIMAL = r"^-?(\d{1,18}|[1-8]\d{18})$", r"^-?\d+([.,]\d*)?([eE]\+?\d+)?$"
_EARLIEST, _LATEST = np.array([str(YEARS.start), str(YEARS.stop)], "M8[ns]").view(np.int64).tolist()
_TICKS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_OPTION = "--time-format {} or --time-format {} (`time_format` in a config)"


class Stamps(NamedTuple):
    time: Ints  # NO_TIME where unreadable
    zoned: Flags  # these are in UTC, and the others on the wall clock

    @classmethod
    def all(cls, time: Ints, zoned: bool) -> "Stamps":
        (flags := np.empty(len(time), np.bool_)).fill(zoned)
        return cls(time, flags)


class TimeForm(msgspec.Struct):
    """How a column's times are written, as far as its cells have shown."""

    order: str | None = None  # day-first or month-first
    numbers: str | None = None  # epoch or spreadsheet
    digit_lengths: set[int] = set()  # of times such as 20240131
    has_dates: bool = False  # then a small number is unreadable, not a time in 1970


class Times:
    """Reads one column, and learns whether the day or the month comes first, and what its numbers are."""

    def __init__(self, name: str, form: str | None = None, inferred: TimeForm | None = None) -> None:
        if form and form not in _ORDERS + _NUMBER_FORMS and "%" not in form:
            raise InputError(
                f"{form!r} is no time format; choose from {', '.join(_ORDERS + _NUMBER_FORMS)}, "
                "or a pattern such as '%d/%m/%Y %H:%M'"
            )
        self._name = name
        self._pattern = form if form and "%" in form else None
        self.form = inferred or TimeForm(
            form if form in _ORDERS else None, form if form in _NUMBER_FORMS else None
        )

    def __call__(self, column: pa.Array) -> Stamps:
        kind = column.type
        if pa.types.is_timestamp(kind):
            self.form.has_dates |= column.null_count < len(column)
            return Stamps.all(_from_ticks(column, _TICKS[kind.unit]), kind.tz is not None)
        if pa.types.is_date(kind):
            days = column.cast(pa.date32(), safe=False).view(pa.int32()).cast(pa.int64())
            return Stamps.all(_from_ticks(days, DAY), False)
        if self._pattern:  # Arrow's strptime has no %f, and makes 2 March of 31 February
            return self(self._sql.strptime(pc.utf8_trim_whitespace(as_text(column)), self._pattern))
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return self._from_numbers(column)
        text = as_text(column)
        if stamps := self._from_uniform(text):
            return stamps
        distinct = text.dictionary_encode(null_encoding="encode")  # rows often share their times
        time, zoned = self._from_mixed(pc.utf8_trim_whitespace(distinct.dictionary))
        rows = to_numpy(distinct.indices)
        return Stamps(time[rows], zoned[rows])

    def _from_uniform(self, text: pa.Array) -> Stamps | None:
        """The fast way, where all cells are ISO 8601 with a zone, all are without, or all are numbers."""
        for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns"), pa.int64()):
            if (typed := try_cast(text, kind)) is not None:
                return self(typed)
        typed = try_cast(text, pa.float64())
        return None if typed is None or (to_numpy(typed) > 2**53).any() else self(typed)

    def _from_mixed(self, text: pa.Array) -> Stamps:
        stamps = Stamps.all(np.full(len(text), NO_TIME), False)
        numbers = matches(text, _DECIMAL)
        left = present(text) & ~numbers
        for pattern in (_ISO + "$", _ISO + r"(Z|[+-](0\d|1[0-4]):?[0-5]\d)$"):
            if (rows := left & matches(text, pattern)).any() and (
                part := self._from_uniform(pick(text, rows))
            ):
                stamps.time[rows], stamps.zoned[rows] = part
                left &= ~rows
        if left.any():
            stamps.time[left], stamps.zoned[left] = self._from_dates(pick(text, left))
        if np.count_nonzero(stamps.time != NO_TIME) > np.count_nonzero(numbers):
            self.form.has_dates = True
        whole = numbers & matches(text, _WHOLE) if numbers.any() else numbers
        for rows, kind in ((whole, pa.int64()), (numbers & ~whole, pa.float64())):
            if rows.any():
                cells = pc.replace_substring(pick(text, rows), ",", ".").cast(kind)
                stamps.time[rows], stamps.zoned[rows] = self._from_numbers(cells)
        return stamps

    def _from_dates(self, text: pa.Array) -> Stamps:
        day_first, month_first, zoned = read_dates(text)
        if self.form.order is None and may_be_year_first(text):
            raise Ambiguous(
                f"{show(text, 0)} in column {self._name!r} may have the year first; say so with a pattern, "
                "as in --time-format '%y-%m-%d %H:%M', or else give " + _OPTION.format(*_ORDERS)
            )
        if self.form.order is None and (differ := day_first != month_first).any():
            lead = np.count_nonzero(day_first != NO_TIME) - np.count_nonzero(month_first != NO_TIME)
            if not lead:
                raise Ambiguous(
                    f"{show(text, int(differ.argmax()))} in column {self._name!r} may have the day or "
                    "the month first; say which with " + _OPTION.format(*_ORDERS)
                )
            self.form.order = "day-first" if lead > 0 else "month-first"
        return Stamps(month_first if self.form.order == "month-first" else day_first, zoned)

    def _from_numbers(self, column: pa.Array) -> Stamps:
        wide = pa.float64() if pa.types.is_floating(column.type) else pa.int64()
        numbers = to_numpy(column.cast(wide, safe=False))
        valid = present(column) & np.isfinite(numbers)
        numbers = numbers[valid]
        form = self._form_of(numbers[:: 1 + len(numbers) // 5000]) if len(numbers) else None
        time = np.full(len(column), NO_TIME)
        if form:
            time[valid] = _NUMBER_READERS[form](numbers)
        return Stamps.all(time, form == "epoch")

    def _form_of(self, numbers: NDArray[Any]) -> str | None:
        """The form 20240131 is remembered by length, so one such cell doesn't affect later epochs."""
        length = len(str(int(np.sort(numbers)[len(numbers) // 2])))
        if length in self.form.digit_lengths:
            return "digits"
        if self.form.numbers:
            return self.form.numbers
        if epochs.looks_like_digits(numbers) and (length >= 8 or not self.form.has_dates):
            self.form.digit_lengths.add(length)
            self.form.has_dates = True
            return "digits"
        if epochs.looks_like_epoch(numbers):
            self.form.numbers = "epoch"
        elif self.form.has_dates:
            return None
        elif epochs.looks_like_spreadsheet(numbers):
            raise InputError(
                f"{numbers[0]} in column {self._name!r} may be a spreadsheet's date or seconds since 1970; "
                "say which with " + _OPTION.format("spreadsheet", "epoch")
            )
        return "epoch"  # small numbers are read as seconds too, but may be errors, so nothing is inferred

    @cached_property
    def _sql(self) -> "Sql":
        from stream_anomaly.parsing.sql import Sql

        return Sql("UTC")


def _from_ticks(column: pa.Array, tick: int) -> Ints:
    _scale(to_numpy(column, NO_TIME), tick, times := np.empty(len(column), np.int64))
    return times


@kernel
def _scale(ticks: Ints, tick: int, times: Ints) -> None:
    low, high = _EARLIEST // tick, _LATEST // tick
    for i in range(len(ticks)):
        times[i] = ticks[i] * tick if low <= ticks[i] < high else NO_TIME
