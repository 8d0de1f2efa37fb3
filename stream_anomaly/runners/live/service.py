"""The loop of `run`: read, shape, step; and what it tells of itself."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from prometheus_client.core import Metric

from stream_anomaly.config import Config
from stream_anomaly.durations import SECOND
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live import outbox
from stream_anomaly.runners.live.dead_letters import DeadLetters
from stream_anomaly.runners.live.delivery import Delivery
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.live.keeper import Keeper
from stream_anomaly.runners.live.metrics import delivery_metrics, metric, serving
from stream_anomaly.runners.live.state import StateFolder
from stream_anomaly.runners.live.stream import Tick
from stream_anomaly_connectors.sources.live import Progress, Reader, Source

log = logging.getLogger(__name__)

_BEAT = 0.02  # seconds for which a few messages wait for more, as each batch has a fixed cost
_FEW = 2000
_IDLE_BEAT = SECOND // 5
_REMIND_EVERY = 60  # seconds
_STALLED_AFTER = 120
_LAST_DELIVERIES = 3  # seconds for the sinks when stopping; what is left goes after the next start


def run(content: Mapping[str, Any], stopping: threading.Event) -> None:
    """Takes a config as it was read, and runs until told to stop."""
    config = Config.parse(content)
    source, sinks = wiring.make_source(config), wiring.make_sinks(config)
    path, address = wiring.state_folder(config), wiring.metrics_address(config)
    intake = Intake(config, DeadLetters(path).keep)
    with closing(StateFolder(path, stopping)) as folder:
        delivery = Delivery(config, sinks, folder.ledger)
        keeper = Keeper(content, config, folder, delivery)
        intake.proven = keeper.stream.marks.fed is not None and not keeper.config_changed
        service = Service(source, intake, keeper, folder, delivery)
        for name, backlog in outbox.backlogs(folder.ledger).items():
            if backlog.waiting and name not in [sink.name for sink in sinks]:
                log.warning(
                    "%d alerts wait for the sink %s, which the config no longer has", backlog.waiting, name
                )
        with (
            serving(address, service.metrics, service.trouble),
            closing(source.open(keeper.position)) as reader,
        ):
            log.info("reading %s, with the state in %s", source.describe(), path)
            delivery.start()
            try:
                while not stopping.is_set():
                    service.turn(reader)
                keeper.close()
                reader.saved(keeper.position)
            finally:
                stopping.set()
                delivery.finish(_LAST_DELIVERIES)
    log.info("saved and stopped")


class Service:
    def __init__(
        self, source: Source, intake: Intake, keeper: Keeper, folder: StateFolder, delivery: Delivery
    ) -> None:
        self._source, self._intake, self._keeper, self._folder = source.describe(), intake, keeper, folder
        self._delivery, self._stream = delivery, keeper.stream
        self._progress = Progress({}, {}, None, None)
        self._paused: set[int] = set()
        self._messages = self._losses = self._ticked = 0
        self._turned = self._counted = self._reminded = time.monotonic()
        self._reported: dict[str, int] = {}
        self._count()
        for name, series in self._series.items():
            log.info("monitor %s %s", name, f"goes on with {series:,} series" if series else "starts afresh")

    def turn(self, reader: Reader) -> None:
        self._turned, before = time.monotonic(), self._progress
        self._delivery.check()
        messages, progress = reader.read(_BEAT, self._paused)
        rows, indices = self._intake(messages, self._stream.engine.skipped)
        now = time.time_ns()
        if messages.bodies or progress.lost or abs(now - self._ticked) > _IDLE_BEAT:
            lanes = np.array(messages.lanes, np.int32)[indices].tobytes()
            troubles = bool(progress.trouble), bool(progress.lost)
            self._keeper.step(
                Tick(now, progress.position, progress.lag, progress.checked, *troubles, lanes), rows
            )
            self._ticked, self._paused = now, self._stream.to_pause(self._paused)
            reader.saved(self._keeper.position)
        self._progress, self._messages = progress, self._messages + len(messages.bodies)
        self._report(before)
        if len(messages.bodies) < _FEW:
            time.sleep(max(self._turned + _BEAT - time.monotonic(), 0))

    def trouble(self) -> str | None:
        if self._progress.trouble:
            return f"cannot read {self._source}: {self._progress.trouble}"
        if self._progress.checked is None:
            return f"still connecting to {self._source}"
        return self._folder.trouble or (
            "stalled" if time.monotonic() - self._turned > _STALLED_AFTER else None
        )

    def metrics(self) -> Iterator[Metric]:
        stream, keeper, progress = self._stream, self._keeper, self._progress
        yield metric("rows_total", "Messages or lines read.", self._messages)
        yield metric("skipped_rows_total", "Rows not used.", dict(stream.engine.skipped.counts), "cause")
        yield metric(
            "source_up", "Whether the source can be read.", bool(progress.checked and not progress.trouble)
        )
        lags = {str(lane): lag for lane, lag in progress.lag.items()}
        yield metric("source_lag", "Unread messages, or bytes of a file.", lags, "partition")
        yield metric("source_losses_total", "Times that data had gone before it was read.", self._losses)
        if stream.marks.watermark is not None:
            yield metric(
                "watermark_seconds",
                "The event time before which buckets are closed.",
                stream.marks.watermark / SECOND,
            )
        yield metric("series", "Series being watched.", self._series, "monitor")
        yield metric("series_learning", "Series with too little history to judge.", self._learning, "monitor")
        yield metric("incidents_open", "Incidents that are firing.", self._incidents, "monitor")
        yield metric("checkpoints_total", "Checkpoints written.", keeper.checkpoints)
        yield metric("checkpoint_seconds_total", "Time spent on them.", keeper.checkpoint_seconds)
        yield from delivery_metrics(self._delivery, self._folder.ledger)

    def _count(self) -> None:
        """Here, as the engine must not be looked into from the server's thread."""
        summaries, firing = (
            self._stream.engine.summaries(),
            Counter(alert.monitor for alert in self._stream.engine.firing()),
        )
        self._series = {one.monitor: one.series for one in summaries}
        self._learning = {one.monitor: one.learning for one in summaries}
        self._incidents = {one.monitor: firing[one.monitor] for one in summaries}

    def _report(self, before: Progress) -> None:
        """Logs a trouble when it begins, and then once a minute while it lasts."""
        progress, skipped, now = self._progress, self._stream.engine.skipped, time.monotonic()
        if remind := now > self._reminded + _REMIND_EVERY:
            self._reminded = now
        if progress.trouble and (remind or not before.trouble):
            log.error("%s; time stands still until it is back", self.trouble())
        elif before.trouble and not progress.trouble:
            log.info("%s is back", self._source)
        for loss in progress.lost:
            log.error("data may be lost in %s: %s", self._source, loss)
            self._losses += 1
        for cause, count in skipped.counts.items():
            if cause not in self._reported or (remind and count > self._reported[cause]):
                advice = "; a longer `grace` would wait for such rows" if cause == "late" else ""
                log.warning(
                    "skipped so far: %d, %s; the first: %s%s", count, cause, skipped.examples[cause], advice
                )
                self._reported[cause] = count
        if now > self._counted + 1:
            self._counted = now
            self._count()
