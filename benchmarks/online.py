"""The online detectors on arrays, per core, each beside its peer."""

from collections import defaultdict, deque
from functools import partial

import numpy as np
import pandas as pd
from pysad.models import SeasonalHybridESD
from river import anomaly

import stream_anomaly as sa
from benchmarks.timing import compare, report, seconds

POINTS, BATCH = 2_000_000, 20_000


def rate(make, values):
    """In batches, as a stream brings them."""
    batches = np.array_split(values, max(len(values) // BATCH, 1))
    return len(values) / seconds(lambda: deque(map(make().update, batches), 0))


def river_rate(make, rows):
    def run():
        model = make()
        for row in rows:
            model.score_one(*row)
            model.learn_one(*row)

    return len(rows) / seconds(run)


def one_by_one(function, items):
    for item in items:
        function(item)


def fed(series, calls=1000):
    """Rows per second in frames of 100, once all series are being judged: ours, and of a River scorer for
    each key. Keys come in no order.
    """
    random, learnt = np.random.default_rng(0), 70 * series
    rows = learnt + 3 * calls * 100
    keys = np.concatenate([random.permutation(series) for _ in range(rows // series + 1)])[:rows]
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(np.arange(rows) // series, unit="m", origin="2026-01-05", utc=True),
            "key": pd.Index([f"host-{number}" for number in range(series)])[keys],
            "value": random.normal(100, 5, rows),
        }
    )
    stream = sa.Stream(time="time", key="key", value="value")
    scorers = defaultdict(partial(anomaly.GaussianScorer, window_size=288, grace_period=1))

    def peer(batch):
        for key, value in zip(batch["key"].tolist(), batch["value"].tolist(), strict=True):
            scorers[key].score_one(None, value)
            scorers[key].learn_one(None, value)

    def rate_of(feed, past):
        one_by_one(feed, (past[start : start + 500_000] for start in range(0, len(past), 500_000)))
        batches = [frame[start : start + 100] for start in range(learnt, rows, 100)]
        thirds = (batches[start : start + calls] for start in range(0, len(batches), calls))
        return calls * 100 / seconds(lambda: one_by_one(feed, next(thirds)))

    return rate_of(stream.feed, frame[:learnt]), rate_of(peer, frame[:series])


def main():
    random = np.random.default_rng(0)
    flat = random.normal(100, 5, POINTS)
    daily = flat + 30 * np.sin(np.arange(POINTS) * 2 * np.pi / 1440)
    gaussian = river_rate(
        partial(anomaly.GaussianScorer, window_size=288), [(None, x) for x in flat[:200_000].tolist()]
    )
    for shape, values in (("noise", flat), ("a daily rhythm", daily)):
        compare(
            f"robust-z, window 288, {shape}", rate(sa.online.RobustZ, values), "GaussianScorer", gaussian, 8
        )
    numbers = flat[:200_000].tolist()
    for kind in (sa.online.RobustZ, sa.online.Auto):
        singly = len(numbers) / seconds(partial(one_by_one, kind().update, numbers))
        compare(f"{kind.name}, a point at a time", singly, "GaussianScorer", gaussian, 1)
    for series in (20, 100_000):
        ours, by_key = fed(series)
        compare(f"Stream, 100 rows a call, {series:,} series", ours, "GaussianScorer", gaussian, 0.5)
        compare("the same", ours, "a GaussianScorer for each key of those frames", by_key, 0.5)
    for kind in (sa.online.Auto, sa.online.Novelty):
        compare(f"{kind.name}, minutes", rate(kind, daily), "GaussianScorer", gaussian, 2)
    hours = pd.date_range("2000-01-01", periods=200_000, freq="h")
    by_the_hour = (flat + 30 * np.sin(np.arange(POINTS) * 2 * np.pi / 24))[: len(hours)]
    ours = len(hours) / seconds(lambda: sa.online.Auto().update(by_the_hour, hours))
    compare("auto, hours", ours, "GaussianScorer", gaussian, 2)
    size = sum(array.nbytes for array in sa.online.Auto().allocate(1, 1).values())
    report("auto, state of a series", f"{size / 1000:.0f} KB", "48 KB", size <= 48_000)

    table = random.normal(0.5, 0.1, (POINTS, 8))
    trees = river_rate(anomaly.HalfSpaceTrees, [(dict(enumerate(row)),) for row in table[:20_000].tolist()])
    compare("mahalanobis, 8 columns", rate(sa.online.Mahalanobis, table), "HalfSpaceTrees", trees, 150)

    hourly = by_the_hour[:50_000]
    ours = rate(partial(sa.online.SHESD, period=24, window=337), hourly)
    model = SeasonalHybridESD(24, 337, direction="both").fit(hourly[:337, None])
    pysad = 200 / seconds(lambda: model.fit_score(hourly[337:537, None]))
    compare("shesd, period 24, window 337", ours, "PySAD", pysad, 50)


if __name__ == "__main__":
    main()
