"""CSV and TSV, with every cell as the text that was written."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stream_anomaly_connectors.sources.files.layout import Layout, find_layout
from stream_anomaly_connectors.sources.files.lines import Lines, count_lines, halved
from stream_anomaly_connectors.sources.files.quotes import LINE, Quotes
from stream_anomaly_connectors.sources.files.reader import Chunk, one_batch, quote_line


class CsvReader:
    unit = "line"

    def __init__(self, lines: Lines) -> None:
        self._lines, self.name = lines, lines.name
        self._layout = find_layout(lines.head(), self.name)
        self._parser = CsvParser(self._layout, self.name)
        self.headings, self.commas_likely = self._layout.headings, self._layout.commas_likely

    @property
    def progress(self) -> float:
        return self._lines.progress

    def sample(self) -> pa.RecordBatch:
        first = next(self._chunks([self._lines.head()], self._layout.names), None)
        return first.rows if first else pa.RecordBatch.from_arrays([], [])

    def discover(self) -> None:
        """The header names all columns."""

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return self._chunks(self._lines.blocks(), columns)

    def _chunks(self, blocks: Iterable[bytes], columns: Sequence[str]) -> Iterator[Chunk]:
        line, rest = 1, b""
        for block in (piece for whole in blocks for piece in halved(whole, len(self._layout.names))):
            start = 0
            while line <= self._layout.skip and start < len(block) and (title := LINE.match(block, start)):
                start, line = title.end(), line + 1
            if block := rest + block[start:]:
                chunk, line, rest = self._parser.parse(block, line, columns, last=False)
                yield chunk
        if rest:
            yield self._parser.parse(rest, line, columns, last=True)[0]


class CsvParser:
    """Arrow reads the rows. Only those that it can't are looked at one by one."""

    def __init__(self, layout: Layout, name: str) -> None:
        self._layout, self._name = layout, name
        self._separator, self._width = layout.separator.encode(), len(layout.names)
        self._quotes = Quotes(layout.separator, self._width)
        self._blank = b' \t"\x1a' + self._separator
        self._ragged = False  # whether the file's writer has left off empty cells

    def parse(self, block: bytes, line: int, columns: Sequence[str], last: bool) -> tuple[Chunk, int, bytes]:
        """The rows of the lines from number `line` on, the next line's number, and an unfinished record."""
        if self._layout.padded:  # Arrow takes a quote for one only at the very start of a field
            block = block.replace(self._separator + b' "', self._separator + b'"')
        table, misfits = self._by_arrow(block, columns)
        count = len(table) + len(misfits)
        lines: Sequence[int] = range(line, line + count + 1)
        faults, rest = {}, b""
        if b'"' in block and (count != count_lines(block) or self._ends_open(block)):
            records, lines, unclosed, rest = self._quotes.split(block, line, last)
            faults = {row: (records[row], "has a quote that is never closed") for row in unclosed}
            if faults or rest:
                table, misfits = self._by_arrow(_joined(records, faults), columns)
        elif misfits or _empty_rows(table):
            records = block.splitlines()
        else:
            return Chunk(one_batch(table), range(line, line + count)), line + count, b""
        if misfits:
            faults |= self._mend(records, misfits, ended=block.endswith((b"\n", b"\r")))
            table, _ = self._by_arrow(_joined(records, faults), columns)
        blank = [row for row in _empty_rows(table) if not records[row].strip(self._blank)]
        kept = np.delete(np.arange(len(table)), blank)
        rows = one_batch(table).take(pa.Array.from_buffers(pa.int64(), len(kept), [None, pa.py_buffer(kept)]))
        example = ""
        if faults:
            text, problem = faults[first := min(faults)]
            example = quote_line(text, f"{self._name} line {lines[first]}", problem)
        return Chunk(rows, np.fromiter(lines, np.int64)[kept], len(faults), example), lines[-1], rest

    def _ends_open(self, block: bytes) -> bool:
        return self._quotes.first_open(block, block.rfind(b"\n", 0, -1) + 1) < len(block)

    def _mend(
        self, records: list[bytes], widths: dict[int, int], ended: bool
    ) -> dict[int, tuple[bytes, str]]:
        """Adds or removes empty cells at the end. Returns the records that this doesn't help, and why."""
        faults = {}
        for row, width in widths.items():
            text = records[row]
            is_remark = width == 1 and not text[:1].isdigit()
            is_torn = not (ended or self._ragged) and row == len(records) - 1  # its last number may be too
            if not text.strip(self._blank):
                records[row] = b""
            elif width < self._width and not (is_remark or is_torn):
                records[row], self._ragged = text + self._separator * (self._width - width), True
            elif width > self._width and text.endswith(self._separator * (width - self._width)):
                records[row] = text[: self._width - width]
            else:
                faults[row] = text, f"has {width} field{'s' * (width > 1)}, not {self._width}"
        return faults

    def _by_arrow(self, block: bytes, columns: Sequence[str]) -> tuple[pa.Table, dict[int, int]]:
        """The rows, and the width of each record that has too few or too many fields."""
        if not block:
            return pa.table({name: pa.nulls(0, pa.string()) for name in columns}), {}
        misfits = {}

        def note(row: csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.actual_columns
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._layout.names),
            csv.ParseOptions(
                delimiter=self._layout.separator,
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
        return table, misfits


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
