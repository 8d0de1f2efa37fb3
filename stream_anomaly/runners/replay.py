"""Runs history through the pipeline, in time order, to its end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.alert import Alert
from stream_anomaly.config import Config
from stream_anomaly.engine.alert_builder import is_escalation
from stream_anomaly.engine.engine import Engine
from stream_anomaly.engine.observer import Kind
from stream_anomaly.engine.wording import looks_like_counter
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners.files import Input
from stream_anomaly.runners.ordering import OutOfOrder
from stream_anomaly.saved import Stored

OnScores = Callable[[pa.Table], None]


class Replayed(NamedTuple):
    raised: list[Alert]  # with escalations, for the outbox to route
    engine: Engine
    clock: int | None  # the last row's time
    notes: list[str]  # what was skipped, and which series were too short to judge
    span: int = 0  # from the first row's time to the last's
    pipeline: Pipeline | None = None  # of one process

    @property
    def alerts(self) -> list[Alert]:
        """One firing alert of each incident, and its resolved one."""
        return [alert for alert in self.raised if not is_escalation(alert)]


def replay(
    source: Input,
    config: Config,
    scores: Callable[[], AbstractContextManager[OnScores | None]] = nullcontext,
    finish: bool = True,
    saved: Stored | None = None,
    observers: Sequence[Kind] = (),
    on_start: Callable[[Engine], None] = lambda _: None,
) -> Replayed:
    """`scores` opens the place for scores, empty; it is opened anew if the rows turn out to need sorting.

    Without `finish` the last buckets stay open, for a live run or a further replay to go on with.
    `saved` is what an earlier replay left. `on_start` gets the restored engine, each time that it starts.
    """
    config = config.with_values(source.numbers)
    # Once glibc has freed a block this large, it keeps a batch's memory for the next, which saves a tenth.
    np.empty(31 << 20, np.uint8)

    def run(sort: bool) -> Replayed:
        with scores() as on_scores:
            pipeline = Pipeline(config, "sorted", on_scores)
            engine = pipeline.engine.observe(observers).with_escalations()
            alerts = pipeline.restore(saved) if saved else []
            on_start(engine)
            for rows in source.batches(sort):
                if source.blind_spans:
                    engine.set_blind_spans(source.blind_spans())
                alerts += pipeline.step(rows)
            alerts += pipeline.finish() if finish else pipeline.flush()
        first, last = pipeline.guard.first, pipeline.latest
        span = 0 if first is None or last is None else last - first
        return Replayed(alerts, engine, last, [*source.skipped.notes(), *notes_of(engine)], span, pipeline)

    with suppress(OutOfOrder):  # leaving it frees the first pipeline
        return run(sort=False)
    return run(sort=True)


def notes_of(engine: Engine) -> Iterator[str]:
    yield from engine.skipped.notes()
    by_the_row = [monitor.name for monitor in engine.config.monitors if monitor.alert.each]
    for summary in engine.summaries():
        whose = f" of {summary.monitor}" if len(engine.config.monitors) > 1 else ""
        if 3 * summary.ties > summary.points and summary.monitor not in by_the_row:
            yield (
                f"{summary.ties / summary.points:.0%} of the points{whose} repeat a time of their series; "
                "a column that tells series apart goes in --key, and events want --every or --each"
            )
        for metric in summary.counters:
            yield looks_like_counter(metric + whose)
        if unjudged := sorted(summary.unjudged):
            first = "; ".join(unjudged[:3]) + "; ..." * (len(unjudged) > 3)
            yield (
                f"a large departure fell in the learning period of {len(unjudged):,} series{whose}, "
                f"and raised no alert ({first})"
            )
        if not summary.points:
            yield f"no points{whose} were left to judge"
        elif summary.learning:
            names = "; ".join(summary.examples) + (
                "; ..." if summary.learning > len(summary.examples) else ""
            )
            yield f"too short to judge: {summary.learning:,} of {summary.series:,} series{whose} ({names})"
