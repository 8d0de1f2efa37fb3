"""Rebuilds a pipeline from its state folder: the checkpoint, then the journal, then today's config."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import yaml

from stream_anomaly.alert import Alert
from stream_anomaly.alerting import notices
from stream_anomaly.arrays import unpack
from stream_anomaly.config import Config
from stream_anomaly.console.recorder import record_scores, recording_a_replay
from stream_anomaly.engine.saving import unlearnt, would_forget
from stream_anomaly.eventtime.backfill import OLD, Backfill
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.queries import without_secrets
from stream_anomaly.runners.live import retired
from stream_anomaly.runners.live.past import open_history, try_history
from stream_anomaly.saved import FORMAT, Stored, whole, within
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import Cursor, cursor_in
from stream_anomaly.state.migrations import format_of, migrate, read_entry
from stream_anomaly_connectors.sinks.sink import MONITOR

log = logging.getLogger(__name__)


class Recovered(NamedTuple):
    pipeline: Pipeline
    cursor: Cursor
    alerts: list[Alert]
    config_changed: bool
    needs_checkpoint: bool  # a journal must have its checkpoint's config and format, and follow from it
    forgets: bool = False  # what a changed or removed monitor has learnt


def as_saved(content: Mapping[str, Any]) -> str:
    """A journal makes sense only with the config that it was written for. Connectors hold the secrets."""
    private = ("source", "sinks", "spark", "console")
    queries = {"source": own} if (own := without_secrets(content.get("source"))) else {}
    return yaml.safe_dump({name: part for name, part in content.items() if name not in private} | queries)


def recover(config: Config, config_text: str, folder: StateFolder) -> Recovered:
    """Changes neither the checkpoint nor the journal."""
    if not (stored := folder.arrays or _from_history(config, folder)):
        return Recovered(new_pipeline(config), Cursor(), [], config_changed=True, needs_checkpoint=True)
    found, written = format_of(stored), stored["config"].tobytes().decode() if "config" in stored else ""
    changed, has_journal = written != config_text, folder.step > folder.checkpoint_step
    if found < FORMAT:
        log.info("migrating the state of an earlier release")
    state, earlier = migrate(stored, config), config
    forgets = bool(would_forget(config, within("engine", state)))
    if changed and written and (has_journal or _has_waiting_rows(state)):
        earlier = Config.parse(yaml.safe_load(written))
        state = migrate(stored, earlier)
    pipeline, cursor = new_pipeline(earlier), cursor_in(state)
    alerts = restore(pipeline, state, folder)
    if has_journal:
        record_scores(pipeline.engine, folder.scores, config.console.disk)
        for data in filter(None, folder.journal()):
            entry = read_entry(data, found, earlier)
            cursor = entry.cursor or cursor
            for step in entry.steps:
                pipeline.step(unpack(step.rows), step.tick, step.coverage)  # its alerts are in the outbox
            if entry.action:
                pipeline.act(entry.action)
        alerts += _reconcile(pipeline, folder)
    pipeline.engine.skipped.counts.clear()
    pipeline.engine.skipped.examples.clear()
    if earlier is not config:
        pipeline, closing = reconfigured(pipeline, config, folder)
        alerts += closing
    if changed:
        try_history(config, list(pipeline.state.to_learn))
    has_missed = config.replica and pipeline.watermark < (recent := time.time_ns() - OLD)
    if has_missed:
        for monitor in config.monitors:
            pipeline.state.newcomers.by_monitor.setdefault(monitor.name, Backfill(recent, read=True))
    return Recovered(pipeline, cursor, alerts, changed, changed or found < FORMAT or has_missed, forgets)


def reconfigured(pipeline: Pipeline, config: Config, folder: StateFolder) -> tuple[Pipeline, list[Alert]]:
    """A pipeline that goes on from this one, which is not to be used again."""
    has_other_columns = pipeline.engine.config.request() != config.request()
    alerts = pipeline.flush() if has_other_columns else []  # the rows that wait have the old ones
    pipeline.engine.hand_over((successor := new_pipeline(config)).engine)
    return successor, alerts + restore(successor, whole(pipeline.snapshot()), folder)


def restore(pipeline: Pipeline, saved: Stored, folder: StateFolder) -> list[Alert]:
    """Returns the closing alerts of monitors that have gone. New ones are noted, to learn their past."""
    config = pipeline.engine.config
    retired.keep(folder.path, config, saved)
    saved = retired.with_returning(folder.path, config, saved)
    alerts, new = pipeline.restore(saved), unlearnt(config, within("engine", saved))
    state, names = pipeline.state, {monitor.name for monitor in config.monitors}
    if pipeline.latest is not None or config.history or config.queries:  # or else there is no past
        state.to_learn = {name: own for name, own in (state.to_learn | new).items() if name in names}
        state.newcomers.by_monitor |= {name: Backfill() for name in new}
    return alerts


def _from_history(config: Config, folder: StateFolder) -> Stored:
    """At the first start, the state that a replay of the files would have left."""
    if not config.history:
        return {}
    from stream_anomaly.runners.replay import replay

    with open_history(config) as files:
        log.info("learning from the history files")
        replayed = replay(files, config, finish=False, on_start=recording_a_replay(folder.scores))
    for note in replayed.notes:
        log.warning("history: %s", note)
    assert replayed.pipeline
    replayed.pipeline.end_replay()
    return whole(replayed.pipeline.snapshot())


def new_pipeline(config: Config) -> Pipeline:
    pipeline = Pipeline(config).with_actions()
    pipeline.engine.with_escalations()
    return pipeline


def _has_waiting_rows(state: Stored) -> bool:
    return bool(len(state["waiting"]) or len(state["held"]))


def _reconcile(pipeline: Pipeline, folder: StateFolder) -> list[Alert]:
    """Another release may have made other alerts of the same journal. Those that were raised stand."""
    raised = partial(outbox.open_alerts, folder.outbox)
    alerts = pipeline.engine.reconcile(raised, partial(outbox.is_resolved, folder.outbox))
    known = {alert.incident for alert in pipeline.health.firing()}
    unknown = (alert for alert in raised(MONITOR) if alert.incident not in known)
    return alerts + [notices.resolved(alert, "closed at a restart", "expired") for alert in unknown]
