"""Finds large departures that came while a series was still being learnt, and so got no verdict."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.judged import Judged
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.wording import number
from stream_anomaly.jit import kernel
from stream_anomaly.points import Floats, Ints
from stream_anomaly.zone import as_text

_LEAST_CALM = 20  # points
_WIDTHS = 1.5  # of the range of the calm points: how far beyond it a departure is large
_RANGE = np.dtype(
    [("points", np.int64), ("values", np.float64, (2,)), ("times", np.int64, (2,))]
)  # low, high
_SERIES = np.dtype([("learning", _RANGE), ("calm", _RANGE)])


class LearningPeriods:
    """Sets the extremes of each series' first points against the range of its later, calm ones."""

    def __init__(self) -> None:
        self._state = np.zeros(0, _SERIES)

    def add(self, judged: Judged) -> None:
        points = judged.points
        if points.values.shape[1] == 1:
            self._state = grown(self._state, points.series.item(-1) + 1)
            _widen(self._state, points.series, points.time, points.values, judged.strength)

    def forget(self, series: Ints) -> None:
        self._state[series[series < len(self._state)]] = 0

    def departures(self, series: Series) -> list[str]:
        """Each in words."""
        learning, calm = self._state["learning"], self._state["calm"]
        with np.errstate(all="ignore"):
            beyond = (learning["values"] - calm["values"]) * (-1, 1)
            large = beyond > _WIDTHS * np.diff(calm["values"]) + 0.01 * np.abs(calm["values"]) + 2 * (
                calm["values"] == 0
            )
            large[:, 0] |= (learning["values"][:, 0] == 0) & (
                calm["values"][:, 0] > 0.2 * calm["values"][:, 1]
            )
        found = np.flatnonzero(large.any(axis=1) & (learning["points"] > 0) & (calm["points"] >= _LEAST_CALM))
        at = found, large[found, 1].astype(np.intp)
        each = zip(
            found.tolist(), learning["times"][at].tolist(), learning["values"][at].tolist(), strict=True
        )
        return [f"{series.name(own)} was {number(value)} at {as_text(time)}" for own, time, value in each]


@kernel
def _widen(state: NDArray[Any], series: Ints, times: Ints, values: Floats, strength: Floats) -> None:
    for i in range(len(series)):
        own, value = state[series[i]], values[i, 0]
        if strength[i] > 1 or (np.isnan(strength[i]) and own["calm"]["points"]):
            continue
        seen = own["learning"] if np.isnan(strength[i]) else own["calm"]
        if not seen["points"] or value < seen["values"][0]:
            seen["values"][0], seen["times"][0] = value, times[i]
        if not seen["points"] or value > seen["values"][1]:
            seen["values"][1], seen["times"][1] = value, times[i]
        seen["points"] += 1
