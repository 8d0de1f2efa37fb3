"""Makes the model by distillation.

Generated series have exact labels, and need trees that split finely. From the few, noisy labels of real
series such trees would learn the series themselves. So only a much smoother teacher sees those labels, and
the model learns its verdicts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.auto.model import SPLITS, TREE
from stream_anomaly.online.records import Records
from training.boosting import Recipe, Table, boost, complete, joined, odds_of

TEACHER = Recipe(
    rounds=((30, 0.2), *[(60, 0.12)] * 3),
    trusted=(-4.5, 0.0),
    settings={
        "extra_trees": True,
        "lambda_l2": 50,
        "feature_fraction": 0.2,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
    },
)
TEACHERS = 6  # whose log-odds are averaged
STUDENT = Recipe(
    rounds=((15, 0.3), *[(25, 0.35)] * 8, *[(24, 0.3)] * 5, *[(24, 0.15)] * 4),
    trusted=(-6.0, np.inf),
    settings={"lambda_l2": 30, "feature_fraction": 0.4, "monotone_constraints_method": "intermediate"},
)
NOVELTY = (0.0, 2.5)  # log-odds per unit of log(newest) that the trees start from: by the minute, and slower

_START = -5.0  # log-odds
_NEWEST, _INTERVAL = map(list(COLUMNS).index, ("newest", "interval"))


class Material(NamedTuple):
    generated: Table
    labelled: Table  # real series
    varied: Table  # those again, and in other forms, for the teacher to judge


def fit(material: Material, seed: int, without: int | None = None) -> Records:
    """`without` is a fold of the real series."""
    labelled, varied = (own.where(own.fold != without) for own in (material.labelled, material.varied))
    prior = _prior()
    teachers = np.concatenate([boost(labelled, prior, TEACHER, seed + own) for own in range(TEACHERS)])
    teachers["leaves"] /= TEACHERS
    verdicts = expit(odds_of(np.concatenate([prior, teachers]), varied.features))
    taught = varied._replace(label=verdicts, bag=np.arange(len(verdicts)))
    return np.concatenate([prior, boost(joined([material.generated, taught]), prior, STUDENT, seed)])


def _prior() -> Records:
    """The first tree is given: something never seen before counts for more, the rarer a series' points are.

    There are too few labelled series for the other trees to learn that without learning the series.
    """
    steps = np.geomspace(0.35, 2.5, (SPLITS + 1) // 2)

    def node(low: int, high: int, slope: float) -> dict[str, Any]:
        if high - low == 1:
            return {"leaf_value": _START + slope * float(np.log(steps[low] / steps[0]))}
        middle = (low + high) // 2
        return _split(_NEWEST, steps[middle], node(low, middle, slope), node(middle, high, slope))

    root = _split(_INTERVAL, 5.5, *(node(0, len(steps), slope) for slope in NOVELTY))
    return np.array([complete(root)], TREE)


def _split(feature: int, threshold: float, left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    return {"split_feature": feature, "threshold": threshold, "left_child": left, "right_child": right}
