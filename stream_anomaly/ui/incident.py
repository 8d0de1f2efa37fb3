"""An incident, as pages and tables show it."""

from typing import NamedTuple

from stream_anomaly.alert import Alert
from stream_anomaly.durations import format_duration

ENDINGS = {
    "recovered": "recovered",
    "new_normal": "became the new normal",
    "expired": "closed as expired",
    "superseded": "superseded by a worse incident",
}


class Incident(NamedTuple):
    alert: Alert  # the one that fired, with the worst severity that the incident reached
    resolution: Alert | None
    ongoing: bool  # with `each`, an incident is one row: it has no resolution and is not ongoing
    started: int
    ended: int  # of an ongoing one, the last row's time
    description: str

    @property
    def lasted(self) -> str:
        length = format_duration(self.ended - self.started)
        if self.ongoing:
            return f"{length}, ongoing" if self.ended > self.started else "ongoing"
        return length if self.resolution else ""

    @property
    def ending(self) -> str | None:
        return ENDINGS[self.resolution.reason or "recovered"] if self.resolution else None

    @property
    def summary(self) -> str:
        """The description, and how it ended unless it recovered."""
        return (
            self.description if self.ending in (None, "recovered") else f"{self.description}; {self.ending}"
        )
