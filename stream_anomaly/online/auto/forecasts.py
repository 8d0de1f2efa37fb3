"""Three rival forecasts: a flat line, and the short and the long season, each moved to the series' level.

Each has a `near` value, at the level of the last few points, and a `far` one, at the level of the last day.
A point is only as surprising as it is to the closest forecast that has been doing well.
"""

import numpy as np

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.records import Record, layout
from stream_anomaly.online.auto.seasons import LONG, SHORT, turn, usual
from stream_anomaly.online.sorted_window import median, slide

WINDOW = 15
TRUSTED_CYCLES = 3  # the fewest whose median ignores an incident
FLAT, DAILY, WEEKLY = range(3)

_RECENT = 12  # points over which a recent error is averaged
_CREDIBLE = 2.5  # times the best forecast's recent error
_CREDIBLE_FAR = 1.5
_CLIP = 4  # times the usual error: the most that one point counts for
_BASE = 0.2  # of the series' size: keeps a shift's share of a season that touches zero finite
_DOUBT = 1.2
_HOMESICK = 7  # times the memory: how long the seasons take to catch up with a lasting shift
_RETURNING = 4  # times the memory: how long a return to the old level is no news

_RIVAL = layout(
    points=int,
    shape=float,  # the season's value now; NaN where it has none
    near=float,
    far=float,
    offset=float,  # of the series from the season, in the long run
    mean_shape=float,
    latest=float,
    latest_shape=float,
    home=float,  # the offset before the last lasting shift
    recent_error=float,
    error=float,
    far_error=float,
    recent=(float, WINDOW),
    ordered=(float, WINDOW),
)
FORECASTS = layout(
    best=int,
    best_far=int,
    homesick=int,  # points left of that catching up
    held=int,  # whether the last point was kept from them
    swing=float,  # of the short season, as a share of the level
    near=float,
    far=float,
    surprise=float,  # the point less the closest near forecast
    departure=float,  # the point less the closest far one
    doubt=float,  # how wrong the forecasts may be while the seasons catch up with a new level
    drift=float,  # the last few points less the closest far one
    rivals=(_RIVAL, 3),
)


@kernel
def forecast(
    forecasts: Record, seasons: Record, pace: Record, local: int, value: float, size: float, closes: bool
) -> None:
    """Predicts a point from earlier ones, then sets it against the predictions.

    `size` is the mean of a series that is never negative, whose seasons grow with its level; or 0.
    """
    if turn(seasons, local, pace.step, closes):
        forecasts.rivals[DAILY].points = forecasts.rivals[WEEKLY].points = 0
    if pace.points == 0:
        forecasts.rivals[FLAT].offset = forecasts.rivals[FLAT].ordered[0] = value
    _predict(forecasts, seasons, size, pace.memory)
    _compare(forecasts, value, seasons.cycles, pace.memory)


@kernel
def _predict(forecasts: Record, seasons: Record, size: float, memory: float) -> None:
    rivals = forecasts.rivals
    best = best_far = FLAT
    for number in range(3):
        rival = rivals[number]
        rival.shape = usual(seasons, SHORT if number == DAILY else LONG) if number else 0.0
        if number and (rival.points == 0 or np.isnan(rival.shape)):
            rival.near = rival.far = np.nan
            continue
        share = (rival.shape + _BASE * size) / (rival.mean_shape + _BASE * size) if size else 1.0
        rival.near = rival.shape + median(rival.ordered, min(max(rival.points, 1), WINDOW))
        rival.far = rival.shape + rival.offset * share
        if number == DAILY:
            forecasts.swing += (abs(share - 1) - forecasts.swing) / min(rival.points, 2 * memory)
        if 2 * rival.points > WINDOW:
            if rival.recent_error + rival.error < rivals[best].recent_error + rivals[best].error:
                best = number
            if rival.far_error < rivals[best_far].far_error:
                best_far = number
    if forecasts.held and best == FLAT:  # the season goes on, though the levels are held
        best = best_far
    shift = min(abs(rivals[DAILY].offset), abs(rivals[WEEKLY].offset)) if forecasts.homesick else 0.0
    forecasts.doubt = _DOUBT * forecasts.swing * shift
    forecasts.best, forecasts.near = best, rivals[best].near
    forecasts.best_far, forecasts.far = best_far, rivals[best_far].far


