"""Which sinks a firing alert goes to. A resolved one follows it through the outbox."""

from collections.abc import Iterator, Sequence

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.errors import InputError, suggest
from stream_anomaly_connectors.sinks.sink import ABOUT_THE_SERVICE, Sink


def sinks_for(alert: Alert, sinks: Sequence[Sink]) -> list[Sink]:
    willing = [sink for sink in sinks if sink.takes(alert)]
    is_routed = alert.monitor not in ABOUT_THE_SERVICE and any(sink.has_route for sink in willing)
    return [sink for sink in willing if not (sink.fallback and is_routed)]


def check_route(sink: Sink, monitors: Sequence[MonitorConfig]) -> None:
    """Refuses a route that no alert could take."""
    names = [monitor.name for monitor in monitors]
    if unknown := [name for name in sink.monitors if name not in names]:
        raise InputError(f"no monitor is called {unknown[0]!r}; {suggest(unknown[0], names)}")
    watched = [own for own in monitors if sink.watches(own.name)]
    for name in sink.labels:
        if not any(own.has_labels([name]) for own in watched):
            known = [label for own in watched for label in own.key + own.dimensions]
            hint = f"; {suggest(name, known)}" if known else ""
            raise InputError(f"labels: none of this sink's monitors has the key or dimension {name!r}{hint}")
    if not any(own.has_labels(sink.labels) for own in watched):
        raise InputError(f"labels: no one monitor has all of {', '.join(sink.labels)}")


def gaps(monitors: Sequence[MonitorConfig], sinks: Sequence[Sink]) -> Iterator[str]:
    for monitor in monitors:
        if not (own := [sink for sink in sinks if sink.watches(monitor.name)]):
            yield f"no sink takes the alerts of {monitor.name}"
        elif all(sink.labels for sink in own):
            yield f"alerts of {monitor.name} with other labels reach no sink; give one `fallback: true`"
