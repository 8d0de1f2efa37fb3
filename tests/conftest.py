import gc
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import tests.compiling  # noqa: F401
from stream_anomaly.cli import main
from tests.forked import Forked, afresh
from tests.live.harness import Running

# Without bytecode, each of the tests' processes would compile all that it imports, for several seconds.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # as the command line does

# They start first, so that none of them runs on alone at the end.
LONGEST = [
    "spark/test_commands.py",
    "live/test_prometheus.py",
    "sources/test_kafka.py",
    "live/test_recovery.py",
    "spark/test_detect.py",
    "online/test_auto_quality.py",
    "live/test_run.py",
    "live/test_source_recipes.py",
    "spark/test_formats.py",
    "live/test_crash.py",
    "sources/test_prometheus.py",
]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process, which spares each test the start-up."""

    def run(*words):
        status = main([str(word) for word in words])
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture(autouse=True, scope="session")
def _forked_services():
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux":  # macOS's own libraries don't bear a fork
            patch.setattr(Running, "launch", Forked)
        yield


@pytest.fixture
def unforked(monkeypatch):
    """Each `Running` is a new interpreter."""
    monkeypatch.setattr(Running, "launch", staticmethod(afresh))


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


def pytest_collection_finish():
    gc.freeze()  # each new Kafka client starts a collection, which would go over all that is imported
