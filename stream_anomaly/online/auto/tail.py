"""How far a signal strays as a rule, in one direction: quantiles of its peaks in recent blocks of points."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.sorted_window import slide

_BLOCKS = 192
_HIGHEST = 1e6
_HEAVY = 1.6  # the heaviness from which a tail may be a power law
_STEEP = 1.5
_HEAVIEST = 2.1  # beyond this the peaks are of two kinds, noise and spikes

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
    tail.high = max(tail.ordered[int(0.9 * last + 0.5)], least)
    tail.rare = tail.ordered[int(0.97 * last)]
    tail.top = max(tail.ordered[last], least)


@inline
def extrapolate(tail: Record, power: float, single: bool) -> float:
    """A peak so rare that none may have come yet. The heavier the tail, the further out that is.

    A `single` point from a power law goes further still; a median of several doesn't.
    """
    heavy = heaviness(tail)
    return float(tail.high * (heavy * max(heavy / _HEAVY, 1.0) ** _STEEP if single else heavy) ** power)


@inline
def heaviness(tail: Record) -> float:
    """About 1.3 for normal noise."""
    return float(min(tail.high / tail.typical, _HEAVIEST))
