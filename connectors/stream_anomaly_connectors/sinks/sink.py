"""What every sink has in common: which alerts it takes, and how it reports a failure."""

import re
import time
from abc import abstractmethod
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field

from stream_anomaly.alert import Alert, Severity
from stream_anomaly.settings import Names, Settings

# In place of a monitor's name, in alerts about the service itself. No sink's `monitors` keep these out.
SOURCE, SINK, MONITOR = ABOUT_THE_SERVICE = "_source", "_sink", "_monitor"
# Seconds that an incident lasts at a repeating sink without a repeat, so a restart of ours resolves nothing.
EXPIRY = 3600


class Undelivered(Exception):
    """Worth another try, after `wait` seconds or more. The message is logged: it holds no secret."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class Deferred(Undelivered):
    """Worth another try, but the receiver is up and may take other alerts meanwhile."""


class Refused(Undelivered):
    """The receiver would refuse the same alerts again, so they wait for the next start."""


class Sink(Settings):
    """A sink is its settings. It connects on first use, and only ever from one thread."""

    batch: ClassVar[int] = 1  # the most alerts in one `send`
    escalates: ClassVar[bool] = False  # the receiver routes by severity, so a warning fires again as critical

    name: str = Field(min_length=1)
    monitors: Names = ()  # all, if none is named
    labels: dict[str, Annotated[Names, Field(min_length=1)]] = Field(default_factory=dict)
    severity: Severity = "warning"  # the least
    fallback: bool = False  # takes only what no sink with a route has taken
    summarize_after: int = Field(0, ge=0)  # incidents of one monitor in a minute; 0 for never
    acknowledgements: bool = False  # it is told when an open incident ceases to need paging, and the reverse

    @property
    def has_route(self) -> bool:
        """A sink that takes everything, such as a log file, says nothing of who is to act on an alert."""
        return not self.fallback and bool(self.monitors or self.labels or self.severity == "critical")

    def takes(self, alert: Alert) -> bool:
        severe_enough = self.severity in ("warning", alert.severity)
        if alert.monitor in ABOUT_THE_SERVICE:
            return severe_enough and not (alert.monitor == SINK and alert.labels.get("sink") == self.name)
        places = [alert.labels, *(alert.labels | cause["labels"] for cause in alert.causes or ())]
        return severe_enough and self.watches(alert.monitor) and any(map(self._matches, places))

    def watches(self, monitor: str) -> bool:
        return not self.monitors or monitor in self.monitors

    def _matches(self, labels: dict[str, str]) -> bool:
        return all(
            name in labels and any(_fits(labels[name], pattern) for pattern in patterns)
            for name, patterns in self.labels.items()
        )

    def check(self, samples: Sequence[Alert]) -> None:
        """Raises an InputError at the start if it could not send alerts like these."""

    @abstractmethod
    def send(self, alerts: Sequence[Alert]) -> None:
        """Returns once the receiver has them all, or else raises Undelivered."""

    def close(self) -> None:
        """Lets go of the connection, if there is one."""


class Incident(NamedTuple):
    alerts: Sequence[Alert]  # the firing ones, and then the resolved one if it is over
    end: float  # in Unix seconds; until then the receiver is to show it as firing, even if it is over


class RepeatingSink(Sink):
    """Its receiver keeps the current incidents in memory, and notifies from them at intervals."""

    repeat_every: ClassVar[float] = 60  # seconds
    repeat_resolved_for: ClassVar[float] = 300

    @abstractmethod
    def hold(self) -> float:
        """The seconds for which an alert must stay firing, for the receiver to notify of it."""

    @abstractmethod
    def publish(self, incidents: Sequence[Incident]) -> None:
        """Like `send`. An open incident is to last for EXPIRY."""

    def send(self, alerts: Sequence[Alert]) -> None:
        incidents: dict[str, list[Alert]] = {}
        for alert in alerts:
            incidents.setdefault(alert.incident, []).append(alert)
        hold, now = self.hold(), time.time()
        self.publish([Incident(own, now + hold * (own[0].status == "firing")) for own in incidents.values()])


def _fits(text: str, pattern: str) -> bool:
    """Only `*` is special, since labels such as paths have `?` and `[` of their own."""
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))


def as_lines(alerts: Sequence[Alert]) -> bytes:
    return b"".join(alert.to_json() + b"\n" for alert in alerts)


def notes_of(alert: Alert) -> list[tuple[str, str]]:
    """What a person reads after the message, by name."""
    page = [("The incident in the console", alert.url)] if alert.url else []
    return [*page, *(alert.annotations or {}).items()]


def is_link(text: str) -> bool:
    return bool(re.fullmatch(r"https?://[^\s<>]+", text))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
