"""Cumulative counters: their increase per step, and how to tell that a column is one."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.arrivals import Arrivals, grown
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.step import round_step
from stream_anomaly.points import Floats, Ints

_FIRST_GAPS = 5  # a counter's step is their median, and then fixed, so that the values keep one unit
_LONGEST_GAP = 4  # steps; the mean rate over a longer gap can't be compared with the rate at its end
_COLUMN = np.dtype(
    [
        ("readings", np.int64),
        ("time", np.int64),  # of the last reading, like the next two
        ("value", np.float64),
        ("gap", np.int64),
        ("step", np.int64),
        ("first_gaps", np.int64, (_FIRST_GAPS,)),
    ]
)

_LEAST_RISES = 100
_RISES_PER_FALL = 20
_TREND = np.dtype([("value", np.float64), ("rises", np.int64), ("falls", np.int64)])


class Counters:
    """Differences readings. A reset or a long gap gives no increase, because the true one is unknown."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self.state = np.zeros(0, _COLUMN)  # the columns of a series lie side by side

    def intervals(self, readings: Arrivals, expiry: int) -> Arrivals:
        """For `Increase`: each column's increase since the reading before, then the time that each took."""
        return replace(readings, values=np.hstack([*self._differences(readings, expiry)[:2]]))

    def increases(self, readings: Arrivals) -> Arrivals:
        """Each column's increase per step, or NaN."""
        return replace(readings, values=_scaled(*self._differences(readings, np.iinfo(np.int64).max)))

    def read_since(self, time: int) -> Ints:
        """The series that have had a reading at or after this time."""
        return np.flatnonzero((self.state["readings"] > 0) & (self.state["time"] >= time)) // self._columns

    def forget(self, series: Ints) -> None:
        self.state[np.isin(np.arange(len(self.state)) // self._columns, series)] = 0

    def _differences(self, readings: Arrivals, expiry: int) -> Floats:
        self.state = grown(self.state, (int(readings.series.max(initial=0)) + 1) * self._columns)
        out = np.zeros((3, *readings.values.shape))
        _difference(self.state, expiry, readings.series, readings.time, readings.values, out)
        return out


class Increase(Aggregate):
    """A bucket's increase: the rate over the intervals that end in it, times its length."""

    def __init__(self, every: int) -> None:
        super().__init__("mean")
        self._every = every

    def prepare(self, values: Floats) -> Floats:
        return values

    def finish(self, reduced: Floats, weights: Floats) -> Floats:
        increase, elapsed = np.hsplit(reduced, 2)
        return _scaled(increase, elapsed, self._every)


class Trends:
    """Counts rises and falls, to find the counters among columns that were not declared as such."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._state = np.zeros(0, _TREND)

    def add(self, points: Arrivals) -> None:
        self._state = grown(self._state, (points.series.item(-1) + 1) * self._columns)
        _count_moves(self._state, points.series, points.values)

    def counters(self, metrics: tuple[str, ...]) -> list[str]:
        """The metrics that all but never fall, in most of the series that have risen often."""
        active = np.flatnonzero(self._state["rises"] >= _LEAST_RISES)
        climbs = self._state["rises"][active] >= _RISES_PER_FALL * self._state["falls"][active]
        votes = np.bincount(active % len(metrics), climbs - 0.5, len(metrics))
        return [metric for metric, lead in zip(metrics, votes, strict=True) if lead > 0]


def _scaled(increase: Floats, elapsed: Floats, step: Floats | int) -> Floats:
    """The increase in one step, if half of one was covered. Counts stay whole, as detectors expect."""
    with np.errstate(all="ignore"):
        scaled = increase * (step / elapsed)
        count = np.maximum(np.rint(scaled), increase > 0)
        known = (2 * elapsed >= step) & np.isfinite(scaled)
        return np.where(known, np.where(increase % 1 == 0, count, scaled), np.nan)


@kernel
def _difference(
    state: NDArray[Any], expiry: int, series: Ints, times: Ints, values: Floats, out: Floats
) -> None:
    """Fills in the increase, the time that it took and the step. They stay 0 where they are unknown."""
    columns = values.shape[1]
    for i in range(len(times)):
        for column in range(columns):
            own, value = state[series[i] * columns + column], values[i, column]
            if not np.isfinite(value):
                continue
            gap = times[i] - own["time"]
            if not own["readings"] or gap > expiry:
                own["readings"] = own["gap"] = 0
            elif gap <= 0 or (
                own["readings"] > _FIRST_GAPS and 2 * gap < own["step"] and value >= own["value"]
            ):
                continue  # the next reading covers this one's increase
            else:
                _learn_step(own, gap)
                if value >= own["value"] and gap / _LONGEST_GAP <= max(own["step"], own["gap"]):
                    out[0, i, column], out[1, i, column] = value - own["value"], gap
                    out[2, i, column] = own["step"]
                own["gap"] = gap
            own["time"], own["value"] = times[i], value
            own["readings"] += 1


@inline
def _learn_step(own: Any, gap: int) -> None:
    """Inserts one of the first gaps in sorted order, and takes their median."""
    gaps, place = own["first_gaps"], own["readings"] - 1
    if place < _FIRST_GAPS:
        middle = place // 2
        while place and gaps[place - 1] > gap:
            gaps[place] = gaps[place - 1]
            place -= 1
        gaps[place] = gap
        own["step"] = round_step(gaps[middle])


@kernel
def _count_moves(state: NDArray[Any], series: Ints, values: Floats) -> None:
    columns = values.shape[1]
    for i in range(len(series)):
        for column in range(columns):
            own, value = state[series[i] * columns + column], values[i, column]
            if not np.isnan(value):
                own["rises"] += value > own["value"] >= 0
                own["falls"] += value < own["value"]
                own["value"] = value
