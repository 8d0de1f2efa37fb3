"""Two ways to run the service: on a simulated clock in this process, and as users do."""

import json
import os
import re
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import yaml

from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.durations import SECOND
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.runners.live.intake import Intake
from stream_anomaly.runners.live.ticks import tick_of
from stream_anomaly.state import outbox
from stream_anomaly.state.folder import StateFolder
from stream_anomaly_connectors.sources.live import Messages, Progress
from tests.forked import afresh
from tests.services import until, web

NOON = 1_772_452_800  # 2026-03-02, in seconds
QUICK = {"type": "robust-z", "window": 50}
COUNTS = {"name": "counts", "every": "10s", "agg": "count", "detector": QUICK}
POINTS = {"name": "points", "key": "host", "value": "value", "detector": QUICK, "alert": {"no_data": False}}


def point(time, host="a", value=None):
    return {"time": time, "host": host, "value": 100 + time * 7 % 5 if value is None else value}


def points(start, end, host="a"):
    return [point(time, host) for time in range(start, end)]


def outline(alerts):
    return [(alert.monitor, alert.status) for alert in alerts]


class Simulation:
    """All but the source and the workers. `alerts` are those that the outbox took for the first sink."""

    def __init__(self, path, *monitors, now=NOON, partitions=1, **more):
        self.content = {"time": "time", "monitors": list(monitors), **more}
        self.path, self.now, self.partitions, self.alerts = path, now, range(partitions), []
        self.start()

    def start(self):
        config = Config.parse(self.content)
        self.folder = StateFolder(self.path, threading.Event())
        self.folder.outbox.read("PRAGMA synchronous = OFF")
        self.delivery = Delivery(config, wiring.make_sinks(config), self.folder)
        self.checkpointer = Checkpointer(self.content, config, self.folder, self.delivery)
        self.intake = Intake(config, lambda *_: None, self.checkpointer.cursor.inferred)
        self.checkpointer.inferred, self.pipeline = self.intake.inferred, self.checkpointer.pipeline
        self.sink, self.checked = self.delivery.workers[0].sink.name, None
        self.skipped = self.pipeline.engine.skipped.counts
        self._collect()

    def restart(self, crash=False, **changes):
        if not crash:
            self.checkpointer.close()
        self.checkpointer.await_checkpoint()
        self.folder.close()
        self.content |= changes
        self.start()

    def tick(self, rows=(), partition=None, behind=(), seconds=1, away=False, lost=False):
        """The rows go to the partitions in turn, unless those are named. Bytes are sent as they are."""
        self.now += seconds
        now = int(self.now * SECOND)
        self.checked = self.checked if away else now
        partitions = np.resize(np.array(self.partitions if partition is None else partition), len(rows))
        bodies = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
        typed, indices, coverage = self.intake(Messages(bodies, partitions), self.pipeline.engine.skipped)
        lag = {number: int(number in behind) for number in self.partitions}
        progress = Progress({"at": now}, lag, self.checked, "away" * away or None, ["some"] * lost)
        tick = tick_of(now, progress, typed, partitions[indices])
        self.checkpointer.step(typed, tick, coverage, progress.position)
        self._collect()

    @property
    def behind_the_clock(self):
        return self.now - self.pipeline.watermark / SECOND

    def flow(self, seconds, each=5):
        """Steady traffic in real time."""
        for _ in range(seconds):
            self.tick([point(self.now, f"h{number}") for number in range(each)])

    def wait(self, seconds, **details):
        for _ in range(seconds):
            self.tick(**details)

    def _collect(self):
        queue = outbox.Queue(self.folder.outbox, self.sink)
        if due := queue.due(10_000):
            self.alerts += due
            queue.settle(due)


class Running:
    """`stream-anomaly run` in a process of its own."""

    launch = staticmethod(afresh)  # in tests, conftest.py puts `Forked` here

    def __init__(self, folder, content, quiet=False, stdin=None, **variables):
        self._config = folder / "config.yaml"
        self._config.write_text(yaml.safe_dump({"metrics": 0} | content))
        self.process = self.launch(["run", "config.yaml"], folder, os.environ | variables, stdin)
        self._lines, self._quiet = [], quiet
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def log(self):
        return b"".join(self._lines).decode()

    def said(self, pattern):
        until(lambda: re.search(pattern, self.log) or not self._listener.is_alive(), 180)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def get(self, path):
        return web.get(f"http://{self.said(r'healthz are at (.*)')[1]}{path}")

    def metric(self, name):
        """The sum over all labels."""
        found = re.findall(
            rf"^(?:stream_anomaly_)?{name}(?:{{.*}})? (\S+)$", self.get("/metrics").text, re.MULTILINE
        )
        return sum(map(float, found))

    def ready(self):
        until(lambda: self.get("/healthz").is_success)
        return self

    @contextmanager
    def suspended(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def reload(self, content):
        """Returns what the log says of it."""
        before = self.log.count("the config was ")
        self._config.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.log.count("the config was ") > before, 180)
        return self.log.rpartition("the config was ")[2].splitlines()[0]

    def stop(self):
        self.process.terminate()
        self._listener.join(60)
        return self.process.wait(10)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        self._listener.join()
        if not self._quiet or failure:
            print(self.log, file=sys.stderr)

    def _listen(self):
        with self.process.stderr:
            for line in self.process.stderr:
                self._lines.append(line)
