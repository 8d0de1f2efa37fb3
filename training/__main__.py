"""python -m training {build,validate} DATA. See docs/auto.md."""

import argparse
import json
import warnings
from pathlib import Path

import pandas as pd

from stream_anomaly.online.auto import model
from stream_anomaly.online.auto.features.table import COLUMNS
from stream_anomaly.online.records import Records
from training import examples, fitting, measures
from training.boosting import joined
from training.planting import generated
from training.rows import rows_of, varied_rows_of

SEED = 1

Corpora = dict[str, dict[str, pd.DataFrame]]


def build(corpora: Corpora, seed: int) -> None:
    model.FILE.write_text(as_json(fitting.fit(_material(corpora, seed), seed)))


def validate(corpora: Corpora, seed: int) -> None:
    """Scores each labelled series with a model that was trained without its fold."""
    material = _material(corpora, seed)
    detectors = [measures.with_trees(fitting.fit(material, seed, fold)) for fold in range(examples.FOLDS)]
    for name, tables in corpora.items():
        own = [detectors[examples.fold_of(name, number, len(tables))] for number in range(len(tables))]
        print(name, json.dumps(measures.score(name, tables.values(), own)), flush=True)


def as_json(trees: Records) -> str:
    """A tree to a line."""
    lines = ("[" + ",".join(f"[{','.join(map(str, part))}]" for part in tree) + "]" for tree in trees)
    return f'{{"features": {json.dumps(list(COLUMNS))},\n"trees": [\n' + ",\n".join(lines) + "\n]}\n"


def _material(corpora: Corpora, seed: int) -> fitting.Material:
    real = [example for name, tables in corpora.items() for example in examples.real(name, tables)]
    tables = map(rows_of, generated(seed)), map(rows_of, real), map(varied_rows_of, real)
    return fitting.Material(*map(joined, tables))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=("build", "validate"))
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(examples.CORPORA)}")
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # about the corpora's gaps and repeated times
    corpora = {name: examples.read_corpus(options.data / name) for name in examples.CORPORA}
    {"build": build, "validate": validate}[options.command](corpora, options.seed)
