"""Several sources in one pipeline, on a simulated clock."""

import json

import numpy as np
import pytest

from stream_anomaly.config import Config
from stream_anomaly.durations import SECOND
from stream_anomaly.engine import buckets
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.intakes import Intakes
from stream_anomaly.runners.live.ticks import tick_of
from stream_anomaly_connectors.sources.live import Messages, Progress
from stream_anomaly_connectors.sources.merged import combined
from tests.live.harness import COUNTS, NOON, POINTS, Simulation, point

BY_TOPIC = COUNTS | {"key": "_topic"}
BY_HOST = COUNTS | {"key": "host"}
EACH_ITS_OWN = [COUNTS | {"name": topic, "where": f"_topic = '{topic}'"} for topic in "ab"]
TALLIES = [COUNTS | {"name": topic, "where": f"host = '{topic}-host'"} for topic in "ab"]


def events(topic, start, end, each=5):
    return [point(time, f"{topic}-host") for time in range(start, end) for _ in range(each)]


def topics(*names):
    return {"type": "kafka", "brokers": "localhost:1", "topic": list(names)}


class Topics(Simulation):
    """What is written to a topic that is away waits there. `most` limits a topic's rows in one read."""

    def __init__(self, path, *monitors, names="ab", **more):
        self.away, self.unread, self.checks, self.most = set(), {"a": [], "b": []}, {}, {}
        super().__init__(path, *monitors, **{"source": topics(*names)} | more)

    def start(self):
        super().start()
        config, cursor = Config.parse(self.content), self.checkpointer.cursor
        self.parts, self.unused = wiring.make_sources(config).parts(cursor.position)
        self.intake = Intakes(config, lambda *_: None, cursor.inferred)
        self.checkpointer.inferred = self.intake.inferred

    def second(self, **written):
        self.now += 1
        for topic, rows in written.items():
            self.unread[topic] += rows
        for part, _ in self.parts:
            self._read(part)

    def flow(self, seconds, a=5, b=5):
        """Read every other second, which halves the work."""
        for start in range(self.now, self.now + seconds, 2):
            self.now += 1
            self.second(a=events("a", start, start + 2, a), b=events("b", start, start + 2, b))

    def warm(self):
        self.second(a=events("a", self.now - 600, self.now), b=events("b", self.now - 600, self.now))
        self.now -= 1
        self.flow(20)
        assert (self.alerts, self.skipped) == ([], {})
        return self

    def told(self):
        return [(*alert.labels.values(), alert.monitor)[0][0] + " " + alert.status for alert in self.alerts]

    def messages(self, topic, rows):
        bodies = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
        return Messages(bodies, [0] * len(bodies))

    def _read(self, part):
        topic, now, rows = part.name[-1], self.now * SECOND, []
        if topic not in self.away:
            rows, self.checks[topic] = self.unread[topic][: self.most.get(topic)], now
            del self.unread[topic][: len(rows)]
        messages = part.marked(self.messages(topic, rows))
        progress = combined([(own, self._progress(own)) for own, _ in self.parts], self.unused, messages)
        typed, indices, coverage = self.intake(messages, self.pipeline.engine.skipped)
        tick = tick_of(now, progress, typed, np.array(messages.lanes, np.int64)[indices])
        self.checkpointer.step(typed, tick, coverage, progress.position)
        self._collect()

    def _progress(self, part):
        topic = part.name[-1]
        lag = {part.partitions.start: 0 if topic in self.away else len(self.unread[topic])}
        trouble = "away" if topic in self.away else None
        return Progress({"topic": topic, "at": self.now}, lag, self.checks.get(topic), trouble)


SEPARATE = pytest.mark.parametrize("monitors", [[BY_TOPIC], [BY_HOST], EACH_ITS_OWN, TALLIES], ids=range(4))


