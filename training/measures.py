"""The alerts of a model on labelled series, through the product's own incident logic, and their scores."""

from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import pandas as pd

import stream_anomaly as sa
from stream_anomaly.online.auto import Auto
from stream_anomaly.online.records import Records
from stream_anomaly.points import Ints
from training.examples import runs

_JOIN, _SLACK = 10, 5  # rows between two labelled runs of one incident; between an alert and its incident
_FALSE_ALERT = 0.11  # its cost in NAB's standard profile


def with_weights(own: Records) -> Auto:
    class Candidate(Auto):
        name: ClassVar[str] = "candidate"

        def weights(self) -> Records:
            return own

    return Candidate()


def alert_rows(table: pd.DataFrame, detector: Auto) -> Ints:
    """The rows at which incidents fire. Rows that come late are left out, as in a live stream."""
    reached = table.timestamp.cummax()
    rows = table.loc[table.timestamp >= reached, ["timestamp", "value"]]
    alerts = sa.detect(rows, time="timestamp", value="value", detector=detector).alerts
    times = alerts.time[(alerts.status == "firing") & (alerts.kind == "anomaly")].unique()
    return np.searchsorted(reached.to_numpy("datetime64[ns]"), np.asarray(times, "datetime64[ns]"))


def count(table: pd.DataFrame, alerts: Ints, is_nab: bool) -> Counter[str]:
    """The first 15% of a series, up to 750 rows, doesn't count."""
    start = max(min(int(0.15 * len(table)), 750), table.label.first_valid_index())
    alerts, slack = alerts[alerts >= start], 0 if is_nab else _SLACK
    incidents = runs((table.label == 1).to_numpy(), 1 if is_nab else _JOIN)
    counts: Counter[str] = Counter()
    false = np.ones(len(alerts), bool)
    points = 0.0
    for first, last in incidents:
        inside = (first - slack <= alerts) & (alerts <= last + slack)
        false &= ~inside
        if is_nab or first >= start:
            counts["incidents"] += 1
            if inside.any():
                counts.update(found=1, repeats=inside.sum() - 1, delay=max(alerts[inside][0] - first, 0))
                points += 1 + np.tanh(2.5 * (last + 1 - alerts[inside][0]) / (last + 1 - first)) / np.tanh(
                    2.5
                )
    for row in alerts[false]:
        after = [(row - last) / max(last - first, 1) for first, last in incidents if last < row]
        points -= _FALSE_ALERT * (np.tanh(2.5 * after[-1]) if after and after[-1] <= 3 else 1)
    counts.update(false=int(false.sum()), nab_millipoints=round(1000 * points))
    return counts


def score(corpus: str, tables: Iterable[pd.DataFrame], detectors: Iterable[Auto]) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for table, detector in zip(tables, detectors, strict=False):
        counts.update(count(table, alert_rows(table, detector), corpus == "nab"))
    return figures(counts, corpus == "nab")


def figures(counts: Counter[str], is_nab: bool) -> dict[str, float]:
    incidents, found, false = (int(counts[name]) for name in ("incidents", "found", "false"))
    score = counts["nab_millipoints"] / 20 / incidents if is_nab else 2 * found / (incidents + found + false)
    means = {f"mean_{name}": round(float(counts[name]) / max(found, 1), 1) for name in ("repeats", "delay")}
    return {
        "nab" if is_nab else "f1": round(score, 3),
        "incidents": incidents,
        "found": found,
        "false": false,
        **means,
    }
