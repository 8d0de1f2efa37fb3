"""The loop of `run`: read, parse, step."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.console.views import Views
from stream_anomaly.durations import SECOND
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.action_api import ActionApi
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.checks import try_on_source
from stream_anomaly.runners.live.dead_letters import DeadLetters
from stream_anomaly.runners.live.inbox import Inbox
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly.runners.live.learning import Learning
from stream_anomaly.runners.live.metrics import exposition
from stream_anomaly.runners.live.reloading import Recent, Refused, Reloader, Reloads, Setup, checked
from stream_anomaly.runners.live.status import Status
from stream_anomaly.runners.live.ticks import tick_of
from stream_anomaly.runners.live.watchdog import Watchdogs
from stream_anomaly.state.folder import StateFolder
from stream_anomaly_connectors.sources.merged import Merged

log = logging.getLogger(__name__)

_IDLE_TICK = 0.2  # seconds between ticks while nothing comes
_FEW = 2000  # messages
# Each batch has a fixed cost. So after a few messages, the next ones gather for some times that cost.
_GATHER, _SHORTEST_TICK, _LONGEST_TICK = 6, 0.02, 0.05


def run(content: Mapping[str, Any], stopping: threading.Event, reloads: Reloads | None = None) -> None:
    """Takes a config as it was read, and runs until told to stop."""
    setup = Setup.of(content)  # a mistake in the config shows before the state is touched
    config, path = setup.config, wiring.state_folder(setup.config)
    with closing(StateFolder(path, stopping)) as folder, wiring.open_console(config) as console:
        delivery = Delivery(config, setup.sinks, folder)
        refuse_typos = partial(try_on_source, config, setup.sources)
        checkpointer = Checkpointer(content, config, folder, delivery, before_forgetting=refuse_typos)
        status = Status(setup.sources.describe(), checkpointer, folder, delivery)
        actions = ActionApi(checkpointer, folder.outbox, inbox := Inbox())
        views = Views(status.standing, console.link)
        with (
            console.serving(exposition(status.metrics), status.trouble, views.routes() + actions.routes()),
            closing(inbox),
            delivery.running(stopping, console.link),
            closing(Loop(setup, folder, checkpointer, delivery, status)) as loop,
        ):
            log.info("reading %s, with the state in %s", setup.sources.describe(), path)

            def apply(setup: Setup) -> None:
                loop.reconfigure(setup)
                console.configure(setup.console)

            reloader = reloads and Reloader(reloads, loop.check, apply, status)
            while not (stopping.is_set() or loop.has_ended):
                delivery.check()
                loop.turn()
                inbox.work()
                actions.sweep()
                if reloader:
                    reloader.turn()
            loop.save()
    log.info("saved and stopped")


class Loop:
    def __init__(
        self,
        setup: Setup,
        folder: StateFolder,
        checkpointer: Checkpointer,
        delivery: Delivery,
        status: Status,
    ) -> None:
        self._setup, self._checkpointer, self._delivery, self._status = setup, checkpointer, delivery, status
        self._watchdog, self._dead_letters = Watchdogs(delivery), DeadLetters(folder.path)
        self._learning, self._recent = Learning(checkpointer, folder), Recent()
        self._start_intake()
        self._intake.proven = checkpointer.pipeline.latest is not None and not checkpointer.config_changed
        self._reader = setup.sources.open(checkpointer.cursor.position)
        self._paused: set[int] = set()
        self._ticked, self.has_ended = 0, False

    def turn(self) -> None:
        checkpointer = self._checkpointer
        messages, progress = self._reader.read(_IDLE_TICK, self._paused)
        start, cpu = time.monotonic(), time.thread_time()
        self._watchdog.observe(progress)
        rows, indices, coverage = self._intake(messages, checkpointer.pipeline.engine.skipped)
        now = time.time_ns()
        self.has_ended = progress.has_ended
        if (
            messages.bodies
            or progress.lost
            or self.has_ended
            or abs(now - self._ticked) > _IDLE_TICK * SECOND
        ):
            tick = tick_of(now, progress, rows, np.array(messages.lanes, np.int64)[indices])
            checkpointer.step(rows, tick, coverage, progress.position)
            self._ticked, self._paused = now, checkpointer.pipeline.to_pause(self._paused)
            self._reader.saved(checkpointer.cursor.position)
        self._recent.add(messages)
        self._learning.turn(self._setup.sources)
        self._status.update(progress, len(messages.bodies))
        in_backlog = messages.bodies and any(progress.lag.values())
        if len(messages.bodies) < _FEW and not in_backlog:
            pause = min(max(_GATHER * (time.thread_time() - cpu), _SHORTEST_TICK), _LONGEST_TICK)
            time.sleep(max(start + (pause if messages.bodies else _SHORTEST_TICK) - time.monotonic(), 0))

    def check(self, content: Mapping[str, Any]) -> Setup:
        """For another thread."""
        return checked(content, self._setup, self._checkpointer.cursor, list(self._recent.by_source.values()))

    def reconfigure(self, setup: Setup) -> None:
        self._checkpointer.commit([])
        if not (reads_alike := setup.reads_like(self._setup)):
            self._reopen(setup.sources)
        self._setup, before = setup, self._checkpointer.pipeline
        self._delivery.reconfigure(setup.config, setup.sinks)
        self._checkpointer.reconfigure(setup.content, setup.config)
        if self._checkpointer.pipeline is not before or not reads_alike:
            self._learning.cancel()
            self._start_intake()
            self._intake.is_lenient = True  # what the check has missed raises an alert, and stops nothing

    def save(self) -> None:
        self._checkpointer.close()
        self._reader.saved(self._checkpointer.cursor.position)

    def close(self) -> None:
        with closing(self._reader):
            self._learning.close()

    def _start_intake(self) -> None:
        checkpointer = self._checkpointer
        self._intake = Intakes(self._setup.config, self._dead_letters.keep, checkpointer.cursor.inferred)
        checkpointer.inferred = self._intake.inferred

    def _reopen(self, sources: Merged) -> None:
        """The old reader goes first, as the new one may need its port."""
        self._reader.saved(position := self._checkpointer.cursor.position)
        self._reader.close()
        try:
            self._reader = sources.open(position)
        except InputError as error:
            self._reader = self._setup.sources.open(position)
            raise Refused(str(error)) from None
        self._recent, self._status.source = Recent(), sources.describe()
        log.info("reading %s", sources.describe())
