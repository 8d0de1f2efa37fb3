"""The report of a replay: one HTML page that holds its own data, styles and scripts."""

import base64
import gzip
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec
import numpy as np
from plotly.offline import get_plotlyjs

from stream_anomaly.engine import wording
from stream_anomaly.report.chart import SHADING_AXIS, ToLocal, chart, wall_clock
from stream_anomaly.report.incidents import Incident, incidents_of, strength, strongest_first
from stream_anomaly.report.recording import POINT, Kept, Recorded, Recording, by_chart, concatenated, thinned
from stream_anomaly.report.style import CONFIG, FONT
from stream_anomaly.runners.replay import Replayed
from stream_anomaly.zone import as_datetime, to_local

MOST_BYTES = 15_000_000
BUDGETS = 400_000, 240_000, 120_000, 60_000  # of points, tried in turn
MOST_CHARTS = 2_000
MOST_INCIDENTS = 10_000


class _Entry(NamedTuple):
    """A series in the page's list."""

    name: str
    charts: dict[str, Kept]
    incidents: list[Incident]


def write_report(replayed: Replayed, source: str, path: Path) -> None:
    """The replay must have had a Recording among its watchers. `source` says what was replayed."""
    assets, parts = files(__package__) / "assets", {"plotly": get_plotlyjs()}
    parts |= {kind: (assets / f"page.{kind}").read_text("utf-8") for kind in ("css", "js")}
    frame = Template((assets / "page.html").read_text("utf-8"))
    incidents = strongest_first(incidents_of(replayed.alerts, replayed.engine.firing()))
    entries = _ranked(replayed, incidents)
    for budget in BUDGETS:  # how well points compress depends on their digits
        data = msgspec.json.encode(_content(replayed, source, incidents, entries, budget)).decode()
        # With every < escaped, no text from the data can end the script that holds it.
        page = frame.substitute(parts, data=data.replace("<", r"\u003c")).encode()
        if len(page) < MOST_BYTES:
            break
    path.write_bytes(page)


def _content(
    replayed: Replayed, source: str, incidents: list[Incident], entries: list[_Entry], budget: int
) -> dict[str, Any]:
    local, clock = partial(to_local, zone=replayed.engine.config.timezone), replayed.clock or 0
    room = np.cumsum([len(entry.charts) for entry in entries]) <= MOST_CHARTS
    shown = _thinned(entries[: max(int(room.sum()), 1)], budget)
    place = {own.alert.id: number for number, entry in enumerate(shown) for own in entry.incidents}
    return {
        "source": source,
        "about": _about(replayed, entries),
        "figures": _figures(replayed, incidents, entries),
        "notes": [*_left_out(entries, shown, incidents), *replayed.notes],
        "incidents": _rows(incidents[:MOST_INCIDENTS], place, local, clock),
        "series": [_series(entry, local, clock) for entry in shown],
        "plot": {"config": CONFIG, "font": FONT, "shadingAxis": SHADING_AXIS},
    }


def _ranked(replayed: Replayed, incidents: list[Incident]) -> list[_Entry]:
    by_id = {incident.alert.id: incident for incident in incidents}
    several = len(replayed.engine.config.monitors) > 1
    entries = [
        _Entry(_name(recording, own, several), own.charts, [by_id[alert.id] for alert in own.alerts])
        for recording in replayed.engine.watchers(Recording)
        for own in recording.recorded()
        if own.charts
    ]
    return sorted(
        entries,
        key=lambda entry: max((strength(own.alert) for own in entry.incidents), default=()),
        reverse=True,
    )


def _name(recording: Recording, own: Recorded, with_monitor: bool) -> str:
    monitor, series = recording.monitor, recording.series
    if series.columns == 1:
        name = wording.subject(monitor, series.metric(own.series), series.labels(own.series))
    else:
        name = series.name(own.series) if monitor.key else f"all {series.columns} columns"
    return f"{monitor.name}: {name}" if with_monitor and monitor.value else name


