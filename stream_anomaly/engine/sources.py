"""Of several sources, a series waits only for those that have fed it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_anomaly.arrays import to_numpy
from stream_anomaly.config import MonitorConfig
from stream_anomaly.engine.arrivals import Arrivals, grown
from stream_anomaly.eventtime.gaps import Span
from stream_anomaly.eventtime.tick import END
from stream_anomaly.points import Flags, Ints, any_finite

SOURCE_COLUMN = "source"  # of typed rows, where there are several: the number of each row's source
_BITS = 63  # sources whose numbers are this far apart wait for each other


class SourceProgress(NamedTuple):
    watermark: int
    missing: Sequence[Span]
    is_away: bool
    is_behind: bool = False  # it has a backlog that the others don't wait for
    is_sampled: bool = False  # its rows are readings of series, and no events


class SeriesSources:
    """A series whose sources are unknown is taken to have its monitor's or, failing that, all."""

    def __init__(self, monitor: MonitorConfig) -> None:
        self._monitor = monitor
        self.bits: Ints = np.zeros(0, np.int64)  # by series, one for each of its sources
        self.progress: Mapping[int, SourceProgress] = {}  # by number; empty with one source

    def own(self, points: Arrivals, rows: pa.RecordBatch) -> Arrivals:
        """Notes the points' sources. One without a value counts only if it is an event of the monitor's."""
        if SOURCE_COLUMN not in rows.schema.names or not len(points):
            return points
        self.bits = grown(self.bits, int(points.series.max()) + 1)
        numbers = to_numpy(rows[SOURCE_COLUMN], -1)[points.row]
        sampled = [number for number, own in self.progress.items() if own.is_sampled]
        has_value = self._has_value(points, rows)
        if sampled and not (self._monitor.value or "_source" in f"{self._monitor.key} {self._monitor.where}"):
            has_value &= ~np.isin(numbers, sampled)
        for number in self.progress:
            self.bits[points.series[has_value & (numbers == number)]] |= _bit(number)
        if has_value.all():
            return points
        return points.where(has_value | np.isin(numbers, list({*self.numbers()} - {*sampled})))

    def _has_value(self, points: Arrivals, rows: pa.RecordBatch) -> Flags:
        if self._monitor.aggregate != "ratio":
            return any_finite(points.values) | self._monitor.detector.takes_text
        cells = [to_numpy(rows[f"value:{name}"]) for name in self._monitor.measured]  # a point has 0 for none
        return any_finite(np.column_stack(cells))[points.row]

    def forget(self, series: Ints) -> None:
        self.bits[series[series < len(self.bits)]] = 0

    def numbers(self) -> list[int]:
        """Those of the monitor's sources."""
        return sorted(self.fed() or self.progress) if self.progress else []

    def fed(self, jointly: bool = False) -> set[int]:
        """The sources that are known to feed a series, or `jointly` to feed one along with another."""
        bits = self.bits[self.bits & (self.bits - 1) != 0] if jointly else self.bits
        known = int(np.bitwise_or.reduce(bits))
        return {number for number in self.progress if known & _bit(number)}

    def watermarks(self, waits_for_away: bool) -> list[int]:
        """Those of the monitor's sources."""
        own = (self.progress[number] for number in self.numbers())
        return [one.watermark for one in own if waits_for_away or not one.is_away] or [END]

    def have_reached(self, time: int) -> Flags:
        """For each series, whether all its sources have."""
        behind = {_bit(number) for number, own in self.progress.items() if own.watermark < time}
        return np.asarray((self.bits != 0) & (self.bits & sum(behind) == 0))

    def held_at(self) -> int:
        """Where the monitor's sources that are away, or far behind, have stopped."""
        own = (self.progress[number] for number in self.numbers())
        return min((one.watermark for one in own if one.is_away or one.is_behind), default=END)

    def missing(self, series: Ints, earliest: int) -> list[tuple[Span, Flags]]:
        """The spans after a time in which a source's rows are missing, and which of the series it feeds."""
        spans = [(number, span) for number, own in self.progress.items() for span in own.missing]
        if not (spans := [(number, span) for number, span in spans if span[1] > earliest]):
            return []
        bits = grown(self.bits, int(series.max()) + 1)[series]
        bits[bits == 0] = sum({_bit(number) for number in self.numbers()})
        return [(span, bits & _bit(number) != 0) for number, span in spans]


def _bit(number: int) -> int:
    return 1 << number % _BITS
