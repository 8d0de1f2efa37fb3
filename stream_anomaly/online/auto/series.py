"""What kind of series this is, and the current point. All later stages work in multiples of `unit`."""

import math

import numpy as np

from stream_anomaly.durations import DAY, SECOND
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.records import Record, layout

YOUNG = 20  # points up to which a series keeps out of its large `history` array
LARGEST = 1e30  # units; float32 holds it, and float64 its square
_KIND_POINTS = 200  # over which the kind of the values is averaged
_RARELY = 0.1
_RAREST_EVENT = 2000  # points; what is rarer may be an incident each time
_FIRST_TOTALS = 4  # too few to tell whether they are regular, since the first may be partial

SERIES = layout(
    points=int,  # before the current one
    start=int,
    time=int,
    age=int,
    step=int,  # the last regular step; 0 for irregular events
    interval=float,  # the step, or else the mean time between points
    unit=float,  # a power of two near the first value that wasn't 0
    signed=bool,  # whether a value has been negative
    above_one=bool,
    totals=bool,  # whether values are counts or sums of events
    proportion=bool,  # whether values are the share of their events that had some outcome
    nonzero=int,
    fractional=float,  # the share of the values other than 0 that aren't whole
    uneven=float,  # the same for value x weight
    least=float,  # the smallest size of a value other than 0
    off_grid=float,  # the share of those values that are no multiple of it
    typical=float,  # the mean size of a value
    weighed=int,  # points whose weight is known
    events=float,  # the mean number behind a point
    last_events=float,
    regular=float,  # the share of totals with as many events as the one before
    mean_weight=float,
    value=float,
    weight=float,  # of the value among its neighbours; 1 for totals, whose size tells of their events
    quantum=float,  # what one event adds to the value; 0 for continuous values
)


@kernel
def observe(series: Record, time: int, step: int, value: float, weight: float, totals: bool) -> None:
    if not series.points:
        series.start = time
    series.time, series.age, series.step = time, time - series.start, step or series.step
    series.interval = series.step or (max(series.age / series.points, SECOND) if series.points else DAY)
    series.signed |= value < 0
    series.above_one |= value > 1
    series.totals = totals
    if value:
        if not series.nonzero:
            series.unit = 2.0 ** min(max(np.floor(math.log2(abs(value))), -1000.0), 900.0)
            series.least = abs(value)
        series.nonzero += 1
        rate, total = 1 / min(series.nonzero, _KIND_POINTS), value * weight
        series.fractional += rate * ((value != np.floor(value)) - series.fractional)
        series.uneven += rate * ((abs(total - np.rint(total)) > 1e-9 * abs(total)) - series.uneven)
        events, series.least = value / series.least, min(series.least, abs(value))
        series.off_grid += rate * ((abs(events - np.rint(events)) > 1e-3) - series.off_grid)
    unit = series.unit or 1.0
    series.value = min(max(value / unit, -LARGEST), LARGEST)
    series.weight = 1.0 if totals else weight
    series.weighed += 1
    series.events += (weight - series.events) / min(series.weighed, 10 * _KIND_POINTS)
    series.mean_weight = 1.0 if totals else series.events
    series.proportion = not (totals or series.signed or series.above_one) and series.uneven < _RARELY
    if series.proportion:
        series.quantum = 1 / (unit * weight)
    elif totals:
        is_regular = weight > 0 and weight == series.last_events
        series.regular += (is_regular - series.regular) / min(series.weighed, _KIND_POINTS)
        series.last_events = weight
        # A sum of so many readings doesn't vary by whole readings, as one of random events does.
        amount = series.typical / series.events if series.typical and series.events else 0.0
        amount *= series.regular < 0.5 and series.weighed > _FIRST_TOTALS
        series.quantum = max(amount, (series.fractional < _RARELY) / unit)
    elif series.fractional < _RARELY:
        series.quantum = 1 / unit
    else:
        series.quantum = _is_rate_of_rare_events(series) * series.least / unit


@inline
def _is_rate_of_rare_events(series: Record) -> bool:
    """Mostly 0, and now and then a multiple of one fraction: a count in another unit."""
    recurs = series.nonzero > 1 + series.points / _RAREST_EVENT
    return bool(recurs and series.off_grid < _RARELY and 2 * series.typical * series.unit < series.least < 1)


@inline
def has_true_zero(series: Record) -> bool:
    """Whether 0 means nothing at all: so for amounts and their sums despite refunds, but not for degrees."""
    return bool(not series.signed or series.totals or not series.step)


@inline
def points_in(series: Record, duration: int, least: float) -> float:
    return float(max(duration / series.interval, least))


@inline
def is_daily(series: Record) -> bool:
    return bool(series.interval > 0.75 * DAY)


@kernel
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high
