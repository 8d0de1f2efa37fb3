"""`stream-anomaly demo`"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stream_anomaly.cli import options
from stream_anomaly.errors import InputError

_DAYS = 21
_STEP = 300  # seconds
_START = 1_772_409_600  # 2026-03-02


def demo(
    report: options.Report = None,
    live: Annotated[
        bool, typer.Option("--live", help="Run the service and its console instead, until stopped.")
    ] = False,
) -> None:
    """Find four incidents in generated page views, one that only a slice reveals, and write a report."""
    if live and report:
        raise InputError("--live shows its incidents in the console; leave out --report")
    if live:
        from stream_anomaly.cli.demo.live import run_live

        run_live()
    else:
        _replay(report)


def _replay(report: Path | None) -> None:
    import numpy as np

    from stream_anomaly.cli import outputs, summary
    from stream_anomaly.cli.demo.traffic import DAY, HOUR, VIEWS, Planted, page_views
    from stream_anomaly.config import Config
    from stream_anomaly.runners.files import open_table
    from stream_anomaly.runners.replay import replay

    def at(day: int, hour: int) -> int:
        return _START + day * DAY + hour * HOUR

    incidents = {
        "a spike": Planted("home", None, at(16, 11), 0.25 * HOUR, 3.0),
        "an outage": Planted("checkout", None, at(17, 14), 0.75 * HOUR, 0.0),
        "a level shift": Planted("search", None, at(18, 9), _DAYS * DAY, 1.6),
        "a small country that goes dark": Planted("home", "NL", at(19, 13), 1.5 * HOUR, 0.0),
    }
    outputs.check_outputs([report], [])
    planted = ", ".join(f"{what} in {own.section}" for what, own in incidents.items())
    print(f"Generated page views: {_DAYS} days, every 5 minutes, with {planted}.\n", flush=True)
    config = Config.parse({"time": "time", "monitors": [VIEWS | {"every": "5m"}]})
    views = page_views(np.arange(_START, at(_DAYS, 0), _STEP), 1, incidents.values(), _START)
    with open_table(views, config.request()) as source:
        replayed = replay(source, config, observers=summary.observers(table=True, report=True))
    report = report or Path(tempfile.mkdtemp(prefix="stream-anomaly-")) / "demo.html"
    summary.save_report(replayed, "Generated page views", report)
    summary.print_incidents(replayed, report)
