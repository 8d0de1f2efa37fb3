"""Tries what `run` would need, beside a running service or before the first, and changes no state."""

import sqlite3
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stream_anomaly.alerting import notices, routing
from stream_anomaly.alerting.health import Health, HealthState
from stream_anomaly.alerting.worker import attempt
from stream_anomaly.config import Config
from stream_anomaly.engine.saving import would_forget
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.pipeline import PipelineState
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly.runners.live.past import try_history
from stream_anomaly.saved import FORMAT, decode, within
from stream_anomaly.state import outbox
from stream_anomaly.state.database import look_into
from stream_anomaly.state.folder import reading
from stream_anomaly.state.journal import Cursor, cursor_in
from stream_anomaly.state.migrations import format_of, migrate
from stream_anomaly_connectors.sinks.sink import Sink
from stream_anomaly_connectors.sources.live import Messages, Part, Progress, Source
from stream_anomaly_connectors.sources.merged import Merged

_ANSWER_WITHIN, _READ_FOR = 15, 3  # seconds, for the source
_GONE_FROM, _NEVER_SEEN_IN = 20, 100  # rows; a field that fewer lack may just be rare
_LISTED = 20


class Finding(NamedTuple):
    grade: Literal["ok", "warning", "failed"]
    words: str


def check(config: Config, send_test: bool) -> Iterator[Finding]:
    """A fault in the config or state is an InputError. `run` waits for a source, so that only warns."""
    sources, sinks = wiring.make_sources(config), wiring.make_sinks(config)
    wiring.metrics_address(config), wiring.console_settings(config)
    Intake(config)
    yield Finding("ok", f"config: monitors {', '.join(monitor.name for monitor in config.monitors)}")
    yield from (Finding("warning", words) for words in routing.gaps(config.monitors, sinks))
    for name in config.unwatched_queries:
        yield Finding("warning", f"no monitor watches the query {name}; add one, like {{name: {name}}}")
    try:
        try_history(config, [monitor.name for monitor in config.monitors])
    except InputError as error:  # it matters only for new monitors
        yield Finding("warning", str(error))
    cursor, health_state = yield from _state(config, wiring.state_folder(config))
    for sink in sinks:
        yield (
            _send_test(sink)
            if send_test
            else Finding("ok", f"sink {sink.name}: not called; --send-test would")
        )
    yield from _sources(sources, config, cursor, health_state)


def _state(config: Config, path: Path) -> Generator[Finding, None, tuple[Cursor, HealthState]]:
    """Returns what a look at the source is to start from."""
    with ExitStack() as stack:
        try:
            content = stack.enter_context(reading(path))
        except InputError:  # a running service may have taken a checkpoint between our looks at the two files
            content = stack.enter_context(reading(path))
        if not content.step:
            yield Finding("ok", f"state: none in {path} yet")
            return Cursor(), HealthState()
        yield Finding("ok", f"state: the folder {path} is sound")
        cursor, health_state = Cursor(), HealthState()
        if content.arrays and "spark" not in content.arrays:  # with Spark, the shards have the rest
            if format_of(content.arrays) < FORMAT:
                words = "state: `run` will migrate it, and the earlier release can't open it afterwards"
                yield Finding("ok", words)
            state = migrate(content.arrays, config)
            cursor, health_state = cursor_in(state), decode(state["pipeline"], PipelineState).health
            if forgotten := would_forget(config, within("engine", state)):
                words = f"state: `run` will forget what {forgotten} changed or removed monitor(s) learnt"
                yield Finding("warning", words)
    with closing(look_into(path / "outbox.db")) as connection:
        yield from _outbox(connection)
    return cursor, health_state


def _outbox(connection: sqlite3.Connection) -> Iterator[Finding]:
    for sink, waiting, _, refused in connection.execute(outbox.BACKLOGS).fetchall():
        yield Finding(
            "warning" if refused else "ok", f"outbox of {sink}: {waiting:,} waiting, {refused:,} refused"
        )
    for sink, refusal, text in connection.execute(outbox.LATEST_REFUSED, (_LISTED,)):
        alert = outbox.decode(text)
        yield Finding("warning", f"{sink} refused ({refusal}) {alert.id} of {alert.time}: {alert.message}")


