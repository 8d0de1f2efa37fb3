"""Actions and reloads, with the service in a process of its own and the command line beside it."""

import json
import time

import pytest

from tests.live.harness import POINTS, Running, point
from tests.services import Receiver, free_address, until, web

OTHER = POINTS | {"name": "other", "value": "load"}


class Stream:
    """A file whose times start ten minutes ago."""

    def __init__(self, path):
        self.path, self.time = path, int(time.time()) - 600

    def write(self, seconds, load=None, **values):
        self.time += seconds
        with self.path.open("a") as file:
            for at in range(self.time - seconds, self.time):
                for host in "abc":
                    row = point(at, host, values.get(host)) | {
                        "load": (host == "a" and load) or 50 + at * 3 % 7
                    }
                    file.write(json.dumps(row) + "\n")


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stream = Stream(tmp_path / "rows.jsonl")
    stream.write(100), stream.write(2, load=900), stream.write(98)
    return stream


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def content(receiver):
    sinks = [{"type": "webhook", "url": receiver.url, "acknowledgements": True}]
    source = {"type": "file", "path": "rows.jsonl"}
    return {"source": source, "grace": "5m", "monitors": [POINTS], "sinks": sinks, "metrics": 0}


def heard(receiver, count):
    until(lambda: len({body["id"] for body in receiver.accepted}) >= count)
    return [
        f"{body['labels']['host']} {'acknowledged' if body.get('acknowledged') else body['status']}"
        for body in {body["id"]: body for body in receiver.accepted}.values()  # a kill may repeat one
    ]


def test_actions_outlive_a_kill_and_can_be_listed_and_undone(tmp_path, stream, receiver, content, cli):
    def listed(command, *flags):
        return cli(command, "config.yaml", "--json", *flags).lines

    assert "No such file" in cli("incidents", "config.yaml").err
    with Running(tmp_path, content) as run:
        run.ready()
        assert cli("incidents", "config.yaml").out == "No incident is open.\n"
        stream.write(1, c=300), stream.write(10), stream.write(1, a=900)
        assert heard(receiver, 3) == ["c firing", "c resolved", "a firing"]
        expected, _, acknowledged = (body["incident"] for body in receiver.accepted)
        assert cli("expected", "config.yaml", expected).status == 0
        assert cli("ack", "config.yaml", acknowledged[:8], "--by", "ann", "-m", "on\x1b[2J it").status == 0
        assert cli("silence", "config.yaml", "--label", "host=b", "--for", "2h").status == 0
        run.process.kill()
    assert "no service is running" in cli("actions", "config.yaml").err

    with Running(tmp_path, content) as run:
        run.ready()
        actions = listed("actions")
        assert [own["kind"] for own in actions] == ["silence", "ack", "expected"]
        assert "on\\x1b[2J it" in cli("actions", "config.yaml").out
        stream.write(1, a=900, b=900, c=310)
        until(lambda: len(listed("incidents")) == 3)
        states = [line.split()[1] for line in cli("incidents", "config.yaml").out.splitlines()[2:]]
        assert sorted(states) == ["acknowledged", "expected", "silenced"]
        assert cli("undo", "config.yaml", actions[0]["id"]).status == 0
        assert heard(receiver, 5)[3:] == ["a acknowledged", "b firing"]
        run.process.kill()

    with Running(tmp_path, content) as run:
        run.ready()
        stream.write(10)
        assert sorted(heard(receiver, 7)[5:]) == ["a resolved", "b resolved"]
        assert [own["kind"] for own in listed("actions")] == ["expected"]
        assert (len(listed("actions", "--all")), len(listed("incidents", "--all"))) == (3, 4)
        for words, error in [
            (["undo", actions[0]["id"]], "no such action"),
            (["ack", acknowledged], "is over"),
            (["ack", "zz"], "no incident has"),
            (["silence", "--monitor", "pionts", "--for", "1h"], "did you mean 'points'"),
            (["silence", "--monitor", "points"], "--for"),
            (["silence", "--label", "host", "--for", "1h"], "NAME=TEXT"),
        ]:
            ran = cli(words[0], "config.yaml", *words[1:])
            assert (ran.status, error in ran.err) == (2, True), ran.err


