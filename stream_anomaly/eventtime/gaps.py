"""Tells an outage from missing data: a gap after a replay, after a loss, or while the source was away."""

import msgspec
import numpy as np

from stream_anomaly.durations import SECOND
from stream_anomaly.eventtime.tick import END, Tick
from stream_anomaly.eventtime.watermarks import RECONNECT_WITHIN
from stream_anomaly.jit import kernel
from stream_anomaly.points import Ints

_SPACED_ROWS = 100
_SHORTEST_GAP = 2 * SECOND

Span = tuple[int, int]


class Gaps(msgspec.Struct):
    unreliable: list[Span] = []  # in these spans of event time, a gap is missing data
    interrupted: bool = False  # the next row may not follow on from the last
    spacing: int = 0  # the usual span between rows
    resumed: int = 0  # the clock at our last start, or at the end of a suspension
    unchecked: int = 0  # how long we have run since the source last answered
    away_since: int | None = None
    reconnecting: int = 0  # how much longer producers get to send what they kept

    def observe(self, tick: Tick, passed: int | None, checked: int | None, delay: int, grace: int) -> None:
        """`passed` and `checked` go back to the last tick. Event time is `delay` behind the clock."""
        self.interrupted |= tick.lost
        self.resumed = tick.now if passed is None else self.resumed
        answered = not tick.away and tick.checked != checked
        self.unchecked = 0 if answered else self.unchecked + (passed or 0)
        self.reconnecting = 0 if tick.ended else max(self.reconnecting - (passed or 0), 0)
        if tick.pushed and passed is None:
            self.away_since = self.away_since or checked
        if tick.away:
            self.away_since = self.away_since or tick.now - self.unchecked
        elif answered and self.away_since:
            start, span, self.away_since = self.away_since, tick.now - self.away_since, None
            self.reconnecting = 0 if tick.ended else min(span, RECONNECT_WITHIN)
            # With no answer since a pause of ours, it was our connection that lapsed, not the source.
            if tick.pushed or (checked or 0) >= self.resumed or span > RECONNECT_WITHIN:
                self.unreliable.append((start - delay - grace, tick.now + self.reconnecting - delay))

    def resume_at(self, time: int) -> None:
        self.interrupted = False
        self.unreliable.append((-END, time))

    def find(self, times: Ints, before: int, longest: int) -> list[int]:
        """The places of the sorted times that end a gap which is over `longest`, or may be missing data."""
        limit = min(longest, self._shortest) if self.unreliable else longest
        if times.item(-1) - limit <= before:
            return []
        starts = np.maximum(np.append(before, times[:-1]), before)
        places = np.flatnonzero(times - limit > starts).tolist()
        spans = ((place, int(starts[place]), int(times[place])) for place in places)
        return [place for place, start, end in spans if end - start > longest or self.missing(start, end)]

    def missing(self, start: int, end: int) -> list[Span]:
        """The parts of a gap that are missing data."""
        parts = ((max(start, first), min(end, last)) for first, last in sorted(self.unreliable))
        return [(first, last) for first, last in parts if first < last and end - start > self._shortest]

    def learn(self, times: Ints, before: int) -> None:
        self.spacing = _median_step(times, before) or self.spacing

    def forget(self, before: int) -> None:
        if self.unreliable:
            self.unreliable = [span for span in self.unreliable if span[1] > before]

    @property
    def _shortest(self) -> int:
        return max(_SHORTEST_GAP, 3 * self.spacing)


@kernel
def _median_step(times: Ints, before: int) -> int:
    """Between the latest times that differ; 0 if none do."""
    steps, count = np.zeros(_SPACED_ROWS, np.uint64), 0
    for i in range(max(len(times) - _SPACED_ROWS + 1, 0), len(times)):
        if times[i] > (last := times[i - 1] if i else before):
            place, step = count, np.uint64(times[i] - last)
            while place and steps[place - 1] > step:
                steps[place] = steps[place - 1]
                place -= 1
            steps[place], count = step, count + 1
    return steps[count // 2]  # type: ignore[no-any-return]
