"""Against the real server, whose history is written beforehand. tests/live has it scraping."""

import json
import re
import struct
import subprocess
import sys
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import httpx
import numpy as np
import pandas as pd
import pytest
import snappy
import yaml

import stream_anomaly as sa
from stream_anomaly.config import Config
from stream_anomaly.engine.saving import folder_of
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.recovery import as_saved
from stream_anomaly_connectors.sources.prometheus import Prometheus as Source
from tests.helpers import noise, series
from tests.services import Prometheus, Receiver, certificate, free_address, needs_prometheus, until
from tests.test_docs import ROOT, blocks

pytestmark = needs_prometheus

MINUTES = 12_000  # more than one answer may have
ODD = 'a "b"\\ ü,[]'
QUICK = {"type": "robust-z", "window": 50}


def history(end):
    """Minutes count back from the end. The server itself was down from 200 to 197."""
    random, at = np.random.default_rng(0), lambda minute: end - 60 * minute
    yield from (("long", at(minute), minute) for minute in range(MINUTES, -1, -1))
    quarters = [own / 4 for own in range(1600, -1, -1) if not 197 < own / 4 < 200]
    yield from (('up{job="api"}', at(minute), 1) for minute in [*quarters, *range(-1, -20, -1)])
    for metric, rate in (("requests_total", 6000), ("errors_total", 600)):
        for job in ("api", "web"):
            counts = random.poisson(rate, 1601)
            counts[1400] *= 20 if (metric, job) == ("errors_total", "web") else 1
            totals = counts.cumsum()
            yield from (
                (f'{metric}{{job="{job}"}}', at(own), totals[1600 - int(4 * own)]) for own in quarters
            )
    special = {5: "NaN", 4: "+Inf", 3: "-Inf", 2: "1e-300"}
    yield from (
        (f"odd{{path={json.dumps(ODD, ensure_ascii=False)}}}", at(n), special.get(n, 1))
        for n in range(9, -1, -1)
    )
    for pod, minutes in (("old", range(40, 20, -1)), ("new", range(23, -1, -1))):
        yield from ((f'owner{{app="a",pod="{pod}"}}', at(minute), 1) for minute in minutes)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Prometheus(tmp_path_factory.mktemp("prometheus"), "--query.max-samples=6000")
    server.end = int(time.time()) // 60 * 60 - 60
    with server.backfill(history(server.end)):
        yield server


def source(server, queries, **more):
    return {"type": "prometheus", "url": server.url, "queries": queries, "history": "6h", **more}


def read(server, queries, position=None, most=None, **more):
    """The rows up to the history's end, the losses, and the last progress."""
    settings = {"url": server.url, "queries": queries, "history": "6h", **more}
    rows, losses, deadline = [], [], time.monotonic() + 120
    with closing(Source.parse(settings).open(position or {})) as reader:
        while time.monotonic() < deadline:
            messages, progress = reader.read(0.1, ())
            rows += messages.bodies.batch.to_pylist() if messages.bodies else []
            losses += progress.lost
            if progress.trouble or progress.position.get("last_step", 0) >= server.end or (most and rows):
                for row in rows:
                    row["time"] = (server.end - row["time"].timestamp()) / 60
                return [row for row in rows if row["time"] >= 0], losses, progress
    raise AssertionError("waited in vain")


def written(folder, content):
    (path := folder / "config.yaml").write_text(yaml.safe_dump({"state": str(folder / "state")} | content))
    return path


def test_history_comes_in_pages_within_the_servers_limits_and_goes_on_from_a_position(server):
    settings = {"queries": {"n": "long"}, "history": "4w", "heartbeat": False}
    first, _, progress = read(server, most=1, **settings)
    rest, losses, progress = read(server, position=json.loads(json.dumps(progress.position)), **settings)
    assert 0 < len(first) < MINUTES and not losses and not progress.trouble
    assert [(row["time"], row["n"]) for row in first + rest] == [(n, n) for n in range(MINUTES, -1, -1)]


