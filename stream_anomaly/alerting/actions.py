"""What on-call's actions do to alerts. Incidents are judged as ever; only what the sinks hear changes."""

from collections.abc import Callable, Iterator

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.engine.expectations import Expectations
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.state.action import Action
from stream_anomaly.state.outbox import is_one_off
from stream_anomaly.zone import as_text, from_text
from stream_anomaly_connectors.sinks.sink import ABOUT_THE_SERVICE

_MOST_ENDED = 1000  # actions that are still listed


class ActionsState(msgspec.Struct):
    in_force: dict[str, Action] = {}
    ended: list[Action] = []
    taken: int = 0  # when the latest was
    quiet: dict[str, str] = {}  # the open incidents that don't page, each with the action that sees to it
    expectations: Expectations = msgspec.field(default_factory=Expectations)


class Actions:
    def __init__(self, config: Config, state: ActionsState) -> None:
        self._config, self._state = config, state
        self._one_offs = {monitor.name for monitor in config.monitors if monitor.alert.each}
        self._acks = {own.incident or "": own for own in state.in_force.values() if own.kind == "ack"}
        self._silences: list[Action] = []  # that had begun at the last step
        self.listed: tuple[Action, ...] = ()  # the oldest first; any thread may read it
        self._list()

    def quieting(self, incident: str) -> Action | None:
        """The one that keeps an open incident from paging. Any thread may ask."""
        return self._state.in_force.get(self._state.quiet.get(incident, "")) or self._acks.get(incident)

    def unmatched_acks(self) -> list[Action]:
        """Those of incidents that the pipeline doesn't know, such as summaries."""
        return [own for incident, own in self._acks.items() if incident not in self._state.quiet]

    def take(self, action: Action) -> None:
        """A new action, or the undoing of one, which is the same with `ended` set."""
        state = self._state
        if action.ended is None:
            state.in_force[action.id], state.taken = action, action.time
            if action.incident and action.kind == "ack":
                self._acks[action.incident] = action
            elif action.incident:
                state.expectations.mark(action.id, action.incident)
        elif state.in_force.pop(action.id, None):
            state.ended = [*state.ended, action][-_MOST_ENDED:]
            state.expectations.marked.pop(action.id, None)
            if action.incident and action.kind == "ack":
                del self._acks[action.incident]
        self._list()

    def apply(
        self, alerts: list[Alert], firing: Callable[[], list[Alert]], now: int, reached: int
    ) -> list[Alert]:
        """The alerts to post for a step's. A silence ends once the rows have `reached` its end."""
        if not (self._state.in_force or self._state.quiet):
            return alerts
        before, posted = self._silences, list[Alert]()
        self._silences = self._begun(now)
        for alert in alerts:
            # An incident that is over needs no acknowledgement, and one that has got worse needs a new one.
            self._end(self._acks.get(alert.incident), now)
            if alert.status == "resolved":
                self._state.quiet.pop(alert.incident, None)
                posted.append(alert)
            else:
                posted += self._tell(alert, now, is_news=True)
        for silence in self._silences:
            if silence.end is not None and silence.end <= reached:
                self._end(silence, silence.end)
        return posted + self.review(firing(), now) if self._begun(now) != before else posted

    def review(self, firing: list[Alert], now: int) -> list[Alert]:
        """The alerts for the open incidents that now begin or cease to page."""
        self._silences = self._begun(now)
        return [told for alert in firing for told in self._tell(alert, now, is_news=False)]

    def announce(self, firing: list[Alert], now: int) -> list[Alert]:
        """All that a new sink is to hear of the open incidents."""
        self._silences = self._begun(now)
        return [told for alert in firing for told in self._tell(alert, now, is_news=True)]

    def end_obsolete(self, firing: list[Alert], now: int) -> None:
        """After a change of config: what was expected of monitors that have gone or changed."""
        state, folders = self._state, {folder_of(self._config, own) for own in self._config.monitors}
        still_open = {alert.incident for alert in firing}
        state.quiet = {incident: own for incident, own in state.quiet.items() if incident in still_open}
        for action, marked in list(state.expectations.marked.items()):
            if marked.monitor not in folders:
                self._end(state.in_force[action], now)

    def _tell(self, alert: Alert, now: int, is_news: bool) -> Iterator[Alert]:
        """The outbox gives each sink only what it has yet to hear of these."""
        muting = self._state.in_force.get(alert.withheld_by or "") or self._silencing(alert, now)
        cause = muting or self._acks.get(alert.incident)
        before = self._state.quiet.pop(alert.incident, None)
        if cause and not is_one_off(alert, self._one_offs):
            self._state.quiet[alert.incident] = cause.id
        if not is_news and before == (cause and cause.id):
            return
        if before and not cause:
            yield reminder(alert, before)
        if not muting:
            yield msgspec.structs.replace(alert, withheld_by=None)
        elif is_news:  # for the history; it has another id, as the alert may yet be sent
            yield msgspec.structs.replace(alert, id=digest(alert.id, muting.id), withheld_by=muting.id)
        if cause and not (is_news and muting):
            yield acknowledgement(alert, cause)

    def _silencing(self, alert: Alert, now: int) -> Action | None:
        """An incident with several causes is silenced only if each of them is."""
        if alert.monitor in ABOUT_THE_SERVICE:
            return None
        silences = [
            own
            for own in self._silences
            if own.monitor in (None, alert.monitor) and min(now, from_text(alert.time)) < (own.end or 0)
        ]
        found = [
            next((own for own in silences if own.labels.items() <= (alert.labels | where).items()), None)
            for where in [cause["labels"] for cause in alert.causes or ()] or [{}]
        ]
        return found[0] if all(found) else None

    def _begun(self, now: int) -> list[Action]:
        return [own for own in self._state.in_force.values() if own.start is not None and own.start <= now]

    def _end(self, action: Action | None, time: int) -> None:
        if action:
            self.take(msgspec.structs.replace(action, ended=time))

    def _list(self) -> None:
        self.listed = (*self._state.ended, *self._state.in_force.values())


def acknowledgement(alert: Alert, cause: Action) -> Alert:
    """The notice that an open incident needs no more paging."""
    words = {"ack": "acknowledged", "expected": "marked as expected", "silence": "silenced"}[cause.kind]
    words += f" until {as_text(cause.end // SECOND * SECOND)}" if cause.end else ""
    words += f" by {cause.by}" * bool(cause.by) + f" ({cause.comment})" * bool(cause.comment)
    return _notice(alert, cause.id, words, acknowledged=True)


def reminder(alert: Alert, ended: str) -> Alert:
    """The notice that it needs paging again, since this action no longer holds."""
    return _notice(alert, ended, "needs attention again", acknowledged=False)


def _notice(alert: Alert, action: str, words: str, acknowledged: bool) -> Alert:
    own, message = digest(alert.id, action, acknowledged), f"{words}: {alert.message}"
    return msgspec.structs.replace(
        alert, id=own, message=message, acknowledged=acknowledged, withheld_by=None
    )
