"""The loop of `run`: read, parse, step."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.console.views import Views
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.saving import would_forget
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.action_api import ActionApi
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.checks import try_on_source
from stream_anomaly.runners.live.dead_letters import DeadLetters
from stream_anomaly.runners.live.inbox import Inbox
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly.runners.live.metrics import exposition
from stream_anomaly.runners.live.status import Status
from stream_anomaly.runners.live.ticks import tick_of
from stream_anomaly.runners.live.watchdog import Watchdogs
from stream_anomaly.saved import within
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import cursor_in
from stream_anomaly.state.migrations import migrate
from stream_anomaly_connectors.sources.live import Reader

log = logging.getLogger(__name__)

_IDLE_TICK = 0.2  # seconds between ticks while nothing comes
_FEW = 2000  # messages
# Each batch has a fixed cost. So after a few messages, the next ones gather for some times that cost.
_GATHER, _SHORTEST_TICK, _LONGEST_TICK = 6, 0.02, 0.05


def run(content: Mapping[str, Any], stopping: threading.Event) -> None:
    """Takes a config as it was read, and runs until told to stop."""
    config = Config.parse(content)
    source, sinks = wiring.make_sources(config), wiring.make_sinks(config)
    path = wiring.state_folder(config)
    Intake(config, lambda *_: None)  # a mistake in the config shows before the state is touched
    with closing(StateFolder(path, stopping)) as folder, wiring.open_console(config) as console:
        saved = folder.arrays and migrate(folder.arrays, config)
        if would_forget(config, within("engine", saved)):  # which a typo must not bring about
            try_on_source(config, source, cursor_in(saved))
        delivery = Delivery(config, sinks, folder)
        checkpointer = Checkpointer(content, config, folder, delivery)
        intake = Intakes(config, DeadLetters(path).keep, checkpointer.cursor.inferred)
        intake.proven = checkpointer.pipeline.latest is not None and not checkpointer.config_changed
        checkpointer.inferred = intake.inferred
        status = Status(source.describe(), checkpointer, folder, delivery)
        actions = ActionApi(checkpointer, folder.outbox, inbox := Inbox())
        views = Views(status.standing, console.link)
        with (
            console.serving(exposition(status.metrics), status.trouble, views.routes() + actions.routes()),
            closing(inbox),
            delivery.running(stopping, console.link),
            closing(source.open(checkpointer.cursor.position)) as reader,
        ):
            log.info("reading %s, with the state in %s", source.describe(), path)
            loop = Loop(reader, intake, checkpointer, status, Watchdogs(delivery))
            while not (stopping.is_set() or loop.has_ended):
                delivery.check()
                loop.turn()
                inbox.work()
                actions.sweep()
            checkpointer.close()
            reader.saved(checkpointer.cursor.position)
    log.info("saved and stopped")


class Loop:
    def __init__(
        self, reader: Reader, intake: Intakes, checkpointer: Checkpointer, status: Status, watchdog: Watchdogs
    ) -> None:
        self._reader, self._intake, self._checkpointer = reader, intake, checkpointer
        self._status, self._watchdog = status, watchdog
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
        self._status.update(progress, len(messages.bodies))
        in_backlog = messages.bodies and any(progress.lag.values())
        if len(messages.bodies) < _FEW and not in_backlog:
            pause = min(max(_GATHER * (time.thread_time() - cpu), _SHORTEST_TICK), _LONGEST_TICK)
            time.sleep(max(start + (pause if messages.bodies else _SHORTEST_TICK) - time.monotonic(), 0))
