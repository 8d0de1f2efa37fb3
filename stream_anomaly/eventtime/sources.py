"""Follows a source through its ticks. Where there are several, each also has an event time of its own."""

from copy import deepcopy

import msgspec
import numpy as np

from stream_anomaly.durations import MINUTE
from stream_anomaly.eventtime.backfill import OLD, Backfill
from stream_anomaly.eventtime.gaps import Gaps, Span
from stream_anomaly.eventtime.partition import CLOCK_TOLERANCE
from stream_anomaly.eventtime.tick import END, Tick, after
from stream_anomaly.eventtime.watermarks import FIRST_ROW_WITHIN, Watermarks
from stream_anomaly.points import Ints

_SPANS_KEPT = 100


class SourceTime(msgspec.Struct):
    watermarks: Watermarks = msgspec.field(default_factory=Watermarks)
    gaps: Gaps = msgspec.field(default_factory=Gaps)
    backfill: Backfill = msgspec.field(default_factory=Backfill)
    latest: int | None = None  # of its rows
    watermark: int = -END
    missing: list[Span] = []  # the gaps between its rows that are no outage

    def observe(self, tick: Tick, grace: int, replayed: int | None) -> None:
        """Rows up to `replayed` were learnt from files."""
        source, gaps, backfill = self.watermarks, self.gaps, self.backfill
        if replayed is not None:
            tick = msgspec.structs.replace(tick, samples=after(replayed, tick.samples))
        gaps.observe(tick, source.passed(tick), source.checked, source.delay, grace)
        source.observe(tick, grace, self.watermark, recovering=bool(gaps.away_since or gaps.reconnecting))
        if gaps.interrupted:
            if news := after(self.latest or -END, tick.samples):
                gaps.resume_at(min(min(sample.spread + sample.latest) for sample in news))
            elif source.silence > max(FIRST_ROW_WITHIN, MINUTE + grace):
                gaps.resume_at(tick.now)
                source.start_at(tick.now)
        if not backfill.over:
            backfill.end, last = min(backfill.end, tick.now - OLD), source.frontier or replayed
            if not backfill.read and not source.has_lag:
                gaps.interrupted |= last is not None and last < backfill.end
                backfill.read, backfill.end = True, min(backfill.end, last or -END)

    def step(self, tick: Tick, times: Ints, set_grace: int | None, replayed: int | None) -> None:
        """For one of several sources. The times are those of its new rows."""
        grace, gaps = self.watermarks.lateness.grace if set_grace is None else set_grace, self.gaps
        if self.latest is None and len(times):
            self.watermark = -END  # so far it ran with the clock, which the rows may be far behind
        self.observe(tick, grace, replayed)
        if len(times := np.sort(times[times <= tick.now + CLOCK_TOLERANCE])):
            before = int(times[0]) if self.latest is None else self.latest
            for place in gaps.find(times, before, END // 2):
                start = max(before, int(times[place - 1])) if place else before
                self.missing = [*self.missing[-_SPANS_KEPT:], *gaps.missing(start, int(times[place]))]
            gaps.learn(times, before)
            self.latest = max(before, int(times[-1]))
            gaps.forget(min(self.latest, self.watermark))
        time = self.watermarks.advance(grace, gaps.spacing, not gaps.interrupted, set_grace is None)
        if time is not None and not gaps.reconnecting:
            self.watermark = max(self.watermark, time - grace)

    def missing_spans(self) -> list[Span]:
        so_far = [] if self.latest is None else self.gaps.missing(self.latest, END)
        return self.missing + so_far + ([(self.watermark, END)] if self.gaps.away_since else [])

    def for_source(self, partitions: range, replayed: int | None) -> "SourceTime":
        """What a source starts with when it becomes one of several. `self` is the time of all so far."""
        if self.watermarks.partitions and all(number in partitions for number in self.watermarks.partitions):
            return deepcopy(self)
        return SourceTime(gaps=Gaps(interrupted=replayed is not None), latest=replayed)
