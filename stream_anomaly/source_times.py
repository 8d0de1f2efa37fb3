"""The pipeline's part for several sources: each moves the time of the series that it feeds."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.health import Health
from stream_anomaly.arrays import to_numpy
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.sources import SourceProgress
from stream_anomaly.eventtime.partition import Partition
from stream_anomaly.eventtime.sources import SourceTime
from stream_anomaly.eventtime.tick import END, SourceTick


class SourceTimes:
    """`times` is its saved state, by each source's number. It is empty with one source."""

    def __init__(
        self, times: dict[int, SourceTime], engine: Engine, health: Health, grace: int | None
    ) -> None:
        self._times, self._engine, self._health, self._grace = times, engine, health, grace
        self._ticks: Sequence[SourceTick] = ()
        # By source, the partition whose backlog it waits for, and its frontier. Empty if all wait as one.
        self.awaited: dict[int, tuple[int, int] | None] = {}

    def step(
        self,
        ticks: Sequence[SourceTick],
        rows: pa.RecordBatch | None,
        whole: SourceTime,
        replayed: int | None,
    ) -> None:
        """`whole` is the time of all sources together, before this step."""
        self._ticks = ticks
        for number in self._times.keys() - {own.number for own in ticks}:
            del self._times[number]
        for own in ticks:
            if own.number not in self._times:
                self._times[own.number] = whole.for_source(range(*own.partitions), replayed)
            times = to_numpy(rows["time"]) if rows and own.has_messages else np.empty(0, np.int64)
            self._times[own.number].step(own.tick, times, self._grace, replayed)
        # Only after the backfill is it known which sources meet.
        self.awaited = self._awaited() if whole.backfill.over else {}

    def _awaited(self) -> dict[int, tuple[int, int] | None]:
        readable = [own.number for own in self._ticks if not own.tick.away]
        slowest = {number: self._times[number].watermarks.slowest_with_lag() for number in readable}
        if not any(slowest.values()) or (linked := self._engine.linked_sources()) >= self._times.keys():
            return {}
        of_linked = min(filter(None, map(slowest.get, linked)), key=lambda pair: pair[1], default=None)
        return {number: of_linked if number in linked else slowest.get(number) for number in self._times}

    @property
    def latest_watermark(self) -> int:
        return max(time.watermark for time in self._times.values())

    def tell_engine(self, dues: Mapping[int, int] | None = None, may_be_more: bool = False) -> None:
        """`dues` has the time after which a source's rows still wait.

        Until the first step shows whether a source was added, a monitor without series waits for it.
        """
        progress = {-1: SourceProgress(-END, (), False)} if may_be_more else {}
        unreadable = {
            own.number: self._health.unreadable_spans(own.name, own.tick.now) for own in self._ticks
        }
        sampled = {own.number for own in self._ticks if own.is_sampled}
        for number, time in self._times.items():
            missing = time.missing_spans() + unreadable.get(number, [])
            is_away, is_behind = bool(time.gaps.away_since), bool(self.awaited.get(number))
            watermark = min(time.watermark, dues[number]) if dues else time.watermark
            progress[number] = SourceProgress(watermark, missing, is_away, is_behind, number in sampled)
        self._engine.set_sources(progress)

    def withhold(self, alerts: list[Alert], reached: int) -> list[Alert]:
        """What a source holds when it is first read is learnt, even if the others are live by then."""
        for number, time in self._times.items():
            if not time.backfill.over:
                monitors = self._engine.fed_only_by(number)
                judged = min(time.watermarks.time or time.watermark, reached) >= time.backfill.end
                own = [alert for alert in alerts if alert.monitor in monitors]
                alerts = [alert for alert in alerts if alert.monitor not in monitors]
                firing = partial(self._engine.firing_after_history, time.backfill.end, monitors)
                alerts += time.backfill.withhold(own, judged, firing)
        return alerts

    def without_past(self) -> set[str]:
        """The monitors of the sources that were empty at first, so that none of their alerts is withheld."""
        empty = [number for number, time in self._times.items() if time.backfill.end == -END]
        return {name for number in empty for name in self._engine.fed_only_by(number)}

    def partitions(self) -> dict[str, Partition]:
        return {
            f"{own.name}/{number - own.partitions[0]}": partition
            for own in self._ticks
            for number, partition in self._times[own.number].watermarks.partitions.items()
        }
