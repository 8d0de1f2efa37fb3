"""Rebuilds a pipeline from its state folder: the checkpoint, then the journal, then today's config."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import yaml

from stream_anomaly.alert import Alert
from stream_anomaly.alerting import notices
from stream_anomaly.config import Config
from stream_anomaly.console.recorder import record_scores
from stream_anomaly.parsing.arrays import unpack
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.saved import FORMAT, Stored
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import Cursor, cursor_in
from stream_anomaly.state.migrations import format_of, migrate, read_entry
from stream_anomaly_connectors.sinks.sink import MONITOR


class Recovered(NamedTuple):
    pipeline: Pipeline
    cursor: Cursor
    alerts: list[Alert]  # the outbox knows most of them, but a new sink must hear of the open incidents
    config_changed: bool
    migrated: bool


def as_saved(content: Mapping[str, Any]) -> str:
    """A journal makes sense only with the config that it was written for. Connectors hold the secrets."""
    private = ("source", "sinks", "spark", "console")
    return yaml.safe_dump({name: part for name, part in content.items() if name not in private})


def recover(config: Config, config_text: str, folder: StateFolder) -> Recovered:
    if not (state := folder.arrays):
        return Recovered(_pipeline(config), Cursor(), [], True, False)
    found, written = format_of(state), state["config"].tobytes().decode() if "config" in state else ""
    changed, has_journal = written != config_text, folder.step > folder.checkpoint_step
    needs_earlier = changed and written and (has_journal or _has_waiting_rows(migrate(state, config)))
    earlier = Config.parse(yaml.safe_load(written)) if needs_earlier else config
    pipeline, state = _pipeline(earlier), migrate(state, earlier)
    alerts, cursor = pipeline.restore(state), cursor_in(state)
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
    if earlier is not config:
        if earlier.request() != config.request():  # the rows that wait have other columns
            alerts += pipeline.flush()
        saved = {name: array for name, array in pipeline.snapshot().items() if array is not None}
        alerts += (pipeline := _pipeline(config)).restore(saved)
    pipeline.engine.skipped.counts.clear()
    pipeline.engine.skipped.examples.clear()
    return Recovered(pipeline, cursor, alerts + pipeline.announced(), changed, found < FORMAT)


def _pipeline(config: Config) -> Pipeline:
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
