"""Counts how many of a batch's rows have each thing that a monitor needs."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import to_numpy
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.eventtime.partition import FAR_AHEAD
from stream_anomaly.eventtime.tick import Tick
from stream_anomaly.parsing.cells import plain
from stream_anomaly.parsing.columns import find
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.points import Flags, Ints

_LITERAL = re.compile("'[^']*'")


class Need(NamedTuple):
    monitor: str  # empty for all of them
    role: Literal["message", "time", "where", "derive", "key", "dimension", "value", "query"]
    field: str  # for the role `message`, the source's name if there are several


READABLE, NOT_AHEAD = Need("", "message", ""), Need("", "time", "")


class Coverage(msgspec.Struct, array_like=True):
    need: Need
    rows: int  # that should meet the need
    met: int
    first: int = 0  # the times of those that do; if none does, when that is known to end
    last: int = 0
    longest_run: int = 0  # of rows that don't, between two that do
    last_run: int = 0  # after the last that does
    example: str = ""  # of what is wrong


def of_messages(count: int, rows: pa.RecordBatch | None, indices: Ints, example: str = "") -> Coverage:
    """`indices` are those of the rows' messages."""
    met = np.zeros(count, np.bool_)
    met[indices] = True
    return _coverage(READABLE, met, to_numpy(rows["time"]) if rows else indices, example)


def of_source(batch: Iterable[Coverage], source: str, met: dict[str, set[Need] | None]) -> Iterator[Coverage]:
    """One of several sources answers for its own messages, and for a field that it has had or no other has.

    `met` is kept up to date. It has what each source has had, or None for one that has yet to give a row.
    """
    for coverage in batch:
        if coverage.need == READABLE:
            met[source] = met[source] or (set() if coverage.met else None)
            yield msgspec.structs.replace(coverage, need=READABLE._replace(field=source))
            continue
        met[source] = own = (met[source] or set()) | ({coverage.need} if coverage.met else set())
        if coverage.need in own or not any(needs is None or coverage.need in needs for needs in met.values()):
            yield coverage


def of_times(tick: Tick) -> Iterator[Coverage]:
    """Rows from a fast clock are of no use until their time has come."""
    if times := [time for sample in tick.samples for time in sample.spread]:
        rows, usable = (
            sum(own.rows for own in tick.samples),
            [own for own in times if own <= tick.now + FAR_AHEAD],
        )
        met = math.ceil(rows * len(usable) / len(times))
        yield Coverage(NOT_AHEAD, rows, met, min(times), max(usable, default=0), last_run=0 if met else rows)


class Needs:
    """`fields` are the source's own that the config uses, where it is known which rows have them."""

    def __init__(self, config: Config, fields: Collection[str] = ()) -> None:
        self._config, self._fields = config, fields
        self._needs: dict[str, list[Need]] = {}
        for monitor in config.monitors:
            values = () if monitor.detector.takes_text else monitor.measured
            derived = [
                config.derive[own] for name in monitor.key + values if (own := find(name, config.derive))
            ]
            self._needs[monitor.name] = [
                *(Need(monitor.name, "where", name) for name in self._required(config.where, monitor.where)),
                *(Need(monitor.name, "derive", name) for name in self._required(*derived)),
                *(Need(monitor.name, "key", name) for name in monitor.key),
                *(Need(monitor.name, "dimension", name) for name in monitor.dimensions),
                *(Need(monitor.name, "value", name) for name in values),
            ]

    def coverage(
        self, rows: pa.RecordBatch, filled: Callable[[str], Flags] | None = None
    ) -> Iterator[Coverage]:
        """`filled` says which rows had one of the fields."""
        config, times, every_row = self._config, to_numpy(rows["time"]), np.ones(len(rows), np.bool_)
        for monitor in config.monitors:
            wanted = to_numpy(rows[WANTED]) if config.where else every_row
            if monitor.where:
                wanted = wanted & to_numpy(rows[f"filter:{config.filters.index(monitor.where)}"])
            own_times = times[wanted]
            for need in self._needs[monitor.name]:
                if filled and need.role == "where":
                    met = filled(need.field) | wanted  # a row that passes can do without the field
                    yield _coverage(need, met, times[met])
                elif len(own_times):
                    met = (
                        filled(need.field)
                        if filled and need.role == "derive"
                        else _usable(need, rows, monitor)
                    )
                    yield _coverage(need, met := met[wanted], own_times[met])

    def of_queries(self, rows: pa.RecordBatch, failures: Mapping[str, str | None]) -> Iterator[Coverage]:
        """`failures` has each query behind the rows, and the cause if it failed."""
        for monitor, needs in self._needs.items():
            for query in sorted(failures.keys() & {need.field for need in needs}):
                met = np.full(len(rows), not (cause := failures[query]))
                yield _coverage(Need(monitor, "query", query), met, to_numpy(rows["time"])[met], cause or "")

    def _required(self, *expressions: str | None) -> list[str]:
        """The fields behind these expressions, but for those that are tested for null."""
        sql = _LITERAL.sub("", " ".join(filter(None, expressions)))
        for name, definition in reversed(self._config.derive.items()):
            if _requires(sql, name):
                sql += " " + _LITERAL.sub("", definition)
        return [name for name in self._fields if _requires(sql, name)]


def _requires(sql: str, name: str) -> bool:
    word = rf"(?<![\w.]){re.escape(name)}(?![\w.(])"
    null_test = (
        rf'{word}"?\s+(is\s+(not\s+)?(null|distinct)|isnull|notnull)|(coalesce|ifnull)\s*\([^)]*{word}'
    )
    return bool(re.search(word, sql, re.IGNORECASE)) and not re.search(null_test, sql, re.IGNORECASE)


def _usable(need: Need, rows: pa.RecordBatch, monitor: MonitorConfig) -> Flags:
    if need.role != "value":
        return to_numpy(pc.binary_length(plain(rows[f"key:{need.field}"]))) > 0
    cells = rows[f"{'hash' if monitor.aggregate == 'distinct' else 'value'}:{need.field}"]
    return np.asarray(
        ~np.isnan(to_numpy(cells)) if monitor.aggregate == "count" else np.isfinite(to_numpy(cells))
    )


def _coverage(need: Need, met: Flags, times: Ints, example: str = "") -> Coverage:
    """The times are those of the rows that meet the need."""
    if not len(times):
        return Coverage(need, len(met), 0, last_run=len(met), example=example)
    found = Coverage(need, len(met), len(times), int(times.min()), int(times.max()))
    if len(times) < len(met):
        places = np.flatnonzero(met)
        found.longest_run = int(np.diff(places).max(initial=1)) - 1
        found.last_run, found.example = len(met) - 1 - int(places[-1]), example
    return found
