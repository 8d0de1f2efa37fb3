"""The whole `replay` process on a large CSV, beside Polars and a River loop; and start-up times."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import report

ROWS = 10_000_000
OURS = [str(Path(sys.executable).with_name("stream-anomaly"))]
PEER = """
import sys, collections, pandas
from river import anomaly
frame = pandas.read_csv(sys.argv[1], parse_dates=["time"])
models = collections.defaultdict(lambda: anomaly.GaussianScorer(window_size=288))
for key, value in zip(frame.key.tolist(), frame.value.tolist()):
    model = models[key]
    model.score_one(None, value)
    model.learn_one(None, value)
"""
# The fastest that a user would write instead: a rolling median of each key's values, and of their deviations.
POLARS = """
import sys, polars as pl
def usual(name):
    return pl.col(name).rolling_median(288).shift().over("key")
frame = pl.read_csv(sys.argv[1], try_parse_dates=True)
frame = frame.with_columns(deviation=(pl.col("value") - usual("value")).abs())
print(frame.filter(pl.col("deviation") > 10 * 1.4826 * usual("deviation")))
"""
# In a process of its own, because a child's peak memory starts from its parent's.
WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
rows, keys, shuffled = map(int, sys.argv[2:])
random = np.random.default_rng(0)
order = random.permutation(rows) if shuffled else np.arange(rows)
minutes = np.datetime64("2026-01-01", "s") + 60 * np.arange(rows // keys)
table = {
    "time": pa.array(np.datetime_as_string(minutes, timezone="UTC")).take(order // keys),
    "key": pa.array([f"host-{n}" for n in range(keys)]).take(order % keys),
    "value": random.normal(100, 5, rows).round(3),
}
pyarrow.csv.write_csv(pa.table(table), sys.argv[1], pyarrow.csv.WriteOptions(quoting_style="none"))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.wall:.2f} s ({self.cpu:.2f} CPU-s), {self.megabytes:.0f} MB"


def cost(words, repeats=1):
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, words
        costs.append(
            Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
        )
    return min(costs)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "points.csv")

        def replay(rows, keys, shuffled=False, detector="robust-z", repeats=2):
            subprocess.run(
                [sys.executable, "-c", WRITE, path, *map(str, (rows, keys, int(shuffled)))], check=True
            )
            return cost(
                [*OURS, "replay", path, "--key", "key", "--detector", detector, "--alerts", "-"], repeats
            )

        usage = cost([*OURS, "--help"], 5)
        report("--help", str(usage), "0.3 s", usage.wall <= 0.3)
        for detector in ("robust-z", "auto"):
            small = replay(10_000, 1, detector=detector, repeats=5)
            report(f"10,000 rows, {detector}", str(small), "1.5 s", small.wall <= 1.5)

        ours = replay(ROWS, 1000)
        auto = replay(ROWS, 1000, detector="auto")
        peers = {
            "Polars": (cost([sys.executable, "-c", POLARS, path], 2), 2, 1.2),
            "pandas and River": (cost([sys.executable, "-c", PEER, path]), 4, 2),
        }
        for name, (peer, *targets) in peers.items():
            for detector, own, times in zip(("robust-z", "auto"), (ours, auto), targets, strict=True):
                report(
                    f"10 M rows, 1,000 keys, {detector}",
                    f"{own}; {peer.wall / own.wall:.1f}x {name} at {peer}",
                    f"{times}x, 600 MB",
                    peer.wall >= times * own.wall and own.megabytes < 600,
                )
        shuffled = replay(ROWS, 1000, shuffled=True, repeats=1)
        report("the same, shuffled", str(shuffled), "600 MB", shuffled.megabytes < 600)
        many = replay(ROWS, 100_000, repeats=1)
        figure = f"{many}; {ours.wall / many.wall:.2f} of the rate"
        report(
            "10 M rows, 100,000 keys",
            figure,
            "a third, 1,000 MB",
            many.wall <= 3 * ours.wall and many.megabytes < 1000,
        )


if __name__ == "__main__":
    main()
