"""A query's series that end because their pods were replaced raise no no_data."""

import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.alert import labels_as_key

START = pd.Timestamp("2026-03-02", tz="UTC")
OTHER_JOB = ({"job": "web", "pod": "web-1"}, 0, 300)


def told(lives, batch, spike=None, **rules):
    """A life is a series' labels, and its first and last minute. Returns the alerts, with their series."""
    rows = [
        (START + pd.Timedelta(minutes=at), labels_as_key(labels), 900 if (n, at) == spike else 100 + at % 5)
        for n, (labels, first, last) in enumerate(lives)
        for at in range(first, last + 1)
    ]
    frame = pd.DataFrame(sorted(rows), columns=["time", "_labels", "load"])
    monitor = {"detector": {"type": "robust-z", "window": 50}, "alert": rules}
    source = {"type": "prometheus", "queries": {"load": "load"}}
    stream = sa.Stream(config={"source": source, "monitors": [monitor]})
    alerts = [own for at in range(0, len(frame), batch) for own in stream.feed(frame[at : at + batch])]
    places = [labels for labels, *_ in lives]
    return [(places.index(own.labels), own.reason or own.kind) for own in alerts]


def lives(label, *spans):
    return [({"job": "api", label: f"api-{number}"}, *span) for number, span in spans]


@pytest.mark.parametrize("batch", [7, 10_000])
@pytest.mark.parametrize(
    ("label", "spans", "expected"),
    [
        ("pod", [(0, 100), (0, 102), (99, 300), (103, 300)], []),
        ("pod", [(0, 300), (50, 100)], []),
        ("instance", [(0, 100), (99, 300)], []),
        ("pod", [(0, 100), (0, 300)], [0]),
        ("pod", [(0, 100), (99, 200), (99, 202)], [2]),
        ("pod", [(0, 100), (99, 200), (250, 300)], [1]),
        ("instance", [(0, 200), (50, 300)], [0]),
        ("status", [(0, 100), (99, 300)], [0]),
    ],
    ids=["rollout", "scaled", "replaced", "fixed set", "last pod", "outage", "lost host", "no replica"],
)
def test_only_a_series_that_nothing_stands_in_for_is_missed(label, spans, expected, batch):
    assert told([*lives(label, *enumerate(spans)), OTHER_JOB], batch) == [(n, "no_data") for n in expected]


@pytest.mark.parametrize("batch", [7, 10_000])
def test_an_outage_of_all_pods_is_told_although_they_come_back(batch):
    spans = [(0, (0, 200)), (1, (50, 200)), (0, (250, 300)), (1, (250, 300))]
    fired = [own for own in told([*lives("pod", *spans), OTHER_JOB], batch) if own[1] == "no_data"]
    assert fired == [(0, "no_data"), (1, "no_data")]


def test_a_replaced_pods_incident_ends_and_a_duration_asks_for_each_no_data():
    rollout = lives("pod", (0, (0, 100)), (1, (99, 300)))
    assert told(rollout, 7, spike=(0, 100)) == [(0, "anomaly"), (0, "expired")]
    assert told(rollout, 7, no_data="5m") == [(0, "no_data")]
