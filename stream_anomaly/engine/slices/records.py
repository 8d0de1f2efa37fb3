"""What is kept of each slice, and what the kernels are given."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.points import Flags, Floats, Ints

ANY, POOLED = -1, -2  # in place of a value's code
RISE, FALL, LATEST = range(3)  # a slice's segments; the last is the latest bucket alone
# A profile has slots for the hours of the day, for those of the week, and for the two that are being learnt.
DAY_HOURS, WEEK_HOURS = 24, 168
WEEKLY, STAGED = DAY_HOURS, DAY_HOURS + WEEK_HOURS
SLOTS = STAGED + 2
MATURE = 10  # buckets with events, before which a value is a newcomer
WARM_UP = 24  # buckets
UNUSUAL = 9  # a deviance
BAND = 3  # sigmas
NEARLY_WHOLE = 0.95  # a larger share counts as this, or any newcomer would change its odds
RECENT = 0.875  # what a sum over the last few buckets keeps at each one
TINY = 1e-100


def _floats(names: str) -> list[tuple[str, type]]:
    return [(name, np.float64) for name in names.split()]


HOUR_SLOT = np.dtype([("amount", np.float32), ("base", np.float32)])
SLICE = np.dtype(
    [
        ("parents", np.int64, (2,)),  # the rows of a pair's values; a single value's own, twice
        ("dimension", np.int64),  # a pair's first
        ("buckets", np.int64),  # learnt
        ("age", np.int64),  # of those, since it last took part in a move
        ("seen", np.int64),  # of those, with events
        ("last", np.int64),  # the time of its last event
        ("hour", np.int64),  # the total's: the first of the two staged hours of the week
        ("fractional", np.int64),  # the total's: whether its amounts have been other than counts
        ("is_compared", np.int64),  # a new value's rate is expected to be that of the others
        *_floats("compared"),  # buckets in which it was large enough to show otherwise
        *_floats("weekly_amount recent trend"),  # its amount over a week and lately; its residual lately
        *_floats("size size_rate"),  # its part of all events, and how fast that is forgotten
        *_floats("amount base level"),  # amount over base is its mean rate
        *_floats("squares variance"),  # their ratio is its dispersion
        *_floats("residual recent_variance"),  # summed over the last few buckets
        *_floats("drift drift_base"),  # their ratio is the square of that misfit, beyond chance
        *_floats("held_amount held_base held_forecast"),  # during an incident, for its new normal
        *_floats("forecast weekly dispersion evidence"),  # of the latest bucket
    ]
)
SEGMENT = np.dtype(
    [
        ("started", np.int64),
        ("buckets", np.int64),
        *_floats("cusum observed deficit weight"),
        *_floats("clipped"),  # the part of `observed` that is no evidence
        *_floats("expected edge"),  # given the whole; the edge is where the tolerance ends
        *_floats("prior_trend"),  # the slice's trend as the segment began
        *_floats("whole usual"),  # the whole's amount, and what it was expected to be
    ]
)


class Rules(NamedTuple):
    every: int
    is_total: bool  # slices are parts of a total, or else each has a rate per weight
    is_linear: bool  # amounts add up, unlike percentiles; whole ones vary at least as counts do
    counts: bool  # whole amounts are numbers of single events
    threshold: float  # of the evidence, were there one slice


class Totals(NamedTuple):
    """What is known of some buckets of one series, apart from its slices."""

    time: Ints
    local: Ints
    usual: Floats  # what the detector expected of the whole
    unusual: Flags  # the whole is not calm
    special: Flags  # on a holiday or an event
    tolerance: Floats  # a factor on the usual one, on those days and just after

    def take(self, start: int, end: int) -> "Totals":
        return Totals._make(map(itemgetter(slice(start, end)), self))


class Batch(NamedTuple):
    """Buckets of one series. The first four are buckets x slices, and the others are their `Totals`."""

    amounts: Floats
    deficits: Floats  # by how much an amount of 0 was really below it
    weights: Floats
    expected: Floats  # filled in: a slice's amount, had it moved with the rest
    time: Ints
    local: Ints
    usual: Floats
    unusual: Flags
    special: Flags
    tolerance: Floats


State = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # slices, segments, profiles
Rows = NDArray[np.int16]  # events x their slices; see `SliceTable.place`
Scratch = NDArray[np.int32]  # a zero for each dimension and code, before and after each use
