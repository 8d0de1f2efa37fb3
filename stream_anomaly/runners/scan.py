"""Runs a batch method over a whole table, and cleans the table of what it finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.batch import Method, Result
from stream_anomaly.batch.inputs import of_one_kind
from stream_anomaly.errors import InputError
from stream_anomaly.points import Flags, Floats, Ints
from stream_anomaly.rows.cells import as_text, plain
from stream_anomaly.rows.columns import NoTimes, choose_time, find, is_unnamed
from stream_anomaly.rows.request import Request
from stream_anomaly.rows.shaper import UNREADABLE_TIME, Shaper
from stream_anomaly.rows.skipped import Skipped
from stream_anomaly_connectors.sources.file import open_file
from stream_anomaly_connectors.sources.file_base import BROKEN_LINE, Reader, one_batch
from stream_anomaly_connectors.sources.file_json import JsonReader

_SAMPLE_ROWS = 5000
_NO_TIME = "\0time"  # the shaper wants times, which a table need not have


class Run(NamedTuple):
    """The method's result for one key and, if it takes one column at a time, one column."""

    labels: dict[str, str]
    columns: list[str]
    rows: Ints
    spots: Ints | None  # each row's place in the result, where gaps in time were filled in
    result: Result

    def of_rows(self, figure: str) -> Any:
        whole = np.broadcast_to(getattr(self.result, figure), self.result.scores.shape)
        return whole if self.spots is None else whole[self.spots]


@dataclass
class Scan:
    table: pa.Table  # every cell as it was written
    records: list[dict[str, Any]] | None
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
            scores[run.rows] = np.fmax(scores[run.rows], run.of_rows("scores"))
        return scores

    @property
    def outliers(self) -> Flags:
        outliers = np.zeros(len(self.table), np.bool_)
        for run in self.runs:
            outliers[run.rows] |= run.of_rows("outliers")
        return outliers


def scan(path: Path, request: Request, method: Method, parameters: Mapping[str, Any], records: bool) -> Scan:
    """With `records`, the objects of a JSON Lines file are kept too."""
    parameters = method.check(parameters)
    skipped = Skipped()
    with open_file(
        path, "standard input" if str(path) == "-" else path.name, request.sheet, request.encoding
    ) as reader:
        table, places = _read(reader, skipped)
        objects = reader.records() if records and isinstance(reader, JsonReader) else None
    if parameters.get("period") or parameters.get("half_window"):  # the order of the rows matters
        request = replace(request, time=request.time or _time_column(table, request))
    keys, values, times = _typed(table, reader, places, request, method, skipped)
    runs, failures = [], []
    for labels, rows in _groups(keys):
        rows = rows[np.argsort(times[rows], kind="stable")]
        for columns in [list(values)] if method.multivariate else [[name] for name in values]:
            own, data, spots = rows, values[columns if method.multivariate else columns[0]].iloc[rows], None
            try:
                runs.append(
                    Run(
                        labels,
                        columns,
                        own,
                        spots,
                        method.function(
                            data,
                            **parameters
                            | ({"times": times[own]} if "times" in parameters and request.time else {}),
                        ),
                    )
                )
            except InputError as error:
                failures.append(f"{describe(labels, columns)}: {error}")
    if not runs:
        raise InputError(failures[0])
    notes = skipped.notes()
    if failures:
        notes.append(f"not judged: {len(failures):,} of {len(failures) + len(runs):,}; {failures[0]}")
    return Scan(table, objects, reader, places, values, runs, notes, request)


def describe(labels: Mapping[str, str], columns: list[str]) -> str:
    which = ", ".join(f"{name}={text}" for name, text in labels.items())
    return ", ".join(columns) + (f" for {which}" if which else "")


def _time_column(table: pa.Table, request: Request) -> str | None:
    sample = {name: plain(table[name].slice(0, _SAMPLE_ROWS)) for name in table.column_names}
    try:
        return choose_time(sample, request.time_format)
    except NoTimes:
        return None


def _read(reader: Reader, skipped: Skipped) -> tuple[pa.Table, Ints]:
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
    return pa.table(columns), np.concatenate([np.asarray(chunk.places, np.int64) for chunk in chunks])


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    """A JSON field's type may vary from part to part."""
    try:
        tables = [pa.table([part], ["own"]) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")["own"]
    except pa.ArrowException:
        return pa.chunked_array(map(as_text, parts))


def _typed(
    table: pa.Table, reader: Reader, places: Ints, request: Request, method: Method, skipped: Skipped
) -> tuple[pd.DataFrame, pd.DataFrame, Ints]:
    """The keys, the values and the times."""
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
    shaper = Shaper(replace(request, time=request.time or _NO_TIME, counts_events=True), raw)
    shaper.start_source(reader.commas_likely)
    rows = shaper(raw, skipped, lambda row: f"{reader.name} {reader.unit} {places[row]}")
    if len(shaper.dropped):
        raise InputError(f"this method needs each row's time: {skipped.examples[UNREADABLE_TIME]}")
    for name, tally in shaper.tallies.items():
        if tally.unreadable > tally.readable:
            raise InputError(
                f"most values of column {name!r} are no numbers: {tally.example}; gower_lof takes text"
            )
    keys = pd.DataFrame({name: rows[f"key:{name}"].to_pandas() for name in request.keys}, range(len(rows)))
    values = {name: rows[f"value:{name}"].to_numpy() for name in (*request.values, *shaper.numbers)}
    values |= {name: of_one_kind(rows[f"keep:{name}"].to_pylist()) for name in request.keep}
    return keys, pd.DataFrame(values), rows["time"].to_numpy()


def _groups(keys: pd.DataFrame) -> Iterator[tuple[dict[str, str], Ints]]:
    groups = keys.groupby(list(keys), sort=False, observed=True) if len(keys.columns) else [((), keys)]
    for key, own in groups:
        yield dict(zip(keys, key, strict=True)), own.index.to_numpy()
