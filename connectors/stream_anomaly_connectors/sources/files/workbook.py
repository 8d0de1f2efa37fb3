"""A sheet of an Excel or OpenDocument workbook, as CSV, whose reader finds the header below any title."""

import csv
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from stream_anomaly.errors import InputError, suggest
from stream_anomaly_connectors.sources.files.reader import check_width

_CELLS = 1 << 16  # written at a time


def sheet_as_csv(path: Path, name: str, sheet: str | None) -> Iterator[bytes]:
    """Each row is on the line of its number."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            cells = _only_table(book, name) if sheet is None else _named(book, name, sheet)
    except CalamineError as error:
        if "Cell limit" in str(error):
            raise InputError(
                f"{name} has a sheet that spans more than 100 million cells, which is the limit; "
                "clear the cells that lie far from its table"
            ) from None
        raise InputError(f"{name} is a damaged or encrypted workbook: {error}") from None
    if not cells.height:
        return
    check_width(cells.width, name)
    rows = cells.iter_rows()
    while some := list(islice(rows, _CELLS // cells.width)):
        text = StringIO()
        csv.writer(text).writerows(_as_shown(row[-cells.width :]) for row in some)
        yield text.getvalue().encode()


def _only_table(book: CalamineWorkbook, name: str) -> CalamineSheet:
    """Hidden sheets don't count, and nor do those with a single row or column, which are notes."""
    shown = [own.name for own in book.sheets_metadata if own.visible == SheetVisibleEnum.Visible]
    rivals: list[str] = []
    best, likeness = None, -1
    for sheet in (book.get_sheet_by_name(own, load_merged_cells=False) for own in shown):
        if (own := min(sheet.height, sheet.width, 2)) > likeness:
            best, rivals, likeness = sheet, [], own
        rivals += [sheet.name] * (own == likeness)
    if best is None or (likeness and len(rivals) > 1):
        names = ", ".join(rivals or book.sheet_names)
        raise InputError(f"{name} has several sheets; name one with --sheet: {names}")
    return best


def _named(book: CalamineWorkbook, name: str, sheet: str) -> CalamineSheet:
    for own in book.sheet_names:
        if own.strip().casefold() == sheet.strip().casefold():
            return book.get_sheet_by_name(own, load_merged_cells=False)
    raise InputError(f"{name} has no sheet {sheet!r}; {suggest(sheet, book.sheet_names)}")


def _as_shown(row: list[Any]) -> list[Any]:
    """A workbook holds whole numbers as floats."""
    if row.count("") == len(row):
        return []
    return [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in row]
