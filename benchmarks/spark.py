"""Rows per CPU-second on Spark, counting the JVM and its Python workers, with one core beside two.

    python -m benchmarks.spark [ROWS PER MICRO-BATCH]

It reads CPU time from /proc, so it needs Linux.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stream_anomaly as sa
from benchmarks.timing import report
from stream_anomaly.config import Config, SparkConfig
from stream_anomaly.runners.files import open_files
from stream_anomaly.runners.replay import replay
from stream_anomaly.runners.spark.session import session

SERIES, WARM_UP, TIMED = 10_000, 2, 4  # the last two in micro-batches
TARGET = 250_000
CONFIG = {"time": "time", "monitors": [{"key": "host", "value": "value", "detector": "robust-z"}]}


def write_batch(folder: Path, number: int, rows: int) -> list[Path]:
    """A point a minute for each series, in two files."""
    random, place = np.random.default_rng(number), np.arange(number * rows, (number + 1) * rows)
    values = random.normal(100, 1, rows) + 50 * (random.random(rows) < 1e-5)
    hosts = pa.array([f"host-{host}" for host in range(SERIES)]).take(place % SERIES)
    times = pa.array((1_772_409_600 + place // SERIES * 60) * 10**6, pa.timestamp("us", "UTC"))
    table = pa.table({"time": times, "host": hosts, "value": values})
    paths = [folder / f"{number}-{half}.parquet" for half in range(2)]
    for half, path in enumerate(paths):
        pq.write_table(table.filter(place % 2 == half), path)
    return paths


def cpu_seconds(process: int) -> float:
    """Of a process and all its descendants, living or not."""
    try:
        ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = [own for path in Path(f"/proc/{process}/task").glob("*/children") for own in _read(path)]
    except OSError:
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(own)) for own in children)


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:  # the thread has ended
        return []


def measure(cores: int, rows: int, folder: Path) -> None:
    """In a process of its own, which is held to that many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    options = {"spark.driver.memory": "2g", "spark.sql.shuffle.partitions": str(cores)}
    with session(f"local[{cores}]", SparkConfig(options=options)) as spark, TemporaryDirectory() as scratch:
        (inbox := Path(scratch, "in")).mkdir()
        stream = spark.readStream.schema("time timestamp, host string, value double").parquet(f"{inbox}/*")
        writer = sa.spark.detect(stream, CONFIG).writeStream.format("memory").queryName("alerts")
        query = writer.start(checkpointLocation=f"{scratch}/checkpoint")
        for number in range(WARM_UP + TIMED):
            if number == WARM_UP:
                start = cpu_seconds(os.getpid()), time.perf_counter()
            (draft := Path(scratch, str(number))).mkdir()
            for path in folder.glob(f"{number}-*"):
                (draft / path.name).hardlink_to(path)
            draft.rename(inbox / draft.name)
            query.processAllAvailable()
        cpu, wall = cpu_seconds(os.getpid()) - start[0], time.perf_counter() - start[1]
        query.stop()
        figure = f"{TIMED * rows / cpu:,.0f} rows per CPU-second, {TIMED * rows / wall:,.0f} a second"
        alerts = spark.table("alerts").count()
        report(
            f"stream on {cores} core(s)",
            f"{figure}, {alerts} alerts",
            f"{TARGET:,}",
            TIMED * rows / cpu >= TARGET,
        )


def main(rows: int) -> None:
    with TemporaryDirectory() as folder:
        paths = [
            path for number in range(WARM_UP + TIMED) for path in write_batch(Path(folder), number, rows)
        ]
        config = Config.parse(CONFIG)
        for _ in range(2):  # the first round compiles
            start = time.process_time()
            with open_files(paths, config.request()) as source:
                replayed = replay(source, config)
        rate = sum(own.points for own in replayed.engine.summaries()) / (time.process_time() - start)
        print(
            f"      replay in one process: {rate:,.0f} rows per CPU-second, {len(replayed.alerts)} alerts",
            flush=True,
        )
        for cores in (1, 2):
            subprocess.run(
                [sys.executable, "-m", "benchmarks.spark", str(rows), str(cores), folder], check=True
            )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        measure(int(sys.argv[2]), int(sys.argv[1]), Path(sys.argv[3]))
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
