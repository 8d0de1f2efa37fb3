"""Points from a real Prometheus: `run` beside a plain loop of httpx, json and River.

    python -m benchmarks.prometheus [--scale 1] [--detector auto]

Both read the same history, uncompressed. Figures are for each CPU second of the client, less its start-up.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.timing import compare
from tests.live.harness import Running
from tests.services import Prometheus, until

_SERIES, _SHORT = 200, 500  # the short history has that many steps


def samples(end: int, steps: int) -> Iterator[tuple[str, int, float]]:
    random, times = np.random.default_rng(0), range(end - 60 * (steps - 1), end + 1, 60)
    for number in range(_SERIES):
        series = f'load{{job="api",instance="host-{number}:9100"}}'
        yield from ((series, *own) for own in zip(times, random.normal(100, 2, steps).tolist(), strict=True))


def plain_loop(url: str, end: int, steps: int) -> float:
    from river import anomaly

    scorers: dict[str, Any] = {}
    with httpx.Client(headers={"accept-encoding": "identity"}, timeout=120, trust_env=False) as client:
        start, count = time.process_time(), 0
        for first in range(end - 60 * (steps - 1), end + 1, 60_000):
            asked = {"query": "load", "start": first, "end": min(first + 59_940, end), "step": 60}
            reply = client.get(f"{url}/api/v1/query_range", params=asked)
            for series in json.loads(reply.content)["data"]["result"]:
                scorer = scorers.setdefault(str(series["metric"]), anomaly.GaussianScorer())
                for _, text in series["values"]:
                    scorer.score_one(None, value := float(text))
                    scorer.learn_one(None, value)
                count += len(series["values"])
    return count / (time.process_time() - start)


def service(url: str, steps: int, detector: str) -> tuple[float, float]:
    """The points that a first start reads, and its CPU time."""
    source = {"type": "prometheus", "url": url, "queries": {"load": "load"}, "history": f"{steps}m"}
    sinks = [{"type": "file", "path": "alerts.jsonl"}]
    content = {"source": source, "monitors": [{"detector": detector}], "sinks": sinks}
    with tempfile.TemporaryDirectory() as folder, Running(Path(folder), content, quiet=True) as run:
        until(lambda: "caught up" in run.log or run.process.poll() is not None, 900)
        return run.metric("rows_total"), run.metric("process_cpu_seconds_total")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="shrinks it, for a quick try")
    parser.add_argument("--detector", default="auto")
    given = parser.parse_args()
    steps, end = _SHORT + int(10_000 * given.scale), int(time.time()) // 60 * 60
    with tempfile.TemporaryDirectory() as folder, Prometheus(folder).backfill(samples(end, steps)) as server:
        peer = plain_loop(server.url, end, steps)
        service(server.url, _SHORT, given.detector)  # compiles
        short, long = (service(server.url, own, given.detector) for own in (_SHORT, steps))
    points, spent = np.subtract(long, short)
    compare(
        f"{points:,.0f} points of {_SERIES} series, by CPU time", points / spent, "the plain loop", peer, 2
    )


if __name__ == "__main__":
    main()