def test_queries_share_a_row_where_their_labels_are_the_same(server):
    queries = {"errors": "errors_total", "requests": "requests_total", "all": "count(errors_total)"}
    rows = [row for row in read(server, queries, history="30m")[0] if row["time"] == 0]
    assert [
        (row["_labels"], row["job"], row["all"], row["errors"] and row["requests"] > 0) for row in rows
    ] == [
        ('{"job":"api"}', "api", None, True),
        ('{"job":"web"}', "web", None, True),
        ("{}", "", 2, None),
    ]
    rows, *_ = read(server, {"n": '{__name__=~".*_total",job="api"}'}, history="30m")
    assert {row["__name__"] for row in rows} == {"errors_total", "requests_total"}


def test_steps_that_the_servers_downtime_spoils_are_left_out(server):
    queries = {"rate": 'rate(requests_total{job="api"}[5m])'}
    rows, losses, _ = read(server, queries)
    assert set(range(300)) - {row["time"] for row in rows} == {199, 198, 194, 193}
    assert len(losses) == 2 and "scrapes are missing" in losses[0]
    assert min(row["rate"] for row in rows) > 380
    assert min(row["rate"] for row in read(server, queries, heartbeat=False)[0]) < 300


def test_steps_at_which_a_query_fails_are_left_out(server):
    rows, losses, progress = read(server, {"n": "sum by (app) (owner) * on (app) owner"}, history="1h")
    assert [row["time"] for row in rows] == [*range(40, 23, -1), *range(15, -1, -1)]
    assert len(losses) == 1 and "the query n: found duplicate series" in losses[0] and not progress.trouble


def test_a_query_that_fails_costs_the_others_no_step(server, cli, tmp_path):
    queries = {"n": "sum by (app) (owner) * on (app) owner", "long": "long"}
    rows, losses, _ = read(server, queries, history="1h")
    assert [row["time"] for row in rows if row["long"] is not None][-50:] == [*range(49, -1, -1)]
    assert [row["time"] for row in rows if row.get("n")] == [*range(40, 23, -1), *range(15, -1, -1)]
    assert not losses
    queries["n"] = "long * on () errors_total"
    ran = cli("check", written(tmp_path, {"source": source(server, queries)}))
    assert ran.status == 2 and "n cannot be judged: the query n: found duplicate series" in ran.err, ran


@pytest.mark.parametrize(
    ("query", "silences"),
    [
        ("requests_total", 0),
        ("sum by (app) (owner) * on (app) owner", 0),
        ("long unless long > 100 < 120", 1),
    ],
    ids=["the server was down", "the query failed", "the series was silent"],
)
def test_replay_takes_no_unread_steps_for_a_silence(query, silences, server, cli, tmp_path):
    queries = {"n": query, "long": "long"}
    monitors = [{"name": name, "detector": QUICK, "alert": {"no_data": "2m"}} for name in queries]
    path = written(tmp_path, {"source": source(server, queries), "monitors": monitors})
    alerts = cli("replay", "--config", path, "--alerts", "-").lines
    assert sum((own["kind"], own["status"]) == ("no_data", "firing") for own in alerts) == silences


def test_evaluate_reads_the_servers_history(server, cli, tmp_path):
    path = written(tmp_path, {"source": source(server, {"errors": "rate(errors_total[2m])"})})
    trials = cli("evaluate", "--config", path, "--detector", "robust-z", "--json").lines
    assert [own["incidents"] > 0 for own in trials] == [True] * 5


def test_beside_other_sources_replay_takes_the_queries_and_check_names_an_unwatched_one(
    server, cli, tmp_path
):
    queries = {"errors": "rate(errors_total[2m])", "n": "long"}
    (rows := tmp_path / "rows.csv").write_text("time,paid\n1772452800,1\n")
    monitors = [{"name": "twice", "value": "twice", "detector": QUICK}, {"name": "paid", "value": "paid"}]
    sources = [{"type": "file", "path": str(rows)}, source(server, queries)]
    path = written(tmp_path, {"source": sources, "derive": {"twice": "2 * errors"}, "monitors": monitors})
    ran = cli("replay", "--config", path, "--alerts", "-")
    assert max(ran.lines, key=lambda own: own["score"] or 0)["labels"] == {"job": "web"}
    assert "other sources than Prometheus: paid" in ran.err
    assert re.findall("no monitor watches the query (.*);", cli("check", path).out) == ["n"]


