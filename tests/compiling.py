"""On import, makes processes take turns at each kernel, so that one compiles it and the others load it."""

import fcntl
from pathlib import Path

from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

_compile = Dispatcher.compile


def _in_turn(kernel, signature):
    if not (folder := kernel.stats.cache_path):
        return _compile(kernel, signature)
    name = f"{kernel.py_func.__module__}.{kernel.py_func.__name__}.lock"
    # Numba's own lock comes first, so that threads can't wait for each other. Callers lock before callees.
    with global_compiler_lock, Path(folder, name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _compile(kernel, signature)


Dispatcher.compile = _in_turn
