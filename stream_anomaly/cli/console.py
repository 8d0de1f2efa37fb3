"""`stream-anomaly console`"""

from pathlib import Path
from typing import Annotated

import typer

from stream_anomaly.cli.terminal import note


def sign_in(config: Annotated[Path, typer.Argument(metavar="CONFIG.yaml", show_default=False)]) -> None:
    """Print a link that signs a browser in to the running service's console."""
    from stream_anomaly.config_file import load_config
    from stream_anomaly.console.access import LIFETIMES
    from stream_anomaly.runners import wiring

    print(wiring.console_client(load_config(config)).sign_in_link())
    note(f"Open this link within {LIFETIMES['link'] // 60} minutes. Until then, it signs anybody in.")
