"""Takes some points past the detector, so that it neither judges nor learns them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.detector_state import DetectorState
from stream_anomaly.engine.judged import Judged, kept_rows
from stream_anomaly.engine.windows import Windows
from stream_anomaly.points import Flags, Ints, Verdicts


def judge_all_but(
    bypassed: Flags,
    judge: DetectorState | Windows,
    points: Arrivals,
    step: Ints,
    tie: Ints,
    rows: pa.RecordBatch | None,
    kept: tuple[str, ...],
) -> Iterator[Judged | None]:
    """Each series' points come out in order. The bypassed ones have blank verdicts."""
    if not np.count_nonzero(bypassed):
        yield judge.judge(points, step, tie, rows)
        return
    bounds = points.runs[1]
    first = bounds[:-1].repeat(np.diff(bounds))
    changes = np.cumsum(np.diff(bypassed, prepend=False))
    rounds = changes - changes[first] + bypassed[first]  # the odd ones are bypassed
    for number in np.unique(rounds).tolist():
        own = points.take(now := rounds == number)
        if number % 2:
            yield judge.flush(own.runs[0])
            yield _blank(own, tie[now], rows, kept)
        else:
            yield judge.judge(own, step[now], tie[now], rows)


def _blank(points: Arrivals, tie: Ints, rows: pa.RecordBatch | None, kept: tuple[str, ...]) -> Judged:
    blank = Verdicts.blank(*points.values.shape)
    return Judged(
        points, tie, blank, blank.score.copy(), points, lambda at: kept_rows(rows, kept, points.row[at])
    )
