"""Opens a file, a pipe or standard input as a table, whatever its name ends in."""

import re
import shutil
import sys
from gzip import GzipFile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from stream_anomaly.errors import InputError
from stream_anomaly_connectors.sources.file_base import Reader
from stream_anomaly_connectors.sources.file_columnar import ParquetReader
from stream_anomaly_connectors.sources.file_csv import CsvReader
from stream_anomaly_connectors.sources.file_lines import Lines

_PARQUET = b"PAR1"
_JSON_OBJECT = re.compile(rb'[\s\[]*\{\s*"')
_NOT_READ = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a zip archive; save it as CSV",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, and not with gzip; unpack it, or pipe it to -",
    rb"[^\r\n]{0,200}\x00": "not CSV, JSON Lines or Parquet",
    rb"\s*\[\s*\{\s*[\r\n]|\s*\[\s*\{[^\r\n]*\}\s*,\s*\{": "one JSON array; convert it with jq -c '.[]'",
    rb"\s*\{\s*[\r\n]": "JSON that is spread over lines; convert it with jq -c",
}


def open_file(path: str | Path, name: str, scratch: Path) -> Reader:
    """`-` is standard input. What can be read only once is copied to the folder `scratch` first."""
    try:
        if str(path) == "-":
            path = _copy(sys.stdin.buffer, scratch)
        elif not Path(path).is_file():
            with Path(path).open("rb") as pipe:
                path = _copy(pipe, scratch)
        return _reader(Path(path), name, scratch)
    except OSError as error:
        raise InputError(
            f"cannot read {'standard input' if path == '-' else path}: {error.strerror}"
        ) from None


def _reader(path: Path, name: str, scratch: Path) -> Reader:
    lines = Lines(path, name)
    with lines.open() as stream:
        start = stream.read(1 << 16)
        if start.startswith(_PARQUET):
            stream.seek(0)
            return ParquetReader(_copy(stream, scratch) if isinstance(stream, GzipFile) else path, name)
    for pattern, what in _NOT_READ.items():
        if re.match(pattern, start):
            raise InputError(f"{name} is {what}")
    head = lines.head()
    first = head.lstrip()[: 1 << 16].splitlines()[:6]
    if (
        any(map(_JSON_OBJECT.match, first[:1]))
        or 2 * len(list(filter(_JSON_OBJECT.match, first))) >= len(first) > 0
    ):
        from stream_anomaly_connectors.sources.file_json import JsonReader

        return JsonReader(lines, head)
    return CsvReader(lines, head)


def _copy(stream: BinaryIO | GzipFile, scratch: Path) -> Path:
    with NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)
