import json
import threading
from contextlib import closing

import pytest
import yaml

import stream_anomaly as sa
from stream_anomaly.alerting import routing
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.config_file import load_config
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.state.folder import StateFolder
from tests.alerting.conftest import hook
from tests.helpers import noise, series
from tests.live.harness import NOON, POINTS, Simulation, point, points
from tests.services import alert
from tests.test_docs import ROOT, blocks

MONITOR = {"name": "main", "key": "section", "every": "1m", "dimensions": ["country", "provider"]}
NOTES = {"runbook": "https://wiki.test/a?b=1&c=2", "owner": "<!channel>", "on-call": "web"}


def caused(*slices):
    return [{"labels": own, "share": 0.5, "value": 1.0, "expected": 2.0} for own in slices]


def configured(**routes):
    sinks = [{"type": "stdout", "name": name, **route} for name, route in routes.items()]
    config = Config.parse({"monitors": [MONITOR, {"name": "other"}], "sinks": sinks})
    return config, wiring.make_sinks(config)


@pytest.mark.parametrize(
    ("labels", "changes", "takes"),
    [
        ({"section": "a"}, {}, True),
        ({"section": "b"}, {}, False),
        ({"section": ["b", "a"]}, {}, True),
        ({"section": "/api/*"}, {"labels": {"section": "/api/v1/x"}}, True),
        ({"section": "/a?[1]"}, {"labels": {"section": "/a?[1]"}}, True),
        ({"section": "?"}, {}, False),
        ({"country": "DE"}, {"causes": []}, False),
        ({"country": "DE", "section": "a"}, {"causes": caused({"country": "FR"}, {"country": "DE"})}, True),
        ({"country": "DE", "provider": "x"}, {"causes": caused({"country": "DE"}, {"provider": "x"})}, False),
        ({"section": "b"}, {"monitor": "_source", "labels": {}}, True),
    ],
)
def test_labels_match_keys_and_causes(labels, changes, takes):
    _, sinks = configured(own={"labels": labels})
    assert bool(routing.sinks_for(alert(**changes), sinks)) == takes


def test_a_fallback_takes_what_no_route_does_whatever_a_log_takes():
    _, sinks = configured(log={}, team={"labels": {"section": "a"}}, rest={"fallback": True})
    alerts = alert("a"), alert("b"), alert(monitor="_source")
    names = [[sink.name for sink in routing.sinks_for(own, sinks)] for own in alerts]
    assert names == [["log", "team"], ["log", "rest"], ["log", "team", "rest"]]


def test_a_route_that_nothing_can_take_is_refused_and_a_gap_is_named():
    with pytest.raises(InputError, match=r"no.* key or dimension 'contry'.*country"):
        configured(own={"labels": {"contry": "DE"}})
    config, sinks = configured(own={"labels": {"country": "DE"}, "monitors": "main"})
    first, second = routing.gaps(config.monitors, sinks)
    assert "main with other labels reach no sink" in first and "no sink takes the alerts of other" in second


def test_labels_and_annotations_stay_as_they_were_typed(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        "monitors: [{key: country, annotations: {tier: 1.10, paged: no}}]\n"
        "sinks: [{type: stdout, labels: {country: [NO, 007]}}]"
    )
    config = load_config(path)
    assert config.monitors[0].annotations == {"tier": "1.10", "paged": "no"}
    assert wiring.make_sinks(config)[0].labels == {"country": ("NO", "007")}


def test_the_manuals_routes_and_a_resolution_follows_its_alert(receiver, tmp_path, monkeypatch):
    for name in ("CARDS", "DACH", "ALERT"):
        monkeypatch.setenv(f"{name}_URL", f"{receiver.url}/{name}")
    (text,) = (own for own in blocks(ROOT / "docs/sinks.md", "yaml") if "fallback" in own)
    config = Config.parse(yaml.safe_load(text))
    causes = {"a": caused({"country": "AT", "provider": "card-eu"}), "b": caused({"country": "FR"}), "c": []}
    with closing(StateFolder(tmp_path, threading.Event())) as folder:
        delivery = Delivery(config, wiring.make_sinks(config), folder)
        delivery.post(
            [alert(name, monitor="payments", labels={}, causes=own) for name, own in causes.items()]
        )
        delivery.post([alert("a", "resolved", monitor="payments", labels={})])
        delivery.start()
        assert delivery.finish(60)
    assert sorted(f"{own.path} {json.loads(own.body)['id']}" for own in receiver.requests) == [
        *("/ALERT b-firing", "/ALERT c-firing"),
        *("/CARDS a-firing", "/CARDS a-resolved", "/DACH a-firing", "/DACH a-resolved"),
    ]


def test_annotations_and_the_link_reach_every_sink(start, receiver):
    more = {"pagerduty": {"routing_key": "k"}}
    kinds = "webhook", "slack", "pagerduty", "alertmanager"
    service = start(*(hook(receiver, kind, headers={"kind": kind}, **more.get(kind, {})) for kind in kinds))
    service.post(alert(annotations=NOTES, url=(url := "https://console.test/a")))
    service.drain()
    got = {own.headers["kind"]: json.loads(own.body) for own in receiver.requests}
    assert (got["webhook"]["annotations"], got["webhook"]["url"]) == (NOTES, url)
    assert got["slack"]["text"].endswith(f"&amp;c=2\nowner: &lt;!channel&gt;\non-call: web\n{url}")
    assert [link["href"] for link in got["pagerduty"]["links"]] == [url, NOTES["runbook"]]
    assert got["pagerduty"]["payload"]["custom_details"]["annotations"] == NOTES
    (posted,) = got["alertmanager"]
    assert posted["annotations"].items() >= {("runbook_url", NOTES["runbook"]), ("on_call", "web")}
    assert posted["generatorURL"] == url


def test_a_summary_has_its_monitors_annotations(start, receiver):
    service = start(hook(receiver, summarize_after=1))
    service.post(*(alert(name, annotations=NOTES) for name in "abc"))
    service.drain()
    (summary,) = receiver.accepted
    assert summary["message"].startswith("3 alerts") and summary["annotations"] == NOTES


def test_a_monitors_alerts_have_its_annotations_also_when_it_cannot_judge(tmp_path):
    run = Simulation(tmp_path, POINTS | {"annotations": NOTES})
    run.tick(points(NOON - 200, NOON))
    run.tick([point(run.now, value=900)])
    run.flow(10, each=1)
    for _ in range(10):
        run.tick([point(run.now)])
    for _ in range(90):
        run.tick([{"time": run.now, "host": "a"}] * 3)
    run.folder.close()
    assert [(own.monitor, own.status, own.annotations) for own in run.alerts] == [
        ("points", "firing", NOTES),
        ("points", "resolved", NOTES),
        ("_monitor", "firing", NOTES),
    ]


def test_annotations_are_an_option_of_replay_and_of_detect(cli, tmp_path):
    frame = series(noise(300))
    frame.loc[250, "value"] = 1e6
    frame.to_csv(path := tmp_path / "points.csv", index=False)
    ran = cli("replay", path, "--detector", "robust-z", "--annotation", "owner=web=1", "--alerts", "-")
    assert json.loads(ran.out.splitlines()[0])["annotations"] == {"owner": "web=1"}
    found = sa.detect(frame, detector="robust-z", annotations={"owner": "web"})
    assert found.alerts["annotations"].iloc[0] == {"owner": "web"}
