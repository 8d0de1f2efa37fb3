"""The whole numbers of Avro, Protobuf and Kafka, for kernels. In this package, their caches see a change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline


@inline
def varint(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """The number and what follows it, which is past `end` if it is broken."""
    number: Any = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = np.int64(data[at])
        number, at = number | (byte & 127) << shift, at + 1
        if byte < 128:
            return number, at
    return 0, end + 1


@inline
def zigzag(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    number, at = varint(data, at, end)
    return (number >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(number & 1), at
