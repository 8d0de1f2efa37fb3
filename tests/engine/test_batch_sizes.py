"""Large batches are shared among threads, and small ones look only at their own series."""

import numpy as np
import pandas as pd

import stream_anomaly as sa
from tests.helpers import at, random_cuts, run_engine

HOSTS = 3000  # in several segments of the detector's state, and many groups of the timeline


def minutes(count, hosts=HOSTS):
    place = np.arange(count * hosts)
    values = np.random.default_rng(0).normal(100, 5, len(place))
    times = at(0) + pd.to_timedelta(place // hosts, unit="min")
    return pd.DataFrame({"time": times, "host": (place % hosts).astype(str), "x": values})


def test_one_large_batch_gives_what_small_ones_do():
    frame = minutes(30)
    stopped = frame.host.isin(["7", "1500", "2999"]) & (frame.time > at(15))
    frame = frame[~stopped].reset_index(drop=True)
    monitors = [{"key": "host", "value": "x", "detector": {"type": "robust-z", "window": 9, "threshold": 30}}]
    alerts, scores = run_engine(monitors, frame)
    in_parts = run_engine(monitors, frame, random_cuts(len(frame), 300, seed=0))
    assert {alert.labels["host"] for alert in alerts if alert.kind == "no_data"} == {"7", "1500", "2999"}
    assert in_parts[0] == alerts
    assert in_parts[1].equals(scores)


def test_rows_of_the_first_times_are_all_judged_once_the_start_is_known(tmp_path):
    frame, scores = minutes(6, hosts=50), []
    options = {"key": "host", "value": "x", "detector": "robust-z", "on_scores": scores.append}
    stream = sa.Stream(**options)
    for start in range(0, len(frame), 10):
        stream.feed(frame[start : start + 10])
        if start == 80:
            stream.save(tmp_path / "state")
            (stream := sa.Stream(**options)).restore(tmp_path / "state")
    assert sorted(pd.concat(scores).value) == sorted(frame.x)
