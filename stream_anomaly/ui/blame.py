"""Which columns of an anomalous point to mark: those outside their band, or else the one nearest its edge."""

import numpy as np

from stream_anomaly.engine.scores import Scored
from stream_anomaly.points import Flags, Floats


def excursions(value: Floats, expected: Floats, lower: Floats, upper: Floats) -> Floats:
    """0 at the expected value and 1 at the edge of the band."""
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.where(value > expected, upper - expected, expected - lower)
        return np.asarray(np.nan_to_num(np.abs((value - expected) / room)))


def is_to_blame(excursion: Floats, largest: Floats) -> Flags:
    """`largest` is the largest excursion among the columns of the same point."""
    return np.asarray((excursion > 1) | (excursion == largest))


def marked(scored: Scored, charts: int) -> Flags:
    """Points x charts: where an anomaly is drawn. A chart beyond the columns, of the score, has them all."""
    arrivals, verdicts, anomaly = scored
    drawn = anomaly[:, None].repeat(charts, axis=1)
    figures = (arrivals.values, verdicts.expected, verdicts.lower, verdicts.upper)
    own = excursions(*(figure[anomaly] for figure in figures))
    drawn[anomaly, : own.shape[1]] = is_to_blame(own, own.max(axis=1, keepdims=True))
    return drawn
