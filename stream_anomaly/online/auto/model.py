"""Stage 3: two small networks score a point's features, and a third weighs them. `training/` fits them.

One expert has learnt from generated series, and the other from people's labels on real ones. Their odds are
added, so either can raise an alert. The router lowers each one's for series unlike those that it knows.
It sees only the kind of series, so the sum is monotone wherever both experts are.
"""

import json
import math
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_anomaly.jit import inline, kernel
from stream_anomaly.online.auto.features.table import COLUMNS, CONTEXT, SCALES
from stream_anomaly.online.records import Record, Records, layout

FILE = Path(__file__).with_name("model.json")
GATE = 1.15  # the size from which the model is asked
MOST_DISTRUST = 5.0  # log-odds that the router may take from the generated expert, so what is plain fires
ROUTINE, VETO = -5.0, 0.4  # the real expert loses this share of how far the generated one is below that
_FLOOR = 0.4  # what `least_score` tends to
_STEEPNESS = 9.0  # log-odds per unit of score, at the edge

Singles = NDArray[np.float32]


def _network(inputs: int, wide: int, narrow: int, outputs: int) -> np.dtype[Any]:
    """The last row of each layer is its bias."""
    return layout(
        first=(np.float32, (inputs + 1, wide)),
        second=(np.float32, (wide + 1, narrow)),
        last=(np.float32, (narrow + 1, outputs)),
    )


_INPUTS, _WIDE, _NARROW = len(COLUMNS), 64, 32
EXPERT = _network(_INPUTS, _WIDE, _NARROW, 1)
ROUTER = _network(_INPUTS - CONTEXT, _WIDE // 2, _NARROW // 2, 2)
MODEL = layout(generated=EXPERT, real=EXPERT, router=ROUTER)
LAYERS = list(product(MODEL.names or (), EXPERT.names or ()))
SCRATCH = _INPUTS + _WIDE + _NARROW + 2


@cache
def shipped() -> Records:
    stored, model = json.loads(FILE.read_text(encoding="utf-8")), np.zeros(1, MODEL)
    if stored["features"] != list(COLUMNS):
        raise RuntimeError(f"{FILE.name} is for other features; see training/")
    for network, layer in LAYERS:
        model[network][layer] = stored[f"{network} {layer}"]
    return model


@inline
def least_score(size: float) -> float:
    """For points that the model isn't asked about, or finds nothing in."""
    return _FLOOR * size / (size + GATE)


@kernel
def model_score(model: Record, features: Singles, size: float, scratch: Singles) -> float:
    """Beyond the edge, the score goes on growing with the size, though the model's inputs saturate."""
    odds = log_odds(model, features, scratch)
    return 1 + odds * math.log2(1 + size) / _STEEPNESS if odds > 0 else math.exp(odds / _STEEPNESS)


@kernel
def log_odds(model: Record, features: Singles, scratch: Singles) -> float:
    inputs, hidden = scratch[:_INPUTS], scratch[_INPUTS:]
    for i in range(_INPUTS):
        inputs[i] = features[i] / (abs(features[i]) + SCALES[i])
    generated, real = _outputs(model.generated, inputs, hidden)[0], _outputs(model.real, inputs, hidden)[0]
    trust = _outputs(model.router, inputs[CONTEXT:], hidden)
    real += VETO * min(generated - ROUTINE, 0.0) - np.logaddexp(0.0, -trust[1])
    return float(np.logaddexp(generated - MOST_DISTRUST / (1 + math.exp(trust[0])), real))


@kernel
def _outputs(network: Record, inputs: Singles, hidden: Singles) -> Singles:
    first = _activate(_layer(network.first, inputs, hidden))
    second = _activate(_layer(network.second, first, hidden[_WIDE:]))
    return _layer(network.last, second, hidden[_WIDE + _NARROW :])


@inline
def _layer(weights: Singles, inputs: Singles, out: Singles) -> Singles:
    """Unlike BLAS, this adds in the same order on every machine."""
    count, width = weights.shape[0] - 1, weights.shape[1]
    for j in range(width):
        out[j] = weights[count, j]
    for i in range(0, count - count % 4, 4):  # four at a time, so that the sums are stored less often
        a, b, c, d = inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]
        for j in range(width):
            out[j] = (
                out[j]
                + a * weights[i, j]
                + b * weights[i + 1, j]
                + c * weights[i + 2, j]
                + d * weights[i + 3, j]
            )
    for i in range(count - count % 4, count):
        for j in range(width):
            out[j] += inputs[i] * weights[i, j]
    return out[:width]


@inline
def _activate(units: Singles) -> Singles:
    """Half are convex and half concave, since positive weights on ReLUs alone give only convex functions."""
    half, zero = len(units) // 2, np.float32(0)
    for j in range(len(units)):
        units[j] = max(units[j], zero) if j < half else min(units[j], zero)
    return units
