"""Tells an outage from a gap that nobody watched: after a replay, a loss, or a source that was away."""

from typing import NamedTuple

import msgspec
import numpy as np

from stream_anomaly.durations import SECOND
from stream_anomaly.points import Ints
from stream_anomaly.runners.live.lanes import END, Lanes
from stream_anomaly.runners.live.tick import Tick

_LONGEST_SETTLING = 30 * SECOND  # for producers to find a broker that is back
_LEAST_GAP = 2 * SECOND


class Gap(NamedTuple):
    place: int  # of the row after it
    start: int
    end: int
    unwatched: int  # the span of it in which rows may have come without our seeing them


class Gaps(msgspec.Struct):
    unlinked: bool = False  # the next row may not follow on from the last
    doubtful: int = -END  # a gap before this event time is missing data
    pace: int = 0  # the usual span between rows
    blind_since: int | None = None  # by the wall clock
    settling: int = 0  # the span still to be waited out

    def watch(self, tick: Tick, lanes: Lanes, grace: int) -> None:
        """Lets the lanes' watched time pass, unless the source is away or only just back."""
        self.unlinked |= tick.lost
        if tick.blind:
            self.blind_since = self.blind_since or lanes.checked
        elif self.blind_since and tick.checked and tick.checked > self.blind_since:
            # What was sent meanwhile may be there, may be on its way, or may never come.
            span, self.blind_since = tick.checked - self.blind_since, None
            self.settling = min(span, _LONGEST_SETTLING)
            if (time := lanes.time(tick.now, grace, True) or lanes.front) is not None:
                self.doubtful = max(time, self.doubtful) + span + self.settling
        stride = lanes.stride(tick.checked)
        lanes.watched += max(stride - self.settling, 0)
        self.settling = max(self.settling - stride, 0)

    def link(self, times: Ints) -> None:
        """Tells of rows that have come."""
        if len(times) and self.unlinked:
            self.unlinked, self.doubtful = False, int(times.min())

    def find(self, times: Ints, fed: int, longest_expiry: int) -> list[Gap]:
        """The gaps that are no outage, in sorted times that follow on from the time `fed`."""
        before = np.maximum(np.append(fed, times[:-1]), fed)
        spans = times - before
        # As in a replay, a gap that no series outlives lies between two histories.
        between = spans > longest_expiry
        missing = (before < self.doubtful) & (spans > max(_LEAST_GAP, 3 * self.pace))
        if (latest := spans[-1000:]).max() > 0:
            self.pace = int(np.median(latest[latest > 0]))
        gaps = []
        for place in np.flatnonzero(between | missing).tolist():
            start, end = int(before[place]), int(times[place])
            unwatched = max(min(end, self.doubtful) - start, 0)
            gaps.append(Gap(place, start, end if between[place] else start + unwatched, unwatched))
        return gaps
