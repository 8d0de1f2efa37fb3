"""Replay for Python: a table in, DataFrames out."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.alert import FIGURES, TIMES, Alert
from stream_anomaly.config import Config
from stream_anomaly.config_file import overlay, read_config
from stream_anomaly.engine.scores import score_schema
from stream_anomaly.parsing.tables import as_table
from stream_anomaly.parsing.wall_clock import wall_clock
from stream_anomaly.runners.files import Input, open_files, open_table
from stream_anomaly.runners.replay import OnScores, replay
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.report import notebook
from stream_anomaly.ui.report.incidents import incidents_of

ConfigSource = str | PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class Result:
    scores: pd.DataFrame
    alerts: pd.DataFrame
    notes: list[str]
    """What was skipped, and which series were too short to judge."""
    _incidents: list[Incident]
    _zoned: pd.DataFrame  # the scores, with a zone even where the caller's times had none

    def plot(self, top: int = 6, **labels: Any) -> Any:
        """A plotly figure of the `top` worst series; `labels`, such as `page="home"`, choose among them."""
        return notebook.plot(self._zoned, self._incidents, top, labels)

    def __repr__(self) -> str:
        return f"Result({notebook.headline(self._zoned, self._incidents)})"

    def _repr_html_(self) -> str:
        return notebook.as_html(self._zoned, self._incidents, self.notes)


def detect(table: Any, *, config: ConfigSource = None, **options: Any) -> Result:
    """Replays a DataFrame, a Series with a DatetimeIndex, an Arrow table, a list of dicts or a file.

    The options are a config's keys (`time`, `timezone`, `derive`, ...) and a monitor's (`value`, `key`,
    `every`, `agg`, `detector`, `alert`, ...). They override `config`, a YAML file or its content.
    """
    if isinstance(table, str | PathLike):
        settings = configure(config, options)
        with open_files([Path(table)], settings.request()) as source:
            result = replay_to_frames(source, settings)
    else:
        result = _detect_in_table(as_table(table), config, options)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


def _detect_in_table(table: pa.Table, config: ConfigSource, options: Mapping[str, Any]) -> Result:
    zone = zone_of(table, options.get("time"))
    settings = configure(config, options, timezone=_named(zone))
    with open_table(table, settings.request()) as source:
        result = replay_to_frames(source, settings, zone if settings.timezone == _named(zone) else None)
    kinds = [own.type for own in table.schema if own.name == source.time]
    if kinds and pa.types.is_timestamp(kinds[0]) and not kinds[0].tz:
        scores, alerts = (_without_zone(own, settings.timezone) for own in (result.scores, result.alerts))
        return replace(result, scores=scores, alerts=alerts)
    return result


def configure(config: ConfigSource, options: Mapping[str, Any], **defaults: Any) -> Config:
    content = {} if config is None else config if isinstance(config, Mapping) else read_config(Path(config))
    return Config.parse(defaults | overlay(content, options))


def replay_to_frames(source: Input, config: Config, zone: str | None = None) -> Result:
    """The results' times are in `zone`, or else in the config's."""
    zone = zone or config.timezone
    tables: list[pa.Table] = []

    @contextmanager
    def collect() -> Iterator[OnScores]:
        tables.clear()
        yield tables.append

    replayed = replay(source, config, collect)
    scores = pa.concat_tables(tables or [score_schema(config).empty_table()]).to_pandas()
    scores["time"] = scores["time"].dt.tz_convert(zone)
    incidents = incidents_of(replayed)
    return Result(scores, _alert_frame(replayed.alerts, zone), replayed.notes, incidents, scores)


def _alert_frame(alerts: list[Alert], zone: str) -> pd.DataFrame:
    def column(name: str) -> Any:
        cells = list(map(attrgetter(name), alerts))
        if name in TIMES:
            return pd.to_datetime(cells, utc=True, format="ISO8601").as_unit("ns").tz_convert(zone)
        return np.array(cells, float) if name in FIGURES else cells or np.empty(0, object)

    return pd.DataFrame({name: column(name) for name in Alert.__struct_fields__})


def _without_zone(frame: pd.DataFrame, zone: str) -> pd.DataFrame:
    times = [name for name in TIMES if name in frame and frame[name].dtype.kind == "M"]
    return frame.assign(**{name: wall_clock(pa.array(frame[name]), zone).to_pandas().array for name in times})


def zone_of(table: pa.Table, time: str | None) -> str:
    """The zone of the table's times, so that seasons and results follow the caller's clock."""
    fields = [field for field in table.schema if field.name == time] or table.schema
    return next((field.type.tz for field in fields if getattr(field.type, "tz", None)), "UTC")


def _named(zone: str) -> str:
    """For a fixed offset, such as +05:30, the name of a zone that keeps it all year."""
    if zone[0] not in "+-":
        return zone
    if zone.endswith(":00"):
        return f"Etc/GMT{-int(zone[:3]):+}"
    seasons = [pd.Timestamp(2026, month, 1, tz=zone) for month in (1, 7)]
    for name in sorted(available_timezones()):
        if all(time.tz_convert(name).utcoffset() == time.utcoffset() for time in seasons):
            return name
    return "UTC"
