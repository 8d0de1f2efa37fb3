"""The report of a replay: one HTML page that holds its own data, styles and scripts."""

import base64
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_anomaly.engine import wording
from stream_anomaly.engine.alert_builder import digest
from stream_anomaly.runners.replay import Replayed
from stream_anomaly.ui.chart import MILLISECOND, POINT, SHADING_AXIS, ChartPoints, chart, zone_rules
from stream_anomaly.ui.incident import ENDINGS, Incident
from stream_anomaly.ui.pages import standalone
from stream_anomaly.ui.plots.style import CONFIG, FONT
from stream_anomaly.ui.report.incidents import incidents_of, strongest_first
from stream_anomaly.ui.report.recording import (
    CausePoints,
    Recording,
    by_chart,
    concatenated,
    downsampled,
)
from stream_anomaly.zone import as_datetime

MOST_BYTES = 15_000_000
BUDGETS = 400_000, 240_000, 120_000, 60_000  # of points, tried in turn
MOST_CHARTS = 2_000
MOST_INCIDENTS = 10_000


class _ListedSeries(NamedTuple):
    """A series in the page's list."""

    id: str  # for its address; the same in every report of this series
    name: str
    charts: dict[str, ChartPoints]
    incidents: list[Incident]  # those in the table, or else its strongest
    total: int  # of its incidents
    causes: list[CausePoints]


class _Selection(NamedTuple):
    """The series that fit in the page, and the replay's totals."""

    entries: list[_ListedSeries]  # worst first
    incidents: list[Incident]  # all, strongest first
    series: int
    affected: int
    anomalies: int  # of the entries


def write_report(replayed: Replayed, source: str, path: Path) -> None:
    """The replay must have had a Recording among its observers. `source` says what was replayed."""
    selection = _select(replayed)
    for budget in BUDGETS:  # how well points compress depends on their digits
        data = msgspec.json.encode(_content(replayed, source, selection, budget)).decode()
        page = standalone("report", f"{source} · anomaly report", data)
        if len(page) < MOST_BYTES:
            break
    path.write_bytes(page)


def _content(replayed: Replayed, source: str, selection: _Selection, budget: int) -> dict[str, Any]:
    shown = _downsampled(selection.entries, budget)
    times = np.array([*_span(replayed), replayed.clock or 0])
    return {
        "source": source,
        "about": _about(replayed),
        "figures": _figures(replayed, selection),
        "notes": [*_left_out(selection, shown), *replayed.notes],
        "incidents": list(_rows(selection.incidents[:MOST_INCIDENTS], shown)),
        "series": [_series(entry) for entry in shown],
        "zone": zone_rules(replayed.engine.config.timezone, times),
        "plot": {"config": CONFIG, "font": FONT, "shadingAxis": SHADING_AXIS},
    }


def _select(replayed: Replayed) -> _Selection:
    incidents = strongest_first(incidents_of(replayed))
    ranks = {incident.alert.id: rank for rank, incident in enumerate(incidents)}
    recordings = replayed.engine.observers(Recording)
    ranked = [
        (sorted(ranks[alert.id] for alert in recording.alerts.get(series, ())), recording, series)
        for recording in recordings
        for series in recording.charted.tolist()
    ]
    ranked.sort(key=lambda own: own[0][0] if own[0] else len(ranks))
    room = np.cumsum([recording.width for _, recording, _ in ranked]) <= MOST_CHARTS
    best = ranked[: max(int(room.sum()), 1)]
    chosen = {own: [series for _, recording, series in best if recording is own] for own in recordings}
    charts = {recording: recording.charts(series) for recording, series in chosen.items()}
    entries = [
        _ListedSeries(
            digest(recording.monitor.name, recording.series.labels(series), recording.series.metric(series)),
            _name(recording, series, len(recordings) > 1),
            charts[recording][series],
            [incidents[rank] for rank in own if rank < MOST_INCIDENTS]
            or [incidents[rank] for rank in own[:1]],
            len(own),
            list(recording.cause_charts(series)),
        )
        for own, recording, series in best
    ]
    anomalies = sum(recording.anomalies(series) for recording, series in chosen.items())
    return _Selection(entries, incidents, len(ranked), sum(bool(own) for own, _, _ in ranked), anomalies)


def _name(recording: Recording, number: int, with_monitor: bool) -> str:
    monitor, series = recording.monitor, recording.series
    if series.columns == 1:
        return wording.subject(monitor, series.metric(number), series.labels(number))
    name = series.name(number) if monitor.key else f"all {series.columns} columns"
    return f"{monitor.name}: {name}" if with_monitor and monitor.value else name


def _downsampled(entries: list[_ListedSeries], budget: int) -> list[_ListedSeries]:
    """Reduces the charts to about `budget` points in all."""
    charts = [points for entry in entries for points in entry.charts.values()]
    points = concatenated([np.zeros(0, POINT), *charts])
    points["chart"] = np.arange(len(charts)).repeat([len(own) for own in charts])
    parts = iter(by_chart(downsampled(points, budget)))
    return [entry._replace(charts={metric: next(parts) for metric in entry.charts}) for entry in entries]


