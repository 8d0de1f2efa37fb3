"""Through the real Alertmanager to its receivers. Its timers are short, and the sink has to learn them."""

import json
import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from stream_anomaly_connectors.sinks.alertmanager import Alertmanager
from tests.alerting.conftest import hook
from tests.services import alert, free_address, until, web

PROGRAM = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="Alertmanager is not installed")


class Server:
    """Routes critical alerts to `pager`, and the others to `chat`."""

    def __init__(self, folder, receiver):
        self._folder, self._receiver, self._address = folder, receiver, free_address()
        self.url, self._process = f"http://{self._address}", None

    def start(self, **route):
        route = route or {"group_wait": "1s", "group_interval": "2s"}
        hooks = [{"url": self._receiver.url}]
        config = {
            "route": {
                "receiver": "chat",
                "routes": [{"receiver": "pager", "matchers": ["severity=critical"]}],
            }
            | route,
            "receivers": [{"name": name, "webhook_configs": hooks} for name in ("chat", "pager")],
        }
        (path := self._folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        flags = (
            f"--config.file={path}",
            f"--storage.path={self._folder}",
            f"--web.listen-address={self._address}",
        )
        self._process = subprocess.Popen([PROGRAM, *flags, "--cluster.listen-address="])
        until(self._is_ready)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def told(self, name, incident=None):
        """The changes of status that a receiver was notified of."""
        statuses = [
            one["status"]
            for body in self._receiver.accepted
            for one in body["alerts"]
            if body["receiver"] == name and incident in (None, one["labels"]["incident"])
        ]
        return list(dict.fromkeys(statuses))

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return web.get(f"{self.url}/-/ready").is_success


@pytest.fixture
def server(tmp_path_factory, receiver):
    server = Server(tmp_path_factory.mktemp("alertmanager"), receiver)
    yield server
    server.stop()


BOTH = ["firing", "resolved"]


@pytest.mark.parametrize(
    ("route", "timer"),
    [
        ({"group_by": ["alertname"]}, 300),
        ({"group_wait": "1m30s", "group_interval": "10s"}, 90),
        ({"routes": [{"routes": [{"group_interval": "10m"}]}]}, 600),
        ({"routes": [{"group_interval": "1d"}]}, 900),
    ],
)
def test_the_hold_is_a_little_longer_than_the_longest_timer(server, route, timer):
    server.start(**route)
    assert timer < Alertmanager.parse({"name": "test", "url": server.url}).hold() < 1.1 * timer


@pytest.mark.parametrize("started", ["2020-01-01T00:00:00.123456789Z", "2099-01-01T00:00:00Z"])
def test_an_incident_that_ended_while_alertmanager_was_down_is_notified(start, server, receiver, started):
    service, details = start(hook(server, "alertmanager")), {"labels": {"page.url": 'a "b"\n', "empty": ""}}
    service.post(alert(started=started, **details), alert(status="resolved", message="over", **details))
    service.until(lambda: service.delivery.workers[0].failures > 6)
    server.start()
    until(lambda: server.told("pager") == BOTH)
    (first,) = receiver.accepted[0]["alerts"]
    assert first["labels"]["page_url"] == 'a "b"\n'
    assert (first["annotations"]["summary"], first["annotations"]["resolution"]) == (alert().message, "over")


def test_a_short_incident_in_a_group_that_has_just_notified_is_notified_despite_a_restart(start, server):
    server.start()
    service = start(hook(server, "alertmanager"))
    service.post(alert("long"))
    until(lambda: server.told("pager"))
    service.post(alert("short"))
    service.drain()
    service.checkpoint()
    start(hook(server, "alertmanager")).post(alert("short", "resolved"))
    until(lambda: server.told("pager", "short") == BOTH)
    assert server.told("pager", "long") == ["firing"]


def test_an_escalation_pages_and_both_routes_see_the_end(start, server):
    server.start()
    service = start(hook(server, "alertmanager"))
    service.post(alert(severity="warning"))
    until(lambda: server.told("chat"))
    service.post(alert(id="a-critical", metric="other"))
    until(lambda: server.told("pager"))
    assert server.told("chat") == ["firing"]
    service.post(alert(status="resolved", metric="third"))
    until(lambda: server.told("chat") == server.told("pager") == BOTH)


def test_a_resolution_outlives_a_restart_of_alertmanager(start, server, monkeypatch):
    monkeypatch.setattr(Alertmanager, "repeat_every", 0.5)
    server.start(group_wait="0s", group_interval="1h")
    monkeypatch.setattr(Alertmanager, "hold", lambda _: 0)
    service = start(hook(server, "alertmanager"))
    service.post(alert())
    until(lambda: server.told("pager"))
    service.post(alert(status="resolved"))
    service.drain()
    server.stop()
    assert server.told("pager") == ["firing"]
    server.start()
    until(lambda: server.told("pager") == BOTH)


def test_check_and_replay_notify_though_they_exit_at_once(server, cli, tmp_path):
    server.start()
    values = [100 + second * 7 % 5 for second in range(100)] + [900] + [102] * 10
    rows = (
        json.dumps({"time": 1_700_000_000 + second, "value": value}) for second, value in enumerate(values)
    )
    (history := tmp_path / "rows.jsonl").write_text("\n".join(rows) + "\n")
    content = {
        "source": {"type": "file", "path": str(history)},
        "state": str(tmp_path / "state"),
        "monitors": [{"value": "value", "detector": {"type": "robust-z", "window": 50}}],
        "sinks": [hook(server, "alertmanager")],
    }
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
    assert (
        cli("check", config, "--send-test").status == cli("replay", "--config", config, "--send").status == 0
    )
    until(lambda: server.told("chat") == server.told("pager") == BOTH)


def test_an_alert_that_alertmanager_lost_before_notifying_is_held_again(start, server, monkeypatch):
    server.start(group_wait="1h")
    with monkeypatch.context() as patch:
        patch.setattr(Alertmanager, "hold", lambda _: 2)
        service = start(hook(server, "alertmanager"))
        service.post(alert(started="2099-01-01T00:00:00Z"))
        service.drain()
        server.stop()
        service.post(alert(status="resolved"))
        service.until(lambda: service.delivery.workers[0].failures)
        time.sleep(2)  # the first hold runs out
    server.start()
    until(lambda: server.told("pager") == BOTH, 30)
