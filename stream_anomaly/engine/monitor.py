"""One monitor's stages: rows, points, buckets, verdicts, incidents, alerts."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Cause, Reason
from stream_anomaly.arrays import to_numpy
from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.absence import Absence
from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.alert_builder import AlertBuilder
from stream_anomaly.engine.arrivals import PARTIAL, Arrivals
from stream_anomaly.engine.buckets import Buckets
from stream_anomaly.engine.bypass import judge_all_but
from stream_anomaly.engine.churn import Churn
from stream_anomaly.engine.counters import Counters, Increase, Trends
from stream_anomaly.engine.detector_state import DetectorState
from stream_anomaly.engine.first_burst import starts_from_zero, with_earlier_zeros
from stream_anomaly.engine.grid import Grid
from stream_anomaly.engine.incidents import (
    CRITICAL,
    ESCALATED,
    NEW_NORMAL,
    ONGOING,
    WARNING,
    Events,
    Incidents,
)
from stream_anomaly.engine.inhibition import Inhibition
from stream_anomaly.engine.judged import Adjustment, Judged
from stream_anomaly.engine.learning import LearningPeriods
from stream_anomaly.engine.limits import Limits
from stream_anomaly.engine.observer import Observer, as_one
from stream_anomaly.engine.readings import Readings
from stream_anomaly.engine.scores import Scored, score_schema, score_table
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.shares import Shares
from stream_anomaly.engine.slices.monitor import Slices
from stream_anomaly.engine.special_days import SpecialDayVerdicts
from stream_anomaly.engine.suppression import Suppression
from stream_anomaly.engine.timeline import (
    AFTER_EXPIRY,
    AFTER_SILENCE,
    LATE,
    NEVER,
    Rules,
    Timeline,
    expiry_of,
)
from stream_anomaly.engine.windows import Windows
from stream_anomaly.eventtime.tick import END
from stream_anomaly.online import Detector, Snapshot
from stream_anomaly.parsing.request import FILE_COLUMN
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.points import Flags, Ints, Verdicts, any_finite
from stream_anomaly.zone import as_text, from_text

_BOOKKEEPING_BYTES = 500  # for each series, beside its detector's state


class Monitor:
    def __init__(
        self,
        config: Config,
        own: MonitorConfig,
        inhibitors: Sequence["Monitor"],
        skipped: Skipped,
        on_scores: Callable[[pa.Table], None] | None,
    ) -> None:
        self.config, self._zone = own, config.timezone
        self._skipped, self._on_scores, self._schema = skipped, on_scores, score_schema(config)
        self.series = Series(own, config)
        aggregate = None
        if own.every and own.aggregate:
            aggregate = Increase(own.every) if own.counter else Aggregate(own.aggregate)
        self.counters, self.trends = Counters(self.series.columns), Trends(self.series.columns)
        # Where empty buckets are zeros, an outage is an anomaly already.
        usual_timeout = 0 if aggregate and aggregate.adds_up else -1
        timeout = usual_timeout if own.alert.no_data is None else own.alert.no_data
        rules = Rules(own.every or 0, timeout, own.expire or 0, own.detector.longest_season)
        self.timeline = Timeline(rules)
        self.buckets, self._bucket_expiry = None, expiry_of(rules, rules.every)
        if aggregate:
            grid = Grid(rules.every, self._zone)
            width = self.series.columns * (2 if own.counter else 1)
            self.buckets = Buckets(grid, aggregate, width, self._bucket_expiry)
        self.judge: DetectorState | Windows
        if isinstance(own.detector, Detector):
            stretch = self.buckets.stretch if self.buckets else None
            self.judge = DetectorState(own.detector, self.series.columns, self._zone, own, stretch)
        else:
            assert isinstance(own.detector, Snapshot)
            self.judge = Windows(own, own.detector, self.series.columns, skipped)
        self.incidents = Incidents(own.alert, own.detector.new_level_phrase)
        self._limits = Limits(own, aggregate)
        self.adjustments: dict[str, Adjustment] = {}  # by the name of their saved state
        self._special_days = None
        if config.calendar and not (own.alert.each or own.detector.takes_text):  # single rows have no level
            self._special_days = SpecialDayVerdicts(config, own, self.series.columns, self.buckets)
            self.adjustments["calendar"] = self._special_days
        self._shares = None
        if own.aggregate in ("mean", "ratio") and not own.counter:
            self.adjustments["shares"] = self._shares = Shares(self.series.columns, own.aggregate == "ratio")
        self.learning = LearningPeriods()
        self.observers: list[Observer] = []
        self.alerts = AlertBuilder(own, self._zone, self.observers)
        self.suppression = Suppression(
            config, own, self.series, [(inhibitor.config, inhibitor.alerts) for inhibitor in inhibitors]
        )
        self.sources = self.suppression.sources
        self.inhibition: Inhibition = Inhibition(
            self.buckets.grid if self.buckets else None, inhibitors[0].inhibition if inhibitors else None
        )
        self.readings = Readings(own, self.series, self.inhibition)
        has_churn = config.is_on_queries(own) and own.alert.no_data is None and not own.dimensions
        churn = Churn(self.timeline, self.series) if has_churn else None
        self._absence = Absence(self.timeline, self.readings, self.suppression, self.alerts, churn)
        self.slices = None
        if own.dimensions and self.buckets:
            outlets = (self.alerts, self.readings, self.suppression, self.observers)
            self.slices = Slices(config, own, self.buckets, self._bucket_expiry, *outlets)
        row_bytes = self.judge.row_bytes + sum(own.state.itemsize for own in self.adjustments.values())
        row_bytes += self.slices.series_bytes if self.slices else 0
        self._most_series = own.memory // (row_bytes + _BOOKKEEPING_BYTES)
        self.points = self.ties = 0

    def feed(self, rows: pa.RecordBatch) -> None:
        if self.buckets:
            self.buckets.begin(int(to_numpy(rows["time"]).min()))
            events = self._points(rows)
            if self.config.counter:
                events = self.counters.intervals(events, self._bucket_expiry)
            if self.slices:
                self.slices.add(events, rows)
            late = self.buckets.add(events)  # of which those that a `where` left out would have added nothing
            self._count_late(late if self.config.counter else late.where(any_finite(late.values)))
        elif self.inhibition.waits:
            self.inhibition.hold(self.series.own_rows(rows)[0])
        else:
            self._process([self._points(rows).grouped()], rows)

    def advance(self, time: int) -> None:
        slowest, *faster = self._watermarks(time) if self.sources.progress else [min(time, END)]
        if faster:
            self._release(self.inhibition.horizon(faster[-1]))
        if slowest > -END:
            self.inhibition.clock = slowest
            self._reach(self.inhibition.horizon(slowest))
        for own in () if self.slices else faster:  # slices are judged against each other
            self._run_ahead(self.inhibition.horizon(own), self.sources.have_reached(own))

    def skip(self, time: int, close_incidents: bool) -> None:
        if self.sources.held_at() < time:  # that source may yet give the rows of this time
            return
        self._stop_waiting(time)
        if self.buckets:
            self._process(self.buckets.skip(time))
        for series, slot in list(self.alerts.open) if close_incidents else ():
            self._absence.close(series, slot, time)
            if self.slices:
                self.slices.drop(series, slot)
            self.incidents.close(series)
        self.timeline.skip(time)

    def drop_ended(self, time: int) -> None:
        """Forgets, without an alert, the incidents of the series that had stopped by this time."""
        for (series, slot), incident in list(self.alerts.open.items()):
            if self.timeline.had_stopped(series, time) and from_text(incident.alert.time) <= time:
                self.drop(series, slot)

    def drop(self, series: int, slot: str) -> None:
        """Forgets an open incident, without an alert."""
        self.alerts.drop(series, slot)
        self.incidents.close(series)
        if self.slices:
            self.slices.drop(series, slot)

    def finish(self) -> None:
        self._stop_waiting(NEVER)
        if self.buckets:
            self._process(self.buckets.finish(), last=True)
        self._flush(np.flatnonzero(self.timeline.series["points"]))

    def expire(self, time: int) -> None:
        idle = self.timeline.idle(
            self.buckets.closed_until if self.buckets else self.inhibition.horizon(time)
        )
        if len(idle):
            self._expire(idle)
        if not self.series.keys.unconfirmed:
            return
        waiting = np.zeros(0, np.int64)
        if self.buckets:
            counting = self.counters.read_since(self.buckets.closed_until - self._bucket_expiry)
            waiting = np.concatenate((self.buckets.waiting_series(), counting))
        self.series.release_all_but(self.timeline.with_points(self.series.unconfirmed()), waiting)

    def _watermarks(self, time: int) -> list[int]:
        """Those of its sources, up to this time and in order."""
        watermarks = self.sources.watermarks(not (self.buckets and self.buckets.is_full))
        if not (len(self.sources.bits) or len(self.timeline.series)):
            watermarks.append(-END)  # its first rows may be of any time
        return sorted({min(time, own) for own in watermarks})

    def _points(self, rows: pa.RecordBatch) -> Arrivals:
        points = self.suppression.without_keyless(self.series.points(rows, self._most_series, self._skipped))
        return self.sources.own(points, rows)

    def _release(self, before: int) -> None:
        for rows in self.inhibition.release(before):
            self._process([self._points(rows).grouped()], rows)

    def _reach(self, time: int) -> None:
        self._release(time)
        self.timeline.awaited_from = time
        if self.buckets:
            self._process(self.buckets.close(time))
            time = self.buckets.closed_until
        if self.slices:
            self.slices.drop_closed()
        if FILE_COLUMN not in self.config.key:  # a file that ends before the others has not stopped
            self._check_absence(time)
        self._close(self.timeline.newly_idle(time))

    def _run_ahead(self, time: int, series: Flags) -> None:
        if self.buckets:
            self._process(self.buckets.close(time, series))
            time = self.buckets.grid.start(self.buckets.grid.bucket(time))
        self._check_absence(time, series)

    def _check_absence(self, time: int, only: Flags | None = None) -> None:
        for series in self._absence.check(time, only):
            self.incidents.close(series)

    def _stop_waiting(self, before: int) -> None:
        """The inhibiting monitor has judged all that it will of the time before this."""
        self._release(before)
        if self.inhibition.clock is not None:
            self._reach(min(self.inhibition.clock, before))

    def _process(
        self, batches: Iterable[Arrivals], rows: pa.RecordBatch | None = None, last: bool = False
    ) -> None:
        for points in batches:
            scored: list[Scored] = []
            for now, step, tie in self._admit(points):
                scored += self._judge(now, step, tie, rows, last)
                self.points, self.ties = self.points + len(now), self.ties + int(np.count_nonzero(tie))
            self._publish(scored)

    def _publish(self, scored: list[Scored]) -> None:
        for observer in self.observers if scored else ():
            observer.scored(as_one(scored))
        if self._on_scores and scored:
            self._on_scores(score_table(self._schema, self.config, self.series, scored))

    def _admit(self, points: Arrivals) -> Iterator[tuple[Arrivals, Ints, Ints]]:
        """The points that are on time, with their steps and ties; in rounds, if a series expires midway."""
        while len(points):
            if self.buckets and starts_from_zero(self.config):
                points = with_earlier_zeros(points, self.timeline, self.buckets)
            outcome, step, tie, silence = self.timeline.admit(points)
            if not np.count_nonzero(outcome):
                yield points, step, tie
                return
            for i in np.flatnonzero(outcome == AFTER_SILENCE).tolist():
                self._absence.end(points, i, *silence[i].tolist())
            self._count_late(points.take(outcome == LATE))
            if (now := outcome <= AFTER_SILENCE).any():
                yield points.take(now), step[now], tie[now]
            points = points.take(outcome == AFTER_EXPIRY)
            self._expire(points.runs[0])

    def _judge(
        self, points: Arrivals, step: Ints, tie: Ints, rows: pa.RecordBatch | None, last: bool
    ) -> Iterator[Scored]:
        """Silenced points and partial buckets get no verdict, bar a last bucket that is too high already."""
        if self.config.counter and not self.buckets:
            points = self.counters.increases(points)
            known = any_finite(points.values)
            points, step, tie = points.take(known), step[known], tie[known]
        elif self.config.counter:
            points.weights = None  # a bucket's readings are not the events that it counts
        elif self.config.aggregate not in ("count", "distinct"):
            self.trends.add(points)
        unjudged, bypassed = self.suppression.silenced(points), np.zeros(len(step), np.bool_)
        if self.buckets and not (last and self.buckets.aggregate.only_grows):
            bypassed = points.row == PARTIAL
            unjudged |= bypassed & ~self._limits.broken(points)
        if isinstance(self.judge, Windows):  # a limit doesn't wait for a snapshot
            bypassed |= self._limits.broken(points)
        if self._special_days:
            bypassed |= self._special_days.skipped(points, step)
        if np.count_nonzero(unjudged):
            unseen = points.take(unjudged)
            yield Scored(unseen, Verdicts.blank(*unseen.values.shape), np.zeros(len(unseen), np.bool_))
            points, step, tie, bypassed = (
                points.take(~unjudged),
                step[~unjudged],
                tie[~unjudged],
                bypassed[~unjudged],
            )
        if len(points):
            for judged in judge_all_but(bypassed, self.judge, points, step, tie, rows, self.config.kept):
                yield from self._alert(judged)

    def _alert(self, judged: Judged | None) -> Iterator[Scored]:
        if judged is None:
            return
        for adjustment in self.adjustments.values():
            adjustment.adjust(judged)
        if self._shares:
            judged = judged._replace(is_share=self._shares.is_share)
        points, verdicts = judged.points, judged.verdicts
        if self.buckets:
            maybe_short = (points.row == PARTIAL) & (points.values <= verdicts.expected).any(axis=1)
            verdicts.score[maybe_short] = judged.strength[maybe_short] = np.nan
        self.learning.add(judged)
        if self._limits.any:
            wanted = self._limits.enforce(judged) | self.incidents.wanted(judged)
        else:
            wanted = self.incidents.wanted(judged)
        anomaly = wanted & (judged.strength > 1)
        causes: dict[int, list[Cause]] = {}
        if self.slices:
            explained, causes = self.slices.judge(judged, wanted)
            wanted &= ~explained
        may_fire = anomaly & wanted
        for i in np.flatnonzero(may_fire).tolist() if self.suppression.inhibitors else ():
            may_fire[i] = not self.suppression.muted(
                int(points.series[i]), self.readings.moment(judged.known, i)
            )
        if np.count_nonzero((events := self.incidents.track(judged, wanted, may_fire)).kind):
            self._announce(judged, events, causes)
        yield Scored(points, verdicts, anomaly)

    def _announce(self, judged: Judged, events: Events, causes: dict[int, list[Cause]]) -> None:
        if not self.alerts.follows:
            events.kind[events.kind == ONGOING] = 0
        if not len(at := np.flatnonzero(events.kind)):
            return
        readings = self.readings.of(judged, at)
        for i, reading, kind, started, ended in zip(
            at.tolist(), readings, *(own[at].tolist() for own in events), strict=True
        ):
            if kind in (WARNING, CRITICAL):
                self.alerts.resolve(reading, "anomaly", "superseded", ended)  # if one is open
                self.alerts.fire(reading._replace(causes=causes.get(i)), started, kind == CRITICAL)
            elif kind == ESCALATED:
                self.alerts.escalate(reading)
            elif kind == ONGOING:
                self.alerts.follow(reading)
            else:
                reason: Reason = "new_normal" if kind == NEW_NORMAL else "recovered"
                self.alerts.resolve(reading, "anomaly", reason, ended)

    def _flush(self, series: Ints) -> None:
        self._publish(list(self._alert(self.judge.flush(series))))

    def _close(self, series: Ints) -> None:
        """Ends the incidents of series that have expired."""
        if len(series):
            self._flush(series)
        for number in series.tolist():
            self._absence.expire(number, self.incidents.calm_since(number))
            self.incidents.close(number)
            if self.slices:
                self.slices.close(number, int(self.timeline.expires(number)))

    def _expire(self, series: Ints) -> None:
        self._close(series)
        self.timeline.series[series] = 0
        self.series.keys.unconfirmed.update((series // self.series.per_key).tolist())
        self.incidents.forget(series)
        self.sources.forget(series)
        for own in self.adjustments.values():
            own.state[series[series < len(own.state)]] = 0
        if self.config.counter and not self.buckets:  # with buckets, it may have later readings already
            self.counters.forget(series)
        self.learning.forget(series)
        self.judge.forget(series)
        for observer in self.observers if len(series) else ():
            observer.forgot(series)
        if self.slices:
            self.slices.forget(series)

    def _count_late(self, points: Arrivals) -> None:
        if len(points):
            example = f"{self.series.name(int(points.series[0]))} at {as_text(int(points.time[0]))}"
            self._skipped.add("late", len(points), example)
