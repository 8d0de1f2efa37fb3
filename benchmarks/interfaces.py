"""Every feature through every interface, at a size and at ten times that, within one process.

python -m benchmarks.interfaces [WORD...]   # only the cases whose name has one of these words
"""

import contextlib
import io
import sys
import tempfile
import warnings
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from river import anomaly

import stream_anomaly as sa
from benchmarks.timing import seconds
from stream_anomaly import cli
from stream_anomaly.batch import METHODS
from stream_anomaly.config import AGGREGATES

ROWS = 200_000
START = pd.Timestamp("2026-01-05", tz="UTC")
scratch = tempfile.TemporaryDirectory()
FOLDER = Path(scratch.name)


class Case(NamedTuple):
    name: str
    make: Callable[[int], Callable[[], object]]  # the job for so many rows
    rows: int = ROWS


def points(rows, series=20, step="1min", columns=1):
    """Noisy daily rhythms, long form."""
    random, place = np.random.default_rng(0), np.arange(rows)
    since = place // series * pd.Timedelta(step)
    rhythm = 100 + 30 * np.sin(2 * np.pi * (since / pd.Timedelta("1D")))
    values = {f"v{column}": (rhythm + random.normal(0, 5, rows)).round(2) for column in range(columns)}
    keys = pd.Index([f"host-{number}" for number in range(series)])[place % series]
    return pd.DataFrame({"time": START + pd.to_timedelta(since), "key": keys, **values})


def events(rows):
    """Twenty keys, each with about 30 events a minute."""
    random = np.random.default_rng(0)
    since = pd.to_timedelta(random.exponential(1e8, rows).cumsum().astype(int))
    keys = pd.Index([f"/page/{number}" for number in range(20)])[random.integers(0, 20, rows)]
    return pd.DataFrame({"time": START + since, "key": keys, "v0": random.lognormal(3, 1, rows).round(2)})


def detect(shape=points, **options):
    return lambda rows: partial(sa.detect, shape(rows), **{"key": "key"} | options)


def command(*words, shape=points, name="in.csv", write=pl.DataFrame.write_csv):
    def make(rows):
        write(pl.from_pandas(shape(rows)), FOLDER / name)
        return partial(run, words[0], FOLDER / name, *words[1:])

    return make


def run(*words):
    with (
        (FOLDER / "stdout").open("w") as printed,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        assert cli.main(list(map(str, words))) == 0, said.getvalue()


def replay(*words, **how):
    return command("replay", "--key", "key", *words, **how)


def stream(size, shape=points, series=20, as_dicts=False, **options):
    """A batch at a time, once each series has been seen."""

    def make(rows):
        frame = shape(series + rows, series) if shape is points else shape(series + rows)
        batches = [frame[start : start + size] for start in range(series, len(frame), size)]
        batches = [batch.to_dict("records") for batch in batches] if as_dicts else batches
        streams = [sa.Stream(time="time", key="key", value="v0", **options) for _ in range(2)]
        for own in streams:
            own.feed(frame[:series])
        return lambda: deque(map(streams.pop().feed, batches), 0)

    return make


def singly(kind, columns=0, timed=False):
    def make(rows):
        frame = points(rows, 1, columns=columns or 1)
        values = frame.iloc[:, 2:].to_numpy()
        given = [list(values) if columns else values[:, 0].tolist()]
        given += [frame.time.dt.to_pydatetime().tolist()] * timed
        return lambda: deque(map(kind().update, *given), 0)

    return make


def river_loop(rows):
    """What a user of the fastest peer writes for a DataFrame."""
    frame = points(rows)

    def job():
        models = defaultdict(partial(anomaly.GaussianScorer, window_size=288))
        for key, value in zip(frame.key.tolist(), frame.v0.tolist(), strict=True):
            models[key].score_one(None, value)
            models[key].learn_one(None, value)

    return job


def resample(rows):
    frame = events(rows)
    return lambda: frame.groupby(["key", pd.Grouper(key="time", freq="1min")]).v0.mean()


def german(frame, path):
    frame.write_csv(path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")


def gzipped(frame, path):
    frame.to_pandas().to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 1})


def workbook(frame, path):
    frame.with_columns(pl.col("time").dt.replace_time_zone(None)).to_pandas().to_excel(path, index=False)


def snapshot(method):
    columns = 2 * METHODS[method].multivariate or 1
    own = {"shesd": {"period": "1h"}, "dixon": {"window": 30, "every": 30}}.get(method, {})
    shape, value = partial(points, series=2, columns=columns), [f"v{n}" for n in range(columns)]
    return detect(shape, value=value, detector={"type": "snapshot", "method": method, **own})


def scan(method):
    shape = partial(points, series=1, columns=2 * METHODS[method].multivariate or 1)
    own = ["--set", "period=1d"] * (method == "shesd")
    return command("scan", "--method", method, *own, "--out", FOLDER / "out.csv", shape=shape)


