"""The walks through Avro and Protobuf messages.

Each wanted field has a slot, which is a row of `values` and of `sizes`, with a column for each message.
A number is its value. Bytes are their start and their size. The size stays -1 where the field is absent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline, kernel
from stream_anomaly.varints import varint, zigzag

Array = NDArray[Any]

# Avro's instructions are rows of an operation, a slot and an argument.
(
    LONG,
    ENUM,  # of so many symbols
    BITS,  # so many bytes, as a little-endian number
    FIXED,  # so many bytes
    BYTES,
    UNION,  # goes on with one of the so many instructions that follow
    JUMP,
    CALL,
    RETURN,
    BLOCK,  # starts a block of an array or a map, or jumps if it is the last
    NEXT,  # jumps to the next item, or to the BLOCK before that
    MATCH,  # jumps if the latest BYTES were the key whose number stands in place of the slot
) = range(12)

VARINT, I64, LEN, GROUP, END_GROUP, I32 = range(6)  # Protobuf's wire types

UNUSED = 0  # the slot that takes whatever isn't wanted
_DEEPEST = 256


@inline
def _bits(data: Array, at: int, end: int, size: int) -> int:
    number: Any = 0
    for place in range(min(size, end - at)):
        number |= np.int64(data[at + place]) << 8 * place
    return int(number)


@inline
def _starts_with(data: Array, at: int, size: int, key: Array) -> bool:
    """A key is its size, and then its bytes."""
    same = 0
    while same < min(size, key[0]) and data[at + same] == key[same + 1]:
        same += 1
    return bool(same == key[0])


@kernel
def scan_avro(
    data: Array, starts: Array, ends: Array, program: Array, keys: Array, values: Array, sizes: Array
) -> Array:
    """Which messages fit the schema, to their last byte."""
    sound, stack = np.zeros(len(starts), np.bool_), np.empty(_DEEPEST, np.int64)
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        step = depth = value = size = 0
        # The limit stops an array that claims billions of nulls, which take no bytes.
        for _ in range((end - at + 64) * len(program)):
            operation, slot, argument = program[step, 0], program[step, 1], program[step, 2]
            step += 1
            if operation <= BYTES:
                if operation <= ENUM:
                    (value, at), size = zigzag(data, at, end), 0
                    if operation == ENUM and not 0 <= value < argument:
                        break
                else:
                    size, at = zigzag(data, at, end) if operation == BYTES else (argument, at)
                    if not 0 <= size <= end - at:
                        break
                    value = _bits(data, at, end, size) if operation == BITS else at
                    at += size
                values[slot, row], sizes[slot, row] = value, size
            elif operation == UNION:
                branch, at = zigzag(data, at, end)
                if not 0 <= branch < argument:
                    break
                step = program[step + branch, 2]
            elif operation == JUMP:
                step = argument
            elif operation == CALL:
                stack[depth], depth, step = step, depth + 1, argument
            elif operation == RETURN:
                if not depth:
                    sound[row] = at == end
                    break
                step, depth = stack[depth - 1], depth - 1
            elif operation == BLOCK:
                count, at = zigzag(data, at, end)
                if count < 0:  # the block's size in bytes follows
                    count, at = -count, zigzag(data, at, end)[1]
                if count:
                    stack[depth], depth = count, depth + 1
                else:
                    step = argument
            elif operation == NEXT:
                stack[depth - 1] -= 1
                step, depth = (argument, depth) if stack[depth - 1] else (argument - 1, depth - 1)
            elif size == keys[slot, 0] and _starts_with(data, value, size, keys[slot]):
                step = argument
            if at > end or depth == _DEEPEST:
                break
    return sound


@kernel
def scan_protobuf(
    data: Array, starts: Array, ends: Array, fields: Array, keys: Array, values: Array, sizes: Array
) -> Array:
    """Which messages are sound. A field's slot is its row in `fields`, and in `keys` if it is a map's entry.

    Each row has a field's number, its wire type, its first inner field and the next field beside it. Row 1
    is the whole message, and row 0 ends each list.
    """
    sound, stack = np.zeros(len(starts), np.bool_), np.empty((_DEEPEST, 3), np.int64)
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        within, group, depth, sizes[1, row] = 1, 0, 0, 0
        while at <= end and depth < _DEEPEST:
            if at == end:
                if group or not depth:
                    sound[row] = not group
                    break
                depth -= 1
                within, group, end = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                continue
            tag, at = varint(data, at, end)
            number, wire, value, size = tag >> 3, tag & 7, 0, 0
            if wire == VARINT:
                value, at = varint(data, at, end)
            elif wire == LEN:
                size, at = varint(data, at, end)
                value = at
            elif wire == I64 or wire == I32:  # noqa: SIM109
                size = 8 if wire == I64 else 4
                value = _bits(data, at, end, size)
            if not (0 < number < 1 << 29 and wire <= I32 and 0 <= size <= end - at):
                break
            if wire == END_GROUP:
                if number != group:
                    break
                depth -= 1
                within, group = stack[depth, 0], stack[depth, 1]
                continue
            slot = fields[within, 2]
            while slot and not (fields[slot, 0] == number and _starts_with(data, at, size, keys[slot])):
                slot = fields[slot, 3]
            if slot and fields[slot, 1] != wire:  # the library would give the default, as if all were well
                break
            values[slot, row], sizes[slot, row] = value, size
            if wire == GROUP or fields[slot, 2]:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = within, group, end
                within, depth = slot, depth + 1
                group, end = (number, end) if wire == GROUP else (0, at + size)
            else:
                at += size
    return sound


@kernel
def gather(data: Array, starts: Array, offsets: Array) -> Array:
    """The pieces of `data` that begin at `starts`, laid side by side at `offsets`."""
    joined = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        for place in range(offsets[row + 1] - offsets[row]):
            joined[offsets[row] + place] = data[starts[row] + place]
    return joined