@SEPARATE
def test_a_source_that_is_away_blinds_no_other_and_is_judged_when_it_is_back(tmp_path, monitors):
    run = Topics(tmp_path, *monitors).warm()
    run.away = {"b"}
    run.flow(60)
    run.flow(20, a=0, b=50)
    run.flow(100)
    assert run.told() == ["a firing", "a resolved"]
    run.checkpointer.commit([])
    run.restart(crash=monitors[0] is not BY_HOST)
    run.flow(20)
    run.away = set()
    run.flow(100)
    assert (run.told()[2:], run.skipped) == (["b firing", "b resolved"], {})
    assert (run.alerts[2].time, run.alerts[2].value) == (run.alerts[0].time, 500)


@SEPARATE
def test_what_could_not_be_written_to_a_source_is_missing_and_no_outage(tmp_path, monitors):
    run = Topics(tmp_path, *monitors).warm()
    run.away = {"b"}
    run.flow(200, b=0)
    run.away = set()
    run.flow(10, b=0)
    run.flow(100)
    assert (run.alerts, run.skipped) == ([], {})


@SEPARATE
def test_a_source_that_is_silent_has_an_outage(tmp_path, monitors):
    run = Topics(tmp_path, *monitors).warm()
    run.flow(40, b=0)
    assert run.told() == ["b firing"]


@SEPARATE
def test_a_backlog_delays_no_other_source_and_is_judged_in_full(tmp_path, monitors):
    run = Topics(tmp_path, *monitors).warm()
    run.away = {"b"}
    run.flow(150)
    run.flow(20, b=50)
    run.away, run.most = set(), {"b": 20}
    run.flow(20, a=0)
    run.checkpointer.commit([])
    run.restart(crash=monitors[0] is not BY_HOST)
    run.flow(20)
    assert run.told() == ["a firing"]
    run.most = {}
    run.flow(80)
    assert (sorted(run.told()), run.skipped) == (["a firing", "a resolved", "b firing", "b resolved"], {})


@pytest.mark.parametrize("monitor", [COUNTS, POINTS | {"key": []}], ids=["buckets", "points"])
def test_a_series_of_both_waits_for_the_backlog_of_either(tmp_path, monitor):
    run = Topics(tmp_path, monitor).warm()
    run.most = {"b": 1}
    run.flow(60)
    run.most = {}
    run.flow(30)
    assert (run.alerts, run.skipped) == ([], {})


def test_a_ratio_is_of_the_source_that_has_its_value(tmp_path):
    share = COUNTS | {"agg": "ratio", "value": "paid", "alert": {"above": 0.9}}
    run = Topics(tmp_path, share, EACH_ITS_OWN[0])
    for second in range(100):
        run.away = {"a"} if second > 40 else set()
        paid = [{"time": run.now, "paid": int(second >= 60 or n % 2)} for n in range(10)]
        run.second(a=events("a", run.now, run.now + 1), b=paid)
    assert [alert.value for alert in run.alerts] == [1]


def test_no_data_fires_for_the_source_that_is_silent_and_not_for_the_one_that_is_away(tmp_path):
    run = Topics(tmp_path, POINTS | {"alert": {"no_data": "30s"}}).warm()
    run.away = {"b"}
    run.flow(100, a=0, b=0)
    assert [(alert.kind, alert.labels) for alert in run.alerts] == [("no_data", {"host": "a-host"})]


def test_a_total_over_both_waits_for_both(tmp_path):
    run = Topics(tmp_path, COUNTS).warm()
    run.away = {"b"}
    run.flow(100)
    run.flow(20, a=50)
    assert run.alerts == []
    run.away = set()
    run.flow(50)
    assert ([alert.value for alert in run.alerts[:1]], run.skipped) == ([550], {})


def test_the_wait_is_bounded_in_memory_and_then_the_totals_are_not_judged(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "MOST_HELD", 300)
    run = Topics(tmp_path, COUNTS).warm()
    run.away = {"b"}
    run.flow(200)
    run.away = set()
    run.flow(100)
    assert (run.alerts, list(run.skipped)) == ([], ["late"])


