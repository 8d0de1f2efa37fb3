"""Writes results to files, whole or not at all, and never over an input."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.errors import InputError
from stream_anomaly.rows.cells import plain

STANDARD = Path("-")
_FORMS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}
_JSON = msgspec.json.Encoder(enc_hook=str)
_NOT_WRITTEN = (".xlsx", ".xls", ".ods")
_FORMULA = r"^(\s*[=+\-@])"
_HARMLESS = r"^\s*[+-][-\d\s.,:/()%\p{Sc}]*([eE][+-]?\d+)?$"  # -1,5 or +49 30 1234, with no name to call


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    taken = [path for path in inputs if path and path != STANDARD]
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.suffix.lower() in _NOT_WRITTEN:
            raise InputError(f"cannot write {path}: no workbook is written; name it .csv, which Excel opens")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no such folder")
        if any(path.resolve() == other.resolve() for other in taken):
            raise InputError(f"{path} is an input or another output already; choose another name")
        taken.append(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if all goes well, or is then copied to `-`, a device or a pipe."""
    is_stream = path == STANDARD or (path.exists() and not path.is_file())
    with tempfile.TemporaryDirectory(
        prefix=".stream-anomaly-", dir=None if is_stream else path.resolve().parent
    ) as folder:
        scratch = Path(folder) / "output"
        yield scratch
        if not is_stream:
            if path.exists():
                shutil.copymode(path, scratch)
            scratch.replace(path.resolve())
            return
        with scratch.open("rb") as written, ExitStack() as stack:
            shutil.copyfileobj(
                written, sys.stdout.buffer if path == STANDARD else stack.enter_context(path.open("wb"))
            )


def form_of(path: Path) -> str:
    return _FORMS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "csv")


def write_lines(path: Path, records: Iterable[Any]) -> None:
    with _writing(path) as file:
        for record in records:
            file.write(_JSON.encode(record) + b"\n")


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Writes a table in parts, in the form that the name says."""
    with _writing(path) as file:
        if (form := form_of(path)) == "json":
            yield lambda table: file.write(_JSON.encode_lines(_with_iso_times(table).to_pylist()))
        elif form == "parquet":
            from pyarrow import parquet

            with parquet.ParquetWriter(file, schema) as writer:
                yield writer.write_table
        else:
            from pyarrow import csv

            heading = _for_spreadsheets(schema.empty_table()).schema
            options = csv.WriteOptions(delimiter="\t" if form == "tsv" else ",")
            with csv.CSVWriter(file, heading, write_options=options) as writer:
                yield lambda table: writer.write_table(_for_spreadsheets(table))


def write_csv(path: Path, table: pa.Table, separator: str, decimal: str) -> None:
    """For a user's own table. pandas is slower than Arrow, but puts no quotes around cells that had none."""
    import pandas as pd

    frame = _for_spreadsheets(table).to_pandas(
        types_mapper=lambda kind: None if kind == pa.float64() else pd.ArrowDtype(kind)
    )
    with _writing(path) as file:
        file.write(frame.to_csv(sep=separator, decimal=decimal, index=False).encode())


@contextmanager
def _writing(path: Path) -> Iterator[pa.NativeFile]:
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with replacing(path) as scratch, pa.output_stream(scratch, compression, buffer_size=1 << 16) as file:
        yield file


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    columns = [
        _no_formulas(own) if pa.types.is_string(own.type) else own for own in map(plain, table.columns)
    ]
    return _with_iso_times(pa.table(columns, _no_formulas(pa.array(table.column_names)).to_pylist()))


def _with_iso_times(table: pa.Table) -> pa.Table:
    columns = []
    for column in table.columns:
        if pa.types.is_timestamp(column.type):
            seconds = column.cast(pa.timestamp("s", column.type.tz), safe=False)
            column = (seconds if seconds.cast(column.type).equals(column) else column).cast(pa.string())
            column = pc.binary_replace_slice(column, 10, 11, "T")
        columns.append(column)
    return pa.table(columns, table.column_names)


def _no_formulas(texts: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running text such as =HYPERLINK(...)."""
    if not pc.any(pc.match_substring_regex(pc.unique(texts), _FORMULA)).as_py():
        return texts
    return pc.if_else(
        pc.match_substring_regex(texts, _HARMLESS), texts, pc.replace_substring_regex(texts, _FORMULA, r"'\1")
    )
