"""The alert, as sinks and users receive it."""

from typing import Any, Literal, TypedDict

import msgspec

Status = Literal["firing", "resolved"]
Kind = Literal["anomaly", "no_data"]
Severity = Literal["warning", "critical"]
Reason = Literal["recovered", "new_normal", "superseded", "expired"]

FIGURES = ("value", "expected", "lower", "upper", "score")
TIMES = ("time", "started", "ended")
MOST_CAUSES = 3
LABELS = "_labels"  # a column with all of a series' labels. As a key, it stands for each of them


class Cause(TypedDict):
    """A slice that explains a change."""

    labels: dict[str, str]
    share: float  # of the whole's change
    value: float
    expected: float


class Alert(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The start or the end of an incident. The ids follow from the content, so a repeat has the same."""

    id: str
    incident: str
    status: Status
    kind: Kind
    severity: Severity
    time: str  # RFC 3339 in UTC, like `started` and `ended`
    started: str
    monitor: str
    labels: dict[str, str]
    metric: str
    detector: str
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None
    score: float | None
    direction: Literal["up", "down"] | None
    message: str
    reason: Reason | None = None
    contributions: dict[str, float] | None = None
    row: dict[str, Any] | None = None
    ended: str | None = None  # when resolved: the first calm point, which `time` only confirms
    causes: list[Cause] | None = None  # with `dimensions`; empty where the whole is affected alike
    url: str | None = None  # the incident's page in the console
    acknowledged: bool | None = None  # only in a notice: whether an open incident now needs no more paging
    withheld_by: str | None = None  # the silence or expectation that keeps it from the sinks
    annotations: dict[str, str] | None = None  # the monitor's own, such as a runbook and an owner

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)


def labels_as_key(labels: dict[str, str]) -> str:
    return msgspec.json.encode(labels, order="sorted").decode()


def labels_in_key(key: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(key, type=dict[str, str])
    except msgspec.DecodeError:  # a row of another source
        return {LABELS: key}
