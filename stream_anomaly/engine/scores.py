"""Every point with its verdict, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import FIGURES
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Flags, Verdicts

_OURS = {"time", "monitor", "metric", *FIGURES, "anomaly"}


class Scored(NamedTuple):
    points: Arrivals
    verdicts: Verdicts
    anomaly: Flags


def heading(key: str) -> str:
    """A key called `metric`, say, must not hide the column of that name."""
    return f"{key}_" if key in _OURS else key


def score_schema(config: Config, zone: str = "UTC") -> pa.Schema:
    texts = [*map(heading, config.request().keys), "metric"]
    return pa.schema(
        [("time", pa.timestamp("ns", zone))]
        + [(name, pa.string()) for name in texts]
        + [(name, pa.float64()) for name in FIGURES]
        + [("anomaly", pa.bool_())]
        + [("monitor", pa.string())] * (len(config.monitors) > 1)
    )


def score_table(
    schema: pa.Schema, monitor: MonitorConfig, series: Series, parts: Sequence[Scored]
) -> pa.Table:
    """In the order of the rows, or of the buckets. A multivariate point has a row for each of its metrics."""
    number, time, row, anomaly, score, *cells = map(np.concatenate, zip(*map(_columns, parts), strict=True))
    order = np.lexsort((number, time) if monitor.every else (row, time))
    point = order.repeat(series.columns)
    keys, key_of = np.unique(number // series.per_key, return_inverse=True)
    key_of = key_of[point]
    metric_of = number[point] % series.per_key + np.tile(np.arange(series.columns), len(order))

    table = {
        "time": time[point],
        "metric": pa.array(series.metrics).take(metric_of),
        "anomaly": anomaly[point],
    }
    for place, name in enumerate(monitor.key):
        table[heading(name)] = pa.array([series.keys[key][place] for key in keys.tolist()]).take(key_of)
    for name, figures in zip(FIGURES, [*(cell[order].ravel() for cell in cells), score[point]], strict=True):
        table[name] = pa.array(figures, from_pandas=True)  # NaN becomes an empty cell
    for name in set(schema.names) - set(table):
        table[name] = pa.repeat(
            pa.scalar(monitor.name if name == "monitor" else None, pa.string()), len(point)
        )
    return pa.table(table, schema)


def _columns(part: Scored) -> tuple[np.ndarray, ...]:
    points, verdicts, anomaly = part
    cells = (points.values, verdicts.expected, verdicts.lower, verdicts.upper)
    return (points.series, points.time, points.row, anomaly, verdicts.score, *cells)
