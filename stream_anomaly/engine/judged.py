"""Points with their verdicts."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.arrays import to_arrow
from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.online import AnyDetector, Detector
from stream_anomaly.points import Flags, Floats, Ints, Verdicts

Cells = dict[str, Any]


class Judged(NamedTuple):
    points: Arrivals
    tie: Ints  # how many earlier points of the series have the same time
    verdicts: Verdicts
    strength: Floats  # the score in units of the threshold: above 1 is anomalous
    known: Arrivals  # for each point, the one whose arrival brought its verdict
    cells: Callable[[Ints], list[Cells | None]]  # these points' kept columns
    is_share: Flags | None = None  # None where no point is one

    def is_share_at(self, i: int) -> bool:
        return self.is_share is not None and bool(self.is_share[i])


class Adjustment(Protocol):
    """Changes the verdicts of any detector, in place."""

    state: NDArray[Any]  # a record for each series, which starts at zero

    def adjust(self, judged: Judged) -> None: ...


def threshold_of(detector: AnyDetector) -> float:
    """The score that goes with a strength of 1. Each snapshot has its own, so there scores are strengths."""
    return detector.limit if isinstance(detector, Detector) else 1.0


def kept_rows(rows: pa.RecordBatch | None, names: tuple[str, ...], which: Ints) -> list[Cells | None]:
    if rows is None or not names:
        return [None] * len(which)
    # Rows that waited over a change of config may lack a column.
    known = [name for name in names if rows.schema.get_field_index(f"keep:{name}") >= 0]
    cells: list[Any] = [{} for _ in range(len(which))]
    for name in known:
        column = msgspec.to_builtins(rows[f"keep:{name}"].take(to_arrow(which)).to_pylist(), enc_hook=str)
        for own, cell in zip(cells, column, strict=True):
            own[name] = cell
    return cells
