"""Tables that have their types already: Parquet and Arrow files, and tables in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.files.reader import MOST_CELLS, Chunk, column_names, flat, one_batch

_ROWS = 1 << 18
_SAMPLE_ROWS = 5000


class _Columnar:
    unit = "row"
    commas_likely = False

    def __init__(self, name: str, schema: pa.Schema, rows: int) -> None:
        self.name, self._rows = name, rows
        self.progress = 0.0
        self._empty = flat(pa.table([pa.nulls(0, field.type) for field in schema], schema.names))
        self.headings: list[str] = self._empty.schema.names
        self._names = dict(zip(column_names(self.headings, name), self.headings, strict=True))

    def sample(self) -> pa.RecordBatch:
        first = next(self._chunks(list(self._names), _SAMPLE_ROWS), None)
        return first.rows if first else one_batch(self._empty.rename_columns(list(self._names)))

    def discover(self) -> None:
        """The schema names all columns."""

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return self._chunks(columns, _ROWS)

    def _chunks(self, columns: Sequence[str], most: int) -> Iterator[Chunk]:
        done = 0
        for part in self._parts(columns, min(most, MOST_CELLS // max(len(columns), 1))):
            self.progress = (done + len(part)) / self._rows
            yield Chunk(one_batch(part), range(done + 1, done + 1 + len(part)))
            done += len(part)

    def _parts(self, columns: Sequence[str], rows: int) -> Iterable[pa.Table]:
        raise NotImplementedError


class ParquetReader(_Columnar):
    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name = path, name
        with self._open() as file:
            super().__init__(name, file.schema_arrow, file.metadata.num_rows)

    def _parts(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        written = [self._names[name] for name in columns]
        with self._open() as file:
            for batch in file.iter_batches(rows, columns=list(dict.fromkeys(written)), use_threads=False):
                table = flat(pa.Table.from_batches([batch]))
                yield table.select([table.schema.names.index(name) for name in written]).rename_columns(
                    columns
                )

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with _opened(self._path, self.name, "Parquet") as file:
            yield ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


class ArrowReader(_Columnar):
    """Arrow's file format, which is also called Feather."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        with _opened(path, name, "Arrow") as file:
            first_column = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0]))
            rows = sum(len(first_column.get_batch(n)) for n in range(first_column.num_record_batches))
            super().__init__(name, pa.ipc.open_file(file).schema, rows)

    def _parts(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        with _opened(self._path, self.name, "Arrow") as file:
            batches = pa.ipc.open_file(file)
            for number in range(batches.num_record_batches):
                (batch := batches.get_batch(number)).validate(full=True)  # it is taken as it lies on disk
                table = flat(pa.Table.from_batches([batch])).rename_columns(list(self._names))
                yield from _slices(table.select(columns), rows)


class TableReader(_Columnar):
    def __init__(self, table: pa.Table, name: str) -> None:
        super().__init__(name, table.schema, len(table))
        self._table = flat(table).rename_columns(list(self._names))

    def _parts(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        return _slices(self._table.select(columns), rows)


class Batches:
    """The rows that a `TableReader` gives, for one small table after another at a fraction of the cost."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._plain: list[str] = []  # the last table's names, once it was flat and they were proper

    def of(
        self, columns: list[pa.Array | pa.ChunkedArray], names: list[str]
    ) -> list[tuple[dict[str, Any], int]]:
        """Each batch's columns, and its length."""
        rows = len(columns[0])
        if names == self._plain and rows <= _ROWS and not any(own.type.num_fields for own in columns):
            return [(dict(zip(names, columns, strict=True)), rows)]
        table = flat(pa.table(columns, names))
        self._plain = column_names(table.schema.names, self._name)
        return [(dict(zip(self._plain, own.columns, strict=True)), len(own)) for own in _slices(table, _ROWS)]


def _slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


@contextmanager
def _opened(path: Path, name: str, form: str) -> Iterator[pa.NativeFile]:
    try:
        with pa.OSFile(str(path)) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged {form} file: {' '.join(str(error).split())}") from None
