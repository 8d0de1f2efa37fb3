"""Between Arrow and NumPy. Arrow's own conversions, even of a scalar, spend 0.3 s on importing pandas."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_NUMBERS = {pa.Int32Array, pa.Int64Array, pa.DoubleArray}
_INT64 = np.dtype(np.int64)
_arrow_type = cache(pa.from_numpy_dtype)


def to_numpy(column: pa.Array | pa.ChunkedArray, null: float = 0) -> NDArray[Any]:
    """Numbers, booleans or ticks, with `null` for nulls. Without nulls, numbers are a read-only view."""
    if type(column) in _NUMBERS and not column.null_count and len(column):
        return np.from_dlpack(column)
    column = whole(column)
    if type(column) is pa.BooleanArray:
        return to_numpy(column.cast(pa.uint8()), null).view(np.bool_)
    kind = _INT64 if type(column) is pa.TimestampArray else np.dtype(column.type.to_pandas_dtype())
    if not len(column):
        return np.empty(0, kind)
    values = np.frombuffer(column.buffers()[1], kind, len(column), column.offset * kind.itemsize)
    values.setflags(write=False)
    return np.where(present(column), values, kind.type(null)) if column.null_count else values


def to_arrow(
    values: NDArray[Any], valid: NDArray[np.bool_] | None = None, kind: pa.DataType | None = None
) -> pa.Array:
    data = _bits(values) if values.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None or np.count_nonzero(valid) == len(valid) else _bits(valid), data]
    return pa.Array.from_buffers(_arrow_type(values.dtype) if kind is None else kind, len(values), buffers)


def texts(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = _bits(np.array([value is not None for value in values])) if None in values else None
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def split_text(text: bytes, separator: str) -> pa.Array:
    bounds = pa.py_buffer(np.array([0, len(text)], np.int32))
    return pc.split_pattern(pa.StringArray.from_buffers(1, bounds, pa.py_buffer(text)), separator).values


@cache
def text_scalar(value: str) -> pa.Scalar:
    return texts([value])[0]


def present(column: pa.Array) -> NDArray[np.bool_]:
    return to_numpy(column.is_valid()) if column.null_count else np.ones(len(column), np.bool_)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def pack(rows: pa.RecordBatch | None) -> bytes:
    if rows is None:
        return b""
    packed = pa.BufferOutputStream()
    with pa.ipc.new_stream(packed, rows.schema) as writer:
        writer.write_batch(rows)
    return bytes(packed.getvalue().to_pybytes())


def unpack(packed: bytes) -> pa.RecordBatch | None:
    return pa.ipc.open_stream(packed).read_next_batch() if packed else None


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
