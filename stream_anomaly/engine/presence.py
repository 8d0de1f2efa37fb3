"""Tells a field that is gone from one that is merely rare."""

import msgspec

from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.engine.coverage import Coverage, Need
from stream_anomaly.eventtime.gaps import Span
from stream_anomaly.eventtime.partition import FAR_AHEAD
from stream_anomaly.eventtime.tick import END

_FEWEST_ROWS = 3
_NEVER_SEEN_ROWS = 300
_USUAL_RUNS, _LONGEST_RUNS = 20, 3  # times the usual and the longest run of rows without it
_COMMON, _ALWAYS = 0.1, 0.9  # of the rows
_COMPARABLE_RATE = 0.1
_SHORTEST_SPAN, _SPAN_SPACINGS = 5 * SECOND, 3  # or times the usual span between rows, if that is longer
_LONGEST_ROUTINE = MINUTE  # a longer absence is a fault, and doesn't count as usual afterwards
_MEMORY = 1_000_000  # rows
_SPANS_KEPT = 20


class Presence(msgspec.Struct):
    """One need's history. `rows` and `met` count up to the last row that met it, and `run` from there."""

    need: Need
    rows: float = 0
    met: float = 0
    first: int = 0  # the event times of the rows that met it, like the next
    last: int = 0
    pause: int = 0  # between the last two batches of them
    longest_run: int = 0
    run: int = 0
    run_from: int = 0  # the clock at the run's first row and at its last
    run_until: int = 0
    resumes: int = END  # the event time at which the run is known to end
    example: str = ""
    spans: list[Span] = []  # of event time, in which useless rows came in place of the usual ones

    @property
    def is_reported(self) -> bool:
        """The source itself says that the need is not met, so no count of rows has to show it."""
        return self.need.role == "query" and self.run > 0

    @property
    def is_gone(self) -> bool:
        if self.is_reported:
            return True
        if not self.met:
            return self.run >= (_FEWEST_ROWS if self.need.role == "message" else _NEVER_SEEN_ROWS)
        by_chance = max(_USUAL_RUNS * (self.rows / self.met - 1), _LONGEST_RUNS * self.longest_run)
        return self.run >= max(_FEWEST_ROWS, by_chance)

    def is_certain(self, now: int) -> bool:
        """Not where a rare field may just have stopped occurring, or only a trickle of rows is left."""
        if self.is_reported or not self.met:
            return self.is_reported or self.need.role == "message"
        is_flowing = self.run * (self.last - self.first) >= _COMPARABLE_RATE * self.rows * (
            now - self.run_from
        )
        return is_flowing and self.met >= _COMMON * self.rows

    def blind_spans(self, now: int) -> list[Span]:
        has_lasted = self.run >= _USUAL_RUNS or now - self.run_from >= _SPAN_SPACINGS * self._spacing
        is_open = (has_lasted or self.is_reported) and self._replaces_rows(now)
        return [*self.spans, (self.last, self.resumes)] if is_open else self.spans

    def span_ended_by(self, batch: Coverage, now: int) -> Span | None:
        """A burst of bad rows among the usual ones makes none."""
        lasted = batch.first - self.last >= max(_SHORTEST_SPAN, _SPAN_SPACINGS * self._spacing)
        return (
            (self.last, min(batch.first, self.resumes))
            if batch.met and lasted and self._replaces_rows(now)
            else None
        )

    def add(self, batch: Coverage, now: int) -> None:
        if batch.met:
            self._end_run(batch, now)
        elif batch.first:
            self.resumes = min(self.resumes, batch.first)
        self.run_from, self.run_until = self.run_from if self.run else now, now
        self.run, self.example = self.run + batch.last_run, batch.example

    @property
    def _spacing(self) -> float:
        return max((self.last - self.first) / max(self.met - 1, 1), self.pause)

    def _end_run(self, batch: Coverage, now: int) -> None:
        if span := self.span_ended_by(batch, now):
            self.spans = [*self.spans[-_SPANS_KEPT:], span]
        if span and span[1] - span[0] >= _LONGEST_ROUTINE:
            self.rows += batch.met
        else:
            self.rows += self.run + batch.rows - batch.last_run
            self.pause = batch.first - self.last if self.met else 0
            self.longest_run = max(self.longest_run, self.run, batch.longest_run)
        self.last = max(self.last, min(batch.last, now + FAR_AHEAD))
        self.first = min(self.first if self.met else batch.first, self.last)
        self.met, self.run, self.resumes = self.met + batch.met, 0, END
        if self.rows > _MEMORY:
            self.rows, self.met, self.first = self.rows / 2, self.met / 2, (self.first + self.last) // 2

    def _replaces_rows(self, now: int) -> bool:
        is_usual = self.is_reported or self.met >= _ALWAYS * self.rows
        return bool(self.met) and is_usual and self.is_gone and self.is_certain(now)
