"""Stage 3: boosted trees that turn a point's features into its score. `training/` makes their file."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.records import Records, layout

FILE = Path(__file__).with_name("model.json")
DEPTH = 5
SPLITS = 2**DEPTH - 1
GATE = 1.15  # the size from which the trees are asked
_FLOOR = 0.4  # what `least_score` tends to
SLOPE = 2.0  # the log-odds that the trees start from, per unit of log(size)
_ABOVE, _BELOW = 4.0, 7.0  # log-odds per unit of log(score); they change faster with the size below the edge
_GROUP, _HOPELESS = 48, -7.0  # after each group of trees, log-odds so low end the search

# Node n's children are 2n + 1, and 2n + 2 for a feature above the threshold.
TREE = layout(features=(np.uint8, SPLITS), thresholds=(np.float32, SPLITS), leaves=(np.float32, SPLITS + 1))


@cache
def shipped() -> Records:
    return from_json(json.loads(FILE.read_text(encoding="utf-8")))


def from_json(model: dict[str, Any]) -> Records:
    place = [list(COLUMNS).index(name) for name in model["features"]]
    trees = [
        ([place[i] for i in features], thresholds, leaves) for features, thresholds, leaves in model["trees"]
    ]
    return np.array(trees, TREE)


@inline
def least_score(size: float) -> float:
    """For points that the trees aren't asked about, or find nothing in."""
    return _FLOOR * size / (size + GATE)


@kernel
def tree_score(trees: Records, features: NDArray[np.float32], size: float) -> float:
    """Once the trees have no more to add, the score goes on growing with the size."""
    odds = SLOPE * math.log(size)
    for first in range(0, len(trees), _GROUP):
        odds += log_odds(trees[first : first + _GROUP], features)
        if odds < _HOPELESS:
            return 0.0
    return math.exp(odds / (_ABOVE if odds > 0 else _BELOW))


@kernel
def log_odds(trees: Records, features: NDArray[np.float32]) -> float:
    odds = 0.0
    for number in range(len(trees)):
        tree, node = trees[number], np.uint64(0)
        for _ in range(DEPTH):
            above = features[tree.features[node]] > tree.thresholds[node]
            node = np.uint64(2) * node + np.uint64(1) + np.uint64(above)
        odds += tree.leaves[node - np.uint64(SPLITS)]
    return odds
