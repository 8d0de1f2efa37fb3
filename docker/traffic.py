"""Generated page views for the demo: six hours of history, then live traffic with incidents.

python traffic.py BROKERS
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

HISTORY = 6 * 3600
PER_SECOND = {"/home": 4, "/search/results": 2, "/checkout/pay": 1}


def rate(page: str, minute: float) -> float:
    """Each half hour the whole site is down for three minutes, and later search has a spike."""
    if minute > 0 and 2 <= minute % 30 < 5:
        return 0
    return PER_SECOND[page] * (5 if minute > 0 and 15 <= minute % 30 < 18 and "search" in page else 1)


def main(brokers: str) -> None:
    producer, random = Producer({"bootstrap.servers": brokers}), np.random.default_rng()
    start = int(time.time())
    for second in range(start - HISTORY, sys.maxsize):
        time.sleep(max(second - time.time(), 0))
        for page in PER_SECOND:
            view = json.dumps({"timestamp": second, "page": page, "status": 200})
            for _ in range(random.poisson(rate(page, (second - start) / 60))):
                producer.produce("pageviews", view)
        if second >= start or second % 3600 == 0:
            producer.flush()
        if second == start:
            Path(tempfile.gettempdir(), "history-sent").touch()
            print("The history is sent. In two minutes the whole site goes down.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
