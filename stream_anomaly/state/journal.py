"""What `run` has told its pipeline since the last checkpoint."""

from collections.abc import Sequence
from typing import Any

import msgspec

from stream_anomaly.engine.coverage import Coverage
from stream_anomaly.eventtime.tick import Tick
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.saved import Stored, decode
from stream_anomaly.state.action import Action


class Cursor(msgspec.Struct):
    """What it takes to read on: the source's position, and what parsing has learnt up to there."""

    position: dict[str, Any] = {}
    inferred: Inferred | None = None


class Step(msgspec.Struct):
    tick: Tick
    coverage: Sequence[Coverage]
    rows: bytes  # packed


class Entry(msgspec.Struct):
    steps: list[Step]
    cursor: Cursor | None  # after them; None if it has not moved
    action: Action | None = None  # taken after them


def cursor_in(state: Stored) -> Cursor:
    """A replay leaves none."""
    return decode(state["cursor"], Cursor) if "cursor" in state else Cursor()
