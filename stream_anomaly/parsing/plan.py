"""A request, matched to the columns that a source really has."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly.parsing.cells import filled, plain, show
from stream_anomaly.parsing.columns import UnknownColumn, choose_numbers, choose_time, find, holds_dates
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.numbers import is_numeric
from stream_anomaly.parsing.passthrough import holds_text
from stream_anomaly.parsing.request import Request

if TYPE_CHECKING:
    from stream_anomaly.parsing.sql import Expression, Sql, Use

SAMPLE_ROWS = 5000

_TIMESTAMP = pa.timestamp("us", "UTC")
_SQL_TYPES = {"time": _TIMESTAMP, "number": pa.float64(), "text": pa.string()}


class Plan:
    """Takes earlier choices from `inferred`, and adds those that the sample settles."""

    def __init__(
        self,
        request: Request,
        sample: pa.Table | pa.RecordBatch | Mapping[str, pa.Array],
        lenient: bool,
        labels: Mapping[str, pa.Array],
        inferred: Inferred,
    ) -> None:
        if request.decimal not in (None, ".", ","):
            raise InputError(f"{request.decimal!r} is no decimal mark; choose from '.' and ','")
        names = list(sample) if isinstance(sample, Mapping) else sample.schema.names
        data = {name: plain(sample[name].slice(0, SAMPLE_ROWS)) for name in names}
        self._sample = {**data, **labels}
        self._request, self._lenient, self._inferred = request, lenient, inferred
        self._derived: dict[str, pa.DataType] = {}
        self._timestamp_column: str | None = None  # the time column, once SQL can use it as a timestamp
        self.columns: dict[str, None] = {}  # the raw ones that are needed, in order

        self.time = inferred.time = request.time or inferred.time or choose_time(data, request.time_format)
        self.before_time: list[tuple[str, Expression]] = []
        self.after_time: list[tuple[str, Expression]] = []
        derived_time = find(self.time, request.derive)
        if derived_time is None:
            self._timestamp_column = self._column(self.time)
        for name, source in request.derive.items():
            expression = self.sql.compile(source, self._use)
            column = find(name, self._sample) or name  # it may take a raw column's place
            (self.after_time if self._timestamp_column else self.before_time).append((column, expression))
            self._derived[column] = expression.kind
            if name == derived_time:
                self._timestamp_column = column
        self.time_column = self._column(self.time)

        self.keys = {name: self._column(name) for name in request.keys}
        self.hashed = {name: self._column(name) for name in request.hashed}
        self.values = {name: self._column(name) for name in request.values}
        inferred.numbers = (inferred.numbers or self._other_numbers(data)) if request.all_numbers else ()
        self.numbers = inferred.numbers
        self.values |= {name: self._column(name) for name in self.numbers}
        self.keep = {name: self._column(name) for name in request.keep}
        self.text = {name for name in self.keep.values() if self._is_text(name)}
        """The kept columns that are text throughout."""
        sources = [*request.filters, *filter(None, [request.where])]
        self.conditions = [self.sql.compile(source, self._use, condition=True) for source in sources]
        self.picks_times = bool(request.where) and self._reads_a_time(self.conditions[-1])

    @cached_property
    def sql(self) -> "Sql":
        from stream_anomaly.parsing.sql import Sql

        return Sql(self._request.timezone)

    def _column(self, name: str) -> str:
        known = [*self._derived, *self._sample, *self.columns]
        column = find(name, known) or find(name, self._inferred.columns)
        if column is None and not self._lenient:
            raise UnknownColumn(name, known)
        column = column or name
        if column not in self._derived:
            self.columns[column] = None
            if column in self._sample and column not in self._inferred.columns:
                self._inferred.columns.append(column)
        return column

    def _use(self, name: str) -> "Use":
        from stream_anomaly.parsing.sql import Use

        column = self._column(name)
        if column == self._timestamp_column:
            return Use(column, _TIMESTAMP)
        if (kind := self._derived.get(column)) is not None:
            is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
            return Use(column, _TIMESTAMP if is_time else pa.float64() if _is_number(kind) else kind)
        sample, kinds = self._sample.get(column, pa.nulls(0, pa.string())), self._inferred.sql_kinds
        if column not in kinds:
            if holds_dates(sample):
                kinds[column] = "time"
            elif _is_number(sample.type) or is_numeric(sample):
                kinds[column] = "number"
            elif sample.type == pa.string() and len(filled(sample)):
                kinds[column] = "text"
        return Use(column, _SQL_TYPES[kinds[column]] if column in kinds else sample.type)

    def _reads_a_time(self, expression: "Expression") -> bool:
        uses = set(expression.uses)
        for column, derived in reversed(self.before_time + self.after_time):
            uses.update(derived.uses if any(use.column == column for use in uses) else ())
        return any(use.column == self.time_column or use.kind == _TIMESTAMP for use in uses)

    def _other_numbers(self, data: Mapping[str, pa.Array]) -> tuple[str, ...]:
        taken = {self.time_column, *self.keys.values(), *self.hashed.values(), *self.values.values()}
        raw = {
            name: column for name, column in data.items() if name not in taken and name not in self._derived
        }
        derived = [
            name
            for name, kind in self._derived.items()
            if name not in taken and (_is_number(kind) or kind == pa.bool_())
        ]
        if names := (*choose_numbers(raw), *derived):
            return names
        cells = ((name, filled(column)) for name, column in raw.items())
        example = next((f" ({name} is {show(some, 0)})" for name, some in cells if len(some)), "")
        raise InputError(
            f"no other column holds numbers{example}; name one with --value, "
            "or count rows with --every 1h --agg count"
        )

    def _is_text(self, column: str) -> bool:
        if column in self._derived:
            return bool(self._derived[column] == pa.string())
        if column == self.time_column or column in self.values.values():
            return column == self.time_column
        as_text = self._inferred.kept_as_text
        if column in self._sample and len(filled(self._sample[column])):
            as_text.setdefault(column, holds_text(self._sample[column]))
        return as_text.get(column, False)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
