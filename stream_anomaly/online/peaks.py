"""A series' routine peak: how far it strays time and again, as opposed to once."""

import numpy as np

from stream_anomaly.jit import kernel
from stream_anomaly.points import Floats

TIMES = 4  # one incident touches fewer blocks than this, so it can't hide the next


@kernel
def close_block(peaks: Floats, peak: float) -> float:
    """Adds a block's peak in place of the oldest. Returns the height that was reached in `TIMES` blocks."""
    for i in range(len(peaks) - 1):
        peaks[i] = peaks[i + 1]
    peaks[-1] = peak
    height, reached = np.inf, 0
    while reached < TIMES:
        ceiling, height, reached = height, 0.0, 0
        for other in peaks:
            height = max(height, other if other < ceiling else 0.0)
        for other in peaks:
            reached += other >= height
    return height
