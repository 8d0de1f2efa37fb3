"""Reads the steps in order, as many at a time as the server and our memory allow."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from stream_anomaly.durations import SECOND
from stream_anomaly.errors import InputError
from stream_anomaly.zone import as_text
from stream_anomaly_connectors.sources.prometheus.api import Answer, Api, Failure, Invalid, Rejected, TooSlow
from stream_anomaly_connectors.sources.prometheus.scrapes import Scrapes
from stream_anomaly_connectors.sources.prometheus.table import joined, misfit

log = logging.getLogger(__name__)

_FIRST_STEPS, _MOST_STEPS = 240, 10_000  # Prometheus refuses over 11,000
_MOST_POINTS = 250_000
_QUICK = 5  # seconds; only after a page that took less is the next one larger
_TRIAL_STEPS = 100
_WAIT_FOR, _TROUBLE_AFTER = 900, 60  # seconds, for samples that may be on their way
_NO_ANSWER = Answer([], np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), [])


class Plan(NamedTuple):
    """Times are in seconds."""

    queries: Mapping[str, str]
    step: int
    history: int
    delay: float
    heartbeat: str | None
    time: str  # the column
    keys: Sequence[tuple[str, Sequence[str]]]
    is_trial: bool  # it starts near the present, if there are series


class Position(msgspec.Struct, frozen=True, tag="prometheus"):
    last_step: int
    has_had_series: bool = False
    was_scraped: bool = False
    gaps: tuple[tuple[float, int | None], ...] = ()

    @classmethod
    def parse(cls, saved: dict[str, Any]) -> "Position | None":
        return msgspec.convert(saved, cls) if saved.get("type") == "prometheus" else None


class Page(NamedTuple):
    position: Position
    rows: pa.RecordBatch | None = None  # None where its steps are left out
    loss: str | None = None  # why they are, at the first of them
    failures: Mapping[str, str | None] = {}  # by query: why it has no values in these rows


class Pager:
    def __init__(self, api: Api, plan: Plan, position: Position | None) -> None:
        self.api, self.plan, self._is_first_start = api, plan, position is None
        self.position = position or Position(self.newest() - plan.history)
        self._scrapes = Scrapes(self._query, plan.heartbeat, plan.queries.values())
        self._series: int | None = None  # at the start
        self._size, self._ceiling = _FIRST_STEPS, _MOST_STEPS
        self._warned: set[str] = set()
        self._is_skipping = False
        self._failing: dict[str, str] = {}  # the queries that failed at the last step, while others did not

    @property
    def is_up_to_date(self) -> bool:
        return self._series is not None and self.position.last_step >= self.newest()

    def newest(self) -> int:
        """The latest step whose samples have had their time to arrive."""
        return int(self.api.now() - self.plan.delay) // self.plan.step * self.plan.step

    def pages(self, until: int | None = None) -> list[Page]:
        """The next ones, if any can be had yet. With `until`, no late samples are waited for."""
        if self._series is None:
            self._start()
        step, last = self.plan.step, self.newest() if until is None else until
        due = range((self.position.last_step // step + 1) * step, last + 1, step)
        while times := due[: self._size]:
            try:
                pages = list(self._read(times, waits=until is None and times == due))
            except (Rejected, TooSlow) as failure:
                if len(times) > 1:
                    self._size = self._ceiling = len(times) // 2
                if isinstance(failure, TooSlow):
                    raise
                if len(times) > 1:
                    continue
                pages = self._skip(times, failure)
            self.position = pages[-1].position if pages else self.position
            return pages
        return []

    def _start(self) -> None:
        try:
            answers = self._present()
        except Invalid as failure:
            raise InputError(f"source: {failure}") from None
        for name, key in self.plan.keys:
            if words := misfit(name, answers[name].labels, key):
                if self._is_first_start:
                    raise InputError(f"source: {words}")
                log.warning("%s", words)
        for name in (name for name, own in answers.items() if not own.labels):
            log.warning("the query %s gives no series at present", name)
        self._series = sum(len(own.labels) for own in answers.values())
        self._size = max(min(self._size, _MOST_POINTS // max(self._series, 1)), 1)
        if self._is_first_start:
            is_short = self.plan.is_trial and self._series
            history = min(self.plan.history, _TRIAL_STEPS * self.plan.step) if is_short else self.plan.history
            self.position = Position(self.newest() - max(history, 1))

    def _present(self) -> dict[str, Answer]:
        now = self.newest()
        self._scrapes.latest(times := range(now, now + 1, self.plan.step))
        return self._answers(times)[0]

    def _read(self, times: range, waits: bool) -> Iterator[Page]:
        """Each stretch of steps that are read, or left out, is a page of its own."""
        began, position, scrapes = time.monotonic(), self.position, self._scrapes
        latest = scrapes.latest(with_last := range(times.start - times.step, times.stop, times.step))
        gaps = scrapes.gaps(with_last, latest, dict(position.gaps), position.was_scraped)
        since = max((start for start, end in gaps.items() if end is None), default=0)
        if waits and (waited := self.api.now() - since) < _WAIT_FOR:  # remote write may yet bring them
            del gaps[since]
            if not (times := range(times.start, min(times.stop, int(since) + 1), times.step)):
                if waited > self.plan.delay + times.step + _TROUBLE_AFTER and not self._has_scraped(since):
                    raise Failure(f"it has stored no scrape since {_in_words(since)}")
                return
        latest = latest[1 : len(times) + 1]
        (answers, failing), spoilt = self._answers(times), scrapes.spoilt(times, latest, gaps)
        for name in failing.keys() - self._failing.keys():
            log.warning("from %s, %s", _in_words(times[0]), failing[name])
        self._failing, failures = failing, {name: failing.get(name) for name in self.plan.queries}
        rows, steps = joined(answers, times, self.plan.time)
        self._resize(sum(len(own.labels) for own in answers.values()), time.monotonic() - began)
        has_had_series = position.has_had_series or len(rows) > 0
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(spoilt)) + 1).tolist(), len(times)]):
            was_scraped = not np.isnan(latest[end - 1])
            position = Position(times[end - 1], has_had_series, was_scraped, tuple(gaps.items()))
            if gap := spoilt[first]:
                yield self._left_out(position, times[first], f"scrapes are missing after {_in_words(gap)}")
            else:
                start, stop = np.searchsorted(steps, [first, end]).tolist()
                self._is_skipping &= start == stop  # the middle of a long gap has no series
                yield Page(position, rows[start:stop], failures=failures)

    def _has_scraped(self, since: float) -> bool:
        """It may have resumed after the newest step."""
        now = int(self.api.now())
        return bool(self._scrapes.latest(range(now, now + 1))[0] > since)

    def _skip(self, times: range, failure: Rejected) -> list[Page]:
        """A step that fails while the present does not, as when a join had two matches, will never work."""
        if times[0] >= self.newest():
            raise failure
        self._present()
        try:
            return list(self._read(times, waits=False))
        except Rejected:
            position = msgspec.structs.replace(self.position, last_step=times[0])
            return [self._left_out(position, times[0], str(failure))]

    def _left_out(self, position: Position, first: int, cause: str) -> Page:
        was_skipping, self._is_skipping = self._is_skipping, True
        return Page(
            position, None, None if was_skipping else f"steps from {_in_words(first)} are left out: {cause}"
        )

    def _resize(self, series: int, took: float) -> None:
        self._ceiling = min(self._ceiling + self._ceiling // 8 + 1, _MOST_STEPS)
        fitting = _MOST_POINTS // max(series, self._series or 0, 1)
        self._size = max(min(self._size * (4 if took < _QUICK else 1), self._ceiling, fitting), 1)

    def _answers(self, times: range) -> tuple[dict[str, Answer], dict[str, str]]:
        """The queries that fail are named apart, with the cause, if the others have series to go on with."""
        answers, failures = {}, {}
        for name, promql in self.plan.queries.items():
            try:
                answers[name] = self._query(promql, times, f"the query {name}")
            except Rejected as failure:
                is_mistake = isinstance(failure, Invalid) and self._series is None
                if is_mistake or not (len(times) == 1 or self._still_fails(name, times[-1:])):
                    raise
                answers[name], failures[name] = _NO_ANSWER, failure
        if failures and not any(own.labels for own in answers.values()):
            raise next(iter(failures.values()))
        for name, answer in answers.items():
            if "__name__" not in self.plan.queries[name]:  # so that two metrics of one target share a row
                for labels in answer.labels:
                    labels.pop("__name__", None)
        return answers, {name: str(failure) for name, failure in failures.items()}

    def _still_fails(self, name: str, step: range) -> bool:
        """So that a long failure is not read step by step."""
        if name not in self._failing:
            return False
        try:
            self.api.query(self.plan.queries[name], step)
        except Rejected:
            return True
        return False

    def _query(self, promql: str, times: range, subject: str = "the `heartbeat`") -> Answer:
        try:
            answer = self.api.query(promql, times)
        except (Rejected, TooSlow) as failure:
            raise type(failure)(f"{subject}: {failure}") from None
        # Any other warning says that a part of the storage did not answer, so sums are too low.
        is_partial = any(not warning.startswith("PromQL") for warning in answer.warnings)
        if is_partial and self._series is not None and self.api.now() - times[0] < _WAIT_FOR:
            raise Failure(f"{subject} is answered only in part, with a warning")
        if answer.warnings and subject not in self._warned:
            self._warned.add(subject)
            log.warning(
                "%s: %s", subject, "it is answered only in part" if is_partial else answer.warnings[0]
            )
        return answer


def _in_words(seconds: float) -> str:
    return as_text(int(seconds) * SECOND)
