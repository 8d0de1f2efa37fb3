"""Hands a monitor's points and verdicts to the score store, and those of its slices."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_anomaly.alert import Alert
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine import wording
from stream_anomaly.engine.arrivals import grown
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.observer import Observer, SliceValues
from stream_anomaly.engine.readings import Reading
from stream_anomaly.engine.scores import Scored
from stream_anomaly.engine.series import Series
from stream_anomaly.points import Flags, Floats, Ints
from stream_anomaly.state.scores.names import Named, series_id
from stream_anomaly.state.scores.points import OFFSETS
from stream_anomaly.state.scores.store import ScoreStore
from stream_anomaly.ui.blame import marked
from stream_anomaly.zone import from_text

SCORE = "score"  # the metric under which rows of text are charted

_MOST_KEPT = 1000  # slices of a monitor that are stored all the time
_BEFORE, _AFTER = 200, 1500  # buckets of any other slice, around an alert that names it
_BEFORE_IN_ALL, _FEWEST_BEFORE = 2000, 12  # a bucket that is held has the figures of all its slices


class _Followed(NamedTuple):
    labels: dict[str, str]
    alert: Alert


class _Kept(NamedTuple):
    codes: Ints  # as in SliceValues
    rows: Ints
    numbers: Ints  # the store's


class Recorder(Observer):
    """A multivariate series is stored as one series for each column."""

    def __init__(self, monitor: MonitorConfig, series: Series, store: ScoreStore) -> None:
        super().__init__(monitor, series)
        self._store, self._generation = store, store.generation
        self._width = series.columns + monitor.detector.takes_text
        self._numbers = np.zeros(0, np.int64)  # the store's, plus 1, by series and column
        self._recent: dict[int, deque[SliceValues]] = {}
        self._followed: dict[int, dict[str, _Followed]] = {}  # by series, and the slice's id
        self._kept: dict[int, _Kept] = {}  # by series
        self._kept_ids: set[str] = set()
        self.is_new = False  # to the store, when the recording began

    def __len__(self) -> int:
        return len(self.series.keys) * self.series.per_key * self._width + len(self._kept_ids)

    def scored(self, scored: Scored) -> None:
        points, verdicts, anomaly = scored
        if not len(points):
            return
        blamed = marked(scored, self._width) if self._width > 1 else anomaly[:, None]
        for column in range(self._width):
            if (numbers := self._numbered(points.series * self._width + column)) is None:
                return
            if column < self.series.columns:
                cells = (points.values, verdicts.expected, verdicts.lower, verdicts.upper)
                figures = [own[:, column] for own in cells]
            else:
                figures = [verdicts.score, *np.full((3, len(points)), np.nan)]
            self._add(numbers, points.time, figures, verdicts.score, blamed[:, column])

    def fired(self, at: Reading, alert: Alert) -> None:
        self.follow(at.series, alert)

    def follow(self, series: int, alert: Alert) -> None:
        """Stores the slices that the alert names, from some buckets back."""
        for cause in alert.causes or ():
            followed = self._followed.setdefault(series, {})
            own = series_id(alert.monitor, alert.metric, alert.labels | cause["labels"])
            is_stored = own in followed or own in self._kept_ids
            followed[own] = _Followed(cause["labels"], alert)
            for buckets in () if is_stored else self._recent.get(series, ()):
                self._add_slice(followed[own], buckets)

    def sliced(self, series: int, buckets: SliceValues) -> None:
        if kept := self._kept_of(series, buckets):
            figures = buckets.figures(kept.rows).transpose(0, 2, 1).reshape(4, -1)
            numbers, time = kept.numbers.repeat(len(buckets.time)), np.tile(buckets.time, len(kept.rows))
            self._add(numbers, time, list(figures), np.zeros(len(time)), np.zeros(len(time), np.bool_))
        for name, own in list(self._followed.get(series, {}).items()):
            self._add_slice(own, buckets)
            if buckets.time[-1] > from_text(own.alert.time) + _AFTER * (self.monitor.every or 0):
                del self._followed[series][name]
        recent = self._recent.setdefault(series, deque())
        recent.append(buckets)
        most = min(max(_BEFORE_IN_ALL // len(self._recent), _FEWEST_BEFORE), _BEFORE)
        while len(recent) > 1 and recent[1].time[0] < buckets.time[-1] - most * (self.monitor.every or 0):
            recent.popleft()

    def forgot(self, series: Ints) -> None:
        charts = (series[:, None] * self._width + np.arange(self._width)).ravel()
        self._numbers[charts[charts < len(self._numbers)]] = 0
        for number in series.tolist() if self._recent or self._followed else ():
            self._recent.pop(number, None)
            self._followed.pop(number, None)
            self._kept.pop(number, None)

    def _kept_of(self, series: int, buckets: SliceValues) -> _Kept | None:
        """The first slices to come get the places, so single values go before pairs."""
        self._forget_stale_numbers()
        kept = self._kept.get(series)
        if kept and kept.codes is buckets.codes:
            return kept
        if not kept and len(self._kept_ids) >= _MOST_KEPT:
            return None
        metric, keys, found = self.series.metric(series), self.series.labels(series), dict[int, Named]()
        for row in np.flatnonzero(buckets.codes.max(axis=1) >= 0).tolist():  # not the total, nor a pool
            named = self._named(metric, keys | buckets.labels(buckets.codes[row].tolist()))
            if named.id in self._kept_ids or len(self._kept_ids) < _MOST_KEPT:
                self._kept_ids.add(named.id)
                found[row] = named
        if (numbers := self._store.numbers(list(found.values()))) is None:
            return None
        kept = self._kept[series] = _Kept(buckets.codes, np.array(list(found), np.int64), numbers)
        return kept

    def _forget_stale_numbers(self) -> None:
        if self._generation != self._store.generation:
            self._generation, self._numbers = self._store.generation, self._numbers[:0]
            self._kept = {series: own._replace(codes=own.codes[:0]) for series, own in self._kept.items()}

    def _numbered(self, charts: Ints) -> Ints | None:
        self._forget_stale_numbers()
        self._numbers = grown(self._numbers, charts.item(-1) + 1)
        if not (numbers := self._numbers.take(charts)).all():
            new = np.unique(charts[numbers == 0])
            if (given := self._store.numbers(list(self._names(new)))) is None:
                return None
            self._numbers[new] = given + 1
            numbers = self._numbers.take(charts)
        return numbers - 1

    def _names(self, charts: Ints) -> Iterator[Named]:
        for chart in charts.tolist():
            series, column = divmod(chart, self._width)
            metric = self.series.metric(series, column) if column < self.series.columns else SCORE
            yield self._named(metric, self.series.labels(series))

    def _named(self, metric: str, labels: dict[str, str]) -> Named:
        monitor, name = self.monitor.name, wording.subject(self.monitor, metric, labels)
        return Named(series_id(monitor, metric, labels), name, monitor, metric, labels)

    def _add_slice(self, own: _Followed, buckets: SliceValues) -> None:
        alert, time = own.alert, buckets.time
        if (
            number := self._store.numbers([self._named(alert.metric, alert.labels | own.labels)])
        ) is not None:
            figures, fired = list(buckets.of(own.labels)), time == from_text(alert.time)
            self._add(number.repeat(len(time)), time, figures, fired * (alert.score or 0.0), fired)

    def _add(self, series: Ints, time: Ints, figures: list[Floats], score: Floats, anomaly: Flags) -> None:
        if not (present := np.isfinite(figures[0])).all():
            series, time, score, anomaly = series[present], time[present], score[present], anomaly[present]
            figures = [own[present] for own in figures]
        with self._store.adding(len(time)) as points, np.errstate(over="ignore", invalid="ignore"):
            points["series"], points["time"], points["value"] = series, time, figures[0]
            points["score"], points["anomaly"] = score, anomaly
            for name, figure in zip(OFFSETS, figures[1:], strict=True):
                points[name] = figure - figures[0]


def record_scores(engine: Engine, store: ScoreStore, budget: int) -> None:
    """From now on, if it doesn't already. The engine has been restored."""
    if engine.observers(Recorder):
        return
    if budget:
        engine.observe([partial(Recorder, store=store)])
    recorders = {own.monitor.name: own for own in engine.observers(Recorder)}
    store.configure(budget, lambda: sum(map(len, recorders.values())))
    for name in recorders:
        recorders[name].is_new = not store.knows(name)
    for alert in engine.firing() if budget else ():
        own = recorders[alert.monitor]
        if (series := own.series.number(alert.labels, alert.metric)) is not None:
            own.follow(series, alert)


def recording_a_replay(store: ScoreStore) -> Callable[[Engine], None]:
    """For each start of a replay. One that starts again takes back what it had stored."""
    until: int | None = None

    def on_start(engine: Engine) -> None:
        nonlocal until
        if budget := engine.config.console.disk:
            record_scores(engine, store, budget)
            if until is not None:
                store.roll_back(until)
            until = store.latest

    return on_start


def record_past(past: Engine, service: Engine, store: ScoreStore) -> None:
    """Of new monitors only. A changed one's charts keep what was judged at the time."""
    new = [own.monitor.name for own in service.observers(Recorder) if own.is_new]
    past.observe([partial(Recorder, store=store)], only=new)
