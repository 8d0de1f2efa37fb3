"""Inputs that break other implementations."""

import numpy as np
import pandas as pd
import pytest

from stream_anomaly import batch
from stream_anomaly.batch.concentration import sorted_gini
from stream_anomaly.errors import InputError


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("method", [batch.lof, batch.gower_lof])
@pytest.mark.parametrize("copies", [11, 60, 500])
def test_the_neighbours_of_equal_rows_are_not_the_top_outliers(random, method, copies):
    x = np.vstack([[[8, 8], [1e-7, 0]], random.normal(size=(200, 2)), np.zeros((copies, 2))])
    result = method(x)
    assert np.isfinite(result.scores).all()
    assert result.scores.argmax() == 0
    assert not result.outliers[np.hypot(*x.T) < 1].any()


def test_medcouple_with_ties_at_the_median():
    assert batch.medcouple([1, 2, 2, 2, 3, 4]) == pytest.approx(1 / 6)


def test_gower_distances_stay_within_0_and_1():
    frame = pd.DataFrame({"negative": [-5.5, -1, -3], "whole": np.int8([-100, 100, 0]), "constant": 7})
    np.testing.assert_allclose(batch.gower_distances(frame)[0], [0, 2 / 3, (2.5 / 4.5 + 0.5) / 3])


def test_gower_lof_finds_an_odd_mix(random):
    country = random.choice(["NO", "KR"], 300)
    frame = pd.DataFrame({"amount": random.uniform(10, 20, 300) * np.where(country == "KR", 100, 1)})
    frame = frame.assign(country=country, day=pd.date_range("2026-01-01", periods=300, tz="UTC"))
    frame.loc[42, ["amount", "country"]] = 1500, "NO"
    result = batch.gower_lof(frame)
    assert result.indices.tolist() == [42]
    day = frame.day[200]
    usual, unseen = result.score([[15, "NO", day], [15, "PE", day]])
    assert usual < result.threshold < unseen
    assert result.score([15, "PE", day]) == unseen


def test_gower_lof_where_every_pair_ties():
    np.testing.assert_allclose(batch.gower_lof([f"id{i}" for i in range(400)]).scores, 1)


@pytest.mark.parametrize("method", [batch.mahalanobis, batch.mcd])
def test_constant_and_duplicated_columns_change_nothing(random, method):
    x = random.normal(size=(200, 3))
    x[5] = 6
    padded = np.column_stack([np.full(200, 0.1), x, x[:, 0], x[:, 1] - 3 * x[:, 2]])
    plain, result = method(x), method(padded)
    np.testing.assert_allclose(result.scores, plain.scores, rtol=1e-6)
    assert result.indices.tolist() == plain.indices.tolist()
    assert result.threshold < result.score(padded[0] + np.eye(6)[0]) < np.inf


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_mcd_where_most_rows_lie_in_a_plane(random, unit):
    x = random.normal(0, unit, (200, 3))
    x[20:, 2] = 0
    result = batch.mcd(x)
    assert np.isfinite(result.scores).all()
    assert result.outliers[np.abs(x[:, 2]) > unit].all()
    assert result.outliers[20:].mean() < 0.06


def test_mcd_takes_a_common_flag_as_usual_and_a_rare_one_as_odd(random):
    x = np.column_stack([random.normal(size=(1000, 2)), random.random(1000) < 0.3, np.zeros(1000)])
    x[:4, 3] = 1, 1, 1, 1e9
    result = batch.mcd(x)
    assert result.outliers[:4].all() and result.outliers.mean() < 0.04


def test_mcd_raises_its_cut_off_past_heavy_tails_but_not_for_normal_rows(random):
    heavy, normal = batch.mcd(random.lognormal(size=(3000, 5))), batch.mcd(random.normal(size=(3000, 5)))
    assert np.mean(heavy.scores > heavy.chi_square) > 0.3 and heavy.outliers.mean() < 0.15
    assert normal.threshold == normal.chi_square