def _span(replayed: Replayed) -> list[int]:
    return [time for recording in replayed.engine.observers(Recording) for time in recording.span]


def _about(replayed: Replayed) -> list[str]:
    config = replayed.engine.config
    detectors = ", ".join(dict.fromkeys(monitor.detector.name for monitor in config.monitors))
    times = _span(replayed)
    ends = (f"{as_datetime(end(times), config.timezone):%Y-%m-%d %H:%M}" for end in (min, max) if times)
    return [*filter(None, [" to ".join(ends)]), config.timezone, f"detector {detectors}"]


def _figures(replayed: Replayed, selection: _Selection) -> dict[str, int]:
    summaries, incidents = replayed.engine.summaries(), selection.incidents
    return {
        "incidents": len(incidents),
        "critical": sum(incident.alert.severity == "critical" for incident in incidents),
        "ongoing": sum(incident.ongoing for incident in incidents),
        "series affected": selection.affected,
        "series": sum(summary.series for summary in summaries),
        "points": sum(summary.points for summary in summaries),
    }


def _left_out(selection: _Selection, shown: list[_ListedSeries]) -> Iterator[str]:
    if len(shown) < selection.series:
        affected = selection.affected - sum(bool(entry.total) for entry in shown)
        yield (
            f"The {selection.series - len(shown):,} lowest-ranked of {selection.series:,} series are "
            f"left out, {affected:,} of them with incidents; --where narrows the report."
        )
    charts = [own for entry in shown for own in entry.charts.values()]
    drawn, whole = np.sum([(0, 0), *map(_sizes, charts)], axis=0)
    if drawn < whole:
        odd = sum(int(own["anomaly"].sum()) for own in charts)
        which = (
            "every anomaly" if odd == selection.anomalies else f"{odd:,} of {selection.anomalies:,} anomalies"
        )
        yield (
            f"The charts hold {drawn:,} of {whole:,} points: {which}, and the highest and lowest value "
            "of each interval; --scores writes all."
        )
    if len(selection.incidents) > MOST_INCIDENTS:
        yield (
            f"The table and the shading show the {MOST_INCIDENTS:,} strongest of "
            f"{len(selection.incidents):,} incidents; --alerts writes all."
        )


def _sizes(points: ChartPoints) -> tuple[int, int]:
    """How many points a chart holds, and how many there were before downsampling."""
    return len(points), int(points["position"][-1]) + 1


def _rows(incidents: list[Incident], shown: list[_ListedSeries]) -> Iterator[dict[str, Any]]:
    place = {own.alert.id: number for number, entry in enumerate(shown) for own in entry.incidents}
    fired = {(place.get(own.alert.id), own.alert.time): own.alert.incident for own in incidents}
    for own in incidents:
        alert, series = own.alert, place.get(own.alert.id)
        row: dict[str, Any] = {
            "id": alert.incident,
            "series": series,
            "column": alert.metric,
            "start": own.started // MILLISECOND,
            "end": own.ended // MILLISECOND,
            "lasted": own.lasted,
            "severity": alert.severity,
            "score": alert.score and round(alert.score, 2),
            "description": own.description,
            "ending": own.ending,
        }
        if own.resolution and own.ending == ENDINGS["superseded"] and series is not None:
            row["successor"] = fired.get((series, own.resolution.time))
        if alert.contributions:
            row["shares"] = [(name, round(share, 3)) for name, share in alert.contributions.items()]
        if alert.causes:
            charts = shown[series].causes if series is not None else []
            names = {wording.listed(own.labels): own.name for own in charts if own.incident == alert.incident}
            shares = {wording.listed(cause["labels"]): round(cause["share"], 3) for cause in alert.causes}
            row["causes"] = [(text, share, names.get(text)) for text, share in shares.items()]
            row["column"] = row["causes"][0][2] or alert.metric
        yield row


def _series(entry: _ListedSeries) -> dict[str, Any]:
    learning = all(np.isnan(points["score"]).all() for points in entry.charts.values())
    charts = []
    of_causes = [
        (own.name, own.points, [one for one in entry.incidents if one.alert.incident == own.incident])
        for own in entry.causes
    ]
    for column, points, incidents in [*((*own, entry.incidents) for own in entry.charts.items()), *of_causes]:
        drawn, whole = _sizes(points)
        packed = _packed(chart(points, incidents)._asdict())
        charts.append({"column": column, "drawn": drawn, "whole": whole, "packed": packed})
    return {
        "id": entry.id,
        "name": entry.name,
        "incidents": entry.total,
        "state": entry.incidents[0].alert.severity if entry.total else "learning" if learning else "calm",
        "charts": charts,
    }


def _packed(content: Any) -> str:
    """Gzipped JSON in base64, which the page unpacks when it shows the chart."""
    text = msgspec.json.encode(content, enc_hook=np.ndarray.tolist)
    return base64.b64encode(gzip.compress(text, 4, mtime=0)).decode()
