"""Starts a learner while monitors lack their past, and puts what it has learnt into the service."""

import logging
from collections.abc import Sequence

from stream_anomaly.alert import Alert
from stream_anomaly.background import in_words
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.learner import Learner
from stream_anomaly.runners.live.recovery import new_pipeline, restore
from stream_anomaly.saved import whole
from stream_anomaly.state import history
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import Step
from stream_anomaly_connectors.sources.merged import Merged

log = logging.getLogger(__name__)

_STOP_TIMEOUT = 3  # seconds


class Learning:
    """Nothing of a learner is saved. After a restart, the next one begins again."""

    def __init__(self, checkpointer: Checkpointer, folder: StateFolder) -> None:
        self._checkpointer, self._folder = checkpointer, folder
        self._learner: Learner | None = None
        self._failure: BaseException | None = None
        checkpointer.on_step = self._follow

    def turn(self, sources: Merged) -> None:
        pipeline = self._checkpointer.pipeline
        if learner := self._learner:
            if learner.outcome.done() or self._failure:
                self._conclude(learner)
        elif pipeline.state.to_learn and pipeline.latest is not None:
            log.info(
                "learning the past for %s; all monitors go on meanwhile", ", ".join(pipeline.state.to_learn)
            )
            self._learner = Learner(pipeline, sources, self._checkpointer.cursor, self._folder)

    def cancel(self, timeout: float = 0) -> None:
        learner, self._learner, self._failure = self._learner, None, None
        if learner:
            learner.close(timeout)

    def close(self) -> None:
        self.cancel(_STOP_TIMEOUT)

    def _follow(self, step: Step, alerts: Sequence[Alert]) -> None:
        if self._learner and not self._failure:
            try:
                self._learner.follow(step, alerts)
            except OSError as error:
                self._failure = error

    def _conclude(self, learner: Learner) -> None:
        before = self._checkpointer.pipeline
        wanted, failure = list(before.state.to_learn), self._failure or learner.outcome.exception()
        if learnt := [] if failure else learner.names:
            self._adopt(learner)
        else:
            before.state.to_learn.clear()  # until a checkpoint has this, a restart tries again
        self.cancel()
        for own in self._checkpointer.pipeline.engine.summaries():
            if own.monitor in learnt:
                counts = f"{learner.rows:,} rows: {own.series:,} series, {own.learning:,} still learning"
                log.info("monitor %s has learnt its past from %s", own.monitor, counts)
            elif own.monitor in wanted and failure:
                log.error("monitor %s goes on without its past: %s", own.monitor, in_words(failure))
            elif own.monitor in wanted:
                log.warning(
                    "monitor %s goes on without its past, since too little of that is held", own.monitor
                )

    def _adopt(self, learner: Learner) -> None:
        """The incidents that the service has raised for these monitors stand."""
        before, alerts = self._checkpointer.pipeline, learner.finish()
        config, engine, firing = before.engine.config, learner.pipeline.engine, before.engine.firing()

        def raised(monitor: str) -> list[Alert]:
            return [alert for alert in firing if alert.monitor == monitor and monitor in learner.names]

        def is_resolved(incident: str) -> bool:
            found = history.find(self._folder.outbox, incident)
            return bool(found and not found.open)

        alerts += engine.reconcile(raised, is_resolved)
        folders = tuple(
            f"engine/{folder_of(config, own)}/" for own in config.monitors if own.name in learner.names
        )
        before.state.to_learn.clear()
        pipeline = new_pipeline(config)
        before.engine.hand_over(pipeline.engine, {own.name for own in config.monitors} - {*learner.names})
        engine.hand_over(pipeline.engine, learner.names)
        saved = {name: own for name, own in before.snapshot().items() if not name.startswith(folders)}
        saved |= {name: own for name, own in learner.pipeline.snapshot().items() if name.startswith(folders)}
        closing = restore(pipeline, whole(saved), self._folder)
        self._checkpointer.replace(pipeline, closing + pipeline.told(alerts))
