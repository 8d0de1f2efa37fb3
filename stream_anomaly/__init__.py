"""Streaming anomaly detection for time series."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_anomaly.errors import InputError

if TYPE_CHECKING:
    from stream_anomaly import batch, online
    from stream_anomaly.frames import Result, detect

__all__ = ["InputError", "Result", "batch", "detect", "online"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name in ("batch", "online"):
        return import_module(f"{__name__}.{name}")
    if name in ("Result", "detect"):
        return getattr(import_module(f"{__name__}.frames"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
