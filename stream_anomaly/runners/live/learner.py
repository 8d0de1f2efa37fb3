"""Teaches new and changed monitors their past, in a thread, while the service goes on.

Meanwhile they run in the service's pipeline with what little they know. The learner's own copies take the
rows up to the moment at which it began, and then the service's steps since. Once they have had the last
step, they are as if they had always been in the config, and replace the others.
"""

import logging
import os
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.actions import ActionsState
from stream_anomaly.arrays import to_arrow, to_numpy, unpack
from stream_anomaly.background import in_background
from stream_anomaly.console.recorder import record_past
from stream_anomaly.durations import MINUTE
from stream_anomaly.engine.sources import SOURCE_COLUMN
from stream_anomaly.errors import InputError
from stream_anomaly.eventtime.backfill import OLD
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners.live.past import Past
from stream_anomaly.saved import into, whole
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.journal import Cursor, Step
from stream_anomaly_connectors.sources.merged import Merged

log = logging.getLogger(__name__)


class Learner:
    """`outcome` is set once it has caught up. Then `finish` takes the last few steps."""

    def __init__(self, service: Pipeline, sources: Merged, cursor: Cursor, folder: StateFolder) -> None:
        assert service.latest is not None
        self._wanted = dict(service.state.to_learn)
        self._filters, self._config = service.engine.config.filters, service.engine.config.only(self._wanted)
        self._parts, self._inferred = [part for part, _ in sources.parts(cursor.position)[0]], cursor.inferred
        self._latest, self._watermark = service.latest, service.watermark
        self._start = service.event_time(actions=ActionsState())
        cuts = {part.number: service.latest_of(part.number) for part in self._parts}
        self._cancelled = threading.Event()
        self._past = Past(self._config.model_copy(update={"grace": service.grace}), cuts, self._cancelled)
        record_past(self._past.pipeline.engine, service.engine, folder.scores)
        self._steps = _Spool(folder.path)
        self._overlap: dict[int, int] = {}  # by source: rows up to this time are in the past already
        self._alerts: list[Alert] = []  # of the steps
        self._told: set[tuple[str, ...]] = set()  # the series for which the service has fired meanwhile
        self.pipeline = Pipeline(self._config, adapt=self._adapted)
        self.pipeline.engine.with_escalations()
        self.names: list[str] = []  # the monitors that have gained by it
        self.rows, self.outcome = 0, in_background("learner", self._catch_up)

    def follow(self, step: Step, alerts: Sequence[Alert]) -> None:
        """Each of the service's steps, with its alerts."""
        self._told |= {
            _series(own) for own in alerts if own.monitor in self._wanted and own.status == "firing"
        }
        self._steps.put(step)

    def finish(self) -> list[Alert]:
        """Returns the alerts of the incidents that came and went while the service could not tell."""
        while self.names and len(self._steps):
            self._step(0)
        own = [one for one in self._alerts if one.monitor in self.names and _series(one) not in self._told]
        over = {alert.incident for alert in own if alert.status == "firing"}
        over -= {alert.incident for alert in self.pipeline.engine.firing()}
        return [alert for alert in own if alert.incident in over]

    def close(self, timeout: float) -> None:
        self._cancelled.set()
        wait([self.outcome], timeout)
        self._steps.close()

    def _catch_up(self) -> None:
        self._learn_past()
        read = time.time_ns()
        while self.names and (self._overlap or len(self._steps)) and not self._cancelled.is_set():
            self._step(read)

    def _learn_past(self) -> None:
        past = self._past
        if self._config.history:
            try:
                past.learn_history()
            except (InputError, OSError) as error:
                log.error("new monitors go without the rest of their history files: %s", error)
        past.learn_sources([part for part in self._parts if not part.source.is_pushed], self._inferred)
        points = {own.monitor: own.points for own in past.pipeline.engine.summaries()}
        self.names, self.rows = (
            [name for name, fewest in self._wanted.items() if points[name] >= fewest],
            past.rows,
        )
        if (latest := past.pipeline.latest) is not None:
            past.pipeline.engine.drop_ended(latest - OLD)
            # Whether the silence since was an outage, the service knew at the time; we no longer can.
            if latest < self._latest or latest + MINUTE < self._watermark:
                past.pipeline.skip(max(self._latest, self._watermark))
            self._overlap = past.latest
        self.pipeline.restore(whole(self._start | into("engine", past.pipeline.engine.save())))
        del self._past

    def _step(self, read: int) -> None:
        """`read` is the clock when the past had been read."""
        if not (step := self._steps.take()):
            return
        names = {"", *(own.name for own in self._config.monitors)}
        coverage = [own for own in step.coverage if own.need.monitor in names]
        self._alerts += self.pipeline.step(unpack(step.rows), step.tick, coverage)
        is_read = (step.tick.checked or 0) > read and not any(step.tick.lag.values())
        if is_read or self.pipeline.watermark > self._latest:
            self._overlap = {}

    def _adapted(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The service's rows, less those that were learnt, and with the filters of these monitors alone."""
        if self._overlap:
            known = np.full(len(rows), max(self._overlap.values()))
            for number, latest in self._overlap.items() if SOURCE_COLUMN in rows.schema.names else ():
                known[to_numpy(rows[SOURCE_COLUMN], -1) == number] = latest
            rows = rows.filter(to_arrow(to_numpy(rows["time"]) > known))
        columns = {name: rows[name] for name in rows.schema.names if not name.startswith("filter:")}
        for place, sql in enumerate(self._config.filters):
            columns[f"filter:{place}"] = rows[f"filter:{self._filters.index(sql)}"]
        return pa.record_batch(columns)


class _Spool:
    """A queue of steps in a temporary file, since learning may take hours."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, TemporaryFile(dir=folder)  # noqa: SIM115
        self._places, self._size = SimpleQueue[tuple[int, int]](), 0

    def __len__(self) -> int:
        return self._places.qsize()

    def put(self, step: Step) -> None:
        data = msgspec.msgpack.encode(step)
        if self._size > shutil.disk_usage(self._folder).free:  # the state must not run out of space
            raise OSError("the rows since they were added fill half of the free disk")
        self._file.write(data)
        self._file.flush()
        self._places.put((len(data), self._size))
        self._size += len(data)

    def take(self) -> Step | None:
        try:
            place = self._places.get(timeout=0.1)
        except Empty:
            return None
        return msgspec.msgpack.decode(os.pread(self._file.fileno(), *place), type=Step)

    def close(self) -> None:
        with suppress(OSError):  # what a full disk refused is written again
            self._file.close()


def _series(alert: Alert) -> tuple[str, ...]:
    return alert.monitor, *alert.labels.values()