def test_nan_and_infinities_are_counted_and_other_queries_rows_are_not(server, cli, tmp_path):
    path = written(
        tmp_path, {"source": source(server, {"odd": "odd", "n": "long"}), "monitors": [{"detector": QUICK}]}
    )
    ran = cli("check", path)
    assert ran.status == 0, ran.err
    assert "1 skipped (empty value)" in ran.out and "2 skipped (unreadable value)" in ran.out
    rows, *_ = read(server, {"odd": "odd"})
    assert (rows[-3]["odd"], rows[0]["path"], json.loads(rows[0]["_labels"])) == (1e-300, ODD, {"path": ODD})


@pytest.mark.parametrize(("recipe", "monitor"), [(0, "errors"), (1, "failing")])
def test_the_manuals_recipes_are_checked_and_replayed(recipe, monitor, server, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROMETHEUS_URL", server.url)
    monkeypatch.setenv("ALERT_URL", f"http://{free_address()}")
    (path := tmp_path / "prometheus.yaml").write_text(blocks(ROOT / "docs/prometheus.md", "yaml")[recipe])
    checked = cli("check", path)
    assert checked.status == 0 and "warning" not in checked.out and " rows from " in checked.out, checked
    ran = cli(
        "replay", "--config", path, "--detector", "robust-z", "--alerts", "-", "--report", "report.html"
    )
    fired = [own for own in ran.lines if own["status"] == "firing" and own["monitor"] == monitor]
    late = max(fired, key=lambda own: (own["direction"] == "up", own["score"]))
    assert (late["monitor"], late["labels"], late["direction"]) == (monitor, {"job": "web"}, "up")
    assert late["message"].startswith(f"{monitor} for job=web rose") and "scrapes are missing" in ran.err


def test_replay_finds_a_label_and_gives_the_same_alerts_by_it(server, cli, tmp_path):
    queries = {"errors": "rate(errors_total[2m])", "n": "long"}
    path = written(tmp_path, {"source": source(server, queries, history="2d"), "time": "timestamp"})
    words = "replay", "--config", path, "--detector", "robust-z", "--value", "errors", "--alerts", "-"
    assert cli(*words, "--key", "job").lines == cli(*words).lines != []


@pytest.mark.parametrize(
    ("query", "monitor", "words"),
    [
        ("rate(errors_total[5m]", {}, "the query n: .*parse error"),
        ("errors_total[5m]", {}, "the query n: .*range vector"),
        ("errors_total", {"key": "jobs"}, "no label 'jobs'.*job"),
        ("errors_total", {"key": []}, "differ in job would be judged as one"),
        ("errors_total", {"key": [], "every": "5m"}, "differ in job would be judged as one"),
        ("errors_total", {"value": "value"}, "'value' is no query"),
    ],
)
@pytest.mark.parametrize("command", [["check"], ["replay", "--config"]], ids=lambda words: words[0])
def test_a_mistake_is_named(query, monitor, words, command, server, cli, tmp_path):
    ran = cli(*command, written(tmp_path, {"source": source(server, {"n": query}), "monitors": [monitor]}))
    assert ran.status == 2 and re.search(words, ran.err), ran


def test_a_misspelt_metric_or_address_is_named(server, cli, tmp_path, caplog):
    path = written(tmp_path, {"source": source(server, {"n": "erors_total"})})
    assert "nothing yet" in cli("check", path).out and "the query n gives no series" in caplog.text
    assert "gives no series within its `history`" in cli("replay", "--config", path).err
    assert "/api/v1 is under" in read(server, {"n": "long"}, url=f"{server.url}/other")[2].trouble
    assert read(server, {"n": "long"}, url=f"{server.url}/api/v1/query_range")[0]


def test_tls_and_a_password_whose_failures_show_no_secret(tmp_path, caplog):
    ca, key, _ = certificate(tmp_path)
    tls = {"cert_file": str(ca), "key_file": str(key)}
    tls |= {"client_ca_file": str(ca), "client_auth_type": "VerifyClientCertIfGiven"}
    web = {
        "tls_server_config": tls,
        "basic_auth_users": {"me": "$2b$04$3Vepa/4CLG.jkkWxOuBNIee26Xx6LOeYrLv6Pi2PL9xNYgXJ7xQvG"},
    }
    with Prometheus(tmp_path / "server", web=web) as server:
        server.end, trusting = time.time() - 120, {"tls": {"ca": ca, "certificate": ca, "key": key}}
        url = server.url.replace("//", "//me:hidden@")
        assert read(server, {"n": "1"}, username="me", password="hidden", **trusting)[0]
        assert read(server, {"n": "1"}, url=url, **trusting)[0]
        assert "not trusted" in read(server, {"n": "1"}, url=url)[2].trouble
        assert "HTTP 401" in read(server, {"n": "1"}, token="hidden", **trusting)[2].trouble
    content = {"source": source(server, {"n": "1"}, url=url, token="hidden")}
    made = wiring.make_source(Config.parse(content))
    assert "hidden" not in made.describe() + repr(made) + as_saved(content) + caplog.text


def remote_write(server, name, times):
    """Each sample's value is its time."""

    def field(number, content):
        assert len(content) < 128
        return bytes([number << 3 | 2, len(content)]) + content

    def sample(time):
        varint = bytes(time * 1000 >> shift & 127 | 128 * (shift < 35) for shift in range(0, 42, 7))
        return field(2, b"\x09" + struct.pack("<d", time) + b"\x10" + varint)

    label = field(1, field(1, b"__name__") + field(2, name.encode()))
    body = b"".join(field(1, label + sample(own)) for own in times)
    httpx.post(
        f"{server.url}/api/v1/write", content=snappy.compress(body), trust_env=False
    ).raise_for_status()


def test_samples_that_remote_write_brings_late_are_waited_for(tmp_path):
    now, settings = int(time.time()), {"queries": {"n": "n"}, "step": "1s", "delay": "0s", "history": "10m"}
    with Prometheus(tmp_path, "--web.enable-remote-write-receiver") as server:
        server.end = now
        for name in ("n", "up"):
            remote_write(server, name, range(now - 200, now - 100))
        first, _, progress = read(server, **settings)
        assert "has stored no scrape since" in progress.trouble and progress.lag[0] > 100
        for name in ("n", "up"):
            remote_write(server, name, range(now - 100, now + 1))
        rest, losses, _ = read(server, position=progress.position, **settings)
    assert [row["n"] for row in first + rest] == list(range(now - 200, now + 1)) and not losses


def test_a_server_that_has_resumed_scraping_since_the_newest_step_is_not_away(tmp_path):
    now, settings = int(time.time()), {"queries": {"n": "up"}, "step": "1s", "delay": "100s"}
    with Prometheus(tmp_path, "--web.enable-remote-write-receiver") as server:
        remote_write(server, "up", [*range(now - 300, now - 200), now])
        with closing(Source.parse({"url": server.url, "history": "5m", **settings}).open({})) as reader:
            until(lambda: reader.read(0.1, ())[0].bodies)
            _, progress = reader.read(60, ())
    assert progress.lag[0] and not progress.trouble


def test_data_that_the_server_has_lost_is_no_outage(server):
    position = {"type": "prometheus", "last_step": server.end - 60 * 500, "was_scraped": True}
    rows, losses, _ = read(server, {"n": "up"}, position)
    assert "scrapes are missing" in losses[0] and rows[0]["time"] == 400


class Imitation(BaseHTTPRequestHandler):
    """What other servers with this API do. `answer` takes the times, and gives a status and a body."""

    def do_GET(self):
        asked = {name: own for name, (own,) in parse_qs(urlsplit(self.path).query).items()}
        status, body = self.server.answer(
            range(int(asked["start"]), int(asked["end"]) + 1, int(asked["step"]))
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body, indent=1).encode())

    def log_message(self, *_):
        pass


