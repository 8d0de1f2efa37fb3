"""How the result of `detect` shows in a notebook, and its plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from stream_anomaly.engine.scores import heading
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.points import Flags
from stream_anomaly.ui.blame import excursions, is_to_blame
from stream_anomaly.ui.chart import MILLISECOND, POINT, SHADING_AXIS, ChartPoints, chart
from stream_anomaly.ui.incident import Incident
from stream_anomaly.ui.plots.figures import Figure, figure
from stream_anomaly.ui.plots.style import AMBER, RED, counted, escaped
from stream_anomaly.ui.report.incidents import start_times, strongest_first
from stream_anomaly.ui.report.recording import downsampled
from stream_anomaly.ui.wall_clock import time_axis

_MOST_ROWS = 10
_MOST_POINTS = 12_000  # in a chart; a notebook keeps its outputs
_ROW_HEIGHT = 230  # pixels
_CELL = "text-align: left; padding: 4px 10px"


def headline(scores: pd.DataFrame, incidents: Sequence[Incident]) -> str:
    return f"{counted(len(incidents), 'incident')} in {counted(len(scores), 'value')}"


def as_html(scores: pd.DataFrame, incidents: Sequence[Incident], notes: Sequence[str]) -> str:
    zone = scores["time"].dt.tz
    shown = sorted(strongest_first(incidents)[:_MOST_ROWS], key=lambda incident: incident.started)
    rows = [_cells("th", f"started ({zone})", "lasted", "severity", "what happened")] * bool(shown)
    for incident, started in zip(shown, start_times(shown, zone), strict=True):
        rows.append(_cells("td", started, incident.lasted, incident.alert.severity, incident.summary))
    lines = [f"These are the {len(shown)} strongest."] * (len(shown) < len(incidents)) + list(notes)
    # The classes keep Jupyter from reading $ signs in the data as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{headline(scores, incidents)}</b></p>'
        f"<table>{''.join(rows)}</table>{''.join(f'<p>{escape(line)}</p>' for line in lines)}"
        "<p><code>.alerts</code> and <code>.scores</code> are DataFrames; "
        "<code>.plot()</code> draws them.</p></div>"
    )


def plot(scores: pd.DataFrame, incidents: Sequence[Incident], top: int, labels: Mapping[str, Any]) -> Figure:
    names, zone = _naming(scores), scores["time"].dt.tz
    scores = scores.assign(anomaly=_blamed(scores, names))
    for name, wanted in labels.items():
        if name not in names:
            raise InputError(f"there is no key {name!r}; {suggest(name, names)}")
        if not (chosen := scores[name] == str(wanted)).any():
            raise InputError(f"no series has {name}={wanted}; {suggest(str(wanted), scores[name].dropna())}")
        scores = scores[chosen]
    if not len(scores) or top < 1:
        raise InputError("there is no series to plot")
    groups = {
        tuple(None if pd.isna(cell) else cell for cell in key): rows
        for key, rows in scores.groupby([scores[name] for name in names], dropna=False, sort=False)
    }
    found = _by_series(incidents, names)
    shown = [key for key in found | groups if key in groups][:top]

    own = {incident.alert.id for key in groups for incident in found[key]}
    which = f"; the {len(shown)} worst of {len(groups):,} series" * (len(shown) < len(groups))
    height = 200 + _ROW_HEIGHT * len(shown)
    made = figure(
        counted(len(own), "incident"),
        f"times in {zone}{which}",
        height,
        rows=len(shown),
        shared_xaxes=True,
        vertical_spacing=50 / height,
        specs=[[{"secondary_y": True}]] * len(shown),
        subplot_titles=[_title(names, key) for key in shown],
    )
    charts = [chart(_points(groups[key]), found[key]) for key in shown]
    every = [trace.get("x", own.x) for own in charts for trace in (*own.traces, *own.shading)]
    times = np.unique(np.concatenate(every))
    axis = time_axis(times * MILLISECOND, zone)
    positions = np.datetime_as_string(axis.positions, "ms" if (times % 1000).any() else "s")
    listed = set()
    for row, (x, traces, shading) in enumerate(charts, 1):
        for trace, is_shading in [(trace, False) for trace in traces] + [(trace, True) for trace in shading]:
            is_new = trace.get("showlegend", True) and trace["name"] not in listed
            listed |= {trace["name"]} if is_new else set()
            placed = {"x": positions[times.searchsorted(trace.get("x", x))].tolist()}
            legend = {"legendgroup": trace["name"], "showlegend": is_new}
            made.add_trace(trace | placed | legend, row, 1, secondary_y=is_shading)
    made.update_yaxes(SHADING_AXIS, secondary_y=True).update_xaxes(axis.layout, domain=[0, 1])
    made.update_annotations(x=0, xanchor="left")
    return made.update_layout(hovermode="x unified", margin_t=120)


def _blamed(scores: pd.DataFrame, names: list[str]) -> Flags:
    """The `anomaly` column, less the columns of a multivariate point that aren't to blame."""
    blamed: Flags = scores["anomaly"].to_numpy(copy=True)
    odd = scores[blamed].reset_index(drop=True)
    own = pd.Series(excursions(*(odd[name].to_numpy() for name in ("value", "expected", "lower", "upper"))))
    point = [odd[name] for name in ("time", "score", *names) if name != "metric"]
    largest = own.groupby(point, dropna=False).transform("max")
    # A column of text is charted by the point's score.
    blamed[np.flatnonzero(blamed)] = is_to_blame(own.to_numpy(), largest.to_numpy()) | odd["value"].isna()
    return blamed


def _naming(scores: pd.DataFrame) -> list[str]:
    """The columns that tell series apart: the keys, `metric`, and `monitor` if there are several."""
    names = list(scores.columns)
    return [*names[1 : names.index("metric") + 1], *["monitor"] * ("monitor" in names)]


def _by_series(incidents: Sequence[Incident], names: list[str]) -> dict[tuple[Any, ...], list[Incident]]:
    """The worst series first. A multivariate incident belongs to each of its columns, largest share first."""
    found = defaultdict(list)
    for incident in strongest_first(incidents):
        alert = incident.alert
        shares = alert.contributions or {alert.metric: 1.0}
        for metric in sorted(shares, key=lambda name: -shares[name]):
            cells = {heading(name): text for name, text in alert.labels.items()}
            cells |= {"metric": metric, "monitor": alert.monitor}
            found[tuple(cells.get(name) for name in names)].append(incident)
    return found


def _title(names: list[str], key: tuple[Any, ...]) -> str:
    cells = {name: cell for name, cell in zip(names, key, strict=True) if cell is not None}
    return escaped(", ".join([cells.pop("metric"), *(f"{name}={cell}" for name, cell in cells.items())]))


def _points(rows: pd.DataFrame) -> ChartPoints:
    points = np.zeros(len(rows), POINT)
    points["position"] = np.arange(len(rows))
    points["time"] = pd.DatetimeIndex(rows["time"]).as_unit("ns").asi8
    for name in ("value", "expected", "lower", "upper", "score", "anomaly"):
        points[name] = rows[name]
    if np.isnan(points["value"]).all():  # text is charted by its score
        points["value"] = np.nan_to_num(points["score"])
    return downsampled(points[~np.isnan(points["value"])], _MOST_POINTS)


def _cells(tag: str, *texts: str) -> str:
    colours = {"critical": RED, "warning": AMBER}
    cells = (
        f'<{tag} style="{_CELL}; color: {colours.get(text, "inherit")}">{escape(text)}</{tag}>'
        for text in texts
    )
    return f"<tr>{''.join(cells)}</tr>"
