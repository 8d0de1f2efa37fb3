"""Servers for the tests, all on loopback. `.ci/services` starts the real ones and sets their variables."""

import json
import os
import random
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest
import yaml
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from stream_anomaly.alert import Alert

REAL_KAFKA = os.environ.get("TEST_KAFKA")
needs_real_kafka = pytest.mark.skipif(not REAL_KAFKA, reason="TEST_KAFKA names no real broker")
needs_own_kafka = pytest.mark.skipif(
    "TEST_KAFKA_HOME" not in os.environ, reason="needs the broker of .ci/kafka"
)
needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])
# One for all, since making a client takes far longer than a request. Each request has its own connection.
web = httpx.Client(
    trust_env=False, verify=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)
)


def until(condition, seconds=60):
    """Waits for the condition's first true outcome, and returns it."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return outcome


def free_address():
    """Below the ports that the system hands out, so that a parallel test doesn't get it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"


def certificate(folder):
    """For 127.0.0.1, and its own authority. Returns its file, its key's, and a server's context."""
    ca, key = folder / "ca.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", ca, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ca, key)
    return ca, key, context


def alert(incident="a", status="firing", **changes):
    figures = {"value": 12.0, "expected": 840.0, "lower": 690.0, "upper": 1010.0, "score": 14.2}
    usual = {
        "id": f"{incident}-{status}",
        "kind": "anomaly",
        "severity": "critical",
        "time": "2026-03-02T14:05:00Z",
        "started": "2026-03-02T14:04:00Z",
        "monitor": "main",
        "labels": {"section": incident},
        "metric": "count",
        "detector": "auto",
        "direction": "down",
        "message": f"views for section={incident} fell to 12",
        "reason": "recovered" if status == "resolved" else None,
    }
    return Alert(incident=incident, status=status, **usual | figures | changes)


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int
    time: float


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port from the moment it is made."""

    def __init__(self, handler, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """Clients do hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Receiver(LoopbackServer):
    """Keeps what is posted. `answer` takes the decoded body and gives a status, with or without headers."""

    def __init__(self, answer=lambda _: 200, tls=None):
        self.answer, self.requests = answer, []
        super().__init__(_Handler, tls)

    @property
    def accepted(self):
        return [json.loads(request.body) for request in self.requests if request.status < 300]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answer(json.loads(body) if "json" in self.headers["content-type"] else body)
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.server.requests.append(Request(self.path, dict(self.headers), body, status, time.time()))
        self.send_response(status)
        for name, value in {"content-length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class MockCluster:
    """librdkafka's own, which lives as long as its producer. A partition keeps its last 5 MiB."""

    def __init__(self):
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"


shared_mock = cache(MockCluster)


class Topic:
    """A new topic of four partitions, on the real broker if there is one."""

    def __init__(self, mock=None, name=None, config=None, broker=None, **producing):
        self.name, self._real = name or f"test-{uuid.uuid4().hex[:12]}", REAL_KAFKA and not mock
        own = mock or broker
        self.brokers = own.address if own else REAL_KAFKA or shared_mock().address
        common = {"bootstrap.servers": self.brokers, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self._failures = []
        reports = {
            "on_delivery": lambda error, _: self._failures.append(error),
            "delivery.report.only.error": True,
        }
        self.producer = Producer(common | reports | {"enable.idempotence": bool(self._real)} | producing)
        if self._real:
            self.admin = AdminClient(common)
            self.admin.create_topics([NewTopic(self.name, 4, 1, config=config or {})])[self.name].result(60)
            until(self._has_leaders)
        until(lambda: self.producer.list_topics(self.name, 10).topics[self.name].partitions)

    def settings(self, client="kafka-python"):
        # kafka-python can't read the mock's list of versions.
        options = {"api_version": [2, 3]} if client == "kafka-python" and not self._real else {}
        return {"brokers": self.brokers, "topic": self.name, "client": client, "options": options}

    def _has_leaders(self):
        """Until then an idempotent producer can lose its first batch."""
        asked = {TopicPartition(self.name, number): OffsetSpec.latest() for number in range(4)}
        return not any(answer.exception(60) for answer in self.admin.list_offsets(asked).values())

    def delete(self):
        self.admin.delete_topics([self.name])[self.name].result(60)

    def send(self, messages, partition=None, **details):
        """Spreads the messages over the partitions in turn, unless one is named."""
        for number, message in enumerate(messages):
            body = json.dumps(message).encode() if isinstance(message, dict) else message
            to = number % 4 if partition is None else partition
            self.producer.produce(self.name, body, partition=to, **details)
        assert (self.producer.flush(60), self._failures) == (0, [])


class Broker:
    """A real one for a single test, which may stop it while other tests use the shared one."""

    def __init__(self, folder):
        self._folder = folder

    def start(self):
        self.address = re.search(r"TEST_KAFKA=(\S+)", self._control("start"))[1]
        return self

    def stop(self):
        self._control("stop")

    def _control(self, verb):
        return subprocess.check_output(
            [Path(__file__).parents[1] / ".ci/kafka", verb, self._folder], text=True
        )

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Prometheus:
    """The real server, with its data in `folder`. As a context manager, it runs.

    It scrapes the addresses in `scrape` each second. `web` has its TLS and passwords, `config` the rest.
    """

    def __init__(self, folder, *flags, scrape=(), web=None, **config):
        self._folder, self._flags, self._process = Path(folder), flags, None
        self.address = free_address()
        self.url = f"{'https' if 'tls_server_config' in (web or {}) else 'http'}://{self.address}"
        jobs = [{"job_name": "test", "scrape_interval": "1s", "static_configs": [{"targets": list(scrape)}]}]
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": jobs} | config))
        (self._folder / "web.yml").write_text(yaml.safe_dump(web or {}))

    def backfill(self, samples):
        """Stores the past, before the start. A sample is a series, as `up{job="a"}`, seconds and a value."""
        lines = "".join(f"{series} {value} {seconds}\n" for series, seconds, value in samples)
        (path := self._folder / "history.txt").write_text(f"{lines}# EOF\n")
        make = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q", "--max-block-duration=1000h"]
        subprocess.run([*make, path, self._folder / "data"], check=True)
        return self

    def query(self, promql):
        return web.get(f"{self.url}/api/v1/query", params={"query": promql}).json()["data"]

    def start(self):
        flags = (
            f"--config.file={self._folder}/prometheus.yml",
            f"--web.config.file={self._folder}/web.yml",
            f"--web.listen-address={self.address}",
            f"--storage.tsdb.path={self._folder}/data",
            "--storage.tsdb.retention.time=10y",
            "--scrape.discovery-reload-interval=100ms",  # or the first scrape is 5 s away
            "--log.level=error",
        )
        self._process = subprocess.Popen(["prometheus", *flags, *self._flags])
        until(self._is_ready)
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "Prometheus did not start"
        with suppress(httpx.TransportError):
            return web.get(f"{self.url}/-/ready").status_code != 503

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
