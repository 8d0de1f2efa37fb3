"""Cells as text: what counts as empty, and the spelling of keys."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_anomaly.arrays import present, text_scalar, texts, to_arrow, to_numpy, whole
from stream_anomaly.errors import InputError
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags

_MISSING = r"(?i)^\s*(|nan|nat|n/a|#n/a|na|<na>|null|none|nil|\\N|-+|\.|\x{2013}|\x{2014})\s*$"
_PADDING = " \t\r\n\0"
_PROBE = 32
_TO_TEXT = pc.CastOptions.safe(pa.string())  # making these takes longer than casting a small batch
_OFFSETS: dict[type, np.dtype[Any]] = {pa.StringArray: np.dtype("i4"), pa.LargeStringArray: np.dtype("i8")}
_KEYS = pa.dictionary(pa.int32(), pa.string())
_FEW = 1000  # cells. For so few, to call Arrow's functions takes longer than their work
_PLAIN = {kind.id for kind in (pa.string(), pa.float64(), pa.int64(), pa.timestamp("ns"))}


class Ambiguous(InputError):
    """The rows so far can be read in two ways. Later ones may settle it."""


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column in one piece, with Arrow's many kinds of text and number narrowed to a few."""
    column = whole(column)
    if column.type.id in _PLAIN:
        return column
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if column.type in (pa.large_string(), pa.string_view(), pa.null()):
        return pc.call_function("cast", [column], _TO_TEXT)
    if column.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.string())
    if pa.types.is_decimal(column.type):  # the direct cast rounds wrongly, and whole ones may be long ids
        return column.cast(pa.string()).cast(pa.float64() if column.type.scale else pa.string())
    return column


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return column
    if pa.types.is_floating(column.type):  # whole numbers, which a gap made floats, keep all their digits
        values = to_numpy(column, np.nan).astype(np.float64)
        is_whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
        digits = to_arrow(np.where(is_whole, values, 0).astype(np.int64), ~np.isnan(values)).cast(pa.string())
        return pc.if_else(to_arrow(is_whole | np.isnan(values)), digits, column.cast(pa.string()))
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return only(texts([str(cell) for cell in column.to_pylist()]), present(column))


def tidy(text: pa.Array) -> pa.Array:
    """Without the differences that nobody can see: padding, no-break spaces, accents stored apart."""
    if _is_tidy(*bytes_of(text)):
        return text
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFC"), "\N{NO-BREAK SPACE}", " ")
    return pc.ascii_trim(text, _PADDING)


