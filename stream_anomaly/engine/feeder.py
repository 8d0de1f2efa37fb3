"""Feeds the engine rows in time order and moves its watermark, across gaps."""

from collections.abc import Callable

import msgspec
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.arrays import to_numpy
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.timeline import SHORTEST_EXPIRY
from stream_anomaly.eventtime.backfill import OLD
from stream_anomaly.eventtime.gaps import Gaps
from stream_anomaly.eventtime.tick import END


class FeedState(msgspec.Struct):
    watermark: int = -END  # no earlier row is awaited
    latest: int | None = None  # of the rows so far
    gaps: Gaps = msgspec.field(default_factory=Gaps)


class Feeder:
    """`adapt` gives rows the columns that the engine takes."""

    def __init__(
        self, engine: Engine, state: FeedState, adapt: Callable[[pa.RecordBatch], pa.RecordBatch]
    ) -> None:
        self._engine, self._state, self._adapt = engine, state, adapt
        self.incidents_are_old = False  # then the next long stretch of missing data closes them

    def feed(self, rows: pa.RecordBatch, until: int) -> list[Alert]:
        """The watermark follows the rows, up to `until`."""
        state, times, alerts, start = self._state, to_numpy(rows["time"]), [], 0
        before = times.item(0) if state.latest is None else state.latest
        state.latest = max(before, times.item(-1))
        for place in state.gaps.find(times, before, SHORTEST_EXPIRY):
            first, last = max(before, int(times[place - 1])) if place else before, int(times[place])
            alerts += self.step(rows.slice(start, place - start), first)
            alerts += self._skip_missing(first, last, self.exceeds_expiry(last - first))
            start = place
        state.gaps.learn(times, before)
        return alerts + self.step(rows.slice(start) if start else rows, min(until, state.latest))

    def advance(self, until: int) -> list[Alert]:
        """No row before this time is to come."""
        if self._state.latest is None or until <= self._state.watermark:
            return []
        return self._skip_missing(self._state.latest, until, False) + self.step(None, until)

    def step(self, rows: pa.RecordBatch | None, until: int) -> list[Alert]:
        """Feeds rows that have no gap, and moves the watermark."""
        self._state.watermark = watermark = max(until, self._state.watermark)
        self._state.gaps.forget(watermark)
        return self._engine.feed(
            self._adapt(rows) if rows else None, None if watermark == -END else watermark
        )

    def exceeds_expiry(self, gap: int) -> bool:
        """Such a gap lies between two histories, and is no outage."""
        return gap > SHORTEST_EXPIRY and gap > self._engine.longest_expiry

    def _skip_missing(self, start: int, end: int, all_of_it: bool) -> list[Alert]:
        """Skips the parts of a gap that are missing data."""
        state, alerts = self._state, []
        spans = [(max(first, state.watermark), last) for first, last in state.gaps.missing(start, end)]
        skips = [(first, last, last - first) for first, last in spans if first < last]
        if all_of_it:
            skips = [(start, end, sum(unwatched for *_, unwatched in skips))]
        for first, last, unwatched in skips:
            alerts += self.step(None, first)
            alerts += self._engine.skip(last, unwatched, self.incidents_are_old and unwatched > OLD)
            state.watermark, self.incidents_are_old = max(state.watermark, last), False
        return alerts
