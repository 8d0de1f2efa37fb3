"""The client protocol, with kafka-python."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.consumer import IsolationLevel, ListOffsetsRequest, OffsetSpec
from kafka.protocol.metadata import MetadataRequest

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.kafka.batches import PartitionRecords
from stream_anomaly_connectors.kafka.connection import Connection
from stream_anomaly_connectors.kafka.protocol import (
    MAX_POLL_MESSAGES,
    REQUEST_TIMEOUT,
    Bounds,
    KafkaTrouble,
    OffsetOutOfRange,
    Polled,
    TooLarge,
    TopicState,
)

_BOUNDS = (  # the requests for the fields of Bounds
    (OffsetSpec.EARLIEST, IsolationLevel.READ_UNCOMMITTED),
    (OffsetSpec.LATEST, IsolationLevel.READ_COMMITTED),
    (OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED),
)
_CLOSED_AT_LOGIN = "the broker closed the connection during authentication; check the username and password"


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Counts why connections fail. The library retries them, and raises only a timeout in the end."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(NetworkSelector(**settings), **settings)
        self.failures: Counter[str] = Counter()

    def get_connection(self, node_id: Any, *args: Any, **kwargs: Any) -> Any:
        known = self._conns.get(node_id)
        connection = super().get_connection(node_id, *args, **kwargs)
        if connection is not known:
            connection.init_future.add_errback(self._count, connection)
        return connection

    def _count(self, connection: Any, error: Exception) -> None:
        # A broker refuses a password and closes the socket, and the library may notice only the second.
        at_login = connection.sasl_enabled and connection.parser is not None
        closed = at_login and isinstance(error, errors.KafkaConnectionError)
        self.failures[_CLOSED_AT_LOGIN if closed else _text(error)] += 1


def _text(error: Exception) -> str:
    """Names the error's class once. The library's own errors do so themselves."""
    return str(error) if isinstance(error, errors.KafkaError) else f"{type(error).__name__}: {error}"


class _Client:
    def __init__(self, connection: Connection, kind: Any, **own: Any) -> None:
        self._connection, self._topic = connection, connection.topic
        settings: dict[str, Any] = {
            "bootstrap_servers": list(connection.brokers),
            "client_id": f"stream-anomaly-{connection.topic}",
            "security_protocol": connection.protocol,
            "bootstrap_timeout_ms": REQUEST_TIMEOUT * 1000,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
        }
        if tls := connection.tls:
            files = {"ssl_cafile": tls.ca, "ssl_certfile": tls.certificate, "ssl_keyfile": tls.key}
            settings |= {name: str(path) for name, path in files.items() if path}
            settings["ssl_password"] = tls.password and tls.password.get_secret_value()
        if sasl := connection.sasl:
            settings["sasl_mechanism"], settings["sasl_plain_username"] = sasl.mechanism, sasl.username
            settings["sasl_plain_password"] = sasl.password.get_secret_value()
        for name, value in connection.options.items():
            if name not in kind.DEFAULT_CONFIG:
                raise InputError(f"options: kafka-python's {kind.__name__} has no option {name!r}")
            own[name] = tuple(value) if name == "api_version" and isinstance(value, list) else value
        self._network: Any = None
        self._connections: Any = None
        try:
            self._client = kind(**settings | own, kafka_client=self._make_network)
        except Exception as error:
            trouble = self._trouble(error)
            if self._network:  # a failed constructor leaves its thread running
                self._network.close()
            bad_option = isinstance(error, errors.KafkaConfigurationError | TypeError | ValueError)
            raise (InputError(f"options: {trouble}") if bad_option else trouble) from None

    def _make_network(self, **settings: Any) -> Any:
        self._connections = _Connections(**settings)
        # The library takes this option, but doesn't pass it on to its metadata requests.
        self._connections.cluster.config["allow_auto_create_topics"] = settings["allow_auto_create_topics"]
        self._network = KafkaNetClient(self._connections._net, self._connections)
        return self._network

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._connections.failures = Counter()
        try:
            yield
        except Exception as error:
            raise self._trouble(error) from None

    def _trouble(self, error: Exception) -> KafkaTrouble:
        if isinstance(error, errors.OffsetOutOfRangeError):
            return OffsetOutOfRange([one.partition for one in error.args[0]])
        if isinstance(error, errors.LogTruncationError):
            return OffsetOutOfRange([one.partition for one in error.divergent_offsets])
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            return KafkaTrouble(f"Topic {self._topic} not found")
        text = _text(error)
        if isinstance(error, errors.KafkaTimeoutError) and self._connections.failures:
            # The most common cause, since the last attempt is often cut short by the timeout itself.
            ((text, _),) = self._connections.failures.copy().most_common(1)
        kind = TooLarge if isinstance(error, errors.MessageSizeTooLargeError) else KafkaTrouble
        return kind(self._connection.without_secrets(text))


class _ConsumerClient(_Client):
    def __init__(self, connection: Connection, **own: Any) -> None:
        own |= {"enable_auto_commit": False, "allow_auto_create_topics": False}
        super().__init__(connection, KafkaConsumer, **own)

    def close(self) -> None:
        with suppress(Exception):
            self._client.close(autocommit=False, timeout_ms=500)

    def _named(self, partitions: Collection[int]) -> list[Any]:
        return [TopicPartition(self._topic, number) for number in partitions]


class PythonAdmin(_ConsumerClient):
    def __init__(self, connection: Connection, group: str) -> None:
        super().__init__(connection, group_id=group)

    def describe(self) -> TopicState:
        with self._explained():
            self._client.bootstrap(REQUEST_TIMEOUT * 1000)  # the constructor doesn't, given an `api_version`
            state: TopicState = self._connections.run(self._describe)
        return state

    def commit(self, offsets: Mapping[int, int]) -> None:
        marks = dict(zip(self._named(offsets), map(OffsetAndMetadata, offsets.values()), strict=True))
        with self._explained():
            self._client.commit(marks, REQUEST_TIMEOUT * 1000)

    async def _describe(self) -> TopicState:
        """KafkaConsumer has no call for a topic's id, and gives the ends at one isolation level only."""
        asked = [MetadataRequest.MetadataRequestTopic(name=self._topic)]
        metadata = await self._send(MetadataRequest(topics=asked, allow_auto_topic_creation=False))
        self._connections.cluster.update_metadata(metadata)  # for the leaders' addresses
        (topic,) = metadata.topics
        if topic.error_code:
            raise errors.for_code(topic.error_code)(self._topic)
        by_leader, offsets = defaultdict(list), defaultdict(list)
        for partition in topic.partitions:
            if partition.leader_id < 0:
                raise errors.LeaderNotAvailableError(f"partition {partition.partition_index}")
            by_leader[partition.leader_id].append(partition.partition_index)
        for spec, isolation in _BOUNDS:
            for answer in [self._list_offsets(*led, spec, isolation) for led in by_leader.items()]:
                for partition in (await answer).topics[0].partitions:
                    if partition.error_code:
                        raise errors.for_code(partition.error_code)(f"partition {partition.partition_index}")
                    offsets[partition.partition_index].append(partition.offset)
        return TopicState(topic.topic_id, {number: Bounds(*three) for number, three in offsets.items()})

    def _list_offsets(self, leader: int, partitions: list[int], spec: int, isolation: int) -> Any:
        kind = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
        asked = [kind(partition_index=one, current_leader_epoch=-1, timestamp=spec) for one in partitions]
        request = ListOffsetsRequest(replica_id=-1, isolation_level=isolation, topics=[(self._topic, asked)])
        return self._send(request, leader)

    def _send(self, request: Any, broker: int | None = None) -> Any:
        return self._connections.wait_for(self._connections.send(request, broker), REQUEST_TIMEOUT * 1000)


