"""All that a stream is told of the world, and so what its journal holds."""

from typing import Any

import msgspec


class Tick(msgspec.Struct, array_like=True):
    """One look at the source: the wall clock, the reader's progress, and the lane of each row."""

    now: int
    position: dict[str, Any]
    lag: dict[int, int]
    checked: int | None
    blind: bool = False  # the source can't be reached
    lost: bool = False  # some of it went unread
    lanes: bytes = b""  # int32
