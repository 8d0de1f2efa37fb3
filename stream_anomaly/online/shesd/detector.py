"""Seasonal-Hybrid ESD on a stream: each point is judged on arrival, against the latest of periodic fits."""

from typing import ClassVar, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.detector import Detector
from stream_anomaly.online.peaks import close_block
from stream_anomaly.online.scale import floored, is_outage
from stream_anomaly.online.shesd.slots import OptionalSpan, capacity, lay_out
from stream_anomaly.points import Floats, Ints, Points, State, Verdicts

# Slots are counted from ORIGIN on the local clock, or on the count of points where COUNTED is set. SLOT is
# the latest one learnt, DUE that of the next fit, and CYCLE the length of the fitted season, if any.
SEEN, FRACTIONS, COUNTED, STEP, ORIGIN, WIDTH, PERIOD, WINDOW, SLOT, DUE, CYCLE, BLOCK = range(12)
# PEAK and ROUTINE are pairs: down, then up. OUTAGE is the score with which an outage began, while it lasts.
SCALE, CRITICAL, OUTAGE, FINGERPRINT, PEAK, ROUTINE = 0, 1, 2, 3, 4, 6

_PATIENCE = 32  # points without a step, after which the events count as irregular
_REFITS = 5  # in the time that the window covers, but at most one a period
_BLOCKS, _BLOCKS_PER_PERIOD = 32, 4
_ALIKE = 1.1
_HUGE = 1e37  # swings are single precision


class _Memory(NamedTuple):
    counters: Ints
    figures: Floats
    history: Floats  # a ring with the first value of each slot
    swings: NDArray[np.float32]  # and one with how far the slot's later values went from it
    season: Floats  # the expected value at each phase, and its doubt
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
        return _Memory(
            np.zeros((series, BLOCK + 1), np.int64),
            np.zeros((series, ROUTINE + 2)),
            np.zeros((series, window)),
            np.zeros((series, window), np.float32),
            np.zeros((series, 2, period)),
            np.zeros((series, 2, _BLOCKS)),
        )._asdict()

    def judge(self, state: State, points: Points, out: Verdicts) -> None:
        memory, run, point = _Memory(**state), 0, 0
        while True:
            run, point = _judge(*memory, self.threshold, points, out, run, point)
            if run == len(points.series):
                return
            series = _Memory(*(array[points.series[run]] for array in memory))
            if not self._lay_out(series, int(points.step[point]), int(points.local[point])):
                self._refit(series)
            point += 1

    def _lay_out(self, series: _Memory, step: int, now: int) -> bool:
        """Starts a new series' history, and starts afresh where the step has changed. Says whether it did."""
        counters = series.counters
        if counters[WIDTH] and (not step or abs(step - counters[STEP]) < step / 4):
            return False
        counted = not step and self.period is not None and self.period.points > 0
        width, period, window = lay_out(self.period, self.window, HOUR if counted else step)
        if counted:
            width, now = 1, int(counters[SEEN]) + 1
        counters[COUNTED:] = counted, step, now + step // 2, width, period, window, -1, 0, 0, 0
        counters[DUE] = 2 * period + round(_chance(series) * period / 4)
        series.history[:], series.figures[OUTAGE] = np.nan, 0
        return True

    def _refit(self, series: _Memory) -> None:
        from stream_anomaly.online.shesd.season_fit import fit_season, is_weekly

        counters, figures, history, swings, season, peaks = series
        period, last = int(counters[PERIOD]), int(counters[SLOT])
        slots = np.arange(max(last + 1 - counters[WINDOW], 0), last + 1)
        window, swings = history[slots % counters[WINDOW]], swings[slots % counters[WINDOW]]
        daily = not self.period and abs(period * counters[WIDTH] - DAY) < HOUR
        cycle = 7 * period if daily and len(window) >= 14 * period and is_weekly(window, period) else period
        counters[DUE] = last + round(max(period, len(window) / _REFITS) * (0.75 + _chance(series) / 2))
        if not (fit := fit_season(window, swings, cycle, self.max_anoms, self.alpha)):
            return
        if not counters[CYCLE]:  # no point was judged yet, so the window stands in for the first peaks
            peaks[:], figures[PEAK:] = 0, 0
            for errors in np.array_split(np.nan_to_num(fit.errors), 2 * _BLOCKS_PER_PERIOD):
                _close(figures, peaks)
                figures[PEAK : PEAK + 2] = -errors.min(initial=0), errors.max(initial=0)
        season[:, slots[:cycle] % cycle] = fit.expected, fit.doubt
        counters[CYCLE], figures[SCALE], figures[CRITICAL] = cycle, fit.scale, fit.critical


