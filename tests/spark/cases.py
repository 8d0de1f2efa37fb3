"""A stream of several keys, the configs that watch it, and what one process makes of them."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from stream_anomaly.config import Config
from stream_anomaly.runners.files import open_table
from stream_anomaly.runners.replay import replay
from tests.helpers import at, events, merged, noise, series

_LACKING = [
    what
    for what, there in {
        "the `spark` extra": find_spec("pyspark"),
        "Java": os.environ.get("JAVA_HOME") or shutil.which("java"),
    }.items()
    if not there
]
needs_spark = pytest.mark.skipif(bool(_LACKING), reason=f"needs {' and '.join(_LACKING)}")

# These JVMs live for seconds, most of which go to loading classes.
_BRIEF = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
SMALL = {"spark.driver.memory": "1g", "spark.driver.extraJavaOptions": _BRIEF}
QUICK = {"type": "robust-z", "window": 50, "threshold": 6}
HOSTS = [f"web-{number}" for number in range(8)]
POINTS = {"name": "points", "key": "host", "value": "value", "detector": QUICK}
COUNTS = {"name": "counts", "key": "host", "every": "1m", "agg": "count", "detector": QUICK}


def config_of(*monitors, shards=4, skew="3m", **more):
    return {"time": "time", "monitors": list(monitors), "spark": {"shards": shards, "skew": skew}, **more}


def points(minutes=200):
    """Each host has a spike, and the first stops for good."""
    frames = []
    for number, host in enumerate(HOSTS):
        values = noise(minutes, seed=number)
        values[60 + 10 * number] += 50
        frames.append(series(values[: minutes if number else 120], host=host))
    return merged(*frames)


def views(minutes=200):
    return _views(minutes).copy()


@cache
def _views(minutes):
    """Events from within a minute to within a minute. Each host has a burst, and the first stops for good."""
    frames = []
    for number, host in enumerate(HOSTS):
        counts = np.random.default_rng(number).integers(28, 33, minutes)
        counts[60 + 10 * number] = 100
        counts[120:] *= number > 0
        frames.append(events(counts, seed=number, host=host))
    frame = merged(*frames)
    frame["time"] = frame.time.dt.floor("ms")
    frame["value"] = np.random.default_rng(0).uniform(96, 104, len(frame))
    return frame[frame.time.between(at(0.4), at(minutes - 0.6))].reset_index(drop=True)


def in_one_process(frame, content):
    config = Config.parse(content)
    with open_table(frame, config.request()) as source:
        return replay(source, config).alerts


def by_id(alerts):
    assert len({alert.id for alert in alerts}) == len(alerts)
    return {alert.id: alert for alert in alerts}


def cut(frame, count):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]
