"""The history of a config's Prometheus source, for a replay."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from stream_anomaly.config import Config
from stream_anomaly.durations import SECOND
from stream_anomaly.eventtime.gaps import Span
from stream_anomaly.queries import names_behind
from stream_anomaly.runners import wiring
from stream_anomaly.runners.files import Input
from stream_anomaly_connectors.sources.prometheus import Prometheus
from stream_anomaly_connectors.sources.prometheus.history import History


@contextmanager
def open_queries(config: Config, notes: list[str]) -> Iterator[Input]:
    """Adds to the notes which steps were left out."""
    source = wiring.make_source(config, "`replay`")
    assert isinstance(source, Prometheus)
    request = replace(config.request(), time=source.time, time_format=None)
    with closing(source.past()) as history, Input({history: Path()}, request, ExitStack()) as rows:
        rows.blind_spans = partial(_blind_spans, config, history)
        yield rows
    notes += history.losses


def _blind_spans(config: Config, history: History) -> dict[str, list[Span]]:
    unread, spans = history.unread(), {}
    for monitor in config.monitors:
        queries = names_behind(monitor.measured, config.derive) & config.queries.keys() or config.queries
        spans[monitor.name] = [(start * SECOND, end * SECOND) for own, start, end in unread if own in queries]
    return spans
