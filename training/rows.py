"""Turns an example into rows of features, with the detector's own code."""

import numpy as np

from stream_anomaly.online.auto import Auto
from stream_anomaly.online.auto.detector import Rows, judge
from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.auto.model import TREE
from stream_anomaly.points import Floats, Ints, Verdicts
from training.boosting import Table, highest, joined
from training.examples import Example, runs, variants

# Of an incident, and of a stretch without one.
WEIGHTS = {
    "nab": (22, 4),
    "cloud": (6, 4),
    "web": (4, 3),
    "aiops": (3, 2),
    "traffic": (1.6, 1),
    "failures": (3, 1.5),
    "latency": (1, 1),
    "outdoors": (4.2, 2.5),
    "revenue": (1, 8),
    **dict.fromkeys(("young", "constant", "brief", "small_step", "plain", "first_errors"), (5, 2)),
    **dict.fromkeys(("restless", "slide", "mentions", "gradual", "job"), (2, 2)),
    **dict.fromkeys(("orders", "relevelled"), (3, 5)),
    **dict.fromkeys(("spiky", "rare_errors"), (1.2, 4)),
    "days": (2, 6),
    **dict.fromkeys(("leaping", "first_morning", "smooth", "trend", "recurring"), (1.5, 4)),
}
OTHER_WEIGHTS = (0.4, 1.0)
VARIED_WEIGHTS = {"nab": 4, "cloud": 14, "web": 12, "aiops": 3}  # of each row that the teacher judges

_BAG = 30  # rows without an incident
_RANKINGS = [list(COLUMNS).index(name) for name in ("size", "newest", "most_over_top")]
_NO_TREES = np.zeros(1, TREE)
_NO_TREES["leaves"] = -2.0


def rows_of(example: Example) -> Table:
    """The labelled points that pass the gate, and could be the strangest of their bag."""
    state, rows = Auto().allocate(1, 1), Rows.blank(len(example.time) + 1)
    out = Verdicts.blank(len(example.time), 1)
    judge(state["recent"], state["history"], _NO_TREES, 1.0, example.points(), out, rows)
    at = rows.point[rows.point >= 0]
    label, bag = (own[at] for own in _bags(example))
    weight = np.where(label == 1, *WEIGHTS.get(example.corpus, OTHER_WEIGHTS))
    table = Table(rows.plain[: len(at)], label, weight, bag, np.full(len(at), example.fold)).where(
        label == label
    )
    count = np.where(table.label == 1, 12, 2)
    strangest = [highest(table.bag, table.features[:, k], count) for k in _RANKINGS]
    return table.where(np.unique(np.concatenate(strangest)))


def varied_rows_of(example: Example) -> Table:
    table = joined(map(rows_of, variants(example)))
    return table._replace(weight=np.full(len(table.weight), VARIED_WEIGHTS[example.corpus]))


def _bags(example: Example) -> tuple[Floats, Ints]:
    label, bag = example.label.copy(), np.arange(len(example.time)) // _BAG
    incidents = runs(example.label == 1, 10)
    if example.fold >= 0:  # people's labels are loose at their ends
        for _, last in incidents:
            label[last : last + 12] = np.nan
        label[: min(int(0.15 * len(label)), 750) // 2] = np.nan
    slack = 3 * (example.fold >= 0)
    for number, (first, last) in enumerate(incidents, 1):
        label[max(first - slack, 0) : last + slack + 1] = 1
        bag[max(first - slack, 0) : last + slack + 1] = -number
    return label, bag
