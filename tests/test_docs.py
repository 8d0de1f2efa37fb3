"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from stream_anomaly.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", ["python.md", "batch.md"])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs" / name, "python")), {"__name__": "example"})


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
