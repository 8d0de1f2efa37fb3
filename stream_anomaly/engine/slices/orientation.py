"""Slices are judged by the factors by which they change, so some series are judged as their mirror image."""

from typing import Any

import numpy as np

from stream_anomaly.points import Floats

FIRST_BUCKETS = 6  # which show whether a rate is a share near 1
_NEAR_ONE = 0.75

ORIENTATION = np.dtype(
    [
        ("amount", np.float64),  # of the first buckets, like the next; NaN unless it is a share
        ("weight", np.float64),
        ("inverted", np.bool_),  # a share near 1, such as of successes, is judged by its complement
        ("balance", np.int64),  # positive buckets, less negative ones
        ("negated", np.bool_),  # values that are mostly negative, such as debits, are judged by their size
    ]
)


def observe_share(own: Any, amounts: Floats, weights: Floats) -> None:
    """Takes the slices of one of the first buckets."""
    is_share = amounts[0] % 1 == 0 and (amounts <= weights).all()
    own["amount"] += amounts[0] if is_share else np.nan
    own["weight"] += weights[0]
    own["inverted"] = own["amount"] > _NEAR_ONE * own["weight"]


def as_judged(own: Any, amounts: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The part of each amount above zero, and its deficit below."""
    if own["inverted"]:
        return (weights - amounts.clip(0)).clip(0), np.zeros(amounts.shape)
    amounts = -amounts if own["negated"] else amounts
    return (positive := np.maximum(amounts, 0.0)), positive - amounts


def mirrored(own: Any, figures: Any) -> Any:
    """From values as they are judged to those that users see, or back."""
    return 1 - figures if own["inverted"] else 0 - figures if own["negated"] else figures
