"""Each feature through each interface, at a size and at ten times that. It prints a Markdown table.

python -m benchmarks.interfaces [WORD...]   # only the cases whose interface or name has one of these words
"""

import contextlib
import io
import json
import sys
import tempfile
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cache, partial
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
from tests.live.harness import Running

ROWS = 200_000
START = pd.Timestamp("2025-12-20", tz="UTC")  # soon before holidays
scratch = tempfile.TemporaryDirectory()
FOLDER = Path(scratch.name)


class Case(NamedTuple):
    name: str
    times: Callable[[list[int]], Iterable[float]]  # the CPU seconds for each number of rows
    rows: int = ROWS


def timed(make):
    """`make` gives the job for so many rows. The first run of the small one also loads the kernels."""
    return lambda sizes: (seconds(make(size), 3 if size == sizes[0] else 1) for size in sizes)


def names(stem, numbers):
    return pd.Index([f"{stem}-{number}" for number in range(numbers.max() + 1)])[numbers]


def points(rows, series=20, step="1min", columns=1):
    """Noisy daily rhythms, long form."""
    random, place = np.random.default_rng(0), np.arange(rows)
    since = place // series * pd.Timedelta(step)
    rhythm = 100 + 30 * np.sin(2 * np.pi * (since / pd.Timedelta("1D")))
    values = {f"v{column}": (rhythm + random.normal(0, 5, rows)).round(2) for column in range(columns)}
    return pd.DataFrame(
        {"time": START + pd.to_timedelta(since), "key": names("host", place % series), **values}
    )


def totals(rows):
    frame = points(rows)
    return frame.assign(v0=frame.groupby("key").v0.cumsum().round())


