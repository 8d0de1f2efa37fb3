"""Fits trees to bags of rows, in the form that `model.py` runs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import lightgbm
import numba
import numpy as np
from scipy.special import expit

from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.auto.model import DEPTH, SLOPE, SPLITS, TREE, log_odds
from stream_anomaly.online.records import Records
from stream_anomaly.points import Floats, Ints

_SETTINGS = {
    "objective": "cross_entropy",
    "max_depth": DEPTH,
    "num_leaves": SPLITS + 1,
    "min_data_in_leaf": 25,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "monotone_constraints": list(COLUMNS.values()),
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_SIZE = list(COLUMNS).index("size")
_IGNORED = -10.0  # the log-odds under which a row that should be calm is no longer followed


class Table(NamedTuple):
    features: np.ndarray
    label: Floats  # 1 in an incident and 0 outside, or a chance between them
    weight: Floats
    bag: Ints  # an incident, or a stretch without one
    fold: Ints

    def where(self, wanted: np.ndarray) -> "Table":
        return Table(*(column[wanted] for column in self))


class Recipe(NamedTuple):
    rounds: tuple[tuple[int, float], ...]  # trees, and their learning rate
    trusted: tuple[
        float, float
    ]  # log-odds under which an incident counts less, and over which a calm row does
    settings: dict[str, Any]


def joined(tables: Iterable[Table]) -> Table:
    numbered, bags = [], 0
    for table in tables:
        bag = bags + np.cumsum(np.diff(table.bag, prepend=0.5) != 0)
        numbered.append(table._replace(bag=bag))
        bags = bag.max(initial=bags)
    return Table(*map(np.concatenate, zip(*numbered, strict=True)))


def odds_of(trees: Records, features: np.ndarray) -> Floats:
    odds = SLOPE * np.log(np.maximum(features[:, _SIZE], 0.5), dtype=float)
    _add_trees(trees, features, odds, np.ones(len(odds), bool))
    return odds


def boost(table: Table, prior: Records, recipe: Recipe, seed: int) -> Records:
    """A label says only that some point of an incident is anomalous, and one false point is a false alert.

    So each round of trees learns from the two rows of each bag that score highest so far.
    """
    random, odds, rounds = np.random.default_rng(seed), odds_of(prior, table.features), []
    for number, (count, rate) in enumerate(recipe.rounds):
        rows = highest(table.bag, odds, np.full(len(odds), 2))
        label, own = table.label[rows], odds[rows]
        # Of the many easy rows, a sample stands for all.
        share = np.clip(np.maximum(expit(own) * (30 if number else 5), 5 * label), 0.02, 1)
        weight = table.weight[rows] / share
        if number:  # some incidents can't be seen in the series, and some plain ones have no label
            low, high = recipe.trusted
            weight *= np.select([label == 1, label == 0], [expit(own - low), expit(high - own)], 1)
        kept = random.random(len(rows)) < share
        settings = _SETTINGS | recipe.settings | {"learning_rate": rate, "seed": 100 * seed + number}
        data = lightgbm.Dataset(
            table.features[rows[kept]], label[kept], weight=weight[kept], init_score=own[kept]
        )
        fitted = lightgbm.train(settings, data, count).dump_model()["tree_info"]
        rounds.append(np.array([complete(tree["tree_structure"]) for tree in fitted], TREE))
        _add_trees(rounds[-1], table.features, odds, (odds > _IGNORED) | (table.label > 0.01))
    return np.concatenate(rounds)


@numba.njit
def _add_trees(trees: Records, features: np.ndarray, odds: Floats, wanted: np.ndarray) -> None:
    for i in np.flatnonzero(wanted):
        odds[i] += log_odds(trees, features[i])


@numba.njit
def highest(bag: Ints, figures: Floats, count: Ints) -> Ints:
    """The rows with the highest figures in each bag, as many as `count` has at its first row."""
    chosen, first = np.zeros(len(bag), np.bool_), 0
    for end in range(1, len(bag) + 1):
        if end == len(bag) or bag[end] != bag[first]:
            if end - first <= count[first]:
                chosen[first:end] = True
            else:
                chosen[first + np.argsort(-figures[first:end])[: count[first]]] = True
            first = end
    return np.flatnonzero(chosen)


def complete(root: dict[str, Any]) -> tuple[list[Any], ...]:
    """One of LightGBM's trees as a full binary one: an early leaf is repeated below itself."""
    nodes = [root]
    for i in range(SPLITS):
        nodes += [nodes[i].get("left_child", nodes[i]), nodes[i].get("right_child", nodes[i])]
    return (
        [node.get("split_feature", 0) for node in nodes[:SPLITS]],
        [float(f"{min(node.get('threshold', 0), 1e30):.5g}") for node in nodes[:SPLITS]],
        [round(node["leaf_value"], 4) for node in nodes[SPLITS:]],
    )
