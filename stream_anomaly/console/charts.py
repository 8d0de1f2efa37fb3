"""A series' stored points, as columns for programs and as a chart for the page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_anomaly.alert import FIGURES
from stream_anomaly.durations import MINUTE, WEEK
from stream_anomaly.eventtime.tick import END
from stream_anomaly.points import Ints
from stream_anomaly.state.scores.points import OFFSETS, Resolution, StoredPoints, thinned
from stream_anomaly.ui.chart import MILLISECOND, POINT, ChartPoints, chart
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.plots.style import GREEN, Spec, line
from stream_anomaly.zone import from_local, to_local

_MOST_DRAWN = 1500  # points
_AROUND = 72  # points on either side of an incident

Span = tuple[int, int]


def unpacked(stored: StoredPoints) -> ChartPoints:
    points = np.zeros(len(stored), POINT)
    for name in ("time", "value", "score", "anomaly"):
        points[name] = stored[name]
    for name in OFFSETS:
        points[name] = stored["value"] + stored[name]
    return points


def within(points: StoredPoints, span: Span) -> StoredPoints:
    return points[(points["time"] >= span[0]) & (points["time"] <= span[1])]


def columns(stored: StoredPoints) -> dict[str, list[Any]]:
    points = unpacked(stored)
    figures = {name: points[name].tolist() for name in (*FIGURES, "anomaly")}
    return {"time": (points["time"] // MILLISECOND).tolist(), **figures}


def around(points: StoredPoints, incident: Incident) -> Span:
    times, start, end = points["time"], incident.started, incident.ended
    first, last = np.searchsorted(times, [start, end]).tolist()
    margin = max(_AROUND, (last - first) // 2)
    before = min(times.item(max(first - margin, 0)), start - max((end - start) // 3, MINUTE))
    return before, max(times.item(min(last + margin, len(times) - 1)), end)


def drawn(points: StoredPoints, span: Span, incidents: Sequence[Incident], zone: str) -> dict[str, Any]:
    """Without `x` if there is no point in the span."""
    shown = within(points, span)
    about = {"span": [time // MILLISECOND for time in span], "whole": len(shown)}
    if not len(shown):
        return about
    if len(shown) > _MOST_DRAWN:
        width = 2 * int(shown["time"][-1] - shown["time"][0]) // _MOST_DRAWN + 1
        shown = thinned(shown, -END, -END, Resolution(width, width))
    incidents = [own._replace(ended=span[1]) if own.ongoing else own for own in incidents]
    overlapping = [own for own in incidents if own.started <= span[1] and own.ended >= span[0]]
    x, traces, shading = chart(unpacked(shown), overlapping)
    traces[1]["showlegend"] = not np.isnan(shown["lower"]).all()  # as while it is learning
    traces[2:2] = _week_before(points, x * MILLISECOND, zone)
    return about | {"drawn": len(shown), "x": x, "traces": traces, "shading": shading}


def _week_before(points: StoredPoints, times: Ints, zone: str) -> list[Spec]:
    """For each of these times, the point nearest to the same reading of the wall clock, bar gaps."""
    earlier, known = from_local(to_local(times, zone) - WEEK, zone), points["time"]
    after = np.searchsorted(known, earlier).clip(max=len(known) - 1)
    before = (after - 1).clip(0)
    gap = known[after] - known[before]
    steps = np.diff(known[max(after[0] - _AROUND, 0) : after[-1] + _AROUND])
    is_close = gap <= 5 * np.quantile(steps, 0.9) if len(steps) else False
    nearest = np.where(known[after] - earlier <= earlier - known[before], after, before)
    is_known = (is_close & (earlier >= known[0])) | (known[nearest] == earlier)
    values = np.where(is_known, points["value"][nearest], np.nan)
    trace = line("a week before", GREEN, 1.2, "dot", y=values, legendrank=4)
    return [trace] if np.isfinite(values).any() else []
