"""Opens a file, a pipe or standard input as a table, whatever its name ends in."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from gzip import GzipFile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.file_base import Reader
from stream_anomaly_connectors.sources.file_columnar import ParquetReader
from stream_anomaly_connectors.sources.file_csv import CsvReader
from stream_anomaly_connectors.sources.file_json import JsonReader
from stream_anomaly_connectors.sources.file_lines import Lines
from stream_anomaly_connectors.sources.file_workbook import sheet_as_csv

_PARQUET = b"PAR1"
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_OBJECT = re.compile(rb'[\s\[]*\{\s*"')
_NOT_READ = {
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, and not with gzip; unpack it, or pipe it to -",
    rb"[^\r\n]{0,200}\x00": "not CSV, JSON Lines or Parquet",
    rb"\s*\[\s*\{\s*[\r\n]|\s*\[\s*\{[^\r\n]*\} *, *\{": "one JSON array; convert it with jq -c '.[]'",
    rb"\s*\{\s*[\r\n]": "JSON that is spread over lines; convert it with jq -c",
}


@contextmanager
def open_file(path: str | Path, name: str, sheet: str | None = None) -> Iterator[Reader]:
    """`-` is standard input. What can be read only once is copied to a temporary file first."""
    with ExitStack() as stack:
        try:
            if str(path) == "-":
                path = _copy(sys.stdin.buffer, stack)
            elif not Path(path).is_file():
                with Path(path).open("rb") as pipe:
                    path = _copy(pipe, stack)
            reader = _reader(Path(path), name, sheet, stack)
        except OSError as error:
            raise InputError(f"cannot read {name if str(path) == '-' else path}: {error.strerror}") from None
        yield reader


def _reader(path: Path, name: str, sheet: str | None, stack: ExitStack) -> Reader:
    lines = Lines(path, name)
    with lines.open() as stream:
        start = stream.read(1 << 16)
        if start.startswith(_PARQUET):
            stream.seek(0)
            return ParquetReader(_copy(stream, stack) if isinstance(stream, GzipFile) else path, name)
    if start.startswith(_WORKBOOK):
        lines = Lines(_copy(BytesIO(sheet_as_csv(path, name, sheet)), stack), name)
        return CsvReader(lines, lines.head())
    for pattern, what in _NOT_READ.items():
        if re.match(pattern, start):
            raise InputError(f"{name} is {what}")
    head = lines.head()
    objects = [bool(_JSON_OBJECT.match(line)) for line in head.lstrip().splitlines()[:6]]
    is_json = any(objects) and (objects[0] or 2 * sum(objects) >= len(objects))
    return JsonReader(lines, head) if is_json else CsvReader(lines, head)


def _copy(stream: BinaryIO | GzipFile, stack: ExitStack) -> Path:
    path = Path(stack.enter_context(TemporaryDirectory(prefix="stream-anomaly-")), "input")
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path
