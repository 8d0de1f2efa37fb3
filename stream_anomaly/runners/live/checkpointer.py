"""Keeps a pipeline in its state folder: journals its steps, and takes checkpoints."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import msgspec
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.arrays import pack
from stream_anomaly.config import Config
from stream_anomaly.console.recorder import record_scores
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.coverage import Coverage
from stream_anomaly.eventtime.tick import Tick
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.points import Saved
from stream_anomaly.runners.live.recovery import as_saved, reconfigured, recover
from stream_anomaly.saved import as_array, encode
from stream_anomaly.state.action import Action
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import Cursor, Entry, Step

_JOURNAL_EVERY = 1  # seconds, while rows come
_MOST_UNJOURNALLED = 2 << 20  # bytes, so that an alert never waits long for its commit
_MOST_JOURNALLED = 256 << 20  # bytes, so that a recovery is short
_PAUSE = 60  # after a checkpoint, at least so many times its cost


class Checkpointer:
    """Alerts are committed with the steps that led to them, so a recovery can't miss or contradict one."""

    def __init__(
        self,
        content: Mapping[str, Any],
        config: Config,
        folder: StateFolder,
        delivery: Delivery,
        before_forgetting: Callable[[Cursor], object] = lambda _: None,
    ) -> None:
        self._folder, self._delivery, self._every = folder, delivery, config.checkpoint / SECOND
        self._config_text = as_saved(content)
        self._steps: list[Step] = []
        self._unjournalled = self._journalled = 0
        self._journal_at = self._not_before = 0.0
        self._checkpoint_at = time.monotonic() + self._every * (folder.step == folder.checkpoint_step)
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self.checkpoints, self.checkpoint_seconds = 0, 0.0

        recovered = recover(config, self._config_text, folder)
        if recovered.forgets:
            before_forgetting(recovered.cursor)
        self.pipeline, self.config_changed = recovered.pipeline, recovered.config_changed
        record_scores(self.pipeline.engine, folder.scores, config.console.disk)
        self.cursor = recovered.cursor  # the latest that is safe
        self._position = self.cursor.position
        self.inferred: Callable[[], Inferred | None] = lambda: self.cursor.inferred
        self.on_step: Callable[[Step, list[Alert]], None] = lambda *_: None
        delivery.post(recovered.alerts + self.pipeline.announced())
        if recovered.needs_checkpoint:
            folder.checkpoint(self._saved(), folder.step)

    def step(
        self, rows: pa.RecordBatch | None, tick: Tick, coverage: Sequence[Coverage], position: dict[str, Any]
    ) -> None:
        self._position, moved = position, position != self.cursor.position
        self._steps.append(Step(tick, coverage, pack(rows)))
        self._unjournalled += len(self._steps[-1].rows)
        alerts, now = self.pipeline.step(rows, tick, coverage), time.monotonic()
        self.on_step(self._steps[-1], alerts)
        if alerts or self._unjournalled > _MOST_UNJOURNALLED or (moved and now > self._journal_at):
            self.commit(alerts)
        if self._writing and self._writing.done():
            self.await_checkpoint()
        due = now > self._checkpoint_at or self._journalled > _MOST_JOURNALLED
        if due and not self._writing and now > self._not_before:
            self.begin_checkpoint()

    def act(self, action: Action, notices: Sequence[Alert] = ()) -> None:
        """Returns once the action is on the disk. `notices` are for incidents that the pipeline lacks."""
        self.commit([*self.pipeline.act(action), *notices], action)

    def reconfigure(self, content: Mapping[str, Any], config: Config) -> None:
        """After the sinks. The pipeline stays unless its own part of the config has changed."""
        text, self._every = as_saved(content), config.checkpoint / SECOND
        if (text, config.console) == (self._config_text, self.pipeline.engine.config.console):
            self.commit(self.pipeline.announced())
        else:
            self._config_text = text
            pipeline, alerts = reconfigured(self.pipeline, config, self._folder)
            if pipeline.latest is not None and not pipeline.state.source.has_lag:
                pipeline.end_past(time.time_ns())
            self.replace(pipeline, alerts)

    def replace(self, pipeline: Pipeline, alerts: list[Alert]) -> None:
        """No journal leads from one to the other, so the next step waits for a checkpoint."""
        self.await_checkpoint()
        pipeline.engine.skipped.merge(self.pipeline.engine.skipped)
        self.commit(alerts + pipeline.announced())
        record_scores(pipeline.engine, self._folder.scores, pipeline.engine.config.console.disk)
        self.pipeline, self._journalled = pipeline, 0
        self._write(self._saved(), self._folder.step, 0)

    def commit(self, alerts: list[Alert], action: Action | None = None) -> None:
        cursor = Cursor(self._position, self.inferred())
        self._delivery.post(alerts, msgspec.msgpack.encode(Entry(self._steps, cursor, action)))
        self.cursor, self._journalled = cursor, self._journalled + self._unjournalled
        self._steps, self._unjournalled, self._journal_at = [], 0, time.monotonic() + _JOURNAL_EVERY

    def begin_checkpoint(self) -> None:
        """The pipeline stands still only for a copy of its small arrays. The writer copies the detectors'."""
        self.await_checkpoint()
        self.commit([])
        self._journalled, start = 0, time.monotonic()
        saved = self._saved()
        self._writing = self._writer.submit(self._write, saved, self._folder.step, time.monotonic() - start)

    def await_checkpoint(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        """Saves all."""
        with self._writer:
            self.begin_checkpoint()
            self.await_checkpoint()

    def _write(self, saved: Saved, step: int, copying: float) -> None:
        start = time.thread_time()
        self._folder.checkpoint(saved, step)
        cost, now = copying + time.thread_time() - start, time.monotonic()
        self._checkpoint_at, self._not_before = now + self._every, now + _PAUSE * cost
        self.checkpoints, self.checkpoint_seconds = self.checkpoints + 1, self.checkpoint_seconds + cost

    def _saved(self) -> Saved:
        own = {"config": as_array(self._config_text.encode()), "cursor": encode(self.cursor)}
        return self.pipeline.snapshot(changed_only=True) | own
