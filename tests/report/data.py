"""Series with known incidents, and a way to read a report without a browser."""

import base64
import gzip
import json
import re

import numpy as np

from tests.helpers import merged, series

HOSTILE = "</script><img src=x onerror=alert(1)>"


def calm(count=900, seed=0):
    """Bounded noise, which raises no alert."""
    return np.random.default_rng(seed).uniform(98, 102, count)


def spiked(at, height, count=900, seed=0):
    values = calm(count, seed)
    values[at] += height
    return values


def hosts(worst="db"):
    return merged(
        series(calm(), host="cache"),
        series(spiked(500, 40, seed=1), host="web"),
        series(spiked(700, 400, seed=2), host=worst),
    )


def content(path):
    """The page's data, with each series' charts unpacked: metric -> trace name -> trace."""
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', path.read_text("utf-8"))[1])
    for own in data["series"]:
        own["charts"] = {metric: _traces(packed) for metric, _, _, packed in own["charts"]}
    return data


def _traces(packed):
    chart = json.loads(gzip.decompress(base64.b64decode(packed)))
    return {trace["name"]: {"x": chart["x"]} | trace for trace in chart["traces"] + chart["shading"]}