def _chance(series: _Memory) -> float:
    """From 0 to 1, by the series' own values, so that series don't all refit at once."""
    return crc32(series.figures[FINGERPRINT].tobytes()) / 2**32


@kernel
def _judge(
    all_counters: Ints,
    all_figures: Floats,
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
        counters, figures = all_counters[series], all_figures[series]
        for i in range(max(points.bounds[run], first_point), points.bounds[run + 1]):
            value = points.values[i, 0]
            counters[SEEN] += 1
            counters[FRACTIONS] |= value != np.floor(value)
            figures[FINGERPRINT] = 0.5 * figures[FINGERPRINT] + 0.25 * value
            if not counters[WIDTH]:
                if points.step[i] or counters[SEEN] >= _PATIENCE:
                    return run, i
                continue
            clock = counters[SEEN] if counters[COUNTED] else points.local[i]
            slot, within = divmod(clock - counters[ORIGIN], counters[WIDTH])
            if counters[CYCLE]:
                block = slot * _BLOCKS_PER_PERIOD // counters[PERIOD]
                if block > counters[BLOCK] and not figures[OUTAGE]:
                    counters[BLOCK] = block
                    _close(figures, peaks[series])
                expected, doubt = _expect(counters, season[series], slot, within)
                reach = figures[CRITICAL] * floored(figures[SCALE], expected, not counters[FRACTIONS])
                down, up = max(reach, doubt, figures[ROUTINE]), max(reach, doubt, figures[ROUTINE + 1])
                score = max((expected - value) / down, (value - expected) / up)
                lower, upper = expected - threshold * down, expected + threshold * up
                # An outage lasts through the quiet hours too, when zero is within the band.
                if is_outage(value, lower) or (value == 0 and figures[OUTAGE]):
                    figures[OUTAGE] = figures[OUTAGE] or score
                else:
                    figures[OUTAGE] = 0.0
                out.score[i] = max(score, figures[OUTAGE])
                out.expected[i, 0], out.lower[i, 0], out.upper[i, 0] = expected, lower, upper
                if figures[OUTAGE]:
                    continue
                if abs(value - expected) > _ALIKE * doubt:  # what recurs at one phase widens only that
                    side = PEAK + int(value > expected)
                    figures[side] = max(figures[side], abs(value - expected))
            place, value = slot % counters[WINDOW], min(max(value, -_HUGE), _HUGE)
            if slot == counters[SLOT] >= 0:
                swings[series, place] = max(swings[series, place], abs(value - history[series, place]))
            elif slot > counters[SLOT]:
                for skipped in range(max(counters[SLOT] + 1, slot - counters[WINDOW]), slot):
                    history[series, skipped % counters[WINDOW]] = np.nan
                history[series, place], swings[series, place] = value, 0.0
                counters[SLOT] = slot
                if slot >= counters[DUE]:
                    return run, i
    return len(points.series), 0


@inline
def _expect(counters: Ints, season: Floats, slot: int, within: int) -> tuple[float, float]:
    """A slot holds its first value, so its later points lie on the way to the next slot's."""
    now, then = slot % counters[CYCLE], (slot + 1) % counters[CYCLE]
    part = (within - within % max(counters[STEP], 1)) / counters[WIDTH]
    change = season[0, then] - season[0, now]
    return season[0, now] + part * change, max(season[1, now], abs(change) if part else 0.0)


@kernel
def _close(figures: Floats, peaks: Floats) -> None:
    for side in range(2):
        figures[ROUTINE + side] = close_block(peaks[side], figures[PEAK + side])
        figures[PEAK + side] = 0.0
