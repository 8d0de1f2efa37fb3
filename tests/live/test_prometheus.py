"""`run` on a real Prometheus that scrapes a target of ours each second."""

import time
from http.server import BaseHTTPRequestHandler

import pytest

from tests.formats.helpers import StandIn, Writer, record
from tests.live.harness import QUICK, Running
from tests.services import Prometheus, Receiver, Topic, needs_prometheus, until, web

pytestmark = needs_prometheus

PAST = 1800  # seconds


def usual(moment):
    return 100 + int(moment) * 7 % 5


class Exporter(BaseHTTPRequestHandler):
    def do_GET(self):
        now = time.time()
        lines = [f'load{{pod="{pod}"}} {usual(now) + extra}\n' for pod, extra in self.server.pods.items()]
        self.send_response(200)
        self.send_header("content-type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join([*lines, f"requests_total {100 * now}\n"]).encode())

    def log_message(self, *_):
        pass


def past(labels):
    """Long ago, one pod had a spike, and another had one as it ended."""
    now = int(time.time())
    for pod, end, spike in (("a", 0, 1500), ("b", 0, -1), ("ended", 1500, 1501)):
        for ago in range(PAST, end, -1):
            yield f'load{{pod="{pod}",{labels}}}', now - ago, 900 if ago == spike else usual(now - ago)


@pytest.fixture
def target():
    with Receiver() as target:
        target.RequestHandlerClass, target.pods = Exporter, {"a": 0, "b": 0}
        yield target


@pytest.fixture
def server(target, tmp_path):
    address = target.url.removeprefix("http://")
    with Prometheus(tmp_path / "server", scrape=[address]).backfill(
        past(f'job="test",instance="{address}"')
    ) as own:
        yield own


def test_history_a_crash_a_restart_of_the_server_and_a_stale_series(target, server, tmp_path):
    queries = {"load": "load", "requests": "rate(requests_total[10s]) and requests_total offset 11s"}
    monitors = [
        {"name": "load", "detector": QUICK, "alert": {"min_deviation": 50, "no_data": "8s"}},
        {
            "name": "requests",
            "detector": QUICK,
            "alert": {"below": 45, "min_deviation": 55, "no_data": False},
        },
    ]
    source = {"type": "prometheus", "url": server.url, "queries": queries, "step": "1s", "delay": "2s"}

    def told():
        alerts = {alert["id"]: alert for alert in receiver.accepted}.values()
        return [(own["labels"].get("pod", own["monitor"]), own["kind"], own["status"]) for own in alerts]

    def spike(pod):
        target.pods[pod] = 800
        until(lambda: server.query(f'count_over_time((load{{pod="{pod}"}} > 500)[20s:1s]) > 1')["result"])
        target.pods[pod] = 0

    def incident(pod):
        return [(pod, "anomaly", "firing"), (pod, "anomaly", "resolved")]

    with Receiver() as receiver:
        sink = {"type": "webhook", "url": receiver.url, "labels": {"job": "te*"}}
        content = {"source": source, "monitors": monitors, "sinks": [sink], "grace": "1s"}
        until(lambda: server.query("count_over_time(requests_total[1m]) > 10")["result"])
        with Running(tmp_path, content) as run:
            run.said("caught up .* load has 3 series")
            spike("a")
            until(lambda: len(told()) >= 2)
        assert told() == incident("a")

        spike("b")
        with Running(tmp_path, content) as run:
            until(lambda: len(told()) >= 4, 180)
            server.stop()
            run.said("cannot read Prometheus at")
            time.sleep(8)  # as long as `no_data`
            server.start()
            run.said("scrapes are missing")
            back = time.time()
            until(lambda: run.metric("watermark_seconds") > back + 3, 120)
            assert told() == incident("a") + incident("b")

            del target.pods["b"]
            until(lambda: len(told()) > 4)
            assert told()[4:] == [("b", "no_data", "firing")]
            assert not run.metric("skipped_rows_total")
    assert receiver.accepted[0]["labels"].keys() == {"instance", "job", "pod"}


def test_beside_topics_and_posted_rows_that_trail_the_clock_each_monitor_has_its_own(server, tmp_path):
    now, views, payments = int(time.time()), Topic(), Topic()
    with StandIn() as registry:
        write = Writer(registry.url).avro
        view, payment = write(record(at="long")), write(record(at="long", paid="int"))
        views.send(view({"at": at}) for at in range(now - 300, now))
        payments.send(
            payment({"at": at, "paid": 900 if at == now - 50 else at % 3}) for at in range(now - 300, now)
        )
        topics = {"topic": [views.name, payments.name], "format": "avro", "schema_registry": registry.url}
        content = {
            "source": [
                {"type": "kafka", **views.settings(), **topics},
                {"type": "http", "listen": 0},
                {"type": "prometheus", "url": server.url, "queries": {"load": "load"}, "step": "5s"},
            ],
            "monitors": [
                {"name": name, "value": name, "detector": QUICK, "alert": {"min_deviation": 500}, **more}
                for name, more in {"load": {}, "paid": {}, "posted": {"every": "1s", "agg": "sum"}}.items()
            ],
        }
        with (
            Receiver() as receiver,
            Running(tmp_path, content | {"sinks": [{"type": "webhook", "url": receiver.url}]}) as run,
        ):
            url = run.said(r"taking events at (\S+)")[1]
            run.said("caught up")
            rows = [{"time": now - 3600 + n, "posted": 900 if n == 200 else n % 3} for n in range(300)]
            web.post(url, json=rows).raise_for_status()
            until(lambda: len(receiver.accepted) >= 4, 180)
            assert not run.metric("skipped_rows_total")
    assert sorted((own["monitor"], own["status"]) for own in receiver.accepted[:4]) == [
        (name, status) for name in ("paid", "posted") for status in ("firing", "resolved")
    ]


def test_a_reload_brings_a_query_and_a_monitor_that_learns_from_the_servers_history(server, tmp_path):
    source = {"type": "prometheus", "url": server.url, "queries": {"up": "up"}, "step": "1s", "delay": "2s"}
    up, load = ({"name": name, "value": name, "detector": QUICK} for name in ("up", "load"))
    with Running(tmp_path, content := {"source": source, "monitors": [up], "metrics": 0}) as run:
        run.said("caught up")
        source["queries"]["load"], content["monitors"] = "load", [up, load | {"key": "pod"}]
        assert run.reload(content) == "reloaded"
        run.said("monitor load has learnt its past from .* rows: 3 series, 0 still learning")


def test_a_misspelt_query_that_is_mended_learns_from_the_servers_history(server, tmp_path):
    source = {"type": "prometheus", "url": server.url, "queries": {"load": "lod"}, "step": "1s"}
    with Running(tmp_path, content := {"source": source, "monitors": [{"detector": QUICK}]}) as run:
        run.said("(?s)the query load gives no series.*caught up")
        assert run.stop() == 0
    source["queries"]["load"] = "load"
    with Running(tmp_path, content) as run:
        run.said("monitor load has learnt its past from .* rows: 3 series, 0 still learning")


def test_a_query_that_is_added_beside_a_file_learns_its_past_and_pages_for_none_of_it(
    target, server, tmp_path
):
    (tmp_path / "rows.csv").write_text(f"when,amount\n{int(time.time())},1\n")
    source = {
        "type": "prometheus",
        "url": server.url,
        "queries": {"first": "load"},
        "step": "1s",
        "delay": "2s",
    }
    rules = {"detector": QUICK, "alert": {"min_deviation": 50}}
    monitors = [{"name": "first", **rules}, {"name": "file", "value": "amount", **rules}]
    with Receiver() as receiver:
        content = {
            "source": [source, {"type": "file", "path": "rows.csv"}],
            "time": "when",
            "monitors": monitors,
            "sinks": [{"type": "webhook", "url": receiver.url}],
        }
        with Running(tmp_path, content) as run:
            run.said("caught up .* first has 3 series")
            source["queries"]["added"] = "2 * load"
            monitors.append({"name": "added", **rules})
            assert run.reload(content | {"metrics": 0}) == "reloaded"
            run.said("monitor added has learnt its past")
            target.pods["b"] = 800
            until(lambda: len(receiver.accepted) >= 2)
    told = sorted((own["monitor"], own["labels"].get("pod"), own["kind"]) for own in receiver.accepted)
    assert told == [("added", "b", "anomaly"), ("first", "b", "anomaly")]
