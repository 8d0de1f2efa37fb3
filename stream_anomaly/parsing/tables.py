"""Tables in memory, as Arrow."""

from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.errors import InputError


def as_table(table: Any) -> pa.Table:
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    elif isinstance(table, list):
        if not all(isinstance(row, dict) for row in table):
            raise InputError("a list of rows must hold dicts; for numbers alone, see sa.online and sa.batch")
        names = dict.fromkeys(chain.from_iterable(table))
        columns = [np.fromiter([row.get(name) for row in table], object) for name in names]
        return pa.table(list(map(_as_array, columns)), list(map(_name, names)))
    if isinstance(table, pd.DataFrame):
        return _from_frame(table)
    try:
        table = pa.table(table)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a {type(table).__name__} is no table; give a DataFrame, an Arrow table or a list of dicts"
        ) from error
    # Polars hands over views of text, which few of Arrow's functions take.
    columns = [own.cast(pa.large_string()) if own.type == pa.string_view() else own for own in table.columns]
    return pa.table(columns, table.schema.names)


def _from_frame(frame: pd.DataFrame) -> pa.Table:
    """Each level of the index counts as a column if it has a name or holds times."""
    columns = [(_name(label), column.array) for label, column in frame.items()]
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
    return pa.table([_as_array(column) for _, column in columns], [name for name, _ in columns])


@lru_cache(64)
def _time_type(kind: Any) -> pa.DataType:
    return pa.array(pd.Series([], dtype=kind)).type


def _name(label: Any) -> str:
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _as_array(cells: Any) -> pa.Array | pa.ChunkedArray:
    """Takes an array of NumPy's or of pandas'."""
    if isinstance(cells, pd.arrays.ArrowExtensionArray):
        return pa.array(cells)
    if isinstance(cells, pd.arrays.PeriodArray):
        cells = cells.to_timestamp()
    if isinstance(cells, pd.arrays.DatetimeArray):
        return pa.array(cells.asi8.view(f"M8[{cells.unit}]"), from_pandas=True).view(_time_type(cells.dtype))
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
