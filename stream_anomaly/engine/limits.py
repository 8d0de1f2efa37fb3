"""The fixed limits `alert.above` and `alert.below`, which hold whatever the detector makes of a point."""

import numpy as np

from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.arrivals import PARTIAL, Arrivals
from stream_anomaly.engine.incidents import CRITICAL_STRENGTH
from stream_anomaly.engine.judged import Judged, threshold_of
from stream_anomaly.engine.wording import BEYOND_LIMIT
from stream_anomaly.points import Flags


class Limits:
    def __init__(self, monitor: MonitorConfig, aggregate: Aggregate | None) -> None:
        rules, self._detector = monitor.alert, monitor.detector
        self.any = rules.above is not None or rules.below is not None
        self._above = np.inf if rules.above is None else rules.above
        self._below = -np.inf if rules.below is None else rules.below
        self._may_rise = bool(aggregate and aggregate.only_grows)
        self._may_fall = bool(aggregate and aggregate.name == "min")

    def broken(self, points: Arrivals) -> Flags:
        if not self.any:
            return np.zeros(len(points), np.bool_)
        return np.asarray(np.logical_or(*self._beyond(points)).any(axis=1))

    def enforce(self, judged: Judged) -> Flags:
        """Makes the points beyond a limit critical, and returns them."""
        points, verdicts, strength = judged.points, judged.verdicts, judged.strength
        # So that an incident can end while the detector is still learning.
        strength[np.isnan(strength) & (points.row != PARTIAL)] = 0
        if not (broken := self.broken(points)).any():
            return broken
        strength[broken] = np.fmax(strength[broken], CRITICAL_STRENGTH)
        verdicts.score[broken] = strength[broken] * threshold_of(self._detector)
        verdicts.phrase[broken] = BEYOND_LIMIT
        above, below = self._beyond(points)
        for figures in (verdicts.expected, verdicts.lower, verdicts.upper):
            figures[above] = np.minimum(figures[above], self._above)
            figures[below] = np.maximum(figures[below], self._below)
        for beyond, limit, edge in (
            (above, self._above, verdicts.upper),
            (below, self._below, verdicts.lower),
        ):
            for figures in (verdicts.expected, edge):
                figures[beyond & np.isnan(figures)] = limit
        blamed = (above | below)[broken]
        verdicts.share[broken] = blamed / blamed.sum(axis=1, keepdims=True)
        return broken

    def _beyond(self, points: Arrivals) -> tuple[Flags, Flags]:
        """A partial bucket doesn't count on the side that its missing events could have undone."""
        partial = (points.row == PARTIAL)[:, None]
        return (
            (points.values > self._above) & ~(partial & self._may_fall),
            (points.values < self._below) & ~(partial & self._may_rise),
        )
