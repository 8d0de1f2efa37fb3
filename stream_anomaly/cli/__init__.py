"""The command line. Commands import the rest when they run, so that --help is quick."""

import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import stream_anomaly
from stream_anomaly.cli.actions import ack, actions, expected, incidents, silence, undo
from stream_anomaly.cli.check import check
from stream_anomaly.cli.demo import demo
from stream_anomaly.cli.evaluate import evaluate
from stream_anomaly.cli.replay import replay
from stream_anomaly.cli.run import run
from stream_anomaly.cli.scan import scan
from stream_anomaly.cli.sign_in import sign_in
from stream_anomaly.cli.terminal import note
from stream_anomaly.errors import InputError

app = typer.Typer(
    help="Finds anomalies in time series, from files or a live stream.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, replay, run, check, scan, evaluate):
    app.command(short_help=command.__doc__)(command)
app.command("console", short_help=sign_in.__doc__)(sign_in)
for action in (incidents, ack, silence, expected, actions, undo):
    app.command(short_help=action.__doc__)(action)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stream-anomaly {stream_anomaly.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 with or without anomalies, 2 for bad input or config, 1 for an I/O failure."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(words) or ["--help"], "stream-anomaly", standalone_mode=False) or 0
    except typer.TyperException as error:
        note(f"error: {error.format_message()}")
    except InputError as error:
        note(f"error: {error}")
    except OSError as error:
        note(f"error: {error}")
        return 1
    return 2


def _unwind(number: int, _: object) -> None:
    """Ends the process as Ctrl+C does, so that temporary files are removed."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def console() -> None:
    """The process's entry. Imports make many lasting objects, which the collector needn't go over."""
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, _unwind)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup ignores it
        signal.signal(signal.SIGHUP, _unwind)
    status = main()
    gc.freeze()
    sys.exit(status)
