"""Turns raw batches into the typed rows that a request asks for."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import present, to_arrow, to_numpy
from stream_anomaly.parsing.cells import Ambiguous, as_key, as_text, is_empty, only, plain, show, tidy
from stream_anomaly.parsing.dates import NO_TIME
from stream_anomaly.parsing.hashes import as_hashes
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.numbers import Numbers
from stream_anomaly.parsing.passthrough import as_cells
from stream_anomaly.parsing.plan import Plan
from stream_anomaly.parsing.request import WANTED, Request
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.parsing.times import Times
from stream_anomaly.parsing.wall_clock import SeriesId, WallClock
from stream_anomaly.points import Flags, Floats, Ints

if TYPE_CHECKING:
    from stream_anomaly.parsing.sql import Use

UNREADABLE_TIME = "unreadable time"
UNREADABLE_VALUE = "unreadable value"
EMPTY_VALUE = "empty value"

Place = Callable[[int], str]
"""Says where a row of the raw batch is, such as `views.csv line 7`."""


class Parser:
    """`sample` shows the columns and what they hold. With `lenient`, for a stream that has yet to show all
    its fields, a name that it lacks is no error. A column that a batch lacks is empty there. `labels` are
    more columns, which are used only where they are named.

    Call it in source order: it learns the decimal mark and the order of day and month on the way.
    `inferred` is from an earlier parser of the same source.
    """

    def __init__(
        self,
        request: Request,
        sample: pa.Table | pa.RecordBatch | Mapping[str, pa.Array],
        lenient: bool = False,
        labels: Mapping[str, pa.Array] | None = None,
        inferred: Inferred | None = None,
    ) -> None:
        settings = request.timezone, request.time_format, request.decimal
        known = deepcopy(inferred) if inferred and inferred.settings == settings else Inferred(settings)
        self._request, self._inferred = request, known
        self._plan = Plan(request, sample, lenient, labels or {}, known)
        self.time = self._plan.time
        self.numbers = self._plan.numbers
        self.columns = tuple(self._plan.columns)
        """The raw columns that are needed."""
        self.dropped: Ints = np.empty(0, np.int64)
        """The rows of the last raw batch whose time was unreadable."""
        self.unreadable: Ints = np.empty(0, np.int64)
        """The rows of the last raw batch in which a wanted value was no number."""
        self._times = Times(
            self.time, request.time_format, known.time_forms.pop(self._plan.time_column, None)
        )
        self.start_source(known.commas_likely)
        self._clock = known.wall_clock
        self._dates |= {column: Times(column, None, form) for column, form in known.time_forms.items()}
        for column, mark in known.decimal_marks.items():
            self._numbers_of(column).mark = mark

    def inferred(self) -> Inferred:
        """A copy of all that the sample and the rows so far have shown."""
        known, times = self._inferred, self._dates | {self._plan.time_column: self._times}
        known.time_forms = {column: own.form for column, own in times.items()}
        known.decimal_marks = {column: own.mark for column, own in self._numbers.items() if own.mark}
        known.commas_likely, known.wall_clock = self._commas_likely, self._clock
        return deepcopy(known)

    @property
    def in_repeated_hours(self) -> int:
        """This source's rows so far whose times had no zone, and lay in an hour that the clocks repeat."""
        return self._clock.repeated

    def start_source(self, commas_likely: bool = False) -> None:
        """Forgets what holds for one file only."""
        self._commas_likely = commas_likely
        self._numbers: dict[str, Numbers] = {}
        self._dates: dict[str, Times] = {}
        self._clock = WallClock()
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        """For each value column, how much of it has been readable."""

    def __call__(self, raw: pa.RecordBatch, skipped: Skipped, place: Place | None = None) -> pa.RecordBatch:
        """Raises `Ambiguous`, and counts nothing, if the rows so far leave open how to read these."""
        known = set(raw.schema.names)
        return self.parse(
            {name: raw[name] for name in self.columns if name in known}, len(raw), skipped, place
        )

    def parse(
        self, raw: Mapping[str, pa.Array], count: int, skipped: Skipped, place: Place | None = None
    ) -> pa.RecordBatch:
        """The same for columns of `count` rows that are in no batch."""
        plan, place = self._plan, place or (lambda row: "")
        columns = {name: raw[name] if name in raw else pa.nulls(count) for name in self.columns}
        for name, expression in plan.before_time:
            (columns[name],) = plan.sql.run([expression], self._reader(columns, None), count)
        identify = None if self._request.counts_events else partial(self._series, columns)
        clock = self._clock.copy()  # a batch that fails is offered again, and must not look like a repeat
        time = clock.to_utc(self._times(plain(columns[plan.time_column])), self._request.timezone, identify)
        flags = self._derive(columns, time) if plan.after_time or plan.conditions else []

        readable = wanted = time != NO_TIME
        if self._request.where:
            wanted = readable & flags.pop()
        typed = {"time": to_arrow(time)}
        for name, column in plan.keys.items():
            typed[f"key:{name}"] = as_key(columns[column])
        for name, column in plan.hashed.items():
            typed[f"hash:{name}"] = to_arrow(as_hashes(columns[column]))
        for name, column in plan.keep.items():
            kept = plain(columns[column])
            typed[f"keep:{name}"] = (
                tidy(as_text(kept)) if column in plan.text else as_cells(kept, self._numbers_of(column))
            )
        for index, flag in enumerate(flags):
            typed[f"filter:{index}"] = to_arrow(flag)
        if self._request.where:
            typed[WANTED] = to_arrow(wanted, wanted if plan.picks_times else None)
        read = []
        for name, column in plan.values.items():
            cells, needed = plain(columns[column]), self._needed(name, wanted, flags)
            values = np.full(count, np.nan) if needed is None else self._numbers_of(column)(cells)
            read.append((name, cells, needed, values))

        self._clock, self.unreadable = clock, np.empty(0, np.int64)
        (self.dropped,) = (~readable).nonzero()
        if len(self.dropped):
            row = int(self.dropped[0])
            skipped.add(
                UNREADABLE_TIME,
                len(self.dropped),
                _example(place(row), self.time, plain(columns[plan.time_column]), row),
            )
        for name, cells, needed, values in read:
            if needed is not None:
                needed = needed & present(cells) if name in self._request.sparse else needed
                values = self._count_faults(name, values, cells, needed, skipped, place)
            if name in self._request.counted:
                values = np.where(np.isnan(values) & ~is_empty(cells), np.inf, values)
            typed[f"value:{name}"] = to_arrow(values)
        rows = pa.RecordBatch.from_arrays(list(typed.values()), list(typed))
        return rows.filter(to_arrow(readable)) if len(self.dropped) else rows

    def infer_from(self, raw: pa.RecordBatch) -> None:
        """Learns how times and numbers are written from rows that come later, and from the other columns."""
        clock, tallies = self._clock, self.tallies
        self._clock, self.tallies = WallClock(), defaultdict(Tally)
        with suppress(Ambiguous):
            self(raw, Skipped())
        self._clock, self.tallies = clock, tallies
        for name in {*self._numbers, *self._plan.values.values()}.intersection(raw.schema.names):
            self._numbers_of(name).infer_from(plain(raw[name]))
        if len(marks := {numbers.mark for numbers in self._numbers.values()} - {None}) == 1:
            for numbers in self._numbers.values():
                (numbers.mark,) = marks

    def _needed(self, name: str, wanted: Flags, flags: list[Flags]) -> Flags | None:
        """The rows in which some monitor reads this value as a number. None if no monitor ever does."""
        filters = self._request.value_filters.get(None if name in self.numbers else name)
        if not filters:
            return wanted if filters is None else None
        passed: Flags = np.any([flags[self._request.filters.index(sql)] for sql in filters], axis=0)
        return wanted & passed

    def _derive(self, columns: dict[str, pa.Array], time: Ints) -> list[Flags]:
        """Adds the derived columns that may use the time, and returns each condition's result."""
        plan, read = self._plan, self._reader(columns, time)
        for name, expression in plan.after_time:
            (columns[name],) = plan.sql.run([expression], read, len(time))
        return list(map(to_numpy, plan.sql.run(plan.conditions, read, len(time)))) if plan.conditions else []

    def _series(self, columns: dict[str, pa.Array], rows: Ints, time: Ints) -> list[SeriesId]:
        """What tells these rows' series apart: their keys, and which conditions they meet."""
        some = {name: plain(column).take(to_arrow(rows)) for name, column in columns.items()}
        marks = [flags.tolist() for flags in self._derive(some, time)]
        marks += [as_key(some[name]).to_pylist() for name in self._plan.keys.values()]
        return list(zip(*marks, strict=True)) or [()] * len(rows)

    def _reader(self, columns: dict[str, pa.Array], time: Ints | None) -> "Callable[[Use], pa.Array]":
        def read(use: "Use") -> pa.Array:
            column = plain(columns[use.column])
            if use.kind == pa.string():
                text = tidy(as_text(column))
                return only(text, to_numpy(pc.binary_length(text)) > 0)
            if pa.types.is_timestamp(use.kind):
                moments = time
                if moments is None or use.column != self._plan.time_column:
                    times = self._dates.setdefault(use.column, Times(use.column, self._times.form.order))
                    moments = WallClock().to_utc(times(column), self._request.timezone, None)
                return to_arrow(moments // 1000, moments != NO_TIME).view(use.kind)
            if use.kind not in (pa.float64(), pa.int64(), pa.bool_()):
                return column if column.type == use.kind else pa.nulls(len(column), use.kind)
            values = self._numbers_of(use.column)(column)
            return to_arrow(values, np.isfinite(values)).cast(use.kind, safe=False)

        return read

    def _numbers_of(self, column: str) -> Numbers:
        if column not in self._numbers:
            self._numbers[column] = Numbers(column, self._request.decimal, self._commas_likely)
        return self._numbers[column]

    def _count_faults(
        self, name: str, values: Floats, column: pa.Array, wanted: Flags, skipped: Skipped, place: Place
    ) -> Floats:
        """Counts the empty and unreadable values, and returns the values with NaN for both."""
        finite, tally = np.isfinite(values), self.tallies[name]
        tally.readable += (readable := int(np.count_nonzero(finite & wanted)))
        if readable == len(values) or finite.all():
            return values
        rows = np.flatnonzero(~finite & wanted)
        empty = is_empty(column.take(to_arrow(rows)))
        self.unreadable = np.union1d(self.unreadable, rows[~empty])
        for cause, some in ((EMPTY_VALUE, rows[empty]), (UNREADABLE_VALUE, rows[~empty])):
            if len(some):
                example = _example(place(int(some[0])), name, column, int(some[0]))
                skipped.add(cause, len(some), example)
                if cause == UNREADABLE_VALUE:
                    tally.unreadable, tally.example = tally.unreadable + len(some), tally.example or example
        return np.where(finite, values, np.nan)


@dataclass
class Tally:
    readable: int = 0
    unreadable: int = 0
    example: str = ""


def wanted_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The typed rows that pass the request's `where`."""
    return rows.filter(rows[WANTED]).drop_columns(WANTED) if WANTED in rows.schema.names else rows


def within_times(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Less the rows that a `where` on times leaves out, which say nothing of the stream that it picks."""
    return rows.filter(to_arrow(present(rows[WANTED]))) if rows[WANTED].null_count else rows


def _example(place: str, name: str, column: pa.Array, row: int) -> str:
    return f"{name} is {show(column, row)}" + (f" in {place}" if place else "")
