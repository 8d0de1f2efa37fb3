"""Takes each micro-batch's findings. Spark commits a batch only after its alerts are in the outbox."""

import math
import threading
import time
from collections.abc import Iterator

from prometheus_client.core import Metric
from pyspark.sql import DataFrame

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.console.standing import Standing
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.engine import Summary
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Saved
from stream_anomaly.runners.live.metrics import STALLED_AFTER, blindness, delivery_metrics, metric
from stream_anomaly.runners.live.skip_log import SkipLog
from stream_anomaly.runners.live.watchdog import Watchdog
from stream_anomaly.runners.spark import query
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.runners.spark.micro_batch import BEYOND_SKEW
from stream_anomaly.runners.spark.replay import Shards
from stream_anomaly.runners.spark.shard import Report
from stream_anomaly.state.folder import StateFolder

_ADVICE = {
    BEYOND_SKEW: "a longer `spark.skew` would wait for such rows",
    "too many series": "a shard holds 1 GiB at most",
}


class Driver:
    def __init__(
        self, job: Job, setup: Saved, folder: StateFolder, delivery: Delivery, watchdog: Watchdog
    ) -> None:
        self._job, self._setup, self._folder, self._delivery = job, setup, folder, delivery
        self._watchdog = watchdog
        self._skipped, self._skip_log = Skipped(), SkipLog(_ADVICE)
        self._figures: list[Metric] = []
        self._batches, self._reported = 0, math.inf
        self._blindness: str | None = None
        self._summaries: list[Summary] = []
        self._watermark: int | None = None
        self.busy = threading.Lock()
        folder.checkpoint(setup, folder.checkpoint_step)

    def take(self, found: DataFrame, _: int) -> None:
        with self.busy:
            folder = self._folder
            # This forgets delivered alerts. The first batch may be a repeat, so it must still find them.
            if self._batches and folder.step > folder.checkpoint_step:
                folder.checkpoint(self._setup, folder.step)
            alerts, reports = query.collect(found)
            self._watchdog.working()
            if alerts:
                self._delivery.post(alerts)
            self._batches += 1
            if reports:
                shards = Shards(self._job.config, reports)
                self._skipped.merge(shards.skipped)
                self._skip_log.update(self._skipped)
                self._blindness = blindness(reports[0].firing)
                self._summaries, self._watermark = shards.summaries(), reports[0].watermark
                self._figures, self._reported = list(_figures(shards, reports)), time.monotonic()

    def trouble(self) -> str | None:
        stalled = time.monotonic() - self._reported > self._job.trigger / SECOND + STALLED_AFTER
        return self._folder.trouble or ("stalled" if stalled else self._blindness)

    def standing(self, config: Config, source: str) -> Standing:
        series = {own.monitor: own.series for own in self._summaries}
        learning = {own.monitor: own.learning for own in self._summaries}
        return Standing(config, source, self._delivery, self.trouble(), {}, self._watermark, series, learning)

    def metrics(self) -> Iterator[Metric]:
        yield metric("batches_total", "Micro-batches judged.", self._batches)
        yield metric("skipped_rows_total", "Rows not used.", dict(self._skipped.counts), "cause")
        yield from self._figures
        yield from delivery_metrics(self._delivery)


def _figures(shards: Shards, reports: list[Report]) -> Iterator[Metric]:
    series = {own.monitor: own.series for own in shards.summaries()}
    yield metric("series", "Series being watched.", series, "monitor")
    yield metric("shard_state_bytes", "The largest shard's state.", max(own.state_bytes for own in reports))
    if (watermark := reports[0].watermark) is not None:
        yield metric("watermark_seconds", "Buckets before this time are closed.", watermark / SECOND)
