"""The medcouple, a robust measure of skew."""

import numpy as np
from numpy.typing import ArrayLike

from stream_anomaly.batch.inputs import column, present
from stream_anomaly.points import Floats


def medcouple(x: ArrayLike) -> float:
    """The median of (a - b) / (a + b) over all pairs of a value a above the median and one b below it.

    That rises with a / b, and pairs under a given ratio can be counted in O(n log n) without listing them.
    """
    ordered = np.sort(present(column(x, 1)))
    ordered -= (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    above, below = ordered[ordered > 0], -ordered[ordered < 0][::-1]
    ties = len(ordered) - len(above) - len(below)
    pairs = (len(above) + ties) * (len(below) + ties)
    # Of the pairs of two ties, one for each tie counts as 0, and the rest as -1 and 1 in equal parts.
    lowest = ties * len(below) + ties * (ties - 1) // 2
    middle = {(pairs - 1) // 2, pairs // 2}
    return sum(_ranked(above, below, ties, rank - lowest) for rank in middle) / len(middle)


def _ranked(above: Floats, below: Floats, zeros: int, rank: int) -> float:
    """The value of that rank among those strictly between -1 and 1, by bisection on the ratio's bits."""
    if not 0 <= rank < len(above) * len(below) + zeros:
        return -1.0 if rank < 0 else 1.0
    low, high = 0, int(np.float64(1e150).view(np.int64))
    while low < high:
        middle = (low + high) // 2
        ratio = np.int64(middle).view(np.float64)
        count = above.searchsorted(ratio * below, "right").sum() + (zeros if ratio >= 1 else 0)
        low, high = (low, middle) if count > rank else (middle + 1, high)
    ratio = np.int64(low).view(np.float64)
    return float((ratio - 1) / (ratio + 1))
