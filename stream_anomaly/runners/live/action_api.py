"""The API for on-call's actions. A request is checked in the server's thread, and done in the loop."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec
from pydantic import Field

from stream_anomaly.alerting.actions import acknowledgement, reminder
from stream_anomaly.calendar import DateTime
from stream_anomaly.config import Config
from stream_anomaly.console.api import Call, NotFound, Route
from stream_anomaly.durations import LONGEST
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.inbox import Inbox
from stream_anomaly.settings import Duration, Settings
from stream_anomaly.state import history
from stream_anomaly.state.action import Action, Kind
from stream_anomaly.state.database import Database
from stream_anomaly.zone import as_nanoseconds

log = logging.getLogger(__name__)

Json = dict[str, Any]

_SWEEP_EVERY = 1  # seconds


class _Signed(Settings):
    by: str = Field("", max_length=100)
    comment: str = Field("", max_length=500)


class _Silence(_Signed):
    monitor: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    duration: Annotated[Duration, Field(gt=0)] | None = None
    start: DateTime | None = None
    end: DateTime | None = None

    @classmethod
    def _gathered(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The page and the command line say "for" and "until"."""
        return {{"for": "duration", "until": "end"}.get(name, name): own for name, own in given.items()}


class _Filter(msgspec.Struct, forbid_unknown_fields=True):
    incident: str | None = None
    all: bool = False  # also those that have ended


class ActionApi:
    def __init__(self, checkpointer: Checkpointer, database: Database, inbox: Inbox) -> None:
        self._checkpointer, self._database, self._inbox = checkpointer, database, inbox
        self._swept = 0.0

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/incidents/{incident}/ack", self._acknowledge),
            Route("DELETE", "/incidents/{incident}/ack", partial(self._undo, "ack")),
            Route("POST", "/incidents/{incident}/expected", self._mark_expected),
            Route("DELETE", "/incidents/{incident}/expected", partial(self._undo, "expected")),
            Route("GET", "/silences", partial(self._list, "silence")),
            Route("POST", "/silences", self._silence),
            Route("DELETE", "/silences/{id}", partial(self._undo, "silence")),
            Route("GET", "/actions", partial(self._list, None)),
            Route("DELETE", "/actions/{id}", partial(self._undo, None)),
        ]

    def sweep(self) -> None:
        """For the loop: ends the acknowledgements of incidents that ended or grew outside the pipeline."""
        if time.monotonic() > self._swept + _SWEEP_EVERY:
            self._swept = time.monotonic()
            for action in self._checkpointer.pipeline.actions.unmatched_acks():
                found = history.find(self._database, action.incident or "")
                if not (found and found.open and found.alerts[-1].acknowledged):
                    self._checkpointer.act(msgspec.structs.replace(action, ended=time.time_ns()))

    def _acknowledge(self, call: Call) -> Json:
        action, found = self._on_incident("ack", call)
        if not found.open:
            raise InputError("the incident is over, so it needs no acknowledgement")
        return self._in_loop(partial(self._take, action))

    def _mark_expected(self, call: Call) -> Json:
        action, found = self._on_incident("expected", call)
        if found.alerts[0].kind == "no_data":
            raise InputError("missing data always pages; acknowledge the incident, or silence its series")
        if action.incident not in self._checkpointer.pipeline.state.actions.expectations.extents:
            raise InputError(
                "only a recent incident of one series can be marked as expected: "
                "not a summary, nor one of a monitor that has changed since"
            )
        return self._in_loop(partial(self._take, action))

    def _silence(self, call: Call) -> Json:
        given, config = _Silence.parse(call.body(dict)), self._checkpointer.pipeline.engine.config
        _check_target(given, config)
        if (given.duration is None) == (given.end is None):
            raise InputError("a silence needs either a `duration`, such as 2h, or an `end`")
        now = time.time_ns()
        start = as_nanoseconds(given.start, config.timezone) if given.start else now
        end = as_nanoseconds(given.end, config.timezone) if given.end else start + (given.duration or 0)
        if not max(start, now) < end <= now + LONGEST:
            raise InputError("a silence must end after it starts, in the future, and within 10 years")
        where = {"monitor": given.monitor, "labels": given.labels}
        action = _action("silence", given, now, start=max(start, now), end=end, **where)
        return self._in_loop(partial(self._take, action))

    def _list(self, kind: Kind | None, call: Call) -> list[Json]:
        wanted, actions = call.parameters(_Filter), self._checkpointer.pipeline.actions
        cause = actions.quieting(wanted.incident or "")
        return [
            own.as_json()
            for own in sorted(actions.listed, key=lambda own: -own.time)
            if kind in (None, own.kind)
            and (wanted.all or not own.ended)
            and (wanted.incident in (None, own.incident) or own is cause)
        ]

    def _undo(self, kind: Kind | None, call: Call) -> Json:
        if not (action := self._in_force(kind, call.path.get("id"), call.path.get("incident"))):
            raise NotFound(f"no such {kind if kind == 'silence' else 'action'} is in force")
        return self._in_loop(partial(self._end, action))

    def _on_incident(self, kind: Kind, call: Call) -> tuple[Action, history.Incident]:
        incident, given = call.path["incident"], _Signed.parse(call.body(dict))
        if not (found := history.find(self._database, incident)):
            raise NotFound(f"no open or recent incident has the id {incident!r}")
        where = {"monitor": found.alerts[0].monitor, "labels": found.alerts[0].labels}
        return _action(kind, given, time.time_ns(), incident=incident, **where), found

    def _in_loop(self, work: Callable[[], Action]) -> Json:
        return self._inbox.call(work).as_json()

    def _take(self, action: Action) -> Action:
        """A second one of its kind on an incident changes nothing."""
        if action.incident and (earlier := self._in_force(action.kind, None, action.incident)):
            return earlier
        self._commit(action)
        log.info("%s", _in_words(action))
        return action

    def _end(self, action: Action) -> Action:
        action = msgspec.structs.replace(action, ended=time.time_ns())
        if self._in_force(None, action.id, None):
            self._commit(action)
            log.info("undone: %s", _in_words(action))
        return action

    def _commit(self, action: Action) -> None:
        """Summaries, and incidents of the source or a sink, are known to the history alone."""
        notices, pipeline = [], self._checkpointer.pipeline
        if action.kind == "ack" and all(alert.incident != action.incident for alert in pipeline.firing()):
            found = history.find(self._database, action.incident or "")
            if found and found.open:
                alert = [own for own in found.alerts if own.acknowledged is None][-1]
                notices = [reminder(alert, action.id) if action.ended else acknowledgement(alert, action)]
        self._checkpointer.act(action, notices)

    def _in_force(self, kind: Kind | None, name: str | None, incident: str | None) -> Action | None:
        for own in self._checkpointer.pipeline.actions.listed:
            if (
                not own.ended
                and kind in (None, own.kind)
                and (own.id == name if name else own.incident == incident)
            ):
                return own
        return None


