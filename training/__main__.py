"""python -m training {build,validate} DATA. See docs/auto.md."""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np

from stream_anomaly.online.auto import model
from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.records import Records
from training import examples, fitting, measures
from training.planting import generated
from training.planting_real import planted
from training.rows import rows_of
from training.table import joined

SEED = 1
_PLANTINGS = 6  # of each real series


def build(data: Path, seed: int) -> None:
    model.FILE.write_text(as_json(*fitting.fit(_material(data, seed), seed, [None])))


def validate(data: Path, seed: int) -> None:
    """Scores each labelled series with a model that was trained without its fold."""
    detectors = list(
        map(measures.with_weights, fitting.fit(_material(data, seed), seed, range(examples.FOLDS)))
    )
    for name in examples.CORPORA:
        tables = examples.read_corpus(data / name)
        own = [detectors[examples.fold_of(name, number, len(tables))] for number in range(len(tables))]
        print(name, json.dumps(measures.score(name, tables.values(), own)), flush=True)


def as_json(weights: Records) -> str:
    """A layer to a line."""
    layers = (
        f'"{network} {layer}": {[[float(f"{x:.5g}") for x in row] for row in weights[network][layer][0]]}'
        for network, layer in model.LAYERS
    )
    return f'{{"features": {json.dumps(list(COLUMNS))},\n' + ",\n".join(layers) + "}\n"


def _material(data: Path, seed: int) -> fitting.Material:
    random = np.random.default_rng(seed)
    real = [
        own for name in examples.CORPORA for own in examples.real(name, examples.read_corpus(data / name))
    ]
    plantings = (planted(random, own) for own in real * _PLANTINGS)
    unlabelled = [variant for own in real for variant in examples.variants(own)]
    for name in examples.MACHINES:
        unlabelled += examples.metrics(examples.read_corpus(data / name))
    return fitting.Material(
        *(joined(map(rows_of, own)) for own in (generated(seed), real, plantings, unlabelled))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=("build", "validate"))
    folders = ", ".join(examples.CORPORA + examples.MACHINES)
    parser.add_argument("data", type=Path, help=f"the folder that holds {folders}")
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # about the corpora's gaps and repeated times
    {"build": build, "validate": validate}[options.command](options.data, options.seed)
