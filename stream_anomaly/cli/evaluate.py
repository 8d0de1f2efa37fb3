"""`stream-anomaly evaluate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stream_anomaly.cli import options
from stream_anomaly.cli.terminal import note, print_table
from stream_anomaly.durations import SECOND, format_duration

Figures = dict[str, float | None]

_CAPTIONS = {
    "incidents": "incidents",
    "found": "found",
    "false_alerts": "false alerts",
    "false_alerts_per_day": "false alerts per day and series",
    "f1": "F1 of incidents",
    "mean_repeats": "mean repeats",
    "mean_delay_seconds": "mean delay",
    "mean_delay_points": "mean delay in points",
    "true_positives": "points: true positives",
    "false_positives": "points: false positives",
    "false_negatives": "points: false negatives",
    "true_negatives": "points: true negatives",
    "precision": "points: precision",
    "recall": "points: recall",
}
_IN_SWEEP = (
    "found",
    "false_alerts",
    "false_alerts_per_day",
    "f1",
    "mean_delay_seconds",
    "precision",
    "recall",
)


def evaluate(
    files: Annotated[
        list[Path], typer.Argument(help="Labelled files; without --key, each is a series of its own.")
    ],
    label: Annotated[
        str,
        typer.Option(metavar="COL", help="1 or true for an anomaly, 0 or false for none, empty if unknown."),
    ],
    detector: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A detector to measure. Default: auto.")
    ] = None,
    parameters: options.Set = None,
    time: options.Time = None,
    value: options.Value = None,
    key: options.Key = None,
    every: options.Every = None,
    agg: options.Agg = None,
    where: options.Where = None,
    derive: options.Derive = None,
    timezone: options.Timezone = None,
    time_format: options.TimeFormat = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    warm_up: Annotated[
        int,
        typer.Option(min=0, metavar="POINTS", help="Don't count each series' first points, up to 15% of it."),
    ] = 0,
    sweep: Annotated[bool, typer.Option(help="Try other thresholds too.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines instead of tables.")] = False,
) -> None:
    """Measure detectors on labelled files, side by side and over a range of thresholds."""
    from stream_anomaly import evaluate as measure
    from stream_anomaly.online import DEFAULT, make_detectors

    chosen = make_detectors(detector or [DEFAULT.name], options.parameters(parameters))
    config = options.configure(
        None,
        derive,
        time=time,
        value=value,
        key=key or (["_file"] if len(files) > 1 and not every else None),
        every=every,
        agg=agg,
        where=where,
        timezone=timezone,
        time_format=time_format,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )
    tried = [other for own in chosen for other in (measure.sweep(own) if sweep else [own])]
    results = []
    notes: dict[str, None] = {}
    for own, (tally, own_notes) in zip(
        tried, measure.evaluate(files, config, label, tried, warm_up), strict=True
    ):
        results.append((own, measure.setting_of(own), tally.figures()))
        notes |= dict.fromkeys(own_notes)

    if as_json:
        for own, setting, figures in results:
            print(json.dumps({"detector": own.name, **setting, **figures}))
    else:
        columns = [figures for own, _, figures in results if own in chosen]
        rows = [
            (caption, *(_show(name, figures) for figures in columns)) for name, caption in _CAPTIONS.items()
        ]
        print_table(("", *(own.name for own in chosen)), rows, numbers=True)
    if sweep and not as_json:
        print()
        rows = [
            (
                " ".join([own.name, *(f"{name}={value:.3g}" for name, value in setting.items())]),
                *(_show(name, figures) for name in _IN_SWEEP),
            )
            for own, setting, figures in results
        ]
        print_table(("--set", *(_CAPTIONS[name] for name in _IN_SWEEP)), rows, numbers=True)
    for line in notes:
        note(line)


def _show(name: str, figures: Figures) -> str:
    if (figure := figures[name]) is None:
        return "-"
    if name == "mean_delay_seconds":
        return format_duration(round(figure) * SECOND)
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:.3f}"
