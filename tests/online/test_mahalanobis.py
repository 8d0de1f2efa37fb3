import numpy as np
import pytest

from stream_anomaly.online.mahalanobis import whitening
from stream_anomaly.online.mahalanobis.detector import USUAL, Mahalanobis
from stream_anomaly.online.peaks import TIMES, close_block
from stream_anomaly.points import Points, Verdicts

LIMIT = Mahalanobis().limit


@pytest.fixture
def random():
    return np.random.default_rng(0)


def correlated(random, rows, columns=3):
    """Each column is about 100 ± 5, and the others foretell it to about ± 0.6."""
    return 100 + 5 * random.normal(size=(rows, 1)) + 0.5 * random.normal(size=(rows, columns))


def flagged(x, **parameters):
    return np.flatnonzero(Mahalanobis(**parameters).update(x).anomaly).tolist()


def covariance(model):
    lower = np.linalg.inv(np.eye(model.shape[1]) + model[whitening.FACTOR :])
    return lower * model[whitening.PIVOT] @ lower.T


class Plain(Mahalanobis):
    """Without the robust distance. The other calibration needs a longer past than the twins have."""

    robust = (2.0, np.inf, 1.0)


def slow_scores(x, window):
    """Full covariances and a solve for each point, for data on which no floor comes into play."""
    columns, scores, clipped, displaced = x.shape[1], np.full(len(x), np.nan), 0, False
    means, covs = [x[:20].mean(axis=0)] * 2, [np.diag(x[:20].var(axis=0))] * 2
    for learnt, row in enumerate(x[20:]):
        seen = ~np.isnan(row)
        judged, distances = learnt >= 20 + 2 * columns, [0]
        for view in range(2):
            if view:
                back = seen & np.isnan(x[19 + learnt])
                seen = seen & ~back
            cov, slack = covs[view], np.sqrt(seen.sum() - 1)
            slopes = np.linalg.solve(cov[seen][:, seen], cov[seen]).T
            deviation = slopes @ (row - means[view])[seen]
            if view:
                means[1] = np.where(back, row - deviation, means[1])
            if view and displaced and distances[1] <= LIMIT:
                means[1], deviation, displaced = means[1] + deviation, 0 * deviation, False
            squared = deviation @ np.linalg.solve(cov, deviation)
            weight = min((4 + slack) ** 2 / max(squared, 1e-300), 1) if judged else 1
            rate = weight / min(learnt + 3, window)
            clipped = (clipped + 1) * (weight < 1) if view else clipped
            means[view] = means[view] + deviation * ((1 if clipped >= 3 else 0.3 * weight) if view else rate)
            covs[view] = (1 - rate) * (cov + rate * np.outer(deviation, deviation))
            covs[view] += rate * (cov - slopes @ cov[seen])
            if judged:
                distances.append(np.sqrt(squared * (1 - (columns + 2) / min(learnt, window))) - slack)
        displaced |= judged and clipped >= 3 and distances[1] > LIMIT
        scores[20 + learnt] = max(distances) if judged else np.nan
    return scores


@pytest.mark.parametrize("columns", [1, 2, 7])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_scores_equal_the_slow_twins(random, columns, missing):
    x = random.uniform(-1, 1, (600, columns)) @ (np.eye(columns) + np.triu(np.ones(columns)))
    x[[300, 400, 401, 402, 403]] += 30
    x[30:, 1:][random.random((570, columns - 1)) < missing] = np.nan
    np.testing.assert_allclose(Plain().update(x).score, slow_scores(x, 2000), rtol=1e-7, atol=1e-9)


