"""A batch result beside the data that it came from, ready to be drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stream_anomaly.batch.result import Result
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.points import Ints
from stream_anomaly.report.figures import Figure, figure
from stream_anomaly.report.style import counted, literal

MOST_DOTS = 10_000  # besides outliers, which are all drawn


class Subject:
    def __init__(self, result: Result, columns: Sequence[Any] | None) -> None:
        self.result = result
        self.method, self.data, self.parameters = result.origin
        data = self.data
        self.frame = data.to_frame() if isinstance(data, pd.Series) else pd.DataFrame(data)
        if isinstance(self.frame.columns, pd.RangeIndex) or list(self.frame.columns) == [0]:
            width = self.frame.shape[1]
            self.names = ["value"] if width == 1 else [f"column {place}" for place in range(width)]
        else:
            self.names = [literal(name) for name in self.frame.columns]
        self.pair = self._places(columns) if columns is not None else self._numbers_first()[:2]

    def figure(self, title: str, note: str = "", **layout: Any) -> Figure:
        found = f"{counted(len(self.result.indices), 'outlier')} in {counted(len(self.frame), 'row')}"
        return figure(title, "; ".join(filter(None, [f"{self.method}: {found}", note])), **layout)

    def cells(self, place: int, rows: Ints) -> Any:
        """Numbers and times as they are, and anything else as text."""
        cells = self.frame.iloc[rows, place]
        if pd.api.types.is_datetime64_any_dtype(cells):
            return cells
        if self.method != "gower_lof" or self._is_number(place):
            return cells.to_numpy(np.float64, na_value=np.nan)
        return [None if pd.isna(cell) else literal(cell) for cell in cells]

    def ordinary(self) -> tuple[Ints, str]:
        """The other rows than outliers, or a sample of them; and the words that say so."""
        rows = np.flatnonzero(~self.result.outliers & ~np.isnan(self.result.scores))
        if len(rows) <= MOST_DOTS:
            return rows, ""
        sample = np.random.default_rng(0).choice(rows, MOST_DOTS, replace=False)
        return sample, f"a sample of {MOST_DOTS:,} of the others is drawn"

    def _is_number(self, place: int) -> bool:
        return bool(pd.api.types.is_any_real_numeric_dtype(self.frame.iloc[:, place].infer_objects()))

    def _numbers_first(self) -> list[int]:
        return sorted(range(len(self.names)), key=lambda place: not self._is_number(place))

    def _places(self, columns: Sequence[Any]) -> list[int]:
        known = list(self.frame.columns)
        if isinstance(columns, str) or len(columns) != 2:
            raise InputError("columns: name two, one for each axis")
        for name in columns:
            if name not in known:
                raise InputError(f"there is no column {name!r}; {suggest(str(name), map(str, known))}")
        return [known.index(name) for name in columns]
