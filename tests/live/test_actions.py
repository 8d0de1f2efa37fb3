"""On-call's actions, on a simulated clock."""

import json
import random

import pytest

from stream_anomaly.console.api import Call, NotFound
from stream_anomaly.errors import InputError
from stream_anomaly.runners.live import action_api
from stream_anomaly.state import history
from tests.live.harness import NOON, POINTS, QUICK, Simulation, point

TOLD = {"type": "stdout", "acknowledgements": True}


class OnCall(Simulation):
    """Calls the API's routes, with the loop's work done at once."""

    def call(self, work):
        return work()

    def time_ns(self):
        return int(self.now * 10**9)

    def monotonic(self):
        return self.now

    def ask(self, method, route, name="", query=(), **body):
        api = action_api.ActionApi(self.checkpointer, self.folder.outbox, self)
        (answer,) = [own.answer for own in api.routes() if (own.method, own.path) == (method, route)]
        path = {"incident" if "{incident}" in route else "id": name}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(action_api, "time", self)
            found = answer(Call(path, dict(query), json.dumps(body).encode()))
        self._collect()
        return found

    def mark(self, kind, incident, **body):
        return self.ask("POST", f"/incidents/{{incident}}/{kind}", incident, **body)

    def silence(self, duration="1h", **body):
        return self.ask("POST", "/silences", duration=duration, **body)

    def undo(self, action):
        return self.ask("DELETE", "/actions/{id}", action["id"])

    def in_force(self):
        return [own["kind"] for own in self.ask("GET", "/actions")]

    def send(self, seconds=1, **values):
        for _ in range(seconds):
            self.tick([point(self.now, host, values.get(host)) for host in "ab"])

    def heard(self):
        """Since the last call."""
        words = {None: "", True: " acknowledged", False: " again"}
        alerts, self.alerts = self.alerts, []
        self.last = alerts[-1].incident if alerts else None
        return [f"{'/'.join(own.labels.values())} {own.status}{words[own.acknowledged]}" for own in alerts]

    def spike(self, seconds=1, **values):
        self.send(seconds, **values)
        self.send(15)
        return self.heard()


@pytest.fixture
def service(tmp_path):
    service = OnCall(tmp_path, POINTS, sinks=[TOLD])
    service.send(60)
    yield service
    service.folder.close()


def test_an_acknowledgement_lasts_until_the_incident_is_over(service):
    service.send(a=900)
    assert service.heard() == ["a firing"]
    action = service.mark("ack", incident := service.last, by="ann", comment="on it")
    assert service.alerts[0].message.startswith("acknowledged by ann (on it): ")
    assert (action["monitor"], action["labels"]) == ("points", {"host": "a"})
    assert service.mark("ack", incident) == action
    service.restart(crash=True)
    assert (service.heard(), service.in_force()) == (["a firing acknowledged"], ["ack"])
    assert (service.spike(a=900), service.in_force()) == (["a resolved"], [])
    assert service.ask("GET", "/actions", query={"all": "true"})[0]["ended"]
    with pytest.raises(InputError, match="is over"):
        service.mark("ack", incident)


@pytest.mark.parametrize("ending", ["undone", "critical"])
def test_an_acknowledged_incident_pages_again(service, ending):
    service.send(a=118)
    assert [alert.severity for alert in service.alerts] == ["warning"]
    action = service.mark("ack", service.alerts[0].incident)
    service.undo(action) if ending == "undone" else service.send(a=900)
    assert service.alerts[-1].severity == ("warning" if ending == "undone" else "critical")
    assert (service.heard(), service.in_force()) == (
        ["a firing", "a firing acknowledged", "a firing again"],
        [],
    )


def test_a_sink_that_did_not_ask_gets_one_firing_and_one_resolved_alert(tmp_path):
    service = OnCall(tmp_path, POINTS)
    service.send(60)
    service.send(a=900)
    service.undo(service.mark("ack", service.alerts[0].incident))
    service.undo(service.silence(monitor="points"))
    assert service.spike(a=900) == ["a firing", "a resolved"]


