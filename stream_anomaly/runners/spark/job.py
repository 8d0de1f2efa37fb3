"""All that executors are told, which holds no secret: the monitors, and how their series are sharded."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.passthrough import with_cells
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.pipeline import COUNTED

_MOST_STATE = 1 << 30  # bytes in a shard; Spark's limit for one value is twice that


class Layout(msgspec.Struct):
    """What decides the shard that holds a series."""

    shards: int
    routes: dict[str, tuple[str, ...]]  # the keys that are hashed, by each monitor's folder


@dataclass(frozen=True)
class Job:
    config: Config
    shards: int
    trigger: int
    silence_counts: bool = False  # while no rows come, time runs on with the clock
    warns: bool = False  # executors log what they skip, as no driver of ours does
    escalates: bool = False  # a warning that grows critical is told again, for an outbox to route
    after_backlog: bool = False  # the source held rows before the first start
    full_batch: int | None = None  # messages; a micro-batch has no more, so the rest is a backlog

    @classmethod
    def of(cls, config: Config) -> "Job":
        config.require_values()
        private = {"source", "sinks", "state", "metrics", "console", "spark"}
        public = {name: part for name, part in config if name not in private}
        public["grace"] = config.grace if config.spark.skew is None else config.spark.skew
        return cls(Config.model_construct(**public), config.spark.shards, config.spark.trigger)

    @cached_property
    def monitors(self) -> dict[str, MonitorConfig]:
        """By the name of their state's folder, which is also that of the column that marks their rows."""
        return {folder_of(self.config, monitor): monitor for monitor in self.config.monitors}

    @cached_property
    def tallies(self) -> tuple[str, ...]:
        """The conditions that shards need to see for themselves. Each names its column."""
        own = dict.fromkeys(monitor.tally for monitor in self.config.monitors if monitor.tally)
        return (*own, WANTED) if self.config.where else tuple(own)

    @cached_property
    def layout(self) -> Layout:
        """A monitor is sharded by the keys of its last inhibitor, so that each series is with them all."""
        routes = {
            folder: [own, *self.config.inhibitors(own)][-1].key for folder, own in self.monitors.items()
        }
        return Layout(self.shards, routes)

    @cached_property
    def schema(self) -> pa.Schema:
        """Of the rows that are posted to shards."""
        request = self.config.request()
        fields = [
            ("time", pa.int64()),
            *((f"key:{name}", pa.string()) for name in request.keys),
            *((f"value:{name}", pa.float64()) for name in request.values),
            *((f"hash:{name}", pa.float64()) for name in request.hashed),
            *((f"keep:{name}", pa.string()) for name in request.keep),
            *((name, pa.bool_()) for name in (*self.tallies, *self.monitors, COUNTED)),
        ]
        return with_cells(pa.RecordBatch.from_pylist([], pa.schema(fields))).schema

    def conformed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Rows that waited over a change of config lack the new monitors' columns, which pass them by."""
        if WANTED not in rows.schema.names:
            rows = rows.append_column(WANTED, to_arrow(np.ones(len(rows), np.bool_)))
        known = rows.schema.names
        columns = [
            rows[own.name] if own.name in known else pa.nulls(len(rows), own.type) for own in self.schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def shard_config(self, saved: bool) -> Config:
        """A state that is to be `saved` has a limit."""
        most = _MOST_STATE // len(self.monitors)
        monitors = tuple(
            own.on_shard(folder, min(own.memory, most) if saved else own.memory)
            for folder, own in self.monitors.items()
        )
        return self.config.model_copy(update={"monitors": monitors})

    def refuse_change(self, earlier: Layout) -> None:
        if earlier.shards != self.shards:
            raise layout_error(f"spark.shards is {self.shards}, but the state was made with {earlier.shards}")
        for folder, keys in self.layout.routes.items():
            if earlier.routes.get(folder, keys) != keys:
                raise layout_error(
                    f"a change of `muted_by` moves {self.monitors[folder].name!r} to other shards"
                )

    def notes(self) -> list[str]:
        return [
            f"all series of {own.name!r} are on one shard, with the monitor that mutes them, which has no key"
            for folder, own in self.monitors.items()
            if own.key and not self.layout.routes[folder]
        ]


def layout_error(change: str) -> InputError:
    return InputError(
        f"{change}, so series would be parted from their history and open incidents; "
        "put it back, or start afresh with a new state folder and checkpoint"
    )
