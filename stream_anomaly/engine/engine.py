"""The monitors of one config, in step with one another."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product
from operator import itemgetter
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config
from stream_anomaly.engine import saving
from stream_anomaly.engine.alert_builder import abandoned
from stream_anomaly.engine.expectations import Expectations
from stream_anomaly.engine.monitor import Monitor
from stream_anomaly.engine.observer import Kind, Observer
from stream_anomaly.engine.reconcile import reconcile
from stream_anomaly.engine.sources import SourceProgress
from stream_anomaly.engine.timeline import SHORTEST_EXPIRY
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Saved
from stream_anomaly.saved import Stored, decode, into, within

_W = TypeVar("_W", bound=Observer)


class Summary(NamedTuple):
    monitor: str
    points: int
    ties: int  # points at the same time as the one before in their series
    series: int
    learning: int  # series that have had no verdict yet
    examples: list[str]  # of those
    counters: list[str]  # metrics that look like counters, and are not declared as such
    unjudged: list[str]  # large departures that fell in a series' learning period


class Engine:
    """The same rows give the same scores and alerts, however they are cut into batches or saved in between.

    It takes the typed rows that `stream_anomaly.parsing` makes. Times are nanoseconds since 1970.
    """

    def __init__(self, config: Config, on_scores: Callable[[pa.Table], None] | None = None) -> None:
        self.config = config
        self.skipped = Skipped()
        self._monitors: dict[str, Monitor] = {}
        # A monitor runs after those that mute it.
        for own in sorted(config.monitors, key=lambda own: len(config.inhibitors(own))):
            inhibitors = [self._monitors[inhibitor.name] for inhibitor in config.inhibitors(own)]
            self._monitors[own.name] = Monitor(config, own, inhibitors, self.skipped, on_scores)

    def observe(self, kinds: Iterable[Kind], only: Collection[str] | None = None) -> Self:
        """Gives each monitor an observer of each kind."""
        for kind, monitor in product(kinds, self._monitors.values()):
            if only is None or monitor.config.name in only:
                monitor.observers.append(kind(monitor.config, monitor.series))
        return self

    def with_escalations(self) -> Self:
        """A warning that becomes critical fires again, for the sinks that take only critical alerts."""
        for monitor in self._monitors.values():
            monitor.alerts.tells_escalations = True
        return self

    def expect(self, expectations: Expectations) -> None:
        """From now on, incidents are measured and compared with those that are marked as expected."""
        for monitor in self._monitors.values():
            monitor.alerts.expect(expectations, saving.folder_of(self.config, monitor.config))

    def observers(self, kind: type[_W]) -> list[_W]:
        return [
            own for monitor in self._monitors.values() for own in monitor.observers if isinstance(own, kind)
        ]

    def feed(self, rows: pa.RecordBatch | None, until: int | None = None) -> list[Alert]:
        """Judges points at once and adds events to their buckets.

        No later row will be before `until`, so buckets close, no_data fires and incidents expire up to there.
        """

        def step(monitor: Monitor) -> None:
            if rows:
                monitor.feed(rows)
            if until is not None:
                monitor.advance(until)

        return self._each(step)

    def skip(self, time: int, unwatched: int = 0, close_incidents: bool = False) -> list[Alert]:
        """Nobody watched until this time: what is absent counts as missing, not as an outage.

        The span `unwatched` doesn't count towards forgetting a series either.
        """
        alerts = self._each(lambda monitor: monitor.skip(time, close_incidents))
        for monitor in self._monitors.values():
            monitor.timeline.series["expiry"] += unwatched
        return alerts

    def set_blind_spans(self, spans: Mapping[str, Sequence[tuple[int, int]]]) -> None:
        """In these spans of time, a monitor's rows were of no use, so their absence is no outage."""
        for name, monitor in self._monitors.items():
            monitor.suppression.blind_spans = spans[name]

    def set_sources(self, progress: Mapping[int, SourceProgress]) -> None:
        """How far each of several sources has come. No series is judged beyond its own sources."""
        for monitor in self._monitors.values():
            monitor.sources.progress = progress

    def linked_sources(self) -> set[int]:
        """Those whose rows must come in one order, as they meet in a series, in slices or in a muting."""
        linked: set[int] = set()
        for own in self._monitors.values():
            chain = [own, *(self._monitors[other.name] for other in self.config.inhibitors(own.config))]
            fed = {number for monitor in chain for number in monitor.sources.fed()}
            is_whole = len(fed) > 1 and (own.slices or len(chain) > 1)
            linked |= fed if is_whole else own.sources.fed(jointly=True)
        return linked

    def fed_only_by(self, source: int) -> set[str]:
        return {name for name, own in self._monitors.items() if own.sources.numbers() == [source]}

    def reconcile(
        self, raised: Callable[[str], list[Alert]], is_resolved: Callable[[str], bool]
    ) -> list[Alert]:
        """`raised` gives the open alerts of a monitor, and `is_resolved` takes an incident."""
        monitors = self._monitors.items()
        return [alert for name, own in monitors for alert in reconcile(own, raised(name), is_resolved)]

    def expire(self, time: int) -> list[Alert]:
        """Forgets the series that have expired, and frees their numbers."""
        return self._each(lambda monitor: monitor.expire(time))

    def finish(self) -> list[Alert]:
        """The stream is over for good: closes the open buckets, as partial ones."""
        return self._each(Monitor.finish)

    def firing(self) -> list[Alert]:
        """The firing alerts of the open incidents."""
        return [
            incident.alert for monitor in self._monitors.values() for incident in monitor.alerts.open.values()
        ]

    def drop_ended(self, end: int, names: Collection[str] | None = None) -> None:
        """A query's series come and go, as pods do. So one that ended within its history is no incident."""
        for name, monitor in self._monitors.items():
            if (names is None or name in names) and self.config.is_on_queries(monitor.config):
                monitor.drop_ended(end)

    def firing_after_history(self, end: int, names: Collection[str] | None = None) -> list[Alert]:
        self.drop_ended(end, names)
        return [alert for alert in self.firing() if names is None or alert.monitor in names]

    @property
    def longest_expiry(self) -> int:
        return max(SHORTEST_EXPIRY, *(monitor.timeline.longest_expiry for monitor in self._monitors.values()))

    def summaries(self) -> list[Summary]:
        summaries = []
        for name, monitor in self._monitors.items():
            alive = np.flatnonzero(monitor.timeline.series["points"])
            learning = monitor.incidents.unjudged(alive)
            examples = [monitor.series.name(series) for series in learning[:3].tolist()]
            counts = (monitor.points, monitor.ties, len(alive), len(learning))
            counters = monitor.trends.counters(monitor.series.metrics)
            summaries.append(
                Summary(name, *counts, examples, counters, monitor.learning.departures(monitor.series))
            )
        return summaries

    def save(self, changed_only: bool = False) -> Saved:
        """Copies of all state, by name. With `changed_only`, None is an array as at the last such save.

        A name that an earlier save had and this one lacks is obsolete.
        """
        saved: Saved = {}
        for monitor in self._monitors.values():
            saved |= into(saving.folder_of(self.config, monitor.config), saving.save(monitor, changed_only))
        return saved

    def restore(self, state: Stored) -> list[Alert]:
        """Takes up a save. Returns the closing alerts for incidents of monitors that have gone or changed."""
        folders, dropped = saving.folders_in(state), {}
        for monitor in self._monitors.values():
            if (folder := saving.folder_of(self.config, monitor.config)) in folders:
                dropped[folder] = saving.restore(monitor, within(folder, state))
        for folder in folders - dropped.keys():
            dropped[folder] = decode(state[f"{folder}/names"], saving.Names).open
        return [
            abandoned(incident, int(state[f"{folder}/timeline"]["last"].max()))
            for folder in sorted(folders)
            for incident in dropped[folder]
        ]

    def hand_over(self, successor: "Engine", names: Collection[str] | None = None) -> None:
        """Gives it the bulk of the state without a copy. It must then restore a save of the rest."""
        for name, own in self._monitors.items():
            new = successor._monitors.get(name) if names is None or name in names else None
            if new and saving.folder_of(successor.config, new.config) == saving.folder_of(
                self.config, own.config
            ):
                saving.hand_over(own, new)

    def resume(self, time: int) -> None:
        """Its monitors were not running until this time, and their incidents have been resolved."""
        self.skip(time)
        for monitor in self._monitors.values():
            for series, slot in list(monitor.alerts.open):
                monitor.drop(series, slot)

    def _each(self, step: Callable[[Monitor], None]) -> list[Alert]:
        for monitor in self._monitors.values():
            step(monitor)
        made = []
        for place, monitor in enumerate(self._monitors.values()):
            for moment, alert in monitor.alerts.take():
                made.append(
                    ((moment, place, alert.time, *alert.labels.values(), alert.metric, alert.kind), alert)
                )
        return [alert for _, alert in sorted(made, key=itemgetter(0))] if made else []
