import json
import time

import numpy as np
import pytest

from stream_anomaly.console import charts
from stream_anomaly.durations import DAY, HOUR
from stream_anomaly.state.scores.points import STORED
from stream_anomaly.zone import from_text
from tests.console.conftest import HOSTILE, Service, history, write
from tests.live.harness import POINTS
from tests.services import Receiver, until


def test_an_incident_is_listed_with_its_deliveries_until_after_its_end(service):
    own = service.incident("web-1")
    assert (own["status"], own["value"], own["ended"], own["acknowledged"]) == ("firing", 900, None, False)
    path = f"incidents/{own['incident']}"

    def deliveries():
        return {one["sink"]: one for one in service.api(path)["alerts"][0]["deliveries"]}

    until(lambda: [one["state"] for one in deliveries().values()] == ["refused", "delivered"])
    assert deliveries()["pager"]["at"] >= own["time"][:16] and "410" in deliveries()["gone"]["refusal"]
    assert "secret-path" not in json.dumps([service.api(path), service.api("overview")])
    service.send("web-1", *[100] * 5)
    until(lambda: service.api(path)["status"] == "resolved")
    (over,) = service.api("incidents", search="WEB-1 rose", status="resolved")
    assert (over["incident"], over["message"], over["reason"]) == (
        own["incident"],
        own["message"],
        "recovered",
    )
    assert own["incident"] not in [one["incident"] for one in service.api("incidents", status="open")]


def test_a_chart_has_the_band_the_incident_and_the_week_before(service):
    own = service.incident("web-2")
    (chart,) = service.api(f"incidents/{own['incident']}")["charts"]
    found = service.api(f"series/{chart['series']}/chart", incident=own["incident"])
    traces = {trace["name"]: trace["y"] for trace in found["chart"]["traces"]}
    assert traces["value"][-1] == 900 and traces["anomaly"] == [900]
    assert traces["expected band"][-1] == pytest.approx(own["upper"], abs=0.1)
    assert np.mean(traces["a week before"][-50:]) == pytest.approx(103, abs=0.6)
    assert [trace["name"] for trace in found["chart"]["shading"]] == ["critical"]
    assert [one["incident"] for one in found["incidents"]] == [own["incident"]]


def test_a_long_span_is_drawn_from_fewer_points_but_with_its_extremes():
    points = np.zeros(40_000, STORED)
    points["time"], points["value"] = np.arange(40_000) * HOUR // 120, np.sin(np.arange(40_000))
    points["value"][[777, 30_001]] = -9, 9
    drawn = charts.drawn(points, (0, 14 * DAY), [], "UTC")
    (values,) = (trace["y"] for trace in drawn["traces"] if trace["name"] == "value")
    assert (drawn["whole"], values.min(), values.max()) == (40_000, -9, 9) and 1000 < len(values) < 1510


def test_the_week_before_follows_the_wall_clock_and_leaves_gaps_empty():
    points = np.zeros(10 * 24, STORED)
    points["time"] = from_text("2026-03-22T00:00:00Z") + np.arange(240) * HOUR
    points["value"] = np.arange(240)
    start = int(points["time"][0]) + 8 * DAY  # the clocks went forward the day before
    drawn = charts.drawn(np.delete(points, range(30, 40)), (start, start + 16 * HOUR), [], "Europe/Berlin")
    (before,) = (trace["y"] for trace in drawn["traces"] if trace["name"] == "a week before")
    np.testing.assert_array_equal(before, [*range(25, 30), *[np.nan] * 10, 40, 41])


@pytest.mark.parametrize(
    ("words", "count"), [("", 14), ("web-1", 3), ("STRASSE <img", 1), ("%", 1), ("_", 0)]
)
def test_a_search_takes_words_as_they_are(service, words, count):
    assert service.api("series", search=words)["total"] == count


def test_series_come_a_page_at_a_time(service):
    pages = [
        service.api("series", monitor="points", limit=5, offset=offset)["series"] for offset in (0, 5, 10)
    ]
    hosts = [own["labels"]["host"] for page in pages for own in page]
    assert hosts == sorted(set(hosts)) and len(hosts) == 13 and HOSTILE in hosts


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("incidents?status=opn", 400, "opn"),
        ("incidents?limit=-1", 400, "limit"),
        ("incidents?stat=open", 400, "stat"),
        ("incidents/none", 404, "no such incident"),
        ("series?offset=99999999999999999999999", 400, "offset"),
        ("series/none/chart", 404, "no stored points"),
        ("series/ID/chart?last=soon", 400, "no duration"),
        ("series/ID/chart?start=1e30", 400, "start"),
        ("series/ID/chart?incident=none", 404, "no such incident"),
    ],
)
def test_a_bad_request_is_told_why(service, query, status, cause):
    reply = service.call("GET", query.replace("ID", service.series("web-3")))
    assert reply.status_code == status and cause in reply.json()["error"]


def test_each_monitor_says_whether_it_judges_and_why_not(tmp_path):
    def states():
        return {own["name"]: (own["state"], own["why"]) for own in service.api("overview")["monitors"]}

    write(tmp_path, [row | {"size": 1} for row in history(["a"], days=1)])
    sizes = {"name": "sizes", "value": "size", "every": "1s", "agg": "sum", "detector": POINTS["detector"]}
    daily = {"name": "daily", "every": "1d", "detector": POINTS["detector"]}
    with Service(tmp_path, monitors=[POINTS, sizes, daily]) as service:
        service.said("caught up")
        assert states()["points"] == ("judging", None) and states()["daily"][0] == "learning"
        until(lambda: service.send("a", *[100] * 20) or time.sleep(0.2) or states()["sizes"][0] == "blind")
        assert "usable value in 'size'" in states()["sizes"][1] and states()["points"][0] == "judging"
        (tmp_path / "rows.jsonl").unlink()
        until(lambda: states()["points"][0] == "blind")
        assert "cannot read" in states()["points"][1]


def test_every_sink_links_to_a_page_and_a_summarys_lists_its_incidents(tmp_path):
    write(tmp_path, history(hosts := list("abcdefgh"), days=1))
    with Receiver() as receiver:
        kinds = {"slack": {}, "pagerduty": {"routing_key": "k"}, "alertmanager": {}, "webhook": {}}
        sinks = [{"type": kind, "url": f"{receiver.url}/{kind}", **own} for kind, own in kinds.items()]
        with Service(tmp_path, sinks=sinks) as service:
            service.said("caught up")
            write(tmp_path, [{"time": time.time(), "host": host, "value": 900} for host in hosts])
            until(lambda: {request.path.split("/")[1] for request in receiver.requests} == set(kinds))
            assert all(f"{service.url}/#incident=".encode() in own.body for own in receiver.requests)
            text = next(json.loads(own.body)["text"] for own in receiver.requests if own.path == "/slack")
            summary = service.api(f"incidents/{text.rpartition('#incident=')[2]}")
            listed = {own["incident"] for own in service.api("incidents")}
            assert {own["incident"] for own in summary["members"]} == listed and len(listed) == 8

            def in_slack():
                (alert,) = service.api(f"incidents/{min(listed)}")["alerts"]
                return next(own for own in alert["deliveries"] if own["sink"] == "slack")

            until(lambda: in_slack()["state"] == "delivered")
            assert in_slack()["summary"] == summary["incident"]
