"""Finds a CSV file's separator and header, below any title and above any row of units."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from stream_anomaly_connectors.sources.files.reader import check_width, column_names

_SEPARATORS = "\t;|,"  # in a tie the comma loses, as it may be a decimal mark
_ROWS = 200
_FIGURE = re.compile(r"[^\w]*\d")
_STAMP = re.compile(r"\s*(\d+[-/.:]\d+[-/.:]\d|\d{8})")
_DECIMAL_COMMA = re.compile(r"^-?(?:\d+,\d\d|\d+(?:\.\d{3})+,\d+)$", re.MULTILINE)
_DECIMAL_POINT = re.compile(r"^-?[\d,]+\.(?:\d\d?|\d{4,})$", re.MULTILINE)
_TIME_WORD = re.compile(r"time|date|\b(ts|ds|day)\b", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    headings: list[str]  # as they were written
    names: list[str]
    skip: int  # lines before the data
    padded: bool  # a space follows each separator
    commas_likely: bool  # as decimal marks


class _Row(NamedTuple):
    cells: list[str]
    end: int  # its last line's number


class _Table(NamedTuple):
    """The first lines, as one separator parts them."""

    separator: str
    rows: list[_Row]  # those that aren't blank
    width: int  # the commonest
    header: _Row | None


def find_layout(head: bytes, source: str) -> Layout:
    lines = [line.decode() for line in head.splitlines(keepends=True)[: 5 * _ROWS]]
    text = "".join(lines)
    table = max((_parted(lines, own, source) for own in _SEPARATORS if own in text), key=_fit, default=None)
    if table is None or _fit(table) <= (False, 0):  # one column
        table = _parted(lines, "\t", source)
    separator, rows, width, header = table
    if not rows:
        return Layout(separator, [], [], len(lines), False, False)
    if header:
        skip, padded = header.end, f"{separator} " in lines[header.end - 1]
        headings = _headings(header.cells, [row.cells for row in rows if row.end > skip], width)
    else:
        first = next(row for row in rows if len(row.cells) == width or _STAMP.match(row.cells[0]))
        skip, padded, headings = first.end - 1, False, [""] * max(width, len(first.cells))
    commas_likely = separator == ";" or _shows_decimal_commas([row.cells for row in rows if row.end > skip])
    return Layout(separator, headings, column_names(headings, source), skip, padded, commas_likely)


def _headings(header: list[str], data: list[list[str]], width: int) -> list[str]:
    """Rows may end in a separator that the header lacks, or the other way round."""
    headings = _without_blank_end(header)
    data = [cells for cells in data if len(cells) == width]
    if len(header) == width or all(not "".join(cells[len(headings) :]).strip() for cells in data):
        return headings + [""] * (width - len(headings))
    is_numbered = [cells[0] for cells in data] == [str(row + 1) for row in range(len(data))]
    return ["", *headings] if is_numbered else headings  # R gives its row numbers no heading


def _shows_decimal_commas(data: list[list[str]]) -> bool:
    text = "\n".join("\n".join(cells[:100]) for cells in data)
    return len(_DECIMAL_COMMA.findall(text)) > len(_DECIMAL_POINT.findall(text)) if "," in text else False


def _parted(lines: list[str], separator: str, source: str) -> _Table:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    for _ in islice(lines, _ROWS):
        try:
            cells = next(reader, [])
        except csv.Error:
            continue
        if "".join(cells).strip():
            rows.append(_Row(cells, reader.line_num))
    counts = Counter(len(cells) for cells, _ in rows if len(cells) > 1 or _FIGURE.match(cells[0]))
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    check_width(width, source)
    return _Table(separator, rows, width, _header(rows, width))


def _fit(table: _Table) -> tuple[bool, int]:
    """Whether a separator parts a header too, and how many rows it parts alike."""
    if table.width == 1:
        return False, 0
    if table.header and len(table.header.cells) == 1:
        return False, -1
    return table.header is not None, sum(len(row.cells) == table.width for row in table.rows)


def _header(rows: list[_Row], width: int) -> _Row | None:
    """Of the rows above the data, the one that most looks like names. None where the data starts at once."""
    body = [row.cells for row in rows if len(row.cells) == width]
    columns = list(zip(*body[len(body) // 2 :: 1 + len(body) // 30], strict=True))
    figures, stamps = (
        [i for i, cells in enumerate(columns) if 2 * len(list(filter(kind.match, cells))) >= len(cells)]
        for kind in (_FIGURE, _STAMP)
    )

    def words(cells: list[str]) -> int:
        return sum(bool(cells[i].strip()) and not _FIGURE.match(cells[i]) for i in figures if i < len(cells))

    def has_time(cells: list[str]) -> bool:
        return any(_STAMP.match(cells[i]) for i in stamps if i < len(cells))

    def is_data(cells: list[str]) -> bool:
        return len(cells) == width and bool(figures) and all(_FIGURE.match(cells[i]) for i in figures)

    def likeness(row: _Row) -> tuple[int, ...]:
        names = {cell.strip() for cell in row.cells} - {""}
        numeric = any(_FIGURE.match(name) for name in names)
        timely = any(_TIME_WORD.search(name) for name in names)
        return words(row.cells), min(len(names), width), not numeric, timely, -row.end

    start = next((index for index, row in enumerate(rows) if is_data(row.cells)), len(rows))
    above = [row for row in rows[:start] if (words(row.cells) or not figures) and not has_time(row.cells)]
    return max(above, key=likeness, default=None)


def _without_blank_end(cells: list[str]) -> list[str]:
    filled = [index for index, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1]
