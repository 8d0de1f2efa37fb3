"""What `scan` shows a person: the method's figures, and the outlying rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_anomaly.arrays import to_arrow
from stream_anomaly.cli.terminal import print_table
from stream_anomaly.parsing.columns import find
from stream_anomaly.runners.scan import Run, Scan
from stream_anomaly.ui.plots.style import counted

_MOST_RUNS, _MOST_ROWS, _MOST_COLUMNS = 10, 50, 8
_MOST_IN_A_FIGURE = 10
_POSITIONS = ("index", "best", "removed")  # they count a group's rows, and would be taken for lines


def figures(found: Scan, method: str) -> Iterator[str]:
    for run in found.runs[:_MOST_RUNS]:
        yield f"{method} of {run.subject}: {_found(run.result.outliers, run.result.scores)}"
        yield "  " + "; ".join(_figures(run))
    if len(found.runs) > _MOST_RUNS:
        yield f"These are the {_MOST_RUNS} with the most outliers, of {len(found.runs):,}."
    if len(found.runs) > 1:
        yield f"In all: {_found(found.outliers, found.scores)}"


def print_rows(found: Scan) -> None:
    """The strongest first, with the judged columns ahead of the others."""
    odd = np.flatnonzero(found.outliers)
    if not len(odd):
        return
    rows = odd[np.argsort(-found.scores[odd], kind="stable")][:_MOST_ROWS]
    written = found.table.cells.take(to_arrow(rows)).to_pydict()
    derived = {
        name: [f"{cell:.7g}" if isinstance(cell, float) else cell for cell in cells[rows]]
        for name, cells in found.values.items()
        if find(name, found.request.derive)
    }
    used = [column for name in (*found.request.keys, *found.values) if (column := find(name, written))]
    names = list(dict.fromkeys((*derived, *used, *written)))[:_MOST_COLUMNS]
    readers, places = zip(*map(found.table.place, rows), strict=True)
    columns = [("file", [reader.name for reader in readers])] if len(found.table.parts) > 1 else []
    columns += [(readers[0].unit, list(places)), ("score", [f"{score:.4g}" for score in found.scores[rows]])]
    columns += [(name, (written | derived)[name]) for name in names]
    texts = (["" if cell is None else str(cell) for cell in cells] for _, cells in columns)
    print()
    print_table([name for name, _ in columns], zip(*texts, strict=True), numbers=True)
    if len(odd) > len(rows):
        print(f"These are the {len(rows)} strongest of {len(odd):,} rows; --out PATH writes all.")


def _found(outliers: Any, scores: Any) -> str:
    return f"{counted(int(outliers.sum()), 'outlier')} in {counted(int((~np.isnan(scores)).sum()), 'row')}"


def _figures(run: Run) -> Iterator[str]:
    """Without what is too long to print, such as a value for each row."""
    for name, figure in {"threshold": run.result.threshold, **run.result.figures}.items():
        numbers = np.asarray(figure)
        if name in _POSITIONS or name.startswith("raw_"):
            continue
        if isinstance(figure, str):
            yield f"{name} = {figure}"
        elif numbers.dtype.kind in "iuf" and numbers.ndim < 2 and 0 < numbers.size <= _MOST_IN_A_FIGURE:
            yield f"{name} = " + ", ".join(f"{number:.7g}" for number in numbers.ravel().tolist())
