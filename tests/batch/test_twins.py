"""Each fast algorithm beside a slow, obvious one, on seeded inputs that are full of ties."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from statsmodels.stats.stattools import medcouple

from stream_anomaly import batch
from stream_anomaly.batch.esd import esd

pytestmark = pytest.mark.parametrize("seed", range(8))


def values(seed, shape):
    x = np.random.default_rng(seed).standard_t(3, shape)
    return x if seed % 2 else (2 * x).round()


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("direction", ["both", "pos", "neg"])
def test_esd(seed, robust, direction):
    x = values(seed, 41 + seed)
    x[7] = 1e12
    steps, left = esd(x, 25, 0.05, direction, robust), list(range(len(x)))
    for removed, statistic in zip(steps.removed, steps.statistics, strict=True):
        rest = x[left]
        center = np.median(rest) if robust else rest.mean()
        scale = (robust and 1.4826 * np.median(np.abs(rest - center))) or rest.std(ddof=1)
        away = {"both": np.abs(rest - center), "pos": rest - center, "neg": center - rest}[direction]
        assert statistic == pytest.approx(away.max() / scale if scale else 0)
        assert away[left.index(removed)] == pytest.approx(away.max())
        left.remove(removed)


def test_medcouple(seed):
    for n in (*range(3, 40), 500, 1001):
        x = values(seed + 8 * n, n)
        assert batch.medcouple(x) == pytest.approx(medcouple(x, use_fast=False), abs=1e-12)


@pytest.mark.parametrize("half", [1, 12])
def test_rolling_hampel(seed, half):
    x = values(seed, 200)
    windows, result = np.lib.stride_tricks.sliding_window_view(x, 2 * half + 1).T, batch.hampel(x, 3, half, 1)
    median = np.median(windows, axis=0)
    np.testing.assert_array_equal(result.median[half:-half], median)
    np.testing.assert_allclose(result.mad[half:-half], np.median(np.abs(windows - median), axis=0))


def test_gini(seed):
    x = np.abs(values(seed, 50))
    assert batch.gini(x) == pytest.approx(np.abs(x[:, None] - x).mean() / (2 * x.mean()))


def slow_lof(distances, k):
    distances = distances + np.diag(np.full(len(distances), np.inf))
    radius = np.sort(distances, axis=1)[:, k - 1]
    near = distances <= radius[:, None]
    density = 1 / np.maximum(distances, radius).mean(axis=1, where=near)
    return near @ density / near.sum(axis=1) / density


def test_neighbours(seed):
    x = values(seed, (120, 3))
    distances = cdist(x, x)
    np.testing.assert_allclose(batch.lof(x, k=6, standardize=False).scores, slow_lof(distances, 6))
    result = batch.knn(x, k=6)
    np.testing.assert_allclose(result.scores, np.sort(distances)[:, 1:7].mean(axis=1))
    np.testing.assert_allclose(result.score(x + 0.5), np.sort(cdist(x + 0.5, x))[:, :6].mean(axis=1))


@pytest.mark.parametrize("shape", [(4500, 2), (700, 9), (700, 20)])
def test_neighbours_in_deep_trees_and_many_columns(seed, shape):
    x = values(seed, shape) * np.where(np.arange(shape[1]), 1, 8)
    x[::7] += 1e9  # a cluster within which single precision sees no differences
    x[5] = 1e140
    distances = np.sort(cdist(x[::3], x))
    for k in (5, 80):
        np.testing.assert_allclose(batch.knn(x, k).scores[::3], distances[:, 1 : k + 1].mean(axis=1))


def test_gower_lof(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"amount": values(seed, 150), "shop": random.integers(40, size=150).astype(str)})
    frame.loc[::9, "amount"] = np.nan
    amount, shop = frame.amount.to_numpy(), frame.shop.to_numpy(str)
    parts = [np.abs(amount[:, None] - amount) / np.ptp(frame.amount.dropna()), shop[:, None] != shop]
    distances = np.nanmean(parts, axis=0)
    np.testing.assert_allclose(batch.gower_distances(frame), distances)
    np.testing.assert_allclose(batch.gower_lof(frame, k=12).scores, slow_lof(distances, 12))


def test_tukey_depth_of_decimal_fractions(seed):
    tenths = (values(seed, (40, 2)) * (10 if seed % 2 else 1)).round()
    turns = np.random.default_rng(0).uniform(0, 2 * np.pi, 40_000)
    heights = tenths @ [np.cos(turns), np.sin(turns)]
    slow = [(heights >= own).sum(axis=0).min() for own in heights]
    assert batch.bagplot(tenths / 10 + 17.3).depths.tolist() == slow


def test_mcd_finds_the_least_determinant(seed):
    x = values(2 * seed + 1, (13, 2))
    result = batch.mcd(x)
    least = min(np.linalg.det(np.cov(x[list(rows)].T)) for rows in combinations(range(13), result.h))
    assert result.log_det == pytest.approx(np.log(least))


def test_isolation_forest(seed):
    random, x = np.random.default_rng(seed), values(seed, (16, 2))

    def lengths(rows, depth):
        free = np.flatnonzero(np.ptp(x[rows], axis=0))
        if depth == 4 or not len(free):
            return rows * (depth + mean_path(rows.sum()))
        column = x[:, random.choice(free)]
        left = column <= random.uniform(column[rows].min(), column[rows].max())
        return lengths(rows & left, depth + 1) + lengths(rows & ~left, depth + 1)

    def mean_path(n):
        return 2 * (np.log(n - 1) + np.euler_gamma - (n - 1) / n) if n > 2 else n - 1

    slow = 2 ** -(np.mean([lengths(np.ones(16, bool), 0) for _ in range(400)], axis=0) / mean_path(16))
    np.testing.assert_allclose(batch.isolation_forest(x, trees=2000, seed=seed).scores, slow, atol=0.03)
