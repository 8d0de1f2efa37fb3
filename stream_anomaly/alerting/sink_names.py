"""A sink without a name keeps the one that it had, and so its queue, when others are moved or removed."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Collection, Sequence
from itertools import count

from pydantic import SecretStr

from stream_anomaly.state.database import Database
from stream_anomaly_connectors.sinks.sink import Sink

_SCHEMA = "CREATE TABLE IF NOT EXISTS sinks (name TEXT PRIMARY KEY, digest TEXT NOT NULL)"
_DIGITS = 5  # enough to tell a few sinks apart, and too few to confirm a guessed secret


def with_earlier_names(sinks: Sequence[Sink], given: Collection[str], database: Database) -> list[Sink]:
    """`given` has the names that the config sets. One with a new address takes its place's name, if free."""
    database.write(lambda connection: connection.execute(_SCHEMA))
    earlier, digests = dict(database.read("SELECT * FROM sinks")), list(map(_digest, sinks))
    names = {
        place: sink.name
        for place, sink in enumerate(sinks)
        if sink.name in given or earlier.get(sink.name) == digests[place]
    }
    for name, digest in earlier.items():
        moved = [place for place, own in enumerate(digests) if own == digest and place not in names]
        if moved and name not in names.values():
            names[moved[0]] = name
    for place, sink in enumerate(sinks):
        taken, kind = {*names.values(), *earlier}, re.sub(r"-\d+$", "", sink.name)
        unused = next(name for number in count(2) if (name := f"{kind}-{number}") not in taken)
        names.setdefault(place, unused if sink.name in names.values() else sink.name)

    def record(connection: sqlite3.Connection) -> None:
        rows = [(name, digests[place]) for place, name in names.items()]
        connection.executemany("REPLACE INTO sinks VALUES (?, ?)", rows)

    database.write(record)
    return [
        sink if sink.name == names[place] else sink.model_copy(update={"name": names[place]})
        for place, sink in enumerate(sinks)
    ]


def _digest(sink: Sink) -> str:
    """Of its type and its receiver's settings, but not of its route."""
    settings = {name: own for name, own in sink.model_dump().items() if name not in Sink.model_fields}
    text = json.dumps(
        [type(sink).__name__, settings],
        default=lambda own: own.get_secret_value() if isinstance(own, SecretStr) else str(own),
    )
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
