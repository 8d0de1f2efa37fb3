"""JSON Lines on standard output."""

import sys
from collections.abc import Sequence

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.sink import Sink, Undelivered, as_lines


class Stdout(Sink):
    batch = 500

    def send(self, alerts: Sequence[Alert]) -> None:
        try:
            # A buffer of its own: were the pipe full, the lock on the shared one would block the exit.
            with open(sys.stdout.fileno(), "wb", closefd=False) as out:
                out.write(as_lines(alerts))
        except OSError as error:
            raise Undelivered(str(error.strerror)) from None
