"""Finds a user's own detector, source or sink, which a config names as `type: package.module:Class`."""

from pkgutil import resolve_name
from typing import Any

from stream_anomaly.errors import InputError


def is_plugin(name: str) -> bool:
    return ":" in name


def load_plugin(name: str, base: type) -> Any:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot load {name!r} ({error}); is its module installed, or on PYTHONPATH?"
        ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name!r} is no subclass of {base.__module__}.{base.__name__}")
    return found
