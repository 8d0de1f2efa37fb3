"""A new monitor learns its past beside the others: the real loop, on a file, in this process."""

import json
import random
import threading
import time
from contextlib import ExitStack, closing

import pytest

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.errors import InputError
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.past import Past
from stream_anomaly.runners.live.reloading import Setup
from stream_anomaly.runners.live.service import Loop
from stream_anomaly.runners.live.status import Status
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder
from stream_anomaly.state.scores.names import series_id
from tests.live.harness import POINTS, QUICK, point
from tests.services import Topic, until

OTHER = POINTS | {"name": "other", "value": "load"}
SUMS = {"name": "sums", "every": "5s", "agg": "sum", "value": "load", "detector": QUICK}


class Service:
    """Event time starts ten minutes ago, and runs as fast as rows are written."""

    def __init__(self, folder, *monitors, **more):
        self.path, self.time, self.alerts = folder / "rows.jsonl", int(time.time()) - 600, []
        self.path.touch()
        source = {"type": "file", "path": str(self.path)}
        self.content = {"source": source, "time": "time", "state": str(folder / "state"), "grace": "2m"}
        self.content |= {"monitors": list(monitors), **more}
        self._stack = ExitStack()

    def start(self, **changes):
        self.content |= changes
        setup = Setup.of(self.content)
        self.folder = self._stack.enter_context(closing(StateFolder(setup.config.state, threading.Event())))
        delivery = Delivery(setup.config, setup.sinks, self.folder)
        delivery.start = lambda: None  # the alerts stay in the outbox
        delivery.reconfigure = lambda *_: None
        self.checkpointer = Checkpointer(self.content, setup.config, self.folder, delivery)
        self.status = Status("", self.checkpointer, self.folder, delivery)
        self.loop = self._stack.enter_context(
            closing(Loop(setup, self.folder, self.checkpointer, delivery, self.status))
        )
        return self

    def stop(self, crash=False):
        self.checkpointer.await_checkpoint() if crash else self.loop.save()
        self._stack.close()

    def reload(self, **changes):
        self.loop.reconfigure(self.loop.check(self.content | changes))
        self.content |= changes

    def rows(self, seconds, load=None):
        self.time += seconds
        times = range(self.time - seconds, self.time)
        return [point(at, host) | {"load": load or 50 + at * 3 % 7} for at in times for host in "ab"]

    def write(self, seconds, load=None, path=None):
        with (path or self.path).open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in self.rows(seconds, load))

    def until(self, condition):
        until(lambda: self.loop.turn() or condition(self.checkpointer.pipeline))

    def read(self):
        self.until(lambda pipeline: pipeline.latest == (self.time - 1) * 10**9)

    def learn(self):
        self.read()
        self.until(lambda pipeline: not pipeline.state.to_learn)

    def points(self, monitor):
        return int(self.checkpointer.pipeline.engine._monitors[monitor].timeline.series["points"].sum())

    def heard(self):
        queue = outbox.Queue(self.folder.outbox, "stdout")
        queue.settle(alerts := queue.due(1000))
        self.alerts += alerts
        return [f"{alert.monitor} {alert.status}" for alert in alerts if alert.labels.get("host") != "b"]


@pytest.fixture
def service(tmp_path):
    """Its past has an incident that only the new monitors can see."""
    service = Service(tmp_path, POINTS)
    service.write(100), service.write(2, load=900), service.write(98)
    service.start().read()
    yield service
    service.stop()


@pytest.fixture
def gate(monkeypatch):
    """Holds a learner back until it is set."""
    gate, learn = threading.Event(), Past.learn_sources
    monkeypatch.setattr(Past, "learn_sources", lambda *arguments: (gate.wait(60), learn(*arguments)))
    yield gate
    gate.set()


@pytest.mark.parametrize("how", ["reload", "restart", "crash"])
@pytest.mark.parametrize(
    "changed",
    [OTHER, POINTS | {"value": "load"}, OTHER | {"where": "load > 0", "alert": {"muted_by": "points"}}],
    ids=["new", "changed", "muted"],
)
def test_a_monitor_learns_its_past_and_pages_only_for_what_follows(service, how, changed):
    monitors = list({own["name"]: own for own in (POINTS, changed)}.values())
    changed["alert"] = changed["alert"] | {"no_data": False}
    if how == "reload":
        service.reload(monitors=monitors)
    else:
        service.stop(crash=how == "crash")
        service.start(monitors=monitors)
    service.learn()
    assert service.heard() == []
    service.write(1, load=900), service.write(150)
    service.read()
    assert service.heard() == [f"{changed['name']} firing", f"{changed['name']} resolved"]


