"""Fits S-H-ESD's model to one series' window of slots, of which some may be empty."""

from typing import NamedTuple

import numpy as np

from stream_anomaly.batch.esd import esd
from stream_anomaly.batch.seasonal import by_phase, decompose, phase_quantile
from stream_anomaly.points import Floats

_WEEKLY_GAIN = 0.7


class Fit(NamedTuple):
    expected: Floats  # for each phase, from that of the window's first slot
    doubt: Floats  # how far the cycles disagree there
    scale: float
    critical: float  # in scales
    errors: Floats  # for each slot, had it been left out of the fit


def is_weekly(window: Floats, day: int) -> bool:
    """Whether last week foretells a value clearly better than yesterday does. Weekends are 2 changes in 7."""
    daily, weekly = (np.abs(window[lag:] - window[:-lag]) for lag in (day, 7 * day))
    if np.count_nonzero(~np.isnan(weekly)) < 6 * day or np.isnan(daily).all():
        return False
    return bool(np.nanquantile(weekly, 0.8) < _WEEKLY_GAIN * np.nanquantile(daily, 0.8))


def fit_season(window: Floats, period: int, max_anoms: float, alpha: float) -> Fit | None:
    """None where too little of the window is filled."""
    filled = ~np.isnan(window)
    counts = by_phase(np.where(filled, 1.0, 0.0), period)
    cycles = filled.sum() / max(np.count_nonzero(np.nansum(counts, axis=0)), 1)
    if cycles < 1.5 or filled.sum() < 4:
        return None
    usual = phase_quantile(window, period, 0.5)
    known = np.flatnonzero(~np.isnan(usual))
    usual = np.interp(np.arange(period), known, usual[known], period=period)
    season, _ = decompose(np.where(filled, window, np.resize(usual, len(window))), period)
    rest = (window - season)[filled]
    level, scale, critical = esd(rest, max(int(max_anoms * len(rest)), 1), alpha, "both", robust=True).band
    errors = (window - season - level) * cycles / (cycles - 1)
    doubt = np.nan_to_num(phase_quantile(np.abs(errors), period, 0.75))
    # The season has absorbed some of the window's noise, and adds its own to the next point's.
    return Fit(season[:period] + level, doubt, scale * np.sqrt((cycles + 1) / (cycles - 1)), critical, errors)
