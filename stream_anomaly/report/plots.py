"""Chooses the plot for a batch method's result, and writes plots as pages."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from stream_anomaly.batch.result import Result
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.report import plots_column, plots_table
from stream_anomaly.report.figures import Figure
from stream_anomaly.report.style import CONFIG
from stream_anomaly.report.subject import Subject

Plot = Callable[[Subject], Figure]

_ONE_COLUMN: dict[str, Plot] = {
    "histogram": plots_column.histogram,
    "boxplot": plots_column.boxplots,
    "sequence": plots_column.sequence,
    "lorenz": plots_column.lorenz_of,
}
_SCATTER: dict[str, Plot] = {"scatter": plots_table.scatter}
# The first kind is the default.
_KINDS: dict[str, dict[str, Plot]] = {
    **dict.fromkeys(("iqr", "adjusted_boxplot"), {"boxplot": plots_column.boxplots} | _ONE_COLUMN),
    "shesd": {"decomposition": plots_column.decomposition} | _ONE_COLUMN,
    **dict.fromkeys(("mahalanobis", "mcd"), {"ellipses": plots_table.ellipses} | _SCATTER),
    "bagplot": {"bagplot": plots_table.bagplot} | _SCATTER,
    **dict.fromkeys(("knn", "lof", "gower_lof"), _SCATTER),
    "isolation_forest": {"contours": plots_table.contours} | _SCATTER,
}


class Plottable(Protocol):
    @property
    def plot(self) -> Callable[..., Figure]: ...


def plot(result: Result, kind: str | None = None, columns: Sequence[Any] | None = None) -> Figure:
    subject = Subject(result, columns)
    kinds = _KINDS.get(subject.method, _ONE_COLUMN)
    if kind is None:
        kind = "sequence" if subject.parameters.get("half_window") else next(iter(kinds))
    if kind not in kinds:
        raise InputError(f"{subject.method} has no plot {kind!r}; {suggest(kind, kinds)}")
    return kinds[kind](subject)


def write_plot(result: Plottable, path: Path, **options: Any) -> None:
    """The result's plot, as one page that works offline. The options are those of its `plot`."""
    body = result.plot(**options).to_html(config=CONFIG, full_html=False)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Plot</title>'
    frame = 'style="max-width: 1100px; margin: auto"'
    page = f'<!doctype html>{head}<link rel="icon" href="data:,"><main {frame}>{body}</main>'
    path.write_text(page, encoding="utf-8")
