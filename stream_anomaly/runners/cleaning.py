"""A scanned table on its way out: marked with scores, or cleaned of its outliers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import to_arrow
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.cells import as_text, filled, is_empty, only, plain
from stream_anomaly.parsing.columns import find
from stream_anomaly.parsing.numbers import Numbers, is_numeric
from stream_anomaly.parsing.passthrough import holds_text
from stream_anomaly.parsing.plan import SAMPLE_ROWS
from stream_anomaly.points import Flags, Floats
from stream_anomaly.runners.scan import Scan
from stream_anomaly.runners.whole_table import Part
from stream_anomaly_connectors.sources.files.delimited import CsvReader

TREATMENTS = ("drop", "blank", "clip")
_EXACT = 1e15  # longer numbers are codes, whose last digits a float or a spreadsheet would lose


def as_table(scan: Scan, treatment: str | None) -> pa.Table:
    table = scan.table.cells
    for column, odd, new in _changes(scan, treatment):
        cells = plain(table[column])
        if treatment == "blank":
            cells = pc.if_else(odd, None, cells)
        elif pa.types.is_string(cells.type):
            cells = pc.if_else(
                odd, pc.replace_substring(as_text(pa.array(new)), ".", decimal_mark(scan)), cells
            )
        elif odd.any():
            cells = pc.if_else(odd, new, cells.cast(pa.float64(), safe=False))
        table = table.set_column(table.column_names.index(column), column, cells)
    for name, marks in _marks(scan, treatment):
        table = table.append_column(name, marks)
    return table.filter(to_arrow(~scan.outliers)) if treatment == "drop" else table


def as_records(scan: Scan, treatment: str | None) -> list[dict[str, Any]]:
    """The objects that were read, which keep their nesting, types and absent fields."""
    records = scan.table.records or []
    for column, odd, new in _changes(scan, treatment):
        for row in np.flatnonzero(odd).tolist():
            _put(records[row], column, new[row].item() if treatment == "clip" else None)
    for name, marks in _marks(scan, treatment):
        for record, mark in zip(records, marks.to_pylist(), strict=True):
            record[name] = mark
    return list(compress(records, ~scan.outliers)) if treatment == "drop" else records


def with_headings(scan: Scan, table: pa.Table) -> pa.Table:
    """For formats whose headings may be blank or repeated."""
    return table.rename_columns([scan.table.headings.get(name, name) for name in table.column_names])


def with_types(scan: Scan, table: pa.Table) -> pa.Table:
    """For formats that have types: a CSV file's columns of nothing but numbers, or ISO dates, as such."""
    if not all(isinstance(part.reader, CsvReader) for part in scan.table.parts):
        return table
    marks = [_decimal_mark(scan, part) for part in scan.table.parts]
    files = np.repeat(np.arange(len(marks)), [len(part.places) for part in scan.table.parts])
    files = files if len(table) == len(files) else files[~scan.outliers]
    spans = list(zip(marks, pairwise(np.searchsorted(files, range(len(marks) + 1)).tolist()), strict=True))
    return pa.table(
        [_typed(plain(own), scan.request.decimal, spans) for own in table.columns], table.column_names
    )


def _typed(column: pa.Array, decimal: str | None, spans: list[tuple[str, tuple[int, int]]]) -> pa.Array:
    """`spans` has each file's usual decimal mark, and its rows."""
    if not pa.types.is_string(column.type) or (empty := is_empty(column)).all():
        return column
    if is_numeric(column) and not holds_text(column):
        values = np.concatenate([_numbers(column[start:end], decimal, mark) for mark, (start, end) in spans])
        if ((np.abs(values) < _EXACT) | empty).all():
            whole = (values == np.trunc(values))[~empty].all()
            return to_arrow(values, ~empty).cast(pa.int64() if whole else pa.float64())
    for kind in (pa.date32(), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            filled(column)[:1].cast(kind)  # a failing cast still goes through every cell
            return only(column, ~empty).cast(kind)
    return column


def _numbers(cells: pa.Array, decimal: str | None, usual: str) -> Floats:
    numbers = Numbers("", decimal)
    numbers.infer_from(cells)
    numbers.mark = numbers.mark or usual
    return numbers(cells)


def decimal_mark(scan: Scan) -> str:
    """That of the first file."""
    return _decimal_mark(scan, scan.table.parts[0])


def _decimal_mark(scan: Scan, part: Part) -> str:
    numbers, (reader, first, places) = Numbers("", scan.request.decimal), part
    for column in map(plain, scan.table.cells.slice(first, min(len(places), SAMPLE_ROWS)).columns):
        if is_numeric(column):
            numbers.infer_from(column)
    return numbers.mark or ("," if reader.commas_likely else ".")


def _marks(scan: Scan, treatment: str | None) -> Iterator[tuple[str, pa.Array]]:
    for name, marks in () if treatment else (("score", scan.scores), ("outlier", scan.outliers)):
        while name in scan.table.cells.column_names:
            name += "_"
        yield name, to_arrow(marks, ~np.isnan(marks))


def _changes(scan: Scan, treatment: str | None) -> Iterator[tuple[str, Flags, Floats]]:
    """For each judged column: the cells to change, and what clipping makes of them."""
    for name in scan.values if treatment in ("blank", "clip") else ():
        if find(name, scan.request.derive) or (column := find(name, scan.table.cells.column_names)) is None:
            raise InputError(f"{name!r} is derived, so it has no cells to {treatment}; use --treat drop")
        odd, new = np.zeros(len(scan.outliers), np.bool_), np.full(len(scan.outliers), np.nan)
        for run in (run for run in scan.runs if name in run.columns):
            odd[run.rows] = run.result.outliers
            if treatment == "clip":
                new[run.rows] = scan.values[name][run.rows].clip(run.result.lower, run.result.upper)
        yield column, odd, new


def _put(record: dict[str, Any], path: str, value: float | None) -> None:
    for name, inner in record.items():
        if name.strip() == path:
            record[name] = value
        elif isinstance(inner, dict) and path.startswith(f"{name}."):
            _put(inner, path.removeprefix(f"{name}."), value)
