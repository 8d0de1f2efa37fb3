"""Prometheus' rows beside those of a topic, on a simulated clock."""

import numpy as np
import pytest

from stream_anomaly_connectors.decoders.columns import COLUMNS, Rows
from stream_anomaly_connectors.sources.live import Messages
from stream_anomaly_connectors.sources.prometheus.api import Answer
from stream_anomaly_connectors.sources.prometheus.table import joined
from tests.live.harness import COUNTS, QUICK
from tests.live.test_several_sources import Topics, events, topics

QUERIES = {"few": [{"job": "a"}], "many": [{"host": str(number)} for number in range(3)]}
STEP = 30


class Mixed(Topics):
    """A step has the queries that are not `failing`."""

    def __init__(self, path, *monitors):
        self.failing, self.level = set(), 100
        queries = {"type": "prometheus", "name": "b", "url": "http://localhost:1", "queries": QUERIES}
        super().__init__(
            path, *monitors, source=[topics("a"), queries | {"queries": {n: n for n in QUERIES}}]
        )

    def steps(self, count):
        for _ in range(count * STEP // 5):
            self.now += 4
            self.second(
                a=events("a", self.now - 4, self.now + 1, 1), b=[self.now + 1] * (self.now % STEP == 29)
            )

    def messages(self, topic, rows):
        if topic == "a" or not rows:
            return super().messages(topic, rows)
        answers = {
            name: Answer(
                own, np.arange(n := len(own)), np.zeros(n, int), np.full(n, self.level + rows[0] % 7), []
            )
            for name, own in QUERIES.items()
            if name not in self.failing
        }
        table, _ = joined(answers, range(rows[0], rows[0] + 1), "time")
        failures = {name: f"the query {name}: no" if name in self.failing else None for name in QUERIES}
        return Messages(Rows(table), [0] * len(table), decoder=COLUMNS, failures=failures)


@pytest.mark.parametrize(("failing", "other"), [("few", "many"), ("many", "few")])
def test_a_query_that_fails_is_told_once_and_the_others_are_judged(tmp_path, failing, other):
    run = Mixed(tmp_path, *({"name": name, "detector": QUICK, "alert": {"above": 500}} for name in QUERIES))
    run.steps(10)
    run.failing = {failing}
    run.steps(10)
    assert [own.message for own in run.alerts] == [f"{failing} cannot be judged: the query {failing}: no"]
    run.level = 900
    run.steps(1)
    assert {(own.monitor, own.kind) for own in run.alerts[1:]} == {(other, "anomaly")}
    run.failing, run.level, run.alerts = set(), 100, []
    run.steps(10)
    assert {(own.monitor, own.status) for own in run.alerts} == {
        ("_monitor", "resolved"),
        (other, "resolved"),
    }


def test_a_count_of_events_neither_counts_samples_nor_waits_for_them(tmp_path):
    run = Mixed(tmp_path, COUNTS | {"alert": {"above": 10.5}}, {"name": "few", "detector": QUICK})
    run.steps(4)
    assert run.alerts == []
    run.away = {"b"}
    run.second(a=events("a", run.now, run.now + 1, 50))
    run.now -= 1
    run.steps(1)
    assert [own.monitor for own in run.alerts] == ["counts"]
