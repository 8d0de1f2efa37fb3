"""The interface of an unbounded source. It has numbered partitions, each with its own order."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from stream_anomaly.settings import Settings
from stream_anomaly_connectors.decoders.decoder import Decoder
from stream_anomaly_connectors.decoders.json import JSON


class Messages(NamedTuple):
    bodies: Sequence[bytes | None] = ()
    lanes: Sequence[int] = ()  # the partition of each body
    origin: Callable[[int], str] = str  # where the message at an index came from, in words
    timestamps: Callable[[], Sequence[int]] | None = None  # milliseconds, where the source keeps its own
    decoder: Decoder = JSON
    constants: Mapping[str, str] = {}  # more columns, which are the same in each row


class Progress(NamedTuple):
    """How far a reader has come, counting the messages that it returns along with this.

    Event time relies on two guarantees:

    - `lag[partition] == 0` means that all that was written to the partition before the time `checked` has
      been returned. So `checked` is read from the clock before the source is asked for its ends, and the
      guarantee holds however long the process is suspended in between.
    - The lag is above 0 while such messages exist but can't be read yet, as in an open transaction. Where
      transactions overlap, it may never be 0 although messages keep coming.
    """

    position: dict[str, Any]  # from which a new reader would go on; it is saved as JSON
    lag: dict[int, int]  # by partition, in any unit
    checked: int | None  # the wall clock in nanoseconds; None until the source first answers
    trouble: str | None  # why the source or a partition can't be read; other partitions' messages may come
    lost: Sequence[str] = ()  # what was deleted before it could be read, in words; each is reported once


class Reader(Protocol):
    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        """May wait `timeout` seconds for a first message, and returns none from the paused partitions.

        It raises only for bad settings. Any other failure is the `trouble`, and later calls try again.
        """

    def saved(self, position: dict[str, Any]) -> None:
        """All before this position is safe in the state. It may still be the one that `open` was given."""

    def close(self) -> None: ...


class Source(Settings):
    @abstractmethod
    def open(self, position: dict[str, Any]) -> Reader:
        """The position is empty at a first start, and another source's after a change of config."""

    @abstractmethod
    def describe(self) -> str: ...
