"""`stream-anomaly replay`"""

from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stream_anomaly.cli import options
from stream_anomaly.cli.log import logging_to_terminal
from stream_anomaly.cli.terminal import note, progress_bar
from stream_anomaly.errors import InputError


def replay(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="CSV, JSON, Parquet, Arrow or Excel files, or folders; - for standard input."),
    ] = None,
    time: options.Time = None,
    value: options.Value = None,
    key: options.Key = None,
    dimension: options.Dimension = None,
    every: options.Every = None,
    agg: options.Agg = None,
    per: options.Per = None,
    counter: options.Counter = False,
    where: options.Where = None,
    derive: options.Derive = None,
    keep: options.Keep = None,
    annotation: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="Text for every alert, such as a runbook.")
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="auto (the default), novelty, robust-z, shesd, mahalanobis, river or snapshot.",
        ),
    ] = None,
    parameters: options.Set = None,
    direction: Annotated[
        str | None, typer.Option(metavar="WAY", help="Alert on both (the default), up or down.")
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="An alert for every odd row, as for transactions.")
    ] = False,
    timezone: options.Timezone = None,
    time_format: options.TimeFormat = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    config: options.ConfigFile = None,
    alerts: Annotated[
        Path | None, typer.Option(metavar="PATH|-", help="Write the alerts as JSON Lines.")
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write every point's score, as CSV or Parquet.")
    ] = None,
    report: options.Report = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save what was learnt, to warm up a later `run`.")
    ] = None,
    send: Annotated[bool, typer.Option("--send", help="Deliver to the config's network sinks too.")] = False,
    engine: options.Engine = "local",
    master: options.Master = None,
) -> None:
    """Run files of points or events through a detector, and show the incidents."""
    from stream_anomaly.cli import outputs, summary, tables
    from stream_anomaly.cli.history import History
    from stream_anomaly.engine.scores import score_schema
    from stream_anomaly.runners import replay as runner
    from stream_anomaly.runners.files import list_files
    from stream_anomaly.zone import as_text

    settings = options.configure(
        config,
        derive,
        time=time,
        value=value,
        key=key,
        dimensions=dimension,
        every=every,
        agg=agg,
        per=per,
        counter=counter or None,
        where=where,
        keep=keep,
        annotations=options.assignments("--annotation", annotation),
        detector=({"type": detector} if detector else {}) | options.parameters(parameters),
        direction=direction,
        each=each or None,
        timezone=timezone,
        time_format=time_format,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )
    history = History.of(files, settings)
    files, settings, is_queried = history.files, history.config, history.is_queried
    if state and history.left_out:
        raise InputError("leave out --state: only the queries are replayed, and `run` learns from them")
    outputs.check_outputs([alerts, scores, report], [*([] if is_queried else list_files(files)), config])
    if (on_spark := options.on_spark(engine, master)) and (scores or report or state):
        raise InputError("--engine spark gives alerts only; leave out --scores, --report and --state")
    if on_spark and is_queried:
        raise InputError("source: Spark can't read the type prometheus; leave out --engine spark")

    # A workbook's times have no zone, so they are written as local times.
    zone = settings.timezone if scores and tables.form_of(scores) == "workbook" else "UTC"
    open_scores = (
        partial(tables.table_writer, scores, score_schema(settings, zone)) if scores else nullcontext
    )
    for_a_person = outputs.STANDARD not in (alerts, scores, report)
    observers = summary.observers(table=for_a_person, report=bool(report))
    with ExitStack() as stack:
        warm_start = None
        if state or send or any(sink.get("type") == "file" for sink in settings.sinks):
            from stream_anomaly.runners.live.warm_start import warm_starting

            stack.enter_context(logging_to_terminal())
            warm_start = stack.enter_context(warm_starting(settings, state, send))
        if on_spark:
            from stream_anomaly.runners.spark.replay import replay as replay_on_spark

            replayed = replay_on_spark(files, settings, master, summary.print_choices)
        else:
            source = stack.enter_context(history.open())
            if not is_queried:
                summary.print_choices(None if settings.time else source.time, source.numbers)
            with progress_bar(lambda: source.progress):
                saved = warm_start.saved if warm_start else None
                on_start = warm_start.record if warm_start else lambda _: None
                replayed = runner.replay(source, settings, open_scores, not state, saved, observers, on_start)
        undelivered = warm_start.finish(replayed) if warm_start else []
    if alerts:
        outputs.write_lines(alerts, replayed.alerts)
    if report:
        summary.save_report(replayed, summary.named(files) or ", ".join(settings.queries), report)
    if for_a_person:
        summary.print_incidents(replayed, report)
    else:
        note(summary.outcome(replayed))
    if state and replayed.clock is not None:
        note(f"Saved what was learnt until {as_text(replayed.clock)} in {state}; `run` goes on from there.")
    for line in [*replayed.notes, *history.notes]:
        note(line)
    if undelivered:
        raise OSError("; ".join(undelivered))
