"""Files as one table in memory: every cell as it was written, and the columns to judge as typed rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import texts, to_arrow
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.cells import Ambiguous, as_text, filled, matches, plain
from stream_anomaly.parsing.columns import NoTimes, choose_time, find, is_unnamed
from stream_anomaly.parsing.parser import UNREADABLE_TIME, Parser, wanted_rows
from stream_anomaly.parsing.plan import SAMPLE_ROWS
from stream_anomaly.parsing.request import FILE_COLUMN, Request
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Ints
from stream_anomaly.runners.files import names_of
from stream_anomaly_connectors.sources.files.json_lines import JsonReader
from stream_anomaly_connectors.sources.files.opening import open_file
from stream_anomaly_connectors.sources.files.reader import BROKEN_LINE, Reader, as_array, one_batch

ROW = "\0row"  # a value column that says which of the table's rows a typed row is
_NO_TIME = "\0time"  # the parser wants times, which a table need not have
_TOTALS = r"(?i)^\s*(grand )?(totals?|sum)\s*:?\s*$"


class Part(NamedTuple):
    """The rows of one file."""

    reader: Reader
    first: int
    places: Ints  # each row's line in the file


class WholeTable:
    """With `records`, the objects of JSON files are kept too."""

    def __init__(self, paths: Sequence[Path], request: Request, records: bool) -> None:
        self.skipped = Skipped()
        self.parts: list[Part] = []
        self.headings: dict[str, str] = {}
        """Each column's name as it was written."""
        objects, batches, count = [], [], 0
        for path, name in zip(paths, names_of(paths), strict=True):
            name = "standard input" if name == "-" else name
            with open_file(path, name, request.sheet, request.encoding) as reader:
                own, places = self._read(reader)
                objects.append(reader.records() if records and isinstance(reader, JsonReader) else None)
            if len(places):
                self.parts.append(Part(reader, count, places))
                batches += own
                count += len(places)
        if not count:
            raise InputError(f"{name} has no rows" if len(paths) == 1 else "no file has any rows")
        self.cells = pa.table({name: _joined(batches, name) for name in self.headings})
        self.records: list[dict[str, Any]] | None = None
        if None not in objects:
            self.records = [record for own in objects for record in own or ()]

    def place(self, row: int) -> tuple[Reader, int]:
        part = next(part for part in reversed(self.parts) if part.first <= row)
        return part.reader, int(part.places[row - part.first])

    def time_column(self, form: str | None) -> str | None:
        try:
            return choose_time(self._sample(self.cells), form)
        except NoTimes:
            return None

    def typed(self, request: Request, categories: bool) -> pa.Table:
        """The rows that pass `where`. With `categories`, the columns to judge are kept ones, not values."""
        table = self._with_own_columns()
        sample = self._sample(table)
        request = replace(request, time=request.time or _NO_TIME, counts_events=True)
        if categories:
            names = (*self.cells.column_names, *request.derive)
            others = (name for name in names if not (find(name, request.keys) or is_unnamed(name)))
            request = replace(request, values=(ROW,), keep=request.values or tuple(others))
        else:
            request = replace(request, values=(ROW, *request.values), all_numbers=not request.values)
        return pa.Table.from_batches(map(wanted_rows, self._parsed(Parser(request, sample), table)))

    def _parsed(self, parser: Parser, table: pa.Table) -> Iterator[pa.RecordBatch]:
        for reader, first, places in self.parts:
            if totals := _ends_in_totals(self.cells.slice(first, len(places))):
                self.skipped.add("row of totals", 1, f"{reader.name} {reader.unit} {places[-1]}")
            raw = one_batch(table.select(parser.columns).slice(first, len(places) - totals))

            def place(row: int, reader: Reader = reader, places: Ints = places) -> str:
                return f"{reader.name} {reader.unit} {places[row]}"

            parser.start_source(reader.commas_likely)
            try:
                yield parser(raw, self.skipped, place)
            except Ambiguous:  # the other columns and files may settle it
                parser.infer_from(one_batch(table.select(parser.columns)))
                yield parser(raw, self.skipped, place)
            if len(parser.dropped):
                raise InputError(f"each row needs a time here: {self.skipped.examples[UNREADABLE_TIME]}")
            for name, tally in parser.tallies.items():
                if tally.unreadable > tally.readable:
                    cause = f"most values of column {name!r} are no numbers: {tally.example}"
                    raise InputError(f"{cause}; gower_lof takes text")

    def _read(self, reader: Reader) -> tuple[list[pa.RecordBatch], Ints]:
        """Columns that an earlier file spelt differently get that file's names."""
        reader.discover()
        names = reader.sample().schema.names
        chunks = list(reader.chunks(names)) if names else []
        places = np.concatenate([np.zeros(0, np.int64), *(as_array(chunk.places) for chunk in chunks)])
        examples = [chunk.example(reader) for chunk in chunks if chunk.broken]
        if broken := sum(len(chunk.broken) for chunk in chunks):
            if broken >= len(places):
                raise InputError(f"most lines are broken; {examples[0]}")
            self.skipped.add(BROKEN_LINE, broken, examples[0])
        unmatched = [name for name in self.headings if name not in names]
        known = [name if name in self.headings else find(name, unmatched) or name for name in names]
        for name, heading in zip(known, reader.headings, strict=True):
            self.headings.setdefault(name, heading)
        return [chunk.rows.rename_columns(known) for chunk in chunks], places

    def _with_own_columns(self) -> pa.Table:
        count, lengths = len(self.cells), [len(part.places) for part in self.parts]
        table = self.cells.append_column(ROW, to_arrow(np.arange(count, dtype=np.float64)))
        table = table.append_column(_NO_TIME, to_arrow(np.zeros(count, np.int64)).view(pa.timestamp("ns")))
        if FILE_COLUMN in table.column_names:
            return table
        which = to_arrow(np.arange(len(lengths), dtype=np.int32).repeat(lengths))
        names = texts([part.reader.name for part in self.parts])
        return table.append_column(FILE_COLUMN, pa.DictionaryArray.from_arrays(which, names))

    @staticmethod
    def _sample(table: pa.Table) -> dict[str, pa.Array]:
        """Of a column that starts empty, the first cells that aren't."""
        starts = {name: plain(table[name].slice(0, SAMPLE_ROWS)) for name in table.column_names}
        return {name: own if len(filled(own)) else filled(plain(table[name])) for name, own in starts.items()}


def _ends_in_totals(rows: pa.Table) -> bool:
    """Whether the last row starts with a word such as Total that no other row has there."""
    for column in rows.columns:
        if len(word := filled(plain(column[-1:]))):
            is_label = pa.types.is_string(word.type) and matches(word, _TOTALS)[0]
            return bool(is_label and matches(plain(column), _TOTALS).sum() == 1)
    return False


def _joined(batches: list[pa.RecordBatch], name: str) -> pa.ChunkedArray:
    """A file may lack the column, and its type may vary from batch to batch."""
    parts = [own[name] if own.schema.get_field_index(name) >= 0 else pa.nulls(len(own)) for own in batches]
    try:
        tables = [pa.Table.from_arrays([part], ["own"]) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")["own"]
    except pa.ArrowException:
        return pa.chunked_array(as_text(plain(part)) for part in parts)
