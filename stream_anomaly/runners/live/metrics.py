"""The figures on /metrics, for Prometheus."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.state import outbox

STALLED_AFTER = 120  # seconds without progress, after which /healthz fails


def metric(name: str, about: str, figures: float | Mapping[str, float], label: str = "") -> Metric:
    """A counter if the name ends in _total, and else a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"stream_anomaly_{name}", about, labels=[label] if label else [])
    for key, figure in figures.items() if isinstance(figures, Mapping) else [("", figures)]:
        family.add_metric([key] if label else [], figure)
    return family


def blindness(notices: Iterable[Alert]) -> str | None:
    """Why a monitor can't judge, if one can't. Late or early rows only make for a warning."""
    return next((alert.message for alert in notices if alert.severity == "critical"), None)


def delivery_metrics(delivery: Delivery) -> Iterator[Metric]:
    workers, now = {one.sink.name: one for one in delivery.workers}, time.time()
    backlogs = dict.fromkeys(workers, outbox.Backlog(0, None, 0)) | outbox.backlogs(delivery.database)
    delivered = {name: one.delivered for name, one in workers.items()}
    yield metric("delivered_total", "Alerts delivered.", delivered, "sink")
    failures = {name: one.failures for name, one in workers.items()}
    yield metric("delivery_failures_total", "Failed tries.", failures, "sink")
    waiting = {name: one.waiting for name, one in backlogs.items()}
    yield metric("outbox_waiting", "Alerts not yet delivered.", waiting, "sink")
    ages = {name: now - (one.since or now) for name, one in backlogs.items()}
    yield metric("outbox_age_seconds", "How long the oldest of them has waited.", ages, "sink")
    refused = {name: one.refused for name, one in backlogs.items()}
    yield metric("outbox_refused", "Alerts that a sink refused.", refused, "sink")


def exposition(metrics: Callable[[], Iterable[Metric]]) -> Callable[[], bytes]:
    """The body of /metrics: these, and the process's own."""

    class Ours(Collector):
        def collect(self) -> Iterable[Metric]:
            return metrics()

    registry = CollectorRegistry()
    registry.register(Ours())
    ProcessCollector(registry=registry)
    return partial(generate_latest, registry)
