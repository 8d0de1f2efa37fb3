"""Sends one sink its alerts from the outbox, and retries those that fail."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.grouping import Grouping
from stream_anomaly.errors import InputError
from stream_anomaly.state import outbox
from stream_anomaly.state.database import Database
from stream_anomaly_connectors.sinks.sink import Deferred, Incident, Refused, RepeatingSink, Sink, Undelivered

log = logging.getLogger(__name__)

Link = Callable[[str], str]  # from an incident to its page

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30  # seconds
_TRIES_IN_TURN = 5  # then the alert is deferred, in case the receiver fails on it alone
_MOST_RETRIES = 30  # of deferred alerts, in the time of the longest pause


class Backoff:
    """Exponential, with jitter."""

    def __init__(self) -> None:
        self.failures, self._until = 0, 0.0

    @property
    def left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def fail(self, longest: float) -> None:
        self.wait(min(_FIRST_PAUSE * 2 ** min(self.failures, 20), longest) * random.uniform(0.75, 1))
        self.failures += 1

    def wait(self, seconds: float) -> None:
        self._until = max(self._until, time.monotonic() + seconds)


class Worker(threading.Thread):
    """A receiver that is down pauses the whole queue. A rejected alert defers only its own incident."""

    def __init__(self, sink: Sink, database: Database, one_offs: Collection[str]) -> None:
        super().__init__(name=f"sink {sink.name}", daemon=True)
        self.sink, self._queue, self._one_offs = sink, outbox.Queue(database, sink.name), one_offs
        self._grouping = Grouping(database, sink.name, sink.summarize_after)
        self.wake, self.finishing = threading.Event(), threading.Event()
        self.link: Link | None = None
        self.retired = False  # it ends after the send that is under way
        self._predecessor: Worker | None = None
        self.delivered = self.failures = 0
        self.crash: Exception | None = None
        # Since the start, or the first try that has not been made good. A send that hangs counts too.
        self.unconfirmed_since: float | None = None
        self.failure: Undelivered | None = None  # the latest, since then
        self._queue_backoff, self._retry_backoff = Backoff(), Backoff()
        self._deferred: dict[str, None] = {}  # incidents, in the order of their next tries
        self._singly = 0  # alerts of a rejected batch that are still to be tried one by one

    def succeed(self, retired: "Worker") -> None:
        """After a reload. This one sends nothing until that one has ended, so alerts keep their order."""
        self._predecessor, self.delivered, self.failures = retired, retired.delivered, retired.failures

    def start(self) -> None:
        self.unconfirmed_since = time.monotonic()  # not sooner: loading a large state can take minutes
        super().start()

    def run(self) -> None:
        try:
            with closing(self.sink):
                if self._predecessor:
                    self._predecessor.join()
                    self.succeed(self._predecessor)
                    self._predecessor = None
                self._queue.retry_all(self._one_offs)
                while not self.retired and self._round():
                    pass
        except Exception as error:
            self.crash = error

    def _round(self) -> bool:
        """Sends a batch, or waits. Returns False once there is no more to do before finishing."""
        finishing = self.finishing.is_set()
        self.wake.clear()
        self._grouping.release(flush=finishing)
        if not self._queue_backoff.left:
            self._repeat()
        if pause := self._queue_backoff.left:
            time.sleep(min(pause, 1))
        elif self._deferred and not self._retry_backoff.left:
            self._retry(next(iter(self._deferred)))
        elif alerts := self._queue.due(1 if self._singly else self.sink.batch):
            self._singly = max(self._singly - 1, 0)
            self._send_due(alerts)
        elif finishing and not self._deferred:
            return False
        else:
            if not self.failure:
                self.unconfirmed_since = None
            self.wake.wait(min(self._retry_backoff.left, 1) if self._deferred else 1)
        return True

    def _send_due(self, alerts: Sequence[Alert]) -> None:
        if not (failure := self._deliver(alerts)):
            return
        if not isinstance(failure, Deferred | Refused):
            self._queue_backoff.fail(_LONGEST_PAUSE)
            log.warning(
                "sink %s: %s; trying again in %.1f s", self.sink.name, failure, self._queue_backoff.left
            )
            if self._queue_backoff.failures % _TRIES_IN_TURN == 0:
                self._set_aside(alerts[0], failure)
        elif len(alerts) > 1:
            self._singly = len(alerts)
        else:
            self._set_aside(alerts[0], failure)

    def _retry(self, incident: str) -> None:
        del self._deferred[incident]
        first = [row.alert for row in self._queue.rows(incident) if row.state == "due"][:1]
        if first and (failure := self._deliver(first)):
            self._set_aside(first[0], failure)
        else:
            self._retry_backoff = Backoff()

    def _set_aside(self, alert: Alert, failure: Undelivered) -> None:
        self._queue.set_aside(alert.incident, str(failure), final=isinstance(failure, Refused))
        if isinstance(failure, Refused):
            log.error("sink %s refused alert %s (%s); `check` lists it", self.sink.name, alert.id, failure)
            return
        log.warning("sink %s: %s; alert %s will be tried again", self.sink.name, failure, alert.id)
        self._deferred[alert.incident] = None
        if not self._retry_backoff.left:
            self._retry_backoff.fail(_LONGEST_PAUSE / min(len(self._deferred), _MOST_RETRIES))

    def _deliver(self, alerts: Sequence[Alert]) -> Undelivered | None:
        failure, ends = self._send(alerts)
        if not failure:
            self._queue.settle(alerts, ends)
            self.delivered += len(alerts)
            self._queue_backoff = Backoff()
        return failure

    def _send(self, alerts: Sequence[Alert]) -> tuple[Undelivered | None, dict[str, float]]:
        """Also returns when each incident ends at the receiver, if that needs to be known."""
        return self._attempt(partial(self.sink.send, self._linked(alerts))), {}

    def _linked(self, alerts: Iterable[Alert]) -> list[Alert]:
        """Only now, since the console's address may have changed while they waited."""
        return [replace(alert, url=self.link(alert.incident)) if self.link else alert for alert in alerts]

    def _repeat(self) -> None:
        """Most receivers need to hear of an alert only once."""

    def _attempt(self, send: Callable[[], object]) -> Undelivered | None:
        self.unconfirmed_since = self.unconfirmed_since or time.monotonic()
        if failure := attempt(send):
            self.failure, self.failures = failure, self.failures + 1
            self._queue_backoff.wait(failure.wait)
        elif not self._deferred:
            if self.failure:
                log.info("sink %s works again", self.sink.name)
            self.failure = self.unconfirmed_since = None
        return failure


