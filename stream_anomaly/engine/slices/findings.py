"""A slice with one of its segments, which is a candidate for a cause."""

from typing import Any, NamedTuple

from stream_anomaly.engine.slices.episode_state import Member
from stream_anomaly.engine.slices.evidence import share_of
from stream_anomaly.engine.slices.table import SliceTable

EXPLAINS = 0.6  # the least share of the total's change


class Finding(NamedTuple):
    row: int
    side: int
    evidence: float
    segment: Any

    @property
    def rises(self) -> bool:
        return bool(self.segment["observed"] > self.segment["expected"])

    @property
    def expected(self) -> float:
        """The slice's amount, had it moved with the rest."""
        own = self.segment
        return float(
            (own["whole"] - own["observed"]) * own["expected"] / (own["whole"] - own["expected"] or 1)
        )

    @property
    def usual(self) -> float:
        """Its part of what the whole was expected to be."""
        return float(self.segment["usual"] * self.segment["expected"] / (self.segment["whole"] or 1))

    @property
    def share(self) -> float:
        return share_of(self.segment["observed"] - self.usual, self.segment["whole"] - self.segment["usual"])

    def as_member(self, table: SliceTable) -> Member:
        factor = factor_of(self.segment["observed"], self.expected, table.slices["dispersion"][self.row])
        return Member(table.codes[self.row].tolist(), factor)


def factor_of(observed: float, expected: float, dispersion: float) -> float:
    return float(min(max((observed + dispersion / 2) / (expected + dispersion / 2), 1e-3), 1e6))
