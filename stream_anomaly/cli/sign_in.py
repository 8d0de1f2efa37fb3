"""`stream-anomaly console`"""

from pathlib import Path
from typing import TYPE_CHECKING

from stream_anomaly.cli.options import ServiceConfig
from stream_anomaly.cli.terminal import note

if TYPE_CHECKING:
    from stream_anomaly.console.client import Client


def sign_in(config: ServiceConfig) -> None:
    """Print a link that signs a browser in to the running service's console."""
    from stream_anomaly.console.access import LIFETIMES

    print(client_for(config).sign_in_link())
    note(f"Open this link within {LIFETIMES['link'] // 60} minutes. Until then, it signs anybody in.")


def client_for(path: Path) -> "Client":
    """The rest of the file may have a mistake, for which the service has refused to reload it."""
    from stream_anomaly.config import Config
    from stream_anomaly.config_file import read_config
    from stream_anomaly.runners import wiring

    needed = {name: part for name, part in read_config(path).items() if name in ("state", "console")}
    return wiring.console_client(Config.parse(needed))
