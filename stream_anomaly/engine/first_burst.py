"""A count was 0 before its key's first event, so a first burst need not fall in its learning period.

That holds only where rises alone are watched, as of errors. Elsewhere every new page or pod would fire.
"""

import numpy as np

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import EMPTY, WHOLE, Arrivals, joined
from stream_anomaly.engine.buckets import Buckets
from stream_anomaly.engine.timeline import Timeline

_ZEROS = 100  # which most detectors need for a verdict


def starts_from_zero(monitor: MonitorConfig) -> bool:
    rules = monitor.alert
    return monitor.aggregate == "count" and rules.direction == "up" and rules.below is None


def with_earlier_zeros(points: Arrivals, timeline: Timeline, buckets: Buckets) -> Arrivals:
    """A new series gets the last buckets before its first, if the stream was watched for all of them."""
    events = np.flatnonzero(points.row != EMPTY)
    series, firsts = np.unique(points.series[events], return_index=True)
    firsts = events[firsts]
    since = buckets.grid.buckets(points.time[firsts]) - _ZEROS
    is_new = ~np.isin(series, timeline.with_points(series)) & (since >= buckets.first_whole)
    if not is_new.any():
        return points
    times = buckets.grid.starts((since[is_new, None] + np.arange(_ZEROS)).ravel())
    values = np.zeros((len(times), points.values.shape[1]))
    zeros = Arrivals(series[is_new].repeat(_ZEROS), times, np.full(len(times), WHOLE), values, values[:, 0])
    # The empty buckets of an expired series would come between those zeros and its first event.
    is_leading = np.isin(points.series, series[is_new])
    is_leading[is_leading] = (
        np.flatnonzero(is_leading) < firsts[series.searchsorted(points.series[is_leading])]
    )
    return joined([zeros, points.take(~is_leading)]).grouped()
