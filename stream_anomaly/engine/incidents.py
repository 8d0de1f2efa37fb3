"""Groups anomalous points into incidents, with hysteresis."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.alert import Alert
from stream_anomaly.config import AlertRules
from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.judged import Judged
from stream_anomaly.engine.wording import SPECIAL_DAY
from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.scale import CALM
from stream_anomaly.points import Flags, Floats, Ints, Verdicts

WARNING, CRITICAL, ESCALATED, RECOVERED, NEW_NORMAL, ONGOING = 1, 2, 3, 4, 5, 6
UP, DOWN, ZERO = 1, 2, 4  # the side of the expected value that a point is on, as bits

CRITICAL_STRENGTH = 2  # times the threshold
_LASTING = 8  # anomalous points, before a level can count as the new normal
INCIDENT = np.dtype(
    [
        ("judged", np.int64),
        ("firing", np.int64),  # WARNING, CRITICAL or 0
        ("started", np.int64),
        ("anomalous", np.int64),  # points since then
        ("calm", np.int64),  # points in a row
        ("ended", np.int64),  # the time of the first of those
        ("column", np.int64),
        ("residuals", np.float64),  # summed over the anomalous points
        ("expected", np.float64),  # at the last anomalous point on its side, like the next
        ("value", np.float64),
        ("side", np.int64),  # of the point that fired, like the next two
        ("lower", np.float64),
        ("upper", np.float64),
        ("turned", np.int64),  # anomalous points in a row on another side
        ("turned_at", np.int64),
        ("fired_sides", np.int64),  # by this incident and those that it superseded
        ("repeats", np.int64),  # how many of them fired for a side that already had
    ]
)


class Events(NamedTuple):
    kind: NDArray[np.uint8]  # 0 for most points
    started: Ints  # of an incident that fires
    ended: Ints  # of one that is resolved or superseded


class Incidents:
    def __init__(self, rules: AlertRules, new_level_phrase: int) -> None:
        self._new_level_phrase = new_level_phrase
        self.series = np.zeros(0, INCIDENT)
        self._sign = {"both": 0, "up": 1, "down": -1}[rules.direction]
        self._least = (float(rules.min_deviation), float(rules.min_relative_deviation))
        self._counts = (rules.fire_after, 0 if rules.each else rules.resolve_after)

    def wanted(self, judged: Judged) -> Flags:
        """The points that are not calm, and whose direction and size pass the alert rules."""
        if np.count_nonzero(wanted := judged.strength > CALM):
            _drop_unwanted(wanted, judged.points.values, judged.verdicts, self._sign, self._least)
        return wanted

    def track(self, judged: Judged, wanted: Flags, may_fire: Flags) -> Events:
        points = judged.points
        series, bounds = points.runs
        self.series = grown(self.series, series.item(-1) + 1)
        count = len(wanted)
        out = Events(np.zeros(count, np.uint8), np.empty(count, np.int64), np.empty(count, np.int64))
        flags = (wanted, may_fire)
        _track(
            self.series,
            self._counts,
            self._new_level_phrase,
            series,
            bounds,
            points.time,
            points.values,
            judged.verdicts,
            judged.strength,
            flags,
            out,
        )
        return out

    def calm_since(self, series: int) -> int | None:
        """The first of the calm points with which the series ends, if there are any."""
        is_calm = series < len(self.series) and self.series["calm"][series]
        return int(self.series["ended"][series]) if is_calm else None

    def unjudged(self, series: Ints) -> Ints:
        self.series = grown(self.series, int(series.max(initial=0)) + 1)
        return np.extract(self.series["judged"][series] == 0, series)

    def close(self, series: int) -> None:
        if series < len(self.series):
            self.series["firing"][series] = self.series["anomalous"][series] = 0

    def reopen(self, series: int, started: int, column: int, alert: Alert) -> None:
        """Takes over an incident that is known only by its firing alert."""
        self.series = grown(self.series, series + 1)
        own = self.series[series]
        value, expected = alert.value or 0.0, alert.expected or 0.0
        if not own["firing"]:
            own["anomalous"], own["calm"], own["turned"], own["column"] = 1, 0, 0, column
            own["value"], own["expected"], own["residuals"] = value, expected, value - expected
            own["side"] = own["fired_sides"] = _side_of(value, expected)
            own["lower"], own["upper"] = alert.lower or 0.0, alert.upper or 0.0
        own["started"], own["firing"] = started, CRITICAL if alert.severity == "critical" else WARNING

    def forget(self, series: Ints) -> None:
        self.series[series[series < len(self.series)]] = 0


@kernel
def blamed_column(shares: Floats, point: int) -> int:
    best = 0
    for column in range(1, shares.shape[1]):
        if shares[point, column] > shares[point, best] or np.isnan(shares[point, best]):
            best = column
    return best


@kernel
def _drop_unwanted(
    wanted: Flags, values: Floats, verdicts: Verdicts, sign: int, least: tuple[float, float]
) -> None:
    for i in range(len(wanted)):
        if wanted[i]:
            column = blamed_column(verdicts.share, i)
            residual = values[i, column] - verdicts.expected[i, column]
            size = sign * residual if sign else abs(residual)
            wanted[i] = not size < max(least[0], least[1] * abs(verdicts.expected[i, column]))


@inline
def _has_stayed(own: Any, value: float, expected: float) -> bool:
    """Whether the value is still far from what was expected, or else it is the expectation that has moved."""
    remaining = (value - own["expected"]) / (own["residuals"] / own["anomalous"])
    last = own["value"] - own["expected"]
    return bool(
        remaining > 0.5 or min((value - own["expected"]) / last, (expected - own["expected"]) / last) > 0.5
    )


@inline
def _side_of(value: float, expected: float) -> int:
    return UP if value >= expected else ZERO if value == 0 else DOWN


@inline
def _has_turned(own: Any, side: int, column: int, value: float, lower: float, upper: float) -> bool:
    """Whether an anomalous point is a fall to zero or a reversal, which the open incident doesn't tell of."""
    if side == ZERO:
        return bool(own["side"] != ZERO)
    if column != own["column"] or (side == UP) == (own["side"] == UP):
        return False
    return not (value <= upper if side == UP else value >= lower)


