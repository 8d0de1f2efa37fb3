"""What every reader of a table offers, and the limits that they share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.errors import InputError

MOST_COLUMNS = 10_000
MOST_CELLS = 1 << 22  # in a chunk
BROKEN_LINE = "broken line"


class Chunk(NamedTuple):
    rows: pa.RecordBatch
    places: range | NDArray[np.int64]  # each row's line or row number, from 1
    broken: Sequence[int] = ()  # the numbers of the lines that gave no row
    fault: str = ""  # what is wrong with the first of them

    def example(self, reader: "Reader") -> str:
        return f"{reader.name} {reader.unit} {self.broken[0]} {self.fault}" if self.broken else ""


class Reader(Protocol):
    name: str
    unit: str  # what `places` count
    commas_likely: bool  # whether decimal commas are usual in this form of file

    @property
    def headings(self) -> list[str]:
        """The names of the sample's columns as they were written, even if blank or repeated."""

    @property
    def progress(self) -> float:
        """How far the latest `chunks` has come, from 0 to 1."""

    def sample(self) -> pa.RecordBatch:
        """The first rows, with every column that is known so far."""

    def discover(self) -> None:
        """Looks through the whole file for columns that the first rows lack."""

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """These columns, from the start. CSV cells are text; a JSON field's type may vary by chunk."""


def column_names(written: Iterable[str], source: str) -> list[str]:
    """Names that are all different and none empty: `column3` for a blank, `value_2` for a second `value`."""
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for number, name in enumerate(written, 1):
        name = stem = name.strip() or f"column{number}"
        while name in names:
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        names[name] = None
        check_width(number, source)
    return list(names)


def check_width(columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} has more than {MOST_COLUMNS:,} columns, which is the limit")


def flat(table: pa.Table) -> pa.Table:
    """Nested fields become columns, named by their dotted path."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def one_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunks or [pa.nulls(0, column.type)] for column in table.columns]
    arrays = [parts[0] if len(parts) == 1 else pa.concat_arrays(parts) for parts in columns]
    return pa.RecordBatch.from_arrays(arrays, table.schema.names)


def as_array(places: range | NDArray[np.int64]) -> NDArray[np.int64]:
    return np.arange(places.start, places.stop) if isinstance(places, range) else places


def quote_line(line: bytes, problem: str) -> str:
    text = line[:200].decode(errors="replace").strip()
    return f"{problem}: {text[:60] + '...' * (len(text) > 60)!r}"
