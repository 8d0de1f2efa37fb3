"""An alert of each shape that monitors and the service can raise, for sinks to try at the start."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stream_anomaly.alert import Alert, Cause
from stream_anomaly.alerting import notices
from stream_anomaly.config import MonitorConfig
from stream_anomaly_connectors.sinks.sink import MONITOR, SINK, SOURCE

_TEXT = 'a "sample"'


def samples(monitors: Sequence[MonitorConfig]) -> list[Alert]:
    firing = [alert for monitor in monitors for alert in _of_monitor(monitor)]
    for name, labels in {SOURCE: [], SINK: ["sink"], MONITOR: ["monitor", "partition"]}.items():
        firing.append(notices.firing(name, "no_data", "critical", _TEXT, labels=dict.fromkeys(labels, _TEXT)))
    return [*firing, *(notices.resolved(alert, _TEXT) for alert in firing)]


def _of_monitor(monitor: MonitorConfig) -> Iterator[Alert]:
    summary = notices.firing(monitor.name, "anomaly", "critical", _TEXT)
    summary = replace(summary, annotations=monitor.annotations or None, url=_TEXT)
    bare = replace(summary, labels=dict.fromkeys(monitor.key, _TEXT))
    cause = Cause(labels=dict.fromkeys(monitor.dimensions, _TEXT), share=0.9, value=12.5, expected=840.0)
    anomaly = replace(
        bare,
        **{"value": 12.5, "expected": 840.0, "lower": 690.0, "upper": 1010.0, "score": 14.2},
        direction="down",
        contributions=dict.fromkeys(monitor.value, 0.5) if monitor.detector.multivariate else None,
        row=dict.fromkeys((*monitor.kept, *monitor.value), 1.5) if monitor.kept else None,
        causes=[cause] if monitor.dimensions else None,
    )
    yield from (anomaly, replace(anomaly, severity="warning", direction="up", causes=None))
    yield from (replace(bare, kind="no_data"), summary)