def test_two_million_points_leave_the_covariance_exact(random):
    size, window = 100_000, 2000
    mixing = np.array([[1, 1, 0, 50], [0, 0.02, 0, 0], [0, 0, 1e-3, 0], [0, 0, 1e-3, 20]])
    detector, time = Mahalanobis(window=window), np.arange(size)
    state, out = detector.allocate(1, 4), Verdicts.blank(size, 4)
    for _ in range(20):
        x = 1000 + random.uniform(-1, 1, (size, 4)) @ mixing  # bounded, so that no point is down-weighted
        detector.judge(
            state, Points(np.zeros(1, np.int64), np.array([0, size]), time, time, time, x, np.ones(size)), out
        )
    weights = (1 - 1 / window) ** time[::-1]
    model = state["models"][0, USUAL]
    np.testing.assert_allclose(model[whitening.MEAN], np.average(x, axis=0, weights=weights), rtol=1e-12)
    recomputed = np.cov(x.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(np.linalg.inv(covariance(model)), np.linalg.inv(recomputed), rtol=1e-6)


def test_the_routine_peak_is_the_fourth_highest_of_the_latest(random):
    given, peaks = random.integers(12, size=100).astype(float), np.zeros(16)
    padded = np.concatenate([peaks, given])
    for i, peak in enumerate(given):
        assert close_block(peaks, peak) == np.sort(padded[i + 1 : i + 17])[-TIMES]


@pytest.mark.parametrize("columns", [1, 2, 8, 50])
def test_the_default_threshold_suits_any_number_of_columns(random, columns):
    x = random.normal(size=(5000, columns))
    x[4000, 0] = 15 if columns == 50 else 11
    assert flagged(x) == [4000]


def test_heavy_tails_and_routine_spikes_are_quiet(random):
    x = np.column_stack(
        [random.standard_t(5, 20_000), random.lognormal(size=20_000), correlated(random, 20_000)]
    )
    x[::97, 2] += 50
    assert np.count_nonzero(np.array(flagged(x)) > 1000) <= 10


def test_values_that_are_odd_only_together_fire_and_name_the_column(random):
    x = correlated(random, 1000)
    x[900] = 97, 105, 97
    verdict = Mahalanobis().update(x)
    assert np.flatnonzero(verdict.anomaly).tolist() == [900]
    assert verdict.contributions[900].argmax() == 1
    np.testing.assert_allclose(verdict.contributions[100:].sum(axis=1), 1)
    np.testing.assert_allclose(verdict.expected[900], [100, 97, 100], atol=1)
    assert np.argwhere((x < verdict.lower) | (x > verdict.upper)).tolist() == [[900, 1]]


@pytest.mark.parametrize("seed", range(20))
def test_the_broken_columns_and_no_others_lie_outside_their_bands(seed):
    random = np.random.default_rng(seed)
    columns, size = random.integers(6, 20), 10 ** random.uniform(1.2, 8)
    sound = correlated(random, 1000, columns)
    missing, *broken = random.choice(columns, 2 + seed % 2, replace=False)
    x = sound.copy()
    x[900, broken] += size * random.choice([-1, 1], len(broken))
    x[900, missing] = np.nan
    verdict = Mahalanobis().update(x)
    assert np.argwhere((x < verdict.lower) | (x > verdict.upper)).tolist() == [
        [900, j] for j in sorted(broken)
    ]
    assert verdict.contributions[900, broken].sum() > 0.99
    np.testing.assert_allclose(verdict.expected[900, broken], sound[900, broken], atol=2.5)


def test_of_two_columns_the_one_that_moved_is_blamed(random):
    load = 100 + 50 * np.sin(np.arange(3000) * 2 * np.pi / 288)
    x = load[:, None] + random.normal(size=(3000, 2))
    x[2664, 0] -= 40  # from the day's peak towards the mean, so that the sound column is the more extreme
    verdict = Mahalanobis().update(x)
    assert verdict.anomaly[2664] and verdict.contributions[2664].argmax() == 0


def test_where_only_the_columns_together_are_far_out_the_worst_leaves_its_band(random):
    x = random.normal(size=(1000, 30))
    x[900] = 4
    x[900, 7] = 6
    verdict = Mahalanobis().update(x)
    assert np.argwhere((x < verdict.lower) | (x > verdict.upper)).tolist() == [[900, 7]]


def test_a_column_that_falls_to_zero_is_named_before_one_that_is_further_out(random):
    x = random.normal(100, 5, (1000, 3))
    x[900, :2] = 9000, 0
    assert Mahalanobis().update(x).contributions[900].argmax() == 1


def blips(random):
    """Twenty columns, of which the first ten are quiet but for a rare blip."""
    x = random.normal(100, 1, (12_000, 20))
    x[:, :10] += 300 * (random.random((12_000, 10)) < 0.001)
    return x


def test_rare_blips_become_routine(random):
    x = blips(random)
    assert np.count_nonzero(x[6000:] > 200) > 40
    assert np.count_nonzero(np.array(flagged(x)) >= 6000) <= 4


def test_a_routine_blip_is_not_taken_for_a_move_of_the_columns_that_go_with_it(random):
    x = 100 + 0.5 * (random.normal(size=(60_000, 1)) + random.normal(size=(60_000, 20)))
    blipped = random.random(60_000) < 0.002
    x[blipped, 10] += 300
    assert np.count_nonzero(np.array(flagged(x)) >= 6000) < blipped[6000:].sum() / 4


@pytest.mark.parametrize(("columns", "size"), [(slice(10, 20), 8), (15, 20), (0, 3000)])
def test_blips_hide_neither_a_broad_incident_nor_a_new_one_in_one_column(random, columns, size):
    x = blips(random)
    x[11_000, columns] += size
    assert 11_000 in flagged(x)


@pytest.mark.parametrize("columns", [3, 20, 100])
def test_columns_that_move_together_are_quiet(random, columns):
    assert flagged(correlated(random, 20_000, columns)) == []


def test_a_recovery_is_not_anomalous(random):
    x = correlated(random, 1000)
    x[900:920] += 200
    assert flagged(x) == list(range(900, 920))


def test_a_slow_drift_from_the_other_columns_fires(random):
    x = correlated(random, 3100)
    x[3000:, 0] += np.linspace(0, 15, 100)
    assert 3000 < flagged(x)[0] < 3100


def test_a_sudden_move_within_the_daily_range_fires(random):
    x = 100 + 50 * np.sin(np.arange(3000) * 2 * np.pi / 288)[:, None] + random.normal(size=(3000, 3))
    x[2664] -= 30
    assert flagged(x) == [2664]


def test_constant_and_duplicated_columns(random):
    x = correlated(random, 3000, 2)
    x = np.column_stack([np.full(3000, 0.1), x, x[:, 0], x.sum(axis=1), np.zeros(3000)])
    x[2000, 3] += 3
    verdict = Mahalanobis().update(x)
    assert np.isfinite([verdict.lower[100:], verdict.upper[100:], verdict.contributions[100:]]).all()
    assert np.flatnonzero(verdict.anomaly).tolist() == [2000]


@pytest.mark.parametrize("level", [0, 0.3, 5000])
def test_a_constant_series_scores_0(level):
    assert (Mahalanobis().update(np.full((3000, 2), level)).score[50:] == 0).all()


@pytest.mark.parametrize("spike", [0.5, 50])
def test_zeros_with_one_spike(spike):
    x = np.zeros((3000, 1))
    x[1000] = spike
    assert flagged(x) == [1000]


def test_small_counts_are_quiet_and_a_burst_fires(random):
    x = random.choice(4, (3000, 2), p=[0.9, 0.06, 0.03, 0.01])
    x[2000, 0] = 30
    assert flagged(x) == [2000]


def test_the_score_of_a_flat_series_follows_the_size_of_the_change():
    x = np.full((1500, 1), 5000.0)
    x[[1000, 1200, 1400], 0] = 5001, 5100, 6000
    small, medium, large = Mahalanobis().update(x).score[[1000, 1200, 1400]]
    assert small < medium < LIMIT < large


@pytest.mark.parametrize("spike", [1e4, 1e300])
def test_a_huge_spike_hides_no_later_incident(random, spike):
    x = correlated(random, 1500)
    x[1000] = spike
    x[1060] += 60
    assert flagged(x) == [1000, 1060]


def test_a_new_level_is_one_incident_and_is_learnt(random):
    x = correlated(random, 4000)
    x[2000:, 0] += 500
    x[3500, 0] += 15
    *incident, later = flagged(x)
    assert incident == list(range(2000, incident[-1] + 1))
    assert incident[-1] < 2600
    assert later == 3500


@pytest.mark.parametrize("swing", [0, 80])
@pytest.mark.parametrize("columns", [1, 3])
def test_zero_is_never_the_new_normal(random, swing, columns):
    x = 100 + swing * np.sin(np.arange(9000) * 2 * np.pi / 288)[:, None] + random.normal(size=(9000, columns))
    x[2016:8064, 0] = 0
    assert flagged(x) == list(range(2016, 8064))


def test_a_column_may_be_missing_for_long_or_start_late(random):
    x = correlated(random, 12_000)
    x[1000:11_000, 0] = x[:3000, 2] = np.nan
    x[8000, 1] += 12
    verdict = Mahalanobis(window=500).update(x)
    assert np.flatnonzero(verdict.anomaly).tolist() == [8000]
    assert verdict.contributions[8000, 0] == 0
