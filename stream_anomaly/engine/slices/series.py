"""The slices of one series: measures its buckets, and has them judged."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.config import MonitorConfig
from stream_anomaly.durations import DAY
from stream_anomaly.engine.slices.episodes import Episodes
from stream_anomaly.engine.slices.events import Events
from stream_anomaly.engine.slices.learning import learn
from stream_anomaly.engine.slices.measures import FOLDING, TOTALS, measure
from stream_anomaly.engine.slices.records import Batch, Rules
from stream_anomaly.engine.slices.scoring import run
from stream_anomaly.engine.slices.table import Allowance, SliceTable
from stream_anomaly.engine.slices.tracked import Tracked
from stream_anomaly.points import Floats, Ints, Saved
from stream_anomaly.saved import Stored, by_name, decode, encode

_THRESHOLD = 14.0  # for rates, whose events are few
_THRESHOLD_OF_TOTALS = 22.0
_NEW_NORMAL_AFTER = DAY
_FIRST_LOOK = 6  # buckets, which show whether a rate is a share near 1
_REVIEWS = (_FIRST_LOOK, 20, 40, 80)  # numbers of buckets, and then every multiple of the next
_REVIEW_EVERY = 128
_BAND = 3  # sigmas
_HEAD = np.dtype(
    [("buckets", np.int64), ("amount", np.float64), ("weight", np.float64), ("inverted", np.bool_)]
)


class SlicedSeries:
    def __init__(self, monitor: MonitorConfig, expiry: int, allowance: Allowance) -> None:
        self._aggregate = aggregate = monitor.aggregate or ""
        self._dimensions, self._expiry = len(monitor.dimensions), expiry
        is_linear, counts = (
            aggregate in (*FOLDING, *TOTALS),
            aggregate in ("count", "distinct", "mean", "ratio"),
        )
        threshold = _THRESHOLD_OF_TOTALS if aggregate in TOTALS else _THRESHOLD
        threshold /= getattr(monitor.detector, "sensitivity", 1) ** 0.5
        self.rules = Rules(monitor.every or 0, aggregate in TOTALS, is_linear, counts, threshold)
        self.table = SliceTable(self._dimensions, allowance)
        lasting = getattr(monitor.alert, "new_normal_after", None) or _NEW_NORMAL_AFTER
        self.episodes = Episodes(self.table, self.rules, monitor.alert, lasting)
        self._head = np.zeros(1, _HEAD)

    @property
    def inverted(self) -> bool:
        """A share near 1, such as of successes, is judged by its complement, in which a change is large."""
        return bool(self._head["inverted"][0])

    def measured(
        self, events: Events, bounds: Ints, times: Ints, scratch: NDArray[np.int16]
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Runs of buckets with the same slices, and their amounts and weights. Judge each in turn."""
        head, start, most = self._head[0], 0, _REVIEW_EVERY
        while start < len(times):
            done = int(head["buckets"])
            review = next(
                (own for own in _REVIEWS if own > done), done - done % _REVIEW_EVERY + _REVIEW_EVERY
            )
            end = min(start + (most if done >= _FIRST_LOOK else 1), start + review - done, len(times))
            own = events.take(slice(bounds[start], bounds[end]))
            (rows, watched), most = self.table.place(own.codes, scratch), _REVIEW_EVERY
            if watched < len(rows):  # a bucket with values that are not watched goes by itself
                first = int(np.searchsorted(bounds, bounds[start] + watched, "right")) - 1
                end, most, count = max(first, start + 1), 1, bounds[max(first, start + 1)] - bounds[start]
                own, rows = own.take(slice(count)), rows[:count]
                if first == start and self.table.admit(own, rows[:, : self._dimensions] <= self._dimensions):
                    rows, _ = self.table.place(own.codes, scratch)
            part = bounds[start : end + 1] - bounds[start]
            amounts, weights = measure(self._aggregate, own, part, rows, len(self.table.codes))
            if done >= _FIRST_LOOK or self._aggregate not in ("mean", "ratio"):
                yield slice(start, end), (weights - amounts).clip(0) if self.inverted else amounts, weights
            else:
                is_share = amounts[0, 0] % 1 == 0 and (amounts <= weights).all()
                head["amount"] += amounts[0, 0] if is_share else np.nan
                head["weight"] += weights[0, 0]
                head["inverted"] = head["amount"] > 0.75 * head["weight"]
            head["buckets"] += end - start
            if head["buckets"] == review:
                self.table.review(int(times[end - 1]) - self._expiry)
            start = end

    def judge(self, batch: Batch, look: Callable[[int], None]) -> None:
        """Calls `look` for each bucket in which an incident may begin, go on or end."""
        state, tracked, bucket = self.table.state, self.episodes.tracked, 0
        while (bucket := run(state, self.rules, batch, bucket, bool(tracked.episodes))) < len(batch.time):
            look(bucket)
            learn(state, self.rules, batch, bucket, bool(tracked.episodes))
            bucket += 1

    def figures(self, batch: Batch) -> Callable[[Ints], Floats]:
        """For charts of a batch that was just judged. The band is a slice's noise in one bucket."""
        dispersion, inverted = self.table.slices["dispersion"].copy(), self.inverted
        is_share = self.rules.counts and not self.table.slices[0]["fractional"]

        def of(rows: Ints) -> Floats:
            expected, weights = batch.expected[:, rows], batch.weights[:, rows]
            # The square root of a count has the same noise at any level.
            root, width = np.sqrt(expected.clip(0)), _BAND / 2 * np.sqrt(dispersion[rows])
            band = (root - width).clip(0) ** 2, (root + width) ** 2
            figures = np.stack((batch.amounts[:, rows], expected, *band))
            if not self.rules.is_total:
                figures /= np.where(weights, weights, np.nan)
                figures[3] = figures[3].clip(max=1 if is_share else np.inf)
            return 1 - figures[[0, 1, 3, 2]] if inverted else figures

        return of

    def save(self) -> Saved:
        return {"head": self._head.copy(), "episodes": encode(self.episodes.tracked), **self.table.save()}

    def restore(self, state: Stored) -> None:
        self._head = by_name(state["head"], _HEAD)
        self.episodes.tracked = decode(state["episodes"], Tracked)
        self.table.restore(state)
