"""All partitions of a Kafka topic."""

import time
from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field

from stream_anomaly.durations import MINUTE, SECOND
from stream_anomaly.errors import InputError
from stream_anomaly.settings import Duration
from stream_anomaly_connectors.decoders.formats import Formatted
from stream_anomaly_connectors.kafka.clients import library
from stream_anomaly_connectors.kafka.committer import Committer
from stream_anomaly_connectors.kafka.connection import Connection
from stream_anomaly_connectors.kafka.offset_monitor import Check, OffsetMonitor
from stream_anomaly_connectors.kafka.position import Position
from stream_anomaly_connectors.kafka.protocol import REQUEST_TIMEOUT, Consumer, OffsetOutOfRange, TopicState
from stream_anomaly_connectors.kafka.stalls import Stalls
from stream_anomaly_connectors.sources.decoding import DecodingReader
from stream_anomaly_connectors.sources.live import Messages, Progress, Reader, Source

_LONGEST_CLOSE = 2  # seconds; a broker that is away must not hold up the exit


class Kafka(Source, Connection, Formatted):
    group: str = Field("stream-anomaly", min_length=1)
    start: Literal["earliest", "latest"] = "earliest"
    longest_transaction: Duration = Field(5 * MINUTE, ge=SECOND)

    def open(self, position: dict[str, Any]) -> DecodingReader:
        decoder = self.decoder()
        return DecodingReader(KafkaReader(self, Position.parse(position, self.topic)), decoder, position)

    def reread(self) -> Reader:
        return self.model_copy(update={"start": "earliest"}).look({})

    @property
    def constants(self) -> dict[str, str]:
        return super().constants | {"_topic": self.topic}

    def owns(self, position: dict[str, Any]) -> bool:
        return position.get("topic") == self.topic

    def describe(self) -> str:
        return f"the topic {self.topic} at {', '.join(self.brokers)}"


class KafkaReader:
    """After any failure or change of the topic, it closes its consumer and opens another at its position."""

    def __init__(self, source: Kafka, position: Position) -> None:
        self._source, self._position = source, position
        self._check: Check | None = None  # the latest that the position is known to fit
        self._consumer: Consumer | None = None
        self._opened: float | None = None
        self._closed = time.monotonic()
        self._out_of_range: Collection[int] = ()
        self._lost: list[str] = []
        self._stalls = Stalls(source.longest_transaction)
        self._failure: str | None = None  # the last consumer's, until the next has proved to work
        self._unproven: set[int] = set()  # the partitions that have been stalled since that failure
        self._monitor, self._committer = OffsetMonitor(source, source.group), Committer(source, source.group)
        self._monitor.start()
        self._committer.start()

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        try:
            check = self._monitor.latest()
        except Exception as error:
            # A consumer might find a broker that is back before the monitor does. Its messages would
            # come along with the trouble, and the gap before them would be judged as an outage.
            self._close_consumer()
            self._failure = None
            return Messages(), self._progress(self._trouble(error))
        messages = Messages()
        try:
            if check and (consumer := self._consumer_for(check)):
                messages = self._poll(consumer, check, timeout, check.topic.bounds.keys() & paused)
        except OffsetOutOfRange as error:
            self._close_consumer()
            self._out_of_range = error.partitions
        except Exception as error:
            self._fail(self._trouble(error))
        return messages, self._progress(self._failure or self._stalls.long_transaction)

    def saved(self, position: dict[str, Any]) -> None:
        self._committer.offsets = Position.parse(position, self._source.topic).offsets

    def close(self) -> None:
        deadline = time.monotonic() + _LONGEST_CLOSE
        self._monitor.stopping.set()
        self._committer.stopping.set()
        self._close_consumer()
        for thread in (self._committer, self._monitor):
            thread.join(max(deadline - time.monotonic(), 0))

    def _consumer_for(self, check: Check) -> Consumer | None:
        if self._consumer and self._check and not _follows(check.topic, self._check.topic):
            self._close_consumer()
        if self._consumer:
            self._check = check
        elif check.monotonic > self._closed:  # the ends in an earlier check may lie before the position
            source, self._check = self._source, check
            self._lost += self._position.move_into(check.topic, source.start == "latest", self._out_of_range)
            self._out_of_range, self._closed = (), time.monotonic()
            offsets = {number: self._position.offsets[number] for number in check.topic.bounds}
            self._consumer = library(source).consumer(source, source.group, offsets)
            self._opened = time.monotonic()
        return self._consumer

    def _close_consumer(self) -> None:
        if consumer := self._consumer:
            self._consumer, self._closed = None, time.monotonic()
            consumer.close()

    def _fail(self, cause: str) -> None:
        self._close_consumer()
        self._failure, self._unproven = cause, set(self._position.offsets)

    def _poll(self, consumer: Consumer, check: Check, timeout: float, paused: set[int]) -> Messages:
        polled, offsets = consumer.poll(timeout, paused), self._position.offsets
        advanced = {number for number, offset in polled.positions.items() if offset != offsets[number]}
        offsets |= polled.positions
        stall = self._stalls.update(check, offsets, advanced | paused, None if advanced else timeout)
        # A new consumer's first polls succeed even where it is about to fail again. If those ended the
        # trouble, it would never last long enough for an alert.
        self._unproven &= self._stalls.stalled.keys()
        if stall:
            self._fail(stall)
        elif not self._unproven and (advanced or time.monotonic() - (self._opened or 0) > REQUEST_TIMEOUT):
            self._failure = None

        def origin(index: int) -> str:
            return f"partition {polled.partitions[index]}, offset {polled.offset(index)}"

        return Messages(polled.values, polled.partitions, origin, polled.timestamps)

    def _trouble(self, error: Exception) -> str:
        """An option is at fault only if it never worked. Later, a certificate may just be being replaced."""
        if isinstance(error, InputError) and self._opened is None:
            raise InputError(f"source: {error}") from None
        return self._source.without_secrets(str(error) or repr(error))

    def _progress(self, trouble: str | None) -> Progress:
        check, offsets, lost, self._lost = self._check, self._position.offsets, self._lost, []
        bounds = check.topic.bounds if check else {}
        lag = {number: max(one.end - offsets[number], 0) for number, one in bounds.items()}
        return Progress(self._position.as_dict(), lag, check.wall_clock if check else None, trouble, lost)


def _follows(topic: TopicState, before: TopicState) -> bool:
    """Whether it is the same topic with the same partitions, none of which has shrunk."""
    same = (topic.id, topic.bounds.keys()) == (before.id, before.bounds.keys())
    return same and all(one.end >= before.bounds[number].end for number, one in topic.bounds.items())