def test_another_detector_learns_the_past_too(service):
    service.reload(monitors=[POINTS | {"detector": QUICK | {"window": 150}}])
    service.learn()
    assert service.checkpointer.pipeline.engine.summaries()[0].learning == 0


def test_the_others_go_on_and_an_incident_during_the_learning_is_told_after_it(service, gate):
    service.reload(monitors=[POINTS, OTHER])
    service.loop.turn()
    service.write(1, load=900)
    with service.path.open("a") as file:
        file.write(json.dumps(point(service.time, value=900)) + "\n")
    service.time += 1
    service.write(10)
    service.read()
    assert service.heard() == ["points firing", "points resolved"]
    gate.set()
    service.learn()
    assert (service.heard(), service.points("other")) == (["other firing", "other resolved"], 2 * 211)


def test_a_limit_holds_from_the_reload_on_and_its_incident_outlasts_the_learning(service, gate):
    service.reload(monitors=[POINTS, OTHER | {"alert": {"above": 500, "no_data": False}}])
    service.loop.turn()
    service.write(2, load=900)
    service.read()
    assert service.heard() == ["other firing"]
    gate.set()
    service.learn()
    service.write(20)
    service.read()
    assert service.heard() == ["other resolved"]
    assert len({alert.incident for alert in service.alerts}) == 2


def test_the_backlog_of_a_stop_is_past_for_a_new_monitor_alone(service):
    service.stop()
    service.write(100), service.write(1, load=900)
    with service.path.open("a") as file:
        file.write(json.dumps(point(service.time, value=900)) + "\n")
    service.time += 1
    service.write(20)
    service.start(monitors=[POINTS, OTHER]).learn()
    assert (service.heard(), service.points("other")) == (["points firing", "points resolved"], 2 * 321)


@pytest.mark.parametrize("interruption", ["crash", "reload"])
def test_learning_that_is_interrupted_begins_again(service, gate, interruption):
    service.reload(monitors=[POINTS, OTHER])
    service.write(5)
    service.read()
    if interruption == "crash":
        threading.Timer(0.1, gate.set).start()
        service.stop(crash=True)
        service.start()
    else:
        service.reload(monitors=[POINTS, OTHER, SUMS])
        gate.set()
    service.learn()
    service.stop(crash=True)
    service.start().read()
    assert (service.points("other"), service.checkpointer.pipeline.state.to_learn) == (2 * 205, {})


@pytest.mark.parametrize("kind", ["file", "kafka"])
def test_it_ends_up_like_a_monitor_that_was_always_there(tmp_path, kind, gate):
    """Rows come out of order, before, during and after the learning."""
    chance, twin = random.Random(0), SUMS | {"where": "host = 'a'", "key": "host"}
    service, topic = Service(tmp_path, SUMS | {"name": "all", "where": "load > 0"}, twin), None
    service.time -= (service.time + 2) % 5  # the spike begins in the bucket in which the monitor is added
    if kind == "kafka":
        service.content["source"] = {"type": "kafka", "start": "latest", **(topic := Topic()).settings()}

    def send(rows):
        chance.shuffle(rows)
        if topic:
            return topic.send(rows)
        with service.path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    service.start().until(lambda pipeline: pipeline.state.source.checked)
    for _ in range(60):
        send(service.rows(5))
    stragglers, rows = service.rows(2), service.rows(1)
    send(rows)
    service.read()
    service.until(lambda pipeline: not pipeline.state.source.has_lag)  # or later rows count as its past too
    service.reload(monitors=[*service.content["monitors"], twin | {"name": "new"}])
    service.loop.turn()
    send(stragglers + service.rows(3))
    service.read()
    gate.set()
    service.learn()
    send(service.rows(5, load=900) + service.rows(5)), send(service.rows(200))
    service.until(
        lambda _: service.heard() is None or sum(own.status == "resolved" for own in service.alerts) == 3
    )
    old, new = (service.checkpointer.pipeline.engine._monitors[name] for name in ("sums", "new"))
    for name, array in old.judge.save(False).items():
        assert array.tobytes() == new.judge.save(False)[name].tobytes()
    service.stop()


