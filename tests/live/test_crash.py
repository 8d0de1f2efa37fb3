"""kill -9 under load, with a receiver that fails or hangs. TEST_KILLS=50 gives the long form."""

import json
import os
import random
import threading
import time
from itertools import cycle

import numpy as np
import yaml

from tests.live.harness import NOON, QUICK, Running
from tests.services import Receiver, Topic, until

KILLS = int(os.environ.get("TEST_KILLS", 5))
HOSTS, SPAN = 8, 300  # each round brings so many seconds of rows
MONITORS = [
    {"name": "points", "key": "host", "value": "value", "detector": QUICK},
    {"name": "site", "every": "5s", "agg": "count", "detector": QUICK},
    {
        "name": "hosts",
        "key": "host",
        "every": "5s",
        "agg": "count",
        "detector": QUICK,
        "alert": {"muted_by": "site"},
    },
    {"name": "p90", "key": "host", "every": "5s", "value": "value", "agg": "p90", "detector": QUICK},
]


def history(rounds):
    """Each round has a spike, and by turns an outage of all hosts or a flood of one."""
    rng = np.random.default_rng(0)
    for number in range(rounds):
        start, rows = NOON + number * SPAN, []
        spike, odd = (start + rng.integers(20, SPAN - 100, 2)).tolist()
        for second in range(start, start + SPAN):
            unusual = 0 < number < rounds - 1 and 0 <= second - odd < 20
            for host in range(0 if unusual and number % 2 else HOSTS):
                own = host == number % HOSTS
                value = round(rng.normal(100, 2) + 500 * (own and second == spike and number > 0), 2)
                rows += [{"t": second, "host": host, "value": value}] * (30 if unusual and own else 1)
        yield rows


def test_the_delivered_alerts_are_those_of_an_undisturbed_replay(tmp_path, cli, request):
    rounds, topic, moments, moods = list(history(KILLS + 2)), Topic(), random.Random(1), random.Random(2)

    def answer(_):
        mood = moods.random()
        time.sleep(1 if mood < 1 / 6 else 0)
        return 500 if mood < 1 / 3 else 200

    def produce(rows):
        for start in range(0, len(rows), 40):
            for row in rows[start : start + 40]:
                topic.producer.produce(topic.name, json.dumps(row), partition=row["host"] % 4)
            topic.send([])
            time.sleep(0.02)

    with Receiver(answer) as receiver:
        sinks = [{"type": "webhook", "url": receiver.url, "timeout": "300ms"}]
        content = {"time": "t", "grace": "1m", "checkpoint": "300ms", "monitors": MONITORS, "sinks": sinks}
        sources = cycle(
            {"type": "kafka", **topic.settings(client)} for client in ("kafka-python", "confluent")
        )
        (tmp_path / "replay.yaml").write_text(yaml.safe_dump(content))
        (tmp_path / "all.jsonl").write_text(
            "".join(json.dumps(row) + "\n" for rows in rounds for row in rows)
        )
        replayed = cli(
            "replay", tmp_path / "all.jsonl", "--config", tmp_path / "replay.yaml", "--alerts", "-"
        ).lines
        expected = {alert["id"] for alert in replayed}

        for number, rows in enumerate(rounds[:-1]):
            with Running(tmp_path, content | {"source": next(sources)}) as run:
                if not number:  # what is there at the very first start would be history, and tell nobody
                    run.ready()
                    produce(rows)
                    until(lambda: run.metric("checkpoints_total") and run.metric("rows_total"))
                    assert run.stop() == 0
                    continue
                if number % 5:  # one kill in five falls on the start-up and its recovery instead
                    produce(rows[:40])
                    until(lambda: run.metric("rows_total"))
                producing = threading.Thread(target=produce, args=[rows[40 if number % 5 else 0 :]])
                producing.start()
                time.sleep(moments.uniform(0.2, 2.5))
            producing.join()
            assert run.process.returncode == -9
            assert "skipped" not in run.log

        request.getfixturevalue("unforked")  # so that the last process has another hash seed
        with Running(tmp_path, content | {"source": next(sources)}) as run:
            assert receiver.accepted, "no kill fell on a delivery"
            produce(rounds[-1])
            end = rounds[-1][-1]["t"] - 61
            until(lambda: run.metric("watermark_seconds") >= end and not run.metric("outbox_waiting"), 600)
            assert (run.metric("skipped_rows_total"), run.stop()) == (0, 0)

    delivered = receiver.accepted
    print(f"{KILLS} kills, {len(expected)} alerts, {len(receiver.requests)} tries, {len(delivered)} accepted")
    assert {alert["monitor"] for alert in replayed} >= {"points", "site", "hosts"}
    assert {alert["id"] for alert in delivered} == expected
    over = set()
    for alert in delivered:
        assert alert["status"] == "resolved" or alert["incident"] not in over
        over |= {alert["incident"]} if alert["status"] == "resolved" else set()
