"""Measures a detector's alerts against labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from stream_anomaly.config import Config
from stream_anomaly.durations import DAY
from stream_anomaly.engine.grid import Grid
from stream_anomaly.engine.scores import heading
from stream_anomaly.errors import InputError
from stream_anomaly.frames import Result, replay_to_frames
from stream_anomaly.parsing.parser import wanted_rows
from stream_anomaly.points import Flags, Floats, Ints
from stream_anomaly.runners.files import open_files
from stream_anomaly.runners.trials import Figures, Trial

JOIN_GAP = 10  # labelled runs at most this many points apart are one incident
SLACK = JOIN_GAP // 2  # an alert this many points before or after an incident finds it, and so no other
_MOST_WARM_UP = 0.15  # of a series

_Marks = dict[object, tuple[Ints, Floats]]  # by key: times, and a figure for each


@dataclass(frozen=True)
class Tally:
    incidents: int = 0
    found: int = 0
    false_alerts: int = 0
    repeats: int = 0  # further alerts within incidents that were found
    delay_points: int = 0  # summed over the incidents found, like the next
    delay_time: int = 0
    days: float = 0  # summed over the series
    true_positives: int = 0  # these four count points
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def figures(self) -> Figures:
        hits = self.true_positives
        return {
            "incidents": self.incidents,
            "found": self.found,
            "false_alerts": self.false_alerts,
            "false_alerts_per_day": _ratio(self.false_alerts, self.days),
            "f1": _ratio(2 * self.found, self.incidents + self.found + self.false_alerts),
            "mean_repeats": _ratio(self.repeats, self.found),
            "mean_delay_points": _ratio(self.delay_points, self.found),
            "mean_delay_seconds": _ratio(self.delay_time / 1e9, self.found),
            "true_positives": hits,
            "false_positives": self.false_positives,
            "false_negatives": self.false_negatives,
            "true_negatives": self.true_negatives,
            "precision": _ratio(hits, hits + self.false_positives),
            "recall": _ratio(hits, hits + self.false_negatives),
        }


def evaluate(
    files: Sequence[Path | str], configs: Sequence[Config], label: str, warm_up: int = 0
) -> Iterator[Trial]:
    """The configs differ in their detector. A series' first `warm_up` points don't count, up to 15% of it."""
    if len(configs[0].monitors) > 1:
        raise InputError("labels are those of one monitor, and the config has several")
    request = configs[0].request()
    with open_files(files, replace(request, values=(*request.values, label))).for_several_passes() as source:
        labels = _read_labels(map(wanted_rows, source.as_written()), configs[0], label)
        for config in configs:
            result = replay_to_frames(source, config)
            tally = sum((_tally(*series, warm_up) for series in _line_up(result, labels, config)), Tally())
            yield Trial(config.monitors[0], tally.figures(), result.notes)


def _read_labels(batches: Iterator[pa.RecordBatch], config: Config, label: str) -> _Marks:
    """Rows with empty labels are left out."""
    (monitor,) = config.monitors
    keys = [f"key:{key}" for key in monitor.key]
    frames = [rows.select([*keys, "time", f"value:{label}"]).to_pandas().dropna() for rows in batches]
    if not sum(map(len, frames)):
        raise InputError(f"no row has a label in {label!r}; it should be 1 for an anomaly and 0 otherwise")
    frame = pd.concat(frames)
    times, labels = frame["time"].to_numpy(), frame[f"value:{label}"].to_numpy()
    if len(odd := labels[(labels != 0) & (labels != 1)]):
        raise InputError(
            f"{label!r} holds {odd[0]:g}, and a label is 1 or 0; --derive can make such a column"
        )
    if monitor.every:
        grid = Grid(monitor.every, config.timezone)
        times = grid.starts(grid.buckets(times))
    return {key: _highest(*marks) for key, marks in _by_key(frame[keys], times, labels).items()}


def _highest(times: Ints, labels: Floats) -> tuple[Ints, Floats]:
    """One label for each time."""
    distinct = np.unique(times)
    return distinct, np.isin(distinct, times[labels == 1]).astype(np.float64)


def _line_up(result: Result, labels: _Marks, config: Config) -> Iterator[tuple[Ints, Floats, Flags, Floats]]:
    """For each key: its times, their labels, whether any metric was anomalous, and for a point that began an
    incident, how much later the alert came."""
    (monitor,) = config.monitors
    scores, alerts = result.scores, result.alerts.query("status == 'firing' and kind == 'anomaly'")
    anomalies = _by_key(
        scores[list(map(heading, monitor.key))], scores["time"].astype("int64"), scores["anomaly"]
    )
    started, known = (alerts[name].astype("int64") for name in ("started", "time"))
    waits = _by_key(pd.DataFrame(list(alerts["labels"])), started, known - started)
    none = np.zeros(0, np.int64), np.zeros(0)
    for key, labelled in labels.items():
        judged, fired = anomalies.get(key, none), waits.get(key, none)
        times = np.union1d(labelled[0], judged[0])  # a row without a value may have a label
        label, anomaly, wait = np.full((3, len(times)), np.nan)
        for pick, figures, (at, given) in (
            (np.fmax, label, labelled),
            (np.fmax, anomaly, judged),
            (np.fmin, wait, fired),
        ):
            pick.at(figures, np.searchsorted(times, at), given)
        # A bucket without rows has no label of its own.
        yield times, np.nan_to_num(label) if monitor.every else label, anomaly == 1, wait


def _by_key(keys: pd.DataFrame, times: ArrayLike, figures: ArrayLike) -> _Marks:
    when, what = np.asarray(times), np.asarray(figures, np.float64)
    rows = keys.groupby(list(keys), observed=True).indices if keys.shape[1] else {None: slice(None)}
    return {key: (when[own], what[own]) for key, own in rows.items()}


def _tally(times: Ints, labels: Floats, anomaly: Flags, waits: Floats, warm_up: int) -> Tally:
    counts = ~np.isnan(labels)
    counts[: min(warm_up, int(_MOST_WARM_UP * len(times)))] = False
    alerts, marked = np.flatnonzero(~np.isnan(waits) & counts), np.flatnonzero(labels == 1)
    starts = marked[np.diff(marked, prepend=-np.inf) > JOIN_GAP]  # of the incidents, like the next two
    ends = marked[np.diff(marked, append=np.inf) > JOIN_GAP]
    first, after = alerts.searchsorted(starts - SLACK), alerts.searchsorted(ends + SLACK, "right")
    found = counts[starts] & (first < after)
    began, raised = starts[found], alerts[first[found]]
    known = np.maximum(times[raised] + waits[raised].astype(np.int64), times[began])
    kinds = 2 * (labels[counts] == 1) + anomaly[counts]
    neither, false, missed, hit = np.bincount(kinds, minlength=4).tolist()
    return Tally(
        incidents=int(counts[starts].sum()),
        found=len(began),
        false_alerts=len(alerts) - int((after - first).sum()),
        repeats=int((after - first - 1)[found].sum()),
        delay_points=int((times.searchsorted(known) - began).sum()),
        delay_time=sum((known - times[began]).tolist()),
        days=float(np.diff(times)[counts[1:]].sum()) / DAY,
        true_positives=hit,
        false_positives=false,
        false_negatives=missed,
        true_negatives=neither,
    )


def _ratio(amount: float, among: float) -> float | None:
    return amount / among if among else None
