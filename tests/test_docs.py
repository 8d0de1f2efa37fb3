"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import stream_anomaly as sa
from stream_anomaly.config import Config
from tests.helpers import noise, series

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def history():
    """Ten days with every column that the examples name, an outage and a spike."""
    frame = series(np.random.default_rng(0).poisson(200, 1440), "10min").rename(columns={"value": "views"})
    frame.loc[1300, "views"] = 2000
    keys = {"page": "/checkout", "section": "checkout", "host": "web-1", "shop": "north", "Country": "Norway"}
    frame = frame.assign(**keys, amount=noise(1440), Quantity=1, UnitPrice=noise(1440, seed=1))
    frame = frame.assign(InvoiceNo=frame.index, is_incident=frame.views > 1000)
    return frame.rename(columns={"time": "timestamp"}).drop(range(1200, 1220))


def commands(page):
    """Those that end by themselves. The tests of the live service and of Spark have the others."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    words = [shlex.split(line.removeprefix("uv run "), comments=True) for line in lines]
    ours = [own[1:] for own in words if own[:1] == ["stream-anomaly"]]
    live = ("run", "check", "console", "incidents", "ack", "silence", "expected", "actions", "undo")
    return [own for own in ours if own[0] not in live and not {"spark", "--live"} & set(own)]


@pytest.mark.parametrize(
    ("page", "words"),
    [(page, words) for page in PAGES if page.name != "transactions.md" for words in commands(page)],
    ids=lambda own: getattr(own, "name", None) or " ".join(own),
)
def test_commands_run(page, words, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALERT_URL", "http://127.0.0.1:1/")
    Path("views.yaml").write_text(blocks(ROOT / "docs/live.md", "yaml")[0])
    words = [word.replace("*.", "first.") for word in words]
    if words[0] != "demo":
        path, frame = Path(words[1]), history()
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".xlsx":
            frame.drop(columns="timestamp").to_excel(path, index=False)
        else:
            frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    ran = cli(*words)
    assert ran.status == 0 and re.search("incident|outlier", ran.out), ran.err
    outputs = [after for flag, after in pairwise(words) if flag in ("--out", "--report", "--plot", "--state")]
    assert all(Path(output).exists() for output in outputs)


@pytest.mark.parametrize("name", ["README.md", "docs/python.md", "docs/batch.md", "docs/report.md"])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = history()[["timestamp", "page", "section", "views"]].rename(columns={"timestamp": "ts"})
    table = pd.DataFrame({"height": noise(200), "weight": noise(200, seed=1)})
    given = {"sa": sa, "batch": sa.batch, "frame": frame, "table": table, "x": table.height}
    exec("\n".join(blocks(ROOT / name, "python")), {"__name__": "example", **given})


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_yaml_examples_are_configs(page):
    for text in blocks(page, "yaml"):
        if "mine:" not in text:
            Config.parse(yaml.safe_load(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            }


def test_the_example_plug_ins_run_live(tmp_path):
    page = ROOT / "docs/python.md"
    (tmp_path / "mine.py").write_text(blocks(page, "python")[-1])
    (tmp_path / "config.yaml").write_text(blocks(page, "yaml")[-1])
    words = [sys.executable, "-m", "stream_anomaly", "run", "config.yaml"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as service:
        watchdog = threading.Timer(120, service.kill)
        watchdog.start()
        first = service.stdout.readline()
        service.terminate()
    watchdog.cancel()
    assert (first, service.returncode) == ("value rose to 100; about 0 is usual\n", 0)
