"""Tables in memory, as Arrow."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.arrays import to_arrow
from stream_anomaly.errors import InputError

_NUMBERS = (np.dtype(np.float64), np.dtype(np.int64))
_NOT_A_TIME = pd.NaT.value

Columns = tuple[list[pa.Array | pa.ChunkedArray], list[str]]  # and their names


def as_table(table: Any) -> pa.Table:
    return pa.table(*as_columns(table))


def as_columns(table: Any, needed: Collection[str] = ()) -> Columns:
    """If a frame or a list has all the `needed` columns, under just these names, the others are left out."""
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    elif isinstance(table, list):
        if not all(isinstance(row, dict) for row in table):
            raise InputError("a list of rows must hold dicts; for numbers alone, see sa.online and sa.batch")
        names = dict.fromkeys(chain.from_iterable(table))
        columns = _narrowed([(_name(key), key) for key in names], needed)
        cells = (np.fromiter([row.get(key) for row in table], object) for _, key in columns)
        return list(map(_as_array, cells)), [name for name, _ in columns]
    if isinstance(table, pd.DataFrame):
        return _from_frame(table, needed)
    try:
        table = pa.table(table)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a {type(table).__name__} is no table; give a DataFrame, an Arrow table or a list of dicts"
        ) from error
    # Polars hands over views of text, which few of Arrow's functions take.
    columns = [own.cast(pa.large_string()) if own.type == pa.string_view() else own for own in table.columns]
    return columns, table.schema.names


def _from_frame(frame: pd.DataFrame, needed: Collection[str]) -> Columns:
    """Each level of the index counts as a column if it has a name or holds times."""
    columns = list(zip(_names(frame.columns), _arrays(frame), strict=True))
    taken = {name for name, _ in columns}
    is_numbering = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    for level in () if is_numbering else reversed(range(frame.index.nlevels)):
        index = frame.index.get_level_values(level)
        if index.name is not None:
            name = _name(index.name)
        elif index.inferred_type in ("datetime64", "datetime", "date", "period"):
            name = "index" if "time" in taken else "time"
        else:
            continue
        if name not in taken:
            columns.insert(0, (name, index.array))
    columns = _narrowed(columns, needed)
    return [_as_array(column) for _, column in columns], [name for name, _ in columns]


def _narrowed(columns: list[tuple[str, Any]], needed: Collection[str]) -> list[tuple[str, Any]]:
    if not 0 < len(needed) < len(columns):
        return columns
    kept = [own for own in columns if own[0].strip() in needed]
    return kept if {name for name, _ in kept} == set(needed) else columns


def _names(index: pd.Index) -> list[str]:
    is_arrow = isinstance(labels := index.values, pd.arrays.ArrowStringArray)
    return list(map(_name, labels.__arrow_array__().to_pylist() if is_arrow else index))


def _arrays(frame: pd.DataFrame) -> list[Any]:
    """The public way makes a Series of each column, which costs more than to judge 20 rows."""
    try:
        found = {
            place: _row(block.values, row)
            for block in frame._mgr.blocks
            for row, place in enumerate(block.mgr_locs)
        }
    except AttributeError:
        return [column.array for _, column in frame.items()]
    return [found[place] for place in range(len(found))]


def _row(block: Any, row: int) -> Any:
    """Times become Arrow's at once, since pandas is slow to index its own."""
    if block.ndim == 1:
        return block
    return _from_times(block, row) if type(block) is pd.arrays.DatetimeArray else block[row]


def _from_times(times: pd.arrays.DatetimeArray, part: Any = ...) -> pa.Array:
    return to_arrow(ticks := times.asi8[part], ticks != _NOT_A_TIME, _time_type(times.dtype))


@lru_cache(64)
def _time_type(kind: Any) -> pa.DataType:
    return pa.array(pd.Series([], dtype=kind)).type


def _name(label: Any) -> str:
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _as_array(cells: Any) -> pa.Array | pa.ChunkedArray:
    """Takes what `_arrays` gives, or an index's array."""
    if type(cells) is np.ndarray and cells.dtype in _NUMBERS:
        return to_arrow(cells, cells == cells)
    if type(cells) is pa.TimestampArray:
        return cells
    if isinstance(cells, pd.arrays.ArrowExtensionArray):
        return cells.__arrow_array__()
    if isinstance(cells, pd.arrays.PeriodArray):
        cells = cells.to_timestamp()
    if isinstance(cells, pd.arrays.DatetimeArray):
        return _from_times(cells)
    if type(cells) is pd.arrays.NumpyExtensionArray:
        cells = np.asarray(cells)
    # Among objects, Arrow would take a time without a zone for UTC, and a number for a time.
    kind = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    if kind in ("datetime", "date"):
        codes, distinct = pd.factorize(cells)
        return pa.array(map(str, distinct), pa.string()).take(pa.array(codes, mask=codes < 0))
    if kind != "mixed-integer":
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(cells, from_pandas=True)
    gaps = pd.isna(cells)
    return pa.array([None if gap else str(cell) for cell, gap in zip(cells, gaps, strict=True)], pa.string())
