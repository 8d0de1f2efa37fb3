"""Every point with its verdict, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import FIGURES
from stream_anomaly.arrays import to_arrow
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals, order_by
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Flags, Ints, Verdicts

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
    columns = zip(*map(_columns, parts), strict=True)
    time, row, anomaly, score, *cells = (own[0] if len(own) == 1 else np.concatenate(own) for own in columns)
    numbers = np.concatenate([part.points.runs[0] for part in parts])
    run = np.arange(len(numbers)).repeat(np.concatenate([np.diff(part.points.runs[1]) for part in parts]))
    order = _order(numbers[run] if monitor.every else row, time)
    point = order if series.columns == 1 else order.repeat(series.columns)
    run = run.take(point)
    metric = (numbers % series.per_key).take(run) + np.tile(np.arange(series.columns), len(order))

    table = {
        "time": time.take(point),
        "metric": _texts(series.metrics, metric),
        "anomaly": anomaly.take(point),
    }
    keys = [series.keys[key] for key in (numbers // series.per_key).tolist()]
    for place, name in enumerate(monitor.key):
        table[heading(name)] = _texts([key[place] for key in keys], run)
    for name, figures in zip(
        FIGURES, [*(cell.take(order, 0).ravel() for cell in cells), score.take(point)], strict=True
    ):
        table[name] = to_arrow(figures, figures == figures)  # NaN becomes an empty cell
    for name in set(schema.names) - set(table):
        table[name] = pa.repeat(
            pa.scalar(monitor.name if name == "monitor" else None, pa.string()), len(point)
        )
    return pa.table(table, schema)


def _columns(part: Scored) -> tuple[np.ndarray, ...]:
    points, verdicts, anomaly = part
    cells = (points.values, verdicts.expected, verdicts.lower, verdicts.upper)
    return (points.time, points.row, anomaly, verdicts.score, *cells)


def _order(places: Ints, times: Ints) -> Ints:
    """By time and then by place. Rows are mostly in order of time, which the second sort is quick to see."""
    order = order_by(places - places.min(initial=0))
    return (
        order.take(times.take(order).argsort(kind="stable")) if len(order) else times.argsort(kind="stable")
    )


def _texts(texts: Sequence[str], which: Ints) -> pa.Array:
    words = pa.array(texts, pa.string())
    return pa.repeat(words[0], len(which)) if len(words) == 1 else words.take(to_arrow(which))
