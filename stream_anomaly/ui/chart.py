"""One series' chart, as plotly traces: for the report, the console and `Result.plot` alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.engine.wording import number
from stream_anomaly.points import Floats, Ints
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.plots.style import (
    AMBER,
    BLUE,
    GREY,
    RED,
    Spec,
    band,
    dots,
    line,
    translucent,
)
from stream_anomaly.zone import clock_changes

POINT = np.dtype(
    [(name, np.int64) for name in ("chart", "position", "time")]  # the position counts the chart's points
    + [(name, np.float64) for name in ("value", "expected", "lower", "upper", "score")]
    + [("anomaly", np.bool_)],
    align=True,
)
ChartPoints = NDArray[Any]
"""Of the type POINT, in order of chart and position."""

MILLISECOND = 1_000_000
SHADING_AXIS = {"range": [0, 1], "visible": False, "fixedrange": True}
_NO_DATA = "#9a6fd6"


class Chart(NamedTuple):
    """Times are milliseconds since 1970."""

    x: Ints  # for each trace that has none of its own
    traces: list[Spec]
    shading: list[Spec]  # for a second y axis, SHADING_AXIS


def chart(points: ChartPoints, incidents: Sequence[Incident]) -> Chart:
    points = points[points["time"].argsort(kind="stable")]
    spans: dict[str, list[tuple[int, int]]] = {"critical": [], "warning": [], "no data": []}
    for incident in sorted(incidents, key=lambda incident: incident.started):
        kind = "no data" if incident.alert.kind == "no_data" else incident.alert.severity
        spans[kind].append((incident.started, incident.ended))
    judged = np.flatnonzero(~np.isnan(points["score"]))
    learnt = judged[0] if len(judged) else len(points) - 1
    spans["learning"] = [(points["time"][0], points["time"][learnt])] if learnt else []
    colours = {"learning": GREY, "critical": RED, "warning": AMBER, "no data": _NO_DATA}
    shading = [_shade(name, colour, spans[name]) for name, colour in colours.items() if spans[name]]

    points = _broken_at(points, [start for start, _ in spans["no data"]])
    values, odd = points["value"], points[points["anomaly"]]
    expected, lower, upper = _rounded(points)
    hover, remarks = "%{y:,.10~r}", np.full(len(points), "", object)
    remarks[points["anomaly"]] = [f", an anomaly with score {number(score)}" for score in odd["score"]]
    traces = [
        *band(values, lower, upper),
        line("expected", translucent(GREY, 0.9), 1, y=expected, hovertemplate=hover, legendrank=2),
        line("value", BLUE, 1.3, y=values, text=remarks, hovertemplate=hover + "%{text}", legendrank=1),
        dots("anomaly", RED, 6, x=odd["time"] // MILLISECOND, y=odd["value"], showlegend=len(odd) > 0)
        | {"hoverinfo": "skip"},
    ]
    return Chart(points["time"] // MILLISECOND, traces, shading)


def zone_rules(zone: str, times: Ints) -> dict[str, list[int]]:
    """For clock.js, since a browser's zone database may differ."""
    if zone == "UTC":
        return {"changes": [], "offsets": [0]}
    changes, offsets = clock_changes(zone, times)
    return {"changes": (changes // MILLISECOND).tolist(), "offsets": (offsets // MILLISECOND).tolist()}


def _shade(name: str, colour: str, spans: list[tuple[int, int]]) -> Spec:
    """One filled trace for all spans, since thousands of plotly's shapes would be slow."""
    corners = np.array(spans).repeat(2) // MILLISECOND
    area = {"fill": "toself", "fillcolor": translucent(colour, 0.14), "hoverinfo": "skip"}
    edge = 0 if name == "learning" else 1  # so that a brief incident shows at any zoom
    return line(name, translucent(colour, 0.35), edge, x=corners, y=[-1, 2, 2, -1] * len(spans), **area)


def _broken_at(points: ChartPoints, times: list[int]) -> ChartPoints:
    """With a blank point after each of these times, so that no line crosses a silence."""
    blanks = np.array([(0, 0, time + 999, *[np.nan] * 5, False) for time in times], POINT)
    return np.insert(points, np.searchsorted(points["time"], blanks["time"], "right"), blanks)


def _rounded(points: ChartPoints) -> list[Floats]:
    """The expected value and its bounds, with no more digits than the band's width warrants."""
    widths = points["upper"] - points["lower"]
    widths = widths[np.isfinite(widths) & (widths > 1e-12)]
    figures = [points[name] for name in ("expected", "lower", "upper")]
    if not len(widths):  # then the values' own range sets the scale
        widths = np.array([np.nanmax(points["value"]) - np.nanmin(points["value"])]) / 10
    if not 1e-12 < widths.min() < np.inf:
        return figures
    decimals = 2 - int(np.floor(np.log10(widths.min())))
    return [figure.round(decimals) for figure in figures]
