"""The end of a replay, for a person: the incidents, the report, and what was and wasn't judged."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from zoneinfo import ZoneInfo

from stream_anomaly.cli.outputs import STANDARD, replacing
from stream_anomaly.cli.terminal import Cell, note, print_table, printable
from stream_anomaly.engine.observer import Observer
from stream_anomaly.runners.replay import Replayed
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.plots.style import counted
from stream_anomaly.ui.report.incidents import incidents_of, start_times, strongest_first
from stream_anomaly.ui.report.recording import Recording
from stream_anomaly.ui.report.sparklines import ASCII, BLOCKS, MOST_INCIDENTS, Sparklines

_NARROW = 120  # columns of a terminal


def observers(table: bool, report: bool) -> list[type[Observer]]:
    """What a replay needs for `print_incidents`, and for `save_report`."""
    return [kind for kind, wanted in ((Sparklines, table), (Recording, report)) if wanted]


def print_incidents(replayed: Replayed, report: Path | None) -> None:
    incidents = incidents_of(replayed)
    strongest = {incident.alert.id for incident in strongest_first(incidents)[:MOST_INCIDENTS]}
    if strongest:
        _print_table(replayed, [incident for incident in incidents if incident.alert.id in strongest])
    if len(incidents) > len(strongest):
        count = f"{len(incidents):,} incidents"
        print(f"These are the {MOST_INCIDENTS} strongest of {count}; --alerts PATH writes all.")
    print(outcome(replayed))
    if report:
        print(f"Report: {printable(str(report.absolute()))}")


def save_report(replayed: Replayed, source: str, path: Path) -> None:
    from stream_anomaly.ui.report.page import write_report

    with replacing(path) as scratch:
        write_report(replayed, source, scratch)


def named(files: Sequence[Path]) -> str:
    """For a page's title. Without their folders, since pages are shared."""
    names = ["standard input" if file == STANDARD else printable(file.name, "utf-8") for file in files]
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} other files"


def print_choices(time: str | None, values: Sequence[str]) -> None:
    """Shows the columns that the user left to us."""
    chosen = [f"time: {time}"] * bool(time) + [f"values: {', '.join(values)}"] * bool(values)
    if chosen:
        note("; ".join(chosen))


def outcome(replayed: Replayed) -> str:
    summaries = replayed.engine.summaries()
    points, series = sum(own.points for own in summaries), sum(own.series for own in summaries)
    incidents = sum(alert.status == "firing" for alert in replayed.alerts)
    if not incidents and series == sum(own.learning for own in summaries):
        return f"Nothing was judged: {points:,} points in {series:,} series are too short a history."
    return f"{counted(incidents, 'incident')} in {points:,} points of {series:,} series."


def _print_table(replayed: Replayed, incidents: list[Incident]) -> None:
    zone = replayed.engine.config.timezone
    signs = BLOCKS if sys.stdout.encoding.lower().startswith("utf") else ASCII
    sparks = {
        id: line for own in replayed.engine.observers(Sparklines) for id, line in own.lines(signs).items()
    }
    starts = start_times(incidents, ZoneInfo(zone))
    columns: dict[str, Sequence[Cell]] = {
        f"started ({zone})": starts,
        "lasted": [incident.lasted for incident in incidents],
        "severity": [incident.alert.severity for incident in incidents],
        "around the start": [sparks.get(incident.alert.id, "") for incident in incidents],
        "what happened": [incident.summary for incident in incidents],
    }
    if sys.stdout.isatty() and shutil.get_terminal_size().columns < _NARROW:
        below = zip(columns.pop("severity"), columns.pop("lasted"), strict=True)
        columns[f"started ({zone})"] = [
            (start, f"{severity} {lasted}") for start, (severity, lasted) in zip(starts, below, strict=True)
        ]
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(filled), zip(*filled.values(), strict=True))
