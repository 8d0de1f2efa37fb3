"""One action of on-call's, as it is journalled and saved."""

from typing import Any, Literal

import msgspec

from stream_anomaly.durations import SECOND
from stream_anomaly.zone import as_text

Kind = Literal["ack", "silence", "expected"]


class Action(msgspec.Struct, frozen=True, kw_only=True):
    """Times are those of the wall clock."""

    id: str
    kind: Kind
    time: int
    by: str = ""
    comment: str = ""
    incident: str | None = None
    monitor: str | None = None  # like `labels`, the incident's or what is silenced; None for all
    labels: dict[str, str] = {}
    start: int | None = None  # of a silence, like `end`
    end: int | None = None
    ended: int | None = None  # when it was undone or ran out

    def as_json(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self).items()
        return {
            name: as_text(own // SECOND * SECOND) if isinstance(own, int) else own for name, own in fields
        }