class PythonConsumer(_ConsumerClient):
    def __init__(self, connection: Connection, _group: str, offsets: Mapping[int, int]) -> None:
        """It gets no group, or each poll would need the group's coordinator and the right to use it."""
        super().__init__(
            connection,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=100,
            max_poll_records=MAX_POLL_MESSAGES,
        )
        self._partitions, self._topic_id = self._named(offsets), None
        with self._explained():
            self._client._fetcher.PartitionRecords = PartitionRecords
            self._client.assign(self._partitions)
            for one in self._partitions:
                self._client.seek(one, offsets[one.partition])

    def poll(self, timeout: float, paused: Collection[int]) -> Polled:
        with self._explained():
            before, now = self._client.paused(), set(self._named(paused))
            self._client.pause(*now - before)
            self._client.resume(*before - now)
            runs = self._client.poll(timeout * 1000)
            # The library fetches by name, so in a recreated topic it would go on at the old offsets.
            known, self._topic_id = self._topic_id, self._connections.cluster.topic_id(self._topic)
            if known and known != self._topic_id:
                raise errors.OffsetOutOfRangeError(self._partitions)
            # Not KafkaConsumer.position, which may raise the next poll's error and so drop these records.
            assigned = self._client._subscription.assignment
            positions = {one.partition: assigned[one].position.offset for one in self._partitions}
        records = list(chain.from_iterable(runs.values()))
        return Polled(
            [record[0] for record in records],
            list(chain.from_iterable([one.partition] * len(run) for one, run in runs.items())),
            lambda index: records[index][1],
            lambda: [record[2] for record in records],
            positions,
        )


class PythonProducer(_Client):
    def __init__(self, connection: Connection, compression: str | None, timeout: float) -> None:
        self._timeout = timeout
        super().__init__(connection, KafkaProducer, compression_type=compression, max_block_ms=timeout * 1000)

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        cluster = self._connections.cluster
        with self._explained():
            try:
                for sent in [self._client.send(self._topic, value, key) for key, value in messages]:
                    sent.get(self._timeout)
            except errors.KafkaTimeoutError:
                answered = cluster.brokers() and not self._connections.failures
                if answered and not cluster.partitions_for_topic(self._topic):
                    raise errors.UnknownTopicOrPartitionError from None
                raise

    def close(self) -> None:
        self._client.close(timeout=0)
