"""`stream-anomaly evaluate`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_anomaly.cli import options
from stream_anomaly.cli.terminal import note, print_table
from stream_anomaly.durations import SECOND, format_duration

if TYPE_CHECKING:
    from stream_anomaly.runners.trials import Figures, Trial

_CAPTIONS = {
    "incidents": "incidents",
    "critical": "critical",
    "incidents_per_week": "incidents a week",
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
        list[Path] | None,
        typer.Argument(help="History. With --label and no --key, each file is a series of its own."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COL", help="1 or true for an anomaly, 0 or false for none, empty if unknown."),
    ] = None,
    detector: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A detector to measure. Default: auto.")
    ] = None,
    parameters: options.Set = None,
    time: options.Time = None,
    value: options.Value = None,
    key: options.Key = None,
    every: options.Every = None,
    agg: options.Agg = None,
    per: options.Per = None,
    counter: options.Counter = False,
    where: options.Where = None,
    derive: options.Derive = None,
    timezone: options.Timezone = None,
    time_format: options.TimeFormat = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    config: options.ConfigFile = None,
    warm_up: Annotated[
        int,
        typer.Option(min=0, metavar="POINTS", help="Don't count each series' first points, up to 15% of it."),
    ] = 0,
    sweep: Annotated[bool, typer.Option(help="Try other thresholds too.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines instead of tables.")] = False,
) -> None:
    """Compare detectors and sensitivities on history: against labels, or by how often they fire."""
    from stream_anomaly.cli.history import History
    from stream_anomaly.online import make_detectors
    from stream_anomaly.runners import trials
    from stream_anomaly.runners.files import list_files

    given = options.parameters(parameters)
    is_by_file = label and not (every or config) and len(list_files(files or [])) > 1
    settings = options.configure(
        config,
        derive,
        time=time,
        value=value,
        key=key or (["_file"] if is_by_file else None),
        every=every,
        agg=agg,
        per=per,
        counter=counter or None,
        where=where,
        detector=None if detector else given,
        timezone=timezone,
        time_format=time_format,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )
    history = History.of(files, settings)
    settings = history.config
    others = ([own] * len(settings.monitors) for own in make_detectors(detector, given)) if detector else ()
    chosen = [trials.with_detectors(settings, own) for own in others] or [settings]
    tried = [other for own in chosen for other in (trials.sweep(own) if sweep else [own])]
    if label:
        from stream_anomaly.evaluate import evaluate

        results = list(evaluate(history.files, tried, label, warm_up))
    else:
        with history.open() as source:
            results = sorted(trials.count_incidents(source, tried), key=lambda trial: trial.monitor.name)

    several = len(settings.monitors) > 1
    if as_json:
        for monitor, figures, _ in results:
            names = {"monitor": monitor.name} if several else {}
            print(
                json.dumps(
                    names
                    | {"detector": monitor.detector.name}
                    | trials.setting_of(monitor.detector)
                    | figures
                )
            )
    elif label:
        _print_side_by_side([own for own, used in zip(results, tried, strict=True) if used in chosen])
        if sweep:
            print()
            _print_sweep(results, _IN_SWEEP, several)
    else:
        _print_sweep(results, list(results[0].figures), several)
    for line in dict.fromkeys([*(line for trial in results for line in trial.notes), *history.notes]):
        note(line)


def _print_side_by_side(trials: Sequence["Trial"]) -> None:
    rows = [(_CAPTIONS[name], *(_show(name, own.figures) for own in trials)) for name in trials[0].figures]
    print_table(("", *(own.monitor.detector.name for own in trials)), rows, numbers=True)


def _print_sweep(trials: Sequence["Trial"], names: Sequence[str], with_monitor: bool) -> None:
    from stream_anomaly.runners.trials import setting_of

    rows = []
    for monitor, figures, _ in trials:
        setting = [f"{name}={value:.3g}" for name, value in setting_of(monitor.detector).items()]
        words = [*[f"{monitor.name}:"] * with_monitor, monitor.detector.name, *setting]
        rows.append((" ".join(words), *(_show(name, figures) for name in names)))
    print_table(("--set", *(_CAPTIONS[name] for name in names)), rows, numbers=True)


def _show(name: str, figures: "Figures") -> str:
    if (figure := figures[name]) is None:
        return "-"
    if name == "mean_delay_seconds":
        return format_duration(round(figure) * SECOND)
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:.3f}"