def test_a_silence_covers_its_labels_and_the_history_keeps_what_it_withheld(service):
    action = service.silence(labels={"host": "a"})
    service.send(a=900, b=900)
    (withheld,) = [alert.incident for alert in service.pipeline.firing() if alert.labels["host"] == "a"]
    assert service.ask("GET", "/actions", query={"incident": withheld}) == [action]
    assert service.spike() == ["b firing", "b resolved"]
    found = history.find(service.folder.outbox, withheld)
    assert ([own.withheld_by for own in found.alerts], found.open) == ([action["id"], None], False)


@pytest.mark.parametrize("restart", [None, "crash", "stop"])
@pytest.mark.parametrize("ending", ["undone", "run out"])
def test_an_incident_that_outlasts_its_silence_pages(service, ending, restart):
    action = service.silence("6s", monitor="points")
    service.send(3, a=900)
    if restart:
        service.restart(crash=restart == "crash")
    assert service.heard() == []
    service.undo(action) if ending == "undone" else service.send(4, a=900)
    assert (service.heard(), service.in_force()) == (["a firing"], [])
    assert service.spike() == ["a resolved"]


def test_a_silence_quiets_an_incident_that_has_paged_and_hides_its_escalation(service):
    service.send(a=118)
    action = service.silence(monitor="points")
    service.send(a=900)
    assert service.heard() == ["a firing", "a firing acknowledged"]
    service.undo(action)
    assert [(own.severity, own.acknowledged) for own in service.alerts] == [("critical", False)]


def test_a_planned_silence_begins_on_time(service):
    service.silence("1m", monitor="points", start="2026-03-02T12:01:30Z")
    assert service.spike(a=900) == ["a firing", "a resolved"]
    service.send(20)
    assert service.spike(a=900) == []


def test_what_happened_in_a_silence_stays_silent_when_it_is_read_after_a_stop(service):
    service.silence("1m", monitor="points")
    service.restart()
    start, spikes = service.now, (20, 100)
    rows = [point(start + second, value=900 if second in spikes else None) for second in range(120)]
    service.tick(rows[:10], seconds=120, behind=[0])
    service.tick(rows[10:])
    assert service.alerts[0].time == "2026-03-02T12:02:40Z"
    assert service.heard() == ["a firing", "a resolved"]


@pytest.mark.parametrize("over", [False, True])
def test_the_like_of_an_expected_incident_pages_no_more(service, over):
    service.send(2, a=300)
    service.send(15 * over)
    action = service.mark("expected", service.alerts[0].incident)
    service.spike()
    service.restart(crash=over)
    assert service.spike(2, a=330) == service.spike(a=200) == []
    for unlike in ({"b": 300}, {"a": 900}, {"a": 20}, {"a": 0}):
        assert service.spike(**unlike) == [
            f"{host} {status}" for host in unlike for status in ("firing", "resolved")
        ]
    service.send(a=300)
    assert service.heard() == []
    service.undo(action)
    assert service.heard() == ["a firing"]


@pytest.mark.parametrize("values", [[300, 320, 2000], [300] * 12])
def test_an_incident_that_began_as_expected_pages_once_it_is_larger_or_longer(service, values):
    service.spike(a=300)
    service.mark("expected", service.last)
    for value in values[:2]:
        service.send(a=value)
    assert service.heard() == []
    for value in values[2:]:
        service.send(a=value)
    assert [alert.value for alert in service.alerts] == [values[-1]]


def test_an_outage_pages_even_where_a_deep_fall_or_an_outage_was_expected(service):
    for value in (5, 0):
        assert service.spike(a=value) == ["a firing", "a resolved"]
        service.mark("expected", service.last)
    assert (service.spike(a=6), service.spike(a=0)) == ([], ["a firing", "a resolved"])


def test_single_rows_can_be_expected(tmp_path):
    service = OnCall(tmp_path, POINTS | {"alert": {"each": True, "no_data": False}})
    service.send(60)
    assert service.spike(a=300) == ["a firing"]
    service.mark("expected", service.last)
    assert (service.spike(a=310), service.spike(a=900)) == ([], ["a firing"])


def test_an_expectation_ends_with_its_monitor_but_not_with_a_threshold(service):
    service.spike(a=300)
    service.mark("expected", service.last)
    service.restart(monitors=[POINTS | {"alert": {"no_data": False, "resolve_after": 3}}])
    assert (service.spike(a=300), service.in_force()) == ([], ["expected"])
    service.restart(monitors=[POINTS | {"where": "value > 0"}])
    assert service.in_force() == []


