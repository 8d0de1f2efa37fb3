import pytest

import stream_anomaly as sa
from tests.helpers import at, firing, noise, series


@pytest.mark.parametrize("model", ["HalfSpaceTrees", "GaussianScorer"])
def test_a_model_finds_a_spike_in_unscaled_data(model):
    values = noise(1200, 5000, 20)
    values[1000] = 4000
    result = sa.detect(series(values), detector={"type": "river", "model": model})
    assert at(1000) in firing(result).time.tolist() and result.scores.anomaly.mean() < 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "HalfSpaceTree"}, "did you mean 'HalfSpaceTrees'"),
        ({"params": {"trees": 3}}, "refuses its params"),
        ({"model": "GaussianScorer"}, "one value column"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(sa.InputError, match=cause):
        sa.detect(series(noise(10)).assign(other=1.0), detector={"type": "river", **settings})
