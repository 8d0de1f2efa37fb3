"""Methods that judge a row by its nearest neighbours in Euclidean space."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from stream_anomaly.batch.band import mean_and_sd
from stream_anomaly.batch.inputs import Table
from stream_anomaly.batch.nearest import OutlierFactors, Space, distinct
from stream_anomaly.batch.parameters import Count, Positive, checked
from stream_anomaly.batch.result import Result
from stream_anomaly.points import Floats, Ints

_WORTH_THREADS = 4000  # cells of queries


@checked
def knn(x: ArrayLike, k: Count = 10, standardize: bool = False, threshold: Positive | None = None) -> Result:
    """The mean distance to the k nearest rows. The default threshold is a fence on the scores' logarithms."""
    table = Table.of(x, k + 1)
    space, which, scaled = _euclidean(table.rows, k, standardize)
    means, kth = (figures[which] for figures in space.mean_distance(space.places))
    return Result(
        table.in_place(means),
        threshold or _fence(means),
        model=table.model(lambda rows: space.mean_distance(scaled(rows))[0]),
        kth_distance=table.in_place(kth),
    )


@checked
def lof(x: ArrayLike, k: Count = 10, standardize: bool = True, threshold: Positive = 2.0) -> Result:
    """The local outlier factor: about 1 inside a cluster, and 2 where its neighbours are twice as dense."""
    table = Table.of(x, k + 1)
    space, which, scaled = _euclidean(table.rows, k, standardize)
    factors = OutlierFactors(space)
    model = table.model(lambda rows: factors.score(scaled(rows)))
    return Result(table.in_place(factors.fitted[which]), threshold, model=model)


def _fence(means: Floats) -> float:
    """Two interquartile ranges above the upper quartile, in logarithms, and at least twice that quartile."""
    apart = means[means > 0]
    if (
        len(apart) < len(means) / 4
    ):  # nearly all rows are repeats, so the quartiles would be the odd rows' own
        return 2 * float(np.median(apart)) if len(apart) >= 10 else 0.0
    q1, q3 = np.quantile(apart, [0.25, 0.75])
    return float(q3 * max((q3 / q1) ** 2, 2))


def _euclidean(rows: Floats, k: int, standardize: bool) -> tuple[Space, Ints, Callable[[Floats], Floats]]:
    """The space, each row's place in it, and the function that puts new rows on its scale."""
    mean, sd = mean_and_sd(rows) if standardize else (0.0, 1.0)

    def scaled(rows: Floats) -> Floats:
        return np.asarray((rows - mean) / np.where(sd, sd, 1.0))

    places, which, counts = distinct(scaled(rows))
    # In a tree's order, neighbours in space are neighbours in memory.
    order = KDTree(places, leafsize=64, balanced_tree=False, compact_nodes=False).indices
    places, rank = places[order], np.empty_like(order)
    rank[order] = np.arange(len(order))
    tree = KDTree(places, leafsize=16 if rows.shape[1] < 4 else 64, balanced_tree=False)

    def search(queries: Floats, width: int) -> tuple[Floats, Ints]:
        distances, found = tree.query(queries, width, workers=-1 if queries.size > _WORTH_THREADS else 1)
        return distances.reshape(-1, width), found.reshape(-1, width)

    return Space(places, counts[order], search, k), rank[which], scaled
