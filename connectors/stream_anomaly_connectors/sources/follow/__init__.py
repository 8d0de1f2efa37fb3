"""A growing text file, through rotation and truncation."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, field_validator

from stream_anomaly_connectors.sources.follow.follower import Follower
from stream_anomaly_connectors.sources.follow.position import Position
from stream_anomaly_connectors.sources.live import Source

_NOT_PLAIN = (".gz", ".bz2", ".xz", ".zst", ".zip", ".parquet", ".feather", ".arrow", ".xlsx", ".ods")


def _extends_ascii(encoding: str) -> str:
    with suppress(LookupError, UnicodeError):
        if b"a\n".decode(encoding) == "a\n":
            return encoding
    raise ValueError(f"a file in {encoding!r} can't be followed; one in utf-8 or cp1252 can")


TextEncoding = Annotated[str, AfterValidator(_extends_ascii)]


class File(Source):
    path: Path
    follow: Literal[True] = True
    encoding: TextEncoding = "utf-8"

    def open(self, position: dict[str, Any]) -> Follower:
        start = msgspec.convert(position, Position) if self.owns(position) else Position(str(self.path))
        return Follower(self.path, start, self.encoding)

    def owns(self, position: dict[str, Any]) -> bool:
        return position.get("path") == str(self.path)

    def describe(self) -> str:
        return f"the file {self.path}"

    @field_validator("follow", mode="before")
    @classmethod
    def _always(cls, follow: Any) -> Any:
        if follow is False:
            raise ValueError("`run` follows its file; to read one to its end and stop, use `replay`")
        return follow

    @field_validator("path")
    @classmethod
    def _plain_text(cls, path: Path) -> Path:
        if path.suffix.lower() in _NOT_PLAIN:
            raise ValueError("only a plain text file can be followed; `replay` reads this kind")
        return path
