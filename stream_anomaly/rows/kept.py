"""Columns that are carried into alerts as they are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.rows.arrays import to_arrow, to_numpy
from stream_anomaly.rows.cells import as_text, filled, is_empty, matches, pick
from stream_anomaly.rows.numbers import Numbers, is_numeric

_FLAG = "(?i)^(true|false)$"
_WHOLE = r"^-?(0|[1-9]\d{0,17})$"
_CODE = r"^(0\d+|\+\d+|\d{19,}|\d+[eE]\d+)$|[a-df-zA-DF-Z]"
_KINDS = ["text", "whole", "number", "flag"]


def holds_text(sample: pa.Array) -> bool:
    """Whether the column has words or codes, so that those of its cells that are all digits are codes too."""
    if not pa.types.is_string(sample.type):
        return False
    cells = filled(sample)
    cells = pick(cells, ~matches(cells, f"^#|{_FLAG}"))
    return len(cells) > 0 and (bool(matches(cells, _CODE).any()) or not is_numeric(cells))


def as_cells(column: pa.Array, numbers: Numbers) -> pa.Array:
    """Each cell with its own type, so that none is lost when the column changes type later."""
    text = as_text(column)
    is_text = pa.types.is_string(column.type)
    is_whole = matches(text, _WHOLE)
    values = numbers(column)
    is_number = np.isfinite(values) & ~(is_text & matches(text, _CODE))
    kinds = np.select([is_whole, matches(text, _FLAG), is_number], [1, 3, 2], 0).astype(np.int8)
    nothing = pa.nulls(1, pa.string())[0]
    wholes = to_numpy(pc.if_else(to_arrow(is_whole), text, nothing).cast(pa.int64()))
    words = pc.if_else(to_arrow((kinds == 0) & ~is_empty(column)), text, nothing)
    children = [words, to_arrow(wholes), to_arrow(values), to_arrow(values == 1)]
    return pa.UnionArray.from_sparse(to_arrow(kinds), children, _KINDS)