class RepeatingWorker(Worker):
    """Sends whole incidents: again at intervals, at their end, and for some minutes after."""

    sink: RepeatingSink
    _repeated_all = _repeated_ends = _last_taken = 0.0  # when, by the wall clock

    def run(self) -> None:
        self._last_taken, self._repeat_backoff = time.time(), Backoff()
        super().run()

    def _attempt(self, send: Callable[[], object]) -> Undelivered | None:
        if not (failure := super()._attempt(send)):
            self._last_taken = time.time()
        elif not isinstance(failure, Deferred | Refused):
            # A receiver that went down has forgotten the alerts that it had yet to notify of.
            self._queue.redeliver(self._last_taken)
        return failure

    def _send(self, alerts: Sequence[Alert]) -> tuple[Undelivered | None, dict[str, float]]:
        stored = {alert.incident: self._queue.rows(alert.incident) for alert in alerts}
        ends: dict[str, float] = {}

        def send() -> None:
            hold, now = self.sink.hold(), time.time()
            ends.update({incident: _end(rows, now, hold) for incident, rows in stored.items()})
            self.sink.publish([self._incident(rows, ends[incident]) for incident, rows in stored.items()])

        return self._attempt(send), ends

    def _repeat(self) -> None:
        now, sink = time.time(), self.sink
        if self._repeat_backoff.left:
            return
        if everything := not 0 <= now - self._repeated_all < sink.repeat_every:
            self._repeated_all, span = now, (0.0, math.inf)
        elif now - self._repeated_ends >= 1:
            span = self._repeated_ends, now
        else:
            return
        self._repeated_ends = now
        incidents = [self._incident(rows, rows[-1].queued) for rows in self._queue.to_repeat(*span)]
        for start in range(0, len(incidents), sink.batch):
            if failure := self._attempt(partial(sink.publish, incidents[start : start + sink.batch])):
                self._repeated_all = 0  # or a receiver that is back would count as failing for a minute
                self._repeat_backoff.fail(_LONGEST_PAUSE)
                return log.warning("sink %s: %s, when its incidents were sent again", sink.name, failure)
        self._repeat_backoff = Backoff()
        if everything:
            self._queue.stop_repeating(now - sink.repeat_resolved_for)

    def _incident(self, rows: Sequence[outbox.Row], end: float) -> Incident:
        return Incident(self._linked(row.alert for row in rows), end)


def _end(rows: Sequence[outbox.Row], now: float, hold: float) -> float:
    """No incident ends before each of its firing alerts has been at the receiver for `hold` seconds."""
    return max(
        now,
        *(
            row.queued if row.state == "delivered" else now + hold * (row.alert.status == "firing")
            for row in rows
        ),
    )


def attempt(send: Callable[[], object]) -> Undelivered | None:
    try:
        send()
    except Undelivered as failure:
        return failure
    except Exception as error:
        # One sink's fault must not stop the others. Only our own messages are known to be free of secrets.
        return Undelivered(str(error) if isinstance(error, InputError) else type(error).__name__)
    return None
