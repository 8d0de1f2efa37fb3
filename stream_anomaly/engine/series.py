"""A monitor's series: which rows belong to each, and what each is called."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import LABELS, labels_as_key, labels_in_key
from stream_anomaly.arrays import present, to_arrow, to_numpy
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.keys import REFUSED, KeyIndex
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Floats, Ints, any_finite


class Series:
    """A key has a series for each metric, numbered side by side, or one for all if it is multivariate."""

    def __init__(self, monitor: MonitorConfig, config: Config) -> None:
        self._monitor = monitor
        self._filter, tally = (
            sql and f"filter:{config.filters.index(sql)}" for sql in (monitor.filter, monitor.tally)
        )
        self._tallies = [name for name in (tally, monitor.tallies(config.where) and WANTED) if name]
        self.metrics = monitor.value or ("count",)
        self.columns = len(self.metrics) if monitor.detector.multivariate else 1
        self.per_key = len(self.metrics) // self.columns
        self.keys = KeyIndex()

    def labels(self, series: int) -> dict[str, str]:
        labels = dict(zip(self._monitor.key, self.keys[series // self.per_key], strict=True))
        return labels_in_key(labels.pop(LABELS)) | labels if LABELS in labels else labels

    def metric(self, series: int, column: int = 0) -> str:
        return self.metrics[series % self.per_key + column]

    def number(self, labels: dict[str, str], metric: str) -> int | None:
        own = {name: text for name, text in labels.items() if name not in self._monitor.key}
        labels = {LABELS: labels_as_key(own)} | labels
        key = self.keys.find(tuple(labels.get(name, "") for name in self._monitor.key))
        if key is None or metric not in self.metrics:
            return None
        return key * self.per_key + self.metrics.index(metric) % self.per_key

    def name(self, series: int) -> str:
        metric = [self.metric(series)] if self.columns == 1 else []
        return (
            ", ".join([*metric, *(f"{name}={text}" for name, text in self.labels(series).items())])
            or self._monitor.name
        )

    def own_rows(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints]:
        """Those that the monitor sees, without the filters, and their places."""
        row = np.arange(len(rows))
        if filters := _filters(tuple(rows.schema.names)):
            if own := [
                (present if name in self._tallies else to_numpy)(rows[name])
                for name in filters
                if name in (self._filter, WANTED)
            ]:
                row = np.flatnonzero(np.all(own, axis=0))
            rows = rows.drop_columns(filters)
        return rows if len(row) == len(rows) else rows.take(to_arrow(row)), row

    def points(self, rows: pa.RecordBatch, most_series: int, skipped: Skipped) -> Arrivals:
        """The rows' values, in order, less empty ones and those that the monitor's `where` leaves out."""
        adds = np.all([to_numpy(rows[name]) for name in self._tallies], axis=0) if self._tallies else None
        monitor, (rows, row) = self._monitor, self.own_rows(rows)
        columns = [rows[f"key:{name}"] for name in monitor.key]
        keys = self.keys.numbers(columns, len(rows), most_keys := max(most_series // self.per_key, 1))
        values = [self._values(rows, name) for name in monitor.value] or [np.ones(len(rows))]
        if adds is not None:
            values = [np.where(adds[row], own, np.nan) for own in values]
        points = Arrivals(keys, to_numpy(rows["time"]).copy(), row, _side_by_side(values))
        if monitor.aggregate == "ratio":  # an empty cell adds nothing to its side
            points.values[np.isnan(points.values)] = 0
            points.weights = np.nan_to_num(self._values(rows, monitor.per)) if monitor.per else points.weight
        if len(self.keys) >= most_keys and (refused := keys == REFUSED).any():
            key = ", ".join(str(column[int(refused.argmax())]) for column in columns)
            example = (
                f"{key} in {monitor.name}; raise its `memory` to watch more than {len(self.keys):,} keys"
            )
            skipped.add("too many series", int(refused.sum()), example)
            points = points.take(~refused)
        if self.per_key > 1:
            series = (points.series[:, None] * self.per_key + np.arange(self.per_key)).ravel()
            time, row = points.time.repeat(self.per_key), points.row.repeat(self.per_key)
            weights = None if points.weights is None else points.weights.repeat(self.per_key)
            points = Arrivals(series, time, row, points.values.reshape(-1, 1), weights)
        keeps_empty = monitor.detector.takes_text or self._tallies
        return points if keeps_empty else points.where(any_finite(points.values))

    def _values(self, rows: pa.RecordBatch, name: str) -> Floats:
        if self._monitor.aggregate == "distinct":
            return to_numpy(rows[f"hash:{name}"], np.nan)
        if not self._monitor.detector.takes_text:
            values = to_numpy(rows[f"value:{name}"])
            if np.count_nonzero(no_number := np.isinf(values)):  # a filled cell, which only a count takes
                return np.where(no_number, 1.0 if self._monitor.aggregate == "count" else np.nan, values)
            return values
        cells = rows[f"keep:{name}"].to_pylist()
        return np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], np.float64)

    def unconfirmed(self) -> Ints:
        """The series of the keys that are new, or have lost a series, and so may have none in use."""
        keys = np.fromiter(self.keys.unconfirmed, np.int64)
        return (keys[:, None] * self.per_key + np.arange(self.per_key)).ravel()

    def release_all_but(self, judged: Ints, waiting: Ints) -> None:
        """Frees the numbers of the unconfirmed keys that have none of these series."""
        self.keys.unconfirmed.difference_update((judged // self.per_key).tolist())
        for number in self.keys.unconfirmed.difference(np.unique(waiting // self.per_key).tolist()):
            self.keys.release(number)


@lru_cache(64)
def _filters(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith("filter:") or name == WANTED]


def _side_by_side(columns: list[Floats]) -> Floats:
    return columns[0][:, None].copy() if len(columns) == 1 else np.column_stack(columns)