def as_key(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    column = whole(column)
    if type(column) in _OFFSETS and len(column) <= _FEW and not column.null_count:
        codes, offsets, data, is_tidy = _encode(*bytes_of(column))
        words = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
        column = pa.DictionaryArray.from_buffers(_KEYS, len(codes), [None, pa.py_buffer(codes)], words)
        if is_tidy:
            return column
    elif not pa.types.is_dictionary(column.type) or column.null_count:
        column = plain(column)
        if not (pa.types.is_string(column.type) or pa.types.is_integer(column.type)):
            column = as_text(column)
        column = column.dictionary_encode(null_encoding="encode")
        words = column.dictionary
        if pa.types.is_string(words.type) and not words.null_count and _is_tidy(*bytes_of(words)):
            return column
    spelt = pc.coalesce(tidy(as_text(plain(column.dictionary))), text_scalar("")).dictionary_encode()
    return pa.DictionaryArray.from_arrays(spelt.indices.take(column.indices), spelt.dictionary, safe=False)


def matches(text: pa.Array, pattern: str) -> Flags:
    return to_numpy(pc.match_substring_regex(text, pattern))


def contains(text: pa.Array, character: str) -> bool:
    """Looks at the bytes, which is many times faster than going cell by cell."""
    offsets, data = bytes_of(text)
    return bool((data[offsets[0] : offsets[-1]] == ord(character)).any())


def bytes_of(text: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """The bounds of the cells, and the bytes to which they refer."""
    _, offsets, data = text.buffers()
    kind, cells = _OFFSETS[type(text)], len(text)
    bounds = (
        np.frombuffer(offsets, kind, cells + 1, kind.itemsize * text.offset) if cells else np.zeros(1, kind)
    )
    letters = np.frombuffer(data or b"", np.uint8)
    bounds.setflags(write=False)  # or a kernel would be compiled for writable ones too
    letters.setflags(write=False)
    return bounds, letters


def is_empty(column: pa.Array) -> Flags:
    """Null, blank, NaN, or one of the usual words for a missing value."""
    if pa.types.is_string(column.type):
        if (numbers := try_cast(column, pa.float64())) is None:
            return matches(column, _MISSING) | ~present(column)
        column = numbers
    return to_numpy(column.is_null(nan_is_null=True))


def filled(column: pa.Array) -> pa.Array:
    return pick(column, ~is_empty(column))


def pick(column: pa.Array, where: Flags) -> pa.Array:
    return column if where.all() else column.filter(to_arrow(where))


def only(column: pa.Array, where: Flags) -> pa.Array:
    """Null elsewhere."""
    return column if where.all() else pc.if_else(to_arrow(where), column, pa.nulls(1, column.type)[0])


def try_cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless every cell converts. A failing cast is slow, so a few cells go first."""
    try:
        if len(text) > _PROBE:
            text.slice(0, _PROBE).cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def show(column: pa.Array, row: int) -> str:
    """A cell for a message: short, quoted, and with control characters escaped."""
    cell = as_text(column.slice(row, 1))[0].as_py() or ""
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


@kernel
def _is_tidy(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> bool:
    """Whether all is ASCII, and no cell starts or ends with a space or a control character."""
    bits = np.uint8(0)
    for byte in data[offsets[0] : offsets[-1]]:
        bits |= byte
    for i in range(len(offsets) - 1):
        if offsets[i] < offsets[i + 1] and min(data[offsets[i]], data[offsets[i + 1] - 1]) <= 32:
            return False
    return bool(bits < 128)


@kernel
def hash_of(data: NDArray[np.uint8], start: int, end: int) -> np.uint64:
    """FNV-1a, mixed as in MurmurHash3. Open buckets are saved as hashes, so it must not change."""
    bits = np.uint64(0xCBF29CE484222325)
    for i in range(start, end):
        bits = (bits ^ np.uint64(data[i])) * np.uint64(0x100000001B3)
    bits = (bits ^ bits >> np.uint64(33)) * np.uint64(0xFF51AFD7ED558CCD)
    return (bits ^ bits >> np.uint64(33)) * np.uint64(0xC4CEB9FE1A85EC53)


@kernel
def _encode(offsets: NDArray[Any], data: NDArray[np.uint8]) -> tuple[Any, Any, Any, bool]:
    """As `dictionary_encode`: the codes, the words' offsets and bytes, and whether those are tidy."""
    codes, bounds = np.empty(len(offsets) - 1, np.int32), np.zeros(len(offsets), np.int32)
    letters, slots, words = (
        np.empty(offsets[-1] - offsets[0], np.uint8),
        np.zeros(2 * len(offsets), np.int32),
        0,
    )
    for row in range(len(codes)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        bits = hash_of(data, start, start + length)
        slot = np.int64(bits % np.uint64(len(slots)))
        while slots[slot]:
            word = slots[slot]  # one more than its code
            is_same = bounds[word] - bounds[word - 1] == length
            for i in range(length if is_same else 0):
                is_same &= letters[bounds[word - 1] + i] == data[start + i]
            if is_same:
                break
            slot = (slot + 1) % len(slots)
        if not slots[slot]:
            for i in range(length):
                letters[bounds[words] + i] = data[start + i]
            bounds[words + 1], slots[slot] = bounds[words] + length, words + 1
            words += 1
        codes[row] = slots[slot] - 1
    return codes, bounds[: words + 1], letters[: bounds[words]], _is_tidy(bounds[: words + 1], letters)
