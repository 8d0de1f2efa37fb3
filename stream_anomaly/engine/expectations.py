"""How far each incident went, and whether it is like one that was marked as expected."""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from stream_anomaly.alert import Cause

REMEMBERED = 10_000  # incidents
_LARGER = 1.5  # times the marked incident's size
_LONGER, _SPARE_POINTS = 3, 5  # times its anomalous points, and so many more

Figures = Mapping[str, float]


class Extent(msgspec.Struct, array_like=True):
    incident: str
    monitor: str  # the name of its saved state, which changes with what it measures
    labels: dict[str, str]
    points: int = 0
    is_outage: bool = False
    is_beyond_limit: bool = False
    peaks: dict[str, list[float]] = {}  # by metric, slice and direction: the largest of each of `_sizes`

    def add(self, columns: Mapping[str, Figures], slices: Sequence[Cause], is_beyond_limit: bool) -> None:
        """Takes an anomalous point. A slice's figures stand for those of the total."""
        self.points += 1
        self.is_beyond_limit |= is_beyond_limit
        for part, value, expected, score in _parts(columns, slices):
            self.is_outage |= value == 0 and expected > 0
            name, sizes = f"{part} {'down' if value < expected else 'up'}", _sizes(value, expected, score)
            self.peaks[name] = list(map(max, sizes, self.peaks.get(name, sizes)))

    def covers(self, other: "Extent") -> bool:
        return (
            (other.monitor, other.labels) == (self.monitor, self.labels)
            and (not other.is_outage or (self.is_outage and other.incident == self.incident))
            and other.is_beyond_limit <= self.is_beyond_limit
            and other.points <= _LONGER * self.points + _SPARE_POINTS
            and other.peaks.keys() <= self.peaks.keys()
            and all(
                size <= _LARGER * known
                for name, sizes in other.peaks.items()
                for size, known in zip(sizes, self.peaks[name], strict=True)
            )
        )


class Expectations(msgspec.Struct):
    extents: dict[str, Extent] = {}  # by incident, the one with the latest anomalous point last
    marked: dict[str, Extent] = {}  # by action: its incident as it was then

    def follow(self, incident: str, monitor: str, labels: dict[str, str]) -> Extent:
        extent = self.extents[incident] = self.extents.pop(incident, Extent(incident, monitor, labels))
        if len(self.extents) > REMEMBERED:
            del self.extents[next(iter(self.extents))]
        return extent

    def mark(self, action: str, incident: str) -> None:
        if extent := self.extents.get(incident):
            self.marked[action] = msgspec.structs.replace(extent, peaks=dict(extent.peaks))

    def like(self, incident: str) -> str | None:
        """The action that marked an incident which this one has been like so far."""
        if not (extent := self.extents.get(incident)):
            return None
        alike = [(name, own) for name, own in self.marked.items() if own.labels == extent.labels]
        for _, own in alike:
            if own.incident == incident:  # whoever marks an open incident can't know its length yet
                own.points = max(own.points, extent.points)
        return next((name for name, own in alike if own.covers(extent)), None)


def _parts(
    columns: Mapping[str, Figures], slices: Sequence[Cause]
) -> Iterator[tuple[str, float, float, float]]:
    for metric, figures in columns.items():
        value, expected, score = (figures.get(name, math.nan) for name in ("value", "expected", "score"))
        for own in slices:
            yield f"{metric} {sorted(own['labels'].items())}", own["value"], own["expected"], score
        if not slices:
            yield metric, value, expected, score


def _sizes(value: float, expected: float, score: float) -> list[float]:
    """The residual or, for text, the score. Zero bounds a fall, so its share and its factor count too."""
    if not math.isfinite(residual := abs(value - expected)):
        return [score if math.isfinite(score) else 0.0, 0.0, 0.0]
    if 0 < value < expected:
        return [residual, residual / expected, math.sqrt(expected) / math.sqrt(value)]
    return [residual, 0.0, 0.0]
