"""What to watch and when to alert: the YAML file's shape, which the flags and `detect` fill too."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator

from stream_anomaly.calendar import Calendar
from stream_anomaly.config.monitor import AlertRules, MonitorConfig
from stream_anomaly.durations import SECOND
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.parsing.request import Request
from stream_anomaly.queries import names_behind, queries_of, with_monitors
from stream_anomaly.settings import Duration, Names, Settings
from stream_anomaly.silences import Silence, SilentTimes
from stream_anomaly.zone import check_zone

__all__ = ["AlertRules", "Config", "ConsoleConfig", "MonitorConfig", "SparkConfig"]

_LEAST_DISK = 10_000_000  # bytes


class SparkConfig(Settings):
    shards: int = Field(16, ge=1, le=10_000)
    skew: Duration | None = None  # allowed between partitions; None: the config's `grace`
    trigger: Duration = Field(5 * SECOND, ge=SECOND // 10)
    checkpoint: str | None = None  # Spark's own; None: in the state folder
    options: dict[str, str | bool] = Field(default_factory=dict, repr=False)  # the session's or the source's


class ConsoleConfig(Settings):
    token: SecretStr | None = None  # None: one is made, and kept in the state folder
    url: str | None = None  # where browsers reach it; None: the `metrics` address
    disk: ByteSize = ByteSize(2_000_000_000)  # for scores; 0 keeps none

    @field_validator("disk")
    @classmethod
    def _none_or_enough(cls, size: ByteSize) -> ByteSize:
        if size and size < _LEAST_DISK:
            raise ValueError("write at least 10MB, or 0 to keep no scores")
        return size


class Config(Settings):
    source: dict[str, Any] | list[dict[str, Any]] | None = None
    time: str | None = None
    timezone: str = "UTC"
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    derive: dict[str, str] = Field(default_factory=dict)
    where: str | None = None
    state: Path | None = None
    history: Names = ()  # files from which new monitors learn
    grace: Duration | None = None  # how long a row may be delayed; None: learnt from the stream
    checkpoint: Duration = Field(30 * SECOND, gt=0)
    replica: bool = False  # another process sends the alerts while this one is stopped
    metrics: str | None = None  # where `run` listens
    console: ConsoleConfig = Field(default_factory=ConsoleConfig)
    monitors: tuple[MonitorConfig, ...] = Field(default_factory=lambda: (MonitorConfig(),), min_length=1)
    silences: tuple[Silence, ...] = ()  # for all monitors that have their labels as keys
    calendar: Calendar = Field(default_factory=Calendar)
    sinks: tuple[dict[str, Any], ...] = ()
    spark: SparkConfig = Field(default_factory=SparkConfig)

    @property
    def sources(self) -> list[dict[str, Any]]:
        return [self.source] if isinstance(self.source, dict) else self.source or []

    @property
    def has_several_sources(self) -> bool:
        topics = [source.get("topic") for source in self.sources]
        return sum(len(own) if isinstance(own, list) else 1 for own in topics) > 1

    @property
    def queries(self) -> dict[str, str]:
        """Those of all sources, by name."""
        return {name: text for own in queries_of(self.source) for name, text in own.items()}

    def is_on_queries(self, monitor: MonitorConfig) -> bool:
        queries, names = queries_of(self.source), names_behind(monitor.measured, self.derive)
        return bool(queries and all(queries)) or any(own.keys() & names for own in queries)

    @property
    def unwatched_queries(self) -> list[str]:
        conditions = " ".join(filter(None, [self.where, *(own.where for own in self.monitors)]))
        used = [*re.findall(r"\w+", conditions), *(name for own in self.monitors for name in own.measured)]
        return [name for name in self.queries if name not in names_behind(used, self.derive)]

    def on_queries(self) -> "Config":
        """Less the sources of other types, and their monitors."""
        queried = [own for own in self.sources if own.get("type") == "prometheus"]
        if len(queried) == len(self.sources):
            return self
        if not (names := [own.name for own in self.monitors if self.is_on_queries(own)]):
            raise InputError(
                f"name files to replay, or give a monitor the value {next(iter(self.queries))!r}"
            )
        return self.only(names).model_copy(update={"source": queried})

    @property
    def filters(self) -> tuple[str, ...]:
        """The monitors' conditions, which typed rows have as the columns `filter:0`, `filter:1` and so on."""
        return tuple(dict.fromkeys(sql for own in self.monitors for sql in (own.filter, own.tally) if sql))

    def request(self) -> Request:
        """The columns that the monitors need."""
        distinct = [monitor for monitor in self.monitors if monitor.aggregate == "distinct"]
        numeric = [
            own for own in self.monitors if not own.detector.takes_text and own.aggregate != "distinct"
        ]
        values = tuple(dict.fromkeys(name for monitor in numeric for name in monitor.measured))
        counters = [monitor for monitor in numeric if monitor.aggregate == "count"]
        wheres: dict[str | None, list[str]] = {name: [] for name in values}
        for monitor in numeric:
            for name in () if monitor.aggregate == "count" else monitor.measured or (None,):
                wheres.setdefault(name, []).append(monitor.where or "")
        return Request(
            time=self.time,
            keys=tuple(
                dict.fromkeys(name for monitor in self.monitors for name in monitor.key + monitor.dimensions)
            ),
            values=values,
            counted=tuple(dict.fromkeys(name for monitor in counters for name in monitor.value)),
            hashed=tuple(dict.fromkeys(name for monitor in distinct for name in monitor.value)),
            value_filters={name: tuple(own) for name, own in wheres.items() if all(own)},
            sparse=tuple(self.queries),
            all_numbers=any(monitor.lacks_values for monitor in self.monitors),
            keep=tuple(dict.fromkeys(name for monitor in self.monitors for name in monitor.kept)),
            derive=self.derive,
            where=self.where,
            filters=self.filters,
            timezone=self.timezone,
            time_format=self.time_format,
            decimal=self.decimal,
            sheet=self.sheet,
            encoding=self.encoding,
            counts_events=all(monitor.every or monitor.alert.each for monitor in self.monitors),
        )

    def require_values(self) -> None:
        """For a stream, whose columns can't be looked over beforehand."""
        for monitor in self.monitors:
            if monitor.lacks_values:
                raise InputError(f"the monitor {monitor.name!r} needs a `value`, or `every` to count rows")

    def with_values(self, numbers: Sequence[str]) -> "Config":
        """Gives the input's numeric columns to the monitors that name no value."""
        monitors = []
        for monitor in self.monitors:
            values = tuple(name for name in numbers if name not in monitor.keep) or tuple(numbers)
            monitors.append(monitor.model_copy(update={"value": values}) if monitor.lacks_values else monitor)
        return self.model_copy(update={"monitors": tuple(monitors)})

    def only(self, names: Collection[str]) -> "Config":
        """With these monitors, and those that mute them."""
        muting = [other.name for own in self.monitors if own.name in names for other in self.inhibitors(own)]
        monitors = tuple(own for own in self.monitors if own.name in names or own.name in muting)
        return self.model_copy(update={"monitors": monitors})

    def inhibitors(self, monitor: MonitorConfig) -> list[MonitorConfig]:
        """The monitor that mutes this one, the one that mutes that, and so on."""
        named = {other.name: other for other in self.monitors}
        chain = [monitor]
        while (name := chain[-1].alert.muted_by) is not None:
            if name not in named:
                raise ValueError(f"muted_by names no monitor: {name!r}; {suggest(name, named)}")
            if any(link.name == name for link in chain):
                raise ValueError(f"the monitor {name!r} is muted by itself")
            if named[name].alert.each or not chain[-1].has_keys(named[name].key):
                raise ValueError(
                    f"to mute {chain[-1].name!r}, {name!r} must have no other keys than it, and no `each`"
                )
            chain.append(named[name])
        return chain[1:]

    @classmethod
    def _gathered(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return with_monitors(given)

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_a_list(cls, given: Any) -> Any:
        if given is None or all(isinstance(one, dict) for one in (given if type(given) is list else [given])):
            return given
        raise ValueError("write one source, like {type: file, path: rows.csv}, or a list of them")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return check_zone(name)
        except (KeyError, ValueError, OSError):
            places = sorted(zone for zone in available_timezones() if "/" in zone)
            near = len(name) > 5 and suggest(name, places)  # an abbreviation's nearest may be hours off
            raise ValueError(
                f"unknown time zone {name!r}; {near or 'name a place, such as Europe/Berlin'}"
            ) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(source.get("type") == "file" and "encoding" in source for source in self.sources):
            raise ValueError("`encoding` goes at the top of the config, not under `source`")
        names = [monitor.name for monitor in self.monitors]
        for monitor in self.monitors:
            if names.count(monitor.name) > 1:
                raise ValueError(f"two monitors are called {monitor.name!r}; give each a name of its own")
            self.inhibitors(monitor)
            for times in (SilentTimes(own, self.timezone) for own in self.silences + monitor.silences):
                if times.end <= times.start:
                    raise ValueError(f"a silence of {monitor.name!r} must end after it starts")
        if self.queries and all(queries_of(self.source)):
            known = [*self.queries, *self.derive]
            values = (
                name for own in self.monitors if own.agg not in ("count", "distinct") for name in own.measured
            )
            if unknown := [name for name in values if name not in known]:
                raise ValueError(
                    f"a monitor's value {unknown[0]!r} is no query; {suggest(unknown[0], known)}"
                )
        for labels in (silence.labels.keys() for silence in self.silences):
            if not any(monitor.has_keys(labels) for monitor in self.monitors):
                raise ValueError(f"no monitor has all of a silence's labels as keys: {', '.join(labels)}")
        return self
