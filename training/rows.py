"""Turns an example into rows of features, with the detector's own code."""

from collections.abc import Iterator

import numpy as np

from stream_anomaly.online.auto import Auto
from stream_anomaly.online.auto.detector import Rows, judge
from stream_anomaly.online.auto.features.table import COLUMNS, SCALES
from stream_anomaly.online.auto.model import MODEL
from stream_anomaly.online.records import Records
from stream_anomaly.points import Floats, Ints, Verdicts
from training.examples import CORPORA, Example, runs
from training.table import Table, highest

_SIZE, _IN_SHIFT = (list(COLUMNS).index(name) for name in ("size", "shift_points"))


def by_size(edge: float) -> Records:
    """A model to which a point is anomalous from that size on."""
    model = np.zeros(1, MODEL)
    for expert in (model["generated"][0], model["real"][0]):
        expert["first"][_SIZE, 0] = expert["second"][0, 0] = 1
        expert["last"][0], expert["last"][-1] = 8, -8 * edge / (edge + SCALES[_SIZE])
    model["router"]["last"][0, -1] = -100, 100  # it goes by the real expert
    return model


# Of an incident, and of a stretch without one.
WEIGHTS = {
    "nab": (22, 4),
    "cloud": (6, 4),
    "web": (4, 3),
    "aiops": (3, 2),
    "planted": (0.5, 0),
    "varied nab": (0, 8),
    "varied cloud": (0, 20),
    "varied web": (0, 12),
    "varied aiops": (0, 4),
    "metric": (0, 3),
    "traffic": (2.2, 1),
    "failures": (3, 2.5),
    "latency": (1, 1),
    "outdoors": (1.5, 5),
    "lost_hours": (6, 5),
    "lost_day": (5, 2),
    "revenue": (1, 14),
    **dict.fromkeys(("steady", "constant", "first_errors", "restless"), (5, 2)),
    **dict.fromkeys(("slide", "slow", "gradual"), (2, 2)),
    **dict.fromkeys(("job", "leaping"), (3, 24)),
    **dict.fromkeys(("relevelled", "recurring"), (3, 5)),
    "orders": (10, 8),
    "spiky": (1.5, 9),
    "days": (2, 6),
    **dict.fromkeys(("smooth", "trend"), (1.5, 4)),
    "first_morning": (0, 8),
}
OTHER_WEIGHTS = (0.4, 1.0)

_BAG = 30  # rows without an incident
_LATER, _PLAIN = np.array([2, 12, 40]), 4.0  # rows after an incident's labelled start; their least size
_RANKINGS = [list(COLUMNS).index(name) for name in ("size", "newest", "most_over_top")]
_BY_SIZE = by_size(2.4)  # which points count as anomalous has some bearing on later features


def rows_of(example: Example) -> Table:
    """The labelled points that pass the gate, and could be the strangest of their bag."""
    state, rows = Auto().allocate(1, 1), Rows.blank(len(example.time))
    out = Verdicts.blank(len(example.time), 1)
    judge(state["recent"], state["history"], _BY_SIZE, 1.0, example.points(), out, rows)
    at = rows.point[rows.point >= 0]
    features, size = rows.features[: len(at)], np.zeros(len(example.time))
    size[at] = features[:, _SIZE] * (features[:, _IN_SHIFT] > 0)  # 0 outside shifts
    label, bag = (own[at] for own in _bags(example, size))
    weight = np.where(label == 1, *WEIGHTS.get(example.corpus, OTHER_WEIGHTS))
    inputs, fold = features / (np.abs(features) + SCALES), np.full(len(at), example.fold)
    table = Table(inputs, label, weight, bag, fold).where(~np.isnan(label))
    count = np.where(table.label == 1, 12, 2)
    strangest = [highest(table.bag, table.features[:, k], count) for k in _RANKINGS]
    return table.where(np.unique(np.concatenate(strangest)))


def _bags(example: Example, size: Floats) -> tuple[Floats, Ints]:
    label, bag = example.label.copy(), np.arange(len(example.time)) // _BAG
    incidents = runs(example.label == 1, 10)
    if is_real := example.corpus in CORPORA:  # people's labels are loose at their ends
        for _, last in incidents:
            label[last : last + 12] = np.nan
        label[: min(int(0.15 * len(label)), 750) // 2] = np.nan
    else:
        incidents += [own for _, last in incidents for own in _still_plain(label[last + 1 :], size, last + 1)]
    slack = 3 * is_real
    for number, (first, last) in enumerate(incidents, 1):
        label[max(first - slack, 0) : last + slack + 1] = 1
        bag[max(first - slack, 0) : last + slack + 1] = -number
    return label, bag


def _still_plain(rest: Floats, size: Floats, first: int) -> Iterator[tuple[int, int]]:
    """Later rows of an incident. It should fire there too, in case its start was missed."""
    length = np.argmin(np.isnan(np.append(rest, 0)))
    for start in first + _LATER[length > _LATER + 6]:
        if size[start : start + 4].min() > _PLAIN:
            yield start, start + 3
