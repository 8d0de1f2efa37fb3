"""A state folder of format 1 must open, whole, in every later release.

`python -m tests.live.test_stored_state FOLDER` makes such a folder. Once released, it is never made anew.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml

from stream_anomaly.cli import main
from tests.helpers import noise, series

STORED, SAVED_ROWS = Path(__file__).with_name("format-1"), 502
COMMON = {"key": "host", "value": "value"}
MONITORS = [
    {"name": "sums", "every": "2h", "agg": "sum", **COMMON},
    {"name": "novelty", "detector": "novelty", "alert": {"muted_by": "sums"}, **COMMON},
    {"name": "z", "detector": {"type": "robust-z", "window": 50}, **COMMON},
    {"name": "shesd", "detector": {"type": "shesd", "period": 24, "window": 120}, **COMMON},
    {"name": "joint", "detector": "mahalanobis", **COMMON},
    {
        "name": "iqr",
        "detector": {"type": "snapshot", "method": "iqr", "window": 50, "every": 5, "k": 6},
        **COMMON,
    },
]


def replay(rows, scratch, state):
    values = noise(540).round(2)
    values[500:504] = 900
    series(values, "1h", host="a")[rows].to_csv(scratch / "rows.csv", index=False)
    (scratch / "config.yaml").write_text(yaml.safe_dump({"monitors": MONITORS}))
    outputs = ["--scores", scratch / "scores.csv", "--alerts", scratch / "alerts.jsonl"]
    words = ["replay", scratch / "rows.csv", "--config", scratch / "config.yaml", "--state", state, *outputs]
    assert main(list(map(str, words))) == 0


def test_every_detector_goes_on_and_open_incidents_resolve(tmp_path):
    replay(slice(SAVED_ROWS, None), tmp_path, shutil.copytree(STORED, tmp_path / "state"))
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert set(scores.monitor) == {monitor["name"] for monitor in MONITORS}
    assert np.isfinite(scores.score).all()
    alerts = pd.read_json(tmp_path / "alerts.jsonl", lines=True)
    resolved = alerts[~alerts.incident.isin(alerts.incident[alerts.status == "firing"])]
    assert set(resolved.monitor) >= {"z", "shesd", "joint"} and set(resolved.reason) == {"recovered"}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        replay(slice(SAVED_ROWS), Path(folder), sys.argv[1])
