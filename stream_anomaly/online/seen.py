"""The values that a signal has taken lately, as a few intervals, to tell how new another one is."""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.records import Record, layout

_INTERVALS = 24
_GENERATION = 16_384  # points; a value is remembered for one to two generations

# The shape of `leeway`.
_NEAR, _REACH, _AGEING, _WITHIN = 0.02, 0.8, 0.8, 3.0
_MATURE = 2000

_COVER = layout(count=int, points=int, mean=float, low=(float, _INTERVALS + 1), high=(float, _INTERVALS + 1))
SEEN = layout(
    points=int,
    common=(float, 2),  # an interval within both covers, which spares most values the search
    covers=(_COVER, 2),  # both learn, and they are emptied in turn
)


@kernel
def distance(seen: Record, value: float) -> float:
    """To the nearest value seen."""
    if seen.common[0] < value < seen.common[1]:
        return 0.0
    cover = _older(seen)
    at = _rank(cover, value)
    above = max(cover.low[at] - value, 0.0) if at < cover.count else np.inf
    return float(min(value - cover.high[at - 1], above) if at else above)


@kernel
def leeway(seen: Record, value: float, gap: float) -> float:
    """The yardstick for a value's `gap`: about the range seen, at the ends of a series of middling age.

    It is less near the mean, where values lie dense; more between earlier values than beyond them all;
    and more while few have been seen.
    """
    cover, width = _older(seen), extent(seen)
    if width == 0:
        return 0.0
    reach = max(abs(value - cover.mean) - gap, 0.0) / width + _NEAR
    within = _WITHIN if cover.low[0] < value < cover.high[cover.count - 1] else 1.0
    return float(width * within * reach**_REACH * (_MATURE / min(seen.points, _GENERATION)) ** _AGEING)


@inline
def ends(seen: Record) -> tuple[float, float]:
    cover = _older(seen)
    return cover.low[0], cover.high[cover.count - 1]


@inline
def extent(seen: Record) -> float:
    cover = _older(seen)
    return float(cover.high[cover.count - 1] - cover.low[0])


@kernel
def see(seen: Record, value: float) -> None:
    for number in range(2):
        cover = seen.covers[number]
        cover.points += 1
        cover.mean += (value - cover.mean) / cover.points
    if not seen.common[0] < value < seen.common[1]:
        (low, high), (other_low, other_high) = _cover(seen.covers[0], value), _cover(seen.covers[1], value)
        low, high = max(low, other_low), min(high, other_high)
        if 4 * (high - low) > seen.common[1] - seen.common[0]:  # a smooth signal stays where it is
            seen.common[0], seen.common[1] = low, high
    seen.points += 1
    if seen.points % _GENERATION == 0:
        emptied = seen.covers[seen.points // _GENERATION % 2]
        emptied.count = emptied.points = 0
        seen.common[0] = seen.common[1] = 0.0


@inline
def _older(seen: Record) -> Record:
    return seen.covers[(seen.points // _GENERATION + 1) % 2]


@inline
def _rank(cover: Record, value: float) -> int:
    """How many intervals lie below the value. Counting them all needs no branches."""
    below = 0
    for i in range(cover.count):
        below += cover.high[np.uint64(i)] < value
    return below


@kernel
def _cover(cover: Record, value: float) -> tuple[float, float]:
    """Returns an interval that holds the value."""
    low, high, at = cover.low, cover.high, _rank(cover, value)
    if at < cover.count and low[at] <= value:
        return low[at], high[at]
    for i in range(cover.count, at, -1):
        low[i], high[i] = low[i - 1], high[i - 1]
    low[at] = high[at] = value
    cover.count += 1
    if cover.count > _INTERVALS:  # join the two that are closest
        at, least = 0, low[1] - high[0]
        for i in range(1, _INTERVALS):
            gap = low[i + 1] - high[i]
            if gap < least:
                at, least = i, gap
        high[at] = high[at + 1]
        for i in range(at + 1, _INTERVALS):
            low[i], high[i] = low[i + 1], high[i + 1]
        cover.count -= 1
    return value, value
