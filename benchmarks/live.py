"""The live service on a real broker: throughput, latency, checkpoints and memory.

    source .ci/services
    python -m benchmarks.live [throughput] [latency] [checkpoints] [soak] [--seconds 600] [--scale 1]

It runs `stream-anomaly run` as users do, and reads its CPU time and memory from /metrics.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import compare, report
from tests.live.harness import Running
from tests.services import REAL_KAFKA, Receiver, Topic, until

EVENT = b'{"time":%d,"page":"/articles/%07d","value":%.2f,"status":200,"agent":"Mozilla/5.0 X11"}'
POINTS = {"name": "points", "key": "page", "value": "value", "alert": {"no_data": False}}
COUNTS = {"name": "counts", "key": "page", "every": "1m", "agg": "count"}
_random = np.random.default_rng(0)


def send(topic: Topic, milliseconds: Any, keys: Any, values: Any = None) -> int:
    """Events of 100 bytes. A key keeps to its partition."""
    values = _random.normal(100, 2, len(keys)) if values is None else values
    rows = zip(*(column.tolist() for column in np.broadcast_arrays(milliseconds, keys, values)), strict=True)
    for number, row in enumerate(rows, 1):
        topic.producer.produce(topic.name, EVENT % row, partition=row[1] % 4)
        if number % 50_000 == 0:
            topic.producer.flush()
    topic.producer.flush()
    return len(keys)


def send_history(topic: Topic, keys: int, steps: int, step: int, end: int) -> int:
    times = end - step * np.arange(steps, 0, -1)
    return send(topic, times.repeat(keys), np.tile(np.arange(keys), steps))


@contextmanager
def service(topic: Topic, client: str, monitor: dict[str, Any], url: str | None = None) -> Iterator[Running]:
    sink = {"type": "webhook", "url": url} if url else {"type": "file", "path": "alerts.jsonl"}
    source = {"type": "kafka", **topic.settings(client)}
    content = {"source": source, "time": "time", "monitors": [monitor], "sinks": [sink]}
    with tempfile.TemporaryDirectory() as folder, Running(Path(folder), content, quiet=True) as run:
        yield run
    topic.delete()


def read_up_to(run: Running, count: int) -> None:
    while run.metric("rows_total") < count:
        time.sleep(0.5)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def plain_loop(brokers: str, topic: str, count: int, with_crc32c: bool) -> float:
    """Messages for each CPU second, with kafka-python, json and a River scorer for each key."""
    if not with_crc32c:  # which we install, but kafka-python alone doesn't
        sys.modules["crc32c"] = None
    from kafka import KafkaConsumer
    from river import anomaly

    consumer = KafkaConsumer(topic, bootstrap_servers=brokers, auto_offset_reset="earliest")
    scorers: dict[str, Any] = {}
    next(consumer)
    start = time.process_time()
    for _, message in zip(range(count), consumer, strict=False):
        event = json.loads(message.value)
        scorer = scorers.get(event["page"]) or scorers.setdefault(event["page"], anomaly.GaussianScorer())
        scorer.score_one(None, event["value"])
        scorer.learn_one(None, event["value"])
    spent = time.process_time() - start
    consumer.close()
    return count / spent


def throughput(scale: float) -> None:
    """Start-up is left out: a first part warms the service, which is then held until the rest is there."""
    steps, peer = int(3000 * scale), 0.0
    for client, times in (("kafka-python", 2.5), ("confluent", 10)):
        for what, monitor in (("counted by the minute", COUNTS), ("each judged", POINTS)):
            topic, end = Topic(), now_ms()
            warming = send_history(topic, 1000, 300, 1000, end - steps * 1000)
            if not peer:
                with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
                    loop = partial(plain_loop, topic.brokers, topic.name, warming - 1)
                    peer, tuned = fresh.map(loop, [False, True])
                print(f"      the plain loop: {peer:,.0f}/s; with the crc32c package added: {tuned:,.0f}/s")
            with service(topic, client, monitor) as run:
                read_up_to(run, warming)
                start = run.metric("process_cpu_seconds_total")
                with run.suspended():
                    count = send_history(topic, 1000, steps, 1000, end)
                read_up_to(run, warming + count)
                spent = run.metric("process_cpu_seconds_total") - start
                assert not run.metric("skipped_rows_total"), run.log
            compare(f"{client}, events {what}, by CPU time", count / spent, "the plain loop", peer, times)
            compare("the same", count / spent, "the plain loop with crc32c", tuned, 2)


def latency(scale: float) -> None:
    """1,000 series get a point each second, in 20 lots. In every other lot, one point is a spike."""
    for client in ("kafka-python", "confluent"):
        topic, sent = Topic(**{"linger.ms": 0}), {}
        with Receiver() as receiver, service(topic, client, POINTS, receiver.url) as run:
            run.ready()
            read_up_to(run, send_history(topic, 1000, 600, 1000, now_ms()))
            start, spikes = time.time(), iter(_random.permutation(50).repeat(20).tolist())
            for lot in range(int(1000 * scale) + 40):
                time.sleep(max(start + lot / 20 - time.time(), 0))
                keys, values = np.arange(50) + lot % 20 * 50, _random.normal(100, 2, 50)
                if lot >= 40 and (spike := next(spikes, None)) is not None and lot % 2:
                    values[spike], sent[f"/articles/{keys[spike]:07d}"] = 900, time.time()
                send(topic, now_ms(), keys, values)
            until(lambda: not run.metric("source_lag") and not run.metric("outbox_waiting"))
            time.sleep(1)
        alerts = [(json.loads(request.body), request.time) for request in receiver.requests]
        delays = [
            1000 * (when - sent[alert["labels"]["page"]])
            for alert, when in alerts
            if alert["status"] == "firing" and alert["value"] == 900
        ]
        middle, tail = np.percentile(delays, [50, 99])
        figure = f"{tail:.0f} ms at p99, median {middle:.0f} ms, {len(delays)} of {len(sent)} spikes"
        what = f"{client}, point to webhook with {alerts[0][0]['detector']}"
        report(what, figure, "100 ms", tail <= 100 and len(delays) >= 0.99 * len(sent))


def checkpoints(scale: float) -> None:
    """Every series changes between any two checkpoints. The share is over whole cycles, at least two."""
    topic, series = Topic(), int(10_000 * scale)
    with service(topic, "confluent", POINTS) as run:
        read_up_to(run, send_history(topic, series, 100, 1000, now_ms()))
        marks = {}
        while len(marks) < 4:
            send(topic, now_ms(), np.arange(series))
            marks.setdefault(
                run.metric("checkpoints_total"), (time.time(), run.metric("checkpoint_seconds_total"))
            )
            time.sleep(1)
    _, first, _, last = marks.values()
    elapsed, spent = np.subtract(last, first)
    figure = f"{spent / elapsed:.1%} of the time, {spent / 2:.2f} s every {elapsed / 2:.0f} s"
    report(f"checkpoints of {series:,} series", figure, "under 5%", spent < 0.05 * elapsed)


def soak(seconds: float) -> None:
    """5,000 events a second on 1,000 keys, each of which lives for 20 seconds."""
    topic, sizes, start = Topic(), [], time.time()
    with service(topic, "kafka-python", POINTS | {"expire": "10s"}) as run:
        for second in range(int(seconds)):
            for tenth in range(10):
                time.sleep(max(start + second + tenth / 10 - time.time(), 0))
                send(topic, now_ms(), 50 * second + _random.integers(0, 1000, 500))
            sizes.append(run.metric("process_resident_memory_bytes") / 2**20)
        series = run.metric("series")
    _, early, _, late = (np.median(part) for part in np.array_split(sizes, 4))
    figure = (
        f"{early:.0f} MB in the second quarter, {late:.0f} MB in the last; {series:,.0f} series at the end"
    )
    report(
        f"memory over {seconds:.0f} s and {50 * seconds + 1000:,.0f} keys",
        figure,
        "flat, within 5%",
        late < 1.05 * early,
    )


def main() -> None:
    parts = {"throughput": throughput, "latency": latency, "checkpoints": checkpoints, "soak": soak}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="which to run; all by default")
    parser.add_argument("--seconds", type=float, default=600, help="of the soak")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the others, for a quick try")
    given = parser.parse_args()
    if not REAL_KAFKA:
        sys.exit("TEST_KAFKA must name a broker; `source .ci/services` starts one")
    for name in given.parts or parts:
        parts[name](given.seconds if name == "soak" else given.scale)


if __name__ == "__main__":
    main()
