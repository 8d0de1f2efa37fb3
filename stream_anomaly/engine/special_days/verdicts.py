"""Decides which points the detector skips, and gives them their verdicts."""

import numpy as np

from stream_anomaly.calendar import SpecialDays
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.durations import HOUR
from stream_anomaly.engine.arrivals import PARTIAL, Arrivals, grown
from stream_anomaly.engine.buckets import Buckets
from stream_anomaly.engine.judged import Judged, threshold_of
from stream_anomaly.engine.special_days.judging import judge
from stream_anomaly.engine.special_days.point import COLUMN, MARGIN, Batch
from stream_anomaly.engine.wording import SPECIAL_DAY
from stream_anomaly.points import Flags, Ints
from stream_anomaly.zone import to_local


class SpecialDayVerdicts:
    def __init__(self, config: Config, monitor: MonitorConfig, columns: int, buckets: Buckets | None) -> None:
        self._days, self._zone = SpecialDays(config.calendar, config.timezone), config.timezone
        self._monitor, self._buckets = monitor, buckets
        self._totals = bool(buckets and buckets.aggregate.adds_up)
        self.state = np.zeros(0, [("columns", COLUMN, (columns,))])

    def skipped(self, points: Arrivals, step: Ints) -> Flags:
        """The detector does see the last half of the margin after a special day, so that it can catch up."""
        last, following = self._days.edges(points.time)
        is_near = (points.time <= last + MARGIN // 2) | (points.time >= following - MARGIN)
        return self._inside(points) | (is_near & (step <= HOUR))

    def adjust(self, judged: Judged) -> None:
        whole = np.flatnonzero(judged.points.row != PARTIAL)
        if not len(points := judged.points.take(whole)):
            return
        self.state = grown(self.state, int(points.series[-1]) + 1)
        stretch = self._buckets.stretch(points.time) if self._buckets else None
        stretch = np.ones((len(points), 1)) if stretch is None else stretch
        batch = Batch(
            points.series,
            points.time,
            to_local(points.time, self._zone),
            points.values / stretch,
            points.weight,
            judged.strength[whole],
            self._inside(points),
            *self._days.edges(points.time),
            self._totals,
            bool(self._buckets) and not self._totals,
            self._monitor.alert.direction == "up",
        )
        special, found = np.zeros(len(points), np.bool_), np.full((4, *points.values.shape), np.nan)
        judge(self.state["columns"], np.zeros(1, COLUMN), batch, special, found)

        at, verdicts, strengths = whole[special], judged.verdicts, found[0, special]
        judged.strength[at] = np.fmax.reduce(strengths, axis=1)
        verdicts.score[at] = judged.strength[at] * threshold_of(self._monitor.detector)
        verdicts.phrase[at] = SPECIAL_DAY
        for figures, own in zip((verdicts.expected, verdicts.lower, verdicts.upper), found[1:], strict=True):
            figures[at] = (own * stretch)[special]
        with np.errstate(invalid="ignore"):
            verdicts.share[at] = strengths**2 / np.nansum(strengths**2, axis=1, keepdims=True)

    def _inside(self, points: Arrivals) -> Flags:
        if not self._buckets:
            return self._days.during(points.time)
        lengths = self._buckets.grid.lengths(points.time)
        return self._days.during(points.time, self._buckets.grid.every if lengths is None else lengths)
