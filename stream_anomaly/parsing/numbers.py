"""Numbers as people write them: 1234.5, 1.234,5, 1 234,5, (12), 12-, $12, 12%."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.parsing.cells import Ambiguous, contains, filled, matches, pick, show, try_cast
from stream_anomaly.points import Floats

_BARE = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[%s]\d{3}$"
_CURRENCY = "(AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|MXN|NOK|NZD|PLN|SEK|SGD|USD|ZAR)"
_REPLACEMENTS = (
    (r"^\s+|\s*%?\s*$|\s*\p{Sc}\s*", ""),
    (rf"^{_CURRENCY} *| *{_CURRENCY}$", ""),
    (r"[\x{2212}\x{2013}]", "-"),
    (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),
    (r"\b[ '\x{2019}](\d{3})\b", r"\1"),
    (r"(?i)^true$", "1"),
    (r"(?i)^false$", "0"),
)
_OTHER = {".": ",", ",": "."}


class Numbers:
    """Reads one column, and learns from it whether the decimal mark is a point or a comma.

    `commas_likely` is for a file with semicolons, which has them because its commas are decimal marks. Until
    the mark is known, `1.234` is ambiguous in such a file, and `1,234` in any other.
    """

    def __init__(self, name: str, mark: str | None = None, commas_likely: bool = False) -> None:
        self._name, self._likely = name, "," if commas_likely else "."
        self.mark = mark

    def __call__(self, column: pa.Array) -> Floats:
        """NaN where a cell is empty or no number."""
        if not pa.types.is_string(column.type):
            return _from_typed(column)
        if self.mark is None and contains(column, _OTHER[self._likely]):
            self.infer_from(column)
            if self.mark is None:
                self._refuse_ambiguous(_normalize(column))
        return _from_text(column, self.mark or self._likely)

    def infer_from(self, column: pa.Array) -> None:
        if self.mark or not pa.types.is_string(column.type):
            return
        text = _normalize(pick(column, matches(column, "[.,]")).slice(0, 50_000))
        text = pick(text, ~matches(text, _AMBIGUOUS % ".,"))
        points, commas = (np.count_nonzero(matches(text, _written_with(mark))) for mark in ".,")
        if points != commas:
            self.mark = "." if points > commas else ","
        elif matches(column, r"^[1-9]\d\d$").any():
            # Beside a plain 987, 1,230 has a thousands separator: fixed decimals would give 987,000.
            grouped = [mark for mark in ".," if matches(column, rf"^[1-9]\d?\d?[{mark}]\d\d0$").any()]
            self.mark = self._likely if grouped == [_OTHER[self._likely]] else None

    def _refuse_ambiguous(self, text: pa.Array) -> None:
        if (ambiguous := matches(text, _AMBIGUOUS % _OTHER[self._likely])).any():
            raise Ambiguous(
                f"{show(text, int(ambiguous.argmax()))} in column {self._name!r} may have a decimal "
                "mark or a thousands separator; name the decimal mark with --decimal . or --decimal , "
                "(`decimal` in a config)"
            )


def is_numeric(column: pa.Array) -> bool:
    """Whether most of what the column holds are numbers, as opposed to words, flags or codes like 007."""
    cells = filled(column)
    if not pa.types.is_string(cells.type):
        return len(cells) > 0 and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))
    if matches(cells, r"^\s*0\d+\s*$").any():
        return False
    if try_cast(cells, pa.float64()) is not None:
        return len(cells) > 0
    cells = pick(cells, ~matches(cells, "^#"))  # a spreadsheet's errors stand where numbers would
    numbers = pick(cells, matches(cells, r"\pN"))
    readable = ~np.isnan(_from_text(numbers, ".")) | ~np.isnan(_from_text(numbers, ","))
    return 2 * int(readable.sum()) > len(cells)


def _from_typed(column: pa.Array) -> Floats:
    if pa.types.is_float64(column.type):
        return to_numpy(column, np.nan)
    if pa.types.is_int64(column.type) and not column.null_count:
        return to_numpy(column).astype(np.float64)
    if pa.types.is_duration(column.type):
        return _from_typed(column.cast(pa.duration("ns"), safe=False).view(pa.int64())) / 1e9
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
        return to_numpy(column.cast(pa.float64(), safe=False), np.nan)
    return np.full(len(column), np.nan)


def _from_text(column: pa.Array, mark: str) -> Floats:
    bare = column
    if mark == ",":  # a point must not pass for the decimal mark
        bare = pc.replace_substring(column, ".", "_") if contains(column, ".") else column
        bare = pc.replace_substring(bare, ",", ".")
    if (numbers := try_cast(bare, pa.float64())) is not None:
        return to_numpy(numbers, np.nan)
    values = np.full(len(column), np.nan)
    is_bare = matches(bare, _BARE)
    values[is_bare] = to_numpy(pick(bare, is_bare).cast(pa.float64()))
    rest = pick(column, ~is_bare).dictionary_encode(null_encoding="encode")
    values[~is_bare] = _from_normalized(_normalize(rest.dictionary), mark)[to_numpy(rest.indices)]
    return values


def _from_normalized(text: pa.Array, mark: str) -> Floats:
    values = np.full(len(text), np.nan)
    readable = matches(text, _written_with(mark))
    digits = pc.replace_substring(pc.replace_substring(pick(text, readable), _OTHER[mark], ""), mark, ".")
    values[readable] = to_numpy(digits.cast(pa.float64()))
    return values


def _normalize(text: pa.Array) -> pa.Array:
    """Only digits, a leading sign and the two marks are left of a number."""
    text = pc.utf8_rtrim(pc.utf8_ltrim(text, " $€£"), " %€")  # the usual signs, which need no pattern
    if not (odd := matches(text, r"[^-\d.,]|\d-")).any():
        return text
    some = pc.utf8_normalize(
        pc.replace_substring_regex(pick(text, odd), r"\p{No}", "?"), "NFKC"
    )  # 10² isn't 102
    for pattern, replacement in _REPLACEMENTS:
        some = pc.replace_substring_regex(some, pattern, replacement)
    return pc.replace_with_mask(text, to_arrow(odd), some)


def _written_with(mark: str) -> str:
    point, group = re.escape(mark), re.escape(_OTHER[mark])
    grouped = (
        rf"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"  # 1,000,000 or 10,00,000
    )
    return rf"^[+-]?((\d+|{grouped})({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$"
