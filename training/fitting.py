"""Fits the two experts, and then the router.

Generated series have exact labels, from which a network can learn fine distinctions. From the few, noisy
labels of real series it would learn the series themselves, unless its inputs are blurred with noise.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from stream_anomaly.online.auto.features.table import COLUMNS, CONTEXT
from stream_anomaly.online.auto.model import EXPERT, MODEL, ROUTER
from stream_anomaly.online.records import Records
from training import network
from training.network import Layers, Recipe, Task
from training.table import Table, joined

GENERATED = Recipe(rounds=24, steps=1600, rate=0.006, decay=0.06, noise=0.03, unseen=-7, lean=0.5)
REAL = Recipe(rounds=12, steps=100, rate=0.02, decay=0.1, noise=0.8, unseen=-9, lean=0.6)
ROUTING = Recipe(rounds=8, steps=400, rate=0.01, decay=0.02, noise=0.28, unseen=-7, lean=0)

GENERATED_FOR_REAL = 0.02  # the weight of the generated bags, one in 24, that the real expert sees too
FOR_ROUTER = (1.0, 8.0, 2.0, 4.0)  # the weight of each part of the material
_CALM = -3.5  # log-odds under which a row says nothing to the router
_EFFECTS = np.array(list(COLUMNS.values()))
_SIZE = list(COLUMNS).index("size")


class Material(NamedTuple):
    generated: Table
    real: Table  # with people's labels
    planted: Table  # the same series, with planted incidents
    unlabelled: Table  # real too, so that the router meets many kinds


def fit(material: Material, seed: int, folds: Iterable[int | None]) -> Iterator[Records]:
    """A model without each of those folds of the real series."""
    generated = generated_expert(material.generated, np.random.default_rng(seed))
    for fold in folds:
        random = np.random.default_rng(seed)
        seen = Material(*(own.where(own.fold != fold) for own in material))
        experts = [generated, real_expert(seen, random)]
        yield np.array([tuple(map(tuple, [*experts, router(seen, experts, random)]))], MODEL)


def generated_expert(table: Table, random: Generator) -> Layers:
    return _expert(table, table, GENERATED, random)


def real_expert(material: Material, random: Generator) -> Layers:
    generated, real, *_ = material
    some = generated.where(generated.bag % 24 == 0).weighted(GENERATED_FOR_REAL)
    return _expert(joined([real, some]), real, REAL, random)


def _expert(table: Table, typical: Table, recipe: Recipe, random: Generator) -> Layers:
    guess = 6 * table.features[:, _SIZE] - 7
    task = Task(table, table.features[:, :0], guess, _EFFECTS, typical.features)
    return network.fit(EXPERT, task, recipe, random)


def router(material: Material, experts: list[Layers], random: Generator) -> Layers:
    """On real series without labels, the real expert is taken to be right."""
    tables, verdicts = [], []
    for table, weight in zip(material, FOR_ROUTER, strict=True):
        odds = np.column_stack(
            [network.log_odds(own, table.features, table.features[:, :0]) for own in experts]
        )
        if table is material.unlabelled:
            table = table._replace(label=expit(odds[:, 1]), bag=np.arange(len(odds)))
        telling = odds.max(axis=1) > _CALM
        tables.append(table._replace(features=table.features[:, CONTEXT:]).where(telling).weighted(weight))
        verdicts.append(odds[telling])
    given, typical = np.concatenate(verdicts), material.real.features[:, CONTEXT:]
    task = Task(joined(tables), given, given.max(axis=1), _EFFECTS[CONTEXT:], typical)
    return network.fit(ROUTER, task, ROUTING, random)
