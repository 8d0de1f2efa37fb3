import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from stream_anomaly.console import access
from stream_anomaly.http_server import CpuBudget
from tests.console.conftest import Service, history, write
from tests.services import until, web

READS = [
    "overview",
    "incidents",
    "incidents/x",
    "series",
    "series/x",
    "series/x/chart",
    "actions",
    "silences",
]
CHANGES = [
    "POST session",
    "POST silences",
    "POST incidents/x/ack",
    "POST incidents/x/expected",
    "DELETE actions/x",
]


@pytest.mark.parametrize("route", [*(f"GET {path}" for path in READS), *CHANGES])
def test_all_data_and_actions_need_the_token(service, route):
    method, path = route.split()
    token = service.token
    for given in ("Bearer", f"Bearer {token[:-1]}", f"Basic {token}", "Bearer 99999999999.0", b"Bearer \xff"):
        assert service.call(method, path, {"authorization": given}).status_code == 401
    url, cookie = f"{service.url}/api/{path}?token={token}", {"cookie": f"token={token}"}
    assert web.request(method, url, headers=cookie).status_code == 401
    assert service.call(method, path).status_code in (200, 400, 404)


def test_only_the_metrics_the_health_and_an_empty_page_are_open(service):
    assert service.get("/healthz").text == "ok\n" and service.metric("rows_total")
    page = service.get("/")
    assert "web-" not in page.text and "default-src 'none'" in page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    for path in ("/state/console.token", "/assets/..%2fstate%2fconsole.token", "/config.yaml"):
        assert service.get(path).status_code == 404


def test_the_token_is_private_and_in_no_alert_log_or_metric(service):
    incident = service.incident("web-0")
    sent = until(lambda: [own for own in service.pager.accepted if own["incident"] == incident["incident"]])
    assert sent[0]["url"] == incident["url"] == f"{service.url}/#incident={incident['incident']}"
    assert stat.S_IMODE((service.folder / "state/console.token").stat().st_mode) == 0o600
    assert len(service.token) >= 43
    assert service.token not in f"{service.log}{service.pager.requests}{service.get('/metrics').text}"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
    ],
)
def test_other_origins_are_refused_even_with_the_token(service, headers):
    silence = {"monitor": "daily", "duration": "1h"}
    for reply in (
        service.call("GET", "incidents", headers),
        service.call("POST", "silences", headers, json=silence),
    ):
        assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers
    assert not [own for own in service.api("silences") if own["monitor"] == "daily"]


def test_a_links_code_only_signs_in_and_only_for_a_while(service, cli, monkeypatch):
    monkeypatch.chdir(service.folder)
    link = cli("console", "config.yaml").out.strip()
    assert link.startswith(f"{service.url}/#code=") and service.token not in link
    code = {"authorization": f"Bearer {link.partition('=')[2]}"}
    session = {"authorization": f"Bearer {service.call('POST', 'session', code).json()['session']}"}
    assert [service.call("GET", "overview", own).status_code for own in (code, session)] == [401, 200]
    assert service.call("POST", "session", session).status_code == 401  # or it would never end
    monkeypatch.setitem(access.LIFETIMES, "link", -1)
    expired = {"authorization": f"Bearer {access.credential(service.token, 'link')}"}
    assert service.call("POST", "session", expired).status_code == 401


def test_a_configs_token_and_url_take_the_place_of_the_made_ones(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("CONSOLE_TOKEN", "of the config")
    monkeypatch.chdir(tmp_path)
    write(tmp_path, history(["a"], days=1))
    console = {"token": "${CONSOLE_TOKEN}", "url": "https://anomaly.example.com/ops/", "disk": 0}
    with Service(tmp_path, console=console) as service:
        monkeypatch.setattr(Service, "token", "of the config")
        assert service.incident("a")["url"].startswith("https://anomaly.example.com/ops/#incident=")
        proxied = {"host": "anomaly.example.com", "origin": "https://anomaly.example.com"}
        assert service.call("GET", "overview", proxied).is_success
        assert "console.disk is 0" in service.call("GET", "series").json()["error"]
        assert cli("console", "config.yaml").out.startswith("https://anomaly.example.com/ops/#code=")
    assert not {"console.token", "scores"} & {path.name for path in (tmp_path / "state").iterdir()}
    assert not any(b"of the config" in path.read_bytes() for path in (tmp_path / "state").glob("*.*"))
    assert "no service is running" in cli("console", "config.yaml").err


def test_too_large_a_request_is_refused(service):
    assert service.call("POST", "silences", content=b" " * 70_000).status_code == 413


def test_slow_and_greedy_clients_hold_up_no_alert_and_shut_nobody_out(tmp_path):
    write(tmp_path, history(["a"], days=1))
    with Service(tmp_path) as service, ExitStack() as stack:
        service.said("caught up")
        own, address = service.series(""), urlsplit(service.url)
        asking = f"GET /api/series/{own}/chart HTTP/1.1\r\nHost: localhost\r\n"
        asking += f"Authorization: Bearer {service.token}\r\n"
        for number in range(300):  # half never finish their request, and half never read the answer
            client = stack.enter_context(socket.create_connection((address.hostname, address.port), 60))
            with suppress(ConnectionError):
                client.sendall((asking + "\r\n" * (number % 2)).encode())
        service.send("a", 900)
        until(
            lambda: (tmp_path / "alerts.jsonl").exists() and "900" in (tmp_path / "alerts.jsonl").read_text()
        )
        assert service.get("/healthz").is_success
        assert service.metric("process_open_fds") < 200
        assert service.stop() == 0


def test_clients_get_a_tenth_of_a_core():
    def work():
        start = time.thread_time()
        while time.thread_time() < start + 0.05:
            pass

    (budget := CpuBudget()).spend(0.9)
    assert not budget.pause
    budget.spend(100)
    before = budget.pause + time.monotonic()
    with ThreadPoolExecutor() as pool:
        pool.submit(budget.charging, work).result()
    assert 900 < budget.pause < 1001 and budget.pause + time.monotonic() > before + 0.4
