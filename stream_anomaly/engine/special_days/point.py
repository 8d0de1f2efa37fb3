"""What is kept of each series and column, and where a point lies among the special days."""

from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.durations import DAY, HOUR, MINUTE
from stream_anomaly.engine.special_days import forecast, gradual, shift, thresholds, tripling
from stream_anomaly.engine.special_days.forecast import place_of, transformed
from stream_anomaly.jit import inline
from stream_anomaly.points import Flags, Floats, Ints

MARGIN = 2 * HOUR  # before and after a special day, for series with a point an hour or more
_JUMP_WITHIN = 30 * MINUTE  # of its start and end

COLUMN = np.dtype(
    [
        ("time", np.int64),  # of the last point, like the next
        ("day", np.int64),
        ("interval", np.float64),
        ("crossed", np.bool_),  # whether a special day has begun or ended since the level last moved
        ("above_one", np.bool_),  # whether it has been, which a share has not
        ("in_doubt", np.bool_),  # whether the last change was large, but not yet significant
        *forecast.FIELDS,
        *thresholds.FIELDS,
        *shift.FIELDS,
        *gradual.FIELDS,
        *tripling.FIELDS,
    ],
    align=True,
)


class Batch(NamedTuple):
    series: Ints
    time: Ints
    local: Ints
    values: Floats
    weight: Floats
    strength: Floats  # the detector's
    inside: Flags  # a holiday or an event
    last_edge: Ints
    next_edge: Ints
    totals: bool  # sums and counts
    rates: bool  # the other aggregates, which don't grow with the traffic
    only_rises: bool  # no others are watched


class Point(NamedTuple):
    value: float  # transformed
    weight: float
    weekend: int
    slot: int
    is_special: bool
    in_margin: bool
    starts_day: bool
    may_jump: bool
    is_count: bool
    is_rate: bool


@inline
def observe(own: Any, batch: Batch, i: int, value: float) -> Point:
    time, day = batch.time[i], batch.local[i] // DAY
    gap = time - own.time if own.interval else 0
    own.above_one |= value > 1
    own.crossed |= own.interval > 0 and own.time < batch.last_edge[i]
    usual_gap = gap if own.points < 2 else min(gap, 3 * own.interval)
    own.interval = max(own.interval + (usual_gap - own.interval) / min(max(own.points, 1), 20), 1e6)
    since, until = time - batch.last_edge[i], batch.next_edge[i] - time
    in_margin = (since < MARGIN or until <= MARGIN) and own.interval < 1.5 * HOUR
    near, starts_day = max(_JUMP_WITHIN, 1.1 * own.interval), day != own.day
    may_jump = own.crossed or starts_day or gap > 4 * near or (in_margin and min(since, until) <= near)
    own.time, own.day, own.in_doubt = time, day, False
    weekend, slot = place_of(batch.local[i])
    return Point(
        transformed(own, value),
        1.0 if batch.totals else batch.weight[i],
        weekend,
        slot,
        batch.inside[i] or in_margin,
        in_margin,
        starts_day,
        may_jump,
        value <= batch.weight[i],
        batch.rates or not (batch.totals or own.above_one or own.signed),
    )
