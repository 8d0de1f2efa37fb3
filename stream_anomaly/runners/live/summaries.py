"""Folds a storm of alerts into one summary, for the sinks that people read.

A summary is an incident like any other. It resolves when the last incident in it has.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from stream_anomaly.alert import Alert
from stream_anomaly.engine.announcer import digest
from stream_anomaly.runners.live import notices, outbox
from stream_anomaly.runners.live.database import Database

_WINDOW = 60  # seconds, in which a monitor may send a few alerts of its own and one summary
_GATHER = 2  # seconds, so that a summary has the whole of a storm that came in several batches
_EXAMPLES = 5


class Summarizer:
    def __init__(self, ledger: Database, sink: str, most: int) -> None:
        self._ledger, self._sink, self._most = ledger, sink, most
        self._passed = defaultdict[str, list[float]](list)  # when each monitor's alerts went alone
        self._summed_up: dict[str, float] = {}

    def sort(self, hurry: bool) -> None:
        """Lets held alerts go, folds them, or leaves them for later. In a hurry none is left."""
        now, storms, alone = time.time(), [], []
        for monitor, (since, alerts) in self._held().items():
            passed = self._passed[monitor] = [when for when in self._passed[monitor] if when > now - _WINDOW]
            if not self._most or len(passed) + len(alerts) <= self._most:
                passed += [now] * len(alerts)
                alone += alerts
            elif hurry or now > max(since + _GATHER, self._summed_up.get(monitor, 0) + _WINDOW):
                self._summed_up[monitor] = now
                if len(alerts) > 1:
                    storms.append(alerts)
                else:
                    alone += alerts

        def change(connection: sqlite3.Connection) -> None:
            query = "UPDATE alerts SET state = 'due' WHERE incident = ? AND sink = ? AND state = 'held'"
            connection.executemany(query, [(alert.incident, self._sink) for alert in alone])
            for storm in storms:
                self._fold(connection, storm)
            self._resolve(connection)

        self._ledger.write(change)

    def _held(self) -> dict[str, tuple[float, list[Alert]]]:
        """The firing alerts of each monitor, and since when the first has waited."""
        held: dict[str, tuple[float, list[Alert]]] = {}
        query = "SELECT queued, alert FROM alerts WHERE state = 'held' AND sink = ? ORDER BY turn"
        for queued, text in self._ledger.read(query, self._sink):
            if (alert := outbox.decode(text)).status == "firing":
                held.setdefault(alert.monitor, (queued, []))[1].append(alert)
        return held

    def _fold(self, connection: sqlite3.Connection, storm: list[Alert]) -> None:
        summary = _summary(storm)
        query = "UPDATE alerts SET summary = ? WHERE incident = ? AND sink = ?"
        connection.executemany(query, [(summary.incident, alert.incident, self._sink) for alert in storm])
        query = "UPDATE alerts SET state = 'delivered' WHERE sink = ? AND id = ?"
        connection.executemany(query, [(self._sink, alert.id) for alert in storm])
        query = "SELECT max(open OR state = 'held') FROM alerts WHERE sink = ? AND summary = ?"
        (lasting,) = connection.execute(query, (self._sink, summary.incident)).fetchone()
        outbox.add(connection, [outbox.Parcel(summary, {self._sink: "due"}, lasting)], 0)

    def _resolve(self, connection: sqlite3.Connection) -> None:
        """Takes in the resolved alerts of folded incidents."""
        query = """UPDATE alerts SET state = 'delivered'
            WHERE state = 'held' AND sink = ? AND summary NOT NULL RETURNING summary, alert"""
        for summary, text in dict(connection.execute(query, (self._sink,)).fetchall()).items():
            query = """SELECT incident, alert FROM alerts
                WHERE sink = ?1 AND open AND ?2 IN (incident, summary) LIMIT 2"""
            still_open = connection.execute(query, (self._sink, summary)).fetchall()
            if [incident for incident, _ in still_open] == [summary]:
                first, last = outbox.decode(still_open[0][1]), outbox.decode(text)
                message = f"the incidents of {first.monitor} in the summary of {first.time} are all over"
                ending = notices.resolved(first, message, last.reason, last.time)
                outbox.add(connection, [outbox.Parcel(ending, {}, False)], 0)


def _summary(storm: Sequence[Alert]) -> Alert:
    worst = sorted(storm, key=lambda alert: (alert.severity != "critical", -(alert.score or 0)))
    incident = digest("summary", [alert.incident for alert in storm])
    examples = "".join(f"\n{alert.message}" for alert in worst[:_EXAMPLES])
    return msgspec.structs.replace(
        worst[0],
        id=digest(incident, "firing"),
        incident=incident,
        time=storm[-1].time,
        started=storm[0].started,
        labels={},
        message=f"{len(storm):,} alerts of {storm[0].monitor} fired together. The worst:{examples}",
        contributions=None,
        row=None,
    )
