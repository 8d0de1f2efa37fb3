"""From typed rows to alerts: event time, then the engine. Every runner drives this one state machine.

It has no I/O and no clock, and all of it is saved. So the same steps give the same alerts, and a journal of
steps brings back exactly the state before a crash.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Self

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.alerting.actions import Actions, ActionsState
from stream_anomaly.alerting.health import Health, HealthState
from stream_anomaly.arrays import pack, to_arrow, to_numpy, unpack
from stream_anomaly.config import Config
from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.engine.coverage import Coverage, of_times
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.feeder import Feeder, FeedState
from stream_anomaly.engine.sources import SOURCE_COLUMN
from stream_anomaly.eventtime.backfill import OLD, Backfill
from stream_anomaly.eventtime.guard import FAR, STRAY, GuardState, TimestampGuard
from stream_anomaly.eventtime.newcomers import Newcomers
from stream_anomaly.eventtime.partition import CLOCK_TOLERANCE
from stream_anomaly.eventtime.reorder import ReorderBuffer
from stream_anomaly.eventtime.sources import SourceTime
from stream_anomaly.eventtime.tick import END, Tick
from stream_anomaly.eventtime.watermarks import Watermarks
from stream_anomaly.parsing.parser import within_times
from stream_anomaly.parsing.request import WANTED
from stream_anomaly.points import Flags, Saved
from stream_anomaly.saved import FORMAT, Stored, as_array, decode, encode, into, within
from stream_anomaly.source_times import SourceTimes
from stream_anomaly.state.action import Action
from stream_anomaly.state.migrations import migrate
from stream_anomaly.zone import as_text

KNOWN, AHEAD = "already in the state", "ahead of the clock"
COUNTED = "counted"  # a column, where several pipelines get the same row and only one is to count it
MOST_WAITING = 2_000_000  # rows for slower partitions, and as many for the clock

_SORTED_WITHIN = 10 * SECOND  # in a backlog, so much disorder within a partition is undone
_FREE_EVERY = MINUTE

Order = Literal["sorted", "arrival", "watermark"]
"""Rows come sorted, as in a replay; or are judged on arrival; or wait for the watermark."""


class PipelineState(msgspec.Struct):
    """All but the engine's, and the rows that wait."""

    replayed: int | None = None  # rows up to here were learnt from files
    freed: int = -END  # the watermark when expired series were last forgotten
    source: Watermarks = msgspec.field(default_factory=Watermarks)
    sources: dict[int, SourceTime] = {}  # where there are several
    guard: GuardState = msgspec.field(default_factory=GuardState)
    feed: FeedState = msgspec.field(default_factory=FeedState)
    backfill: Backfill = msgspec.field(default_factory=Backfill)
    health: HealthState = msgspec.field(default_factory=HealthState)
    actions: ActionsState = msgspec.field(default_factory=ActionsState)
    to_learn: dict[str, int] = {}  # the monitors that lack their past, with the fewest points worth having
    newcomers: Newcomers = msgspec.field(default_factory=Newcomers)


