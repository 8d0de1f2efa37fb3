import gc
import json
import os
import random
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)
from kafka import KafkaConsumer
from kafka.errors import CorruptRecordError, KafkaConnectionError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.kafka import committer, confluent, offset_monitor, python, stalls
from stream_anomaly_connectors.kafka.batches import PartitionRecords
from stream_anomaly_connectors.kafka.clients import library
from stream_anomaly_connectors.kafka.protocol import KafkaTrouble, Polled
from stream_anomaly_connectors.sources.kafka import Kafka
from tests.services import (
    REAL_KAFKA,
    Topic,
    both_clients,
    free_address,
    needs_own_kafka,
    needs_real_kafka,
    until,
)

ADMINS = {"kafka-python": python.PythonAdmin, "confluent": confluent.ConfluentAdmin}


class Reading:
    """A reader, with all that it has handed over."""

    def __init__(self, source, position=None):
        self.reader = source.open(json.loads(json.dumps(position or {})))
        self.bodies, self.lost, self.troubles, self.paused = [], [], [], set()

    def once(self):
        self.messages, self.progress = self.reader.read(0.02, self.paused)
        self.bodies += self.messages.bodies
        self.lost += self.progress.lost
        self.troubles.append(self.progress.trouble)
        return self.progress

    def take(self, count):
        until(lambda: self.once() and len(self.bodies) >= count)
        taken, self.bodies = self.bodies, []
        return taken

    def checked_again(self):
        now = time.time_ns()
        until(lambda: (self.once().checked or 0) > now)
        return self.progress

    def to_the_end(self):
        self.checked_again()
        until(lambda: not any(self.once().lag.values()))
        return self.take(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()


def numbers(start, end):
    return [b"%03d" % number for number in range(start, end)]


def source_of(topic, client, **changes):
    return Kafka.parse(topic.settings(client) | changes)


def position_at_the_end(topic, client):
    with Reading(source_of(topic, client)) as reading:
        reading.to_the_end()
    return reading.progress.position


def around_poll(monkeypatch, client, wrapper):
    """Calls the wrapper with what the library's own poll returns."""
    if client == "confluent":

        class Wrapped(Consumer):
            def consume(self, *arguments):
                return wrapper(super().consume(*arguments))

        monkeypatch.setattr(confluent, "Consumer", Wrapped)
    else:
        poll = KafkaConsumer.poll
        monkeypatch.setattr(KafkaConsumer, "poll", lambda *arguments: wrapper(poll(*arguments)))


def transactional(topic, name="a"):
    settings = {"bootstrap.servers": topic.brokers, "transactional.id": topic.name + name, "log_level": 0}
    producer = Producer(settings | {"transaction.timeout.ms": 600_000})
    producer.init_transactions(60)
    return producer


def begin(producer, topic, bodies, partition=0, **details):
    producer.begin_transaction()
    for body in bodies:
        producer.produce(topic.name, body, partition=partition, **details)
    assert producer.flush(60) == 0
    return producer


def allow_only(topic, kind, name, operation):
    """On the broker of .ci/kafka, a resource with a rule is closed to all that no rule allows."""
    rule = AclBinding(
        kind, name, ResourcePatternType.LITERAL, "User:*", "*", operation, AclPermissionType.ALLOW
    )
    topic.admin.create_acls([rule])[rule].result(30)


@both_clients
def test_a_new_reader_goes_on_from_the_position_and_the_group_learns_it(client):
    topic = Topic()
    source = source_of(topic, client, group=topic.name)
    topic.send(numbers(0, 40), timestamp=1_700_000_000_000)
    with Reading(source) as first:
        assert sorted(first.take(40)) == numbers(0, 40)
        assert set(first.messages.timestamps()) == {1_700_000_000_000}
        first.reader.saved(first.progress.position)
        monitor = Consumer({"bootstrap.servers": topic.brokers, "group.id": topic.name, "log_level": 0})
        until(lambda: monitor.committed([TopicPartition(topic.name, 3)], 30)[0].offset == 10)
        monitor.close()
    topic.send(numbers(40, 50))
    with Reading(source, first.progress.position) as second:
        assert sorted(second.to_the_end()) == numbers(40, 50)


@both_clients
def test_a_start_at_the_latest_leaves_the_backlog(client):
    topic = Topic()
    topic.send(numbers(0, 8))
    with Reading(source_of(topic, client, start="latest")) as reading:
        assert reading.to_the_end() == []
        topic.send([b"new"])
        assert reading.take(1) == [b"new"]


@both_clients
def test_a_paused_partition_waits_and_loses_nothing(client):
    topic = Topic()
    topic.send(numbers(0, 4))
    with Reading(source_of(topic, client)) as reading:
        reading.take(4)
        reading.paused = {0}
        reading.once()
        topic.send(numbers(4, 8))
        until(lambda: reading.once().lag == {0: 1, 1: 0, 2: 0, 3: 0} and len(reading.bodies) == 3)
        reading.paused = set()
        assert sorted(reading.to_the_end()) == numbers(4, 8)


@both_clients
def test_pauses_amid_a_backlog_lose_and_repeat_nothing(client, monkeypatch):
    for module in (python, confluent):
        monkeypatch.setattr(module, "MAX_POLL_MESSAGES", 50)
    topic, choices = Topic(), random.Random(1)
    topic.send(numbers(0, 1000))
    with Reading(source_of(topic, client)) as reading:

        def read_with_other_pauses():
            reading.paused = set(choices.sample(range(4), 2))
            for _ in range(3):
                reading.once()
                assert not reading.paused.intersection(reading.messages.lanes)
            return len(reading.bodies) > 600

        until(read_with_other_pauses)
        reading.paused = set()
        assert sorted(reading.to_the_end()) == numbers(0, 1000)


@both_clients
def test_an_offset_that_expires_is_reported_and_the_rest_is_read(client):
    topic = Topic()
    topic.send([b"first"], 0)
    with Reading(source_of(topic, client)) as reading:
        reading.take(1)
        position, reading.paused = reading.progress.position, {0}
        for _ in range(10):  # until the last fetch has come back
            reading.once()
            time.sleep(0.03)
        topic.send([b"x" * 500_000] * 14 + [b"last"], 0)
        if REAL_KAFKA:
            (deleted,) = topic.admin.delete_records([TopicPartition(topic.name, 0, 8)]).values()
            deleted.result(30)
        reading.paused = set()
        assert reading.to_the_end()[-1] == b"last"
        assert ["expired unread" in loss for loss in reading.lost] == [True]
    with Reading(source_of(topic, client), position) as restarted:
        assert restarted.to_the_end()[-1] == b"last"
        assert restarted.lost == reading.lost


@both_clients
@pytest.mark.parametrize("before", [{}, {"path": "rows.csv"}, {"topic": "another", "offsets": {"0": 7}}])
def test_a_stop_before_the_first_read_commits_nothing(client, before, monkeypatch):
    commits = []
    monkeypatch.setattr(ADMINS[client], "commit", lambda _, offsets: commits.append(offsets))
    with Reading(source_of(Topic(), client), before) as reading:
        reading.reader.saved(before)
    assert commits == []


@both_clients
@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("broken"),
        ValueError("broken"),
        KafkaConnectionError("broken"),
        KafkaException(KafkaError(KafkaError._BAD_MSG, "broken")),
    ],
    ids=lambda error: type(error).__name__,
)
def test_any_error_of_a_poll_is_trouble_until_it_is_over_and_loses_nothing(client, error, monkeypatch):
    failures, mended = [], threading.Event()

    def failing(polled):
        if polled and not mended.is_set():
            failures.append(error)
            raise error
        return polled

    around_poll(monkeypatch, client, failing)
    topic = Topic()
    topic.send(numbers(0, 8))
    with Reading(source_of(topic, client)) as reading:
        until(lambda: reading.once().trouble)
        reading.troubles.clear()
        until(lambda: reading.once() and len(failures) == 3)
        assert all("broken" in (trouble or "") for trouble in reading.troubles)
        assert reading.progress.lag == dict.fromkeys(range(4), 2)
        mended.set()
        assert (sorted(reading.to_the_end()), reading.progress.trouble) == (numbers(0, 8), None)


