import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stream_anomaly as sa
from tests.helpers import at, firing, noise, series


def detect(values, **options):
    return sa.detect(series(values), detector="robust-z", **options)


@pytest.mark.parametrize("seed", range(24))
def test_it_is_the_exact_median_and_mad_of_the_previous_points(seed):
    random = np.random.default_rng(seed)
    window = int(random.choice([3, 4, 5, 31, 32, 100, 288]))
    values = [random.normal(size=900), random.standard_cauchy(900), random.normal(size=900).cumsum()][
        seed % 3
    ]
    values = (values.round(1) if seed % 2 else values) + 0.25  # with many ties, or none
    verdict = sa.online.RobustZ(window=window).update(values)

    first = min(window, 30)
    windows = [values[max(i - window, 0) : i] for i in range(first, len(values))]
    medians = np.array([np.median(earlier) for earlier in windows])
    scales = 1.4826 * np.array([np.median(abs(earlier - np.median(earlier))) for earlier in windows])
    spread = scales > 1e-9
    assert np.isnan(verdict.score[:first]).all()
    np.testing.assert_allclose(verdict.expected[first:], medians, rtol=1e-14, atol=1e-15)
    np.testing.assert_allclose(
        verdict.score[first:][spread], abs(values[first:] - medians)[spread] / scales[spread], atol=1e-12
    )


def test_the_band_is_where_the_score_passes_the_threshold():
    values = noise(2000)
    verdict = sa.online.RobustZ(window=50, threshold=2).update(values)
    outside = (values < verdict.lower) | (values > verdict.upper)
    assert outside.any() and (outside == verdict.anomaly).all()
    np.testing.assert_allclose(verdict.expected[50:], np.median(sliding_window_view(values, 50), axis=1)[:-1])


def test_a_missing_value_gets_no_score_and_is_not_learnt():
    values = noise(100)
    with_gaps = sa.online.RobustZ().update(np.insert(values, [40, 60], [np.nan, np.inf])).score
    assert np.isnan(with_gaps[[40, 61]]).all()
    np.testing.assert_array_equal(np.delete(with_gaps, [40, 61]), sa.online.RobustZ().update(values).score)


def test_a_table_is_refused():
    with pytest.raises(sa.InputError, match="shape"):
        sa.online.RobustZ().update(np.ones((3, 2)))


@pytest.mark.parametrize("level", [0, 0.1, 5000, -3])
def test_a_constant_series_is_quiet(level):
    result = detect([level] * 400)
    assert result.alerts.empty and (result.scores.score[30:] == 0).all()


def test_zeros_with_one_spike():
    assert firing(detect([0] * 400 + [50] + [0] * 2000)).time.tolist() == [at(400)]


def test_small_counts_are_quiet_but_a_burst_fires():
    counts = np.random.default_rng(0).poisson(0.3, 3000).clip(max=3)
    counts[2000] = 30
    assert firing(detect(counts)).time.tolist() == [at(2000)]


def test_after_a_constant_run_the_score_follows_the_size_of_the_change():
    small, large = (detect([5000] * 400 + [value]) for value in (5001, 7000))
    assert small.alerts.empty and firing(large).severity.tolist() == ["critical"]
    assert large.scores.score.iloc[-1] == pytest.approx(2000 * small.scores.score.iloc[-1])


def test_a_huge_spike_does_not_hide_the_next_incident():
    values = noise(600)
    values[400], values[460] = 10_000, 130
    assert firing(detect(values)).time.tolist() == [at(400), at(460)]


def test_zero_never_becomes_normal_but_another_level_does():
    outage = detect(np.concatenate([noise(400), np.zeros(2000), noise(50)])).alerts
    assert outage.time.tolist() == [at(400), at(2404)] and outage.reason.iloc[1] == "recovered"
    shift = detect(np.concatenate([noise(400), noise(2000, 150)])).alerts
    assert shift.status.tolist() == ["firing", "resolved"] and shift.reason.iloc[1] == "new_normal"


@pytest.mark.parametrize(
    "usual", [np.random.default_rng(0).poisson(60, 400), np.ones(400)], ids=["counts", "a gauge"]
)
def test_a_drop_to_zero_is_an_outage_at_modest_levels_too(usual):
    alerts = detect([*usual, *[0] * 500, *usual]).alerts
    assert alerts.time.tolist() == [at(400), at(904)] and alerts.direction[0] == "down"
