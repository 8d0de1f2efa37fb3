"""What every batch method returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.errors import InputError, suggest
from stream_anomaly.points import Flags, Floats, Ints


class Origin(NamedTuple):
    """What a plot needs besides the result."""

    method: str
    data: Any  # a copy, as the caller may clean the data before plotting
    parameters: dict[str, Any]
    find: Callable[[str], Callable[..., Any]]  # another method, to draw beside this one


class Result:
    """The outlying rows, every row's score, and the method's own figures as attributes.

    Higher scores are stranger, and a missing row's is NaN. Rows are outliers where their score is above
    `threshold`, unless the method's own rule says otherwise. One-column methods also have the figures
    `center`, `lower` and `upper`: numbers, or arrays where the band moves from row to row.
    """

    origin: Origin

    def __init__(
        self,
        scores: Floats,
        threshold: float,
        *,
        outliers: Flags | None = None,
        model: Callable[[Any], Floats] | None = None,
        **figures: Any,
    ) -> None:
        self.scores = scores
        self.threshold = float(threshold)
        self.outliers: Flags = scores > threshold if outliers is None else outliers
        self.indices: Ints = np.flatnonzero(self.outliers)
        self.figures = {
            name: figure.item() if isinstance(figure, np.generic) else figure
            for name, figure in figures.items()
        }
        self._model = model

    def score(self, new_rows: Any) -> Floats:
        """Scores other rows against the fitted model, each on its own."""
        if self._model is None:
            raise InputError("this method fits no model that could score new rows; run it on them instead")
        return self._model(new_rows)

    def plot(self, kind: str | None = None, columns: Sequence[Any] | None = None) -> Any:
        """A plotly figure, by default of the kind that suits the method. `columns` names the two axes."""
        from stream_anomaly.ui.plots.kinds import plot

        return plot(self, kind, columns)

    def __getattr__(self, name: str) -> Any:
        figures = vars(self).get("figures", {})
        if name not in figures:
            raise AttributeError(f"this result has no {name!r}; {suggest(name, figures)}")
        return figures[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.figures]

    def __repr__(self) -> str:
        shown = {"threshold": self.threshold, **self.figures}
        figures = ", ".join(f"{name}={figure!r}" for name, figure in shown.items() if np.isscalar(figure))
        return f"Result({len(self.indices)} outliers in {len(self.scores)} rows, {figures})"
