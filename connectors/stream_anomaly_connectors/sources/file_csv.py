"""CSV and TSV, with every cell as the text that was written."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stream_anomaly_connectors.sources.file_base import Chunk, one_batch, quote_line
from stream_anomaly_connectors.sources.file_layout import find_layout
from stream_anomaly_connectors.sources.file_lines import LONGEST_LINE, Lines, count_lines

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")


class CsvReader:
    unit = "line"

    def __init__(self, lines: Lines, head: bytes) -> None:
        self._lines, self.name = lines, lines.name
        self._layout = find_layout(head, self.name)
        self.commas_likely = self._layout.separator == ";"
        separator = re.escape(self._layout.separator).encode()
        quoted = rb'"(?:[^"]++|"")*+'
        field = rb'(?:%s" *+|(?!")[^\r\n%s]*+)' % (quoted, separator)
        loose_field = rb'(?:%s"|(?!"))[^%s]*+' % (quoted, separator)
        self._open_line = re.compile(rb"(?:%s%s)*+%s\Z" % (loose_field, separator, quoted))
        self._open_record = re.compile(rb"(?:%s%s)*+%s\Z" % (field, separator, quoted))
        self._record = re.compile(rb"(?:%s%s)*+%s(?:\r\n?|\n|\Z)" % (field, separator, field))
        self._blank = b' \t\r\n"\x1a' + self._layout.separator.encode()

    @property
    def progress(self) -> float:
        return self._lines.progress

    def sample(self) -> pa.RecordBatch:
        head = self._lines.head().decode(errors="replace").encode()
        first = next(self._chunks([head], self._layout.names), None)
        return first.rows if first else pa.RecordBatch.from_arrays([], [])

    def discover(self) -> None:
        """The header names all columns."""

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return self._chunks(self._lines.blocks(), columns)

    def _chunks(self, blocks: Iterable[bytes], columns: Sequence[str]) -> Iterator[Chunk]:
        line, rest, garbled = 1, b"", False
        spaced_quote = self._layout.separator.encode() + b' "'
        for block in blocks:
            start = 0
            while line <= self._layout.skip and start < len(block) and (title := _LINE.match(block, start)):
                start, line = title.end(), line + 1
            block = rest + block[start:]
            if not block.isascii() and (mended := block.decode(errors="replace").encode()) != block:
                block, garbled = mended, True
            if self._layout.padded:  # Arrow takes a quote for one only at the very start of a field
                block = block.replace(spaced_quote, spaced_quote.replace(b" ", b""))
            if block:
                chunk, line, rest = self._quickly(block, line, columns) or self._carefully(
                    block, line, columns
                )
                yield self._without_garbled(chunk) if garbled else chunk
        if rest:
            yield self._carefully(rest, line, columns, last=True)[0]

    def _quickly(self, block: bytes, line: int, columns: Sequence[str]) -> tuple[Chunk, int, bytes] | None:
        """None unless each line is one row or one broken line, and there is no blank one."""
        table, misfits = self._parse(block, columns)
        count = len(table) + len(misfits)
        last_line = block.rfind(b"\n", 0, -1) + 1
        if b'"' in block and (count != count_lines(block) or self._open_line.match(block, last_line)):
            return None
        if any(not text.strip(self._blank) for _, text, _ in misfits):
            return None
        if all(column.null_count for column in table.columns):
            blank = reduce(pc.and_, (column.is_null() for column in table.columns))
            if pc.any(blank).as_py():
                return None
        return self._chunk(table, range(line, line + count), misfits, []), line + count, b""

    def _carefully(
        self, block: bytes, line: int, columns: Sequence[str], last: bool = False
    ) -> tuple[Chunk, int, bytes]:
        """Line by line, so that a quote that is never closed costs its own line and no other."""
        records, places, broken = [], [], []
        start = end = 0
        for text in block.splitlines(keepends=True):
            if start >= end:
                record = text
                if b'"' in text and self._open_line.match(text):
                    if found := self._record.match(block, start):
                        record, end = found.group(), found.end()
                    elif (
                        not last
                        and len(block) - start < LONGEST_LINE
                        and self._open_record.match(block, start)
                    ):
                        break
                    else:
                        record = b""
                        broken.append((line, text, "has a quote that is never closed"))
                if record.strip(self._blank):
                    records.append(record)
                    places.append(line)
            start, line = start + len(text), line + 1
        table, misfits = self._parse(b"".join(records), columns)
        return self._chunk(table, places, misfits, broken), line, block[start:]

    def _without_garbled(self, chunk: Chunk) -> Chunk:
        """Bytes that aren't UTF-8 matter only in the columns that are read."""
        garbled = reduce(pc.or_kleene, (pc.match_substring(cells, "\ufffd") for cells in chunk.rows.columns))
        lost = pc.indices_nonzero(garbled).to_pylist()
        if not lost:
            return chunk
        example = f"{self.name} line {chunk.places[lost[0]]} is not UTF-8; save the file as UTF-8"
        rows = chunk.rows.filter(pc.or_kleene(pc.invert(garbled), garbled.is_null()))
        return Chunk(rows, np.delete(chunk.places, lost), chunk.broken + len(lost), chunk.example or example)

    def _parse(self, block: bytes, columns: Sequence[str]) -> tuple[pa.Table, list[tuple[int, bytes, int]]]:
        """The rows, and the index, text and width of those that have too few or too many fields."""
        if not block:
            return pa.table({name: pa.nulls(0, pa.string()) for name in columns}), []
        misfits = []

        def note(row: csv.InvalidRow) -> str:
            misfits.append((row.number - 1, row.text.encode(), row.actual_columns))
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

    def _chunk(
        self,
        table: pa.Table,
        places: range | list[int],
        misfits: list[tuple[int, bytes, int]],
        broken: list[tuple[int, bytes, str]],
    ) -> Chunk:
        if isinstance(places, range) and not misfits:
            return Chunk(one_batch(table), places)
        expected = len(self._layout.names)
        broken += [
            (places[row], text, f"has {width} field{'s' * (width > 1)}, not {expected}")
            for row, text, width in misfits
        ]
        numbers = np.delete(np.array(places, np.int64), [row for row, _, _ in misfits])
        example = ""
        if broken:
            place, text, problem = min(broken)
            example = quote_line(text, self.name, place, problem)
        return Chunk(one_batch(table), numbers, len(broken), example)
