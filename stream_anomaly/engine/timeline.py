"""Each series' own time: its step, what is late, when it is overdue, and when it expires."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.durations import DAY, LONGEST, MINUTE
from stream_anomaly.engine.arrivals import EMPTY, Arrivals, grown
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.step import BALLOT, vote
from stream_anomaly.points import Floats, Ints

# What becomes of a point. AFTER_SILENCE is on time too; AFTER_EXPIRY waits for its series to be reset.
ON_TIME, AFTER_SILENCE, LATE, AFTER_EXPIRY, EMPTY_BEFORE_FIRST = range(5)
# In place of the time at which a series is due: it is not awaited, or its no_data is firing already.
NEVER, MISSING = np.iinfo(np.int64).max, np.iinfo(np.int64).min

SHORTEST_EXPIRY = 15 * DAY  # over two of the weekly season
_EXPIRY_STEPS = 400  # over the yearly season of daily data
_TIMEOUT_STEPS = 5
_SHORTEST_TIMEOUT = MINUTE
_ROUTINE = 3  # a gap is routine once there have been this many as long, such as nights or weekends
_ALIKE = 1.25
_GAP_MEMORY = 35 * DAY
_GAP_SIGMAS = 16  # one gap in 20 million between random events is this far above their mean
_GAP_WINDOW = 1000  # gaps, over which their mean and variance are forgotten
_SPACING_WINDOW = 4  # points, so that it follows a rate that falls in the evening
_SPACINGS = 24  # more than `_GAP_SIGMAS`, as so few points give only a rough mean
_WIDEST_STEPS = 3.0
_FEW_GAPS = 100  # the variance of fewer runs low, so it is inflated by this over their number
_GROUP = 256  # series

TIMELINE = np.dtype(
    [
        ("points", np.int64),  # real ones, which empty buckets are not; 0 for a series that is new or expired
        ("first", np.int64),
        ("last_real", np.int64),
        ("last", np.int64),
        ("tie", np.int64),  # how many earlier points share the last one's time
        ("due", np.int64),  # no_data fires after this
        ("timeout", np.int64),
        ("expiry", np.int64),
        ("ballot", BALLOT),
        ("gaps", np.int64, (_ROUTINE,)),  # the longest recent ones
        ("gap_times", np.int64, (_ROUTINE,)),
        ("gap_count", np.int64),  # of the ordinary gaps, like the next two
        ("gap_mean", np.float64),
        ("gap_variance", np.float64),
        ("spacing", np.float64),  # the time between events, over the last few points
        ("uneven", np.float64),  # the share of points whose own spacing differed from that
    ]
)


class Rules(NamedTuple):
    every: int  # 0 where rows are points already
    timeout: int  # before no_data; -1 to find it from each series, 0 for never
    expiry: int  # 0 to find it from each series
    season: int  # the detector's longest, where it is set


class Admitted(NamedTuple):
    outcome: NDArray[np.uint8]
    step: Ints
    tie: Ints
    silence: Ints  # for points AFTER_SILENCE: when the series was due, its timeout, and its last real point


class Timeline:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.series = np.zeros(0, TIMELINE)
        # For each group of series, a time until which none is overdue or expired. It spares a look at all.
        self._quiet_until = np.zeros(0, np.int64)
        self._idle_before = self._none_idle_until = MISSING
        self.awaited_from = NEVER  # the watermark: a later point that is out of order is still judged

    @property
    def longest_expiry(self) -> int:
        return int(self.series["expiry"].max(initial=expiry_of(self.rules, self.rules.every)))

    def restore(self, series: NDArray[Any]) -> None:
        self.series, self._quiet_until = series, np.full(-(-len(series) // _GROUP), MISSING)

    def admit(self, points: Arrivals) -> Admitted:
        series, bounds = points.runs
        self.series = grown(self.series, series.item(-1) + 1)
        self._quiet_until = grown(self._quiet_until, -(-len(self.series) // _GROUP))
        count = len(points)
        out = Admitted(
            np.zeros(count, np.uint8),
            np.empty(count, np.int64),
            np.empty(count, np.int64),
            np.empty((count, 3), np.int64),
        )
        _admit(
            self.series,
            self._quiet_until,
            self.rules,
            self.awaited_from,
            series,
            bounds,
            (points.time, points.row, points.weight),
            out,
        )
        return out

    def overdue(self, time: int) -> Ints:
        if not len(series := _past(self.series, self._quiet_until, time)):
            return series
        due = self.series["due"][series]
        return np.extract((due < time) & (due != MISSING), series)

    def await_again(self, series: int, due: int) -> None:
        self.series["due"][series], self._quiet_until[series // _GROUP] = due, MISSING

    def with_points(self, series: Ints) -> Ints:
        series = series[series < len(self.series)]
        return np.extract(self.series["points"][series], series)

    def had_stopped(self, series: int, time: int) -> bool:
        own = self.series[series]
        timeout = own["timeout"] or _TIMEOUT_STEPS * (self.rules.every or own["ballot"]["step"])
        return bool(timeout and own["last_real"] + timeout <= time)

    def idle(self, time: int) -> Ints:
        series = _past(self.series, self._quiet_until, time)
        return np.extract(self.expires(series) < time, series) if len(series) else series

    def newly_idle(self, time: int) -> Ints:
        """The series that have expired since the last call. One with a lone point has no incident to end."""
        if time <= self._none_idle_until:
            return np.zeros(0, np.int64)
        expires, own = self.expires(), self.series
        counted = (own["points"] > 0) & (expires >= self._idle_before)
        counted &= bool(self.rules.every or self.rules.expiry) | (own["last_real"] > own["first"])
        soonest = own["last_real"][counted & (expires >= time)].min(initial=time)
        self._idle_before, self._none_idle_until = time, int(soonest) + expiry_of(self.rules, 0)
        return np.flatnonzero(counted & (expires < time))

    def expires(self, series: Any = slice(None)) -> Any:
        return self.series["last_real"][series] + self.series["expiry"][series]

    def skip(self, time: int) -> None:
        """Silence counts from this time on. A series that would have expired by then is awaited no longer."""
        awaited = ~np.isin(self.series["due"], (NEVER, MISSING))
        due = np.where(
            self.expires() < time, NEVER, np.maximum(self.series["due"], time + self.series["timeout"])
        )
        self.series["due"][awaited] = due[awaited]


@kernel
def expiry_of(rules: Rules, step: int) -> int:
    if rules.expiry:
        return rules.expiry
    return max(SHORTEST_EXPIRY, 2 * rules.season, _EXPIRY_STEPS * min(step, LONGEST // _EXPIRY_STEPS))


@kernel
def _admit(
    state: NDArray[Any],
    quiet_until: Ints,
    rules: Rules,
    awaited: int,
    series: Ints,
    bounds: Ints,
    points: tuple[Ints, Ints, Floats],
    out: Admitted,
) -> None:
    times, rows, weights = points
    for run, number in enumerate(series):
        own = state[number]
        for i in range(bounds[run], bounds[run + 1]):
            time, real = times[i], rows[i] != EMPTY
            if own["points"] == 0:
                if not real:
                    out.outcome[i] = EMPTY_BEFORE_FIRST
                    continue
                own["first"] = own["last_real"] = own["last"] = time
                own["tie"], own["due"] = -1, NEVER
            elif time < own["last"]:
                if time < awaited:
                    out.outcome[i] = LATE
                    continue
                time = times[i] = own["last"]  # detectors take points in time order
            elif time - own["last_real"] > own["expiry"] and _can_expire(own, rules):
                for rest in range(i, bounds[run + 1]):
                    out.outcome[rest] = AFTER_EXPIRY
                break
            step = vote(own["ballot"], time - own["last"])
            own["tie"] = own["tie"] + 1 if time == own["last"] else 0
            own["last"] = time
            out.step[i], out.tie[i] = rules.every or step, own["tie"]
            if real:
                if time > own["due"]:
                    out.outcome[i] = AFTER_SILENCE
                    out.silence[i, 0], out.silence[i, 1], out.silence[i, 2] = (
                        own["due"],
                        own["timeout"],
                        own["last_real"],
                    )
                _expect_next(own, rules, time, weights[i])
                if not rules.every and time < awaited < NEVER and own["timeout"]:
                    own["due"] = awaited + own["timeout"]  # its points come late, but they come
        quiet_until[number // _GROUP] = min(quiet_until[number // _GROUP], _quiet_until(own))


@kernel
def _past(state: NDArray[Any], quiet_until: Ints, time: int) -> Ints:
    """The series that are overdue or have expired."""
    groups: Any = np.flatnonzero(quiet_until < time)
    found, count = np.empty(len(groups) * _GROUP, np.int64), 0
    for group in groups:
        quiet_until[group] = NEVER
        for number in range(group * _GROUP, min((group + 1) * _GROUP, len(state))):
            until = _quiet_until(state[number])
            quiet_until[group], found[count] = min(quiet_until[group], until), number
            count += until < time
    return found[:count]


@inline
def _quiet_until(own: Any) -> int:
    due = NEVER if own["due"] == MISSING else own["due"]
    return int(min(due, own["last_real"] + own["expiry"]) if own["points"] else NEVER)


@inline
def _can_expire(own: Any, rules: Rules) -> bool:
    """A lone point may be the first of a monthly series, so the second never counts as too late."""
    return bool(rules.every or rules.expiry or own["last_real"] > own["first"])


@inline
def _expect_next(own: Any, rules: Rules, time: int, events: float) -> None:
    step, gap = own["ballot"]["step"], time - own["last_real"]
    if step and gap > 2 * step:
        _remember_gap(own["gaps"], own["gap_times"], gap, time)
    timeout = rules.timeout
    if timeout < 0:
        routine = min(own["gaps"][0], own["gaps"][1], own["gaps"][2])
        # Outages, nights and weekends say nothing of the rate at other times.
        if gap and not (0 < own["timeout"] < gap or routine / _ALIKE <= gap <= routine * _ALIKE):
            _learn_rate(own, gap, events)
        timeout = 0
        if step:
            _bound_rate(own, step)
            timeout = max(_TIMEOUT_STEPS * step, _SHORTEST_TIMEOUT, routine + routine // 2)
            chance = _chance_gap(own)
            if chance > timeout:
                timeout = max(timeout, chance // step * step)
    own["timeout"], own["due"] = timeout, time + timeout if timeout else NEVER
    own["expiry"] = expiry_of(rules, rules.every or step or (time - own["first"]) // max(own["points"], 1))
    own["last_real"] = time
    own["points"] += 1


@inline
def _learn_rate(own: Any, gap: int, events: float) -> None:
    own["gap_count"] = min(own["gap_count"] + 1, _GAP_WINDOW)
    rate, residual = 1 / own["gap_count"], gap - own["gap_mean"]
    own["gap_mean"] += rate * residual
    variance = (1 - rate) * (own["gap_variance"] + rate * residual**2)
    own["gap_variance"] = variance if variance > 1 else 0.0  # decay would end in slow subnormal numbers
    spacing = gap / max(events, 1)
    if own["spacing"]:
        is_uneven = abs(spacing - own["spacing"]) > (_ALIKE - 1) * own["spacing"]
        own["uneven"] = max(own["uneven"] + rate * (is_uneven - own["uneven"]), 1e-9)
    own["spacing"] += max(rate, 1 / _SPACING_WINDOW) * (spacing - own["spacing"])


@inline
def _bound_rate(own: Any, step: int) -> None:
    """A series with a step keeps it more often than not. Wider gaps date from before it had this one."""
    own["gap_mean"] = min(own["gap_mean"], _WIDEST_STEPS * step)
    own["gap_variance"] = min(own["gap_variance"], (_WIDEST_STEPS * step) ** 2)


@inline
def _chance_gap(own: Any) -> int:
    """The longest gap that the series' usual rate explains or, where events are random, its latest rate."""
    variance = own["gap_variance"] * (1 + _FEW_GAPS / max(own["gap_count"], 1))
    usual = own["gap_mean"] + _GAP_SIGMAS * np.sqrt(variance)
    latest = _SPACINGS * own["spacing"] * min(2 * own["uneven"], 1)
    return int(min(max(usual, latest), LONGEST))


@kernel
def _remember_gap(gaps: Ints, times: Ints, gap: int, time: int) -> None:
    """Keeps the longest recent gaps. This one replaces a clearly shorter one, or the oldest of its length."""
    shortest, oldest = 0, -1
    for place in range(_ROUTINE):
        if time - times[place] > max(_GAP_MEMORY, 10 * min(gaps[place], LONGEST // 10)):
            gaps[place] = 0
        if gaps[place] < gaps[shortest]:
            shortest = place
        if gaps[place] <= _ALIKE * gap and (oldest < 0 or times[place] < times[oldest]):
            oldest = place
    place = shortest if _ALIKE * gaps[shortest] < gap else oldest
    if place >= 0:
        gaps[place], times[place] = gap, time
