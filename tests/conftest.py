import json
from typing import NamedTuple

import pytest

from stream_anomaly.cli import main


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
