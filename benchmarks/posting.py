"""`POST /events` in batches of 1,000, beside a plain server with River.

    python -m benchmarks.posting [--scale 1]

One client posts each batch once the last is answered, and the time runs until all are judged. It needs two
cores, and a temporary folder on a real disk.
"""

import argparse
import json
import tempfile
import time
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.live import COUNTS, EVENT, POINTS, now_ms
from benchmarks.timing import compare, report
from stream_anomaly.disk import sync
from tests.live.harness import Running
from tests.services import free_address, until

_KEYS = 1000  # each has one event in each batch
_WARMING = 300  # batches


def batches(count: int, as_array: bool) -> list[bytes]:
    """One for each second up to now."""
    random, start, bodies = np.random.default_rng(0), now_ms() - 1000 * count, []
    for step in range(count):
        values = enumerate(random.normal(100, 2, _KEYS).tolist())
        events = [EVENT % (start + 1000 * step, key, value) for key, value in values]
        bodies.append(b"[%b]" % b",".join(events) if as_array else b"\n".join(events))
    return bodies


def post(address: str, bodies: list[bytes]) -> list[float]:
    """Returns how long each answer took."""
    connection, waits = HTTPConnection(address), []
    for body in bodies:
        while True:
            start = time.perf_counter()
            connection.request("POST", "/events", body)
            with connection.getresponse() as answer:
                answer.read()
            if answer.status != 429:
                break
            time.sleep(0.1)
        assert answer.status == 200, answer.status
        waits.append(time.perf_counter() - start)
    connection.close()
    return waits


def plain_server(address: str) -> None:
    """Starlette, json and a River scorer for each key. It too syncs each body to disk before it answers."""
    import uvicorn
    from river import anomaly
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    scorers: dict[str, Any] = {}

    async def events(request: Any) -> Response:
        log.write(body := await request.body())
        sync(log)
        for event in json.loads(body):
            scorer = scorers.get(event["page"]) or scorers.setdefault(event["page"], anomaly.GaussianScorer())
            scorer.score_one(None, event["value"])
            scorer.learn_one(None, event["value"])
        return Response()

    host, port = address.split(":")
    app = Starlette(routes=[Route("/events", events, methods=["POST"])])
    with tempfile.TemporaryFile() as log:
        uvicorn.run(app, host=host, port=int(port), log_level="error")


def plain_rate(count: int) -> float:
    def is_up() -> bool:
        try:
            return bool(post(address, [b"[]"]))
        except ConnectionError:
            return False

    server = get_context("spawn").Process(target=plain_server, args=[address := free_address()])
    server.start()
    try:
        bodies = batches(count + 20, as_array=True)
        until(is_up)
        post(address, bodies[:20])
        return count * _KEYS / sum(post(address, bodies[20:]))
    finally:
        server.kill()


def measure(what: str, monitor: dict[str, Any], bodies: list[bytes], peer: float) -> None:
    address, count = free_address(), (len(bodies) - _WARMING) * _KEYS
    sinks = [{"type": "file", "path": "alerts.jsonl"}]
    content = {"source": {"type": "http", "listen": address}, "monitors": [monitor], "sinks": sinks}
    with tempfile.TemporaryDirectory() as folder, Running(Path(folder), content, quiet=True) as run:

        def judge(some: list[bytes], total: int) -> list[float]:
            waits = post(address, some)
            while run.metric("rows_total") < total * _KEYS:
                time.sleep(0.1)
            return waits

        run.ready()
        judge(bodies[:_WARMING], _WARMING)
        # Compiling counts as a stop, after which rows wait for senders to come back.
        until(lambda: run.metric("watermark_seconds") > time.time() - len(bodies) + _WARMING / 2, 300)
        start, cpu = time.perf_counter(), run.metric("process_cpu_seconds_total")
        waits = judge(bodies[_WARMING:], len(bodies))
        rate, spent = count / (time.perf_counter() - start), run.metric("process_cpu_seconds_total") - cpu
        assert not run.metric("skipped_rows_total"), run.log
    middle, tail = np.percentile(waits, [50, 99]) * 1000
    figure = (
        f"{rate:,.0f}/s, {count / spent:,.0f} a CPU second; answers in {middle:.1f} ms, {tail:.0f} at p99"
    )
    report(what, figure, "100,000/s", rate >= 100_000)
    compare(what, rate, "the plain server", peer, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="shrinks it, for a quick try")
    count = int(2000 * parser.parse_args().scale)
    peer = plain_rate(count // 4)
    measure("arrays, each event judged", POINTS, batches(_WARMING + count, as_array=True), peer)
    measure("JSON Lines, counted by the minute", COUNTS, batches(_WARMING + count, as_array=False), peer)


if __name__ == "__main__":
    main()
