"""The flags that several commands share, and how they become a config."""

import mimetypes
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stream_anomaly.errors import InputError

if TYPE_CHECKING:
    from stream_anomaly.config import Config


def _flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def _page(name: str, help: str) -> Any:
    def check(path: Path | None) -> Path | None:
        if path and mimetypes.guess_type(path, strict=False) not in ((None, None), ("text/html", None)):
            raise InputError(
                f"{name} writes an HTML page, so name it {path.with_suffix('.html').name}, not {path.name}; "
                "the camera button above a chart saves it as a picture"
            )
        return path

    return typer.Option(name, metavar="PATH.html", help=help, show_default=False, callback=check)


Time = Annotated[str | None, _flag("--time", "COL", "The column of times. Default: the only one.")]
Value = Annotated[list[str] | None, _flag("--value", "COL", "A column to watch. Default: every numeric one.")]
Key = Annotated[
    list[str] | None, _flag("--key", "COL", "A column that tells series apart; _file is the file's name.")
]
Dimension = Annotated[
    list[str] | None, _flag("--dimension", "COL", "A column to slice by, so that alerts name their cause.")
]
Every = Annotated[
    str | None, _flag("--every", "DURATION", "Put rows into buckets of this length, such as 5m.")
]
Agg = Annotated[
    str | None,
    _flag(
        "--agg", "NAME", "count, sum, mean, min, max, median, gini, ratio, distinct, or a percentile: p95."
    ),
]
Per = Annotated[
    str | None, _flag("--per", "COL", "The denominator of --agg ratio. Default: the number of rows.")
]
Counter = Annotated[
    bool,
    typer.Option("--counter", help="The values are running totals that may reset: watch their increase."),
]
Where = Annotated[list[str] | None, _flag("--where", "SQL", "Use only the rows for which this holds.")]
Derive = Annotated[list[str] | None, _flag("--derive", "NAME=SQL", "Add a column.")]
Keep = Annotated[list[str] | None, _flag("--keep", "COL", "A column to carry into alerts.")]
Set = Annotated[
    list[str] | None, _flag("--set", "NAME=VALUE", "A parameter, such as sensitivity=2 or window=288.")
]
Timezone = Annotated[
    str | None, _flag("--timezone", "ZONE", "For times without a zone, and for seasons. Default: UTC.")
]
TimeFormat = Annotated[
    str | None,
    _flag("--time-format", "FORMAT", "day-first, month-first, epoch, spreadsheet or a strptime pattern."),
]
Decimal = Annotated[
    str | None, _flag("--decimal", "MARK", "The decimal mark, . or , where the file leaves it open.")
]
Sheet = Annotated[str | None, _flag("--sheet", "NAME", "The sheet of a workbook that has several.")]
Encoding = Annotated[
    str | None, _flag("--encoding", "NAME", "Of a text file, such as cp1252 or utf-16. Default: utf-8.")
]
ConfigFile = Annotated[Path | None, _flag("--config", "YAML", "A config; flags override it.")]
ServiceConfig = Annotated[Path, typer.Argument(metavar="CONFIG.yaml", show_default=False)]
Report = Annotated[
    Path | None, _page("--report", "Write a page with the incidents and a chart of each series.")
]
Plot = Annotated[Path | None, _page("--plot", "Write the method's plot.")]
Engine = Annotated[Literal["local", "spark"], typer.Option(help="This process alone, or Apache Spark.")]
Master = Annotated[
    str | None, _flag("--master", "URL", "Spark's master. Default: all cores of this machine.")
]


def on_spark(engine: str, master: str | None) -> bool:
    if engine == "spark":
        from stream_anomaly.runners.spark.session import require_pyspark

        require_pyspark()
    elif master:
        raise InputError("--master goes with --engine spark")
    return engine == "spark"


def assignments(flag: str, texts: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name.strip() and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}")
        if name.strip() in pairs:
            raise InputError(f"{flag} gives {name.strip()!r} twice")
        pairs[name.strip()] = value.strip()
    return pairs


def all_of(conditions: list[str] | None) -> str | None:
    return reduce("({}) AND ({})".format, conditions) if conditions else None


def parameters(texts: list[str] | None) -> dict[str, Any]:
    """The --set flags, with numbers and truth values as such."""
    import msgspec

    def typed(text: str) -> Any:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return text

    return {name: typed(text) for name, text in assignments("--set", texts).items()}


def configure(
    path: Path | None, derive: list[str] | None, where: list[str] | None, **options: Any
) -> "Config":
    from stream_anomaly.config import Config
    from stream_anomaly.config_file import overlay, read_config

    options["where"] = all_of(where)
    given = {name: option for name, option in options.items() if option not in ([], {})}
    return Config.parse(
        overlay(
            read_config(path) if path else {}, given | {"derive": assignments("--derive", derive) or None}
        )
    )
