"""Writes results to files, whole or not at all, and never over an input."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from stream_anomaly.errors import InputError

STANDARD = Path("-")
JSON = msgspec.json.Encoder(enc_hook=str)
_NOT_WRITTEN = (".xls", ".ods")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    taken = [path for path in inputs if path and path != STANDARD]
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.suffix.lower() in _NOT_WRITTEN:
            raise InputError(f"cannot write {path}: name it .xlsx or .csv")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no such folder")
        if any(path.resolve() == other.resolve() for other in taken):
            raise InputError(f"{path} is an input or another output already; choose another name")
        taken.append(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if all goes well, or is then copied to `-`, a device or a pipe."""
    is_stream = path == STANDARD or (path.exists() and not path.is_file())
    with tempfile.TemporaryDirectory(
        prefix=".stream-anomaly-", dir=None if is_stream else path.resolve().parent
    ) as folder:
        scratch = Path(folder) / "output"
        yield scratch
        if not is_stream:
            if path.exists():
                shutil.copymode(path, scratch)
            scratch.replace(path.resolve())
            return
        with scratch.open("rb") as written, ExitStack() as stack:
            shutil.copyfileobj(
                written, sys.stdout.buffer if path == STANDARD else stack.enter_context(path.open("wb"))
            )


def write_lines(path: Path, records: Iterable[Any]) -> None:
    with writing(path) as file:
        for record in records:
            file.write(JSON.encode(record) + b"\n")


@contextmanager
def writing(path: Path) -> Iterator[pa.NativeFile]:
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with replacing(path) as scratch, pa.output_stream(scratch, compression, buffer_size=1 << 16) as file:
        yield file
