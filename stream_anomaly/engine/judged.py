"""Points with their verdicts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.points import Floats, Ints, Verdicts

Cells = dict[str, Any]


class Judged(NamedTuple):
    points: Arrivals
    tie: Ints  # how many earlier points of the series have the same time
    verdicts: Verdicts
    strength: Floats  # the score in units of the threshold: above 1 is anomalous
    known: Arrivals  # for each point, the one whose arrival brought its verdict
    cells: Callable[[int], Cells | None]  # a point's kept columns


def kept_cells(rows: pa.RecordBatch | None, names: tuple[str, ...], row: int) -> Cells | None:
    if rows is None or not names:
        return None
    # Rows that waited over a change of config may lack a column.
    columns = {
        name: rows[f"keep:{name}"] for name in names if rows.schema.get_field_index(f"keep:{name}") >= 0
    }
    cells: Cells = msgspec.to_builtins(
        {name: own[row].as_py() for name, own in columns.items()}, enc_hook=str
    )
    return cells