class Pipeline:
    """`adapt` gives rows the columns that the engine takes, once they have done waiting."""

    def __init__(
        self,
        config: Config,
        order: Order = "arrival",
        on_scores: Callable[[pa.Table], None] | None = None,
        adapt: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda rows: rows,
    ) -> None:
        self.engine = Engine(config, on_scores)
        self._config, self._order, self._adapt = config, order, adapt
        self._overlaps = False  # with an earlier replay
        self._takes_actions = False
        self._start_from(PipelineState())

    def with_actions(self) -> Self:
        """Measures each incident, so that it can be marked as expected."""
        self._takes_actions = True
        self._expect()
        return self

    @property
    def watermark(self) -> int:
        return self.state.feed.watermark

    @property
    def latest(self) -> int | None:
        """The time of the latest row that the engine has had."""
        return self.state.feed.latest

    def latest_of(self, source: int) -> int:
        """The engine has had no row of this source that is later."""
        own = self.state.sources.get(source)
        return min(self.latest or -END, (own and own.latest) or END)

    @property
    def grace(self) -> int:
        if self._order == "sorted":
            return 0
        return self.state.source.lateness.grace if self._config.grace is None else self._config.grace

    def step(
        self, rows: pa.RecordBatch | None, tick: Tick | None = None, coverage: Sequence[Coverage] = ()
    ) -> list[Alert]:
        """Without a tick there is no clock, and event time is that of the latest row."""
        if tick is None:
            self.add(rows, None)
            return self._judge(self.waiting.take())
        state, gaps, now, alerts = self.state, self.state.feed.gaps, tick.now, []
        self._observe_sources(tick, rows)
        self.add(rows, now)
        self._observe_health(tick, coverage)
        grace, learning = self.grace, self._config.grace is None
        time = state.source.advance(grace, gaps.spacing, not gaps.interrupted, learning)
        if not gaps.reconnecting:
            until, late = -END if time is None else time - grace, self.engine.skipped.counts.get("late")
            rows, due = self._take_due(until, now)
            if tick.sources:  # that of the fastest, since each series waits for its own
                until = min(self._sources.latest_watermark, due)
            self._feeder.incidents_are_old = self._follows_an_old_replay(now)
            alerts = self._judge(rows, until, now)
            if self.engine.skipped.counts.get("late") != late:
                state.health.last_late_row = now
        reached = max(time or -END, state.replayed or -END)
        alerts = self._withhold_backfill(self._sources.withhold(alerts, reached), reached, now)
        alerts = self._withhold_for_newcomers(alerts, now)
        if state.backfill.over or not self._config.queries:  # one query may have less history than another
            alerts += self.health.alerts(self._sources.partitions() or state.source.partitions, grace, now)
        in_backlog = state.source.has_lag and not tick.away
        return self.actions.apply(alerts, self.firing, now, min(reached, now) if in_backlog else now)

    def act(self, action: Action) -> list[Alert]:
        """Takes an action of on-call's, or its undoing."""
        self.actions.take(action)
        if action.kind == "expected":
            self._expect()
        return self.actions.review(self.firing(), action.ended or action.time)

    def add(self, rows: pa.RecordBatch | None, now: int | None) -> None:
        """Takes rows for the next step, less those from far in the future and those that a replay has had."""
        if rows and self._config.where and WANTED in rows.schema.names:
            rows = within_times(rows)
        if rows and now is not None:
            ahead = len(self.waiting) - self.waiting.count(now) if len(self.waiting) > MOST_WAITING else 0
            latest, cause = (now + CLOCK_TOLERANCE, AHEAD) if ahead > MOST_WAITING else (now + FAR, STRAY)
            rows = self._without(rows, to_numpy(rows["time"]) > latest, cause)
        if rows and (replayed := self.state.replayed) is not None:
            # In a further replay, rows at the last time are new unless older ones came too.
            self._overlaps |= now is not None or rows["time"][0].as_py() < replayed
            rows = self._without(rows, (to_numpy(rows["time"]) <= replayed) & self._overlaps, KNOWN)
        self.waiting.add(rows)

    def advance(self, time: int) -> list[Alert]:
        """No earlier row is to come, which confirms an earlier jump that was in doubt."""
        held = self.guard.held_from
        return self._judge(None, time, held if held is not None and held < time else None)

    def skip(self, time: int) -> list[Alert]:
        """A gap between the latest row and this time is missing data."""
        self.state.feed.gaps.resume_at(time)
        self._feeder.incidents_are_old = True
        return self.advance(time)

    def flush(self) -> list[Alert]:
        """Judges all rows that wait."""
        if (now := self.state.source.now) is None:
            return self._judge(None, last=True)
        alerts = self._judge(self.waiting.take(), -END, now, last=True)
        alerts = self.state.backfill.withhold(alerts, False, self.engine.firing)
        return self.told([alert for alert in alerts if not self.state.newcomers.is_past(alert)])

    def end_replay(self) -> None:
        """Later rows may overlap with those so far, or come after a gap."""
        self.state.replayed, self.state.feed.gaps.interrupted = self.latest, self.latest is not None
        self.state.feed.gaps.spacing = 0  # so that any gap before the next row is missing data

    def end_past(self, now: int) -> None:
        """Of new monitors. A bucket that is still open is not past, though its time is its start."""
        is_read = not self.state.source.has_lag
        end = min(self.latest or now, now) if is_read else now
        for monitor in self._config.monitors:
            self.state.newcomers.end_past(monitor.name, end - (monitor.every or 0), is_read)

    def finish(self) -> list[Alert]:
        """The stream is over for good."""
        return self.flush() + self.advance(self.latest or -END) + self.engine.finish()

    def firing(self) -> list[Alert]:
        """The firing alerts of the open incidents, but for those that a backfill still withholds."""
        return [alert for alert in self._open() if not self._is_untold(alert)] + self.health.firing()

    def told(self, alerts: list[Alert]) -> list[Alert]:
        """What the actions in force make of alerts that come of no step."""
        return self.actions.apply(alerts, self.firing, self._now, -END)

    def announced(self) -> list[Alert]:
        """What a new sink is to hear of the open incidents."""
        return self.actions.announce(self.firing(), self._now)

    def to_pause(self, paused: set[int]) -> set[int]:
        """The partitions that are to wait for the slowest, so that a backlog is merged in bounded memory."""
        source = self.state.source
        if len(self.waiting) < MOST_WAITING // 2 or (slowest := source.slowest_with_lag()) is None:
            return set()
        if (waiting := self.waiting.count(source.now or END)) < MOST_WAITING // 2:
            return set()
        paused = set(source.partitions) if waiting > MOST_WAITING else paused
        awaited = {own[0] for own in (slowest, *self._sources.awaited.values()) if own}
        return paused if self.state.feed.gaps.reconnecting else paused - awaited

    def snapshot(self, changed_only: bool = False) -> Saved:
        """Copies of all state, by name. With `changed_only`, None stands for an array as last saved, and
        the detectors' arrays are copied only when `np.asarray` reads them, once, on any thread.
        """
        return self.event_time() | into("engine", self.engine.save(changed_only))

    def event_time(self, **changes: Any) -> Saved:
        """The part of a snapshot that is not the engine's."""
        return {
            "format": np.array([FORMAT]),
            "pipeline": encode(msgspec.structs.replace(self.state, **changes)),
            "waiting": as_array(pack(self.waiting.rest())),
            "held": as_array(pack(self.guard.held)),
        }

    def restore(self, saved: Stored) -> list[Alert]:
        """Takes a snapshot of any format. Returns the closing alerts of removed or changed monitors."""
        saved = migrate(saved, self._config)
        self._start_from(decode(saved["pipeline"], PipelineState))
        self.guard.held = unpack(saved["held"].tobytes())
        self.waiting.add(unpack(saved["waiting"].tobytes()))
        alerts = self.engine.restore(within("engine", saved))
        self._sources.tell_engine(may_be_more=self._config.has_several_sources)
        self.engine.set_blind_spans(self.health.blind_spans(self._now))
        self.actions.end_obsolete(self.engine.firing() + self.health.firing(), self._now)
        self._expect()
        return self.told(alerts + self._feeder.step(None, self.watermark))

    def count_skipped(self, rows: pa.RecordBatch | None, cause: str) -> None:
        if rows is not None and COUNTED in rows.schema.names:
            rows = rows.filter(rows[COUNTED])
        if rows:
            self.engine.skipped.add(cause, len(rows), as_text(rows["time"][0].as_py()))

    @property
    def _now(self) -> int:
        """The clock at the last step or action."""
        return max(self.state.source.now or 0, self.state.actions.taken)

    def _expect(self) -> None:
        if self._takes_actions:
            self.engine.expect(self.state.actions.expectations)

    def _withhold_backfill(self, alerts: list[Alert], reached: int, now: int) -> list[Alert]:
        if (backfill := self.state.backfill).over:
            return alerts
        names = {own.name for own in self._config.monitors} - self._sources.without_past()
        judged = reached >= backfill.end and not self._follows_an_old_replay(now)
        firing = partial(self.engine.firing_after_history, backfill.end, names)
        told = backfill.withhold([alert for alert in alerts if alert.monitor in names], judged, firing)
        return told + [alert for alert in alerts if alert.monitor not in names]

    def _withhold_for_newcomers(self, alerts: list[Alert], now: int) -> list[Alert]:
        if not (newcomers := self.state.newcomers).by_monitor:
            return alerts
        self.end_past(now)
        return newcomers.withhold(alerts, self.watermark, lambda: list(filter(self._is_untold, self._open())))

    def _open(self) -> list[Alert]:
        return self.engine.firing() if self.state.backfill.over else []

    def _is_untold(self, alert: Alert) -> bool:
        return self.state.newcomers.is_past(alert) and alert.incident not in self.state.actions.quiet

    def _start_from(self, state: PipelineState) -> None:
        self.actions = Actions(self._config, state.actions)
        self.state, self.waiting, self.guard = state, ReorderBuffer(), TimestampGuard(state.guard)
        self.health = Health(self._config, state.health)
        self._feeder = Feeder(self.engine, state.feed, self._adapt)
        self._sources = SourceTimes(state.sources, self.engine, self.health, self._config.grace)

    def _without(self, rows: pa.RecordBatch, unused: Flags, cause: str) -> pa.RecordBatch:
        if not unused.any():
            return rows
        self.count_skipped(rows.filter(to_arrow(unused)), cause)
        return rows.filter(to_arrow(~unused))

    def _observe_sources(self, tick: Tick, rows: pa.RecordBatch | None) -> None:
        state = self.state
        if tick.sources and not state.sources and (earlier := self.waiting.take()):
            known = SOURCE_COLUMN in earlier.schema.names  # not for rows from when there was one source
            unknown = pa.nulls(len(earlier), pa.int32())
            self.waiting.add(earlier if known else earlier.append_column(SOURCE_COLUMN, unknown))
        whole = SourceTime(state.source, state.feed.gaps, state.backfill, self.latest, self.watermark)
        self._sources.step(tick.sources, rows, whole, state.replayed)
        whole.observe(tick, self.grace, state.replayed)

    def _observe_health(self, tick: Tick, coverage: Sequence[Coverage]) -> None:
        source = next((own.name for own in tick.sources if own.has_messages), None)
        coverage = self.health.of_source(coverage, source, [own.name for own in tick.sources])
        if self.health.observe([*coverage, *of_times(tick)], tick.now, not self.state.backfill.over):
            due = self.waiting.take(tick.now + CLOCK_TOLERANCE)
            self.count_skipped(self.waiting.take(), AHEAD)  # they would double the rows that are to come
            self.waiting.add(due)
        self.engine.set_blind_spans(self.health.blind_spans(tick.now))
        self._sources.tell_engine()

    def _take_due(self, watermark: int, now: int) -> tuple[pa.RecordBatch | None, int]:
        """The rows that have done waiting, and the latest time that they may have."""
        dues = {number: self._due(watermark, now, own) for number, own in self._sources.awaited.items()}
        if not dues:
            due = self._due(watermark, now, self.state.source.slowest_with_lag())
            return self.waiting.take(due), due
        self._sources.tell_engine(dues)
        return self.waiting.take_by(SOURCE_COLUMN, dues), max(dues.values())

    def _due(self, watermark: int, now: int, slowest: tuple[int, int] | None) -> int:
        """The time up to which waiting rows are judged. In a backlog, an unread row may be earlier."""
        if self._order == "watermark":
            return max(watermark, self.watermark) - 1
        if slowest:
            return max(slowest[1] - min(self.grace, _SORTED_WITHIN), -END)
        return now + CLOCK_TOLERANCE

    def _follows_an_old_replay(self, now: int) -> bool:
        """Whether event time has yet to move on from a replay that ended long ago."""
        replayed = self.state.replayed
        return (
            replayed is not None and not self.state.backfill.over and self.watermark <= replayed < now - OLD
        )

    def _judge(
        self,
        rows: pa.RecordBatch | None,
        until: int | None = None,
        now: int | None = None,
        last: bool = False,
    ) -> list[Alert]:
        """Feeds sorted rows, and moves the watermark to `until`, or else to `grace` before the latest."""
        rows, strays = self.guard.admit(rows, now, last)
        self.count_skipped(strays, STRAY)
        if (latest := self.state.guard.latest) is None:
            return []
        until = latest - self.grace if until is None else until
        alerts = self._feeder.feed(rows, until) if rows else []
        # The watermark passes neither a row that is in doubt, nor a long gap before the row that ends it.
        held, gap = self.guard.held_from, until - max(latest, self.watermark)
        if not ((held is not None or len(self.waiting)) and self._feeder.exceeds_expiry(gap)):
            alerts += self._feeder.advance(until if held is None else min(until, held))
        if self._order != "sorted" and self.watermark > self.state.freed + _FREE_EVERY:
            self.state.freed = self.watermark  # a replay keeps all its series, for the report
            alerts += self.engine.expire(self.watermark)
        return alerts
