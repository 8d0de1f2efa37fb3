"""Hundreds of crashes, at every kind of step, with a receiver that fails."""

import random
from collections import Counter

import numpy as np

from stream_anomaly.alerting import worker
from stream_anomaly.state.database import Database
from stream_anomaly_connectors.sinks.sink import Deferred, Sink, Undelivered
from tests.live.harness import NOON, Simulation

MONITORS = [
    {"name": "site", "every": "5s", "agg": "count"},
    {"name": "hosts", "key": "host", "value": "value", "alert": {"muted_by": "site"}},
]
STEP, TICKS = 4, 900  # seconds


class Crash(BaseException):
    pass


class Receiver(Sink):
    def send(self, alerts): ...


class Service(Simulation):
    """Reads a script from its saved position on, and leaves the alerts to the sink's worker."""

    def _collect(self):
        pass

    def play(self, script, before_each):
        position = self.checkpointer.cursor.position.get("at", NOON * 10**9) // 10**9
        self.now = position
        (sending,) = self.delivery.workers
        sending.finishing.set()
        sending._queue.retry_all(())  # as its thread does first
        for rows in script[(position - NOON) // STEP :]:
            before_each(self)
            self.tick(rows, seconds=STEP)
            self.checkpointer.await_checkpoint()  # so that a seed always gives the same crashes
            sending._round()
        self.checkpointer.commit([])
        while sending._round():
            pass


def script():
    """Spikes, outages that only the clock can end, and a field that is renamed for a while."""
    rng, ticks = np.random.default_rng(0), []
    for tick in range(TICKS):
        name, rows = "renamed" if 600 <= tick < 630 else "value", []
        for second in range(NOON + tick * STEP + 1, NOON + (tick + 1) * STEP + 1):
            for host in range(0 if tick > 200 and tick % 150 < 20 else 4):
                rows.append(
                    {
                        "time": second,
                        "host": host,
                        name: rng.normal(100, 2) * rng.choice([1, 9], p=[0.997, 0.003]),
                    }
                )
        ticks.append(rows)
    return ticks


def test_nothing_is_lost_or_contradicted(tmp_path, monkeypatch):
    chance, ticks, sinks = random.Random(0), script(), [{"type": f"{__name__}:Receiver"}]
    undisturbed, accepted, crashes = [], [], Counter()
    monkeypatch.setattr(Receiver, "send", lambda _, alerts: undisturbed.extend(alerts))
    Service(tmp_path / "undisturbed", *MONITORS, sinks=sinks).play(ticks, lambda _: None)

    def crash(where, share):
        if chance.random() < share:
            crashes[where] += 1
            raise Crash

    def send(_, alerts):
        if chance.random() < 0.3:
            raise chance.choice([Undelivered, Deferred])("no")
        accepted.extend(alerts)
        crash("after a send", 0.3 if crashes["after a send"] else 1)

    def write(database, change, write=Database.write):
        file = "checkpoint" if database._path.name == "state.db" else "outbox"
        crash(f"before a write to the {file}", 0.02)
        outcome = write(
            database, lambda connection: (change(connection), crash(f"within a write to the {file}", 0.02))[0]
        )
        crash(f"after a write to the {file}", 0.02)
        return outcome

    def between_steps(service):
        crash("between steps", 0.1)
        if chance.random() < 0.2:
            service.checkpointer.begin_checkpoint()
            service.checkpointer.await_checkpoint()

    service = Service(tmp_path / "crashing", *MONITORS, sinks=sinks)
    monkeypatch.setattr(Receiver, "send", send)
    monkeypatch.setattr(Database, "write", write)
    monkeypatch.setattr(worker, "_FIRST_PAUSE", 0)
    while True:
        try:
            service.folder.close()
            service.start()
            service.play(ticks, between_steps)
            break
        except Crash:
            continue

    assert crashes.total() > 200 and len(crashes) == 8
    assert {alert.monitor for alert in undisturbed} == {"site", "hosts", "_monitor"}
    assert {alert.id: alert for alert in accepted} == {alert.id: alert for alert in undisturbed}
    over = set()
    for alert in accepted:
        assert alert.status == "resolved" or alert.incident not in over
        over |= {alert.incident} if alert.status == "resolved" else set()
