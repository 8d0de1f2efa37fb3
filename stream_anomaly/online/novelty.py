"""Alerts on what has never been seen before, however spiky the series is."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from stream_anomaly.jit import kernel
from stream_anomaly.online.auto.forecasts import WINDOW, slide
from stream_anomaly.online.auto.records import Records, blank, layout, records
from stream_anomaly.online.auto.seen import SEEN, distance, extent, see
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.sorted_window import median
from stream_anomaly.points import Points, State, Verdicts

_WARM_UP = 60
_SHARE = 0.02

_MEMORY = layout(points=int, recent=(float, WINDOW), ordered=(float, WINDOW), seen=SEEN)


class Novelty(Detector):
    """The distance to the nearest value seen, as a share of their range."""

    name: ClassVar[str] = "novelty"
    phrases: ClassVar[tuple[str, ...]] = (
        "{moved} {value}, unlike any value seen lately; about {expected} is usual",
    )

    sensitivity: float = Field(1.0, gt=0)

    @property
    def limit(self) -> float:
        return 1 / self.sensitivity

    def allocate(self, series: int, columns: int) -> State:
        return blank(series, _MEMORY)

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        _judge(records(state, _MEMORY), self.limit, points, out)


@kernel
def _judge(memories: Records, limit: float, points: Points, out: Verdicts) -> None:
    for run, series in enumerate(points.series):
        own = memories[series]
        for i in range(points.bounds[run], points.bounds[run + 1]):
            value = points.values[i, 0]
            if own.points >= _WARM_UP:
                expected, width = median(own.ordered, WINDOW), extent(own.seen)
                out.score[i] = distance(own.seen, value) / max(_SHARE * width, 0.01 * np.abs(expected), 1e-9)
                out.expected[i, 0], out.lower[i, 0], out.upper[i, 0] = (
                    expected,
                    expected - width,
                    expected + width,
                )
            see(own.seen, value)
            slide(own.recent, own.ordered, own.points, value)
            own.points += 1
