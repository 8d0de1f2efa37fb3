"""How far an amount is from what was expected."""

from typing import Any

import numpy as np

from stream_anomaly.engine.slices.records import TINY


def deviance(observed: Any, expected: Any) -> Any:
    """Twice the log-likelihood ratio of Poisson counts: about the square of a z-score."""
    expected = np.maximum(expected, TINY)
    return 2 * (observed * np.log(np.maximum(observed, TINY) / expected) - observed + expected)


def share_of(change: float, whole_change: float) -> float:
    """A slice's part of the whole's change, counting the rest only where it moved the same way."""
    return float(change / whole_change) if change * whole_change > change**2 else 1.0