@both_clients
@pytest.mark.parametrize("error", [KeyError("odd"), InputError("options: odd certificate")], ids=repr)
def test_any_error_of_the_offset_monitor_is_trouble_until_it_is_over(client, error, monkeypatch):
    def describe(_):
        raise error

    topic = Topic()
    with Reading(source_of(topic, client)) as reading:
        reading.to_the_end()
        with monkeypatch.context() as broken:
            broken.setattr(offset_monitor, "REQUEST_TIMEOUT", 0)
            broken.setattr(ADMINS[client], "describe", describe)
            assert "odd" in until(lambda: reading.once().trouble)
            topic.send([b"later"])
        assert (reading.to_the_end(), reading.progress.trouble) == ([b"later"], None)


@both_clients
def test_the_time_of_a_check_is_from_before_the_brokers_were_asked(client, monkeypatch):
    """As if the process were suspended each time between the brokers' answer and its use."""
    topic, describe, written = Topic(), ADMINS[client].describe, []

    def describe_and_fall_behind(admin):
        answer = describe(admin)
        topic.send([b"meanwhile"], 0)
        written.append(time.time_ns())
        return answer

    monkeypatch.setattr(ADMINS[client], "describe", describe_and_fall_behind)
    with Reading(source_of(topic, client)) as reading:
        reading.paused = {0}
        for _ in range(2):
            progress = reading.checked_again()
            assert progress.lag[0] == sum(when < progress.checked for when in written)


