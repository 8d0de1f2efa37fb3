"""How far a signal strays as a rule, in one direction: quantiles of its peaks in recent blocks of points."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecasts import slide
from stream_anomaly.online.auto.records import Record, layout

_BLOCKS = 192
_HIGHEST = 1e4
_HIGH = 0.9
_RARE = 0.97
_HEAVIEST = 2.1

TAIL = layout(
    blocks=int,
    peak=float,  # of the block that is filling
    typical=float,  # the median peak
    high=float,  # one block in 10 goes higher
    rare=float,  # one in 33 does
    top=float,
    edge=float,  # beyond this the signal is anomalous
    recent=(np.float32, _BLOCKS),
    ordered=(np.float32, _BLOCKS),
)


@inline
def feed(tail: Record, size: float) -> None:
    tail.peak = max(tail.peak, min(size, _HIGHEST))


@kernel
def close_block(tail: Record, least: float) -> None:
    slide(tail.recent, tail.ordered, tail.blocks, np.float32(tail.peak))  # type: ignore[arg-type]
    tail.blocks, tail.peak = tail.blocks + 1, 0.0
    last = min(tail.blocks, _BLOCKS) - 1
    tail.typical = max(tail.ordered[last // 2], 0.75 * least)
    tail.high = max(tail.ordered[int(_HIGH * last + 0.5)], least)
    tail.rare = tail.ordered[int(_RARE * last)]
    tail.top = max(tail.ordered[last], least)


@inline
def extrapolate(tail: Record, power: float) -> float:
    """A peak so rare that none may have come yet. The heavier the tail, the further out that is."""
    return float(tail.high * min(tail.high / tail.typical, _HEAVIEST) ** power)