def try_on_source(
    config: Config, sources: Merged, cursor: Cursor, must_answer: Collection[Source] = ()
) -> list[Messages]:
    """Raises if the config doesn't fit the next messages or, where none wait, the first. Returns those."""
    tried = []
    for part, position in sources.parts(cursor.position)[0]:
        with closing(_batches(part, position)) as batches:
            messages, progress = next(batches)
        if part.source in must_answer and (progress.trouble or not progress.checked):
            raise InputError(f"cannot read {part.source.describe()}: {progress.trouble or 'no answer'}")
        Intakes(config, inferred=cursor.inferred)(messages, Skipped())
        tried.append(messages)
    return tried


def _batches(part: Part, position: dict[str, Any]) -> Generator[tuple[Messages, Progress], None, None]:
    """The messages from this position on or, where there are none, from the start. At least one batch."""
    deadline, found = time.monotonic() + _ANSWER_WITHIN, False
    with closing(part.source.recent().look(position)) as reader:
        while True:
            messages, progress = reader.read(0.1, ())
            is_read = bool(progress.checked) and not any(progress.lag.values())
            if messages.bodies and not found:
                deadline, found = time.monotonic() + _READ_FOR, True
            if is_read and position and not found:
                break
            is_last = is_read or progress.trouble or time.monotonic() > deadline
            if messages.bodies or is_last:
                yield part.marked(messages), progress
            if is_last:
                return
            time.sleep(0.02 * (not messages.bodies))
    yield from _batches(part, {})


def _sources(sources: Merged, config: Config, cursor: Cursor, health_state: HealthState) -> Iterator[Finding]:
    intakes, health = Intakes(config, inferred=cursor.inferred), Health(config, health_state)
    parts, _ = sources.parts(cursor.position)
    names = [part.name for part, _ in parts if part.is_shared]
    is_readable = False
    for part, position in parts:
        skipped, read, usable, source = Skipped(), 0, 0, part.source.describe()
        for messages, progress in _batches(part, position):
            if progress.trouble or not (messages.bodies or progress.checked):
                yield Finding("warning", f"source: cannot read {source}: {progress.trouble or 'no answer'}")
                break
            rows, _, coverage = intakes(messages, skipped)
            health.observe(health.of_source(coverage, part.name if names else None, names), time.time_ns())
            read, usable = read + len(messages.bodies), usable + len(rows or ())
        else:
            is_readable = True
            found = f"{usable:,} rows from {read:,} messages" if read else "nothing yet"
            yield Finding("ok", f"source: {source}: {found}")
        for cause, count in skipped.counts.items():
            yield Finding("warning", f"source: {count:,} skipped ({cause}): {skipped.examples[cause]}")
    if len(intakes.by_source) == len(parts):
        yield from (Finding("warning", f"source: {words}") for words in intakes.absent_from_all())
    if is_readable:
        faults = health.faults(time.time_ns(), _GONE_FROM, _NEVER_SEEN_IN)
        yield from (Finding("failed", words) for words in faults)


def _send_test(sink: Sink) -> Finding:
    """A whole incident, so that nothing is left open."""
    message = "a test from `stream-anomaly check`; nothing is wrong"
    firing = notices.firing("test", "anomaly", sink.severity, message)
    alerts = [firing, notices.resolved(firing, message)]
    # Given both at once, Alertmanager's sink keeps the alert firing until its receivers are notified.
    batches = [alerts] if sink.batch > 1 else [alerts[:1], alerts[1:]]
    with closing(sink):
        failure = next(filter(None, (attempt(partial(sink.send, batch)) for batch in batches)), None)
    return Finding(
        "failed" if failure else "ok",
        f"sink {sink.name}: {failure or 'took a test alert and its resolution'}",
    )