def test_a_partition_that_gives_nothing_of_what_it_has_is_trouble_and_gets_a_new_consumer(monkeypatch):
    def poll_and_stay_stuck(consumer, *_):
        consumer.poll = lambda *_: Polled([], [], int, list, {})
        return consumer.poll()

    topic = Topic()
    topic.send([b"unreachable"], 2)
    with Reading(source_of(topic, "confluent")) as reading:
        with monkeypatch.context() as stuck:
            stuck.setattr(stalls, "_LONGEST_STALL", 0.05)
            stuck.setattr(confluent.ConfluentConsumer, "poll", poll_and_stay_stuck)
            assert until(lambda: reading.once().trouble).startswith("partition 2 has unread")
        assert (reading.take(1), reading.progress.trouble) == ([b"unreachable"], None)


@both_clients
def test_a_broker_that_is_away_is_trouble_not_silence(client, monkeypatch):
    for module in (python, confluent):
        monkeypatch.setattr(module, "REQUEST_TIMEOUT", 1)
    with Reading(Kafka.parse({"brokers": free_address(), "topic": "t", "client": client})) as reading:
        assert "refused" in until(lambda: reading.once().trouble).lower()
        assert reading.progress.checked is None


@both_clients
def test_a_long_outage_leaks_no_sockets(client, monkeypatch, caplog):
    caplog.set_level("CRITICAL", "kafka")  # a kept log record keeps its exception, and so the socket
    for module in (python, confluent):
        monkeypatch.setattr(module, "REQUEST_TIMEOUT", 0.1)
    monkeypatch.setattr(offset_monitor, "_RETRY_AFTER", 0)
    open_files, make = [], ADMINS[client].__init__

    def count_and_make(*arguments):
        open_files.append(len(list(Path("/dev/fd").iterdir())))
        make(*arguments)

    monkeypatch.setattr(ADMINS[client], "__init__", count_and_make)
    gc.disable()  # as good as the service's high threshold
    try:
        with Reading(Kafka.parse({"brokers": free_address(), "topic": "t", "client": client})) as reading:
            until(lambda: reading.once() and len(open_files) > 12)
    finally:
        gc.enable()
    assert min(open_files[10:]) <= max(open_files[:4])


@both_clients
def test_an_unknown_option_is_an_error_that_keeps_the_secret(client):
    settings = {"brokers": free_address(), "topic": "t", "client": client, "options": {"pasword": "hunter2"}}
    with Reading(Kafka.parse(settings)) as reading, pytest.raises(InputError, match="pasword") as caught:
        reading.take(1)
    assert "hunter2" not in str(caught.value)


@needs_real_kafka
@both_clients
def test_a_missing_topic_is_named_and_not_made(client):
    with Reading(Kafka.parse({"brokers": REAL_KAFKA, "topic": "never-made", "client": client})) as reading:
        assert until(lambda: reading.once().trouble).startswith("Topic never-made not found")


@needs_real_kafka
@both_clients
def test_added_partitions_are_read_from_their_start(client):
    topic = Topic()
    with Reading(source_of(topic, client, start="latest")) as reading:
        reading.to_the_end()
        topic.admin.create_partitions([NewPartitions(topic.name, 6)])[topic.name].result(30)
        until(lambda: len(topic.producer.list_topics(topic.name, 10).topics[topic.name].partitions) == 6)
        topic.send(numbers(0, 3), 5)
        assert reading.take(3) == numbers(0, 3)


@needs_real_kafka
@both_clients
def test_an_aborted_transaction_is_not_read_and_leaves_no_lag(client):
    topic = Topic()
    producer = transactional(topic)
    begin(producer, topic, [b"kept"]).commit_transaction()
    begin(producer, topic, [b"aborted"]).abort_transaction()
    with Reading(source_of(topic, client)) as reading:
        assert reading.to_the_end() == [b"kept"]


