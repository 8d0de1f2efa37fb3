"""What a source that never ends hands over. Its lanes, such as partitions, each have their own order."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from stream_anomaly.settings import Settings


class Messages(NamedTuple):
    bodies: Sequence[bytes | None] = ()
    lanes: Sequence[int] = ()
    origin: Callable[[int], str] = str  # where the message at an index came from, in words
    timestamps: Callable[[], Sequence[int]] | None = None  # milliseconds, where the source keeps its own
    head: bytes | None = None  # where the bodies are lines of CSV, not JSON: the first lines of their file


class Progress(NamedTuple):
    position: dict[str, Any]  # from which a new reader would go on
    lag: dict[int, int]  # for each lane, how much of what it held when `checked` is still unread
    checked: int | None  # when the source was last seen to work, in nanoseconds
    trouble: str | None  # why it doesn't now
    lost: Sequence[str] = ()  # what went before it could be read, in words


class Reader(Protocol):
    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        """May wait `timeout` seconds for a first message. Trouble is reported, not raised."""

    def saved(self, position: dict[str, Any]) -> None:
        """All before this position is safe in the state."""

    def close(self) -> None: ...


class Source(Settings):
    @abstractmethod
    def open(self, position: dict[str, Any]) -> Reader:
        """The position is empty at a first start, and another source's after a change of config."""

    @abstractmethod
    def describe(self) -> str: ...
