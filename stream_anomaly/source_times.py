"""The pipeline's part for several sources: each moves the time of the series that it feeds."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.health import Health
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.sources import SourceProgress
from stream_anomaly.eventtime.partition import Partition
from stream_anomaly.eventtime.sources import SourceTime
from stream_anomaly.eventtime.tick import END, SourceTick
from stream_anomaly.parsing.arrays import to_numpy


class SourceTimes:
    """`times` is its saved state, by each source's number. It is empty with one source."""

    def __init__(
        self, times: dict[int, SourceTime], engine: Engine, health: Health, grace: int | None
    ) -> None:
        self._times, self._engine, self._health, self._grace = times, engine, health, grace
        self._ticks: Sequence[SourceTick] = ()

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

    @property
    def latest_watermark(self) -> int:
        return max(time.watermark for time in self._times.values())

    def tell_engine(self, may_be_more: bool = False) -> None:
        """Until the first step shows whether a source was added, a monitor without series waits for it."""
        progress = {-1: SourceProgress(-END, (), False)} if may_be_more else {}
        unreadable = {
            own.number: self._health.unreadable_spans(own.name, own.tick.now) for own in self._ticks
        }
        for number, time in self._times.items():
            missing = time.missing_spans() + unreadable.get(number, [])
            progress[number] = SourceProgress(time.watermark, missing, bool(time.gaps.away_since))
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

    def partitions(self) -> dict[str, Partition]:
        return {
            f"{own.name}/{number - own.partitions[0]}": partition
            for own in self._ticks
            for number, partition in self._times[own.number].watermarks.partitions.items()
        }