def test_a_summary_can_be_acknowledged_until_it_is_over(tmp_path, stream, receiver, content, cli):
    content["sinks"][0]["summarize_after"] = 1
    with Running(tmp_path, content) as run:
        run.ready()
        stream.write(1, a=900, b=900, c=900)
        summary = until(lambda: receiver.accepted)[0]["incident"]
        assert "not a summary" in cli("expected", "config.yaml", summary).err
        assert cli("ack", "config.yaml", summary).status == 0
        until(lambda: len(receiver.accepted) == 2)
        assert len(cli("actions", "config.yaml", "--json").lines) == 1
        stream.write(10)
        until(lambda: len(receiver.accepted) == 3 and not cli("actions", "config.yaml", "--json").lines)
    told = [(body["incident"], body["status"], body.get("acknowledged")) for body in receiver.accepted]
    assert told == [(summary, "firing", None), (summary, "firing", True), (summary, "resolved", None)]


def test_sighup_brings_monitors_sinks_silences_and_a_token(tmp_path, stream, receiver, content, cli):
    with Running(tmp_path, content) as run, Receiver() as second:
        run.ready()
        stream.write(1, b=900)
        assert heard(receiver, 1) == ["b firing"]
        assert "line 1" in run.reload("monitors: [}")
        assert "did you mean 'load'" in run.reload(content | {"monitors": [OTHER | {"value": "loads"}]})
        assert run.metric("config_reload_successful") == 0
        assert "unknown key" in run.reload(content | {"monitor": []})
        assert len(cli("incidents", "config.yaml", "--json").lines) == 1

        content["monitors"] = [POINTS, OTHER]
        content["sinks"].append({"type": "webhook", "url": second.url})
        content["silences"] = [{"start": "2020-01-01", "end": "2100-01-01", "labels": {"host": "c"}}]
        content["console"] = {"token": "another"}
        assert run.reload(content) == "reloaded"
        assert heard(second, 1) == ["b firing"]
        run.said("monitor other has learnt its past from 603 rows: 3 series")
        stream.write(1, load=900, c=900), stream.write(10)
        told = ["a firing", "a resolved", "b firing", "b resolved"]
        assert sorted(heard(receiver, 4)) == sorted(heard(second, 4)) == told
        assert {body["monitor"] for body in receiver.accepted if body["labels"]["host"] == "a"} == {"other"}
        until(lambda: run.metric("delivered_total") == 8 and run.metric("series") == 6)
        assert (run.metric("config_reload_successful"), run.metric("learning_past")) == (1, 0)
        address = run.said("healthz are at (.*)")[1]
        token = {"authorization": "Bearer another"}
        assert web.get(f"http://{address}/api/silences", headers=token).json() == []
        run.process.kill()

    with Running(tmp_path, content) as run:
        run.said("monitor other goes on with 3 series")
        stream.write(1, load=900)
        until(lambda: len(receiver.accepted) >= 5)
        assert run.reload(content | {"monitors": [POINTS]}) == "reloaded"
        until(lambda: receiver.accepted[-1].get("reason") == "expired")
        assert run.stop() == 0


def test_a_pushed_source_moves_to_another_port_and_its_new_monitor_learns_from_files(
    tmp_path, stream, receiver, content
):
    def post(address, **values):
        stream.path = tmp_path / "posted.jsonl"
        stream.path.write_text("")
        stream.write(1, **values)
        reply = web.post(f"http://{address}/events", content=stream.path.read_bytes())
        assert reply.is_success, reply.text

    first, second = free_address(), free_address()
    content |= {"source": {"type": "http", "listen": first}, "history": ["rows.jsonl"]}
    with Running(tmp_path, content) as run:
        run.ready()
        post(first, b=900)
        assert heard(receiver, 1) == ["b firing"]
        taken = {"type": "http", "listen": receiver.url.removeprefix("http://")}
        assert "cannot listen" in run.reload(content | {"source": taken})
        post(first)
        changes = {"source": {"type": "http", "listen": second}, "monitors": [POINTS, OTHER]}
        assert run.reload(content | changes) == "reloaded"
        run.said("monitor other has learnt its past from 600 rows")
        post(second, load=900)
        assert heard(receiver, 2) == ["b firing", "a firing"]
