import json
import re
import time
from pathlib import Path

import pandas as pd
import pytest

from stream_anomaly.config import Config
from stream_anomaly.console.gauges import Gauges, gauge_metrics
from stream_anomaly.durations import HOUR
from stream_anomaly.engine.engine import Engine
from stream_anomaly.errors import InputError
from tests.console.conftest import HOSTILE
from tests.helpers import START, merged, noise, series, typed
from tests.live.harness import POINTS
from tests.services import Prometheus, needs_prometheus, until, web

DASHBOARD = json.loads((Path(__file__).parents[2] / "docker/grafana.json").read_text())


def published(engine, name):
    families = gauge_metrics(engine.observers(Gauges))
    return [own[1:3] for family in families for own in family.samples if own.name == f"stream_anomaly_{name}"]


def watching(**monitor):
    return Engine(Config.parse({"monitors": [POINTS | monitor]})).observe([Gauges])


def test_nothing_is_published_unless_a_monitor_opts_in():
    (engine := watching()).feed(typed(series(noise(100), host="a")))
    assert not list(gauge_metrics(engine.observers(Gauges)))
    assert watching(publish=True).config.monitors[0].publish == 500
    with pytest.raises(InputError, match="publish"):
        watching(publish=10_001)


def test_the_cap_holds_and_an_expired_series_makes_room():
    engine = watching(publish=2, expire="30m")
    engine.feed(typed(merged(*(series([1, value], host=f"h{value}") for value in (2, 3, 4)))))
    assert [(labels["host"], value) for labels, value in published(engine, "value")] == [("h2", 2), ("h3", 3)]
    assert published(engine, "series_unpublished") == [({"monitor": "points"}, 1)]
    assert not published(engine, "score")  # they are learning
    engine.feed(None, START.value + HOUR)
    engine.expire(START.value + HOUR)
    engine.feed(typed(series([5], start=START + pd.Timedelta("1h"), host="late")))
    assert [(labels["host"], value) for labels, value in published(engine, "value")] == [("late", 5)]


def test_a_silent_series_does_not_look_steady():
    engine = watching(publish=True, alert={"no_data": "5m"})
    engine.feed(typed(series(noise(100), host="a")))
    assert published(engine, "value")
    assert engine.feed(None, START.value + 2 * HOUR) and not published(engine, "value")


def test_keys_become_labels_that_prometheus_accepts():
    keys = dict(zip(["a.b", "a b", "1st", "monitor", "__name__"], "vwxyz", strict=True))
    (engine := watching(publish=True, key=list(keys))).feed(typed(series([1], **keys)))
    ((labels, _),) = published(engine, "value")
    assert [labels[name] for name in ("a_b", "key_a_b", "key_1st", "key_monitor", "key___name__")] == [
        *"vwxyz"
    ]


@needs_prometheus
def test_the_dashboards_queries_give_the_services_figures(service, tmp_path):
    alert = service.incident("web-4")
    service.send("web-3", "no number")
    chosen = {"monitor": "points", "metric": "value", "series": "host=web-4", "__rate_interval": "1m"}
    past = 'stream_anomaly_value{monitor="points",metric="value",series="host=web-4"}'

    def filled(query):
        return re.sub(r"\$(\w+)", lambda found: chosen[found[1]], query)

    prometheus = Prometheus(tmp_path, scrape=[service.url.removeprefix("http://")])
    with prometheus.backfill([(past, int(time.time()) - 7 * 86400 - 30, 77)]):
        found = {
            target["legendFormat"]: until(lambda own=target: prometheus.query(filled(own["expr"]))["result"])
            for panel in DASHBOARD["panels"]
            for target in panel["targets"]
        }
        options = {}
        for variable in DASHBOARD["templating"]["list"][1:]:
            match, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
            url = f"{prometheus.url}/api/v1/label/{label}/values"
            options[label] = web.get(url, params={"match[]": match}).json()["data"]
    for name, figure in (alert | {"a week before": 77, "down": 0}).items():
        if name in ("value", "expected", "lower", "upper", "score", "a week before", "down"):
            assert float(found[name][0]["value"][1]) == pytest.approx(figure)
    assert (options["monitor"], options["metric"], len(options["series"])) == (["points"], ["value"], 13)
    assert f"host={HOSTILE}" in options["series"]
