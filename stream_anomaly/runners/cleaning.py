"""A scanned table on its way out: marked with scores, or cleaned of its outliers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.errors import InputError
from stream_anomaly.points import Flags, Floats
from stream_anomaly.rows.cells import as_text, is_empty, plain
from stream_anomaly.rows.columns import find
from stream_anomaly.rows.kept import holds_text
from stream_anomaly.rows.numbers import Numbers, is_numeric
from stream_anomaly.runners.scan import Scan

TREATMENTS = ("drop", "blank", "clip")


def as_table(scan: Scan, treatment: str | None) -> pa.Table:
    table = scan.table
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
    return table.filter(~scan.outliers) if treatment == "drop" else table


def as_records(scan: Scan, treatment: str | None) -> list[dict[str, Any]]:
    """For JSON Lines. Objects that were read as such keep their nesting, types and absent fields."""
    if (records := scan.records) is None:
        return list(with_numbers(scan, as_table(scan, treatment)).to_pylist())
    for column, odd, new in _changes(scan, treatment):
        for row in np.flatnonzero(odd).tolist():
            _put(records[row], column, new[row].item() if treatment == "clip" else None)
    for name, marks in _marks(scan, treatment):
        for record, mark in zip(records, marks.to_pylist(), strict=True):
            record[name] = mark
    return [
        record
        for record, odd in zip(records, scan.outliers, strict=True)
        if not (odd and treatment == "drop")
    ]


def with_numbers(scan: Scan, table: pa.Table) -> pa.Table:
    """For formats that have types: a CSV file's columns of nothing but numbers, as numbers."""
    columns = []
    for column in map(plain, table.columns):
        if (
            scan.reader.unit == "line"
            and pa.types.is_string(column.type)
            and is_numeric(column)
            and not holds_text(column)
        ):
            values, empty = Numbers("", decimal_mark(scan))(column), is_empty(column)
            if (np.isfinite(values) | empty).all() and not (np.abs(values) >= 2**53).any():
                whole = (values == np.trunc(values))[~empty].all()
                column = pa.array(values, mask=empty).cast(pa.int64() if whole else pa.float64())
        columns.append(column)
    return pa.table(columns, table.column_names)


def decimal_mark(scan: Scan) -> str:
    numbers = Numbers("", scan.request.decimal)
    for column in map(plain, scan.table.slice(0, 5000).columns):
        if is_numeric(column):
            numbers.study(column)
    return numbers.mark or ("," if scan.reader.commas_likely else ".")


def _marks(scan: Scan, treatment: str | None) -> Iterator[tuple[str, pa.Array]]:
    for name, marks in () if treatment else (("score", scan.scores), ("outlier", scan.outliers)):
        while name in scan.table.column_names:
            name += "_"
        yield name, pa.array(marks, from_pandas=True)


def _changes(scan: Scan, treatment: str | None) -> Iterator[tuple[str, Flags, Floats]]:
    """For each judged column: the cells to change, and what clipping makes of them."""
    for name in scan.values if treatment in ("blank", "clip") else ():
        if find(name, scan.request.derive) or (column := find(name, scan.table.column_names)) is None:
            raise InputError(f"{name!r} is derived, so it has no cells to {treatment}; use --treat drop")
        odd, new = np.zeros(len(scan.table), np.bool_), np.full(len(scan.table), np.nan)
        for run in (run for run in scan.runs if name in run.columns):
            odd[run.rows] = run.of_rows("outliers")
            if treatment == "clip":
                new[run.rows] = np.clip(
                    scan.values[name].to_numpy()[run.rows], run.of_rows("lower"), run.of_rows("upper")
                )
        yield column, odd, new


def _put(record: dict[str, Any], path: str, value: float | None) -> None:
    for name, inner in record.items():
        if name.strip() == path:
            record[name] = value
        elif isinstance(inner, dict) and path.startswith(f"{name}."):
            _put(inner, path.removeprefix(f"{name}."), value)
