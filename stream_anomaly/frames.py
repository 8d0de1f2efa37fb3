"""Replay for Python: a table in, DataFrames out."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config, overlay, read_config
from stream_anomaly.engine.scores import score_schema
from stream_anomaly.runners.files import Input, open_table
from stream_anomaly.runners.replay import OnScores, replay

_FIGURES = ("value", "expected", "lower", "upper", "score")


@dataclass(frozen=True)
class Result:
    scores: pd.DataFrame
    alerts: pd.DataFrame
    notes: list[str]
    """What was skipped, and which series were too short to judge."""


def detect(
    table: Any, *, config: str | PathLike[str] | Mapping[str, Any] | None = None, **options: Any
) -> Result:
    """Replays a DataFrame, a Series with a DatetimeIndex, or an Arrow table.

    The options are a config's keys (`time`, `timezone`, `derive`, ...) and a monitor's (`value`, `key`,
    `every`, `agg`, `detector`, `alert`, ...). They override `config`, a YAML file or its content.
    """
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    content = {} if config is None else config if isinstance(config, Mapping) else read_config(Path(config))
    settings = Config.parse({"timezone": _zone_of(table), **overlay(content, options)})
    with open_table(table, settings.request()) as source:
        result = replay_to_frames(source, settings)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


def replay_to_frames(source: Input, config: Config) -> Result:
    tables: list[pa.Table] = []

    @contextmanager
    def collect() -> Iterator[OnScores]:
        tables[:] = [score_schema(config).empty_table()]
        yield tables.append

    replayed = replay(source, config, collect)
    scores = pa.concat_tables(tables).to_pandas()
    scores["time"] = scores["time"].dt.tz_convert(config.timezone)
    return Result(scores, _alert_frame(replayed.alerts, config.timezone), replayed.notes)


def _alert_frame(alerts: list[Alert], zone: str) -> pd.DataFrame:
    frame = pd.DataFrame(map(msgspec.structs.astuple, alerts), columns=list(Alert.__struct_fields__))
    for name in ("time", "started"):
        frame[name] = (
            pd.to_datetime(frame[name], utc=True, format="ISO8601").dt.as_unit("ns").dt.tz_convert(zone)
        )
    return frame.astype(dict.fromkeys(_FIGURES, float))


def _zone_of(table: Any) -> str:
    """The named zone of a DataFrame's times, so that seasons and results follow the caller's clock."""
    kinds = [table.index.dtype, *table.dtypes] if isinstance(table, pd.DataFrame) else []
    zones = (getattr(kind, "tz", None) for kind in kinds)
    return next(
        (name for zone in zones if (name := getattr(zone, "key", getattr(zone, "zone", None)))), "UTC"
    )
