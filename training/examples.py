"""A labelled series, and the real ones that are read from a folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stream_anomaly.durations import MINUTE
from stream_anomaly.online.one_point import one_run
from stream_anomaly.online.step import BALLOT, steps_of
from stream_anomaly.points import Floats, Ints, Points

CORPORA = ("nab", "cloud", "web", "aiops")
MACHINES = ("servers", "smd", "services")  # their labels are of whole machines, and aren't used
FOLDS = 5


@dataclass
class Example:
    corpus: str
    name: str
    time: Ints
    values: Floats
    label: Floats  # 1 in an incident, 0 outside, and NaN where an alert is neither right nor wrong
    weight: Floats | None = None
    totals: bool = False
    fold: int = -1  # generated series are in none

    def points(self) -> Points:
        step = steps_of(np.zeros(1, BALLOT), np.diff(self.time, prepend=self.time[0]))
        points = one_run(self.time, self.time, step, self.values[:, None].copy())
        return points._replace(
            weight=points.weight if self.weight is None else self.weight, totals=self.totals
        )


def read_corpus(folder: Path) -> dict[str, pd.DataFrame]:
    files = sorted(folder.glob("*.csv*"))
    return {file.name.split(".csv")[0]: pd.read_csv(file, parse_dates=["timestamp"]) for file in files}


def fold_of(corpus: str, number: int, count: int) -> int:
    """The series of `web` share incidents with their neighbours, so its folds are runs."""
    return FOLDS * number // count if corpus == "web" else number % FOLDS


def real(corpus: str, tables: dict[str, pd.DataFrame]) -> list[Example]:
    examples = []
    for number, (name, table) in enumerate(tables.items()):
        table = table[table.value.notna() & (table.timestamp >= table.timestamp.cummax())]
        time = table.timestamp.to_numpy("datetime64[ns]").astype(np.int64)
        values, label = (table[column].to_numpy(float, copy=True) for column in ("value", "label"))
        examples.append(Example(corpus, name, time, values, label, fold=fold_of(corpus, number, len(tables))))
    return examples


def metrics(tables: dict[str, pd.DataFrame]) -> Iterator[Example]:
    """The start of each machine's columns, but for those that hardly vary."""
    for name, table in tables.items():
        table = table[:15_000]
        time = table.timestamp.to_numpy("datetime64[ns]").astype(np.int64)
        for _, column in table.drop(columns=["timestamp", "label"]).items():
            if column.nunique() > 20:
                yield Example("metric", name, time, column.to_numpy(float, copy=True), np.zeros(len(time)))


def variants(example: Example) -> Iterator[Example]:
    """The series without its labels: as it is, backwards, from a later start, and in longer steps."""
    time, values = example.time, example.values
    step, late = np.median(np.diff(time)) / MINUTE, len(time) // 3
    each = 5 if step < 2 else 3
    end = len(time) // each * each
    for own, its in (
        (time, values),
        (time[0] + time[-1] - time[::-1], values[::-1]),
        (time[late:], values[late:]),
        (time[:end:each], values[:end].reshape(-1, each).mean(axis=1)),
    ):
        yield Example(
            "varied " + example.corpus,
            example.name,
            own.copy(),
            its.copy(),
            np.zeros(len(own)),
            fold=example.fold,
        )


def runs(flags: np.ndarray, gap: int = 1) -> list[tuple[int, int]]:
    """The first and last row of each run, joined to the next if at most `gap` rows apart."""
    rows = np.flatnonzero(flags)
    parts = np.split(rows, np.flatnonzero(np.diff(rows) > gap) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts if len(part)]