def matrix(times, kind="values", **more):
    series = {"metric": {}, kind: [[float(own), "1"] for own in times]}
    return 200, {"status": "success", "data": {"resultType": "matrix", "result": [series]}, **more}


@pytest.fixture
def imitation():
    with Receiver() as server:
        server.RequestHandlerClass, server.end = Imitation, int(time.time()) // 60 * 60 - 60
        yield server


def test_steps_that_were_not_asked_for_are_ignored(imitation):
    imitation.answer = lambda times: matrix(range(times[0] - 60, times[-1] + 61, 60))
    times = [row["time"] for row in read(imitation, {"n": "a"}, heartbeat=False)[0]]
    assert times == list(range(len(times) - 1, -1, -1)) and len(times) > 350


def test_a_partial_answer_is_not_judged_and_a_proxys_words_are_not_shown(imitation):
    imitation.answer = lambda times: matrix(times, warnings=["a store at hidden is down"])
    rows, _, progress = read(imitation, {"n": "a"}, history="10m", heartbeat=False)
    assert not rows and "only in part" in progress.trouble
    imitation.answer = lambda _: (400, "hidden")
    assert read(imitation, {"n": "a"})[2].trouble == "HTTP 400 Bad Request"
    imitation.answer = lambda times: matrix(times, "histograms")
    with pytest.raises(InputError, match="native histograms"):
        read(imitation, {"n": "a"})


