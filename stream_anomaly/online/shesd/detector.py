"""Seasonal-Hybrid ESD on a stream: each point is judged on arrival, against the latest of periodic fits."""

from typing import Any, ClassVar, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from stream_anomaly.durations import DAY, HOUR, WEEK
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.peaks import close_block
from stream_anomaly.online.scale import floored, is_outage
from stream_anomaly.online.shesd.slots import OptionalSpan, capacity, lay_out
from stream_anomaly.points import Floats, Points, State, Verdicts

SERIES = np.dtype(
    [
        ("seen", np.int64),
        ("fractions", np.int64),  # 1 once a value was not whole
        ("counted", np.int64),  # 1 where slots follow the count of points, and not the local clock
        ("step", np.int64),
        ("origin", np.int64),  # where slot 0 starts
        ("width", np.int64),  # of a slot
        ("period", np.int64),  # in slots, like the next
        ("window", np.int64),
        ("slot", np.int64),  # the latest one learnt
        ("due", np.int64),  # the slot of the next fit
        ("cycle", np.int64),  # the length of the fitted season; 0 before the first fit
        ("block", np.int64),  # the one whose peaks are being found
        ("scale", np.float64),
        ("critical", np.float64),  # in scales
        ("outage", np.float64),  # the score with which one began, while it lasts
        ("fingerprint", np.float64),  # of the values so far
        ("peak", np.float64, (2,)),  # down and up, like the next
        ("routine", np.float64, (2,)),
    ]
)

_IRREGULAR_AFTER = 32  # points without a step
_REFITS = 5  # in the time that the window covers, but at most one a period
_BLOCKS, _BLOCKS_PER_PERIOD = 32, 4
_ALIKE = 1.1
_HUGE = 1e37  # swings are single precision
_DOWN = -1.0  # the swing of a slot that an outage or a closure has left empty


class _Arrays(NamedTuple):
    series: Any  # of type SERIES
    history: Floats  # a ring with the first value of each slot
    swings: NDArray[np.float32]  # a ring with each slot's largest distance from its first value
    season: Floats  # the expected value at each phase, and its spread
    peaks: Floats


class SHESD(Detector):
    """STL finds the window's season, and generalized ESD on median and MAD how far from it is too far.

    The score is the distance from the season in multiples of that critical deviation, or of the series'
    routine peaks where those reach further. It judges once it has seen a little over two periods.
    """

    name: ClassVar[str] = "shesd"
    phrases: ClassVar[tuple[str, ...]] = ("{moved} {value}; about {expected} is usual at this time",)

    period: OptionalSpan = None
    window: OptionalSpan = None
    alpha: float = Field(0.05, gt=0, lt=1)
    max_anoms: float = Field(0.02, gt=0, le=0.49)
    threshold: float = Field(1.5, gt=0)

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and 0 < self.window.points < 8:
            raise ValueError("the window must hold at least 8 points")
        if self.period and self.window:
            for period, window in zip(self.period, self.window, strict=True):
                if 0 < window < 2 * period:
                    raise ValueError("the window must hold at least two periods")
        return self

    @property
    def limit(self) -> float:
        return self.threshold

    @property
    def longest_season(self) -> int:
        return self.period.nanoseconds if self.period else 0

    def allocate(self, series: int, columns: int) -> State:
        period, window = capacity(self.period, self.window)
        return _Arrays(
            np.zeros(series, SERIES),
            np.zeros((series, window)),
            np.zeros((series, window), np.float32),
            np.zeros((series, 2, period)),
            np.zeros((series, 2, _BLOCKS)),
        )._asdict()

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        arrays, run, point = _Arrays(**state), 0, 0
        while True:
            run, point = _judge(*arrays, self.threshold, points, out, run, point)
            if run == len(points.series):
                return
            own = _Arrays(*(array[points.series[run]] for array in arrays))
            if not self._lay_out(own, int(points.step[point]), int(points.local[point])):
                self._refit(own)
            point += 1

    def _lay_out(self, arrays: _Arrays, step: int, now: int) -> bool:
        """Starts a new series' history, and starts afresh where the step has changed. Says whether it did."""
        own = arrays.series
        if own["width"] and (not step or abs(step - own["step"]) < step / 4):
            return False
        counted = not step and self.period is not None and self.period.points > 0
        width, period, window = lay_out(self.period, self.window, HOUR if counted else step)
        if counted:
            width, now = 1, int(own["seen"]) + 1
        own["counted"], own["step"], own["origin"] = counted, step, now + step // 2
        own["width"], own["period"], own["window"] = width, period, window
        own["slot"], own["cycle"], own["block"] = -1, 0, 0
        own["due"] = 2 * period + round(_jitter(arrays) * period / 4)
        arrays.history[:], arrays.swings[:], own["outage"] = np.nan, 0, 0
        return True

    def _refit(self, arrays: _Arrays) -> None:
        from stream_anomaly.online.shesd.season_fit import fit_season, is_weekly

        own, history, swings, season, peaks = arrays
        period, last = int(own["period"]), int(own["slot"])
        slots = np.arange(max(last + 1 - own["window"], 0), last + 1)
        window, swings = history[slots % own["window"]], swings[slots % own["window"]]
        daily = not self.period and abs(period * own["width"] - DAY) < HOUR
        cycle = 7 * period if daily and len(window) >= 14 * period and is_weekly(window, period) else period
        own["due"] = last + round(max(period, len(window) / _REFITS) * (0.75 + _jitter(arrays) / 2))
        if not (fit := fit_season(window, swings, cycle, self.max_anoms, self.alpha)):
            return
        if not own["cycle"]:  # no point was judged yet, so the window stands in for the first peaks
            peaks[:] = own["peak"] = own["routine"] = 0
            for errors in np.array_split(np.nan_to_num(fit.errors), 2 * _BLOCKS_PER_PERIOD):
                _close_peaks(own, peaks)
                own["peak"] = -errors.min(initial=0), errors.max(initial=0)
        season[:, slots[:cycle] % cycle] = fit.expected, fit.spread
        own["cycle"], own["scale"], own["critical"] = cycle, fit.scale, fit.critical


