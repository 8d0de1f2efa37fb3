"""Tests of whether the one most extreme value of a normal sample belongs to it."""

from functools import lru_cache
from math import comb, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, roots_legendre, stdtr

from stream_anomaly.batch.band import banded, between, mean_and_sd, ratio
from stream_anomaly.batch.esd import critical_value
from stream_anomaly.batch.inputs import column, present
from stream_anomaly.batch.parameters import Probability
from stream_anomaly.batch.result import Result
from stream_anomaly.errors import InputError
from stream_anomaly.points import Floats

# Up to each sample size: how many values the gap spans, and how many the range leaves out at the far end.
_DIXON_RATIOS = {7: (1, 0), 10: (1, 1), 13: (2, 1), 30: (2, 2)}


def grubbs(x: ArrayLike, two_sided: bool = True, opposite: bool = False, alpha: Probability = 0.05) -> Result:
    """Tests the value farthest from the mean, or with `opposite` the one at the other end. Scores are |z|."""
    values = column(x, 3)
    n, sides = len(present(values)), 1 + two_sided
    mean, sd = mean_and_sd(present(values))
    index, side = _suspect(values, opposite)
    g = float(ratio(abs(values[index] - mean), sd))
    u = (n - 2) / (n - 1) * (mean_and_sd(present(np.delete(values, index)))[1] / sd) ** 2 if sd else 1.0
    p_value = min(sides * n * stdtr(n - 2, -sqrt((n - 2) * max(1 - u, 0) / u)), 1.0) if u else 0.0
    return banded(
        values,
        mean,
        sd,
        critical_value(n, alpha, sides),
        outliers=(np.arange(len(values)) == index) & (p_value < alpha),
        statistic=g,
        G=g,
        U=u,
        p_value=p_value,
        index=index,
        side=side,
    )


def dixon(x: ArrayLike, two_sided: bool = True, opposite: bool = False, alpha: Probability = 0.05) -> Result:
    """Tests the gap beside the value farthest from the mean, for 3 to 30 values.

    Scores are 0 at the median, and 1 where either end would become significant.
    """
    values = column(x, 3)
    ordered, sides = np.sort(present(values)), 1 + two_sided
    n = len(ordered)
    if n > max(_DIXON_RATIOS):
        raise InputError(f"dixon takes up to {max(_DIXON_RATIOS)} values, not {n}; use grubbs or rosner")
    gap, trim = next(spans for size, spans in _DIXON_RATIOS.items() if n <= size)
    index, side = _suspect(values, opposite)
    inward = ordered if side == "low" else ordered[::-1]
    q = float(ratio(inward[gap] - inward[0], inward[-1 - trim] - inward[0]))
    p_value = min(sides * _dixon_tail(q, n, gap, trim), 1.0)
    critical = _dixon_critical(alpha / sides, n, gap, trim)
    stretch = critical / (1 - critical)
    lower, upper = (ends[gap] + stretch * (ends[gap] - ends[-1 - trim]) for ends in (ordered, ordered[::-1]))
    return between(
        values,
        float(np.median(ordered)),
        lower,
        upper,
        outliers=(np.arange(len(values)) == index) & (p_value < alpha),
        statistic=q,
        ratio=f"r{gap}{trim}",
        critical_value=critical,
        p_value=p_value,
        index=index,
        side=side,
    )


def _suspect(values: Floats, opposite: bool) -> tuple[int, str]:
    mean = np.nanmean(values)
    if (np.nanmax(values) - mean < mean - np.nanmin(values)) != opposite:
        return int(np.nanargmin(values)), "low"
    return int(np.nanargmax(values)), "high"


def _dixon_tail(q: float, n: int, gap: int, trim: int) -> float:
    """P(Q > q): given the two ends of the range, fewer than `gap` values fall within q of the outer one."""
    nodes, weights = _quadrature()
    start, length = 7 * nodes[:, None], 6 * (nodes + 1)
    end, inner = start + length, n - trim - 2
    cut = ndtr(end - q * length)
    far, near = cut - ndtr(start), ndtr(end) - cut
    chance = sum(comb(inner, count) * near**count * far ** (inner - count) for count in range(gap))
    density = (
        n * (n - 1) * comb(n - 2, trim) * ndtr(start) ** trim * np.exp(-(start**2 + end**2) / 2) / (2 * pi)
    )
    return float(7 * 6 * weights @ (density * chance) @ weights)


@lru_cache
def _dixon_critical(tail: float, n: int, gap: int, trim: int) -> float:
    low, high = 0.0, 1.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _dixon_tail(middle, n, gap, trim) > tail else (low, middle)
    return low


@lru_cache
def _quadrature() -> tuple[Floats, Floats]:
    nodes, weights = roots_legendre(128)
    return nodes, weights
