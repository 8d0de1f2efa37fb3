"""Looks into files before they are read, to match their columns to a request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import texts, to_arrow
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.cells import filled, plain
from stream_anomaly.parsing.columns import UnknownColumn, find, is_unnamed
from stream_anomaly.parsing.parser import Parser
from stream_anomaly.parsing.request import FILE_COLUMN, Request
from stream_anomaly_connectors.sources.files.reader import Chunk, Reader

_FIRST_ROWS = 100


class File:
    """A reader's columns, under the names that the parser knows them by."""

    def __init__(self, reader: Reader, path: Path, sample: pa.RecordBatch, wanted: Sequence[str]) -> None:
        self.reader = reader
        self.table = str(path.parent) if path.name.startswith("part-") else reader.name
        """Its name, or for Spark's part files, which may overlap in time, their folder's."""
        labels = _labels(reader, path, sample)
        self._labels = {name: labels[own] for name in wanted if (own := find(name, labels))}
        wanted = [name for name in wanted if name not in self._labels]
        known = dict.fromkeys(sample.schema.names)
        if not all(find(name, known) for name in wanted):
            reader.discover()
            known = dict.fromkeys((sample := reader.sample()).schema.names)
        self._spellings = {name: find(name, known) or name for name in wanted}
        for name in self._spellings.values():
            if name not in known:
                raise InputError(f"{reader.name}: {UnknownColumn(name, known)}")
        self.first_rows = self._renamed(sample.take(to_arrow(np.arange(min(len(sample), _FIRST_ROWS)))))

    def chunks(self) -> Iterator[Chunk]:
        columns = list(dict.fromkeys(self._spellings.values())) or self.reader.sample().schema.names[:1]
        for chunk in self.reader.chunks(columns):
            yield chunk._replace(rows=self._renamed(chunk.rows))

    def _renamed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: rows[spelling] for name, spelling in self._spellings.items()}
        for name, label in self._labels.items():
            columns[name] = pa.DictionaryArray.from_arrays(to_arrow(np.zeros(len(rows), np.int32)), label)
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def match_columns(readers: Mapping[Reader, Path], request: Request) -> tuple[Parser, list[File]]:
    """The first file that has rows decides the columns, and the others must have them too."""
    parser, files = None, []
    for reader, path in readers.items():
        if len(sample := reader.sample()):
            parser = parser or _make_parser(reader, path, sample, request)
            files.append(File(reader, path, sample, parser.columns))
        elif (first := next(reader.chunks(sample.schema.names), None)) and first.broken:
            raise InputError(f"most lines of {reader.name} are broken; {first.example(reader)}")
    if parser is None:
        raise InputError(f"{reader.name} has no rows" if len(readers) == 1 else "no file has any rows")
    return parser, files


def _make_parser(reader: Reader, path: Path, sample: pa.RecordBatch, request: Request) -> Parser:
    labels = _labels(reader, path, sample)
    if not request.all_numbers:
        with suppress(UnknownColumn):
            return Parser(request, _cells(sample), labels=labels)
    reader.discover()
    cells = _cells(reader.sample())
    if request.all_numbers:
        cells |= _later_cells(reader, [name for name in cells if not len(filled(cells[name]))])
    try:
        return Parser(request, cells, labels=labels)
    except UnknownColumn as error:
        raise InputError(f"{reader.name}: {error}") from None


def _labels(reader: Reader, path: Path, sample: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns that a file's path gives: its name, and folders such as `country=DE`."""
    folders = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
    labels = {FILE_COLUMN: reader.name} | {unquote(name): unquote(label) for name, label in folders}
    return {name: texts([label]) for name, label in labels.items() if not find(name, sample.schema.names)}


def _cells(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(rows.schema.names, map(plain, rows.columns), strict=True))


def _later_cells(reader: Reader, names: list[str]) -> dict[str, pa.Array]:
    """The first cells that aren't empty in each of these columns, however far down they are."""
    names, found = [name for name in names if not is_unnamed(name)], {}
    for chunk in reader.chunks(names) if names else ():
        for name in names:
            if name not in found and len(cells := filled(plain(chunk.rows[name]))):
                found[name] = cells
        if len(found) == len(names):
            break
    return found