def monitors(*given, queries=None, others=()):
    own = {"type": "prometheus", "queries": queries or {"a": "x", "b": "y_total{job='z'}"}}
    return Config.parse({"source": [own, *others], "monitors": list(given)})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], [("a", ("a",), ("_labels",), False), ("b", ("b",), ("_labels",), True)]),
        ([{"name": "a", "key": "job"}], [("a", ("a",), ("job",), False)]),
        ([{"name": "both"}], [("both", ("a", "b"), ("_labels",), False)]),
        ([{"value": "b", "every": "5m", "agg": "max"}], [("main", ("b",), ("_labels",), False)]),
        ([{"value": "a", "every": "5m", "dimensions": "job"}], [("main", ("a",), (), False)]),
    ],
)
def test_what_a_monitor_leaves_out_is_filled_in(given, expected):
    assert [(own.name, own.value, own.key, own.counter) for own in monitors(*given).monitors] == expected


def test_another_sources_monitors_are_left_alone_and_two_servers_are_told_apart():
    config = monitors({"name": "a"}, {"value": "v"}, others=[{"type": "kafka"}])
    assert [own.key for own in config.monitors] == [("_labels",), ()]
    config = monitors({"name": "a"}, others=[{"type": "prometheus", "queries": {"a": "x"}}])
    assert config.monitors[0].key == ("_source", "_labels")


def test_a_monitor_starts_afresh_only_when_its_own_query_changes():
    configs = [monitors({"name": "a"}, queries=own) for own in ({"a": "x"}, {"x": "y", "a": "x"}, {"a": "z"})]
    first, same, other = (folder_of(config, config.monitors[0]) for config in configs)
    assert first == same != other


def test_a_numbered_group_is_no_environment_variable():
    queries = {"n": 'label_replace(up, "host", "${1}", "instance", "(.*):.*")'}
    content = {"source": {"type": "prometheus", "url": "http://127.0.0.1:1", "queries": queries}}
    assert wiring.make_source(Config.parse(content)).queries == queries


def test_any_label_can_silence_and_a_series_mutes_those_that_have_its_labels():
    def spiking(name, **labels):
        frame = series(noise(300)).rename(columns={"value": name}).assign(_labels=json.dumps(labels))
        frame.loc[250, name] = 1e6
        return frame

    pods = [spiking("pod", job=job, pod="1") for job in ("muted", "silenced", "loud")]
    frame = pd.concat([spiking("job", job="muted"), *pods])
    rules = {"key": "_labels", "detector": QUICK | {"threshold": 20}}
    config = {
        "monitors": [
            {"name": "job", "value": "job", **rules},
            {"name": "pod", "value": "pod", "alert": {"muted_by": "job"}, **rules},
        ],
        "silences": [{"start": "2000-01-01", "end": "2100-01-01", "labels": {"job": "silenced"}}],
    }
    with pytest.warns(UserWarning, match="empty value|too short"):
        fired = sa.detect(frame, config=config).alerts.query("status == 'firing'")
    assert list(fired["labels"]) == [{"job": "muted"}, {"job": "loud", "pod": "1"}]


@pytest.mark.parametrize("command", [["run"], ["replay", "--config"]], ids=lambda words: words[0])
def test_spark_refuses_it_by_name(command, tmp_path):
    pytest.importorskip("pyspark", reason="needs the `spark` extra")
    own = {"type": "prometheus", "url": f"http://{free_address()}", "queries": {"n": "a"}}
    words = [sys.executable, "-m", "stream_anomaly", *command, written(tmp_path, {"source": own})]
    ran = subprocess.run([*words, "--engine", "spark"], capture_output=True, text=True)
    assert ran.returncode == 2 and "Spark can't read the type prometheus" in ran.stderr
