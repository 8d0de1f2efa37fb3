"""The history of a config's Prometheus source, for a replay."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from stream_anomaly.config import Config
from stream_anomaly.runners import wiring
from stream_anomaly.runners.files import Input
from stream_anomaly_connectors.sources.prometheus import Prometheus


@contextmanager
def open_queries(config: Config, notes: list[str]) -> Iterator[Input]:
    """Adds to the notes which steps were left out."""
    source = wiring.make_source(config, "`replay`")
    assert isinstance(source, Prometheus)
    request = replace(config.request(), time=source.time, time_format=None)
    with closing(source.past()) as history, Input({history: Path()}, request, ExitStack()) as rows:
        yield rows
    notes += history.losses
