"""Writes a table as CSV, TSV, JSON Lines, Parquet or a workbook."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import text_scalar, texts
from stream_anomaly.cli.outputs import JSON, writing
from stream_anomaly.parsing.cells import as_text, plain

_FORMS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "workbook",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}
_PART = 50_000  # rows of text at a time
_FORMULA = r"^(\s*[=+\-@])"
_HARMLESS = r"^\s*[+-][-\d\s.,:/()%\p{Sc}]*([eE][+-]?\d+)?$"  # -1,5 or +49 30 1234, with no name to call


def form_of(path: Path) -> str:
    return _FORMS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "csv")


@contextmanager
def table_writer(
    path: Path, schema: pa.Schema, separator: str = ",", decimal: str = "."
) -> Iterator[Callable[[pa.Table], None]]:
    """Takes a table in parts, and writes each while the next is made, in the form that the name says."""
    if (form := form_of(path)) == "workbook":
        from stream_anomaly.cli.workbook import workbook_writer

        with workbook_writer(path, schema.names) as write_rows:
            yield lambda table: write_rows(table.cast(schema))
        return
    separator = "\t" if form == "tsv" else separator

    last: Future[None] = Future()
    last.set_result(None)

    def write_text(table: pa.Table) -> None:
        for start in range(0, len(table), _PART):
            columns = [plain(column) for column in table.slice(start, _PART).columns]
            file.write(_json(schema.names, columns) if form == "json" else _csv(columns, separator, decimal))

    def write_behind(table: pa.Table) -> None:
        nonlocal last
        last.result()
        last = behind.submit(write, table)

    with ExitStack() as stack:
        file, write = stack.enter_context(writing(path)), write_text
        if form == "parquet":
            from pyarrow import parquet

            repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
            write = stack.enter_context(parquet.ParquetWriter(file, schema, use_dictionary=repeating)).write
        elif form != "json":
            file.write(_csv([texts([name]) for name in schema.names], separator, decimal))
        behind = stack.enter_context(ThreadPoolExecutor(1))
        yield write_behind
        last.result()


def _json(names: list[str], columns: list[pa.Array]) -> bytes:
    fields = {f"column{place}": name for place, name in enumerate(names)}
    row = msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    return JSON.encode_lines(list(map(row, *(_iso(column).to_pylist() for column in columns))))


def _csv(columns: list[pa.Array], separator: str, decimal: str) -> pa.Buffer:
    """Arrow's own writer would put quotes around all text, and has no decimal comma."""
    cells = [_cells(column, separator, decimal) for column in columns]
    if len(cells) == 1:  # a blank line is no row
        cells[0] = pc.replace_substring_regex(cells[0].fill_null(text_scalar("")), "^$", '""')
    lines = pc.binary_join_element_wise(*cells, text_scalar(separator), null_handling="replace")
    lines = pc.binary_join_element_wise(lines, text_scalar(""), text_scalar("\n"))
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _cells(column: pa.Array, separator: str, decimal: str) -> pa.Array:
    if pa.types.is_floating(column.type):
        cells = column.cast(pa.string())
        return cells if decimal == "." else _quoted(pc.replace_substring(cells, ".", decimal), separator)
    if pa.types.is_nested(column.type):
        column = texts([JSON.encode(cell).decode() for cell in column.to_pylist()])
    if (
        pa.types.is_integer(column.type)
        or pa.types.is_boolean(column.type)
        or pa.types.is_temporal(column.type)
    ):
        return as_text(_iso(column))
    distinct = as_text(column).dictionary_encode()
    return _quoted(_no_formulas(distinct.dictionary), separator).take(distinct.indices)


def _iso(column: pa.Array) -> pa.Array:
    if not pa.types.is_timestamp(column.type):
        return column
    distinct = column.dictionary_encode()
    times, seconds = distinct.dictionary, distinct.dictionary.cast(pa.timestamp("s"), safe=False)
    if seconds.cast(times.type).equals(times):
        times = seconds.cast(pa.timestamp("s", times.type.tz))
    in_utc = times.type.tz == "UTC"  # Arrow looks the zone up for each time, which is ten times as slow
    cells = (times.cast(pa.timestamp(times.type.unit)) if in_utc else times).cast(pa.string())
    cells = pc.binary_replace_slice(cells, 10, 11, "T")
    return (pc.binary_replace_slice(cells, 99, 99, "Z") if in_utc else cells).take(distinct.indices)


def _quoted(cells: pa.Array, separator: str) -> pa.Array:
    if not pc.any(special := pc.match_substring_regex(cells, f'["\r\n{separator}]')).as_py():
        return cells
    quote, doubled = text_scalar('"'), pc.replace_substring(cells, '"', '""')
    return pc.if_else(special, pc.binary_join_element_wise(quote, quote, doubled), cells)


def _no_formulas(cells: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running text such as =HYPERLINK(...)."""
    if not pc.any(pc.match_substring_regex(cells, _FORMULA)).as_py():
        return cells
    return pc.if_else(
        pc.match_substring_regex(cells, _HARMLESS), cells, pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    )
