"""Runs of zeros where there should be traffic, judged by how often zeros came at such a forecast."""

import math

from stream_anomaly.durations import DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.forecast.noise import rarest
from stream_anomaly.online.auto.series import is_daily, points_in
from stream_anomaly.online.records import Record, layout

_LEVELS = 8  # octaves of the forecast, down from four times the typical value; below them no time is busy
_FEW = 8  # points, which say nothing about a level
_RELIABLE = 0.03  # the share of zeros under which a level is reliably busy
_HABIT = 4.0  # recent outages from which their zeros count as usual
_RARITY = 3000 * DAY  # an outage is a run that chance gives less than once in this time

_ZEROS = layout(points=float, zeros=float)
OUTAGE = layout(
    evidence=float,  # against the current run of zeros being chance, over the evidence needed
    expected=float,  # at its last busy point
    run=int,
    outages=float,  # a fading count
    usual=(_ZEROS, _LEVELS),
    after_zero=(_ZEROS, _LEVELS),
)


@inline
def is_out(outage: Record) -> bool:
    return bool(outage.evidence > 1)


@kernel
def watch_zeros(outage: Record, series: Record, forecast: Record, spread: float) -> None:
    """Adds up the evidence of each zero in a run. An outage's aren't learnt, so the next fires too."""
    is_zero, least = series.value == 0, forecast.least * forecast.calendar.low
    outage.outages *= 1 - 1 / points_in(series, 14 * DAY, 60)
    if not is_zero:
        outage.outages += is_out(outage)
        outage.evidence = 0.0
    if (series.signed and not series.totals) or not least * 2**_LEVELS > 4 * series.typical > 0:
        outage.run *= is_zero
        return
    level = max(2 - math.frexp(least / series.typical)[1], 0) if forecast.seasonality > 0.2 else 2
    if is_zero:
        surprisal = min(_surprisal(outage, series, level, least / spread), _counting_surprisal(series, least))
        outage.evidence += surprisal / math.log(points_in(series, _RARITY, 1000))
        outage.expected = forecast.far
    if not is_out(outage) or outage.outages >= _HABIT:
        usual = outage.usual[level]
        _count(usual, is_zero)
        is_suspect = is_zero and usual.zeros < 0.2 * usual.points and outage.evidence > 0.4
        if outage.run and not is_suspect:
            _count(outage.after_zero[level], is_zero)
    outage.run = outage.run + 1 if is_zero else 0


@kernel
def _surprisal(outage: Record, series: Record, level: int, sigmas: float) -> float:
    """Minus the logarithm of a zero's chance, going by the series' past at this level and quieter ones."""
    points = zeros = 0.0
    for quieter in range(level, _LEVELS):
        if points >= _FEW and (zeros or outage.usual[quieter].zeros):
            break
        points, zeros = points + outage.usual[quieter].points, zeros + outage.usual[quieter].zeros
    share = (zeros + 0.5) / (points + 1)
    if zeros <= _RELIABLE * points:
        is_unheard_of = points > _FEW and zeros < 2 and outage.outages < _HABIT
        surprisal = max(-math.log(share), sigmas**2 * is_unheard_of)
        return (
            2 * surprisal if is_daily(series) and is_unheard_of else surprisal
        )  # a second zero is a day late
    # Zeros that are common may come in runs, and the commoner they are, the less even a long run says.
    after = outage.after_zero[level]
    again = (after.zeros + 2 * share) / (after.points + 2) if outage.run else 0.0
    return -math.log(max(share, again)) * (
        math.sqrt(1 - share) if series.quantum else max(1 - 2 * share, 0.0)
    )


@inline
def _counting_surprisal(series: Record, mean: float) -> float:
    """The same if events were independent, which is the most that it can be."""
    if series.proportion:
        return float(-series.weight * math.log(max(1 - mean * series.unit, rarest(series) * series.unit)))
    return float(mean / series.quantum) if series.quantum else math.inf


@inline
def _count(zeros: Record, is_zero: bool) -> None:
    kept = 1 - (zeros.points > 20_000) / 20_000
    zeros.points, zeros.zeros = kept * zeros.points + 1, kept * zeros.zeros + is_zero
