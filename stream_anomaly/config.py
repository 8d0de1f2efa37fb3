"""What to watch and when to alert: the YAML file's shape, which the flags and `detect` fill too."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, ByteSize, Field, InstanceOf, SecretStr, field_validator, model_validator

from stream_anomaly.alert import LABELS
from stream_anomaly.calendar import Calendar
from stream_anomaly.durations import SECOND
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.online import DEFAULT, AnyDetector, Detector, make_detector
from stream_anomaly.parsing.request import Request
from stream_anomaly.queries import names_behind, queries_of, with_monitors
from stream_anomaly.settings import Duration, Names, Settings
from stream_anomaly.silences import Silence, SilentTimes
from stream_anomaly.zone import check_zone

AGGREGATES = ("count", "sum", "mean", "min", "max", "median", "gini", "ratio", "distinct")
_MOST_DIMENSIONS = 8
_LEAST_DISK = 10_000_000  # bytes
_USUALLY_PUBLISHED, _MOST_PUBLISHED = 500, 10_000  # series of one monitor
_NEVER = 2**62  # nanoseconds; over a century
_NAMES_SOURCES = re.compile(r"""(_topic|_source|and|or|not|in|like|'[^']*'|[^\w'])+""", re.IGNORECASE)
_PERCENTILE = re.compile(r"p\d\d?(\.\d+)?")


class AlertRules(Settings):
    direction: Literal["both", "up", "down"] = "both"
    min_deviation: float = Field(0, ge=0)
    min_relative_deviation: float = Field(0, ge=0)
    fire_after: int = Field(1, ge=1, le=1_000_000)
    resolve_after: int = Field(5, ge=1, le=1_000_000)
    no_data: Duration | None = None  # None: from the series' own step and gaps; 0: never
    new_normal_after: Duration | None = Field(None, gt=0)  # None leaves it to the detector
    muted_by: str | None = None
    each: bool = False
    above: float | None = None
    below: float | None = None

    @field_validator("no_data", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return {True: None, False: "0s"}[given] if isinstance(given, bool) else given

    @field_validator("new_normal_after", mode="wrap")
    @classmethod
    def _or_never(cls, given: Any, as_duration: Callable[[Any], int | None]) -> int | None:
        return _NEVER if given == "never" else as_duration(given)


class MonitorConfig(Settings):
    name: str = Field("main", min_length=1)
    key: Names = ()
    dimensions: Names = ()
    value: Names = ()
    every: Duration | None = None
    agg: str | None = None
    per: str | None = None  # a ratio's denominator; None: the number of rows
    counter: bool = False
    where: str | None = None
    keep: Names = ()
    detector: Annotated[InstanceOf[AnyDetector], BeforeValidator(make_detector)] = Field(
        default_factory=DEFAULT
    )
    alert: AlertRules = Field(default_factory=AlertRules)
    silences: tuple[Silence, ...] = ()
    annotations: dict[str, str] = Field(default_factory=dict)
    expire: Duration | None = Field(None, gt=0)
    memory: ByteSize = Field(ByteSize(8 << 30), gt=0)
    publish: int = Field(0, ge=0, le=_MOST_PUBLISHED)  # the most series whose figures go on /metrics
    _shard_filter: str | None = None

    def tallies(self, where: str | None) -> bool:
        """Whether this is a total without keys, to which the rows that fail `where` show that it is 0.

        So a first-ever burst of errors has a history to stand out from. But one source's rows say nothing of
        another's total.
        """
        is_one_total = self.aggregate in ("count", "sum") and not self.key and not self.alert.no_data
        return bool(where and is_one_total and not _NAMES_SOURCES.fullmatch(where))

    @property
    def tally(self) -> str | None:
        """The monitor's own `where`, if it `tallies` it."""
        return self.where if self.tallies(self.where) else None

    @property
    def filter(self) -> str | None:
        """The condition without which this monitor never sees a row."""
        return self._shard_filter or (None if self.tally else self.where)

    def has_keys(self, names: Iterable[str]) -> bool:
        return LABELS in self.key or set(names) <= set(self.key)

    def has_labels(self, names: Iterable[str]) -> bool:
        """Whether they can be among those of its alerts, or of their causes."""
        return self.has_keys(set(names) - set(self.dimensions))

    def on_shard(self, column: str, memory: int) -> Self:
        """For a part of the series, whose rows have been filtered already and are marked in this column."""
        own = self.model_copy(update={"memory": memory})
        own._shard_filter = column
        return own

    @property
    def aggregate(self) -> str | None:
        """None where rows are points already."""
        if self.counter:
            return "increase" if self.every else None
        usual = "ratio" if self.per else "mean" if self.value else "count"
        return (self.every and (self.agg or usual)) or None

    @property
    def measured(self) -> tuple[str, ...]:
        """The values, and a ratio's denominator."""
        return (*self.value, self.per) if self.per else self.value

    @property
    def kept(self) -> tuple[str, ...]:
        """The columns that travel cell by cell, as text or numbers, and come out in an alert's `row`."""
        return tuple(dict.fromkeys((*self.keep, *self.value))) if self.detector.takes_text else self.keep

    @property
    def lacks_values(self) -> bool:
        return not self.value and self.aggregate != "count"

    @classmethod
    def _gathered(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        for name in AnyDetector.knobs & given.keys():
            raise ValueError(
                f"{name} is a parameter of the detector: write `detector: {{type: ..., {name}: ...}}`"
            )
        return given

    @field_validator("publish", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return _USUALLY_PUBLISHED * given if isinstance(given, bool) else given

    @field_validator("key", "dimensions", "value", "keep")
    @classmethod
    def _once_each(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.agg and self.agg not in AGGREGATES and not _PERCENTILE.fullmatch(self.agg):
            raise ValueError(f"unknown agg {self.agg!r}; {suggest(self.agg, [*AGGREGATES, 'p95'])}")
        if self.agg and self.every is None:
            raise ValueError(f"agg {self.agg} needs `every`, the length of a bucket, such as 5m")
        if self.per and self.agg not in (None, "ratio"):
            raise ValueError(f"`per` is the denominator of agg ratio, so it can't go with agg {self.agg}")
        if self.per and self.aggregate != "ratio":
            raise ValueError("`per` is the denominator of agg ratio, and needs `every`, such as 5m")
        if self.aggregate in ("ratio", "distinct") and not self.value:
            raise ValueError(f"agg {self.aggregate} needs `value`, the column that it is of")
        if (
            self.alert.above is not None
            and self.alert.below is not None
            and self.alert.above < self.alert.below
        ):
            raise ValueError("`above` is less than `below`, so every value would fire")
        if self.counter and self.agg not in (None, "sum"):
            raise ValueError(f"a counter's bucket holds its increase, so leave out agg {self.agg}")
        if self.counter and self.detector.takes_text:
            raise ValueError("this method judges rows as they are, so it can't go with `counter`")
        if self.every is not None and self.every < SECOND:
            raise ValueError("`every` must be at least 1s")
        if self.every and self.keep:
            raise ValueError(
                "`keep` names columns of one row, so it can't go with `every`, which merges rows"
            )
        if self.detector.takes_text and (self.every or not self.value):
            raise ValueError(
                "this method judges rows: name its columns, text too, as values; leave out `every`"
            )
        if self.alert.new_normal_after and self.detector.new_level_phrase < 0:
            raise ValueError(
                f"`new_normal_after` needs the detector auto; {self.detector.name} can't hold its baseline"
            )
        if self.every and self.expire and self.expire < 2 * self.every:
            raise ValueError("`expire` must be at least twice `every`")
        if self.dimensions:
            self._check_dimensions()
        if unknown := [name for own in self.silences for name in own.labels if not self.has_keys([name])]:
            raise ValueError(f"a silence names the label {unknown[0]!r}, which is no key of this monitor")
        return self

    def _check_dimensions(self) -> None:
        if not self.every:
            raise ValueError("`dimensions` need `every`, the length of a bucket, such as 5m")
        if self.counter or self.alert.each:
            raise ValueError("`dimensions` can't go with `counter` or `each`; use `key` instead")
        if self.detector.multivariate or not isinstance(self.detector, Detector):
            raise ValueError("`dimensions` need a detector of single values as they arrive, such as auto")
        if both := [name for name in self.dimensions if name in self.key]:
            raise ValueError(f"{both[0]!r} is both a key and a dimension; keep one of the two")
        if len(self.dimensions) > _MOST_DIMENSIONS:
            raise ValueError(f"a monitor takes at most {_MOST_DIMENSIONS} dimensions")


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
