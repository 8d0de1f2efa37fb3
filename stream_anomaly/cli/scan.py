"""`stream-anomaly scan`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_anomaly.cli import options
from stream_anomaly.cli.terminal import note, print_table, printable
from stream_anomaly.errors import InputError, suggest

if TYPE_CHECKING:
    from stream_anomaly.runners.scan import Scan

_MOST_ROWS = 50
_MOST_COLUMNS = 8
_MOST_IN_A_FIGURE = 10


def scan(
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV, JSON Lines, Parquet or Excel; - for standard input.")
    ],
    method: Annotated[str, typer.Option(metavar="NAME", help="Such as iqr, rosner, mcd, lof or gower_lof.")],
    value: options.Value = None,
    key: Annotated[list[str] | None, typer.Option(metavar="COL", help="Judge each group on its own.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Orders the rows, for shesd and a rolling hampel.")
    ] = None,
    time_format: options.TimeFormat = None,
    derive: options.Derive = None,
    parameters: options.Set = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH|-", help="Write the table with score and outlier added.")
    ] = None,
    treat: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="Write a cleaned copy to --out instead: drop, blank or clip."),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PATH.html", help="Write the method's plot.")] = None,
    plot_kind: Annotated[
        str | None, typer.Option(metavar="NAME", help="Another plot, such as histogram or lorenz.")
    ] = None,
) -> None:
    """Find a table's outlying rows with a batch method."""
    from stream_anomaly.batch import find_method
    from stream_anomaly.cli import outputs, tables
    from stream_anomaly.rows.request import Request
    from stream_anomaly.runners import cleaning
    from stream_anomaly.runners import scan as runner

    chosen = find_method(method)
    if treat and treat not in cleaning.TREATMENTS:
        raise InputError(f"unknown treatment {treat!r}; {suggest(treat, cleaning.TREATMENTS)}")
    if treat and not out:
        raise InputError("--treat needs --out, a name for the cleaned copy")
    if treat == "clip" and chosen.multivariate:
        raise InputError(
            f"{chosen.name} judges whole rows, so it has no bounds to clip to; use drop or blank"
        )
    outputs.check_outputs([out, plot], [file])
    if plot == outputs.STANDARD:
        raise InputError("--plot needs a file's name")
    form = tables.form_of(out) if out else None
    request = Request(
        time=time,
        time_format=time_format,
        keys=tuple(key or ()),
        values=tuple(dict.fromkeys(value or ())),
        derive=options.assignments("--derive", derive),
        decimal=decimal,
        sheet=sheet,
        encoding=encoding or "utf-8",
    )
    found = runner.scan(file, request, chosen, options.parameters(parameters), form == "json")

    if out and form == "json":
        outputs.write_lines(out, cleaning.as_records(found, treat))
    elif out:
        table = cleaning.as_table(found, treat)
        table = cleaning.with_numbers(found, table) if form == "parquet" else table
        separator = ";" if found.reader.commas_likely else ","
        with tables.table_writer(out, table.schema, separator, cleaning.decimal_mark(found)) as write:
            write(table)
    if plot:
        _write_plot(found, plot, plot_kind)
    show = note if out == outputs.STANDARD else lambda line: print(printable(line))
    for line in _figures(found, chosen.name):
        show(line)
    if out != outputs.STANDARD:
        _print_outliers(found)
    for line in found.notes:
        note(line)


def _write_plot(found: "Scan", path: Path, kind: str | None) -> None:
    from stream_anomaly.cli.outputs import replacing
    from stream_anomaly.report.plots import write_plot
    from stream_anomaly.runners.scan import describe

    run = max(found.runs, key=lambda run: len(run.result.indices))
    if len(found.runs) > 1:
        note(f"the plot shows {describe(run.labels, run.columns)}, which has the most outliers")
    with replacing(path) as scratch:
        write_plot(run.result, scratch, kind=kind)


def _figures(found: "Scan", method: str) -> Iterator[str]:
    from stream_anomaly.runners.scan import describe

    for run in sorted(found.runs, key=lambda run: -len(run.result.indices))[:_MOST_ROWS]:
        labels, columns, rows, _, result = run
        count, figures = int(run.of_rows("outliers").sum()), {"threshold": result.threshold, **result.figures}
        outliers = f"{count:,} outlier{'s' * (count != 1)} in {len(rows):,} rows"
        yield f"{method} of {describe(labels, columns)}: {outliers}"
        yield "  " + "; ".join(
            f"{name} = {text}" for name, figure in figures.items() if (text := _figure(figure))
        )
    if len(found.runs) > _MOST_ROWS:
        yield f"These are the {_MOST_ROWS} with the most outliers, of {len(found.runs):,}."


def _figure(figure: Any) -> str:
    """Empty for what is too long to print, such as a value for each row."""
    import numpy as np

    if isinstance(figure, str):
        return figure
    numbers = np.asarray(figure) if isinstance(figure, int | float | tuple | np.ndarray) else np.empty(0)
    if numbers.ndim > 1 or numbers.size > _MOST_IN_A_FIGURE or numbers.dtype.kind not in "iuf":
        return ""
    return ", ".join(f"{number:.7g}" for number in numbers.ravel().tolist())


def _print_outliers(found: "Scan") -> None:
    import numpy as np

    from stream_anomaly.rows.columns import find

    scores, odd = found.scores, np.flatnonzero(found.outliers)
    if not len(odd):
        return
    strongest = odd[np.argsort(-scores[odd], kind="stable")][:_MOST_ROWS]
    written = found.table.take(strongest).to_pydict()
    derived = {
        name: [
            f"{cell:.7g}" if isinstance(cell, float) else cell for cell in found.values[name].iloc[strongest]
        ]
        for name in found.values
        if find(name, found.request.derive)
    }
    used = [column for name in (*found.request.keys, *found.values) if (column := find(name, written))]
    names = list(dict.fromkeys((*derived, *used, *written)))[:_MOST_COLUMNS]
    columns = [[("" if cell is None else str(cell)) for cell in (written | derived)[name]] for name in names]
    lead = (
        [str(place) for place in found.places[strongest]],
        [f"{score:.4g}" for score in scores[strongest]],
    )
    print()
    print_table((found.reader.unit, "score", *names), zip(*lead, *columns, strict=True), numbers=True)
    if len(odd) > len(strongest):
        print(f"These are the {len(strongest)} strongest of {len(odd):,} rows; --out PATH writes all.")
