import json
import time

import numpy as np
import pytest

from tests.live.harness import POINTS, Running
from tests.report.conftest import browser  # noqa: F401
from tests.services import Receiver, until, web

HOSTILE = "<img src=x onerror=alert(1)>\"'</script>%{y} $x$ \\ Straße"
HOSTS = [*(f"web-{number}" for number in range(12)), HOSTILE]
DAY = 86400


class Service(Running):
    """On a file of points, which the test goes on writing."""

    def __init__(self, folder, quiet=False, **content):
        self.folder = folder
        (folder / "rows.jsonl").touch()
        usual = {"source": {"type": "file", "path": "rows.jsonl"}, "time": "time", "monitors": [POINTS]}
        super().__init__(
            folder, usual | {"sinks": [{"type": "file", "path": "alerts.jsonl"}]} | content, quiet
        )

    @property
    def url(self):
        return f"http://{self.said('healthz are at (.*)')[1]}"

    @property
    def token(self):
        return (self.folder / "state/console.token").read_text().strip()

    def call(self, method, path, headers=None, **more):
        url = f"{self.url}/api/{path}"
        headers = {"authorization": f"Bearer {self.token}"} | (headers or {})
        return web.request(method, url, headers=headers, **more)

    def api(self, path, **query):
        reply = self.call("GET", path, params=query)
        assert reply.is_success, reply.text
        return reply.json()

    def send(self, host, *values):
        write(self.folder, [{"time": round(time.time(), 3), "host": host, "value": own} for own in values])

    def incident(self, host):
        """Its open one, after a spike."""
        self.send(host, 900)
        found = until(
            lambda: [own for own in self.api("incidents", status="open") if own["labels"] == {"host": host}]
        )
        return found[0]

    def series(self, words):
        return until(lambda: self.api("series", search=words)["series"])[0]["id"]


def write(folder, rows):
    with (folder / "rows.jsonl").open("a") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows))


def history(hosts, days=8, step=1200):
    """Until a minute ago. A week ago, all was 3 higher."""
    now, random = int(time.time()) - 60, np.random.default_rng(0)
    return [
        {"time": at, "host": host, "value": round(100 + 3 * (at < now - 6 * DAY) + random.uniform(-2, 2), 2)}
        for at in range(now - int(days * DAY), now + 1, step)
        for host in hosts
    ]


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """Each test that changes anything has a host of its own."""
    folder = tmp_path_factory.mktemp("console")
    write(folder, history(HOSTS))
    rare = {"name": "daily", "every": "1d", "agg": "count", "detector": POINTS["detector"]}
    with Receiver() as pager, Receiver(lambda _: 410) as gone:
        sinks = [
            {"type": "webhook", "name": "pager", "url": pager.url},
            {"type": "webhook", "name": "gone", "url": f"{gone.url}/secret-path"},
        ]
        with Service(folder, monitors=[POINTS | {"publish": 20}, rare], sinks=sinks) as running:
            running.pager = pager
            running.said("caught up")
            yield running