@cache
def events(rows):
    """Ten a second. There are 20 keys, 5 plans, 30 countries, and a long tail of 100,000 users."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(random.exponential(100, rows).cumsum().astype(int), "ms"),
            "key": names("page", random.integers(0, 20, rows)),
            "plan": names("plan", random.integers(0, 5, rows)),
            "country": names("country", random.zipf(1.5, rows) % 30),
            "user": names("user", random.zipf(1.1, rows) % 100_000),
            "failed": (random.random(rows) < 0.02).astype(int),
            "v0": random.lognormal(3, 1, rows).round(2),
        }
    )


def detect(shape=points, **options):
    return timed(lambda rows: partial(sa.detect, shape(rows), **options))


def stream(size, shape=points, **options):
    def make(rows):
        frame = shape(rows)
        batches = [frame[start : start + size] for start in range(0, rows, size)]
        return lambda: deque(map(sa.Stream(time="time", **options).feed, batches), 0)

    return timed(make)


def command(*words, shape=points, name="in.csv", write=pl.DataFrame.write_csv):
    def make(rows):
        write(pl.from_pandas(shape(rows)), FOLDER / name)
        return partial(main_of, words[0], FOLDER / name, *words[1:])

    return timed(make)


def main_of(*words):
    with (
        (FOLDER / "stdout").open("w") as printed,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        assert cli.main(list(map(str, words))) == 0, said.getvalue()


def replay(*words, **how):
    return command("replay", "--key", "key", *words, **how)


def live(shape=points, name="in.csv", calendar=None, **monitor):
    """The service follows a file, and keeps scores for its console. A first part of the file warms it."""

    def times(sizes):
        frame, done = pl.from_pandas(shape(sizes[0] + sum(sizes))), 0
        content = {"source": {"type": "file", "path": name}, "time": "time", "monitors": [monitor]}
        content |= {"sinks": [{"type": "file", "path": "alerts.jsonl"}]}
        content |= {"calendar": calendar} if calendar else {}
        with (
            tempfile.TemporaryDirectory() as folder,
            (Path(folder) / name).open("ab", buffering=0) as file,
            Running(Path(folder), content, quiet=True) as run,
        ):
            for size in (sizes[0], *sizes):
                part, is_first = frame.slice(done, size), not done
                text = part.write_csv(include_header=is_first) if ".csv" in name else part.write_ndjson()
                start, done = run.metric("process_cpu_seconds_total"), done + size
                file.write(text.encode())
                while run.metric("rows_total") < done:
                    time.sleep(0.2)
                if not is_first:
                    yield run.metric("process_cpu_seconds_total") - start

    return times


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
    frame.write_csv(path, compression="gzip", compression_level=1)


def workbook(frame, path):
    frame.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path)


def snapshot(method):
    columns = 2 * METHODS[method].multivariate or 1
    shape, value = partial(points, series=2, columns=columns), [f"v{n}" for n in range(columns)]
    return detect(shape, key="key", value=value, detector={"type": "snapshot", "method": method})


def scan(method):
    shape = partial(points, series=1, columns=2 * METHODS[method].multivariate or 1)
    return command("scan", "--method", method, "--out", FOLDER / "out.csv", shape=shape)


def flags(options):
    """The options of `detect`, as those of a command."""
    pairs = ((name, one) for name, own in options.items() for one in (own if type(own) is list else [own]))
    return [word for name, one in pairs for word in (f"--{name.replace('dimensions', 'dimension')}", one)]


POINTS = {"key": "key", "value": "v0"}
HOLIDAYS = POINTS | {"calendar": {"holidays": ["DE"]}}
COUNTER = POINTS | {"counter": True}
COUNT = {"key": "key", "every": "1m", "agg": "count"}
RATIO = COUNT | {"agg": "ratio", "value": "failed"}
DISTINCT = COUNT | {"agg": "distinct", "value": "user"}
FEW_SLICES = {"every": "1m", "agg": "ratio", "value": "failed", "dimensions": ["plan", "country"]}
MANY_SLICES = {"every": "1m", "agg": "count", "dimensions": ["key", "country", "user"]}
SLICED_P95 = FEW_SLICES | {"agg": "p95", "value": "v0"}
MANY_ALERTS = {"detector": {"type": "robust-z", "threshold": 1.4}, "each": True}
SQL = {"where": "v0 > 5", "derive": {"key": "split_part(key, '-', 2)"}}
SLICED = FOLDER / "sliced.yaml"
SLICED.write_text(json.dumps({"monitors": [FEW_SLICES]}))
LABELLED = "--derive", "bad=v0 > 1000", "--label", "bad"


def features(interface, rows=ROWS):
    """What every interface that takes options is timed with."""
    return [
        Case("20 series", interface(points, **POINTS), rows),
        Case("Counters", interface(totals, **COUNTER), rows),
        Case("A calendar", interface(points, **HOLIDAYS), rows),
        Case("Events: `ratio`", interface(events, **RATIO), rows),
        Case("Events: `distinct`", interface(events, **DISTINCT), rows),
        Case("Events: 2 dimensions of 5 and 30 values", interface(events, **FEW_SLICES), rows),
        Case("Events: 3 dimensions of up to 100,000 values", interface(events, **MANY_SLICES), rows),
    ]


CASES = {
    "Peers": [
        Case("A GaussianScorer for each key", timed(river_loop), ROWS // 4),
        Case("pandas' means of events by key and minute, with no detector", timed(resample)),
    ],
    "`detect`": [
        *features(detect),
        Case("Events: `count`", detect(events, **COUNT)),
        Case("Events: `p95`", detect(events, **COUNT | {"agg": "p95", "value": "v0"})),
        Case("Events: `p95` by 2 dimensions", detect(events, **SLICED_P95)),
        Case("Events: 2 dimensions for each key", detect(events, key="key", **FEW_SLICES)),
        Case("Events: users for each key", detect(events, **COUNT, dimensions=["country", "user"]), 50_000),
        Case("Events: SQL", detect(events, **COUNT, **SQL)),
        Case("A small table", detect(**POINTS), 1000),
        Case("Hours", detect(partial(points, step="1h"), **POINTS)),
        Case("20 points a series", detect(lambda rows: points(rows, rows // 20), **POINTS)),
        Case("200 columns", detect(lambda rows: points(rows // 200, 1, columns=200), key="key")),
        Case("An alert for every third row", detect(**POINTS, **MANY_ALERTS), ROWS // 10),
        Case("`robust-z`", detect(**POINTS, detector="robust-z")),
        Case("`novelty`", detect(**POINTS, detector="novelty")),
        Case(
            "`mahalanobis` on 8 columns",
            detect(partial(points, columns=8), key="key", detector="mahalanobis"),
        ),
        Case("`shesd`", detect(**POINTS, detector="shesd")),
        Case("`river`", detect(partial(points, series=1), **POINTS, detector="river"), 2000),
        *(Case(f"Snapshots: `{own}`", snapshot(own), 10_000) for own in ("hampel", "lof", "mcd")),
    ],
    "`Stream`, 10,000 rows a call": features(partial(stream, 10_000)),
    "`Stream`, 100 rows a call": [
        *features(partial(stream, 100), 20_000),
        Case("Events: `distinct` by the day", stream(100, events, **DISTINCT | {"every": "1d"}), 50_000),
    ],
    "`replay`": [
        Case("CSV", replay()),
        Case("German CSV", replay(write=german)),
        Case("Gzipped CSV", replay(name="in.csv.gz", write=gzipped)),
        Case("JSON Lines", replay(name="in.jsonl", write=pl.DataFrame.write_ndjson)),
        Case("Parquet", replay(name="in.parquet", write=pl.DataFrame.write_parquet)),
        Case("A workbook", replay(name="in.xlsx", write=workbook), 10_000),
        Case("With `--scores`", replay("--scores", FOLDER / "out.csv")),
        Case("With `--report`", replay("--report", FOLDER / "out.html")),
        Case("Events: `distinct`", command("replay", *flags(DISTINCT), shape=events)),
        Case("Events: 3 dimensions", command("replay", *flags(MANY_SLICES), shape=events)),
        Case(
            "The same, with `--report`",
            command("replay", *flags(MANY_SLICES), "--report", FOLDER / "out.html", shape=events),
        ),
    ],
    "`run`, on a file": [
        *features(live),
        Case("JSON Lines", live(name="in.jsonl", **POINTS)),
        Case("10,000 series", live(partial(points, series=10_000), **POINTS)),
    ],
    "`evaluate`, 5 settings": [
        Case("Events", command("evaluate", *flags(COUNT), shape=events), 500_000),
        Case("Events with labels", command("evaluate", *flags(COUNT), *LABELLED, shape=events), 500_000),
        Case("Events: 2 dimensions", command("evaluate", "--config", SLICED, shape=events), 500_000),
    ],
    "`scan --out`": [Case(f"`{own}`", scan(own), 20_000) for own in ("hampel", "mcd", "isolation_forest")],
}


def thousands(rate):
    return f"{float(f'{rate / 1000:.3g}'):,g}"


def main(words):
    """A rate that halves at ten times the size is in bold."""
    warnings.simplefilter("ignore")
    print("| Interface | Case | Rows | Rate | At ten times |\n|---|---|---|---|---|")
    for interface, cases in CASES.items():
        chosen = [own for own in cases if any(word in f"{interface} {own.name}" for word in words or [""])]
        for place, (name, times, rows) in enumerate(chosen):
            sizes = [rows, 10 * rows]
            small, large = np.divide(sizes, list(times(sizes)))
            mark = "**" * bool(large < small / 2)
            cells = (
                interface * (not place),
                name,
                f"{rows:,}",
                thousands(small),
                mark + thousands(large) + mark,
            )
            print(f"| {' | '.join(cells)} |".replace("|  |", "| |"), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