def _thinned(entries: list[_Entry], budget: int) -> list[_Entry]:
    """The entries' charts share the page's points."""
    charts = [points for entry in entries for points in entry.charts.values()]
    points = concatenated([np.zeros(0, POINT), *charts])
    points["chart"] = np.arange(len(charts)).repeat([len(own) for own in charts])
    parts = iter(by_chart(thinned(points, budget)))
    return [entry._replace(charts={metric: next(parts) for metric in entry.charts}) for entry in entries]


def _about(replayed: Replayed, entries: list[_Entry]) -> list[str]:
    config = replayed.engine.config
    detectors = ", ".join(dict.fromkeys(monitor.detector.name for monitor in config.monitors))
    times = [int(time) for entry in entries for own in entry.charts.values() for time in own["time"][[0, -1]]]
    ends = (f"{as_datetime(end(times), config.timezone):%Y-%m-%d %H:%M}" for end in (min, max) if times)
    return [*filter(None, [" to ".join(ends)]), config.timezone, f"detector {detectors}"]


def _figures(replayed: Replayed, incidents: list[Incident], entries: list[_Entry]) -> dict[str, int]:
    summaries = replayed.engine.summaries()
    return {
        "incidents": len(incidents),
        "critical": sum(incident.alert.severity == "critical" for incident in incidents),
        "ongoing": sum(incident.ongoing for incident in incidents),
        "series affected": sum(bool(entry.incidents) for entry in entries),
        "series": sum(summary.series for summary in summaries),
        "points": sum(summary.points for summary in summaries),
    }


def _left_out(entries: list[_Entry], shown: list[_Entry], incidents: list[Incident]) -> list[str]:
    notes = []
    if len(shown) < len(entries):
        rest = entries[len(shown) :]
        affected = sum(bool(entry.incidents) for entry in rest)
        notes.append(
            f"The {len(rest):,} lowest-ranked of {len(entries):,} series are left out, {affected:,} of them "
            "with incidents; --where narrows the report."
        )
    drawn, whole = np.sum(
        [(0, 0), *(_sizes(own) for entry in shown for own in entry.charts.values())], axis=0
    )
    if drawn < whole:
        notes.append(
            f"The charts hold {drawn:,} of {whole:,} points: every anomaly, and the highest and lowest value "
            f"of each stretch. The other {whole - drawn:,} are left out; --scores writes all."
        )
    if len(incidents) > MOST_INCIDENTS:
        notes.append(
            f"The table lists the {MOST_INCIDENTS:,} strongest of {len(incidents):,} incidents; "
            "--alerts writes all."
        )
    return notes


def _sizes(points: Kept) -> tuple[int, int]:
    """How many points a chart holds, and how many it stands for."""
    return len(points), int(points["position"][-1]) + 1


def _rows(incidents: list[Incident], place: dict[str, int], local: ToLocal, clock: int) -> list[list[Any]]:
    """In the order that page.js names the cells."""
    spans = np.array([own.span(clock) for own in incidents], np.int64).reshape(-1, 2)
    starts, ends = (wall_clock(times, local) for times in spans.T)
    return [
        [
            place.get(own.alert.id),
            own.alert.metric,
            start,
            end,
            seconds,
            own.lasted,
            own.alert.severity,
            own.alert.score and round(own.alert.score, 2),
            own.words,
            own.end and own.end.reason,
            own.alert.contributions
            and [(name, round(share, 3)) for name, share in own.alert.contributions.items()],
        ]
        for own, start, end, seconds in zip(
            incidents, starts, ends, (np.diff(spans)[:, 0] // 10**9).tolist(), strict=True
        )
    ]


def _series(entry: _Entry, local: ToLocal, clock: int) -> dict[str, Any]:
    worst = max((own.alert for own in entry.incidents), key=strength, default=None)
    learning = all(np.isnan(points["score"]).all() for points in entry.charts.values())
    return {
        "name": entry.name,
        "incidents": len(entry.incidents),
        "state": worst.severity if worst else "learning" if learning else "calm",
        "charts": [
            [metric, *_sizes(points), _packed(chart(points, entry.incidents, local, clock)._asdict())]
            for metric, points in entry.charts.items()
        ],
    }


def _packed(content: Any) -> str:
    """The page unpacks a chart only to show it."""
    text = msgspec.json.encode(content, enc_hook=np.ndarray.tolist)
    return base64.b64encode(gzip.compress(text, 6, mtime=0)).decode()
