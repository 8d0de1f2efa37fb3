"""Arrays of which only the pages that hold something take memory."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import kernel


def untouched(row: NDArray[Any], rows: int) -> NDArray[Any]:
    """Zeros that take up memory only as a series' history grows. malloc's may be wiped already."""
    pages = mmap.mmap(-1, max(rows * row.nbytes, 1), access=mmap.ACCESS_COPY)
    return np.ndarray((rows, *row.shape[1:]), row.dtype, pages)


def sparse_copy(array: NDArray[Any], least: int = 0) -> NDArray[Any]:
    """Less the last rows, if they are all zeros, but with at least so many."""
    used = copy_pages(array, copy := untouched(array[:1], len(array)))
    return copy[: max(-(-used // max(array[:1].nbytes, 1)), least)]


def copy_pages(source: NDArray[Any], zeros: NDArray[Any]) -> int:
    """Leaves untouched the pages that would get only zeros. Returns where the last other one ends."""
    source, zeros = (array.reshape(-1).view(np.uint8) for array in (source, zeros))
    return _copy_nonzero(source, zeros, -(zeros.ctypes.data % mmap.PAGESIZE), mmap.PAGESIZE)


@kernel
def _copy_nonzero(source: NDArray[np.uint8], target: NDArray[np.uint8], first: int, page: int) -> int:
    end = 0
    for start in range(first, len(source), page):
        own, copy = source[max(start, 0) : start + page], target[max(start, 0) : start + page]
        bits = np.uint8(0)
        for i in range(len(own)):
            bits |= own[i]
        if bits:
            end = min(start + page, len(source))
            for i in range(len(own)):
                copy[i] = own[i]
    return end