def test_history_files_teach_at_the_first_start_and_teach_a_new_monitor(tmp_path):
    service = Service(tmp_path, POINTS, history=str(history := tmp_path / "history.jsonl"))
    service.time -= 86400
    service.write(100, path=history), service.write(2, 900, history), service.write(98, path=history)
    service.time += 86400
    service.write(5)
    service.start().read()
    assert service.points("points") == 2 * 205
    _, charted = service.folder.scores.read(series_id("points", "value", {"host": "a"}), 0, 2**62)
    assert charted["time"][0] < (service.time - 86400) * 10**9
    service.reload(monitors=[POINTS, OTHER, SUMS | {"every": "1s"}])
    service.learn()
    assert (service.heard(), service.points("other")) == ([], 2 * 205)
    service.write(1, load=900), service.write(150)
    service.read()
    assert sorted(service.heard()) == ["other firing", "other resolved", "sums firing", "sums resolved"]
    with pytest.raises(InputError, match=r"history: .*'users'"):
        service.reload(monitors=[POINTS, OTHER | {"value": "users"}])
    service.stop()


def test_a_reload_forgets_no_monitor_for_a_field_that_the_messages_lack(service):
    with pytest.raises(InputError, match="no field 'latency'"):
        service.reload(monitors=[POINTS | {"value": "latency"}])
    assert service.points("points") == 2 * 200
    service.reload(monitors=[POINTS, rare := OTHER | {"value": "refund"}])
    service.reload(monitors=[POINTS | {"value": "load"}, rare])


@pytest.mark.parametrize("is_held", [True, False])
def test_new_dimensions_cost_a_total_nothing_that_it_has_learnt(tmp_path, is_held):
    service = Service(tmp_path, SUMS)
    service.write(400)
    service.start().read()
    if not is_held:
        service.path.rename(tmp_path / "old")
        service.write(130)
        service.read()
    before = service.points("sums")
    service.reload(monitors=[SUMS | {"dimensions": "host"}])
    service.learn()
    slices = service.checkpointer.pipeline.engine._monitors["sums"].slices.save()
    assert service.points("sums") >= before > 50
    assert any(name.startswith("series/") for name in slices) or not is_held
    service.stop()


def test_each_of_several_sources_is_learnt_and_a_reload_can_add_one(tmp_path):
    service, second = Service(tmp_path, POINTS), tmp_path / "second.jsonl"
    service.write(100)
    service.start().read()
    sources = [service.content["source"], {"type": "file", "path": str(second)}]
    with pytest.raises(InputError, match="cannot read the file"):
        service.reload(source=sources)
    rows = [point(at, "c") | {"load": 5} for at in range(service.time, service.time + 50)]
    second.write_text("".join(json.dumps(row) + "\n" for row in rows))
    service.reload(source=sources)
    service.write(50)
    service.until(lambda _: service.points("points") == 350)
    service.reload(monitors=[POINTS, OTHER])
    service.learn()
    assert (service.heard(), service.points("other")) == ([], 350)
    service.stop()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"monitors": [POINTS | {"value": "vaule"}]}, "did you mean 'value'"),
        ({"time": "tmie"}, "did you mean 'time'"),
        ({"where": "value >"}, "SQL"),
        ({"sinks": [{"type": "webhook", "url": "${NOT_SET}"}]}, "NOT_SET"),
        ({"state": "elsewhere"}, "state: this changes only with a restart"),
        ({"metrics": 1234}, "metrics: this changes only with a restart"),
        ({"history": "nowhere.csv", "monitors": [OTHER]}, "history: .*nowhere.csv"),
    ],
)
def test_a_config_that_would_blind_the_service_is_refused(service, changes, words):
    with pytest.raises(InputError, match=words):
        service.reload(**changes)


def test_a_reload_copies_no_detector_and_a_restart_finds_them_whole(service):
    def blocks():
        return service.checkpointer.pipeline.engine._monitors["points"].judge._blocks

    service.checkpointer.begin_checkpoint()
    before = blocks()
    service.reload(monitors=[POINTS | {"alert": {"min_deviation": 3}}, OTHER])
    service.learn()
    assert blocks() is before
    learnt = {name: own.tobytes() for name, own in before.save(False).items()}
    service.stop(crash=True), service.start()
    assert {name: own.tobytes() for name, own in blocks().save(False).items()} == learnt


def test_messages_that_show_a_typo_only_after_the_reload_stop_nothing(service, tmp_path):
    (second := tmp_path / "second.csv").touch()
    service.reload(source=[service.content["source"], {"type": "file", "path": str(second), "time": "tmie"}])
    second.write_text("time,host,value\n" + f"{service.time},c,1\n" * 30)
    service.until(lambda pipeline: sum(pipeline.engine.skipped.counts.values()) == 30)
