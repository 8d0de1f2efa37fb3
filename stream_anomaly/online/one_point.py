"""Judges a point at a time. Handing a kernel its arrays takes ten times as long as judging one point, so a
compiled generator is handed them once, and each point only resumes it.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from zlib import crc32

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from stream_anomaly.durations import MINUTE
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.pinned import pin, pinned, room_for
from stream_anomaly.online.step import BALLOT, vote
from stream_anomaly.points import Floats, Ints, Points, Verdicts

NO_TIME = np.iinfo(np.int64).min
CLOCK = np.dtype([("last", np.int64), ("ballot", BALLOT)])  # `last` is NO_TIME before the first point

_WORTH_BINDING = 50  # points, which take as long without the generator as it takes to make one

Call = Callable[[Points, Verdicts], "partial[None]"]


class OnePoint:
    """Write the point into `values` and, unless it is a minute after the last, its time and local time into
    `times`. Then `judge` returns the fields of its first column's verdict, and `figures` has all columns'.
    """

    def __init__(self, call: Call, limit: float, clock: NDArray[Any], columns: int) -> None:
        times, values, self.figures = np.array([NO_TIME, 0]), np.zeros(columns), np.empty((5, columns))
        self.times: Any = times.data  # faster to write to than an array
        self.values: Any = values.data
        score, expected, lower, upper, share = self.figures[:, None]
        time, local, step = np.zeros((3, 1), np.int64)
        judge = call(
            one_run(time, local, step, values[None]),
            Verdicts(score[0, :1], expected, lower, upper, share, np.zeros(1, np.uint8)),
        )
        self._arguments = (judge.args, (limit, clock, times, time, local, step, self.figures))
        self._function, self._points = judge.func, 0
        self.verdicts: Iterator[tuple[Any, ...]] | None = None  # once it is there, `next` stands for `judge`

    def judge(self) -> tuple[Any, ...]:
        if self.verdicts is None:
            self._points += 1
            if self._points < _WORTH_BINDING or not is_jitted(self._function):
                own, point = self._arguments
                getattr(_begin, "py_func", _begin)(point)
                self._function(*own)
                return tuple(getattr(_verdict, "py_func", _verdict)(point))
            self._room = room_for(kinds := numba.typeof(self._arguments))
            self.verdicts = _compiled(self._function, kinds)(self._function, self._arguments, self._room)
        return next(self.verdicts)


def one_run(time: Ints, local: Ints, step: Ints, values: Floats) -> Points:
    bounds = np.array([0, len(time)])
    return Points(np.zeros(1, np.int64), bounds, time, local, step, values, np.ones(len(time)))


@cache
def _compiled(judge: Any, kinds: Any) -> Any:
    """The generator takes the detector's kernel by its address, so that Numba can cache it."""

    def each_point(judge: Callable[..., None], arguments: tuple[Any, ...], room: Any) -> Iterator[Any]:
        address = pin(arguments, room)
        while True:
            _begin(pinned(address)[1])  # each load is next to its use, or it would be copied to the stack
            judge(*pinned(address)[0])
            yield _verdict(pinned(address)[1])

    judge.compile(own := tuple(kinds[0]))
    each_point.__qualname__ += f"_{crc32(str(own).encode()):x}"  # a cache file for each detector
    generator: Any = kernel(each_point)
    # Counting references to all the arrays would double the time, and `OnePoint` keeps them alive.
    generator.targetoptions.update(_nrt=False, nogil=False)
    return generator.compile(
        (numba.types.FunctionType(judge.overloads[own].signature), kinds, numba.uint8[::1])
    )


@inline
def _begin(point: tuple[Any, ...]) -> None:
    """Gives the point its times and step, and blanks its verdict."""
    _, clock, given, time, local, step, figures = point
    last = clock[0]["last"]
    if given[0] == NO_TIME:
        time[0] = local[0] = 0 if last == NO_TIME else last + MINUTE
        step[0] = MINUTE
    else:
        time[0], local[0], given[0] = given[0], given[1], NO_TIME
        step[0] = vote(clock[0]["ballot"], 0 if last == NO_TIME else time[0] - last)
    clock[0]["last"] = time[0]
    figures.fill(np.nan)


@inline
def _verdict(point: tuple[Any, ...]) -> tuple[Any, ...]:
    limit, figures = point[0], point[-1]
    return figures[0, 0], figures[0, 0] > limit, figures[1, 0], figures[2, 0], figures[3, 0], None