def _action(kind: Kind, given: _Signed, now: int, **details: Any) -> Action:
    return Action(id=secrets.token_hex(6), kind=kind, time=now, by=given.by, comment=given.comment, **details)


def _in_words(action: Action) -> str:
    target = action.incident or f"{action.monitor or 'all monitors'} {action.labels or ''}".strip()
    return f"{action.kind} {action.id} of {target}" + f", by {action.by}" * bool(action.by)


def _check_target(silence: _Silence, config: Config) -> None:
    """A silence that can match nothing would let on-call be paged all the same."""
    if silence.monitor is None and not silence.labels:
        raise InputError("name a `monitor` to silence, or `labels`, or both")
    monitors = [own for own in config.monitors if silence.monitor in (None, own.name)]
    if not monitors:
        names = [own.name for own in config.monitors]
        raise InputError(f"no monitor is called {silence.monitor!r}; {suggest(str(silence.monitor), names)}")
    known = [name for own in monitors for name in own.key + own.dimensions]
    for name in (name for name in silence.labels if not any(own.has_labels([name]) for own in monitors)):
        advice = suggest(name, known) if known else "there are none"
        raise InputError(f"{name!r} is no key or dimension of {silence.monitor or 'any monitor'}; {advice}")
    if not any(own.has_labels(silence.labels) for own in monitors):
        raise InputError(f"no monitor has all of these labels: {', '.join(silence.labels)}")
