"""Each detector's alerts at its defaults, by `evaluate`, on folders of `timestamp,<values...>,label` files.

python -m benchmarks.quality ../shared/data/{cloud,web,servers}
"""

import sys
from pathlib import Path

from stream_anomaly.cli import main

DETECTORS = ("auto", "novelty", "robust-z", "shesd", "mahalanobis")

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        print(f"\n{folder.name}", flush=True)
        detectors = [word for name in DETECTORS for word in ("--detector", name)]
        files = sorted(map(str, folder.glob("*.csv*")))
        if status := main(
            ["evaluate", *files, "--label", "label", "--warm-up", "750", "--no-sweep", *detectors]
        ):
            sys.exit(status)
