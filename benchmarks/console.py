"""The console: what keeping scores costs a live run, and how fast pages open with 10,000 series.

    python -m benchmarks.console [cost] [pages] [--scale 1]

It runs `stream-anomaly run` on a file, which it reads faster than a topic, so the scores' share is larger.
The pages need Chromium, and 2 GB of temporary disk.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.timing import report
from stream_anomaly.config import ConsoleConfig
from stream_anomaly.console.access import credential
from stream_anomaly.durations import HOUR, MINUTE, SECOND
from stream_anomaly.points import Ints
from stream_anomaly.state.scores.names import Named, series_id
from stream_anomaly.state.scores.points import KEPT_FOR, RECENT
from stream_anomaly.state.scores.store import ScoreStore
from tests.console.conftest import Service
from tests.report.browser import chromium
from tests.services import until

_POINTS = {"name": "points", "key": "host", "value": "value", "alert": {"no_data": False}}
_EVENT = b'{"time":%d,"host":"/articles/%07d","value":%.2f,"status":200,"agent":"Mozilla/5.0 X11"}\n'
_random = np.random.default_rng(0)


def append(folder: Path, hosts: int, seconds: Ints, level: float = 100, name: str = "rows.csv") -> int:
    count, is_new = hosts * len(seconds), not (folder / name).exists()
    rows = {
        "time": seconds.repeat(hosts),
        "host": np.tile(np.arange(hosts), len(seconds)),
        "value": _random.normal(level, 2, count).round(2),
    }
    with (folder / name).open("ab") as file:
        if name.endswith(".jsonl"):
            cells = zip(*(column.tolist() for column in rows.values()), strict=True)
            file.writelines(_EVENT % row for row in cells)
            return count
        csv.write_csv(pa.table(rows), file, csv.WriteOptions(include_header=is_new))
    return count


def read_up_to(service: Service, count: int) -> None:
    while service.metric("rows_total") < count:
        time.sleep(0.5)


def rate(file: str, series: int, step: int, points: int, console: dict[str, int]) -> float:
    """Points for each CPU second of the process, once the detector has learnt."""
    warming = 120
    seconds = int(time.time()) - step * np.arange(warming + points // series, 0, -1)
    with tempfile.TemporaryDirectory() as name:
        before = append(folder := Path(name), series, seconds[:warming], name=file)
        source = {"type": "file", "path": file}
        with Service(folder, quiet=True, source=source, monitors=[_POINTS], console=console) as service:
            read_up_to(service, before)
            with service.suspended():
                count = append(folder, series, seconds[warming:], name=file)
            start = service.metric("process_cpu_seconds_total")
            read_up_to(service, before + count)
            return count / (service.metric("process_cpu_seconds_total") - start)


def cost(scale: float) -> None:
    """The worst case is CSV, which is read fastest, with 200 series, of which every point is kept."""
    for file, series, step in (("rows.jsonl", 200, 1), ("rows.csv", 200, 1), ("rows.csv", 2000, 60)):
        without, keeping = (rate(file, series, step, int(2e6 * scale), own) for own in ({"disk": 0}, {}))
        what = f"keeping scores: {file}, {series:,} series, a point each {step} s"
        figure = f"{1 - keeping / without:.1%} of the throughput, {keeping:,.0f}/s beside {without:,.0f}/s"
        report(what, figure, "under 10%", keeping > 0.9 * without)


def fill(path: Path, series: int, end: int) -> int:
    """As two weeks of one point a minute would leave the store. Returns its size."""
    labels = ({"host": str(host)} for host in range(series))
    named = [
        Named(
            series_id("points", "value", own), f"points: value for host={own['host']}", "points", "value", own
        )
        for own in labels
    ]
    with closing(ScoreStore(path)) as store:
        store.configure(ConsoleConfig().disk, lambda: series)
        store.latest, numbers = end, store.numbers(named)
        assert numbers is not None
        for start in range(end - KEPT_FOR, end, 2 * HOUR):
            step = MINUTE if start >= end - RECENT else max(store.resolution.old // 2, MINUTE)
            times = np.arange(start, start + 2 * HOUR, step)
            with store.adding(series * len(times)) as points:
                points["series"], points["time"] = numbers.repeat(len(times)), np.tile(times, series)
                points["value"] = 100 + (residuals := _random.normal(0, 2, len(points)))
                points["expected"], points["lower"], points["upper"] = (
                    -residuals,
                    -residuals - 9,
                    9 - residuals,
                )
                points["score"], points["anomaly"] = 1, False
        store.flush()
        return store.size


def pages(scale: float) -> None:
    """From the address to the drawn page, in a new tab. A tenth of the series have an open incident."""
    series, now = int(10_000 * scale), int(time.time())
    monitor = _POINTS | {"detector": {"type": "robust-z", "window": 50}}
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        (state := (folder := Path(name)) / "state").mkdir()
        size = fill(state / "scores", series, (now - 3600) * SECOND)
        report(
            f"two weeks of {series:,} series", f"{size / 1e9:.2f} GB", "2 GB", size <= ConsoleConfig().disk
        )
        count = append(folder, series, np.arange(now - 3600, now - 60, 60))
        count += append(folder, series // 10, np.array([now]), 900)
        with Service(
            folder, quiet=True, source={"type": "file", "path": "rows.csv"}, monitors=[monitor]
        ) as service:
            read_up_to(service, count)
            until(lambda: service.metric("delivered_total") >= series // 10)
            incident = service.api("incidents", limit=1)[0]["incident"]
            context = browser.new_context()
            for what, fragment, ready in (
                ("the first page, signing in", f"code={credential(service.token, 'link')}", "#open a"),
                ("an incident, with nothing cached", f"incident={incident}", "#chart svg"),
                ("the first page", "", "#open a"),
                ("an incident", f"incident={incident}", "#chart svg"),
                ("a search", "page=search&search=77", "#series a"),
                ("two weeks of a series", f"series={service.series('host=77')}&zoom=2w", "#chart svg"),
            ):
                with closing(context.new_page()) as page:
                    page.goto(f"{service.url}/#{fragment}", wait_until="commit")
                    seconds = page.evaluate(_TIME_OF, ready) / 1000
                report(what, f"{seconds:.2f} s", "1 s", seconds < 1)


_TIME_OF = """(selector) => new Promise((done) => {
  const look = () => document.querySelector(selector) ? done(performance.now()) : requestAnimationFrame(look);
  look();
})"""


def main() -> None:
    parts = {"cost": cost, "pages": pages}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="which to run; all by default")
    parser.add_argument("--scale", type=float, default=1, help="shrinks them, for a quick try")
    given = parser.parse_args()
    for name in given.parts or parts:
        parts[name](given.scale)


if __name__ == "__main__":
    main()
