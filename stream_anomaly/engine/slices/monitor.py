"""All that a monitor with `dimensions` adds: it takes the events, and judges slices beside each total."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert, Cause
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
from stream_anomaly.engine.slices.events import OTHER, OTHER_CODE, Events, Waiting
from stream_anomaly.engine.slices.measures import FOLDING
from stream_anomaly.engine.slices.records import Batch
from stream_anomaly.engine.slices.series import SlicedSeries
from stream_anomaly.engine.slices.table import ANY, POOLED, SLICE_BYTES, Allowance
from stream_anomaly.engine.slices.tracked import Episode, Member
from stream_anomaly.engine.suppression import Suppression
from stream_anomaly.parsing.arrays import to_arrow
from stream_anomaly.points import Flags, Floats, Ints, Saved
from stream_anomaly.saved import Lazy, Stored, decode, encode, into, within
from stream_anomaly.zone import from_text, to_local

# Factors on the tolerance: on a holiday or event, and as one begins or ends.
_SPECIAL, _AT_AN_EDGE = 1.25, 2.0
_LEAST_BYTES = 1 << 20  # for open buckets
_SETTLING = 3 * HOUR


class Slices:
    def __init__(
        self,
        config: Config,
        own: MonitorConfig,
        buckets: Buckets,
        expiry: int,
        outlets: tuple[AlertBuilder, Readings, Suppression, Sequence[Observer]],
    ) -> None:
        self._monitor, self._zone, self._buckets, self._expiry = own, config.timezone, buckets, expiry
        self._alerts, self._readings, self._suppression, self._observers = outlets
        self._days = SpecialDays(config.calendar, config.timezone) if config.calendar else None
        # Of `memory`, open buckets get an eighth, and as much to be sorted in. Slices share a quarter.
        dimensions, aggregate = len(own.dimensions), own.aggregate
        self._waiting = Waiting(
            dimensions, aggregate in FOLDING, aggregate == "distinct", max(own.memory // 8, _LEAST_BYTES)
        )
        self._allowance = Allowance(own.memory // 4, dimensions)
        self._series: dict[int, SlicedSeries] = {}
        self._scratch = np.zeros((len(own.dimensions), 0), np.int16)
        self.series_bytes = 2 * self._allowance.fewest * SLICE_BYTES  # which leaves that half free

    def add(self, events: Arrivals, rows: pa.RecordBatch) -> None:
        """Rows that waited over a change of config may lack a dimension, and count only in the total."""
        names = [f"key:{name}" for name in self._monitor.dimensions]
        events = events.where(np.isfinite(events.values[:, 0]) & (events.time >= self._buckets.closed_until))
        if not len(events) or not set(names) <= set(rows.schema.names):
            return
        which, grid, aggregate = to_arrow(events.row), self._buckets.grid, self._monitor.aggregate
        columns = [rows[name].take(which) for name in names]
        codes = self._waiting.codes(
            [own.cast(pa.string()).fill_null("") if own.null_count else own for own in columns]
        )
        amount = np.ones(len(events)) if aggregate == "count" else events.values[:, 0]
        weight = np.abs(amount) if aggregate == "sum" else events.weight
        self._waiting.add(
            Events(events.series, grid.starts(grid.buckets(events.time)), amount, weight, codes)
        )

    def judge(self, judged: Judged, wanted: Flags) -> tuple[Flags, dict[int, list[Cause]]]:
        """Raises the slices' alerts. Returns the anomalies that those stand for, and the causes of others."""
        points, causes = judged.points, dict[int, list[Cause]]()
        explained = np.zeros(len(points), np.bool_)
        if self._scratch.shape[1] < len(self._waiting.names.keys) + 2:
            self._scratch = np.zeros((len(self._scratch), 2 * len(self._waiting.names.keys) + 2), np.int16)
        local, (special, slack) = to_local(points.time, self._zone), self._calendar(points.time)
        total = np.where(points.row == PARTIAL, np.nan, judged.verdicts.expected[:, 0])
        numbers, bounds = points.runs
        for number, first, end in zip(numbers.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            series, times = self._own(number), points.time[first:end]
            for part, amounts, weights in series.measured(
                *self._waiting.of(number, times), times, self._scratch
            ):
                at = slice(first + part.start, first + part.stop)
                told = (total[at], wanted[at], special[at], slack[at])
                batch = Batch(
                    times[part].copy(), local[at].copy(), amounts, weights, np.zeros(amounts.shape), *told
                )
                series.judge(batch, partial(self._look, judged, wanted, explained, causes, at.start))
                for observer in self._observers:
                    observer.sliced(number, self._values(series, batch))
        return explained, causes

    def drop_closed(self) -> None:
        self._waiting.drop_before(self._buckets.closed_until)
        if self._waiting.is_untidy:
            watched = np.concatenate(
                [np.zeros(0, np.int64), *(own.table.codes.ravel() for own in self._series.values())]
            )
            self._waiting.tidy(watched[watched >= 0])

    def close(self, number: int, time: int) -> None:
        """Ends the incidents of a series that is no longer watched."""
        episodes = self._series[number].episodes.tracked.episodes if number in self._series else []
        for episode in episodes:
            if episode.incident:
                reading = self._readings.bare(number, time, self._readings.moment_after(time))
                self._alerts.resolve(reading, episode.incident, "expired", time)
        episodes.clear()

    def forget(self, numbers: Ints) -> None:
        for number in numbers.tolist():
            if series := self._series.pop(number, None):
                self._allowance.record(len(series.table.codes), 0)

    def drop(self, number: int, incident: str) -> None:
        """Forgets an incident that has been resolved, so that it can fire anew."""
        episodes = self._own(number).episodes.tracked.episodes
        episodes[:] = [own for own in episodes if own.incident != incident]

    def adopt(self, number: int, alert: Alert) -> bool:
        """Takes over an incident that is known only by its firing alert, if its slice is watched."""
        series, cause = self._own(number), (alert.causes or [])[0]
        if series.table.find(codes := self._codes(cause["labels"]).tolist()) is None:
            return False
        value, expected = (1 - own if series.inverted else own for own in (cause["value"], cause["expected"]))
        member = Member(codes, max(value / (expected or 1e-6), 1e-3))
        episode = Episode([member], value > expected, from_text(alert.started), False, alert.incident)
        series.episodes.tracked.episodes.append(episode)
        return True

    def save(self) -> Saved:
        saved: Saved = {
            "dimensions": encode(self._monitor.dimensions),
            **into("waiting", self._waiting.save()),
        }
        for number, series in self._series.items():
            saved |= into(f"series/{number}", series.save())
        return saved

    def restore(self, state: Stored) -> bool:
        """With other dimensions than were saved, it starts afresh."""
        if not has_dimensions(state, self._monitor.dimensions):
            return False
        self._waiting.restore(within("waiting", state))
        for number, arrays in _by_series(within("series", state)):
            self._own(number).restore(arrays)
        return True

    def _own(self, number: int) -> SlicedSeries:
        if number not in self._series:
            self._series[number] = SlicedSeries(self._monitor, self._expiry, self._allowance)
        return self._series[number]

    def _look(
        self,
        judged: Judged,
        wanted: Flags,
        explained: Flags,
        causes: dict[int, list[Cause]],
        offset: int,
        bucket: int,
    ) -> None:
        i, points, verdicts = offset + bucket, judged.points, judged.verdicts
        number, time = points.series.item(i), points.time.item(i)
        series, rises = self._series[number], None
        alerts = SliceAlerts(self._monitor, series, self._alerts, self._labels)
        if wanted[i]:
            series.episodes.prolong_total(time)
        if wanted[i] and judged.strength[i] > 1:
            rises = (points.values.item(i, 0) >= verdicts.expected.item(i, 0)) != series.inverted
        is_fixed = verdicts.phrase.item(i) == wording.BEYOND_LIMIT
        step = series.episodes.step(time, rises, is_fixed, alerts.counts)
        explained[i] = bool(step.explaining)
        if is_fixed and (
            found := [own for _, findings in step.found for own in findings if own.rises == rises]
        ):
            causes[i] = alerts.causes(found)
        elif rises and not explained[i]:
            causes[i] = alerts.causes_without_baseline()
        if step.ended or series.episodes.tracked.episodes:
            reading = self._readings.bare(number, time, moment := self._readings.moment(points, i))
            alerts.tell(
                step,
                reading._replace(is_share=judged.is_share_at(i)),
                self._suppression.muted(number, moment),
                judged.strength.item(i) >= CRITICAL_STRENGTH,
            )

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
            name: OTHER if code == POOLED else self._waiting.names[code][0]
            for name, code in named
            if code != ANY
        }

    def _codes(self, labels: dict[str, str]) -> Ints:
        def code(text: str) -> int:
            found = self._waiting.names.find((text,))
            return POOLED - 1 if found is None else POOLED if found == OTHER_CODE else found

        return np.array([code(labels[name]) if name in labels else ANY for name in self._monitor.dimensions])

    def _values(self, series: SlicedSeries, batch: Batch) -> SliceValues:
        codes = series.table.codes

        def rows(labels: dict[str, str]) -> Ints:
            return np.flatnonzero((codes == self._codes(labels)).all(axis=1))

        return SliceValues(batch.time, codes, self._labels, rows, series.figures(batch))


def _by_series(state: Stored) -> Iterator[tuple[int, Stored]]:
    arrays: dict[int, dict[str, Callable[[], np.ndarray]]] = {}
    for path in state:
        number, name = path.split("/")
        arrays.setdefault(int(number), {})[name] = partial(state.__getitem__, path)
    return ((number, Lazy(own)) for number, own in sorted(arrays.items()))


def has_dimensions(state: Stored, dimensions: tuple[str, ...]) -> bool:
    return "dimensions" in state and decode(state["dimensions"], tuple[str, ...]) == dimensions
