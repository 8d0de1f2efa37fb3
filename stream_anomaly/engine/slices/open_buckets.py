"""The events of open buckets, with the values of their dimensions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.engine.keys import KeyIndex, combined
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints, Saved
from stream_anomaly.saved import Stored, by_name, decode, encode

_FOLD_AFTER = 100_000  # events
_SPARE_NAMES = 20_000
_UNLIMITED = 2**62
_NAME_BYTES = 250
OTHER, OTHER_CODE = "(other)", 0  # the label of a dimension's pool, and the code of events that are put in it
# The part of the events that is kept, in the buckets up to a time.
_SAMPLED = np.dtype([("part", np.float64), ("until", np.int64)])

Codes = NDArray[np.int32]


class Events(NamedTuple):
    series: Ints
    time: Ints  # the start of the bucket
    amount: Floats
    weight: Floats
    codes: Codes  # events x dimensions

    def take(self, which: Flags | Ints | slice) -> "Events":
        return Events(
            self.series[which], self.time[which], self.amount[which], self.weight[which], self.codes[which]
        )


class OpenBuckets:
    def __init__(self, dimensions: int, folds: bool, has_hashes: bool, memory: int) -> None:
        self.names = KeyIndex([(OTHER,)])  # of all dimensions' values
        self._folds, self._has_hashes, self._memory = folds, has_hashes, memory
        self._event_bytes = 32 + 4 * dimensions
        self._sampled = np.array([(1.0, 0)], _SAMPLED)
        none = np.zeros(0, np.int64)
        self._parts = [Events(none, none, np.zeros(0), np.zeros(0), np.zeros((0, dimensions), np.int32))]
        self._added = 0  # events after the first part
        self._unfolded = self._names_in_use = self._closed_until = 0

    def codes(self, columns: Sequence[pa.Array]) -> Codes:
        codes = np.empty((len(columns[0]), len(columns)), np.int32)
        for dimension, own in enumerate(columns):
            codes[:, dimension] = self.names.numbers([own], len(own), _UNLIMITED)
        return codes

    def add(self, events: Events) -> None:
        part, until = self._sampled.item()
        self._parts.append(
            self._sample(events, np.where(events.time <= until, part, 1.0)) if part < 1 else events
        )
        self._added += len(self._parts[-1].time)
        self._unfolded += len(events.time)

    def of(self, series: int, times: Ints) -> tuple[Events, Ints]:
        """The events of a series' buckets, and their bounds."""
        events = self._sorted()
        first, end = events.series.searchsorted(series), events.series.searchsorted(series, "right")
        own = events.time[first:end]
        events = events.take(
            slice(first + own.searchsorted(times[0]), first + own.searchsorted(times[-1], "right"))
        )
        if len(times) > 1 and (own.searchsorted(times[1:]) != own.searchsorted(times[:-1], "right")).any():
            events = events.take(np.isin(events.time, times))
        # Whole numbers have the same sum in any order. Others are summed as if they had been folded early.
        if self._folds and not (_are_whole(events.amount) and _are_whole(events.weight)):
            events = _folded(events)
        return events, np.concatenate((events.time.searchsorted(times), [len(events.time)]))

    def drop_before(self, time: int) -> None:
        if time != self._closed_until:
            events = self._sorted()
            self._parts, self._closed_until = [events.take(events.time >= time)], time
            if time > self._sampled["until"]:
                self._sampled["part"] = 1
            self._unfolded = min(self._unfolded, len(self._parts[0].time))
        elif self._folds and self._unfolded > _FOLD_AFTER + len(self._parts[0].time):
            self._parts, self._unfolded = [_folded(self._sorted())], 0

    @property
    def needs_compaction(self) -> bool:
        return len(self.names) > 2 * self._names_in_use + _SPARE_NAMES or self._bytes > self._memory

    def compact(self, watched: Ints) -> None:
        """Frees unused names. Past its memory, it pools the small values and then keeps a sample."""
        if self._bytes > self._memory and self._folds:
            self._parts, self._unfolded = [_folded(self._sorted())], 0
        self._keep_names(watched)
        if self._bytes <= self._memory * 0.75:
            return
        events = self._sorted()
        sizes = np.bincount(events.codes.ravel(), np.abs(events.weight).repeat(events.codes.shape[1]))
        kept = np.append(watched, np.argsort(-sizes, kind="stable")[: self._memory // 8 // _NAME_BYTES])
        events = events._replace(codes=np.where(np.isin(events.codes, kept), events.codes, OTHER_CODE))
        while not self._folds and len(events.time) * self._event_bytes > self._memory / 2:
            self._sampled[0] = self._sampled["part"][0] / 2, events.time.max()
            events = self._sample(events, self._sampled["part"].repeat(len(events.time)))
        self._parts, self._unfolded = [_folded(events) if self._folds else events], 0
        self._keep_names(watched)

    def save(self) -> Saved:
        events = self._sorted()
        events = _folded(events) if self._folds else events
        return {"names": encode(self.names.keys), "sampled": self._sampled.copy(), **events._asdict()}

    def restore(self, state: Stored) -> None:
        self.names = KeyIndex(decode(state["names"], list[tuple[str] | None]))
        self._sampled = by_name(state["sampled"], _SAMPLED)
        self._parts = [Events._make(state[name] for name in Events._fields)]

    @property
    def _bytes(self) -> int:
        return (len(self._parts[0].time) + self._added) * self._event_bytes + len(self.names) * _NAME_BYTES

    def _keep_names(self, watched: Ints) -> None:
        unused = np.ones(len(self.names.keys), np.bool_)
        unused[watched] = unused[self._sorted().codes] = unused[OTHER_CODE] = False
        for code in np.flatnonzero(unused).tolist():
            self.names.release(code)
        self._names_in_use = len(self.names)

    def _sample(self, events: Events, part: Floats) -> Events:
        """Each event that is kept stands for others by its weight. Equal hashes are kept or dropped alike."""
        draws = events.amount
        if not self._has_hashes:
            draws = np.random.default_rng(len(part)).random(len(part)) / events.weight
        return events._replace(weight=1 / part).take(draws < part)

    def _sorted(self) -> Events:
        """By series and bucket, and then in order of arrival."""
        if len(self._parts) > 1:
            events = Events._make(map(np.concatenate, zip(*self._parts, strict=True)))
            if any((own[1:] < own[:-1]).any() for own in (events.series, events.time)):
                events = events.take(np.lexsort((events.time, events.series)))
            self._parts, self._added = [events], 0
        return self._parts[0]


@kernel
def _are_whole(numbers: Floats) -> bool:
    fractions = 0
    for number in numbers:
        fractions += number != np.rint(number)
    return not fractions


def _folded(events: Events) -> Events:
    """Merges the events that differ only in their amounts."""
    if not len(events.time):
        return events
    group, firsts = combined([events.series, events.time, *events.codes.T.astype(np.int64)])
    amount, weight = (np.bincount(group, own).astype(np.float64) for own in (events.amount, events.weight))
    return events.take(firsts)._replace(amount=amount, weight=weight)
