"""What a kernel found, as Arrow columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_anomaly.arrays import texts, to_arrow
from stream_anomaly_connectors.decoders.binary.kernels import gather
from stream_anomaly_connectors.decoders.binary.packed import Ints

_LONGEST_DECIMAL = 128  # bytes; a float holds no more


class Cells(NamedTuple):
    """One field of each message."""

    data: NDArray[np.uint8]
    values: Ints  # 0 where it is absent
    sizes: NDArray[np.int32]
    absent: NDArray[np.bool_]

    def numbers(self, values: NDArray[Any] | None = None) -> pa.Array:
        return to_arrow(self.values if values is None else values, ~self.absent)

    def booleans(self) -> pa.Array:
        return self.numbers().cast(pa.bool_())

    def floats(self) -> pa.Array:
        return self.numbers(self.values.astype(np.uint32).view(np.float32)).cast(pa.float64())

    def doubles(self) -> pa.Array:
        return self.numbers(self.values.view(np.float64))

    def times(self, tick: int, zone: str | None, nanoseconds: Ints | int = 0) -> pa.Array:
        """A tick is so many nanoseconds. Null beyond the years that they can count."""
        beyond = np.abs(self.values.astype(np.float64)) * tick > 9.2e18
        return to_arrow(self.values * tick + nanoseconds, ~(self.absent | beyond), pa.timestamp("ns", zone))

    def binary(self) -> pa.Array:
        offsets = np.append(0, np.cumsum(np.maximum(self.sizes, 0))).astype(np.int32)
        buffers = map(pa.py_buffer, (offsets, gather(self.data, self.values, offsets)))
        return pa.Array.from_buffers(pa.binary(), len(self.values), [self.numbers().buffers()[0], *buffers])

    def texts(self) -> pa.Array:
        """Bytes that aren't UTF-8 are spelt like \\xff."""
        try:
            return (binary := self.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            return self.spelt(lambda cell: cell.decode(errors="backslashreplace"), binary)

    def spelt(self, spell: Callable[[bytes], str], binary: pa.Array | None = None) -> pa.Array:
        cells = (self.binary() if binary is None else binary).to_pylist()
        return texts([None if cell is None else spell(cell) for cell in cells])

    def symbols(self, names: dict[int, str]) -> pa.Array:
        """A number that the schema doesn't name stands for itself."""
        numbers, places = np.unique(self.values, return_inverse=True)
        return texts([names.get(one, str(one)) for one in numbers.tolist()]).take(self.numbers(places))

    def decimals(self, scales: Ints | int) -> pa.Array:
        """From big-endian whole numbers, rounded as their digits would be. Ids, with no scale, stay exact."""
        if isinstance(scales, int) and not scales:
            return self.spelt(lambda cell: str(_whole(cell)))
        scales = np.broadcast_to(scales, len(self.values))
        numbers = np.zeros(len(self.values), np.int64)
        for place in range(min(self.sizes.max(initial=0), 6)):
            byte = self.data.take(self.values + place, mode="clip").view(np.uint8 if place else np.int8)
            numbers = np.where(place < self.sizes, numbers << 8 | byte, numbers)
        floats = numbers / 10.0 ** scales.clip(0, 22)  # exact on both sides, so it is rounded only once
        if len(rows := np.flatnonzero((self.sizes > 6) | (scales < 0) | (scales > 22))):
            cells = zip(self.binary().take(to_arrow(rows)).to_pylist(), scales[rows].tolist(), strict=True)
            floats[rows] = [float(f"{_whole(cell or b'')}e{-scale}") for cell, scale in cells]
        return self.numbers(floats)


def unified(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """In one type, as a field's may differ between schemas, or between the branches of a union."""
    kinds = {column.type for column in columns} - {pa.null()} or {pa.null()}
    if len(kinds) > 1 and kinds <= {pa.int64(), pa.uint64(), pa.float64()}:
        with suppress(pa.ArrowInvalid):  # a long id, whose digits only text can keep
            return [column.cast(pa.float64()) for column in columns]
    return [column.cast(next(iter(kinds)) if len(kinds) == 1 else pa.string()) for column in columns]


def first_present(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    return reduce(pc.coalesce, unified(columns)) if columns else pa.nulls(rows)


def _whole(cell: bytes) -> int:
    return int.from_bytes(cell[:_LONGEST_DECIMAL], signed=True)