def test_robust_z_finds_a_burst_among_small_counts(random):
    x = random.choice(3, 500, p=[0.6, 0.2, 0.2])
    x[100] = 30
    assert batch.robust_z(x).indices.tolist() == [100]


@pytest.mark.parametrize("rows", [100, 12_000])
def test_mcd_sees_through_a_cluster_and_a_huge_row(random, rows):
    x = random.normal(size=(rows, 4))
    x[: rows * 3 // 10] += 8
    x[0] = 1e15
    result = batch.mcd(x)
    assert result.outliers[: rows * 3 // 10].all()
    assert result.outliers[rows * 3 // 10 :].mean() < 0.06


def test_the_bag_holds_half_of_a_thin_cloud(random):
    x = random.normal(size=(1000, 2)) @ [[1, 1000], [0, 1]]
    x[0] = 0, 6
    result = batch.bagplot(x)
    assert np.mean(result.scores <= 1) == pytest.approx(0.5, abs=0.02)
    assert result.scores.argmax() == 0
    np.testing.assert_allclose(result.score(result.fence), 3)


def test_bagplot_of_small_counts(random):
    x = np.vstack([[30, 30], random.poisson(2, (400, 2))])
    result = batch.bagplot(x)
    assert result.scores.argmax() == 0
    assert result.outliers.mean() < 0.05


def test_bagplot_where_most_rows_are_one_point(random):
    x = np.vstack([random.normal(size=(20, 2)), np.ones((30, 2))])
    result = batch.bagplot(x)
    np.testing.assert_allclose(result.center, 1)
    assert result.indices.tolist() == list(range(20))


@pytest.mark.parametrize(
    ("method", "x", "cause"),
    [
        (batch.bagplot, np.arange(20).reshape(10, 2) / 10, "lie on one line"),
        (batch.bagplot, np.eye(9), "takes two columns, not 9"),
        (batch.bagplot, np.zeros((100_001, 2)), "up to 100,000"),
        (batch.gower_lof, np.arange(100_001), "up to 100,000"),
        (batch.dixon, range(31), "up to 30 values"),
        (lambda x: batch.shesd(x, period=4, max_anoms=0.01), range(50), "allows no outlier"),
        (batch.gini, [3, -1], "amounts of 0 or more"),
    ],
)
def test_limits_are_explained(method, x, cause):
    with pytest.raises(InputError, match=cause):
        method(x)


@pytest.mark.parametrize("cycles", [2, 3, 14])
def test_shesd_finds_a_spike_among_zeros_and_no_echo(cycles):
    x = np.zeros(24 * cycles)
    x[30] = 50
    assert batch.shesd(x, period=24).indices.tolist() == [30]


def test_shesd_finds_a_burst_among_small_counts(random):
    x = random.choice(4, 24 * 14, p=[0.7, 0.18, 0.09, 0.03])
    x[100] = 30
    result = batch.shesd(x, period=24)
    assert 100 in result.indices
    assert (x[result.indices] > 2).all()


def test_shesd_takes_a_duration_and_keeps_its_phase_over_closed_hours(random):
    times = pd.date_range("2026-03-02", periods=24 * 21, freq="h", tz="Europe/Berlin")
    x = pd.Series(random.normal(100 + 50 * np.sin(times.hour / 2)), times).between_time("8:00", "17:00")
    x.iloc[150] += 15
    x = x.drop(x.index[40:43])
    result = batch.shesd(x, period="1d", alpha=1e-6)
    assert (result.period, result.indices.tolist()) == (24, [147])
    for data, period, cause in (
        (x.values, "1d", "needs times"),
        (x, "1h", "two steps"),
        (x, "2w", "too few"),
    ):
        with pytest.raises(InputError, match=cause):
            batch.shesd(data, period)


def test_gini_at_its_extremes():
    assert batch.gini([0, 0, 0]) == batch.gini([0.1] * 7) == 0
    assert batch.gini([0, None, 0, 0, 9]) == 0.75
    assert batch.gini([0, 0, 0, 9], corrected=True) == 1
    assert sorted_gini(np.array([-5.0, 5.0])) == 0.5
