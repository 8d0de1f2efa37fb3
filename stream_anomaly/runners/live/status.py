"""What the service tells of itself: its log, its health and its metrics."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.console.gauges import Gauges, gauge_metrics
from stream_anomaly.console.standing import Standing
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.wording import looks_like_counter
from stream_anomaly.eventtime.tick import END
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.metrics import STALLED_AFTER, blindness, delivery_metrics, metric
from stream_anomaly.runners.live.skip_log import REMIND_EVERY, SkipLog
from stream_anomaly.state.folder import StateFolder
from stream_anomaly_connectors.sources.live import Progress

log = logging.getLogger(__name__)


class Status:
    def __init__(
        self, source: str, checkpointer: Checkpointer, folder: StateFolder, delivery: Delivery
    ) -> None:
        self.source, self._checkpointer = source, checkpointer
        self._folder, self._delivery = folder, delivery
        self._observe_pipeline()
        self._progress = Progress({}, {}, None, None)
        self._messages = self._losses = 0
        self._updated = self._counted = self._reminded = time.monotonic()
        self._skip_log = SkipLog({"late": "a longer `grace` would wait for such rows"})
        self._caught_up = False
        self._refusal: str | None = None  # of the last reload
        self._notices: dict[str, Alert] = {}
        self._counters: set[str] = set()  # that the log has named
        self._count()
        for name, series in self._series.items():
            log.info("monitor %s %s", name, f"goes on with {series:,} series" if series else "starts afresh")

    def update(self, progress: Progress, messages: int) -> None:
        """Logs a trouble when it begins, and then once a minute while it lasts."""
        if self._pipeline is not self._checkpointer.pipeline:
            self._observe_pipeline()
        before, self._progress, self._updated = self._progress, progress, time.monotonic()
        self._messages, self._losses = self._messages + messages, self._losses + len(progress.lost)
        if remind := self._updated > self._reminded + REMIND_EVERY:
            self._reminded = self._updated
        were_away = {part.number for part, own in before.parts if own.trouble}
        for part, own in progress.parts:
            source, whose = part.source.describe(), "its " * part.is_shared
            if own.trouble and (remind or part.number not in were_away):
                log.error(
                    "cannot read %s: %s; %stime stands still until it is back", source, own.trouble, whose
                )
            elif part.number in were_away and not own.trouble:
                log.info("%s is back", source)
            for loss in own.lost:
                log.error("data may be lost in %s: %s", source, loss)
        self._skip_log.update(self._pipeline.engine.skipped)
        if self._updated > self._counted + 1:
            self._counted = self._updated
            self._count()
            if not self._caught_up:
                self._log_catching_up()

    def reloaded(self, refusal: str | None) -> None:
        self._refusal = refusal
        if refusal:
            log.error("the config was not reloaded, and the old one goes on: %s", refusal)
        else:
            log.info("the config was reloaded")

    def trouble(self) -> str | None:
        if why := next(iter(self._unreadable_sources().values()), None):
            return why
        if self._progress.checked is None:
            return f"still connecting to {self.source}"
        stalled = time.monotonic() - self._updated > STALLED_AFTER
        return self._folder.trouble or ("stalled" if stalled else blindness(self._notices.values()))

    def metrics(self) -> Iterator[Metric]:
        pipeline, checkpointer, progress = self._pipeline, self._checkpointer, self._progress
        yield metric("rows_total", "Messages or lines read.", self._messages)
        yield metric("skipped_rows_total", "Rows not used.", dict(pipeline.engine.skipped.counts), "cause")
        up = {part.name: bool(own.checked and not own.trouble) for part, own in progress.parts}
        about = "Whether the source can be read."
        yield (
            metric("source_up", about, up, "source")
            if len(up) > 1
            else metric("source_up", about, any(up.values()))
        )
        lags = {
            f"{part.name}/" * part.is_shared + str(number - part.partitions.start): lag
            for part, own in progress.parts
            for number, lag in own.lag.items()
        }
        yield metric("source_lag", "Unread messages, or bytes of a file.", lags, "partition")
        yield metric("source_losses_total", "Times that data had gone before it was read.", self._losses)
        yield metric("grace_seconds", "How long a row may be delayed.", pipeline.grace / SECOND)
        if (watermark := pipeline.watermark) > -END:
            yield metric("watermark_seconds", "Buckets before this time are closed.", watermark / SECOND)
        yield metric("series", "Series being watched.", self._series, "monitor")
        yield metric("series_learning", "Series with too little history to judge.", self._learning, "monitor")
        yield metric("incidents_open", "Incidents that are firing.", self._incidents, "monitor")
        yield metric("config_reload_successful", "Whether the last reload, if any, was.", not self._refusal)
        lacking = {name: name in pipeline.state.to_learn for name in self._series}
        yield metric("learning_past", "Whether a new monitor is still learning its past.", lacking, "monitor")
        yield metric("checkpoints_total", "Checkpoints written.", checkpointer.checkpoints)
        yield metric("checkpoint_seconds_total", "Time spent on them.", checkpointer.checkpoint_seconds)
        yield from delivery_metrics(self._delivery)
        yield from gauge_metrics(pipeline.engine.observers(Gauges))

    def standing(self) -> Standing:
        pipeline = self._pipeline
        return Standing(
            pipeline.engine.config,
            self.source,
            self._delivery,
            self.trouble(),
            self._unreadable,
            pipeline.watermark if pipeline.watermark > -END else None,
            self._series,
            self._learning,
            rereading=list(pipeline.state.to_learn),
            scores=self._folder.scores,
            quieting=pipeline.actions.quieting,
        )

    def _unreadable_sources(self) -> dict[int, str]:
        """The reason, by the source's number."""
        return {
            part.number: f"cannot read {part.source.describe()}: {own.trouble}"
            if own.trouble
            else f"still connecting to {part.source.describe()}"
            for part, own in self._progress.parts
            if own.trouble or own.checked is None
        }

    def _observe_pipeline(self) -> None:
        """A change of config brings another pipeline."""
        self._pipeline = self._checkpointer.pipeline
        self._pipeline.engine.observe([Gauges])

    def _count(self) -> None:
        """Here, as the engine must not be looked into from the server's thread."""
        summaries = self._pipeline.engine.summaries()
        firing = Counter(alert.monitor for alert in self._pipeline.engine.firing())
        notices = {alert.incident: alert for alert in self._pipeline.health.firing()}
        for incident in notices.keys() - self._notices.keys():
            log.error("%s", notices[incident].message)
        self._notices = notices
        self._series = {one.monitor: one.series for one in summaries}
        self._learning = {one.monitor: one.learning for one in summaries}
        self._incidents = {one.monitor: firing[one.monitor] for one in summaries}
        unreadable = self._unreadable_sources()
        is_all = len(unreadable) == len(self._progress.parts)
        self._unreadable = {
            name: why
            for number, why in unreadable.items()
            for name in (self._series if is_all else self._pipeline.engine.fed_only_by(number))
        }
        counters = {f"{name} of {one.monitor}" for one in summaries for name in one.counters}
        for name in sorted(counters - self._counters):
            log.warning("%s", looks_like_counter(name))
        self._counters |= counters

    def _log_catching_up(self) -> None:
        if not self._progress.checked or self._pipeline.state.source.has_lag:
            return
        self._caught_up = True
        monitors = "; ".join(
            f"{name} has {series:,} series, {self._learning[name]:,} still learning"
            for name, series in self._series.items()
        )
        log.info("caught up after %s messages: %s", f"{self._messages:,}", monitors)
