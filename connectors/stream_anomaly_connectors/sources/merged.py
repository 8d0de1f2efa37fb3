"""The sources of one config as one. Each has a number for life, and a range of partitions by that number."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import msgspec

from stream_anomaly_connectors.sources.live import Messages, Part, Progress, Source

_LONGEST_READ = 90  # seconds; each source has shorter timeouts of its own


class _Saved(msgspec.Struct):
    number: int
    description: str
    position: dict[str, Any]


class _Positions(msgspec.Struct):
    """The position of a lone source with the number 0 is saved as it is."""

    merged: list[_Saved]
    unused: int  # the lowest number that no source has had

    @classmethod
    def parse(cls, position: dict[str, Any]) -> "_Positions":
        if "merged" in position:
            return msgspec.convert(position, cls)
        return cls([_Saved(0, "", position)], 1) if position else cls([], 0)


class Merged:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources

    def describe(self) -> str:
        return " and ".join(source.describe() for source in self.sources)

    def open(self, position: dict[str, Any]) -> "MergedReader":
        return MergedReader(*self.parts(position))

    def parts(self, position: dict[str, Any]) -> tuple[list[tuple[Part, dict[str, Any]]], int]:
        """Each source with its own position, whatever their order is now, and the next unused number."""
        saved, is_shared = _Positions.parse(position), len(self.sources) > 1
        if not (is_shared or "merged" in position):
            return [(Part(0, self.sources[0], False), position)], 1
        found: dict[int, _Saved] = {}
        for fits in (
            lambda source, one: source.describe() == one.description,
            lambda source, one: source.owns(one.position),
            lambda source, one: source.owns(one.position) is None and not one.description,
        ):
            for place, source in enumerate(self.sources):
                if place not in found and (fitting := [one for one in saved.merged if fits(source, one)]):
                    saved.merged.remove(found.setdefault(place, fitting[0]))
        parts = []
        for place, source in enumerate(self.sources):
            own = found.get(place) or _Saved(saved.unused, "", {})
            saved.unused += place not in found
            parts.append((Part(own.number, source, is_shared), own.position))
        return parts, saved.unused


class MergedReader:
    """A batch has one source's messages. Several sources are read in threads, so none holds up another."""

    def __init__(self, parts: Sequence[tuple[Part, dict[str, Any]]], unused: int) -> None:
        self._unused, self._readers = unused, []
        with ExitStack() as stack:
            for part, position in parts:
                self._readers.append(_PartReader(part, position))
                stack.callback(self._readers[-1].close)
            self._closing = stack.pop_all()
        self._turns = list(self._readers)

    def read(self, timeout: float, paused: Collection[int]) -> tuple[Messages, Progress]:
        wait([own.request(timeout, paused) for own in self._turns], timeout, FIRST_COMPLETED)
        messages = Messages()
        for own in list(self._turns):
            if (messages := own.take()).bodies:
                self._turns.remove(own)
                self._turns.append(own)
                break
        return messages, combined([(own.part, own.report()) for own in self._readers], self._unused, messages)

    def saved(self, position: dict[str, Any]) -> None:
        positions = {one.number: one.position for one in _Positions.parse(position).merged}
        for own in self._readers:
            own.safe = positions.get(own.part.number, own.safe)

    def close(self) -> None:
        self._closing.close()


def combined(parts: Sequence[tuple[Part, Progress]], unused: int, messages: Messages) -> Progress:
    """`parts` has each source's own progress. The rest is that of the sources that can be read."""
    position = _position([(part, own.position) for part, own in parts], unused)
    if len(parts) == 1:
        return parts[0][1]._replace(position=position, parts=parts)
    readable = [(part, own) for part, own in parts if not own.trouble] or parts
    lag: dict[int, int] = {}
    for part, own in readable:  # one that has yet to answer may hold the earliest rows
        lag |= own.lag if own.checked else {part.partitions.start: 1}
    checked = max((own.checked for _, own in readable if own.checked), default=None)
    lost, latest = [loss for _, own in parts for loss in own.lost], messages.part if messages.bodies else None
    return Progress(position, lag, checked, readable[0][1].trouble, lost, parts, latest)


def _position(parts: Sequence[tuple[Part, dict[str, Any]]], unused: int) -> dict[str, Any]:
    saved = [_Saved(part.number, part.source.describe(), position) for part, position in parts]
    is_lone = [one.number for one in saved] == [0]
    return saved[0].position if is_lone else dict(msgspec.to_builtins(_Positions(saved, unused)))


class _PartReader:
    """Shifts a source's partitions into its range. Its progress counts only messages that were taken."""

    def __init__(self, part: Part, position: dict[str, Any]) -> None:
        self.part, self.safe = part, position
        self._reader = part.source.open(position)
        self._first = part.partitions.start
        self._progress = Progress(position, {}, None, None)
        self._thread = ThreadPoolExecutor(1, f"source {part.source.name}") if part.is_shared else None
        self._reading: Future[tuple[Messages, Progress]] | None = None
        self._requested = 0.0

    def request(self, timeout: float, paused: Collection[int]) -> Future[tuple[Messages, Progress]]:
        if self._reading is None:
            own = {number - self._first for number in paused if number in self.part.partitions}
            self._requested = time.monotonic()
            if self._thread:
                self._reading = self._thread.submit(self._read, timeout, own)
            else:
                self._reading = Future()
                self._reading.set_result(self._read(timeout, own))
        return self._reading

    def take(self) -> Messages:
        if not (self._reading and self._reading.done()):
            if time.monotonic() - self._requested > _LONGEST_READ:
                self._progress = self._progress._replace(trouble="it does not answer")
            return Messages()
        (messages, progress), self._reading = self._reading.result(), None
        self._progress = progress._replace(lag=self._shifted(progress.lag))
        if progress.has_ended and self.part.is_shared and not messages.bodies:
            self._progress = self._progress._replace(trouble="it has ended")
        return self.part.marked(messages)

    def report(self) -> Progress:
        progress, self._progress = self._progress, self._progress._replace(lost=())
        return progress

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        self._reader.saved(self.safe)
        self._reader.close()

    def _read(self, timeout: float, paused: set[int]) -> tuple[Messages, Progress]:
        self._reader.saved(self.safe)
        return self._reader.read(timeout, paused)

    def _shifted(self, lag: Mapping[int, int]) -> dict[int, int]:
        return {self._first + number: own for number, own in lag.items()}