def _jitter(arrays: _Arrays) -> float:
    """From 0 to 1, by the series' own values, so that series don't all refit at once."""
    return crc32(arrays.series["fingerprint"].tobytes()) / 2**32


@kernel
def _judge(
    state: NDArray[Any],
    history: Floats,
    swings: NDArray[np.float32],
    season: Floats,
    peaks: Floats,
    threshold: float,
    points: Points,
    out: Verdicts,
    first_run: int,
    first_point: int,
) -> tuple[int, int]:
    """Goes on until a series needs laying out or refitting, and returns the run and the point just learnt."""
    for run in range(first_run, len(points.series)):
        series = points.series[run]
        own = state[series]
        for i in range(max(points.bounds[run], first_point), points.bounds[run + 1]):
            value = points.values[i, 0]
            own["seen"] += 1
            own["fractions"] |= value != np.floor(value)
            own["fingerprint"] = 0.5 * own["fingerprint"] + 0.25 * value
            if not own["width"]:
                if points.step[i] or own["seen"] >= _IRREGULAR_AFTER:
                    return run, i
                continue
            clock = own["seen"] if own["counted"] else points.local[i]
            slot, within = divmod(clock - own["origin"], own["width"])
            swing_in_gap, is_closed = _DOWN if own["outage"] else 0.0, False
            if own["cycle"]:
                block = slot * _BLOCKS_PER_PERIOD // own["period"]
                if block > own["block"] and not own["outage"]:
                    own["block"] = block
                    _close_peaks(own, peaks[series])
                expected, spread = _expect(own, season[series], slot, within)
                reach = own["critical"] * floored(own["scale"], expected, not own["fractions"])
                down, up = max(reach, spread, own["routine"][0]), max(reach, spread, own["routine"][1])
                score = max((expected - value) / down, (value - expected) / up)
                lower, upper = expected - threshold * down, expected + threshold * up
                if value == 0 and not own["outage"] and not own["counted"]:
                    is_closed = _is_closed(
                        own, history[series], swings[series], slot, is_outage(value, lower)
                    )
                if is_closed:
                    score = expected = lower = 0.0
                # An outage lasts through the quiet hours too, when zero is within the band.
                if is_outage(value, lower) or (value == 0 and own["outage"]):
                    own["outage"] = own["outage"] or score
                else:
                    own["outage"] = 0.0
                out.score[i] = max(score, own["outage"])
                out.expected[i, 0], out.lower[i, 0], out.upper[i, 0] = expected, lower, upper
                if own["outage"]:
                    continue
                # A peak that recurs at one phase is in that phase's spread already.
                if abs(value - expected) > _ALIKE * spread:
                    side = int(value > expected)
                    own["peak"][side] = max(own["peak"][side], abs(value - expected))
            place, value = slot % own["window"], min(max(value, -_HUGE), _HUGE)
            if slot == own["slot"] >= 0 and not is_closed:
                swings[series, place] = max(swings[series, place], abs(value - history[series, place]))
            elif slot > own["slot"]:
                for skipped in range(max(own["slot"] + 1, slot - own["window"]), slot):
                    history[series, skipped % own["window"]] = np.nan
                    swings[series, skipped % own["window"]] = swing_in_gap
                history[series, place], swings[series, place] = (np.nan, _DOWN) if is_closed else (value, 0.0)
                own["slot"] = slot
                if slot >= own["due"]:
                    return run, i
    return len(points.series), 0


@kernel
def _is_closed(own: Any, history: Floats, swings: NDArray[np.float32], slot: int, is_low: bool) -> bool:
    """Whether a zero is a weekly closure: the series was down then in the last two weeks, and up in between.

    One that is not low, as at night, counts only within a closure, so that usual nights are still learnt.
    """
    for ago, was_closed in ((WEEK, True), (2 * WEEK, True), (10 * DAY, False)):
        then, was_down = slot - ago // own["width"], False
        if not max(own["slot"] - own["window"] + 1, 0) < then < own["slot"]:
            return False
        for near in range(then - 1, then + 2):  # a closure may begin or end within a slot
            was_down |= swings[near % own["window"]] == _DOWN
            was_down |= is_low and was_closed and history[near % own["window"]] == 0
        if was_down != was_closed:
            return False
    return True


@inline
def _expect(own: Any, season: Floats, slot: int, within: int) -> tuple[float, float]:
    """A slot holds its first value, so its later points lie on the way to the next slot's."""
    now, then = slot % own["cycle"], (slot + 1) % own["cycle"]
    part = (within - within % max(own["step"], 1)) / own["width"]
    change = season[0, then] - season[0, now]
    return season[0, now] + part * change, max(season[1, now], abs(change) if part else 0.0)


@kernel
def _close_peaks(own: Any, peaks: Floats) -> None:
    for side in range(2):
        own["routine"][side] = close_block(peaks[side], own["peak"][side])
        own["peak"][side] = 0.0
