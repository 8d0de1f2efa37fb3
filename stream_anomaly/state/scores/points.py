"""A point as it is stored, and which points are kept when not all fit in the budget."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import HOUR, MINUTE, SECOND, WEEK
from stream_anomaly.jit import kernel
from stream_anomaly.points import Ints

KEPT_FOR, RECENT, AGED_EVERY = 2 * WEEK, 6 * HOUR, 2 * HOUR

# Single precision is enough for the distances from the value, though not for the value.
OFFSETS = ("expected", "lower", "upper")
STORED = np.dtype(
    [("series", "<u4"), ("time", "<i8"), ("value", "<f8")]
    + [(name, "<f4") for name in (*OFFSETS, "score")]
    + [("anomaly", "?")]
)
StoredPoints = NDArray[Any]

_RECENT_SHARE, _OLD_SHARE = 0.2, 0.55  # of the budget; the rest is for names, indexes and half-empty pages
_WIDTHS = [
    unit * count
    for unit, counts in ((SECOND, (1, 2, 5, 10, 20, 30)), (MINUTE, (1, 2, 4, 6, 10, 15, 20, 30)))
    for count in counts
] + [HOUR * count for count in (1, 2, 4, 8, 24)]


class Resolution(NamedTuple):
    """A series keeps two points of each interval of these lengths."""

    recent: int
    old: int

    @classmethod
    def within(cls, budget: int, series: int) -> "Resolution":
        """The floors bound what a chart has to read."""
        intervals = budget / (2 * STORED.itemsize * max(series, 1))
        recent = (RECENT + AGED_EVERY) / (_RECENT_SHARE * intervals)
        old = max(KEPT_FOR / (_OLD_SHARE * intervals), MINUTE)
        return cls(*(next((own for own in _WIDTHS if own >= width), _WIDTHS[-1]) for width in (recent, old)))


def thinned(points: StoredPoints, oldest: int, old_until: int, widths: Resolution) -> StoredPoints:
    """In order of series. Each series' points must be in time order."""
    order = points["series"].argsort(kind="stable")
    kept = np.empty_like(points)
    return kept[: _thin(points, order, oldest, old_until, *widths, kept)]


@kernel
def _thin(
    points: StoredPoints, order: Ints, oldest: int, old_until: int, recent: int, old: int, kept: StoredPoints
) -> int:
    """Keeps each interval's lowest and highest point. On its side of the forecast, an anomaly goes first."""
    count = start = 0
    while start < len(order):
        first = points[order[start]]
        width = old if first["time"] < old_until else recent
        begins = first["time"] // width * width
        low = high = end = start
        lowest, highest = (2, np.inf), (-1, -np.inf)
        while end < len(order):
            point = points[order[end]]
            if point["series"] != first["series"] or not begins <= point["time"] < begins + width:
                break
            fell = point["expected"] > 0
            as_low = (int(not (point["anomaly"] and fell)), point["value"])
            as_high = (int(point["anomaly"] and not fell), point["value"])
            if as_low < lowest:
                low, lowest = end, as_low
            if as_high >= highest:
                high, highest = end, as_high
            end += 1
        if low == high:  # so that an interval with two points keeps both
            low = start if high > start else end - 1
        for place in (min(low, high), max(low, high)):
            if first["time"] >= oldest and place >= start:
                kept[count] = points[order[place]]
                count, start = count + 1, place + 1
        start = end
    return count