@needs_real_kafka
@both_clients
@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_an_open_transaction_is_lag_until_it_commits(client, start):
    topic = Topic()
    producer = begin(transactional(topic), topic, numbers(0, 3), partition=2)
    topic.send(numbers(3, 5), 2)
    with Reading(source_of(topic, client, start=start)) as reading:
        reading.checked_again()
        assert (reading.checked_again().lag, reading.bodies) == ({0: 0, 1: 0, 2: 5, 3: 0}, [])
        producer.commit_transaction()
        assert reading.to_the_end() == numbers(0, 5)
    assert not any(reading.troubles)


@needs_real_kafka
@both_clients
def test_a_long_transaction_is_trouble_that_names_its_partition(client):
    """It lies behind an aborted record, which the reader has to pass with no marker to show the way."""
    topic = Topic()
    aborted = begin(transactional(topic, "a"), topic, [b"aborted"], partition=2)
    hanging = begin(transactional(topic, "b"), topic, [b"slow"], partition=2)
    aborted.abort_transaction()
    with Reading(source_of(topic, client, longest_transaction="1s")) as reading:
        expected = "partition 2 is blocked at offset 1 by a transaction that has been open for over 1s"
        until(lambda: reading.once().trouble == expected)
        topic.send([b"elsewhere"], 0)
        assert (reading.take(1), reading.progress.trouble) == ([b"elsewhere"], expected)
        hanging.commit_transaction()
        assert (reading.to_the_end(), reading.progress.trouble) == ([b"slow"], None)


