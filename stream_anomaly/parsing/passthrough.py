"""Columns that are carried into alerts as they are."""

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.parsing.cells import as_text, filled, is_empty, matches, only, pick, tidy
from stream_anomaly.parsing.numbers import Numbers, is_numeric

_TRUTH = "(?i)^(true|false)$"
_INTEGER = r"^-?(0|[1-9]\d{0,17})$"
_CODE = r"^(0\d+|\+\d+|\d{19,}|\d+[eE]\d+)$|[a-df-zA-DF-Z]"
_KINDS = ["text", "whole", "number", "flag"]
_TEXT, _WHOLE, _NUMBER, _FLAG = range(4)


def holds_text(sample: pa.Array) -> bool:
    """Whether the column has words or codes, so that those of its cells that are all digits are codes too."""
    if not pa.types.is_string(sample.type):
        return False
    cells = filled(sample)
    cells = pick(cells, ~matches(cells, f"^#|{_TRUTH}"))
    return len(cells) > 0 and (bool(matches(cells, _CODE).any()) or not is_numeric(cells))


def as_cells(column: pa.Array, numbers: Numbers) -> pa.Array:
    """Each cell with its own type, so that none is lost when the column changes type later."""
    count, values = len(column), numbers(column)
    kinds, wholes, words = (
        np.full(count, _NUMBER, np.int8),
        np.zeros(count, np.int64),
        pa.nulls(count, pa.string()),
    )
    if pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        kinds[:] = np.where(
            np.isfinite(values), _NUMBER if pa.types.is_floating(column.type) else _FLAG, _TEXT
        )
    else:
        text = tidy(as_text(column))
        is_whole = matches(text, _INTEGER)
        kinds[is_whole], wholes[is_whole] = _WHOLE, to_numpy(pick(text, is_whole).cast(pa.int64()))
        unusual = ~is_whole & (~np.isfinite(values) | matches(text, _CODE))
        if unusual.any():
            kinds[unusual] = np.where(matches(pick(text, unusual), _TRUTH), _FLAG, _TEXT)
            words = only(text, (kinds == _TEXT) & ~is_empty(text))
    children = [words, to_arrow(wholes), to_arrow(values), to_arrow(values == 1)]
    return pa.UnionArray.from_sparse(to_arrow(kinds), children, _KINDS)


def with_cells(rows: pa.RecordBatch) -> pa.RecordBatch:
    """A sample decides whether a kept column is plain text, but rows of different samples must join."""
    for place, name in enumerate(rows.schema.names):
        if name.startswith("keep:") and pa.types.is_string(rows[name].type):
            others = [pa.nulls(len(rows), kind) for kind in (pa.int64(), pa.float64(), pa.bool_())]
            kinds = to_arrow(np.full(len(rows), _TEXT, np.int8))
            rows = rows.set_column(
                place, name, pa.UnionArray.from_sparse(kinds, [rows[name], *others], _KINDS)
            )
    return rows
