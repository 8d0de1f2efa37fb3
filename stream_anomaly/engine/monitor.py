"""One monitor's pipeline: rows, points, buckets, verdicts, incidents, alerts."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from stream_anomaly.config import Config, MonitorConfig
from stream_anomaly.engine.absence import Absence
from stream_anomaly.engine.aggregates import Aggregate
from stream_anomaly.engine.announcer import Announcer
from stream_anomaly.engine.arrivals import PARTIAL, Arrivals
from stream_anomaly.engine.blocks import Blocks
from stream_anomaly.engine.buckets import Buckets
from stream_anomaly.engine.grid import Grid
from stream_anomaly.engine.incidents import FIRED, NEW_NORMAL, Incidents
from stream_anomaly.engine.quiet import Quiet
from stream_anomaly.engine.readings import Readings
from stream_anomaly.engine.scores import Scored, score_schema, score_table
from stream_anomaly.engine.series import Series
from stream_anomaly.engine.timeline import AFTER_EXPIRY, AFTER_SILENCE, LATE, Rules, Timeline, expiry_of
from stream_anomaly.points import Flags, Ints, Points, Verdicts
from stream_anomaly.rows.arrays import to_numpy
from stream_anomaly.rows.skipped import Skipped
from stream_anomaly.zone import as_text, to_local

_BOOKKEEPING_BYTES = 500  # for each series, beside its detector's state


class Monitor:
    def __init__(
        self,
        config: Config,
        own: MonitorConfig,
        muters: Sequence["Monitor"],
        skipped: Skipped,
        on_scores: Callable[[pa.Table], None] | None,
    ) -> None:
        self.config, self._zone = own, config.timezone
        self._skipped, self._on_scores, self._schema = skipped, on_scores, score_schema(config)
        self.series = Series(own, config.filters)
        aggregate = Aggregate(own.aggregate) if own.aggregate else None
        # Where empty buckets are zeros, an outage is an anomaly already.
        usual_patience = 0 if aggregate and aggregate.adds_up else -1
        patience = usual_patience if own.alert.no_data is None else own.alert.no_data
        rules = Rules(own.every or 0, patience, own.expire or 0, own.detector.longest_season)
        self.timeline = Timeline(rules)
        self.buckets = None
        if aggregate:
            grid = Grid(rules.every, self._zone)
            self.buckets = Buckets(grid, aggregate, self.series.columns, expiry_of(rules, rules.every))
        self.blocks = Blocks(own.detector, self.series.columns)
        self.incidents = Incidents(own.alert, own.detector.limit)
        self.announcer = Announcer(own, self._zone)
        self._quiet = Quiet(
            own, self._zone, self.series, [(muter.config, muter.announcer) for muter in muters]
        )
        self._readings = Readings(own, self.series, self.buckets.grid if self.buckets else None)
        self._absence = Absence(self.timeline, self._readings, self._quiet, self.announcer)
        self.points = 0

    def feed(self, rows: pa.RecordBatch) -> None:
        most_series = self.config.memory // (self.blocks.row_bytes + _BOOKKEEPING_BYTES)
        points = self.series.points(rows, most_series, self._skipped)
        if self.buckets:
            self.buckets.begin(int(to_numpy(rows["time"]).min()))
            self._count_late(self.buckets.add(points))
        else:
            self._process([points.grouped()], rows)

    def advance(self, time: int) -> None:
        self.timeline.awaited_from = time
        if self.buckets:
            self._process(self.buckets.close(time))
            time = self.buckets.closed_until
        self._absence.check(time)

    def skip(self, time: int) -> None:
        if self.buckets:
            self._process(self.buckets.skip(time))
        self.timeline.skip(time)

    def finish(self) -> None:
        if self.buckets:
            self._process(self.buckets.finish(), last=True)

    def expire(self, time: int) -> None:
        idle = self.timeline.idle(self.buckets.closed_until if self.buckets else time)
        for series in idle.tolist():
            self._absence.expire(series, (time, -1))
        self._forget(idle)
        in_use = np.flatnonzero(self.timeline.series["points"])
        if self.buckets:
            in_use = np.append(in_use, self.buckets.waiting_series())
        self.series.release_all_but(in_use)

    def _process(
        self, batches: Iterable[Arrivals], rows: pa.RecordBatch | None = None, last: bool = False
    ) -> None:
        for points in batches:
            scored = []
            for now, step, tie in self._admit(points):
                verdicts = self._judge(now, step, last)
                scored.append(Scored(now, verdicts, self._alert(now, verdicts, tie, rows)))
                self.points += len(now)
            if self._on_scores and scored:
                self._on_scores(score_table(self._schema, self.config, self.series, scored))

    def _admit(self, points: Arrivals) -> Iterator[tuple[Arrivals, Ints, Ints]]:
        """The points that are on time, with their steps and ties; in rounds, if a series expires midway."""
        while len(points):
            fate, step, tie, silence = self.timeline.admit(points)
            if not fate.any():
                yield points, step, tie
                return
            for i in np.flatnonzero(fate == AFTER_SILENCE).tolist():
                self._absence.end(points, i, *silence[i].tolist())
            self._count_late(points.take(fate == LATE))
            if (now := fate <= AFTER_SILENCE).any():
                yield points.take(now), step[now], tie[now]
            points = points.take(fate == AFTER_EXPIRY)
            series, bounds = points.runs
            for number, i in zip(series.tolist(), bounds.tolist(), strict=False):
                self._absence.expire(number, self._readings.moment(points, i))
            self._forget(series)

    def _judge(self, points: Arrivals, step: Ints, last: bool) -> Verdicts:
        """Silenced points and partial buckets get no verdict, bar a last bucket that is too high already."""
        partial = points.row == PARTIAL
        rises_count = last and self.buckets and self.buckets.aggregate.only_grows
        seen = ~(self._quiet.silenced(points) | (partial & (not rises_count)))
        if seen.all():
            verdicts = self._detect(points, step)
        else:
            verdicts = Verdicts.blank(*points.values.shape)
            verdicts.put(seen, self._detect(points.take(seen), step[seen]))
        if rises_count:
            verdicts.score[partial & (points.values <= verdicts.expected).any(axis=1)] = np.nan
        return verdicts

    def _detect(self, points: Arrivals, step: Ints) -> Verdicts:
        # A total is judged as if its bucket had the usual length, which a clock change can alter.
        stretch = self.buckets.stretch(points.time) if self.buckets else None
        values = points.values if stretch is None else points.values / stretch
        verdicts = self.blocks.judge(
            Points(*points.runs, points.time, to_local(points.time, self._zone), step, values)
        )
        if stretch is not None:
            for figures in (verdicts.expected, verdicts.lower, verdicts.upper):
                figures *= stretch
        return verdicts

    def _alert(self, points: Arrivals, verdicts: Verdicts, tie: Ints, rows: pa.RecordBatch | None) -> Flags:
        """Returns which points are anomalous."""
        wanted = self.incidents.wanted(points.values, verdicts)
        anomaly = wanted & (verdicts.score > self.config.detector.limit)
        may_fire = anomaly.copy()
        for i in np.flatnonzero(anomaly).tolist() if self._quiet.muters else ():
            may_fire[i] = not self._quiet.muted(int(points.series[i]), self._readings.moment(points, i))
        events = self.incidents.track(points, verdicts, wanted, may_fire)
        for i in np.flatnonzero(events.kind).tolist():
            reading = self._readings.of(points, verdicts, i, int(tie[i]), rows)
            if events.kind[i] == FIRED:
                self.announcer.fire(reading, int(events.started[i]))
            else:
                self.announcer.resolve(
                    reading, "anomaly", "new_normal" if events.kind[i] == NEW_NORMAL else "recovered"
                )
        return anomaly

    def _forget(self, series: Ints) -> None:
        self.timeline.series[series] = 0
        self.incidents.series[series] = 0
        self.blocks.forget(series)

    def _count_late(self, points: Arrivals) -> None:
        if len(points):
            example = f"{self.series.name(int(points.series[0]))} at {as_text(int(points.time[0]))}"
            self._skipped.add("late", len(points), example)
