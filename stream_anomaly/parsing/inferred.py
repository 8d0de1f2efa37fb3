"""What a parser has inferred from its rows, in a form that can be saved."""

from typing import Literal

import msgspec

from stream_anomaly.parsing.times import TimeForm
from stream_anomaly.parsing.wall_clock import WallClock


class Inferred(msgspec.Struct):
    """A new parser that is given this reads on as the old one would have. Columns are the keys."""

    settings: tuple[str, str | None, str | None]  # timezone, time_format, decimal; other ones void the rest
    time: str | None = None
    numbers: tuple[str, ...] = ()  # chosen for a request that names no values
    columns: list[str] = []  # in use, as the source spells them
    sql_kinds: dict[str, Literal["time", "number", "text"]] = {}
    kept_as_text: dict[str, bool] = {}
    time_forms: dict[str, TimeForm] = {}
    decimal_marks: dict[str, str] = {}
    commas_likely: bool = False
    wall_clock: WallClock = msgspec.field(default_factory=WallClock)
    sources: dict[int, "Inferred"] = {}  # in place of all the above, for several sources by their numbers