@inline
def _is_back(own: Any, side: int, value: float, expected: float) -> bool:
    """Whether the value is only back where it came from, which is odd to a detector that has followed it."""
    if own["side"] != UP:
        return bool(side == UP and value <= own["upper"])
    return bool(value >= own["lower"] and (side != ZERO or expected > 2 * own["upper"]))


@inline
def _begin(own: Any, time: int, column: int) -> None:
    own["started"], own["column"] = time, column
    own["firing"] = own["anomalous"] = own["turned"] = 0
    own["residuals"] = 0.0


@kernel
def _track(
    state: NDArray[Any],
    counts: tuple[int, int],
    new_level_phrase: int,
    series: Ints,
    bounds: Ints,
    times: Ints,
    values: Floats,
    verdicts: Verdicts,
    strength: Floats,
    flags: tuple[Flags, Flags],
    out: Events,
) -> None:
    fire_after, resolve_after = counts
    wanted, may_fire = flags
    expected, lower, upper = verdicts.expected, verdicts.lower, verdicts.upper
    for run, number in enumerate(series):
        own = state[number]
        for i in range(bounds[run], bounds[run + 1]):
            if np.isnan(strength[i]):
                continue
            own["judged"] += not np.isnan(verdicts.score[i])
            if wanted[i] and strength[i] > 1:
                column, superseded = blamed_column(verdicts.share, i), False
                side = _side_of(values[i, column], expected[i, column])
                if not own["anomalous"]:
                    _begin(own, times[i], column)
                    own["fired_sides"] = own["repeats"] = 0
                elif (
                    side == ZERO
                    and own["firing"] == CRITICAL
                    and own["side"] == DOWN
                    and own["anomalous"] + own["calm"] == 1
                ):
                    # An outage that begins within a bucket takes two points to reach zero.
                    own["side"], own["fired_sides"] = ZERO, own["fired_sides"] | ZERO
                elif own["firing"] and _has_turned(
                    own, side, column, values[i, column], lower[i, column], upper[i, column]
                ):
                    if not own["turned"]:
                        own["turned_at"], own["ended"] = times[i], own["ended"] if own["calm"] else times[i]
                    own["turned"] += 1
                    # A side that has fired before must last longer each time, so that swings don't flap.
                    is_repeat = own["fired_sides"] & side > 0
                    waits = is_repeat or _is_back(own, side, values[i, column], expected[i, column])
                    needed = max(fire_after, resolve_after << own["repeats"] if waits else 0)
                    if superseded := may_fire[i] and own["turned"] >= needed:
                        own["repeats"] += is_repeat
                        _begin(own, own["turned_at"], column)
                else:
                    own["turned"] = 0
                value, usual = values[i, own["column"]], expected[i, own["column"]]
                if not own["firing"] or (value >= usual) == (own["side"] == UP):
                    own["expected"], own["value"] = usual, value
                own["residuals"] += value - usual
                own["anomalous"] += 1
                own["calm"] = 0
                severity = CRITICAL if strength[i] >= CRITICAL_STRENGTH or side == ZERO else WARNING
                if may_fire[i] and own["firing"] and own["firing"] < severity:
                    out.kind[i], own["firing"] = ESCALATED, severity
                elif may_fire[i] and not own["firing"] and (superseded or own["anomalous"] >= fire_after):
                    out.kind[i], out.started[i], out.ended[i] = severity, own["started"], own["ended"]
                    own["firing"], own["side"], own["column"] = severity, side, column
                    own["lower"], own["upper"] = lower[i, column], upper[i, column]
                    own["fired_sides"] |= side
                    if not resolve_after:  # each anomalous row is an incident of its own
                        own["firing"] = own["anomalous"] = 0
                elif own["firing"]:
                    out.kind[i] = ONGOING
            elif not own["firing"]:
                own["anomalous"] = 0
            else:
                own["calm"], own["turned"] = 0 if wanted[i] else own["calm"] + 1, 0
                if own["calm"] == 1:
                    own["ended"] = times[i]
                if own["calm"] >= resolve_after:
                    value, phrase = values[i, own["column"]], verdicts.phrase[i]
                    if new_level_phrase < 0 or phrase == SPECIAL_DAY:
                        stayed = _has_stayed(own, value, expected[i, own["column"]])
                        stayed &= own["anomalous"] >= _LASTING
                    else:
                        stayed = phrase == new_level_phrase
                    out.kind[i] = NEW_NORMAL if stayed else RECOVERED
                    out.ended[i] = own["ended"]
                    own["firing"] = own["anomalous"] = 0
