"""The interface of an unbounded source. It has numbered partitions, each with its own order."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from stream_anomaly.settings import Settings
from stream_anomaly_connectors.decoders.decoder import Decoder
from stream_anomaly_connectors.decoders.json import JSON


class Part(NamedTuple):
    """A source among those of a config."""

    number: int  # kept for as long as it is in the config
    source: "Source"
    is_shared: bool  # there are others

    @property
    def name(self) -> str:
        return "/".join(self.source.constants.values())

    @property
    def partitions(self) -> range:
        """The numbers that its own partitions are shifted to."""
        return range(self.number << 20, (self.number + 1) << 20)

    def marked(self, messages: "Messages") -> "Messages":
        """Its reader's messages, as those of one source among others."""
        prefix, first = f"{self.name}, " if self.is_shared else "", self.partitions.start
        return messages._replace(
            lanes=np.add(messages.lanes, first).tolist() if first else messages.lanes,
            origin=lambda index: prefix + messages.origin(index),
            constants={**self.source.constants, **messages.constants},
            part=self,
        )


class Messages(NamedTuple):
    bodies: Sequence[bytes | None] = ()
    lanes: Sequence[int] = ()  # the partition of each body
    origin: Callable[[int], str] = str  # where the message at an index came from, in words
    timestamps: Callable[[], Sequence[int]] | None = None  # milliseconds, where the source keeps its own
    decoder: Decoder = JSON
    constants: Mapping[str, str] = {}  # more columns, which are the same in each row
    failures: Mapping[str, str | None] = {}  # by query, where the source has them: why its column is empty
    part: Part | None = None  # set by the merged reader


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
    parts: Sequence[tuple[Part, "Progress"]] = ()  # set by the merged reader, like the next
    latest: Part | None = None  # whose messages come along with this
    has_ended: bool = False  # no more will ever come


class Reader(Protocol):
    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        """May wait `timeout` seconds for a first message, and returns none from the paused partitions.

        It raises only for bad settings. Any other failure is the `trouble`, and later calls try again.
        """

    def saved(self, position: dict[str, Any]) -> None:
        """All before this position is safe in the state. It may still be the one that `open` was given."""

    def close(self) -> None: ...


class Source(Settings):
    name: str = ""  # the column `_source`
    time: str | None = None  # in place of the config's, like the next
    time_format: str | None = None

    is_pushed: ClassVar[bool] = False  # so nothing can be written to it while the service is stopped
    is_sampled: ClassVar[bool] = False  # its rows are readings of series, and no events to count

    @property
    def constants(self) -> dict[str, str]:
        """The columns that tell its rows from those of other sources."""
        return {"_source": self.name}

    def owns(self, position: dict[str, Any]) -> bool | None:
        """Whether a reader of this source saved the position. None if that can't be told."""
        return None

    @abstractmethod
    def open(self, position: dict[str, Any]) -> Reader:
        """The position is empty at a first start, and another source's after a change of config."""

    def look(self, position: dict[str, Any]) -> Reader:
        """A reader that takes nothing away from a running service."""
        return self.open(position)

    def reread(self) -> Reader:
        """A look at all that it still holds, for a new monitor to learn from."""
        return self.look({})

    def recent(self) -> "Source":
        """For a trial of the config: the same, but it may leave out a long past."""
        return self

    @abstractmethod
    def describe(self) -> str: ...
