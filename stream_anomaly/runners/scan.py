"""Runs a batch method over a whole table, for each key and column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_numpy, whole
from stream_anomaly.batch import Method, Result
from stream_anomaly.batch.inputs import mixed_frame
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.cells import plain
from stream_anomaly.parsing.request import Request
from stream_anomaly.points import Flags, Floats, Ints
from stream_anomaly.runners.whole_table import ROW, WholeTable


class Run(NamedTuple):
    """The method's result for one key and, if it takes one column at a time, one column."""

    labels: dict[str, str]
    columns: list[str]
    rows: Ints
    result: Result

    @property
    def subject(self) -> str:
        return _subject(self.labels, self.columns)


@dataclass
class Scan:
    table: WholeTable
    request: Request
    values: dict[str, Any]  # the judged columns, with a cell for each of the table's rows
    times: Ints | None
    runs: list[Run]  # those with the most outliers first
    scores: Floats
    outliers: Flags
    notes: list[str]


def scan(
    paths: Sequence[Path], request: Request, method: Method, parameters: Mapping[str, Any], records: bool
) -> Scan:
    """With `records`, the objects of JSON files are kept too."""
    judge, table = method.with_parameters(parameters), WholeTable(paths, request, records)
    if parameters.get("period") or parameters.get("half_window"):  # the order of the rows matters
        request = replace(request, time=request.time or table.time_column(request.time_format))
    typed, count = table.typed(request, method.categories), len(table.cells)
    if not len(typed):
        raise InputError("no row passes --where")
    chosen = to_numpy(typed[f"value:{ROW}"]).astype(np.int64)
    values = {name: _spread(cells, chosen, count) for name, cells in _judged_columns(typed)}
    times = _spread(to_numpy(typed["time"]), chosen, count) if request.time else None

    runs, failures = [], []
    scores, outliers = np.full(count, np.nan), np.zeros(count, np.bool_)
    for labels, group in _groups(typed, request.keys):
        rows = chosen[group]
        for columns in [list(values)] if method.multivariate else [[name] for name in values]:
            try:
                result = judge(as_data(values, columns, rows, method), None if times is None else times[rows])
            except InputError as error:
                failures.append(f"{_subject(labels, columns)}: {error}")
                continue
            runs.append(Run(labels, columns, rows, result))
            scores[rows] = np.fmax(scores[rows], result.scores)
            outliers[rows[result.indices]] = True
    if not runs:
        raise InputError(failures[0])
    notes = table.skipped.notes()
    if failures:
        notes.append(f"not judged: {len(failures):,} of {len(failures) + len(runs):,}; {failures[0]}")
    runs.sort(key=lambda run: -len(run.result.indices))
    return Scan(table, request, values, times, runs, scores, outliers, notes)


def as_data(values: Mapping[str, Any], columns: list[str], rows: Ints, method: Method) -> Any:
    cells = [values[name][rows] for name in columns]
    if method.categories:
        return mixed_frame(cells)
    return np.column_stack(cells) if method.multivariate else cells[0]


def as_frame(found: Scan, run: Run, method: Method) -> Any:
    """The run's data, indexed by file (if there are several), line, and time (if there is one)."""
    import pandas as pd

    parts, levels = found.table.parts, {}
    if len(parts) > 1:
        part = np.searchsorted([own.first for own in parts], run.rows, "right") - 1
        levels["file"] = np.array([own.reader.name for own in parts], object)[part]
    levels[parts[0].reader.unit] = np.concatenate([own.places for own in parts])[run.rows]
    if found.times is not None:
        levels["time"] = pd.DatetimeIndex(found.times[run.rows])
    frame = pd.DataFrame(as_data(found.values, run.columns, run.rows, method)).set_axis(run.columns, axis=1)
    return frame.set_axis(pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels)))


def _subject(labels: Mapping[str, str], columns: list[str]) -> str:
    which = ", ".join(f"{name}={text}" for name, text in labels.items())
    return ", ".join(columns) + (f" for {which}" if which else "")


def _judged_columns(typed: pa.Table) -> Iterator[tuple[str, Any]]:
    for column in typed.column_names:
        role, _, name = column.partition(":")
        if role == "keep":
            yield name, np.array(typed[column].to_pylist(), object)
        elif role == "value" and name != ROW:
            yield name, to_numpy(typed[column])


def _spread(cells: Any, rows: Ints, count: int) -> Any:
    if len(rows) == count:
        return cells
    spread = np.zeros(count, cells.dtype)
    spread[rows] = cells
    return spread


def _groups(typed: pa.Table, keys: Sequence[str]) -> Iterator[tuple[dict[str, str], Ints]]:
    """Each key's rows, in order of time."""
    coded = [whole(plain(typed[f"key:{name}"]).dictionary_encode()) for name in keys]
    codes, words = [to_numpy(own.indices) for own in coded], [own.dictionary.to_pylist() for own in coded]
    order = np.lexsort([to_numpy(typed["time"]), *codes])
    differs = np.zeros(len(order) - 1, np.bool_)
    for own in codes:
        differs |= np.diff(own[order]) != 0
    for rows in np.split(order, np.flatnonzero(differs) + 1):
        yield {name: words[key][codes[key][rows[0]]] for key, name in enumerate(keys)}, rows
