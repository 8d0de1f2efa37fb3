"""`demo --live`: the service on a file of generated page views, which grows as it runs."""

import signal
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import yaml
from pyarrow import csv

from stream_anomaly.cli.demo.traffic import DAY, HOUR, MINUTE, VIEWS, Planted, page_views
from stream_anomaly.cli.log import logging_to_terminal
from stream_anomaly.cli.run import stopped_by
from stream_anomaly.config_file import load_config
from stream_anomaly.errors import InputError
from stream_anomaly.runners import wiring
from stream_anomaly.runners.live import service

_DAYS = 8  # so that a chart has the week before
_SCALE = 5  # a minute's traffic, so that the small country has some at night


def run_live() -> None:
    now = int(time.time()) // MINUTE * MINUTE
    since = now - _DAYS * DAY
    incidents = [
        Planted("home", None, now - 26 * HOUR, 15 * MINUTE, 3.0),
        Planted("search", None, now - 14 * MINUTE, 25 * MINUTE, 0.35),
        Planted("home", "NL", now - 25 * MINUTE, 45 * MINUTE, 0.0),
        *(Planted("checkout", None, now + (2 + 30 * turn) * MINUTE, 5 * MINUTE, 0.0) for turn in range(48)),
    ]
    with tempfile.TemporaryDirectory(prefix="stream-anomaly-") as name:
        views, config = Path(name, "views.csv"), Path(name, "config.yaml")
        over = stopped_by(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # it ends with its terminal
        history = page_views(np.arange(since, now, MINUTE), _SCALE, incidents, since)
        csv.write_csv(history, views)
        content = {
            "source": {"type": "file", "path": str(views)},
            "time": "time",
            "state": f"{name}/state",
            "monitors": [{"name": "traffic", "every": "1m", **VIEWS, "publish": True}],
            "sinks": [{"type": "file", "path": f"{name}/alerts.jsonl"}],
        }
        config.write_text(yaml.safe_dump(content))
        print(
            f"Generated page views: {_DAYS} days of history, then live traffic. Search has just fallen, "
            "a small country has gone dark, and checkout goes down each half hour.\n"
            f"The config is {config}. Ctrl+C stops the demo, and removes its files.",
            flush=True,
        )
        threading.Thread(target=_print_link, args=[config, over], daemon=True).start()
        (writer := threading.Thread(target=_write, args=[views, now, incidents, since, over])).start()
        try:
            with logging_to_terminal():
                service.run(content, over)
        finally:
            over.set()
            writer.join()


def _write(views: Path, second: int, incidents: Sequence[Planted], since: int, over: threading.Event) -> None:
    with views.open("ab") as file:
        while not over.wait(1):
            if len(times := np.arange(second, second := max(int(time.time()), second))):
                rows = page_views(times, _SCALE / MINUTE, incidents, since)
                csv.write_csv(rows, file, csv.WriteOptions(include_header=False))
                file.flush()


def _print_link(config: Path, over: threading.Event) -> None:
    while not over.wait(0.2):
        with suppress(InputError, OSError):  # it is not listening yet
            link = wiring.console_client(load_config(config)).sign_in_link()
            return print(f"\nOpen the console: {link}\n", flush=True)
