"""A config made ready to run, and the checks that one must pass before it replaces a running one."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from stream_anomaly.arrays import to_arrow
from stream_anomaly.background import in_background, in_words
from stream_anomaly.config import Config, ConsoleConfig
from stream_anomaly.console.access import token_of
from stream_anomaly.durations import SECOND
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.checks import try_on_source
from stream_anomaly.runners.live.intake import ENOUGH, Intake
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly.runners.live.past import try_history
from stream_anomaly.runners.live.status import Status
from stream_anomaly.state.journal import Cursor
from stream_anomaly_connectors.sinks.sink import Sink
from stream_anomaly_connectors.sources.live import Messages
from stream_anomaly_connectors.sources.merged import Merged

_REHEARSED = 1000  # rows


class Reloads(NamedTuple):
    requested: threading.Event
    read: Callable[[], Mapping[str, Any]]  # the config as it is now


class Setup(NamedTuple):
    content: Mapping[str, Any]
    config: Config
    sources: Merged
    sinks: list[Sink]
    console: ConsoleConfig

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "Setup":
        """Raises for any mistake that shows without the state and the sources."""
        config = Config.parse(content)
        sources, sinks = wiring.make_sources(config), wiring.make_sinks(config)
        Intake(config)
        return cls(content, config, sources, sinks, wiring.console_settings(config))

    def reads_like(self, other: "Setup") -> bool:
        return self.sources.sources == other.sources.sources


class Recent:
    """Each source's latest messages, on which a new config is tried."""

    def __init__(self) -> None:
        self.by_source: dict[int, Messages] = {}

    def add(self, messages: Messages) -> None:
        if not (messages.bodies and messages.part):
            return
        before = self.by_source.get(number := messages.part.number)
        if len(messages.bodies) < ENOUGH and before and _can_join(before, messages):
            bodies = [*before.bodies[-ENOUGH:], *messages.bodies]
            messages = messages._replace(
                bodies=bodies,
                lanes=[0] * len(bodies),
                origin=lambda _: "a recent message",
                timestamps=messages.timestamps and (lambda: [0] * len(bodies)),
            )
        self.by_source[number] = messages


def _can_join(one: Messages, other: Messages) -> bool:
    """Bodies that are no list are columns, which only their own decoder reads."""
    are_lists = isinstance(one.bodies, list) and isinstance(other.bodies, list)
    return are_lists and (one.decoder.layout, one.constants) == (other.decoder.layout, other.constants)


def checked(content: Mapping[str, Any], running: Setup, cursor: Cursor, recent: Sequence[Messages]) -> Setup:
    """Raises unless the config can replace the running one. It may wait for a source."""
    setup = Setup.of(content)
    config, before = setup.config, running.config
    for name, place in (("state", wiring.state_folder), ("metrics", wiring.metrics_address)):
        if place(config) != place(before):
            raise InputError(f"{name}: this changes only with a restart")
    known, wanted = _by_state(before), _by_state(config)
    new = [name for state, name in wanted.items() if state not in known]
    try_history(config, new)
    token_of(setup.console, wiring.state_folder(config), make=True)
    if not setup.reads_like(running):
        others = [own for own in setup.sources.sources if own not in running.sources.sources]
        recent = try_on_source(config, setup.sources, cursor, must_answer=others)
    elif config.request() != before.request():
        if sum(len(own.bodies) >= ENOUGH for own in recent) < len(setup.sources.sources):
            recent = [*recent, *try_on_source(config, setup.sources, cursor)]
        absent = _absent_fields(config, recent, cursor)
        # A field may be rare, but a misspelt one must not cost a monitor its incidents and its state.
        if absent and known.keys() - wanted.keys():
            more = [*recent, *try_on_source(config, setup.sources, cursor)]
            if lost := _absent_fields(config, more, cursor) - _absent_fields(before, more, cursor, True):
                raise InputError(f"{min(lost)}. If the field is that rare, restart with this config")
    for name, messages in product(new, recent):
        _rehearse(config.only([name]), messages, cursor)
    return setup


def _by_state(config: Config) -> dict[Hashable, str]:
    """The monitors' names, by all that must stay the same for one to keep what it has learnt."""
    return {(folder_of(config, own), own.detector.name, own.dimensions): own.name for own in config.monitors}


def _absent_fields(
    config: Config, batches: Sequence[Messages], cursor: Cursor, is_lenient: bool = False
) -> set[str]:
    """In words, those that no batch has. Raises if the config doesn't fit one."""
    absent: list[dict[str, str]] = []
    for messages in batches:
        intakes = Intakes(config, inferred=cursor.inferred)
        intakes.is_lenient = is_lenient
        intakes(messages, Skipped())
        absent += [own.absent for own in intakes.by_source.values()]
    return {words for own in absent[:1] for name, words in own.items() if all(name in one for one in absent)}


def _rehearse(config: Config, messages: Messages, cursor: Cursor) -> None:
    """A detector's kernels may take a minute to compile, for which the running monitors must not wait."""
    intakes, pipeline = Intakes(config, inferred=cursor.inferred), Pipeline(config, "sorted")
    intakes.is_lenient = True
    if rows := intakes(messages, Skipped()).rows:
        rows = rows.slice(0, _REHEARSED)
        step, place = max(own.every or SECOND for own in config.monitors), rows.schema.get_field_index("time")
        for number in range(3):
            pipeline.step(rows.set_column(place, "time", to_arrow(np.full(len(rows), number * step))))
        pipeline.finish()


class Reloader:
    """Checks a config in a thread, and has the loop `apply` it. Either may raise, to refuse it."""

    def __init__(
        self,
        reloads: Reloads,
        check: Callable[[Mapping[str, Any]], Setup],
        apply: Callable[[Setup], None],
        status: Status,
    ) -> None:
        self._reloads, self._check, self._apply, self._status = reloads, check, apply, status
        self._checking: Future[Setup] | None = None

    def turn(self) -> None:
        if (checking := self._checking) is None:
            if self._reloads.requested.is_set():
                self._reloads.requested.clear()
                self._checking = in_background("reload", lambda: self._check(self._reloads.read()))
        elif checking.done():
            self._checking = None
            if not (failure := checking.exception()):
                try:
                    self._apply(checking.result())
                except Refused as error:
                    failure = error
            self._status.reloaded(in_words(failure) if failure else None)


class Refused(InputError):
    """Nothing has changed."""
