"""The report of 10 M points on 1,000 series: its size, the time to open it, and what it adds to a replay."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.replay import OURS, ROWS, WRITE, cost
from benchmarks.timing import report
from tests.report.browser import chromium


def seconds_to_open(browser, path):
    """Until the first chart is drawn."""
    page, start = browser.new_page(), time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("#chart .js-line", state="attached")
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        points, page = Path(folder) / "points.csv", Path(folder) / "report.html"
        subprocess.run([sys.executable, "-c", WRITE, points, str(ROWS), "1000", "0"], check=True)
        replay = [*OURS, "replay", points, "--key", "key", "--detector", "robust-z"]

        bare, table = cost([*replay, "--alerts", "-"], 3), cost(replay, 3)
        figure = f"{table}; {table.cpu / bare.cpu:.2f}x the CPU time of --alerts - at {bare}"
        report("with the table and its sparklines", figure, "1.1x", table.cpu <= 1.1 * bare.cpu)

        for what, words in (
            ("default settings", []),
            ("tens of thousands of incidents", ["--set", "threshold=3"]),
        ):
            making = cost([*replay, *words, "--report", page])
            with chromium() as browser:
                opening = min(seconds_to_open(browser, page) for _ in range(3))
            size = page.stat().st_size / 1e6
            figure = f"{size:.1f} MB, opens in {opening:.2f} s; the replay takes {making}"
            report(f"report with {what}", figure, "15 MB, 3 s", size < 15 and opening <= 3)


if __name__ == "__main__":
    main()
