"""Tells events that have only moved between values, as in a release, from those that are lost or added.

The values that have left their shares are judged as one, against the dimension's others. If together they are
as usual, it is a move. A sudden move between established values, such as a failover, is still an incident.
"""

from collections.abc import Sequence

import numpy as np

from stream_anomaly.durations import WEEK
from stream_anomaly.engine.slices.evidence import deviance
from stream_anomaly.engine.slices.findings import EXPLAINS, Finding
from stream_anomaly.engine.slices.records import LATEST, MATURE, RECENT, TINY, UNUSUAL, WARM_UP
from stream_anomaly.engine.slices.segments import noisy_deviance
from stream_anomaly.engine.slices.table import SliceTable
from stream_anomaly.points import Flags, Floats, Ints

_OFF, _SIGNIFICANT = 1.08, 6  # a factor on a value's share, and a deviance
_FAR = 1.5  # a forecast that is off the lasting share by this factor has been following a move
_MULTIPLIED = 4  # a value that grows by this factor is as good as new


def moved(table: SliceTable, every: int, finding: Finding, in_incidents: Sequence[int]) -> Ints:
    """The values between which events have moved, if that explains the finding."""
    rows, slices = table.slices["parents"][finding.row], table.slices
    # Of a pair's values, the one that has gone further from its lasting share.
    grown = (slices["recent"] + table.segments["observed"][:, LATEST])[rows] / (
        slices["weekly_amount"][rows] + TINY
    )
    row = int(rows[grown.argmax() if finding.rises else grown.argmin()])
    group = _Dimension(table, every, finding, row, in_incidents).moved()
    if in_incidents and not group.any():  # an incident may have been the beginning of this move
        group = _Dimension(table, every, finding, row, []).moved()
    return np.flatnonzero(group)


def _is_gradual(table: SliceTable, finding: Finding) -> bool:
    """Whether the slice was on its way before its segment began."""
    own, sign = finding.segment, 1 if finding.rises else -1
    change, expected = (own["observed"] - own["expected"]) / own["buckets"], own["expected"] / own["buckets"]
    noise = np.sqrt(table.slices["dispersion"][finding.row] * expected / (1 - RECENT**2))
    return bool(sign * own["prior_trend"] > max(abs(change) / 3, 2 * noise))


class _Dimension:
    """The values of the dimension that `row` belongs to. Arrays have a place for each slice."""

    def __init__(
        self, table: SliceTable, every: int, finding: Finding, row: int, in_incidents: Sequence[int]
    ) -> None:
        slices, latest = table.slices, table.segments[:, LATEST]
        self._row, self._sign, self._dispersion = row, 1 if finding.rises else -1, slices["dispersion"]
        values = table.singles & (slices["dimension"] == slices["dimension"][row])
        values[0] = False
        self._values = values & ~np.isin(np.arange(len(values)), in_incidents)
        self._values[row] = True
        self._is_young = slices["age"] < min(WEEK / every, slices["age"][0] - WARM_UP)
        self._is_young |= slices["seen"] < MATURE

        # Shares as forecast, and over the last week or so with the daily rhythm.
        self._forecast = slices["forecast"] / (slices["forecast"][values].sum() or 1)
        flat = latest["whole"][row] * slices["level"] * slices["amount"] / slices["base"].clip(TINY)
        rhythm = np.where(self._is_young | (flat == 0), 1, slices["forecast"] / flat.clip(TINY))
        self._lasting = slices["weekly_amount"] / (slices["weekly_amount"][0] or 1) * rhythm.clip(0.1, 10)

        self._is_gradual = _is_gradual(table, finding)
        self._is_under_way = self._is_gradual or (
            self._sign * np.log((self._forecast[row] + TINY) / (self._lasting[row] + TINY)) > np.log(_FAR)
        )
        # Earlier buckets dilute a change, so they count only where the latest has too few events.
        own = latest[finding.row]
        is_clear = (own["observed"] - own["expected"]) ** 2 > UNUSUAL * self._dispersion[row] * own["whole"]
        earlier = RECENT * (not is_clear and (finding.segment["buckets"] > 2 or self._is_gradual))
        self._observed = latest["observed"] + earlier * slices["recent"]
        self._usual = latest["usual"][row] + earlier * (slices["recent"][0] - slices["trend"][0])
        change = latest["observed"] - latest["expected"] + earlier * slices["trend"]
        self._change = abs(change[finding.row]) / max(1 - self._forecast[finding.row], 0.5)
        self._others = values & ~self._values

    def moved(self) -> Flags:
        # A slow move shows only against the lasting shares, since the forecasts follow it.
        for shares in (self._lasting, self._forecast):
            typical, scale = self._scales(shares)
            excess = self._sign * (self._observed - shares * scale)
            group = self._values & self._differs(shares * scale)
            group[self._row] = True
            is_new = self._is_young | (self._observed > _MULTIPLIED * shares * scale)
            # Where several others have all gained alike, it is only the whole that has shrunk.
            stands_out = is_new | self._differs(shares * typical) | (np.sum(shares[self._values] > 0.01) <= 2)
            partners = group & stands_out & (excess < 0)
            is_release = self._is_under_way or is_new[self._row] or is_new[partners].any()
            is_matched = -excess[partners].sum() > EXPLAINS * abs(excess[self._row])
            # By subtraction, this includes the values that have gone.
            together = scale * max(1 - shares[(self._values & ~group) | self._others].sum(), 0)
            if is_release and is_matched and self._adds_up(group, together):
                return np.asarray(group)
        # What a young value gains may be too little to show in those that lose it.
        grows = self._sign > 0 and self._is_under_way and self._is_young[self._row]
        usual = self._usual * (1 - shares[self._others].sum())
        return np.asarray(group & (grows and self._adds_up(self._values, usual)))

    def _scales(self, shares: Floats) -> tuple[float, float]:
        """The whole by its typical value; and the median of that, the whole itself and its forecast."""
        known = self._values & (shares > 0)
        observed, weights = np.append(self._observed[known], 0), np.append(shares[known], TINY)
        typical = np.quantile(observed / weights, 0.5, weights=weights, method="inverted_cdf")
        whole = self._observed[self._values].sum() / max(1 - shares[self._others].sum(), TINY)
        return float(typical), float(np.median([typical, whole, self._usual]))

    def _differs(self, expected: Floats) -> Flags:
        is_far = np.maximum(self._observed, expected) > _OFF * np.minimum(self._observed, expected)
        return np.asarray(is_far & (deviance(self._observed, expected) > _SIGNIFICANT * self._dispersion))

    def _adds_up(self, group: Flags, expected: float) -> bool:
        """A move that is under way has the benefit of the doubt."""
        gap = abs((observed := self._observed[group].sum()) - expected)
        is_in_doubt = noisy_deviance(observed, expected, self._dispersion[self._row]) < UNUSUAL
        return bool(gap < self._change / 2 or (self._is_under_way and is_in_doubt))
