"""The rows that a new monitor has missed: those of the `history` files, then those that the sources hold."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_arrow, to_numpy
from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.eventtime.reorder import ReorderBuffer
from stream_anomaly.eventtime.tick import END, samples_of
from stream_anomaly.parsing.inferred import Inferred
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.pipeline import MOST_WAITING, Pipeline
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly_connectors.sources.live import Part

if TYPE_CHECKING:
    from stream_anomaly.runners.files import Input

log = logging.getLogger(__name__)

_READ_TIMEOUT, _PAUSE = 0.1, 0.02  # seconds
_GIVE_UP_AFTER = 300  # seconds in which a source can't be read


class Past:
    """Feeds a pipeline of its own, in time order. `cuts` has the time up to which each source is read."""

    def __init__(self, config: Config, cuts: Mapping[int, int], cancelled: threading.Event) -> None:
        self._config, self._cuts, self._cancelled = config, cuts, cancelled
        self.pipeline = Pipeline(config)
        self.rows = 0
        self.latest = dict.fromkeys(cuts, -END)  # by source: the time up to which its rows were learnt

    def learn_history(self) -> None:
        with open_history(self._config) as files:
            for rows in files.batches(sort=True):
                if self._cancelled.is_set():
                    return
                self._learn(_until(rows, max(self._cuts.values())))
        self.pipeline.flush()
        self.pipeline.end_replay()
        self.latest = dict.fromkeys(self._cuts, self.pipeline.latest or -END)

    def learn_sources(self, parts: Sequence[Part], inferred: Inferred | None) -> None:
        intakes = Intakes(self._config, inferred=inferred)  # the service has set bad messages aside
        intakes.is_lenient = True
        with ExitStack() as stack:
            readers = [
                stack.enter_context(closing(_Rereader(part, self._cuts[part.number], self.pipeline.grace)))
                for part in parts
            ]
            for rows in self._merged(readers, intakes):
                if rows and self.pipeline.state.feed.gaps.interrupted:
                    self._resume(to_numpy(rows["time"]))
                self._learn(rows)
        self.pipeline.flush()
        self.latest |= {own.number: max(own.latest, self.latest[own.number]) for own in readers}

    def _merged(self, readers: Sequence["_Rereader"], intakes: Intakes) -> Iterator[pa.RecordBatch | None]:
        waiting = ReorderBuffer()
        while (unread := [own for own in readers if own.frontier < END]) and not self._cancelled.is_set():
            slowest = min(unread, key=lambda own: own.frontier)
            waiting.add(slowest.read(intakes, is_crowded=len(waiting) > MOST_WAITING // 2))
            yield waiting.take(max(min(own.frontier for own in readers) - self.pipeline.grace, -END))
        yield waiting.take()

    def _resume(self, times: np.ndarray) -> None:
        """The gap between the files and the sources is missing data."""
        if len(news := times[times > (self.pipeline.latest or -END)]):
            self.pipeline.state.feed.gaps.resume_at(int(news[0]))

    def _learn(self, rows: pa.RecordBatch | None) -> None:
        if rows:
            self.rows += len(rows)
            self.pipeline.step(rows)


class _Rereader:
    """Reads a source from its start, until each partition has ended or passed the cut."""

    def __init__(self, part: Part, cut: int, grace: int) -> None:
        self._part, self._cut, self._grace = part, cut, grace
        self.number, self.latest = part.number, -END
        self._reader = part.source.reread()
        self._frontiers: dict[int, int] | None = None  # by partition; END for one that is done
        self._answered = time.monotonic()

    @property
    def frontier(self) -> int:
        return -END if self._frontiers is None else min(self._frontiers.values(), default=END)

    def read(self, intakes: Intakes, is_crowded: bool) -> pa.RecordBatch | None:
        frontiers, furthest = self._frontiers or {}, self.frontier if is_crowded else END - 1
        paused = {number for number, own in frontiers.items() if own > furthest}
        messages, progress = self._reader.read(_READ_TIMEOUT, paused)
        rows, indices, _ = intakes(self._part.marked(messages), Skipped())
        if rows:
            for sample in samples_of(to_numpy(rows["time"]), np.array(messages.lanes, np.int64)[indices]):
                reached = sample.latest[len(sample.latest) // 2]  # which no stray time can move
                reached = END if reached > self._cut + self._grace else reached
                frontiers[sample.partition] = max(frontiers.get(sample.partition, -END), reached)
        if progress.checked and not progress.trouble:
            ends = progress.lag.items()
            self._frontiers = {number: frontiers.get(number, -END) if lag else END for number, lag in ends}
        if messages.bodies or not progress.trouble:
            self._answered = time.monotonic()
        elif time.monotonic() > self._answered + _GIVE_UP_AFTER and (self._part.is_shared or frontiers):
            log.error("new monitors learn no more of %s: %s", self._part.source.describe(), progress.trouble)
            self._frontiers = {}
        time.sleep(_PAUSE * (not messages.bodies))
        if rows := rows and _until(rows, self._cut):
            self.latest = max(self.latest, int(to_numpy(rows["time"]).max()))
        return rows

    def close(self) -> None:
        self._reader.close()


def open_history(config: Config) -> "Input":
    from stream_anomaly.runners.files import open_files

    try:
        return open_files(wiring.history_paths(config), config.request())
    except InputError as error:
        raise InputError(f"history: {error}") from None


def try_history(config: Config, monitors: Sequence[str]) -> None:
    """New monitors learn only once, so files that don't fit them are refused beforehand."""
    if config.history and monitors:
        with open_history(config.only(monitors)):
            pass


def _until(rows: pa.RecordBatch, time: int) -> pa.RecordBatch:
    wanted = to_numpy(rows["time"]) <= time
    return rows if wanted.all() else rows.filter(to_arrow(wanted))
