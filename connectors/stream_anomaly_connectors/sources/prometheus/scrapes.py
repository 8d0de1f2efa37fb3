"""Finds the times in which the server itself stored no scrapes, as while it was restarted.

It answers for those all the same: it repeats a gauge's last value, and a rate over such a time is too low.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from stream_anomaly_connectors.sources.prometheus.api import Answer

Gaps = dict[float, int | None]  # from the last scrape before a gap, to the first step after it, once known

_LOOKBACK = 300  # seconds, for which Prometheus repeats a sample
_LONGEST_WINDOW = 900  # a longer range is little changed by a restart
_MISSED = 4  # scrapes
# As in rate(errors[5m]), or in the name of a recording rule, like job:errors:rate5m.
_RANGE = re.compile(r"\[\s*((?:\d+[smhdwy])+)\s*[]:]|:[a-z_]+(\d+[smh])\b")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604_800, "y": 31_536_000}


class Scrapes:
    """`heartbeat` selects series that get a sample with each scrape."""

    def __init__(
        self, query: Callable[[str, range], Answer], heartbeat: str | None, queries: Iterable[str]
    ) -> None:
        self._query, self._heartbeat = query, heartbeat
        ranges = (_seconds("".join(found)) for promql in queries for found in _RANGE.findall(promql))
        self._windows = {0, *(own for own in ranges if own <= _LONGEST_WINDOW)}

    def latest(self, times: range) -> NDArray[np.float64]:
        """For each step, the time of the latest scrape, or NaN."""
        latest = np.full(len(times), np.nan)
        if self._heartbeat:
            answer = self._query(f"max(timestamp({self._heartbeat}))", times)
            latest[answer.steps] = answer.values
        return latest

    def gaps(self, times: range, latest: NDArray[np.float64], known: Gaps, was_scraped: bool) -> Gaps:
        """The first step has been read before, and `was_scraped` then. If it is no more, data was deleted."""
        gaps = {start: end for start, end in known.items() if not end or end + max(self._windows) > times[0]}
        if self._heartbeat and was_scraped and np.isnan(latest[0]):
            gaps.setdefault(times[0], None)
        ages = np.nan_to_num(np.array(times) - latest)
        for place in np.argsort(-ages).tolist():
            if (start := float(latest[place])) not in gaps:
                if not self._is_overdue(start, int(ages[place])):
                    break
                gaps[start] = None
        for start in [start for start, end in gaps.items() if end is None]:
            if (after := latest > start).any():
                gaps[start] = times[int(after.argmax())]
        return gaps

    def spoilt(self, times: range, latest: NDArray[np.float64], gaps: Gaps) -> NDArray[np.float64]:
        """For each step, the start of a gap in which it lies or one of its ranges begins, or else 0."""
        moments, spoilt = np.array(times), np.zeros(len(times))
        for start, end in gaps.items():
            # What is left long after the last scrape has come in another way, such as by remote write.
            is_scraped = ~np.isnan(latest) | (moments <= start + max(_LOOKBACK, times.step, *self._windows))
            for window in self._windows:
                spoilt[is_scraped & (moments - window > start) & (moments - window < (end or np.inf))] = start
        return spoilt

    def _is_overdue(self, scrape: float, age: int) -> bool:
        """Whether as long a time before the scrape had several, so that no interval needs to be known."""
        if age < _MISSED - 1:
            return False
        at = int(scrape) + 1
        answer = self._query(f"max(count_over_time({self._heartbeat}[{age}s]))", range(at, at + 1))
        return bool(answer.values.max(initial=0) >= _MISSED)


def _seconds(duration: str) -> int:
    return sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", duration))
