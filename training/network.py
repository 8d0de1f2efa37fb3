"""Fits one of `model.py`'s networks to bags of rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.random import Generator
from scipy.special import expit

from stream_anomaly.online.auto.model import MOST_DISTRUST, ROUTINE, VETO
from stream_anomaly.points import Floats, Ints
from training.table import Table, highest

Layers = list[Any]  # matrices whose last row is the bias

_BATCH, _CHUNK = 512, 8192
_ADAM = optax.scale_by_adam(b2=0.99)


class Recipe(NamedTuple):
    rounds: int
    steps: int  # in each round
    rate: float
    decay: float
    noise: float  # added to the inputs, in standard deviations
    unseen: float  # log-odds under which an incident counts less, since some don't show in their series
    lean: float  # log-odds added afterwards, since noise and decay leave a network too calm


class Task(NamedTuple):
    table: Table
    given: np.ndarray  # for the router, both experts' log-odds; for an expert, no columns
    guess: Floats  # at each row's log-odds, for the first round
    effects: Ints  # of each input on the outputs
    typical: np.ndarray  # inputs, by which all are standardised


def fit(shape: np.dtype[Any], task: Task, recipe: Recipe, random: Generator) -> Layers:
    """A label says only that some point of an incident is anomalous, and one false point is a false alert.

    So each round learns from the two rows of each bag that score highest so far.
    """
    table, given, odds, effects, typical = task
    mean, unit, rising = typical.mean(axis=0), typical.std(axis=0) + 0.03, effects != 0
    unit[effects < 0] *= -1
    table = table._replace(features=(table.features - mean) / unit)
    sizes = [shape[name].shape for name in shape.names]
    positive = [rising, *(np.full(rows - 1, rising.any()) for rows, _ in sizes[1:])]
    least = [np.where(np.append(own, False), 0, -np.inf)[:, None] for own in positive]
    layers = [_initial(random, *own) for own in zip(sizes, least, strict=True)]
    layers[-1][-1] = -3 * rising.any()  # an expert starts out calm, and the router neutral
    state, noise = _ADAM.init(layers), recipe.noise * random.standard_normal((2**15, len(rising)), np.float32)
    for number in range(recipe.rounds):
        rows = highest(table.bag, odds, np.full(len(odds), 2))
        label, weight = table.label[rows], table.weight[rows]
        if number > 1:
            weight = weight * np.where(label == 1, expit(odds[rows] - recipe.unseen), 1)
        # Of the many easy rows, a sample stands for all.
        chance = np.clip(5 * np.abs(label - expit(odds[rows])) + 0.15 * label, 0.01, 1) * weight**0.5
        drawn = random.choice(len(rows), (recipe.steps, _BATCH), p=chance / chance.sum())
        weight, rows = weight[drawn] / chance[drawn], rows[drawn]
        inputs = table.features[rows] + noise[random.integers(len(noise), size=rows.shape)]
        batches = inputs, given[rows], table.label[rows], weight / weight.mean()
        rate = recipe.rate * (1 - number / recipe.rounds)
        layers, state = _descend(layers, state, least, batches, rate, recipe.decay)
        odds = log_odds(layers, table.features, given)
    first, second, last = map(np.array, layers)
    last[-1] += recipe.lean
    weights = first[:-1] / unit[:, None]
    return [np.vstack([weights, first[-1] - mean @ weights]), second, last]


def log_odds(layers: Layers, inputs: np.ndarray, given: np.ndarray) -> Floats:
    """In chunks of one size, which compile once."""
    found = []
    for first in range(0, len(inputs), _CHUNK):
        chunk = (own[first : first + _CHUNK] for own in (inputs, given))
        found.append(_forward(layers, *(np.resize(own, (_CHUNK, own.shape[1])) for own in chunk)))
    return np.concatenate(found, dtype=float)[: len(inputs)]


def _initial(random: Generator, size: tuple[int, int], least: np.ndarray) -> np.ndarray:
    """Few of the positive weights of a hidden layer start above 0, or all its units would be alike."""
    layer = random.normal(0, 0.8, size) - 0.7 * (least == 0) * (size[1] > 1)
    layer = np.maximum(layer / size[0] ** 0.5, least)
    layer[-1] = random.normal(0, 0.4, size[1])
    return layer.astype(np.float32)


@jax.jit
def _forward(layers: Layers, inputs: Any, given: Any) -> Any:
    for layer in layers[:-1]:
        inputs, width = inputs @ layer[:-1] + layer[-1], layer.shape[1]
        inputs = jnp.where(jnp.arange(width) < width // 2, jnp.maximum(inputs, 0), jnp.minimum(inputs, 0))
    outputs = inputs @ layers[-1][:-1] + layers[-1][-1]
    if not given.shape[1]:
        return outputs[:, 0]
    distrust = MOST_DISTRUST * jax.nn.sigmoid(-outputs[:, 0])
    return jnp.logaddexp(
        given[:, 0] - distrust,
        given[:, 1] + jax.nn.log_sigmoid(outputs[:, 1]) + VETO * jnp.minimum(given[:, 0] - ROUTINE, 0),
    )


@jax.jit
def _descend(layers: Layers, state: Any, least: Layers, batches: Any, rate: float, decay: float) -> Any:
    def loss(layers: Layers, inputs: Any, given: Any, label: Any, weight: Any) -> Any:
        return (weight * optax.sigmoid_binary_cross_entropy(_forward(layers, inputs, given), label)).mean()

    def move(layer: Any, slope: Any, least: Any) -> Any:
        return jnp.maximum(layer - rate * (slope + decay * layer.at[-1].set(0)), least)

    def step(carried: Any, batch: Any) -> Any:
        layers, state = carried
        slopes, state = _ADAM.update(jax.grad(loss)(layers, *batch), state)
        return (list(map(move, layers, slopes, least)), state), None

    return jax.lax.scan(step, (layers, state), batches)[0]
