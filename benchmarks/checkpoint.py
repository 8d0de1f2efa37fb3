"""What a checkpoint of many live `auto` series costs detection, in time and memory. It needs 5 GB of each
of memory and disk.

python -m benchmarks.checkpoint [SERIES]
"""

import gc
import resource
import sys
import tempfile
import threading
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.timing import report
from stream_anomaly.alerting.delivery import Delivery
from stream_anomaly.config import Config
from stream_anomaly.durations import DAY, MINUTE, SECOND
from stream_anomaly.eventtime.tick import Tick, samples_of
from stream_anomaly.pipeline import Pipeline
from stream_anomaly.runners.live.checkpointer import Checkpointer
from stream_anomaly.state.folder import StateFolder

CONTENT = {"time": "time", "checkpoint": "1d", "monitors": [{"key": "key", "value": "value"}]}
CONFIG = Config.parse(CONTENT)
START = 20_000 * DAY
LEARNT = 50  # series, whose three weeks all others get
STEP = SECOND // 20  # between reads
random = np.random.default_rng(0)


def rows_of(times, keys):
    values = random.normal(100, 5, len(keys)) + 30 * np.sin(times / DAY * 2 * np.pi)
    return pa.record_batch(
        {"time": times, "key:key": pa.array(keys).cast(pa.string()), "value:value": values}
    )


def mature_state(series):
    """A snapshot, and the size of its detector's arrays."""
    few, many = Pipeline(CONFIG), Pipeline(CONFIG)
    minutes = np.arange(START - 21 * DAY, START, MINUTE)
    few.step(rows_of(minutes.repeat(LEARNT), np.tile(np.arange(LEARNT), len(minutes))))
    many.step(rows_of(minutes[-10:].repeat(series), np.tile(np.arange(series), 10)))
    saved = {name: own for name, own in many.snapshot().items() if "/detector/" not in name}
    learnt = {name: own for name, own in few.snapshot().items() if "/detector/" in name}
    for first in range(0, series, LEARNT):
        saved |= {name.replace("/0/", f"/{first}/"): own for name, own in learnt.items()}
    return saved, sum(own.nbytes for own in learnt.values()) * series / LEARNT


def reads(series, at_once):
    """Each series has a point a minute: all at once, as when buckets close, or spread over the minute."""
    parts = np.array_split(random.permutation(series), 1 if at_once else MINUTE // STEP)
    for minute in count(START + at_once * 3 * MINUTE, MINUTE):
        for place, keys in enumerate(parts):
            yield rows_of(np.full(len(keys), now := minute + place * STEP), keys), now


def step(checkpointer, rows, now):
    samples, start = samples_of(rows["time"].to_numpy(), np.zeros(len(rows), int)), time.perf_counter()
    checkpointer.step(rows, Tick(now, now, {0: 0}, samples), [], {"now": now})
    return time.perf_counter() - start


def begin(checkpointer):
    start = time.perf_counter()
    checkpointer.begin_checkpoint()
    return time.perf_counter() - start


def main(series=100_000):
    gc.set_threshold(100_000)  # as `run` does
    saved, size = mature_state(series)
    with tempfile.TemporaryDirectory() as path, closing(StateFolder(Path(path), threading.Event())) as folder:
        checkpointer = Checkpointer(CONTENT, CONFIG, folder, Delivery(CONFIG, [], folder))
        checkpointer.pipeline.restore(saved)
        spread = reads(series, at_once=False)
        usual = np.median([step(checkpointer, *next(spread)) for _ in range(20)])
        start, pause, steps = time.perf_counter(), begin(checkpointer), []
        while not checkpointer.checkpoints:
            steps.append(step(checkpointer, *next(spread)))
            time.sleep(max(STEP / SECOND - steps[-1], 0))
        figure = (
            f"{pause:.3f} s at its start; it takes {time.perf_counter() - start:.0f} s, in which a read "
            f"takes {np.median(steps):.3f} s in place of {usual:.3f}, and at most {max(steps):.3f}"
        )
        report(f"a checkpoint's pause, {series:,} series", figure, "0.2 s", max(pause, *steps) < 0.2)

        at_once = reads(series, at_once=True)
        usual = min(step(checkpointer, *next(at_once)) for _ in range(2))
        begin(checkpointer)
        during = step(checkpointer, *next(at_once))
        checkpointer.await_checkpoint()
        figure = f"{during:.2f} s in place of {usual:.2f}"
        report("a point for every series at once, just then", figure, "0.2 s more", during - usual < 0.2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    figure = f"{peak / 1e6:,.0f} MB, {peak / size:.2f} times the state"
    report("the process's peak memory", figure, "1.3 times", peak < 1.3 * size)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
