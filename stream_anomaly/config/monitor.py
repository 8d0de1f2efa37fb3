"""One monitor: its series, its buckets, its detector and its alert rules."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, InstanceOf, field_validator, model_validator

from stream_anomaly.alert import LABELS
from stream_anomaly.durations import SECOND
from stream_anomaly.errors import suggest
from stream_anomaly.online import DEFAULT, AnyDetector, Detector, make_detector
from stream_anomaly.settings import Duration, Names, Settings
from stream_anomaly.silences import Silence

AGGREGATES = ("count", "sum", "mean", "min", "max", "median", "gini", "ratio", "distinct")
_MOST_DIMENSIONS = 8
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
