"""`stream-anomaly check`"""

from typing import Annotated

import typer

from stream_anomaly.cli.options import ServiceConfig
from stream_anomaly.cli.terminal import printable
from stream_anomaly.errors import InputError


def check(
    config: ServiceConfig,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send each sink a test alert, and resolve it.")
    ] = False,
) -> None:
    """Check a config for `run`, look at its source and its state, and list refused alerts."""
    from stream_anomaly.config_file import load_config
    from stream_anomaly.runners.live import checks

    failed = []
    for finding in checks.check(load_config(config), send_test):
        print(f"{finding.grade:<8}{printable(finding.words)}", flush=True)
        failed += [finding.words] * (finding.grade == "failed")
    if failed:
        raise InputError("; ".join(failed))
