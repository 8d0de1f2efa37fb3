"""CSV, TSV and access logs, with every cell as the text that was written."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stream_anomaly.arrays import to_arrow
from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.files.access_log import LogParser, is_access_log
from stream_anomaly_connectors.sources.files.layout import Layout, find_layout
from stream_anomaly_connectors.sources.files.lines import LINE, Lines, count_lines, end_of, halved
from stream_anomaly_connectors.sources.files.quotes import Quotes
from stream_anomaly_connectors.sources.files.reader import Chunk, one_batch, quote_line
from stream_anomaly_connectors.sources.files.second_table import second_header


class CsvReader:
    unit = "line"

    def __init__(self, lines: Lines) -> None:
        self._lines, self.name = lines, lines.name
        self._parser = line_parser(lines.head(), self.name)
        self._layout = self._parser.layout
        self.headings, self.commas_likely = self._layout.headings, self._layout.commas_likely

    @property
    def progress(self) -> float:
        return self._lines.progress

    def sample(self) -> pa.RecordBatch:
        first = next(self._chunks([self._lines.head()], self._layout.names), None)
        return first.rows if first else one_batch(_no_rows(self._layout.names))

    def discover(self) -> None:
        """The header names all columns."""

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return self._chunks(self._lines.blocks(), columns)

    def _chunks(self, blocks: Iterable[bytes], columns: Sequence[str]) -> Iterator[Chunk]:
        line, rest, count = 1, b"", 0
        for block in chain((piece for whole in blocks for piece in halved(whole, len(self.headings))), [b""]):
            start = 0
            while line <= self._layout.skip and start < len(block):
                start, line = end_of(LINE, block, start), line + 1
            if text := rest + block[start:]:
                chunk, following, rest = self._parser.parse(text, line, columns, last=not block)
                if header := second_header(self._layout, text, line, chunk, below_data=count > 0):
                    raise InputError(
                        f"{self.name} has another table from line "
                        f"{self._lines.numbered(chunk._replace(broken=[header])).broken[0]} on; "
                        "save each table in a file of its own"
                    )
                line, count = following, count + len(chunk.rows)
                yield self._lines.numbered(chunk)


def line_parser(head: bytes, source: str) -> "CsvParser | LogParser":
    """For the file that starts with these lines."""
    return LogParser() if is_access_log(head) else CsvParser(find_layout(head, source))


class CsvParser:
    """Arrow reads the rows. Only those that it can't are looked at one by one."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._separator, self._width = layout.separator.encode(), len(layout.names)
        self._quotes = Quotes(layout.separator, self._width)
        self._blank = b' \t"\x1a' + self._separator
        self._ragged = False  # whether the file's writer has left off empty cells

    def parse(self, block: bytes, line: int, columns: Sequence[str], last: bool) -> tuple[Chunk, int, bytes]:
        """The rows of the lines from number `line` on, the next line's number, and an unfinished record."""
        if self.layout.padded:  # Arrow takes a quote for one only at the very start of a field
            for start in (self._separator, b"\n"):
                block = re.sub(re.escape(start) + b' +"', start + b'"', block.lstrip(b" ") or block)
        table, uneven = self._by_arrow(block, columns)
        count = len(table) + len(uneven)
        lines: Sequence[int] = range(line, line + count + 1)
        faults, rest = {}, b""
        if b'"' in block and (count != count_lines(block) or self._ends_open(block)):
            records, lines, unclosed, rest = self._quotes.split(block, line, last)
            faults = {row: (records[row], "has a quote that is never closed") for row in unclosed}
            if faults or rest:
                table, uneven = self._by_arrow(_joined(records, faults), columns)
        elif uneven or _empty_rows(table):
            records = block.splitlines()
        else:
            return Chunk(one_batch(table), range(line, line + count)), line + count, b""
        if uneven:
            faults |= self._repair(records, uneven, ended=block.endswith((b"\n", b"\r")))
            table, _ = self._by_arrow(_joined(records, faults), columns)
        blank = [row for row in _empty_rows(table) if not records[row].strip(self._blank)]
        kept = np.delete(np.arange(len(table)), blank)
        rows, broken = one_batch(table).take(to_arrow(kept)), [lines[row] for row in sorted(faults)]
        fault = quote_line(*faults[min(faults)]) if faults else ""
        return Chunk(rows, np.fromiter(lines, np.int64)[kept], broken, fault), lines[-1], rest

    def _ends_open(self, block: bytes) -> bool:
        return self._quotes.first_open(block, block.rfind(b"\n", 0, -1) + 1) < len(block)

    def _repair(
        self, records: list[bytes], widths: dict[int, int], ended: bool
    ) -> dict[int, tuple[bytes, str]]:
        """Adds or removes empty cells at the end. Returns the records that this doesn't help, and why."""
        faults = {}
        for row, width in widths.items():
            text = records[row]
            is_comment = width == 1 and not text[:1].isdigit()
            # The last line of a file that is still being written may end within a number.
            is_cut_short = not (ended or self._ragged) and row == len(records) - 1
            if not text.strip(self._blank):
                records[row] = b""
            elif width < self._width and not (is_comment or is_cut_short):
                records[row], self._ragged = text + self._separator * (self._width - width), True
            elif width > self._width and text.endswith(self._separator * (width - self._width)):
                records[row] = text[: self._width - width]
            else:
                faults[row] = text, f"has {width} field{'s' * (width > 1)}, not {self._width}"
        return faults

    def _by_arrow(self, block: bytes, columns: Sequence[str]) -> tuple[pa.Table, dict[int, int]]:
        """The rows, and the width of each record that has too few or too many fields."""
        if not block:
            return _no_rows(columns), {}
        uneven = {}

        def note(row: csv.InvalidRow) -> str:
            uneven[row.number - 1] = row.actual_columns
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self.layout.names),
            csv.ParseOptions(
                delimiter=self.layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=list(columns),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, uneven


def _no_rows(columns: Sequence[str]) -> pa.Table:
    return pa.table([pa.nulls(0, pa.string()) for _ in columns], list(columns))


def _joined(records: list[bytes], broken: Iterable[int]) -> bytes:
    """Makes blank lines of the broken records, so that each of the others keeps its index."""
    for row in broken:
        records[row] = b""
    return b"\n".join([*records, b""])


def _empty_rows(table: pa.Table) -> list[int]:
    """Blank lines are among them."""
    if not all(column.null_count for column in table.columns):
        return []
    return list(pc.indices_nonzero(reduce(pc.and_, (own.is_null() for own in table.columns))).to_pylist())
