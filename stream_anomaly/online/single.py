"""Runs a detector on one series straight from Python, with no engine."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_anomaly.durations import MINUTE
from stream_anomaly.errors import InputError
from stream_anomaly.online.step import VOTE_SIZE, steps_of
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts, any_finite

if TYPE_CHECKING:
    from stream_anomaly.online.detector import Detector


class Verdict(NamedTuple):
    """Numbers for one point, arrays for several. The score is NaN while the detector is still learning."""

    score: Any
    anomaly: Any
    expected: Any
    lower: Any
    upper: Any
    contributions: Any  # each column's share of a multivariate score; None otherwise


class SingleSeries:
    def __init__(self, detector: "Detector") -> None:
        self._detector = detector
        self._state: State = {}
        self._columns = 0
        self._names: list[Any] = []
        self._ballot = np.zeros(VOTE_SIZE, np.int64)
        self._last: int | None = None

    def update(self, values: Any, times: ArrayLike | None) -> Verdict:
        given, multivariate = self._numbers(values), self._detector.multivariate
        if (
            times is None
            and getattr(getattr(getattr(values, "index", None), "dtype", None), "kind", "") == "M"
        ):
            times = values.index
        dimensions = given.ndim - multivariate
        if dimensions not in (0, 1):
            wanted = "a row of columns, or a table" if multivariate else "a number, or a flat array"
            raise InputError(f"{self._detector.name} takes {wanted}, not an array of shape {given.shape}")
        table = np.require(given.reshape(-1, given.shape[-1] if multivariate else 1), requirements=["C", "W"])
        out = self._judge(table, *self._times(times, len(table)))
        point: Any = slice(None) if dimensions else 0
        cell = (point, slice(None) if multivariate else 0)
        score = out.score[point]
        shares = out.share[cell] if multivariate else None
        anomaly = score > self._detector.limit
        return Verdict(score, anomaly, out.expected[cell], out.lower[cell], out.upper[cell], shares)

    def state(self, columns: int) -> State:
        if not self._state:
            self._state, self._columns = self._detector.allocate(1, columns), columns
        if columns != self._columns:
            raise InputError(f"earlier points had {self._columns} columns, and these have {columns}")
        return self._state

    def _numbers(self, values: Any) -> Floats:
        """Columns that have names are matched by them."""
        try:
            if isinstance(values, Mapping) or hasattr(values, "columns"):
                self._names = self._names or list(values)
                if set(values) != set(self._names):
                    raise ValueError(f"earlier points had the columns {self._names}")
                return np.array([values[name] for name in self._names], np.float64).T
            return np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._detector.name} can't take these values: {error}") from None

    def _times(self, times: ArrayLike | None, count: int) -> tuple[Ints, Ints, Ints]:
        """Each point's time, local time and step."""
        if times is None:
            first = 0 if self._last is None else self._last + MINUTE
            time = local = np.arange(first, first + count * MINUTE, MINUTE)
            step = np.full(count, MINUTE)
        else:
            time, local = _stamps(times)
            gaps = np.diff(time, prepend=time[:1] if self._last is None else self._last)
            if len(time) != count or (gaps < 0).any():
                raise InputError("there must be one time for each point, and times must not go backwards")
            step = steps_of(self._ballot, gaps)
        self._last = int(time[-1]) if count else self._last
        return time, local, step

    def _judge(self, table: Floats, time: Ints, local: Ints, step: Ints) -> Verdicts:
        count, columns = table.shape
        state = self.state(columns)
        out = Verdicts.blank(count, columns)
        if (finite := np.isfinite(table)).all():
            run = Points(np.zeros(1, np.int64), np.array([0, count]), time, local, step, table)
            self._detector.judge(state, run, out)
        elif (present := any_finite(table)).any():
            table = np.where(finite, table, np.nan)[present]
            run = Points(
                np.zeros(1, np.int64),
                np.array([0, len(table)]),
                time[present],
                local[present],
                step[present],
                table,
            )
            judged = Verdicts.blank(*table.shape)
            self._detector.judge(state, run, judged)
            out.put(present, judged)
        return out


def _stamps(times: Any) -> tuple[Ints, Ints]:
    import pandas as pd

    if pd.api.types.is_numeric_dtype(pd.Index(np.atleast_1d(times)[:1])):
        raise InputError("times must be dates and times, not numbers; pandas.to_datetime makes those")
    index = pd.DatetimeIndex(times if np.ndim(times) else [times]).as_unit("ns")
    if index.hasnans:
        raise InputError("a time is missing")
    return index.asi8.copy(), index.tz_localize(None).asi8.copy()
