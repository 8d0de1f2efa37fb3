"""Tells a query's series that has ended by design, as a pod's does at a rollout, from one that is missing."""

import re

import numpy as np

from stream_anomaly.durations import MINUTE
from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.timeline import Timeline
from stream_anomaly.points import Ints

_POD = re.compile(r"(^|_)pod(_name)?$")
# The usual labels that the replicas of one workload have in common.
_WORKLOAD = ("_source", "cluster", "namespace", "job", "service", "app", "deployment", "container")
_REPLACED_WITHIN = 15 * MINUTE  # before an instance ends


class Churn:
    """It looks only at what was so by the time in question, however far the rows have come since."""

    def __init__(self, timeline: Timeline, series: Series) -> None:
        self._timeline, self._series = timeline, series
        self._workloads = np.zeros(0, [("hash", np.int64), ("first", np.int64)])  # a cache, by series

    def explains(self, series: int, last: int, due: int) -> bool:
        """Whether a replica that had its last point at `last` is not missed at `due`."""
        labels = self._series.labels(series)
        if not (is_pod := any(map(_POD.search, labels))) and "instance" not in labels:
            return False
        replicas = self._timeline.series[self._replicas(series)]
        replicas = replicas[replicas["first"] <= due]
        paused = (replicas["gap_times"] > due) & (replicas["gap_times"] - replicas["gaps"] <= last)
        go_on = (replicas["last_real"] > last) & ~paused.any(axis=1)
        joined = replicas["first"][replicas["first"] > replicas["first"].min() + (due - last)]
        return bool(go_on.any() and (len(joined) if is_pod else (joined > last - _REPLACED_WITHIN).any()))

    def _replicas(self, series: int) -> Ints:
        timeline = self._timeline.series
        self._workloads = grown(self._workloads, len(timeline))
        known, in_use = self._workloads[: len(timeline)], timeline["points"] > 0
        for new in np.flatnonzero(in_use & (known["first"] != timeline["first"])).tolist():
            workload = map(self._series.labels(new).get, _WORKLOAD)
            known[new] = hash((self._series.metric(new), *workload)), timeline["first"][new]
        return np.flatnonzero(in_use & (known["hash"] == known["hash"][series]))
