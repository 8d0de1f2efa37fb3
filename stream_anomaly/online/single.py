"""Runs a detector on one series straight from Python, with no engine."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from datetime import datetime
from functools import partial
from itertools import repeat
from math import isfinite
from sys import float_info
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.errors import InputError
from stream_anomaly.online.one_point import CLOCK, NO_TIME, OnePoint, one_run
from stream_anomaly.online.step import steps_of
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts, any_finite
from stream_anomaly.zone import as_nanoseconds

_BAD_TIMES = "there must be one time for each point, and times must not go backwards"


class Verdict(NamedTuple):
    """Numbers for one point, arrays for several. The score is NaN while the detector is still learning."""

    score: Any
    anomaly: Any
    expected: Any
    lower: Any
    upper: Any
    contributions: Any  # each column's share of a multivariate score; None otherwise


class SingleSeries:
    def __init__(
        self,
        allocate: Callable[[int, int], State],
        call: Callable[[State, Points, Verdicts], partial[None]],
        limit: float,
        multivariate: bool,
    ) -> None:
        self._allocate, self._call, self._limit, self._multivariate = allocate, call, limit, multivariate
        self._state: State = {}
        self._columns = 0
        self._names: list[Any] = []
        self._clock = np.zeros(1, CLOCK)
        self._clock["last"] = NO_TIME
        self._point: OnePoint | None = None  # once a point has come alone
        self.shortcut: tuple[Any, Iterator[Verdict]] | None = None  # its cell and verdicts, for one number

    def update(self, values: Any, times: Any) -> Verdict:
        has_one_time = times is None or (isinstance(times, datetime) and times == times)  # NaT is a datetime
        is_number = isinstance(values, float | int) and abs(values) <= float_info.max  # and so not NaN
        if has_one_time and is_number and not self._multivariate:
            return self._update_one(values, 1, times)
        given = self._numbers(values)
        if (dimensions := given.ndim - self._multivariate) not in (0, 1):
            wanted = "a row of columns, or a table" if self._multivariate else "a number, or a flat array"
            raise InputError(f"this detector takes {wanted}, not an array of shape {given.shape}")
        if has_one_time and not dimensions and given.size and isfinite(given.sum()):
            return self._update_one(given, given.size, times)
        if times is None and _has_index_of_times(values):
            times = values.index
        table = given.reshape(-1, given.shape[-1] if self._multivariate else 1)
        out = self._update_table(table, *self._times(times, len(table)))
        point: Any = slice(None) if dimensions else 0
        cell = (point, slice(None) if self._multivariate else 0)
        score, shares = out.score[point], out.share[cell] if self._multivariate else None
        return Verdict(
            score, score > self._limit, out.expected[cell], out.lower[cell], out.upper[cell], shares
        )

    def state(self, columns: int) -> State:
        if not self._state:
            self._state, self._columns = self._allocate(1, columns), columns
        if columns != self._columns:
            raise InputError(f"earlier points had {self._columns} columns, and these have {columns}")
        return self._state

    def copy_from(self, other: "SingleSeries") -> None:
        learnt = other._state, other._columns, other._names, other._clock
        self._state, self._columns, self._names, self._clock = deepcopy(learnt)

    def __getstate__(self) -> dict[str, Any]:
        """A copy needs a `OnePoint` for its own arrays."""
        return vars(self) | {"_point": None, "shortcut": None}

    def _update_one(self, value: Any, columns: int, moment: datetime | None) -> Verdict:
        state = self.state(columns)
        point = self._point = self._point or OnePoint(
            partial(self._call, state), self._limit, self._clock, columns
        )
        if moment is not None:
            time, offset = as_nanoseconds(moment, "UTC"), moment.utcoffset()
            if time < self._clock["last"].item():
                raise InputError(_BAD_TIMES)
            point.times[0] = time
            point.times[1] = time + int(offset.total_seconds()) * SECOND if offset else time
        if self._multivariate:
            point.values[:] = np.ascontiguousarray(value).data
            return Verdict(*point.judge()[:2], *point.figures[1:].copy())
        point.values[0] = float(value)
        score, anomaly, expected, lower, upper, _ = point.judge()
        if point.verdicts and not self.shortcut:  # `Verdict._make` takes twice as long
            self.shortcut = point.values, map(tuple.__new__, repeat(Verdict), point.verdicts)
        return Verdict(float(score), bool(anomaly), float(expected), float(lower), float(upper), None)

    def _update_table(self, table: Floats, time: Ints, local: Ints, step: Ints) -> Verdicts:
        state, out = self.state(table.shape[1]), Verdicts.blank(*table.shape)
        if (finite := np.isfinite(table)).all():
            self._call(state, one_run(time, local, step, np.require(table, requirements=["C", "W"])), out)()
        elif (present := any_finite(table)).any():
            table = np.ascontiguousarray(np.where(finite, table, np.nan)[present])
            judged = Verdicts.blank(*table.shape)
            self._call(state, one_run(time[present], local[present], step[present], table), judged)()
            out.put(present, judged)
        return out

    def _numbers(self, values: Any) -> Floats:
        """Columns that have names are matched by them."""
        try:
            if isinstance(values, Mapping) or hasattr(values, "columns"):
                self._names = self._names or list(values)
                if set(values) != set(self._names):
                    raise ValueError(f"earlier points had the columns {self._names}")
                return np.array([values[name] for name in self._names], np.float64).T
            return np.asarray(values, np.float64)
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(f"this detector can't take these values: {error}") from None

    def _times(self, times: ArrayLike | None, count: int) -> tuple[Ints, Ints, Ints]:
        """Each point's time, local time and step."""
        last = self._clock["last"].item()
        if times is None:
            first = 0 if last == NO_TIME else last + MINUTE
            time = local = np.arange(first, first + count * MINUTE, MINUTE)
            step = np.full(count, MINUTE)
        else:
            time, local = _stamps(times)
            gaps = np.diff(time, prepend=time[:1] if last == NO_TIME else last)
            if len(time) != count or (gaps < 0).any():
                raise InputError(_BAD_TIMES)
            step = steps_of(self._clock["ballot"], gaps)
        self._clock["last"] = time[-1] if count else last
        return time, local, step


def _has_index_of_times(values: Any) -> bool:
    index = getattr(values, "index", None)
    return hasattr(index, "dtype") and values.index.dtype.kind == "M"


def _stamps(times: Any) -> tuple[Ints, Ints]:
    import pandas as pd

    if pd.api.types.is_numeric_dtype(pd.Index(np.atleast_1d(times[:1] if np.ndim(times) else times))):
        raise InputError("times must be dates and times, not numbers; pandas.to_datetime makes those")
    index = pd.DatetimeIndex(times if np.ndim(times) else [times]).as_unit("ns")
    if index.hasnans:
        raise InputError("a time is missing")
    return index.asi8.copy(), index.tz_localize(None).asi8.copy()