@needs_own_kafka
def test_a_compacted_topic_with_an_empty_control_batch_is_read():
    eager = {"segment.ms": "100", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(config={"cleanup.policy": "compact"} | eager)
    begin(transactional(topic), topic, [b"aborted"], key=b"key")
    transactional(topic)  # which aborts it, with a marker that stays as this producer's only batch
    folder = Path(os.environ["TEST_KAFKA_HOME"], "data", f"{topic.name}-0")

    def has_empty_control_batch():
        topic.send([b"newer"], 0, key=b"key")
        time.sleep(0.2)
        with suppress(FileNotFoundError):  # the cleaner is replacing it
            segment = MemoryRecords(min(folder.glob("*.log")).read_bytes())
            return any(one.is_control_batch and not list(one) for one in iter(segment.next_batch, None))

    until(has_empty_control_batch)
    topic.send([b"last"], 0, key=b"other")
    for client in ADMINS:
        with Reading(source_of(topic, client)) as reading:
            assert reading.to_the_end()[-2:] == [b"newer", b"last"]
        assert not any(reading.troubles)


@needs_real_kafka
@both_clients
@pytest.mark.parametrize("refilled", [4, 16])
def test_a_topic_recreated_during_a_stop_is_read_from_its_start(client, refilled):
    topic = Topic()
    topic.send(numbers(100, 108))
    position = position_at_the_end(topic, client)
    topic.delete()
    Topic(name=topic.name).send(numbers(0, refilled))
    with Reading(source_of(topic, client, start="latest"), position) as reading:
        assert sorted(reading.to_the_end()) == numbers(0, refilled)
    assert ["recreated" in loss for loss in reading.lost] == [True]


@needs_real_kafka
@both_clients
def test_a_topic_recreated_while_it_is_read_is_read_from_its_start(client, monkeypatch):
    monkeypatch.setattr(offset_monitor, "REQUEST_TIMEOUT", 0)
    topic = Topic()
    topic.send(numbers(100, 108))
    with Reading(source_of(topic, client)) as reading:
        reading.take(8)
        topic.delete()
        assert "not found" in until(lambda: reading.once().trouble)
        Topic(name=topic.name).send(numbers(0, 16))
        until(lambda: reading.once() and reading.lost)
        assert sorted(reading.to_the_end()) == numbers(0, 16)
    assert ["recreated" in loss for loss in reading.lost] == [True]


@needs_real_kafka
@both_clients
def test_a_topic_recreated_between_two_checks_loses_no_message(client, monkeypatch):
    topic, recreating, describe = Topic(), threading.Lock(), ADMINS[client].describe

    def describe_unless_recreating(admin):
        with recreating:
            return describe(admin)

    monkeypatch.setattr(ADMINS[client], "describe", describe_unless_recreating)
    topic.send(numbers(100, 108))
    with Reading(source_of(topic, client)) as reading:
        reading.take(8)
        with recreating:
            topic.delete()
            Topic(name=topic.name).send(numbers(0, 16))
        until(lambda: reading.once() and reading.lost)
        assert set(reading.to_the_end()) == set(numbers(0, 16))
    assert ["recreated" in loss for loss in reading.lost] == [True]


@needs_real_kafka
def test_both_clients_save_the_same_position():
    topic = Topic()
    topic.send(numbers(0, 8))
    one, other = (position_at_the_end(topic, client) for client in ADMINS)
    assert one == other and one["topic_id"]


@both_clients
@pytest.mark.parametrize("with_id", [True, False])
def test_an_offset_just_past_the_end_goes_on_from_the_end(client, with_id):
    topic = Topic()
    topic.send(numbers(0, 40))
    position = position_at_the_end(topic, client) if with_id else {"topic": topic.name}
    with Reading(source_of(topic, client), position | {"offsets": {0: 10, 1: 11, 2: 10, 3: 10}}) as reading:
        assert reading.to_the_end() == []
        topic.send([b"next"], 1)
        assert reading.take(1) == [b"next"]
    assert reading.lost == ["partition 1 at offset 11: it was truncated; going on from offset 10"]


@both_clients
@pytest.mark.parametrize(("offset", "first_read", "losses"), [(3, 12, 0), (1000, 0, 1)])
def test_a_position_of_format_1_goes_on_unless_most_of_it_is_gone(client, offset, first_read, losses):
    topic = Topic()
    topic.send(numbers(0, 20))
    position = {"topic": topic.name, "offsets": dict.fromkeys("0123", offset)}
    with Reading(source_of(topic, client), position) as reading:
        assert (sorted(reading.to_the_end()), len(reading.lost)) == (numbers(first_read, 20), losses)
    assert reading.progress.position == position_at_the_end(topic, client)


@needs_own_kafka
@both_clients
def test_a_denied_group_costs_only_a_warning(client, caplog, monkeypatch):
    monkeypatch.setattr(committer, "_COMMIT_EVERY", 0.1)
    topic = Topic()
    allow_only(topic, ResourceType.GROUP, topic.name, AclOperation.DESCRIBE_CONFIGS)
    topic.send(numbers(0, 4))
    with Reading(source_of(topic, client, group=topic.name)) as reading:
        assert sorted(reading.take(4)) == numbers(0, 4)
        reading.reader.saved(reading.progress.position)
        until(lambda: reading.once() and f"cannot commit to the group {topic.name}" in caplog.text)
        topic.send([b"later"])
        assert reading.to_the_end() == [b"later"]
    assert not any(reading.troubles)


@needs_own_kafka
@both_clients
def test_a_topic_that_may_be_described_but_not_read_is_trouble_until_it_may(client):
    topic = Topic()
    topic.send([b"guarded"])
    allow_only(topic, ResourceType.TOPIC, topic.name, AclOperation.DESCRIBE)
    with Reading(source_of(topic, client)) as reading:
        assert "authorization" in until(lambda: reading.once().trouble).lower()
        reading.troubles.clear()
        for _ in range(3):
            reading.checked_again()
        assert all(reading.troubles)
        allow_only(topic, ResourceType.TOPIC, topic.name, AclOperation.READ)
        assert (reading.to_the_end(), reading.progress.trouble) == ([b"guarded"], None)


def secured(topic, client, mechanism="PLAIN", password=None, **changes):
    sasl = {
        "mechanism": mechanism,
        "username": "tester",
        "password": password or os.environ["TEST_KAFKA_PASSWORD"],
    }
    tls = {"ca": f"{os.environ['TEST_KAFKA_HOME']}/ca.pem"}
    own = {"brokers": os.environ["TEST_KAFKA_SECURE"], "sasl": sasl, "tls": tls}
    return Kafka.parse(topic.settings(client) | own | changes)


@needs_own_kafka
@both_clients
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls(client, mechanism):
    topic = Topic()
    topic.send([b"private"])
    with Reading(secured(topic, client, mechanism)) as reading:
        assert reading.take(1) == [b"private"]


@needs_own_kafka
@both_clients
def test_a_wrong_password_and_an_unknown_authority_are_named(client):
    topic = Topic()
    with (
        Reading(secured(topic, client, password="hunter2")) as one,
        Reading(secured(Topic(), client, tls=True)) as two,
    ):
        assert "authentication" in until(lambda: one.once().trouble).lower()
        assert "hunter2" not in one.progress.trouble
        assert "certificate" in until(lambda: two.once().trouble).lower()


def test_a_check_that_hangs_is_trouble_and_messages_wait_until_that_is_over(monkeypatch):
    topic, answered, describe = Topic(), threading.Event(), python.PythonAdmin.describe
    with Reading(source_of(topic, "kafka-python")) as reading:
        reading.to_the_end()
        monkeypatch.setattr(
            python.PythonAdmin, "describe", lambda admin: answered.wait(60) and describe(admin)
        )
        monkeypatch.setattr(offset_monitor, "_LONGEST_CHECK", 1)
        assert until(lambda: reading.once().trouble) == "no broker answers"
        topic.send([b"later"])
        assert all(reading.once().trouble and not reading.bodies for _ in range(20))
        answered.set()
        assert reading.take(1) == [b"later"]


@both_clients
def test_a_commit_that_hangs_holds_nothing_up(client, monkeypatch):
    topic, asked, answered = Topic(), threading.Event(), threading.Event()
    monkeypatch.setattr(committer, "_COMMIT_EVERY", 0.1)
    monkeypatch.setattr(ADMINS[client], "commit", lambda *_: asked.set() or answered.wait(600))
    with Reading(source_of(topic, client)) as reading:
        reading.reader.saved(reading.checked_again().position)
        until(asked.is_set)
        topic.send([b"later"])
        assert reading.to_the_end() == [b"later"]
        answered.set()


@needs_own_kafka
@both_clients
def test_a_producer_names_a_wrong_password(client):
    source = secured(Topic(), client, password="hunter2")
    with (
        pytest.raises(KafkaTrouble, match=r"(?i)authentication"),
        closing(library(source).producer(source, None, 3)) as producer,
    ):
        producer.send([(b"key", b"value")])


def test_a_password_goes_over_tls_unless_told_otherwise():
    settings = {"brokers": "a:1, b:2", "topic": "t", "sasl": {"username": "u", "password": "p"}}
    assert (Kafka.parse(settings).protocol, Kafka.parse(settings).brokers) == ("SASL_SSL", ("a:1", "b:2"))
    assert Kafka.parse(settings | {"tls": False}).protocol == "SASL_PLAINTEXT"


@both_clients
@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_reading_starts_within_a_batch_and_passes_over_keys_and_headers(client, compression):
    topic = Topic(**{"compression.type": compression, "linger.ms": 1000})
    bodies, times = (
        [b"first", b"", None, b"x" * 20_000, b"last"],
        [10**12 + step for step in (0, -5, 70, 10**9, 1)],
    )
    for body, stamp, key in zip(bodies, times, [None, b"", b"k" * 200, None, b"k"], strict=True):
        topic.producer.produce(topic.name, body, key, 0, timestamp=stamp, headers=[("a", b"b"), ("c", None)])
    topic.producer.flush(60)
    found = []
    with Reading(source_of(topic, client), {"topic": topic.name, "offsets": {"0": 1}}) as reading:

        def has_all():
            reading.once()
            if (messages := reading.messages).bodies:
                found.extend(zip(messages.bodies, messages.timestamps(), map(messages.origin, range(4))))  # noqa: B905
            return len(found) >= 4

        until(has_all)
    assert found == [(bodies[at], times[at], f"partition 0, offset {at}") for at in range(1, 5)]


@needs_real_kafka
def test_the_brokers_time_replaces_the_producers_where_the_topic_says_so():
    topic = Topic(config={"message.timestamp.type": "LogAppendTime"})
    topic.send(numbers(0, 3), partition=0, timestamp=1000)
    with Reading(source_of(topic, "kafka-python")) as reading:
        reading.take(1)
        assert min(reading.messages.timestamps()) > 1_700_000_000_000


def test_a_batch_whose_records_do_not_fill_it_is_refused():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    builder.append(0, 1, b"key", b"value", [])
    sound = bytes(builder.build())

    def read(batch):
        return PartitionRecords(0, TopicPartition("a", 0), MemoryRecords(batch), check_crcs=False).take(9)

    assert read(sound) == [(b"value", 0, 1)]
    for place in (
        60,
        61,
        65,
        69,
    ):  # the number of records, and the sizes of the record, its key and its value
        with pytest.raises(CorruptRecordError):
            read(sound[:place] + b"\x7e" + sound[place + 1 :])