@kernel
def _compare(forecasts: Record, value: float, cycles: int, memory: float) -> None:
    best, best_far = forecasts.rivals[forecasts.best], forecasts.rivals[forecasts.best_far]
    surprise, departure, drift = value - best.near, value - best_far.far, best_far.near - best_far.far
    for number in range(3):
        rival = forecasts.rivals[number]
        if np.isnan(rival.near):
            continue
        untested = number == FLAT and cycles < TRUSTED_CYCLES
        stale = number == FLAT and forecasts.held
        if not stale and (untested or rival.recent_error <= _CREDIBLE * best.recent_error):
            surprise = _lesser(surprise, value - rival.near)
        credible = rival.far_error <= _CREDIBLE_FAR * best_far.far_error or (
            number > 0 and forecasts.best_far > 0
        )
        level = rival.shape + rival.offset  # a shift may as well be the same at all hours
        if untested or credible:
            departure, drift = _lesser(departure, value - rival.far), _lesser(drift, rival.near - rival.far)
            departure, drift = _lesser(departure, value - level), _lesser(drift, rival.near - level)
        if number == DAILY:  # being just as on earlier days is no drift, whatever the level did meanwhile
            drift = _lesser(drift, rival.near - rival.shape)
        if (
            forecasts.homesick and number and -rival.mean_shape < rival.offset < 0
        ):  # a loss may be a share too
            scaled = rival.shape * (1 + rival.offset / rival.mean_shape)
            departure = _lesser(departure, _outside(value - rival.far, value - scaled))
            drift = _lesser(drift, _outside(rival.near - rival.far, rival.near - scaled))
        # Anywhere between the old level and the new is no news.
        if forecasts.homesick > (_HOMESICK - _RETURNING) * memory and credible:
            home = rival.shape + rival.home
            surprise = _lesser(_lesser(surprise, value - home), _outside(value - rival.far, value - level))
            departure = _lesser(departure, _outside(value - rival.far, value - home))
            drift = _lesser(drift, _outside(rival.near - rival.far, rival.near - home))
    forecasts.surprise, forecasts.departure, forecasts.drift = surprise, departure, drift


@kernel
def follow(forecasts: Record, value: float, memory: float, floor: float, slowly_too: bool) -> None:
    """Learns the near level, and perhaps the far one. An error under `floor` is none to speak of."""
    forecasts.homesick, forecasts.held = max(forecasts.homesick - 1, 0), False
    for number in range(3):
        rival = forecasts.rivals[number]
        points = rival.points
        if np.isnan(rival.shape):
            continue
        if points:
            error, far_error = abs(value - rival.near), abs(value - rival.far)
            if points > WINDOW:
                error = min(error, _CLIP * max(rival.error, floor))
                far_error = min(far_error, _CLIP * max(rival.far_error, floor))
            rival.recent_error += (error - rival.recent_error) / min(points, _RECENT)
            rival.error += (error - rival.error) / min((points + 1) / 2, 4 * memory)
            if slowly_too:
                rival.far_error += (far_error - rival.far_error) / min((points + 1) / 2, 4 * memory)
        slide(rival.recent, rival.ordered, points, value - rival.shape)
        rival.points += 1
        if points < WINDOW:
            rival.offset, rival.mean_shape = median(rival.ordered, points + 1), rival.shape
        elif slowly_too:
            rival.offset += (rival.near - rival.shape - rival.offset) / min(points / 2, memory)
            rival.mean_shape += (rival.shape - rival.mean_shape) / min(points / 2, memory)


@kernel
def glance(forecasts: Record, value: float) -> None:
    """Keeps track of where the series is, even during an incident, in case it stays there."""
    forecasts.held = True
    for number in range(3):
        rival = forecasts.rivals[number]
        if not np.isnan(rival.shape):
            rival.latest += (value - rival.latest) / min(rival.points + 1, _RECENT / 2)
            rival.latest_shape += (rival.shape - rival.latest_shape) / min(rival.points + 1, _RECENT / 2)


@kernel
def settle(forecasts: Record, memory: float, first: bool) -> float:
    """Takes the level of the last few points as the new normal, and returns it."""
    forecasts.homesick = int(_HOMESICK * memory)
    for number in range(3):
        rival = forecasts.rivals[number]
        if not np.isnan(rival.near):
            rival.home = rival.far - rival.shape if first else rival.home
            rival.offset, rival.mean_shape = rival.latest - rival.latest_shape, rival.latest_shape
            for i in range(min(rival.points, WINDOW)):
                rival.recent[i] = rival.ordered[i] = rival.offset
    return float(forecasts.rivals[FLAT].latest)


@inline
def _lesser(one: float, other: float) -> float:
    return other if abs(other) < abs(one) else one


@inline
def _outside(one: float, other: float) -> float:
    """The same, but 0 for a value that lies between the two forecasts."""
    return _lesser(one, other) if (one < 0) == (other < 0) else 0.0