@pytest.mark.parametrize("monitors", [[BY_HOST], TALLIES], ids=["keys", "tallies"])
def test_a_source_whose_rows_come_minutes_behind_loses_none_and_delays_no_other(tmp_path, monitors):
    run = Topics(tmp_path, *monitors)
    run.second(a=events("a", NOON - 900, NOON + 1), b=events("b", NOON - 900, NOON - 180))
    for second in range(0, 400, 2):
        now, run.now = run.now, run.now + 1
        late = events("b", now - 181, now - 179, 50 if 100 <= second < 120 else 5)
        run.second(a=events("a", now, now + 2, 0 if second >= 370 else 5), b=late)
    assert (run.told(), run.skipped) == (["b firing", "b resolved", "a firing"], {})


def test_a_source_that_is_empty_at_first_loses_no_row_that_comes_behind_the_clock(tmp_path):
    run = Topics(tmp_path, *EACH_ITS_OWN)
    run.flow(30, b=0)
    for _ in range(30):
        run.second(a=events("a", run.now, run.now + 1), b=events("b", run.now - 120, run.now - 119))
    assert (run.alerts, run.skipped) == ([], {})


def test_a_source_that_is_empty_at_first_has_no_alerts_withheld_for_anothers_past(tmp_path):
    run = Topics(tmp_path, POINTS | {"value": "amount"})
    run.second(a=events("a", NOON - 600, NOON))
    run.second(
        b=[{"time": NOON - 3600 + n, "host": "x", "amount": 900 if n == 200 else n % 3} for n in range(300)]
    )
    run.flow(40, b=0)
    assert run.told()[:2] == ["x firing", "x resolved"]


def test_a_longer_history_of_one_source_gives_another_no_zeros(tmp_path):
    run = Topics(tmp_path, *EACH_ITS_OWN)
    run.second(a=events("a", NOON - 1500, NOON), b=events("b", NOON - 300, NOON))
    run.flow(20)
    assert run.alerts == []


def test_each_source_has_its_own_fields(tmp_path):
    monitors = [POINTS, POINTS | {"name": "amounts", "key": "shop", "value": "amount"}]
    run = Topics(tmp_path, *monitors, time=None)
    for second in range(100):
        amounts = [0, 1, 2, 900 if second == 99 else 3]
        sales = [{"at": run.now * 1000 + n, "shop": "x", "amount": own} for n, own in enumerate(amounts)]
        run.second(a=events("a", run.now, run.now + 1), b=sales)
    assert ([alert.monitor for alert in run.alerts], run.skipped) == (["amounts"], {})


def test_a_field_that_no_source_has_is_told(tmp_path):
    run = Topics(tmp_path, POINTS | {"value": "nowhere"})
    run.flow(100)
    assert ["'nowhere'" in alert.message for alert in run.alerts] == [True]


def test_one_source_whose_messages_break_is_told_and_is_no_outage(tmp_path):
    run = Topics(tmp_path, BY_TOPIC).warm()
    for second in range(100):
        run.second(a=events("a", run.now, run.now + 1, 50 if second > 70 else 5), b=[b"\x01"] * 5)
    assert [(alert.monitor, alert.labels.get("_topic")) for alert in run.alerts] == [
        ("_monitor", None),
        ("counts", "a"),
    ]
    assert run.alerts[0].message.startswith("the messages of kafka/b cannot be judged")


def test_a_source_that_is_added_is_learnt_from_its_start_without_old_alerts(tmp_path):
    run = Topics(tmp_path, EACH_ITS_OWN[0], names="a").warm()
    run.unread["b"] = sorted(
        events("b", NOON - 3000, run.now) + events("b", NOON - 2000, NOON - 1980, 50),
        key=lambda row: row["time"],
    )
    run.restart(source=topics("b", "a"), monitors=EACH_ITS_OWN)
    assert [(part.number, position.get("topic")) for part, position in run.parts] == [(1, None), (0, "a")]
    run.flow(30)
    assert (run.alerts, run.skipped) == ([], {})
    run.flow(40, b=0)
    run.restart(source=topics("a"), monitors=EACH_ITS_OWN[:1])
    run.flow(60, a=0)
    assert run.told() == ["b firing", "b resolved", "a firing"]
