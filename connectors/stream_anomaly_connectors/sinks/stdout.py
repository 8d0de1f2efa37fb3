"""JSON Lines on standard output."""

import sys
from collections.abc import Sequence

from stream_anomaly.alert import Alert
from stream_anomaly_connectors.sinks.sink import Sink, Undelivered, as_lines


class Stdout(Sink):
    batch = 500

    def send(self, alerts: Sequence[Alert]) -> None:
        try:
            sys.stdout.buffer.write(as_lines(alerts))
            sys.stdout.buffer.flush()
        except OSError as error:
            raise Undelivered(str(error.strerror)) from None
