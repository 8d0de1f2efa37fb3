"""How the service stands: its source, monitors and sinks, as the console's first page tells it."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.state import outbox
from stream_anomaly.state.action import Action
from stream_anomaly.state.scores.points import KEPT_FOR
from stream_anomaly.state.scores.store import ScoreStore
from stream_anomaly.ui.chart import zone_rules
from stream_anomaly.zone import as_text
from stream_anomaly_connectors.sinks.sink import MONITOR, SOURCE


class Standing(NamedTuple):
    """What a runner tells the console. Any thread may ask for it."""

    config: Config
    source: str
    delivery: Delivery
    trouble: str | None  # why /healthz fails
    unreadable: Mapping[str, str]  # by monitor: why no rows can reach it
    watermark: int | None
    series: Mapping[str, int]  # by monitor, like the next
    learning: Mapping[str, int]
    rereading: Collection[str] = ()  # the monitors that are learning from what the source holds
    scores: ScoreStore | None = None
    quieting: Callable[[str], Action | None] | None = None  # for an incident; None where there are no actions


def overview(standing: Standing, firing: Sequence[Alert]) -> dict[str, Any]:
    """`firing` has the latest alert of each open incident."""
    config, scores, now = standing.config, standing.scores, time.time_ns()
    incidents, reached = Counter(alert.monitor for alert in firing), standing.watermark or now
    notices = [alert for alert in firing if alert.monitor in (MONITOR, SOURCE)]
    quieting = standing.quieting or (lambda _: None)
    return {
        "source": standing.source,
        "trouble": standing.trouble,
        "now": as_text(now),
        "watermark": standing.watermark and as_text(standing.watermark),
        "open": len(firing),
        "unhandled": sum(not quieting(alert.incident) for alert in firing),
        "monitors": [
            _monitor(own, standing, notices) | {"incidents": incidents[own.name]} for own in config.monitors
        ],
        "sinks": _sinks(standing.delivery),
        "scores": scores and _scores(scores),
        "actions": standing.quieting is not None,
        "timezone": config.timezone,
        "zone": zone_rules(config.timezone, np.array([min(reached, now) - 2 * KEPT_FOR, now + KEPT_FOR])),
    }


def _monitor(monitor: MonitorConfig, standing: Standing, notices: Sequence[Alert]) -> dict[str, Any]:
    name = monitor.name
    series, learning = standing.series.get(name, 0), standing.learning.get(name, 0)
    own = [alert for alert in notices if f", {name}, " in f", {alert.labels.get('monitor', name)}, "]
    blinding = [alert.message for alert in own if alert.severity == "critical" and alert.monitor == MONITOR]
    state, why = "judging", next((alert.message for alert in own if alert.monitor == MONITOR), None)
    if cause := standing.unreadable.get(name) or next(iter(blinding), None):
        state, why = "blind", cause
    elif name in standing.rereading:
        state, why = "learning", "it is reading its past"
    elif learning == series:
        state = "learning"
        why = why or ("no series has enough history yet" if series else "it has had no points yet")
    labels = [*monitor.key, *monitor.dimensions]
    return {
        "name": name,
        "state": state,
        "why": why,
        "series": series,
        "learning": learning,
        "labels": labels,
    }


def _sinks(delivery: Delivery) -> list[dict[str, Any]]:
    backlogs, sinks = outbox.backlogs(delivery.database), []
    for worker in delivery.workers:
        waiting, _, refused = backlogs.get(name := worker.sink.name, outbox.Backlog(0, None, 0))
        failure = worker.failure and str(worker.failure)
        sinks.append({"name": name, "waiting": waiting, "refused": refused, "failure": failure})
    return sinks


def _scores(store: ScoreStore) -> dict[str, Any]:
    return {"bytes": store.size, "budget": store.budget, "trouble": store.trouble}
