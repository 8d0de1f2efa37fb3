"""All that a monitor with `dimensions` adds: it takes the events, and judges slices beside each total."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert, Cause
from stream_anomaly.arrays import to_arrow
from stream_anomaly.calendar import SpecialDays
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.durations import HOUR
from stream_anomaly.engine import wording
from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.arrivals import PARTIAL, Arrivals
from stream_anomaly.engine.buckets import Buckets
from stream_anomaly.engine.incidents import CRITICAL_STRENGTH
from stream_anomaly.engine.judged import Judged
from stream_anomaly.engine.observer import Observer, SliceValues
from stream_anomaly.engine.readings import Readings
from stream_anomaly.engine.slices.alerts import SliceAlerts
from stream_anomaly.engine.slices.episode_state import Episode, Member
from stream_anomaly.engine.slices.measures import FOLDING
from stream_anomaly.engine.slices.open_buckets import OTHER, OTHER_CODE, Events, OpenBuckets
from stream_anomaly.engine.slices.records import ANY, POOLED, Batch, Totals
from stream_anomaly.engine.slices.series import SlicedSeries
from stream_anomaly.engine.slices.table import SLICE_BYTES, Budget
from stream_anomaly.engine.suppression import Suppression
from stream_anomaly.points import Flags, Floats, Ints, Saved
from stream_anomaly.saved import Lazy, Stored, decode, encode, into, within
from stream_anomaly.zone import from_text, to_local

# Factors on the tolerance: on a holiday or event, and as one begins or ends.
_SPECIAL, _AT_AN_EDGE = 1.25, 2.0
_LEAST_BYTES = 1 << 20  # for open buckets
_SETTLING = 3 * HOUR
_UNKNOWN = POOLED - 1  # a code that no slice has


class _Outcome(NamedTuple):
    """The totals of a batch, and what their slices make of them."""

    judged: Judged
    wanted: Flags
    explained: Flags  # the anomalies that a slice's incident stands for
    causes: dict[int, list[Cause]]  # of the others


class Slices:
    def __init__(
        self,
        config: Config,
        own: MonitorConfig,
        buckets: Buckets,
        expiry: int,
        alerts: AlertBuilder,
        readings: Readings,
        suppression: Suppression,
        observers: Sequence[Observer],
    ) -> None:
        self._monitor, self._zone, self._buckets, self._expiry = own, config.timezone, buckets, expiry
        self._alerts, self._readings, self._suppression = alerts, readings, suppression
        self._observers = observers
        self._days = SpecialDays(config.calendar, config.timezone) if config.calendar else None
        # Of `memory`, open buckets get an eighth, and as much to be sorted in. Slices share a quarter.
        dimensions, aggregate = len(own.dimensions), own.aggregate
        self._open = OpenBuckets(
            dimensions, aggregate in FOLDING, aggregate == "distinct", max(own.memory // 8, _LEAST_BYTES)
        )
        self._budget = Budget(own.memory // 4, dimensions)
        self._series: dict[int, SlicedSeries] = {}
        self._scratch = np.zeros((len(own.dimensions), 0), np.int32)
        self.series_bytes = 2 * self._budget.fewest * SLICE_BYTES  # so half of `memory` stays free

    def add(self, events: Arrivals, rows: pa.RecordBatch) -> None:
        """Rows that waited over a change of config may lack a dimension, and count only in the total."""
        names = [f"key:{name}" for name in self._monitor.dimensions]
        events = events.where(np.isfinite(events.values[:, 0]) & (events.time >= self._buckets.closed_until))
        if not len(events) or not set(names) <= set(rows.schema.names):
            return
        which, grid, aggregate = to_arrow(events.row), self._buckets.grid, self._monitor.aggregate
        columns = [rows[name].take(which) for name in names]
        codes = self._open.codes(
            [own.cast(pa.string()).fill_null("") if own.null_count else own for own in columns]
        )
        amount = np.ones(len(events)) if aggregate == "count" else events.values[:, 0]
        weight = np.abs(amount) if aggregate == "sum" else events.weight
        self._open.add(Events(events.series, grid.starts(grid.buckets(events.time)), amount, weight, codes))

    def judge(self, judged: Judged, wanted: Flags) -> tuple[Flags, dict[int, list[Cause]]]:
        """Raises the slices' alerts. Returns the anomalies that those stand for, and the causes of others."""
        points, outcome = judged.points, _Outcome(judged, wanted, np.zeros(len(wanted), np.bool_), {})
        if self._scratch.shape[1] < len(self._open.names.keys) + 2:
            self._scratch = np.zeros((len(self._scratch), 2 * len(self._open.names.keys) + 2), np.int32)
        usual = np.where(points.row == PARTIAL, np.nan, judged.verdicts.expected[:, 0])
        local = to_local(points.time, self._zone)
        totals = Totals(points.time, local, usual, wanted, *self._calendar(points.time))
        numbers, bounds = (own.tolist() for own in points.runs)
        each_series = (
            self._own(number).judge(
                *self._open.of(number, points.time[first:end]),
                totals.take(first, end),
                self._scratch,
                partial(self._examine, outcome, first),
                partial(self._publish, number),
            )
            for number, first, end in zip(numbers, bounds, bounds[1:], strict=False)
        )
        # The series draw on the budget in time order, so batches don't decide which slices are watched.
        for _ in heapq.merge(*each_series):
            pass
        return outcome.explained, outcome.causes

    def drop_closed(self) -> None:
        self._open.drop_before(self._buckets.closed_until)
        if self._open.needs_compaction:
            watched = np.concatenate(
                [np.zeros(0, np.int64), *(own.table.codes.ravel() for own in self._series.values())]
            )
            self._open.compact(watched[watched >= 0])

    def close(self, number: int, time: int) -> None:
        """Ends the incidents of a series that is no longer watched."""
        episodes = self._series[number].episodes.state.episodes if number in self._series else []
        for episode in episodes:
            if episode.incident:
                reading = self._readings.bare(number, time, self._readings.moment_after(time))
                self._alerts.resolve(reading, episode.incident, "expired", time)
        episodes.clear()

    def forget(self, numbers: Ints) -> None:
        for number in numbers.tolist():
            if series := self._series.pop(number, None):
                self._budget.record(len(series.table.codes), 0)

    def drop(self, number: int, incident: str) -> None:
        """Forgets an incident that has been resolved, so that it can fire anew."""
        episodes = self._own(number).episodes.state.episodes
        episodes[:] = [own for own in episodes if own.incident != incident]

    def adopt(self, number: int, alert: Alert) -> bool:
        """Takes over an incident that is known only by its firing alert, if its slice is watched."""
        series, cause = self._own(number), (alert.causes or [])[0]
        if series.table.find(codes := self._codes(cause["labels"]).tolist()) is None:
            return False
        value, expected = series.mirrored(cause["value"]), series.mirrored(cause["expected"])
        member = Member(codes, max(value / (expected or 1e-6), 1e-3))
        episode = Episode([member], value > expected, from_text(alert.started), False, alert.incident)
        series.episodes.state.episodes.append(episode)
        return True

    def save(self) -> Saved:
        saved: Saved = {
            "dimensions": encode(self._monitor.dimensions),
            **into("waiting", self._open.save()),
        }
        for number, series in self._series.items():
            saved |= into(f"series/{number}", series.save())
        return saved

    def restore(self, state: Stored) -> bool:
        """With other dimensions than were saved, it starts afresh."""
        if not has_dimensions(state, self._monitor.dimensions):
            return False
        self._open.restore(within("waiting", state))
        for number, arrays in _by_series(within("series", state)):
            self._own(number).restore(arrays)
        return True

    def _own(self, number: int) -> SlicedSeries:
        if number not in self._series:
            self._series[number] = SlicedSeries(self._monitor, self._expiry, self._budget)
        return self._series[number]

    def _examine(self, outcome: _Outcome, first: int, bucket: int) -> None:
        (judged, wanted, explained, causes), i = outcome, first + bucket
        points, verdicts = judged.points, judged.verdicts
        number, time = points.series.item(i), points.time.item(i)
        series, rises = self._series[number], None
        alerts = SliceAlerts(self._monitor, series, self._alerts, self._labels)
        if wanted[i]:
            series.episodes.prolong_total(time)
        if wanted[i] and judged.strength[i] > 1:
            rises = (points.values.item(i, 0) >= verdicts.expected.item(i, 0)) != series.is_mirrored
        is_fixed = verdicts.phrase.item(i) == wording.BEYOND_LIMIT
        step = series.episodes.step(time, rises, is_fixed, alerts.passes_rules)
        explained[i] = bool(step.explaining)
        found = [own for _, findings in step.found for own in findings if own.rises == rises]
        if is_fixed and found:
            causes[i] = alerts.causes(found)
        elif rises and not explained[i]:
            causes[i] = alerts.causes_without_baseline()
        if step.ended or series.episodes.state.episodes:
            reading = self._readings.bare(number, time, moment := self._readings.moment(points, i))
            reading = reading._replace(is_share=judged.is_share_at(i))
            alerts.resolve(step, reading)
            if not self._suppression.muted(number, moment):
                alerts.fire(step, reading, judged.strength.item(i) >= CRITICAL_STRENGTH)

    def _calendar(self, times: Ints) -> tuple[Flags, Floats]:
        """Which buckets are on special days, and how much further their slices' levels may differ."""
        if not self._days:
            return np.zeros(len(times), np.bool_), np.ones(len(times))
        every = self._buckets.grid.every
        special, last = self._days.during(times, every), times + every - 1
        is_settling = self._days.edges(last)[0] > last - max(_SETTLING, 12 * every)
        return special, np.where(is_settling, _AT_AN_EDGE, np.where(special, _SPECIAL, 1.0))

    def _labels(self, codes: Sequence[int]) -> dict[str, str]:
        named = zip(self._monitor.dimensions, codes, strict=True)
        return {
            name: OTHER if code == POOLED else self._open.names[code][0]
            for name, code in named
            if code != ANY
        }

    def _codes(self, labels: dict[str, str]) -> Ints:
        def code(text: str) -> int:
            found = self._open.names.find((text,))
            return _UNKNOWN if found is None else POOLED if found == OTHER_CODE else found

        return np.array([code(labels[name]) if name in labels else ANY for name in self._monitor.dimensions])

    def _publish(self, number: int, batch: Batch) -> None:
        series = self._series[number]
        codes = series.table.codes

        def rows(labels: dict[str, str]) -> Ints:
            return np.flatnonzero((codes == self._codes(labels)).all(axis=1))

        for observer in self._observers:
            observer.sliced(
                number, SliceValues(batch.time.copy(), codes, self._labels, rows, series.figures(batch))
            )


def _by_series(state: Stored) -> Iterator[tuple[int, Stored]]:
    arrays: dict[int, dict[str, Callable[[], np.ndarray]]] = {}
    for path in state:
        number, name = path.split("/")
        arrays.setdefault(int(number), {})[name] = partial(state.__getitem__, path)
    return ((number, Lazy(own)) for number, own in sorted(arrays.items()))


def has_dimensions(state: Stored, dimensions: tuple[str, ...]) -> bool:
    return "dimensions" in state and decode(state["dimensions"], tuple[str, ...]) == dimensions
