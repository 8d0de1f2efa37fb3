"""Makes a write survive a loss of power."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np


def sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems don't have this call
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An .npz file, which replaces an earlier one once it is whole. It asks for one array at a time."""
    scratch = Path(f"{path}.partial")
    try:
        with scratch.open("wb") as file:
            with ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            sync(file)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
