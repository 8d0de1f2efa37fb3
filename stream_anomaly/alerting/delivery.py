"""Routes alerts into the outbox, and runs a worker for each sink, so that a slow one holds up no other."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stream_anomaly.alert import Alert
from stream_anomaly.alerting import routing
from stream_anomaly.alerting.sink_health import SinkHealth
from stream_anomaly.alerting.sink_names import with_earlier_names
from stream_anomaly.alerting.worker import Link, RepeatingWorker, Worker
from stream_anomaly.config import Config
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder
from stream_anomaly_connectors.sinks.sink import SINK, RepeatingSink, Sink

log = logging.getLogger(__name__)

_STOP_TIMEOUT = 3  # seconds for the sinks when stopping; what is left goes after the next start


class Delivery:
    def __init__(self, config: Config, sinks: Sequence[Sink], folder: StateFolder) -> None:
        self._folder, self.database = folder, folder.outbox
        self._health: SinkHealth | None = None
        self._link: Link | None = None
        self._configure(config, sinks)

    def reconfigure(self, config: Config, sinks: Sequence[Sink]) -> None:
        """While running. As at a start, each sink tries its refused alerts again."""
        earlier = {worker.sink.name: worker for worker in self.workers}
        for worker in self.workers:
            worker.retired = True
        self._wake()
        self._configure(config, sinks)
        for worker in self.workers:
            if predecessor := earlier.get(worker.sink.name):
                worker.succeed(predecessor)
        self._start_live()

    def post(self, alerts: Sequence[Alert], entry: bytes = b"") -> None:
        """Commits the alerts to the outbox, with the journal entry that led to them."""
        self._folder.record(entry, list(map(self._route, alerts)))
        if alerts:
            self._wake()

    @contextmanager
    def running(self, stopping: threading.Event, link: Link | None = None) -> Iterator[None]:
        """Delivers for a live run, which is to call `check` every few seconds."""
        self._link = link
        self._start_live()
        try:
            yield
        finally:
            stopping.set()  # or a full disk would keep the workers waiting
            self.finish(_STOP_TIMEOUT)

    def start(self) -> None:
        for worker in self.workers:
            worker.start()

    def check(self) -> None:
        """Raises what ended a worker, which only trouble with the state can. Reports failing sinks."""
        for worker in self.workers:
            if worker.crash:
                raise worker.crash
        if self._health:
            self._health.check()

    def finish(self, timeout: float) -> bool:
        """Gives the sinks some seconds more. Returns whether they are done."""
        deadline = time.monotonic() + timeout
        for worker in self.workers:
            worker.finishing.set()
        self._wake()
        for worker in self.workers:
            if worker.is_alive():
                worker.join(max(deadline - time.monotonic(), 0))
        return not any(worker.is_alive() for worker in self.workers)

    def _configure(self, config: Config, sinks: Sequence[Sink]) -> None:
        given = {str(own["name"]) for own in config.sinks if "name" in own}
        self._sinks = sinks = with_earlier_names(sinks, given, self.database)
        self._one_offs = {monitor.name for monitor in config.monitors if monitor.alert.each}
        # The log tells once of each monitor whose alerts reach no sink, unless a replay has left sinks out.
        has_all = len(sinks) >= max(len(config.sinks), 1)
        self._to_warn_of = {monitor.name for monitor in config.monitors if has_all}
        self.workers = [
            (RepeatingWorker if isinstance(sink, RepeatingSink) else Worker)(
                sink, self.database, self._one_offs
            )
            for sink in sinks
        ]

    def _start_live(self) -> None:
        for name, backlog in outbox.backlogs(self.database).items():
            if backlog.waiting and name not in [sink.name for sink in self._sinks]:
                log.warning("%d alerts wait for the sink %s, which the config lacks", backlog.waiting, name)
        self._health = SinkHealth(self.workers, outbox.open_alerts(self.database, SINK), self._post_notice)
        for worker in self.workers:
            worker.link = self._link
        self.start()

    def _post_notice(self, alert: Alert) -> None:
        """Takes no step of the journal, which another thread may be writing."""
        self.database.write(lambda connection: outbox.add(connection, [self._route(alert)], 0))
        self._wake()

    def _wake(self) -> None:
        for worker in self.workers:
            worker.wake.set()

    def _route(self, alert: Alert) -> outbox.Routed:
        if alert.status == "resolved":
            return outbox.Routed(alert)
        if alert.acknowledged is not None:  # only for the sinks that know the incident
            told = [sink.name for sink in self._sinks if sink.acknowledgements]
            return outbox.Routed(alert, lasting=True, updating=told)
        lasting = not outbox.is_one_off(alert, self._one_offs)
        if alert.withheld_by:
            return outbox.Routed(alert, lasting=lasting)
        if not (sinks := routing.sinks_for(alert, self._sinks)) and alert.monitor in self._to_warn_of:
            self._to_warn_of.remove(alert.monitor)
            log.warning("no sink takes an alert of %s; one with `fallback: true` would", alert.monitor)
        places = {sink.name: "held" if sink.summarize_after else "due" for sink in sinks}
        # An escalation may have other causes, and must still reach the sinks that have the warning.
        return outbox.Routed(alert, places, lasting, [sink.name for sink in self._sinks if sink.escalates])
