"""Runs a batch method over a whole table, and cleans the table of what it finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.batch import Method, Result
from stream_anomaly.batch.inputs import of_one_kind
from stream_anomaly.errors import InputError
from stream_anomaly.points import Flags, Floats, Ints
from stream_anomaly.rows.cells import as_text, plain
from stream_anomaly.rows.columns import find, is_unnamed
from stream_anomaly.rows.numbers import Numbers
from stream_anomaly.rows.request import Request
from stream_anomaly.rows.shaper import Shaper
from stream_anomaly.rows.skipped import Skipped
from stream_anomaly_connectors.sources.file import open_file
from stream_anomaly_connectors.sources.file_base import BROKEN_LINE, Reader, one_batch

TREATMENTS = ("drop", "blank", "clip")
_NO_TIME = "\0time"  # the shaper wants times, which a table need not have


class Run(NamedTuple):
    """The method's result for one key and, if it takes one column at a time, one column."""

    labels: dict[str, str]
    columns: list[str]
    rows: Ints
    result: Result


@dataclass
class Scan:
    table: pa.Table  # every cell as it was written
    reader: Reader
    places: Ints  # each row's line in the file
    values: pd.DataFrame
    runs: list[Run]
    notes: list[str]
    request: Request

    @property
    def scores(self) -> Floats:
        scores = np.full(len(self.table), np.nan)
        for run in self.runs:
            scores[run.rows] = np.fmax(scores[run.rows], run.result.scores)
        return scores

    @property
    def outliers(self) -> Flags:
        outliers = np.zeros(len(self.table), np.bool_)
        for run in self.runs:
            outliers[run.rows] |= run.result.outliers
        return outliers

    def marked(self) -> pa.Table:
        table = self.table
        for name, column in (
            ("score", pa.array(self.scores, from_pandas=True)),
            ("outlier", pa.array(self.outliers)),
        ):
            while name in table.column_names:
                name += "_"
            table = table.append_column(name, column)
        return table

    def cleaned(self, treatment: str) -> pa.Table:
        if treatment == "drop":
            return self.table.filter(~self.outliers)
        table = self.table
        for name in self.values:
            if find(name, self.request.derive) or (column := find(name, table.column_names)) is None:
                raise InputError(f"{name!r} is derived, so it has no cells to {treatment}; use --treat drop")
            odd, new = np.zeros(len(table), np.bool_), np.full(len(table), np.nan)
            for run in (run for run in self.runs if name in run.columns):
                odd[run.rows] = run.result.outliers
                if treatment == "clip":
                    new[run.rows] = np.clip(
                        self.values[name].to_numpy()[run.rows], run.result.lower, run.result.upper
                    )
            cells = (
                self._replaced(plain(table[column]), odd, new)
                if treatment == "clip"
                else pc.if_else(odd, None, table[column])
            )
            table = table.set_column(table.column_names.index(column), column, cells)
        return table

    def decimal_mark(self, column: pa.Array) -> str:
        numbers = Numbers("", self.request.decimal)
        numbers.study(column)
        return numbers.mark or ("," if self.reader.commas_likely else ".")

    def _replaced(self, column: pa.Array, odd: Flags, new: Floats) -> pa.Array:
        if not pa.types.is_string(column.type):
            return pc.if_else(odd, new, column.cast(pa.float64(), safe=False)) if odd.any() else column
        return pc.if_else(
            odd, pc.replace_substring(as_text(pa.array(new)), ".", self.decimal_mark(column)), column
        )


def scan(path: Path, request: Request, method: Method, parameters: Mapping[str, Any]) -> Scan:
    parameters = method.check(parameters)
    skipped = Skipped()
    table, reader, places = _read(path, request.sheet, skipped)
    keys, values = _typed(table, reader, places, request, method, skipped)
    runs, failures = [], []
    for labels, rows in _groups(keys):
        for columns in [list(values)] if method.multivariate else [[name] for name in values]:
            data = values.iloc[rows][columns if method.multivariate else columns[0]]
            try:
                runs.append(Run(labels, columns, rows, method.function(data, **parameters)))
            except InputError as error:
                failures.append(f"{describe(labels, columns)}: {error}")
    if not runs:
        raise InputError(failures[0])
    notes = skipped.notes() + [
        f"not judged: {len(failures):,} of {len(failures) + len(runs):,}; {first}" for first in failures[:1]
    ]
    return Scan(table, reader, places, values, runs, notes, request)


def describe(labels: Mapping[str, str], columns: list[str]) -> str:
    which = ", ".join(f"{name}={text}" for name, text in labels.items())
    return ", ".join(columns) + (f" for {which}" if which else "")


def _read(path: Path, sheet: str | None, skipped: Skipped) -> tuple[pa.Table, Reader, Ints]:
    with open_file(path, "standard input" if str(path) == "-" else path.name, sheet) as reader:
        reader.discover()
        names = reader.sample().schema.names
        chunks = list(reader.chunks(names)) if names else []
    for chunk in chunks:
        skipped.add(BROKEN_LINE, chunk.broken, chunk.example)
    if (count := sum(len(chunk.rows) for chunk in chunks)) <= skipped.counts.get(BROKEN_LINE, 0):
        raise InputError(
            f"most lines are broken; {skipped.examples[BROKEN_LINE]}"
            if count
            else f"{reader.name} has no rows"
        )
    columns = {name: _joined([chunk.rows[name] for chunk in chunks]) for name in names}
    return pa.table(columns), reader, np.concatenate([np.asarray(chunk.places, np.int64) for chunk in chunks])


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    """A JSON field's type may vary from part to part."""
    try:
        return pa.concat_tables((pa.table([part], ["own"]) for part in parts), promote_options="permissive")[
            0
        ]
    except pa.ArrowException:
        return pa.chunked_array(map(as_text, parts))


def _typed(
    table: pa.Table, reader: Reader, places: Ints, request: Request, method: Method, skipped: Skipped
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The keys and the values."""
    if method.categories:
        others = (
            name
            for name in (*table.column_names, *request.derive)
            if not (find(name, request.keys) or is_unnamed(name))
        )
        request = replace(request, values=(), keep=request.values or tuple(others))
    else:
        request = replace(request, all_numbers=not request.values)
    raw = one_batch(table.append_column(_NO_TIME, pa.array(np.zeros(len(table), "datetime64[s]"))))
    shaper = Shaper(replace(request, time=_NO_TIME), raw)
    shaper.start_source(reader.commas_likely)
    rows = shaper(raw, skipped, lambda row: f"{reader.name} {reader.unit} {places[row]}")
    for name, tally in shaper.tallies.items():
        if tally.unreadable > tally.readable:
            raise InputError(
                f"most values of column {name!r} are no numbers: {tally.example}; gower_lof takes text"
            )
    keys = pd.DataFrame({name: rows[f"key:{name}"].to_pandas() for name in request.keys}, range(len(rows)))
    values = {name: rows[f"value:{name}"].to_numpy() for name in (*request.values, *shaper.numbers)}
    return keys, pd.DataFrame(
        values | {name: of_one_kind(rows[f"keep:{name}"].to_pylist()) for name in request.keep}
    )


def _groups(keys: pd.DataFrame) -> Iterator[tuple[dict[str, str], Ints]]:
    groups = keys.groupby(list(keys), sort=False, observed=True) if len(keys.columns) else [((), keys)]
    for key, own in groups:
        yield dict(zip(keys, key, strict=True)), own.index.to_numpy()
