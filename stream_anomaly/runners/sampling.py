"""Looks into files before they are read, to match their columns to a request."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly.rows.arrays import texts, to_arrow
from stream_anomaly.rows.cells import filled, plain
from stream_anomaly.rows.columns import UnknownColumn, find, is_unnamed
from stream_anomaly.rows.request import FILE_COLUMN, Request
from stream_anomaly.rows.shaper import Shaper
from stream_anomaly_connectors.sources.file_base import Chunk, Reader

_FIRST_ROWS = 100


class File:
    """A reader's columns, under the names that the shaper knows them by."""

    def __init__(self, reader: Reader, sample: pa.RecordBatch, wanted: Sequence[str]) -> None:
        self.reader = reader
        self._with_name = FILE_COLUMN in wanted and FILE_COLUMN not in sample.schema.names
        wanted = [name for name in wanted if name != FILE_COLUMN or not self._with_name]
        if not all(find(name, sample.schema.names) for name in wanted):
            reader.discover()
            sample = reader.sample()
        known = dict.fromkeys(sample.schema.names)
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
        if self._with_name:
            same = to_arrow(np.zeros(len(rows), np.int32))
            columns[FILE_COLUMN] = pa.DictionaryArray.from_arrays(same, texts([self.reader.name]))
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def match_columns(readers: list[Reader], request: Request) -> tuple[Shaper, list[File]]:
    """The first file that has rows decides the columns, and the others must have them too."""
    shaper, files = None, []
    for reader in readers:
        if len(sample := reader.sample()):
            shaper = shaper or _make_shaper(reader, request)
            files.append(File(reader, sample, shaper.columns))
        elif (first := next(reader.chunks(sample.schema.names), None)) and first.broken:
            raise InputError(f"most lines of {reader.name} are broken; {first.example}")
    if shaper is None:
        raise InputError(f"{readers[0].name} has no rows" if len(readers) == 1 else "no file has any rows")
    return shaper, files


def _make_shaper(reader: Reader, request: Request) -> Shaper:
    if not request.all_numbers:
        with suppress(UnknownColumn):
            return Shaper(request, _first_cells(reader))
    reader.discover()
    sample = _first_cells(reader)
    if request.all_numbers:
        sample |= _later_cells(reader, [name for name in sample if not len(filled(sample[name]))])
    try:
        return Shaper(request, sample)
    except UnknownColumn as error:
        raise InputError(f"{reader.name}: {error}") from None


def _first_cells(reader: Reader) -> dict[str, pa.Array]:
    rows = reader.sample()
    cells = dict(zip(rows.schema.names, map(plain, rows.columns), strict=True))
    cells.setdefault(FILE_COLUMN, texts([reader.name]))
    return cells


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
