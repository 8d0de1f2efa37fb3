"""Groups anomalous points into incidents, with hysteresis."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.config import AlertRules
from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.judged import Judged
from stream_anomaly.jit import kernel
from stream_anomaly.points import Flags, Floats, Ints, Verdicts

FIRED, RECOVERED, NEW_NORMAL = 1, 2, 3

_CALM = 0.7  # of the threshold: a value that hovers at the threshold doesn't end its incident
_LASTING = 8  # anomalous points, before a level can count as the new normal
_SERIES = np.dtype(
    [
        ("judged", np.int64),
        ("firing", np.int64),
        ("started", np.int64),
        ("odd", np.int64),  # anomalous points since then
        ("calm", np.int64),  # points in a row
        ("column", np.int64),
        ("departure", np.float64),  # summed over the anomalous points
        ("expected", np.float64),  # at the last anomalous point
    ]
)


class Events(NamedTuple):
    kind: NDArray[np.uint8]  # 0 for most points
    started: Ints


class Incidents:
    def __init__(self, rules: AlertRules) -> None:
        self._rules = rules
        self.series = np.zeros(0, _SERIES)

    def wanted(self, judged: Judged) -> Flags:
        """The points that are anything but calm, less those of a direction or size that isn't wanted."""
        wanted = judged.strength > _CALM
        rules, at = self._rules, np.flatnonzero(wanted)
        columns = strangest_columns(judged.verdicts, at)
        expected = judged.verdicts.expected[at, columns]
        departure = judged.points.values[at, columns] - expected
        size = {"both": np.abs(departure), "up": departure, "down": -departure}[rules.direction]
        wanted[at] = ~(
            size < np.maximum(rules.min_deviation, rules.min_relative_deviation * np.abs(expected))
        )
        return wanted

    def track(self, judged: Judged, wanted: Flags, may_fire: Flags) -> Events:
        points = judged.points
        series, bounds = points.runs
        self.series = grown(self.series, int(series[-1]) + 1)
        out = Events(np.zeros(len(points), np.uint8), np.empty(len(points), np.int64))
        counts = (self._rules.fire_after, 0 if self._rules.each else self._rules.resolve_after)
        flags = (wanted, may_fire)
        _track(
            self.series,
            counts,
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

    def unjudged(self, series: Ints) -> Ints:
        self.series = grown(self.series, int(series.max(initial=0)) + 1)
        return np.extract(self.series["judged"][series] == 0, series)

    def forget(self, series: Ints) -> None:
        self.series[series[series < len(self.series)]] = 0


def strangest_columns(verdicts: Verdicts, points: Ints) -> Ints:
    return np.asarray(np.nan_to_num(verdicts.share[points], nan=-np.inf).argmax(axis=1))


@kernel
def _track(
    state: NDArray[Any],
    counts: tuple[int, int],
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
    for run, number in enumerate(series):
        own = state[number]
        for i in range(bounds[run], bounds[run + 1]):
            if np.isnan(strength[i]):
                continue
            own["judged"] += 1
            if wanted[i] and strength[i] > 1:
                if own["odd"] == 0:
                    own["started"], own["departure"], own["column"] = times[i], 0.0, 0
                    for column in range(1, values.shape[1]):
                        best = verdicts.share[i, own["column"]]
                        if np.isnan(best) or verdicts.share[i, column] > best:
                            own["column"] = column
                own["expected"] = verdicts.expected[i, own["column"]]
                own["departure"] += values[i, own["column"]] - own["expected"]
                own["odd"] += 1
                own["calm"] = 0
                if not own["firing"] and own["odd"] >= fire_after and may_fire[i]:
                    out.kind[i], out.started[i] = FIRED, own["started"]
                    if resolve_after:
                        own["firing"] = 1
                    else:  # each odd row is an incident of its own
                        own["odd"] = 0
            elif not own["firing"]:
                own["odd"] = 0
            else:
                own["calm"] = 0 if wanted[i] else own["calm"] + 1
                if own["calm"] >= resolve_after:
                    remaining = (values[i, own["column"]] - own["expected"]) / (own["departure"] / own["odd"])
                    out.kind[i] = NEW_NORMAL if own["odd"] >= _LASTING and remaining > 0.5 else RECOVERED
                    own["firing"] = own["odd"] = 0
