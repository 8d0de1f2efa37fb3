"""The slices of one series: measures its buckets, and has them judged."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from stream_anomaly.config import MonitorConfig
from stream_anomaly.durations import DAY
from stream_anomaly.engine.slices import orientation
from stream_anomaly.engine.slices.episode_state import EpisodeState
from stream_anomaly.engine.slices.episodes import Episodes
from stream_anomaly.engine.slices.learning import learn
from stream_anomaly.engine.slices.measures import FOLDING, TOTALS, measure
from stream_anomaly.engine.slices.open_buckets import Events
from stream_anomaly.engine.slices.orientation import FIRST_BUCKETS, ORIENTATION
from stream_anomaly.engine.slices.records import BAND, Batch, Rules, Scratch, Totals
from stream_anomaly.engine.slices.scoring import score_until_unusual
from stream_anomaly.engine.slices.table import Budget, SliceTable
from stream_anomaly.points import Floats, Ints, Saved
from stream_anomaly.saved import Stored, by_name, decode, encode

_THRESHOLD = 14.0  # for rates, whose events are few
_THRESHOLD_OF_TOTALS = 22.0
_NEW_NORMAL_AFTER = DAY
_REVIEWS = (FIRST_BUCKETS, 20, 40, 80)  # numbers of buckets, and then every multiple of the next
_REVIEW_EVERY = 128
_HEAD = np.dtype([("buckets", np.int64), *ORIENTATION.descr])


class SlicedSeries:
    def __init__(self, monitor: MonitorConfig, expiry: int, budget: Budget) -> None:
        self._aggregate = aggregate = monitor.aggregate or ""
        self._expiry = expiry
        threshold = _THRESHOLD_OF_TOTALS if aggregate in TOTALS else _THRESHOLD
        self.rules = Rules(
            every=monitor.every or 0,
            is_total=aggregate in TOTALS,
            is_linear=aggregate in (*FOLDING, *TOTALS),
            counts=aggregate in ("count", "distinct", "mean", "ratio"),
            threshold=threshold / getattr(monitor.detector, "sensitivity", 1) ** 0.5,
        )
        self.table = SliceTable(len(monitor.dimensions), budget)
        new_normal_after = monitor.alert.new_normal_after or _NEW_NORMAL_AFTER
        self.episodes = Episodes(self.table, self.rules, monitor.alert, new_normal_after)
        self._head = np.zeros(1, _HEAD)

    @property
    def is_mirrored(self) -> bool:
        """Whether what is judged as a rise is a fall to users."""
        return bool(self._head["inverted"][0] or self._head["negated"][0])

    def mirrored(self, figures: Any) -> Any:
        return orientation.mirrored(self._head[0], figures)

    def judge(
        self,
        events: Events,
        bounds: Ints,
        totals: Totals,
        scratch: Scratch,
        examine: Callable[[int], None],
        publish: Callable[[Batch], None],
    ) -> Iterator[tuple[int, bool]]:
        """Takes runs of buckets that have the same slices, and calls `examine` for each bucket in which an
        incident may begin, go on or end.

        Before it draws on the budget, it yields the bucket's time, and whether that has been judged.
        """
        head, start, longest = self._head[0], 0, _REVIEW_EVERY
        while start < len(totals.time):
            review = _next_review(done := int(head["buckets"]))
            length = min(longest if done >= FIRST_BUCKETS else 1, review - done)
            end, longest = min(start + length, len(totals.time)), _REVIEW_EVERY
            own = events.take(slice(bounds[start], bounds[end]))
            rows, watched = self.table.place(own.codes, scratch)
            if watched < len(rows):  # a bucket with values that are not watched goes by itself
                pooling = int(bounds.searchsorted(bounds[start] + watched, "right")) - 1
                end, longest = max(pooling, start + 1), 1
                own, rows = own.take(kept := slice(bounds[end] - bounds[start])), rows[kept]
                if pooling == start:
                    yield totals.time.item(start), False
                    if self.table.admit(own, rows, scratch):
                        rows, _ = self.table.place(own.codes, scratch)
            part = bounds[start : end + 1] - bounds[start]
            amounts, weights = measure(self._aggregate, own, part, rows, len(self.table.codes))
            head["balance"] += int(np.sign(amounts[:, 0]).sum())
            if done < FIRST_BUCKETS and self._aggregate in ("mean", "ratio"):
                orientation.observe_share(head, amounts[0].clip(0), weights[0])
            else:
                batch = self._batch(totals.take(start, end), amounts, weights)
                self._score(batch, start, examine)
                publish(batch)
            head["buckets"] = done = done + end - start
            if done == review:
                yield totals.time.item(end - 1), True
                self._review(totals.time.item(end - 1))
            start = end

    def figures(self, batch: Batch) -> Callable[[Ints], Floats]:
        """For charts of a batch that was just judged. The band is a slice's noise in one bucket."""
        dispersion, head = self.table.slices["dispersion"].copy(), self._head.copy()[0]
        is_share = self.rules.counts and not self.table.slices[0]["fractional"]
        order = [0, 1, 3, 2] if self.is_mirrored else slice(None)

        def of(rows: Ints) -> Floats:
            expected, weights = batch.expected[:, rows], batch.weights[:, rows]
            # The square root of a count has the same noise at any level.
            root, width = np.sqrt(expected.clip(0)), BAND / 2 * np.sqrt(dispersion[rows])
            band = (root - width).clip(0) ** 2, (root + width) ** 2
            figures = np.stack((batch.amounts[:, rows] - batch.deficits[:, rows], expected, *band))
            if not self.rules.is_total:
                figures /= np.where(weights, weights, np.nan)
                figures[3] = figures[3].clip(max=1 if is_share else np.inf)
            return np.asarray(orientation.mirrored(head, figures[order]))

        return of

    def save(self) -> Saved:
        return {"head": self._head.copy(), "episodes": encode(self.episodes.state), **self.table.save()}

    def restore(self, state: Stored) -> None:
        self._head = by_name(state["head"], _HEAD)
        self.episodes.state = decode(state["episodes"], EpisodeState)
        self.table.restore(state)

    def _batch(self, totals: Totals, amounts: Floats, weights: Floats) -> Batch:
        amounts, deficits = orientation.as_judged(self._head[0], amounts, weights)
        totals = totals._replace(usual=self.mirrored(totals.usual))
        return Batch(amounts, deficits, weights, np.zeros(amounts.shape), *totals)

    def _score(self, batch: Batch, offset: int, examine: Callable[[int], None]) -> None:
        arrays, episodes, bucket = self.table.state, self.episodes.state.episodes, 0
        score = partial(score_until_unusual, arrays, self.rules, batch)
        while (bucket := score(bucket, bool(episodes))) < len(batch.time):
            examine(offset + bucket)
            learn(arrays, self.rules, batch, bucket, bool(episodes))
            bucket += 1

    def _review(self, time: int) -> None:
        head = self._head[0]
        if (head["balance"] < 0) != head["negated"] and not (
            head["inverted"] or self.episodes.state.episodes
        ):
            head["negated"] = not head["negated"]
            self.table.clear()
        self.table.review(time - self._expiry)


def _next_review(buckets: int) -> int:
    if buckets < _REVIEWS[-1]:
        return _REVIEWS[bisect_right(_REVIEWS, buckets)]
    return buckets - buckets % _REVIEW_EVERY + _REVIEW_EVERY
