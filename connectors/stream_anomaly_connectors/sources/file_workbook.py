"""A sheet of an Excel or OpenDocument workbook, as CSV, whose reader finds the header below any title."""

import csv
from io import StringIO
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from stream_anomaly.errors import InputError, suggest


def sheet_as_csv(path: Path, name: str, sheet: str | None) -> bytes:
    """Without `sheet`, the only one that has cells."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = book.get_sheet_by_name(_choose(book, name, sheet), load_merged_cells=False).to_python(
                skip_empty_area=False
            )
    except CalamineError as error:
        raise InputError(f"{name} is a zip archive, or a damaged or encrypted workbook: {error}") from None
    margin = next(
        (n for n, column in enumerate(zip(*rows, strict=True)) if any(cell != "" for cell in column)), 0
    )
    text = StringIO()
    csv.writer(text).writerows(map(_as_shown, row[margin:]) for row in rows)
    return text.getvalue().encode()


def _choose(book: CalamineWorkbook, name: str, sheet: str | None) -> str:
    names = book.sheet_names
    if sheet is None:
        filled = [
            own for own in names if book.get_sheet_by_name(own, load_merged_cells=False).height
        ] or names[:1]
        if len(filled) > 1:
            raise InputError(f"{name} has several sheets; name one with --sheet: {', '.join(filled)}")
        return filled[0]
    for own in names:
        if own.strip().casefold() == sheet.strip().casefold():
            return own
    raise InputError(f"{name} has no sheet {sheet!r}; {suggest(sheet, names)}")


def _as_shown(cell: Any) -> Any:
    """A workbook holds whole numbers as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
