"""A look at a monitor's points and alerts as they pass, far cheaper than tables of scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import joined
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Floats, Ints, Verdicts

Kind = Callable[[MonitorConfig, Series], "Observer"]


class SliceValues(NamedTuple):
    """Some buckets of one series' slices. Figures are the value, the expected value and the band's ends."""

    time: Ints
    codes: Ints  # a row for each slice, as in its table; the same array until the slices change
    labels: Callable[[Sequence[int]], dict[str, str]]  # of a row of codes
    rows: Callable[[dict[str, str]], Ints]  # of the slice with these labels, if it was watched
    figures: Callable[[Ints], Floats]  # of these rows: figures x buckets x rows

    def of(self, labels: dict[str, str]) -> Floats:
        """One slice's figures x buckets, which are NaN if it was not watched."""
        rows = self.rows(labels)
        return self.figures(rows)[..., 0] if len(rows) else np.full((4, len(self.time)), np.nan)


class Observer(ABC):
    """A series keeps its number throughout a replay. In a live run, `forgot` frees it for another."""

    def __init__(self, monitor: MonitorConfig, series: Series) -> None:
        self.monitor, self.series = monitor, series

    @abstractmethod
    def fired(self, at: Reading, alert: Alert) -> None:
        """An anomaly's alert comes just before the points among which it was found."""

    @abstractmethod
    def scored(self, scored: Scored) -> None:
        """The next points, grouped by series and in time order."""

    def sliced(self, series: int, buckets: SliceValues) -> None:  # noqa: B027
        """The next buckets of a series that has dimensions, just after the alerts that they brought."""

    def forgot(self, series: Ints) -> None:  # noqa: B027
        """These series have expired."""


def as_one(parts: Sequence[Scored]) -> Scored:
    if len(parts) == 1:
        return parts[0]
    points = joined([part.points for part in parts])
    order = np.lexsort((points.time, points.series))
    columns = zip(*((*part.verdicts, part.anomaly) for part in parts), strict=True)
    *verdicts, anomaly = (np.concatenate(column)[order] for column in columns)
    return Scored(points.take(order), Verdicts(*verdicts), anomaly)
