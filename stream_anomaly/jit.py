"""Compiles kernels, with a cache on disk that cannot go stale."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_OWN_IMPORT = re.compile(r"^from stream_anomaly([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "forceinline": True}


class _Notice(event.Listener):  # type: ignore[misc]
    """Tells a person, once, why nothing seems to happen."""

    told = False

    def on_start(self, start: Any) -> None:
        is_ours = str(start.data["dispatcher"].py_func.__module__).startswith("stream_anomaly")
        if is_ours and not self.told and sys.stderr and sys.stderr.isatty():
            self.told = True
            print("Compiling, which takes up to a minute. Later runs start at once.", file=sys.stderr)

    def on_end(self, end: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Function) -> Function:
    """A compiled function. Import what it uses from other files with `from stream_anomaly... import`."""
    # Numba checks only the kernel's own file for changes, but it names cache files after the function.
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename))
    try:
        return cast(Function, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:  # no folder is writable
        return cast(Function, numba.njit(function, **_OPTIONS))


def inline(function: Function) -> Function:
    """A small helper that is compiled into each kernel that calls it."""
    return cast(Function, numba.njit(function, inline="always", **_OPTIONS))


@cache
def _fingerprint(path: Path) -> str:
    """A hash of the package's files that this one imports, directly or not."""
    modules = [
        f"{module}{name}".strip(".").replace(".", "/")
        for module, names in _OWN_IMPORT.findall(path.read_text(encoding="utf-8"))
        for name in ("", *(f".{name}" for name in re.findall(r"\b[a-z]\w*", names)))
    ]
    imported = (_PACKAGE / f"{module}.py" for module in modules)
    parts = [file.read_bytes() + _fingerprint(file).encode() for file in imported if file.exists()]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:8]
