"""Floors under the figures of docs/benchmarks.md, so that a change can't lose one unseen."""

import importlib
from itertools import repeat

import numpy as np
import pytest

from stream_anomaly.online import Auto
from tests.shared import SHARED, needs_shared
from training import measures
from training.clean import CLEAN, false_alerts
from training.examples import read_corpus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# The first weekend or job can't be foreseen, and a habit takes a few times to learn.
MOST_FALSE = dict.fromkeys(("weekends", "office hours", "an hourly job", "spikes in 1%"), 1.5)
MOST_FALSE |= dict.fromkeys(
    ("spikes in 0.4%", "Student's t", "a rate of rare errors", "a sawtooth", "a worker"), 3
)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "bench")
    return importlib.import_module


@pytest.mark.parametrize("kind", CLEAN)
def test_a_clean_month_of_minutes(kind):
    assert np.mean([len(false_alerts(kind, seed)) for seed in range(4)]) <= MOST_FALSE.get(kind, 0.5)


@needs_shared
@pytest.mark.parametrize(("corpus", "floor"), [("nab", 70), ("cloud", 0.6), ("web", 0.75), ("aiops", 0.6)])
def test_labelled_series(corpus, floor):
    """The shipped model was trained on these, so the figures only guard against a change for the worse."""
    figures = measures.score(corpus, read_corpus(SHARED / "data" / corpus).values(), repeat(Auto()))
    assert figures["nab" if corpus == "nab" else "f1"] >= floor


@needs_shared
def test_generated_drills(bench):
    drills = bench("drills")
    figures = drills.score(drills.generated(0))
    assert figures["found"] >= 0.95 and figures["found_at_night"] >= 0.92 and figures["other_a_month"] <= 0.3


@needs_shared
def test_real_drills(bench):
    drills = bench("drills")
    figures = drills.score(one for seed in range(3) for one in drills.real(seed, SHARED / "data/business"))
    assert figures["found"] >= 0.85 and figures["outages_found"] >= 0.99 and figures["other_a_month"] <= 0.5


@needs_shared
def test_situations(bench):
    situations = bench("situations")
    assert {name: passed for name, passed in situations.run(situations.CASES).items() if passed < 4} == {}
