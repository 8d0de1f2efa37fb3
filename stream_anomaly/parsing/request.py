"""Which columns a run wants from its rows, and how to read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

FILE_COLUMN = "_file"
WANTED = "wanted"


@dataclass(frozen=True)
class Request:
    """The parser makes typed rows with these columns, the names spelt as they are here:

    - `time`: int64 nanoseconds since 1970, UTC; no nulls
    - `key:<name>`: text, dictionary-encoded or plain; no nulls
    - `value:<name>`: float64; NaN where empty, unreadable or infinite. But a `counted` one is NaN only
      where empty, and infinite where it is filled with no number
    - `hash:<name>`: float64 between 0 and 1; NaN where blank
    - `keep:<name>`: any type; read it cell by cell with `as_py`
    - `filter:<index>`: bool; no nulls
    - `wanted`: bool, only if there is a `where`. The rows that fail it stay, since they show how far time
      has come, and that a total is 0. If it reads a time they show no total, and have null for false.
      `wanted_rows` leaves them out
    """

    time: str | None = None  # None: the one column of times
    keys: tuple[str, ...] = ()  # FILE_COLUMN is the file's name
    values: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()  # values whose filled cells are counted, whatever they hold
    hashed: tuple[str, ...] = ()  # columns of any type, whose distinct cells are counted
    # The filters whose rows need a value as a number; all rows do if it isn't listed. None: `all_numbers`.
    value_filters: Mapping[str | None, tuple[str, ...]] = field(default_factory=dict)
    sparse: tuple[str, ...] = ()  # values that many rows are not meant to have: a null there is no fault
    all_numbers: bool = False  # also take every numeric column that is no key, time or named value
    keep: tuple[str, ...] = ()
    derive: Mapping[str, str] = field(default_factory=dict)  # name -> SQL, which may use earlier names
    where: str | None = None
    filters: tuple[str, ...] = ()  # the monitors' own `where`s
    timezone: str = "UTC"  # of times without a zone
    time_format: str | None = None  # day-first, month-first, epoch, spreadsheet, or a strptime pattern
    decimal: str | None = None  # "." or ","
    sheet: str | None = None  # of a workbook
    encoding: str = "utf-8"  # of a text file
    counts_events: bool = False  # rows are raw events, so times may repeat and files may overlap