def test_actions_on_a_monitor_with_dimensions_are_by_slice(tmp_path):
    views = {"name": "views", "every": "10s", "value": "n", "agg": "sum", "dimensions": "country"}
    service, chance = OnCall(tmp_path, views | {"detector": QUICK}, grace="1s"), random.Random(0)

    def flow(buckets, **factors):
        for _ in range(buckets):
            counts = {name: round(chance.gauss(1000, 30) * factors.get(name, 1)) for name in "uvwxyz"}
            rows = [{"time": service.now + 10, "country": name, "n": n} for name, n in counts.items()]
            service.tick(rows, seconds=5), service.tick(seconds=5)

    def paged(**factors):
        flow(3, **factors), flow(40)
        firing = [alert for alert in service.alerts if alert.status == "firing"]
        service.heard()
        return [alert.causes[0]["labels"]["country"] for alert in firing]

    flow(150)
    assert paged(x=2) == ["x"]
    service.mark("expected", service.last)
    assert (paged(x=2), paged(y=2), paged(x=6), paged(x=0)) == ([], ["y"], ["x"], ["x"])
    service.silence(labels={"country": "z"})
    assert (paged(z=0.3), paged(w=0.3)) == ([], ["w"])


@pytest.mark.parametrize("seed", range(3))
def test_crashes_change_nothing_that_the_sinks_hear(tmp_path, seed, monkeypatch):
    def play(service, crashes):
        chance, names = random.Random(seed), iter(range(1000))
        monkeypatch.setattr(action_api.secrets, "token_hex", lambda _: str(next(names)))
        service.send(60)
        for _ in range(300):
            service.send(**{host: chance.choice([118, 300, 900]) for host in "ab" if chance.random() < 0.1})
            firing, actions, draw = service.pipeline.firing(), service.ask("GET", "/actions"), chance.random()
            if draw < 0.1 and firing:
                service.mark(chance.choice(["ack", "expected"]), chance.choice(firing).incident)
            elif draw < 0.13:
                service.silence("9s", labels={"host": chance.choice("ab")})
            elif draw < 0.35 and actions:
                service.undo(chance.choice(actions))
            if crashes and crashes.random() < 0.1:
                service.checkpointer.commit([])  # as the source would give the rest again
                service.restart(crash=crashes.random() < 0.7)
        return service.alerts

    calm = play(OnCall(tmp_path / "calm", POINTS, sinks=[TOLD]), None)
    assert {alert.acknowledged for alert in calm} == {None, True, False}
    assert play(OnCall(tmp_path / "crashing", POINTS, sinks=[TOLD]), random.Random(seed)) == calm


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"duration": "1h"}, "name a `monitor`"),
        ({"monitor": "point", "duration": "1h"}, "did you mean 'points'"),
        ({"labels": {"hots": "a"}, "duration": "1h"}, "did you mean 'host'"),
        ({"monitor": "points"}, "either a `duration`"),
        ({"monitor": "points", "duration": 60}, "no duration"),
        ({"monitor": "points", "duration": "0s"}, "greater than 0"),
        ({"monitor": "points", "duratoin": "1h"}, "did you mean 'duration'"),
        ({"monitor": "points", "end": "2020-01-01T00:00"}, "in the future"),
        ({"monitor": "points", "end": "9999-01-01T00:00"}, "within 10 years"),
        ({"monitor": "points", "end": "tonight"}, "write a date"),
    ],
)
def test_a_silence_that_would_do_nothing_is_refused(tmp_path, body, words):
    service = OnCall(tmp_path, POINTS, now=NOON)
    with pytest.raises(InputError, match=words):
        service.ask("POST", "/silences", **body)
    assert service.in_force() == []
    with pytest.raises(NotFound):
        service.mark("ack", "nothing")


@pytest.mark.parametrize("length", [{"for": "1h"}, {"until": "2026-03-02T13:01:00Z"}])
def test_a_silence_takes_the_words_of_the_page(service, length):
    assert service.ask("POST", "/silences", monitor="points", **length)["end"] == "2026-03-02T13:01:00Z"
