"""The batch methods beside the fastest Python peers. An argument such as 0.05 shrinks the large tables."""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import MinCovDet
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from statsmodels.stats.stattools import medcouple

from benchmarks.timing import compare, report, seconds
from stream_anomaly import batch
from stream_anomaly.batch.seasonal import decompose

SHARED = Path(__file__).parents[2] / "shared"
SHRINK = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


def table(rows: int, columns: int) -> np.ndarray:
    """Normal rows, of which 2% lie apart."""
    values = np.random.default_rng(0).normal(size=(max(int(rows * SHRINK), 1000), columns))
    values[::50] += 5
    return values


def race(
    ours: Callable,
    peer: Callable,
    x: np.ndarray,
    times: float,
    name: str = "scikit-learn",
    wall: bool = False,
) -> None:
    clock = time.perf_counter if wall else time.process_time
    rate, peer_rate = (len(x) / seconds(partial(job, x), clock=clock) for job in (ours, peer))
    size = " x ".join(f"{length:,}" for length in x.shape)
    compare(f"{ours.__name__}, {size}{', wall time' * wall}, rows", rate, name, peer_rate, times)


def mcd() -> None:
    peer = MinCovDet(random_state=0)
    for rows in (1000, 10_000, 100_000):
        race(batch.mcd, peer.fit, x := table(rows, 8), 10)
        ours, theirs = batch.mcd(x).log_det, np.linalg.slogdet(np.cov(x[peer.raw_support_].T))[1]
        report("  its log determinant", f"{ours:.4f}", f"{theirs:.4f} or less", ours <= theirs + 1e-4)


def forest_scores(x: np.ndarray, seed: int = 0) -> np.ndarray:
    return -IsolationForest(random_state=seed).fit(x).score_samples(x)


def isolation_forest() -> None:
    race(batch.isolation_forest, forest_scores, table(1000, 8), 10)
    race(batch.isolation_forest, forest_scores, table(100_000, 8), 2)
    areas = []
    for path in (SHARED / "data/tables").glob("*.csv.gz"):
        frame = pd.read_csv(path)
        labels, x = frame.pop("label"), frame.to_numpy()
        for seed in range(max(int(10 * SHRINK), 1)):
            both = batch.isolation_forest(x, seed=seed).scores, forest_scores(x, seed)
            areas.append([roc_auc_score(labels, scores) for scores in both])
    if areas:
        ours, theirs = np.mean(areas, axis=0)
        report(
            "  its mean ROC AUC", f"{ours:.4f}", f"within 0.01 of {theirs:.4f}", abs(ours - theirs) <= 0.01
        )


def neighbours() -> None:
    for shape in ((1000, 8), (20_000, 8), (100_000, 8), (100_000, 2), (10_000, 50)):
        race(
            batch.knn,
            lambda x: NearestNeighbors(n_neighbors=10).fit(x).kneighbors(),
            table(*shape),
            2,
            wall=True,
        )
        race(batch.lof, LocalOutlierFactor(n_neighbors=10).fit, table(*shape), 2, wall=True)


def skew() -> None:
    for rows in (1000, 10_000, 100_000):
        race(batch.medcouple, medcouple, np.exp(table(rows, 1)[:, 0]), 10, "statsmodels")


def shesd() -> None:
    if not (path := SHARED / "reference/twitter_raw_data.csv").exists():
        return print("skip  shesd: Twitter's series is absent")
    x = pd.read_csv(path)["count"].to_numpy()
    stl = seconds(lambda: decompose(x, 1440), 5)
    for max_anoms in (0.02, 0.1, 0.49):
        ours = seconds(partial(batch.shesd, x, 1440, max_anoms), 5)
        report(
            f"shesd, max_anoms {max_anoms}",
            f"{ours:.3f} s",
            f"within 10% of STL's {stl:.3f} s",
            ours <= 1.1 * stl,
        )


def pairwise() -> None:
    x = table(10_000, 6)
    mixed = pd.DataFrame(x).assign(country=(x[:, 0] * 7).astype(int).astype(str), online=x[:, 1] > 0)
    for method, rows in ((batch.gower_lof, mixed), (batch.bagplot, x[:, :2])):
        method(rows[:100])
        took = seconds(partial(method, rows), 1)
        tracemalloc.start()
        method(rows)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        figure = f"{took:.1f} s, {megabytes:.0f} MB allocated at most"
        report(
            f"{method.__name__}, {len(rows):,} rows",
            figure,
            "10 s and 400 MB",
            took <= 10 and megabytes <= 400,
        )


if __name__ == "__main__":
    for benchmark in (mcd, isolation_forest, neighbours, skew, shesd, pairwise):
        benchmark()
