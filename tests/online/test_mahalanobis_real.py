"""`mahalanobis` on labelled servers and services."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.mahalanobis import counts, f1
from stream_anomaly.online.mahalanobis import Mahalanobis
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(("corpus", "floor"), [("servers", 0.57), ("smd", 0.51), ("services", 0.36)])
def test_the_f1_of_incidents_holds(corpus, floor):
    files = sorted((SHARED / "data" / corpus).glob("*.csv*"))
    assert f1([counts(file, ["mahalanobis"])[0] for file in files]) >= floor


@pytest.mark.parametrize("name", ["servers/omi-1", "smd/machine-3-3", "services/service-6"])
def test_a_value_leaves_its_band_just_at_anomalous_points_and_the_blamed_one_always_does(name):
    (file,) = (SHARED / "data").glob(f"{name}.csv*")
    x = pd.read_csv(file).drop(columns=["timestamp", "label"]).to_numpy(float)
    verdict = Mahalanobis().update(x)
    outside = (x < verdict.lower) | (x > verdict.upper)
    assert verdict.anomaly.sum() > 20 and np.array_equal(outside.any(axis=1), verdict.anomaly)
    assert outside[verdict.anomaly, verdict.contributions[verdict.anomaly].argmax(axis=1)].all()
