"""Turns raw events into one point per series and bucket."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine import distinct
from stream_anomaly.engine.aggregates import Aggregate, summed
from stream_anomaly.engine.arrivals import EMPTY, PARTIAL, WHOLE, Arrivals, bounds_of, grown, joined
from stream_anomaly.engine.grid import Grid
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints, State, any_finite

_UNSET = -(2**62)
_MOST_POINTS = 500_000  # at a time, however many empty buckets a long silence leaves
_MERGE_AFTER = 100_000  # events
MOST_HELD = 5_000_000  # events, or their merged sums
MARKS = np.dtype([("open", np.int64), ("whole", np.int64)])
_SERIES = np.dtype([("seen", np.bool_), ("last", np.int64)], align=True)


class Buckets:
    """Events may come in any order until their bucket closes. Meanwhile their `time` is its number."""

    _listed: Ints
    _listed_parts: int

    def __init__(self, grid: Grid, aggregate: Aggregate, columns: int, expiry: int) -> None:
        self.grid, self.aggregate = grid, aggregate
        # Empty buckets go on until one of them is late enough to expire the series.
        self._reach = expiry // grid.every + 2 if aggregate.adds_up else 0
        none = np.zeros(0, np.int64)
        self._hold(Arrivals(none, none, none, aggregate.prepare(np.zeros((0, columns)))))
        self._merges, self._unmerged = aggregate.folds or aggregate.name == "distinct", 0
        self._open = _UNSET  # earlier buckets are closed
        self._whole = _UNSET  # earlier buckets were watched for only a part of their time, if at all
        self._series = np.zeros(0, _SERIES)
        self._ahead = np.zeros(0, np.int64)  # by series, in place of `_open` for those that have run ahead

    @property
    def closed_until(self) -> int:
        return _UNSET if self._open == _UNSET else self.grid.start(self._open)

    @property
    def first_whole(self) -> int:
        """The bucket since which the stream has been watched without a gap."""
        return self._whole

    @property
    def is_full(self) -> bool:
        """Whether the open buckets hold so much that they should wait no longer for a source that is away."""
        return sum(map(len, self._waiting)) > MOST_HELD

    def begin(self, time: int) -> None:
        """Tells of the earliest row of each batch, to find where the stream began."""
        if self._whole == _UNSET:
            self._whole = self._first_whole(time)
        elif self._open == _UNSET:
            self._whole = min(self._whole, self._first_whole(time))

    def add(self, events: Arrivals) -> Arrivals:
        """Returns the events that came too late."""
        self._series = grown(self._series, int(events.series.max(initial=0)) + 1)
        buckets = self.grid.buckets(events.time)
        weights = any_finite(events.values).astype(np.float64) if events.weights is None else events.weights
        waiting = Arrivals(events.series, buckets, events.row, self.aggregate.prepare(events.values), weights)
        late = buckets < (self._open_of(events.series) if len(self._ahead) else self._open)
        if self._merges and self._unmerged > _MERGE_AFTER + len(self._waiting[0]):
            self._gather()
        self._waiting.append(waiting.where(~late))
        self._unmerged += len(events)
        return events.take(late)

    def close(self, time: int, only: Flags | None = None) -> Iterator[Arrivals]:
        """The points of the buckets that have ended by this time, earlier ones first.

        With `only`, those series run ahead of the others.
        """
        end = self.grid.bucket(time)
        if end <= self._open:
            return
        start, firsts = max(self._open, self._whole), None
        if only is not None or len(self._ahead):
            firsts = self._open_of(np.arange(len(self._series)))
        if only is None or firsts is None:
            self._open, self._ahead = end, self._ahead if (self._ahead > end).any() else self._ahead[:0]
        else:
            only = grown(only, len(firsts))[: len(firsts)] & (firsts < end)
            if not only.any():
                return
            start, self._ahead = max(start, int(firsts[only].min())), np.where(only, end, firsts)
            firsts[~only] = end
        events = self._gather()
        ended = events.time < end if only is None else (events.time < end) & only[events.series]
        self._hold(events.take(~ended))
        closed = events.take(ended) if self.aggregate.folds else self._reduce(events.take(ended))
        closed.values = self.aggregate.finish(closed.values, closed.weight)
        closed.weights = np.abs(closed.weight)  # a ratio's denominator may be negative
        alive = self._series["last"][self._series["seen"]]
        end = min(end, max(closed.time.max(initial=_UNSET), alive.max(initial=_UNSET)) + self._reach + 1)
        width = max(_MOST_POINTS // max(len(self._series), 1), 1) if self._reach else end - start
        while end - start > width:
            now = closed.time < start + width
            yield self._points(closed.take(now), start, start + width, firsts)
            closed, start = closed.take(~now), start + width
        yield self._points(closed, start, end, firsts)

    def skip(self, time: int) -> Iterator[Arrivals]:
        """Closes buckets up to a time that nobody watched for: open ones are partial, later ones missing."""
        self._whole = max(self._whole, self._first_whole(time))
        return self.close(time)

    def finish(self) -> Iterator[Arrivals]:
        """Closes the open buckets, as partial ones."""
        if len(events := self._gather()):
            yield from self.skip(self.grid.start(int(events.time.max()) + 1))

    def waiting_series(self) -> Ints:
        """It looks only at the events since it last did, as a long bucket may hold millions."""
        new = (part.series for part in self._waiting[self._listed_parts :])
        self._listed, self._listed_parts = np.unique(np.concatenate([self._listed, *new])), len(self._waiting)
        return self._listed

    def stretch(self, starts: Ints) -> Floats | None:
        """How much longer than usual these totals' buckets are, if a clock change has altered any."""
        lengths = self.grid.lengths(starts) if self.aggregate.adds_up else None
        return None if lengths is None else lengths[:, None] / self.grid.every

    def save(self) -> State:
        events = self._gather()
        marks = np.array([(self._open, self._whole)], MARKS)
        return {
            "marks": marks,
            "last": self._series.copy(),
            **({"ahead": self._ahead.copy()} if len(self._ahead) else {}),
            "series": events.series,
            "bucket": events.time,
            "amounts": events.values,
            "weight": events.weight,
        }

    def restore(self, state: State) -> None:
        self._open, self._whole = state["marks"][["open", "whole"]].item()
        self._series, self._ahead = state["last"].copy(), state.get("ahead", self._ahead).copy()
        row = np.zeros_like(state["series"])
        self._hold(Arrivals(state["series"], state["bucket"], row, state["amounts"], state.get("weight")))

    def _hold(self, events: Arrivals) -> None:
        """In place of all that wait."""
        self._waiting = [events]
        self._listed, self._listed_parts = np.zeros(0, np.int64), 0  # the series of the first parts

    def _open_of(self, series: Ints) -> Ints:
        """The first open bucket of each."""
        ahead = np.append(self._ahead, _UNSET)[np.minimum(series, len(self._ahead))]
        return np.asarray(np.maximum(ahead, self._open))

    def _first_whole(self, time: int) -> int:
        return self.grid.bucket(time - 1) + 1

    def _gather(self) -> Arrivals:
        """Joins the waiting events, and merges those of one bucket where the aggregate allows."""
        if len(self._waiting) > 1:
            events = joined(self._waiting)
            self._hold(self._merge(events) if self._merges else events)
            self._unmerged = 0
        return self._waiting[0]

    def _merge(self, events: Arrivals) -> Arrivals:
        if self.aggregate.folds or not len(events):
            return self._reduce(events)
        events, bounds = _by_bucket(events)
        weights = np.zeros(len(events))
        weights[bounds[:-1]] = summed(events.weight, bounds)
        events = replace(events, values=distinct.smallest(events.values, bounds), weights=weights)
        return events.take(any_finite(events.values))

    def _reduce(self, events: Arrivals) -> Arrivals:
        if not len(events):
            return events
        events, bounds = _by_bucket(events)
        reduced = events.take(bounds[:-1])
        reduced.values = self.aggregate.reduce(events.values, bounds)
        reduced.weights = summed(events.weight, bounds)
        return reduced

    def _points(self, closed: Arrivals, start: int, end: int, firsts: Ints | None) -> Arrivals:
        """`firsts` has each series' first bucket that is to close, where they differ."""
        most = len(closed) + (len(self._series) * max(end - start, 0) if self._reach else 0)
        out = np.empty((3, most), np.int64)
        count = _fill(self._series, closed.series, closed.time, start, end, self._reach, out)
        series, buckets, source = out[:, :count]
        if firsts is not None:
            series, buckets, source = out[:, :count][:, buckets >= firsts[series]]
        values = np.vstack((closed.values, np.zeros(closed.values.shape[1])))[source]
        kinds = np.where(source < 0, EMPTY, np.where(buckets < self._whole, PARTIAL, WHOLE))
        points = Arrivals(
            series, self.grid.starts(buckets), kinds, values, np.append(closed.weight, 0.0)[source]
        )
        return points.where(any_finite(values))  # a sum can overflow


def _by_bucket(events: Arrivals) -> tuple[Arrivals, Ints]:
    """The events in order of series and bucket, and the bounds of each such group."""
    events = events.grouped()
    same_series = events.series[1:] == events.series[:-1]
    if (same_series & (events.time[1:] < events.time[:-1])).any():
        events = events.take(np.lexsort((events.time, events.series)))
    return events, bounds_of(~same_series | (events.time[1:] != events.time[:-1]))


@kernel
def _fill(
    state: NDArray[Any], series: Ints, buckets: Ints, start: int, end: int, reach: int, out: Ints
) -> int:
    """Lists series, bucket and position in the input; the position is -1 for an empty bucket."""
    count = position = 0
    for number in range(len(state)):
        own = state[number]
        while True:
            has_events = position < len(series) and series[position] == number
            following = buckets[position] if has_events else end
            if own["seen"]:
                for bucket in range(max(start, own["last"] + 1), min(following, own["last"] + reach + 1)):
                    out[0, count], out[1, count], out[2, count] = number, bucket, -1
                    count += 1
            if not has_events:
                break
            out[0, count], out[1, count], out[2, count] = number, following, position
            own["seen"], own["last"] = True, following
            count += 1
            position += 1
    return count