MANY_ALERTS = {"detector": {"type": "robust-z", "threshold": 1.4}, "each": True}
MUTED = [{"name": "all", "every": "1m"}, {"key": "key", "every": "1m", "alert": {"muted_by": "all"}}]
CASES = [
    Case("peer: GaussianScorer for each key", river_loop, ROWS // 2),
    Case("peer: pandas' means by key and minute, with no detector", resample),
    Case("detect, 1,000 rows", detect(), 1000),
    Case("detect, 20 series", detect()),
    Case("detect, one series", detect(partial(points, series=1))),
    Case("detect, 20 points a series", detect(lambda rows: points(rows, rows // 20))),
    Case("detect, hours", detect(partial(points, step="1h"))),
    Case("detect, 200 columns", detect(lambda rows: points(rows // 200, 1, columns=200))),
    Case("detect, shuffled", detect(lambda rows: points(rows).sample(frac=1, random_state=0))),
    Case("detect, Polars", detect(lambda rows: pl.from_pandas(points(rows)))),
    Case("detect, a time zone", detect(timezone="Europe/Berlin")),
    Case("detect, many alerts", detect(**MANY_ALERTS, keep="key")),
    Case("detect, novelty", detect(detector="novelty")),
    Case("detect, robust-z", detect(detector="robust-z")),
    Case("detect, shesd", detect(detector="shesd")),
    Case("detect, mahalanobis, 8 columns", detect(partial(points, columns=8), detector="mahalanobis")),
    Case("detect, river", detect(partial(points, series=1), detector="river"), 5000),
    *(
        Case(f"events, {agg}", detect(events, value="v0", every="1m", agg=agg))
        for agg in (*AGGREGATES, "p95")
    ),
    Case(
        "events, SQL", detect(events, every="1m", where="v0 > 5", derive={"key": "split_part(key, '/', 3)"})
    ),
    Case("events, muted", detect(events, key=None, monitors=MUTED)),
    *(
        Case(f"snapshot, {method}", snapshot(method), 1000 if method == "bagplot" else 10_000)
        for method in METHODS
    ),
    Case("Stream, 10,000 rows a batch", stream(10_000)),
    Case("Stream, 100 rows a batch", stream(100), 10_000),
    Case("Stream, 100 dicts a batch", stream(100, as_dicts=True), 10_000),
    Case("Stream, 100 rows a batch, 100,000 series", stream(100, series=100_000), 2000),
    Case("Stream, 100 events a batch", stream(100, events, every="1m"), 10_000),
    *(
        Case(f"a point at a time, {kind.name}", singly(kind, 8 * kind().multivariate), 5000)
        for kind in (
            sa.online.Auto,
            sa.online.Novelty,
            sa.online.RobustZ,
            sa.online.SHESD,
            sa.online.Mahalanobis,
        )
    ),
    Case("a point at a time, auto, with times", singly(sa.online.Auto, timed=True), 5000),
    Case("replay, CSV", replay()),
    Case("replay, CSV, German", replay(write=german)),
    Case("replay, CSV, gzip", replay(name="in.csv.gz", write=gzipped)),
    Case("replay, CSV, events", replay("--every", "1m", shape=events)),
    Case("replay, JSON Lines", replay(name="in.jsonl", write=pl.DataFrame.write_ndjson)),
    Case("replay, Parquet", replay(name="in.parquet", write=pl.DataFrame.write_parquet)),
    Case("replay, workbook", replay(name="in.xlsx", write=workbook), 10_000),
    *(
        Case(f"replay, scores as {form}", replay("--scores", FOLDER / f"out.{form}"))
        for form in ("csv", "jsonl", "parquet")
    ),
    Case(
        "replay, many alerts",
        replay("--detector", "robust-z", "--set", "threshold=1.4", "--each", "--alerts", "-"),
    ),
    Case("replay, report", replay("--report", FOLDER / "out.html")),
    Case(
        "evaluate",
        command(
            "evaluate",
            "--key",
            "key",
            "--value",
            "v0",
            "--derive",
            "bad=v0 > 145",
            "--label",
            "bad",
            "--no-sweep",
        ),
    ),
    *(
        Case(f"scan, {method}", scan(method), 20_000)
        for method in ("zscore", "hampel", "shesd", "mcd", "lof", "isolation_forest")
    ),
]


def main(words):
    warnings.simplefilter("ignore")
    print(f"{'rows per CPU-second':<56}{'rows':>8}{'rate':>12}{'at 10 times':>13}")
    for name, make, rows in CASES:
        if any(word in name for word in words or [""]):
            small, large = (size / seconds(make(size), 2) for size in (rows, 10 * rows))
            mark = "  grows faster than its input" * (large < small / 2)
            print(f"{name:<56}{rows:>8,}{small:>12,.0f}{large:>13,.0f}{mark}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
