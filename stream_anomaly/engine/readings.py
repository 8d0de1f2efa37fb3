"""The facts about one point that an alert needs, taken from a batch's columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.alert import Cause
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.incidents import blamed_column
from stream_anomaly.engine.inhibition import Inhibition
from stream_anomaly.engine.judged import Judged
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Ints

Moment = tuple[int, int]
"""When something became known: a time, then the row of the batch that brought it. The watermark's is -1."""


class Reading(NamedTuple):
    """A point with its verdict; for a multivariate one, the column that adds most to the score."""

    series: int
    labels: dict[str, str]
    metric: str
    time: int  # of the point that brought the verdict, which for a snapshot is a later one
    moment: Moment
    point: tuple[int, int]  # its own time, and how many earlier points of the series share that
    figures: dict[str, float] | None = None  # value, expected, lower, upper and score
    phrase: int = 0
    contributions: dict[str, float] | None = None
    row: dict[str, Any] | None = None
    by_metric: dict[str, dict[str, float]] | None = None  # the figures of each column of a multivariate point
    causes: list[Cause] | None = None
    message: str | None = None  # of a slice's alert, whose figures are its first cause's
    is_share: bool = False  # so that messages give percentages


class Readings:
    def __init__(self, monitor: MonitorConfig, series: Series, inhibition: Inhibition) -> None:
        self._monitor, self._series, self._inhibition = monitor, series, inhibition

    def moment(self, points: Arrivals, i: int) -> Moment:
        time = points.time.item(i)
        return self.moment_after(time) if self._inhibition.waits else (time, points.row.item(i))

    def moment_after(self, time: int) -> Moment:
        """When the watermark has passed this time, for this monitor and its inhibitors."""
        return (self._inhibition.known(time), -1)

    def bare(self, series: int, time: int, moment: Moment) -> Reading:
        return Reading(
            series, self._series.labels(series), self._series.metric(series), time, moment, (time, 0)
        )

    def of(self, judged: Judged, at: Ints) -> Iterator[Reading]:
        points, verdicts, multivariate = judged.points, judged.verdicts, self._monitor.detector.multivariate
        for i, cells in zip(at.tolist(), judged.cells(at), strict=True):
            series, column, shares, by_metric = points.series.item(i), 0, None, None
            if multivariate:
                column, metrics = blamed_column(verdicts.share, i), self._series.metrics
                shares = dict(zip(metrics, np.nan_to_num(verdicts.share[i]).tolist(), strict=True))
                by_metric = {metric: _figures(judged, i, j) for j, metric in enumerate(metrics)}
            yield Reading(
                series,
                self._series.labels(series),
                self._series.metric(series, column),
                judged.known.time.item(i),
                self.moment(judged.known, i),
                (points.time.item(i), judged.tie.item(i)),
                _figures(judged, i, column),
                verdicts.phrase.item(i),
                shares,
                cells,
                by_metric,
                is_share=judged.is_share_at(i),
            )


def _figures(judged: Judged, i: int, column: int) -> dict[str, float]:
    verdicts = judged.verdicts
    return {
        "value": judged.points.values.item(i, column),
        "expected": verdicts.expected.item(i, column),
        "lower": verdicts.lower.item(i, column),
        "upper": verdicts.upper.item(i, column),
        "score": verdicts.score.item(i),
    }
