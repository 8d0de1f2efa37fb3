"""Which slices of a table explain one moment: `sa.explain`."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_anomaly.alert import MOST_CAUSES, Cause
from stream_anomaly.engine.slices.evidence import deviance, share_of
from stream_anomaly.errors import InputError, suggest
from stream_anomaly.parsing.cells import as_key
from stream_anomaly.parsing.tables import as_table
from stream_anomaly.points import Flags, Floats, Ints

_DEEPEST = 3  # dimensions in one cause
_MOST_DIMENSIONS = 12
_PER_LABEL = 0.98  # of two slices that explain as much, the one with fewer labels wins
_PURITY = 0.55  # the exponent of the part of a slice that has changed
_TWO_VALUES = 0.9  # one slice wins over two values of a dimension that explain as much
_SECOND = 0.2  # of the first cause's score, for a separate one to come before the first's alternatives
_SURE = 6  # deviance, beyond what the best of so many slices reaches by chance
_LEAST_FACTOR = 1.15  # between a cause's change and that of the rest
_NEAR_ONE = 0.75  # a larger share, such as of successes, is judged by its complement


class _Cells(NamedTuple):
    """The combinations of all dimensions' values, at the moment to explain."""

    observed: Floats
    expected: Floats
    weight: Floats | None  # the denominator
    dispersion: float  # variance over mean, in the earlier rows
    variance: Floats  # by each cell's own dispersion


def explain(
    table: Any,
    *,
    at: Any,
    dimensions: str | Sequence[str],
    time: str | None = None,
    value: str | None = None,
    per: str | None = None,
) -> list[Cause]:
    """Up to three slices, best first, in which the rows at the time `at` differ from the earlier rows.

    What is compared is the sum of `value`, or else the number of rows, divided by the sum of `per` if that
    is given. The list is empty if nothing has changed, or if all slices have changed alike.
    """
    table = as_table(table)
    names = list(dict.fromkeys([dimensions] if isinstance(dimensions, str) else dimensions))
    if not 0 < len(names) <= _MOST_DIMENSIONS:
        raise InputError(f"`dimensions` takes 1 to {_MOST_DIMENSIONS} columns, not {len(names)}")
    used, moment = _moments(table, time, at)
    keys = [as_key(_column(table, name)).filter(pa.array(used)) for name in names]
    codes = [key.indices.to_numpy().astype(np.int64) for key in keys]
    cell, first = _groups(codes)
    amounts = _numbers(table, value)[used] if value else np.ones(len(cell))
    weights = _numbers(table, per)[used] if per else None
    cells = judged = _cells(cell, moment, amounts, weights)
    if weights is not None and (amounts <= weights).all() and amounts.sum() > _NEAR_ONE * weights.sum():
        judged = _cells(cell, moment, weights - amounts, weights)
    slices = _Slices([own[first] for own in codes])
    causes: list[Cause] = []
    for number in _ranked(slices, judged):
        inside, dimension_numbers = slices.cells_of(number)
        row = int(first[inside.argmax()])
        observed, expected = cells.observed[inside].sum(), cells.expected[inside].sum()
        weight = 1.0 if cells.weight is None else cells.weight[inside].sum()
        causes.append(
            Cause(
                labels={names[own]: keys[own][row].as_py() for own in dimension_numbers},
                share=share_of(observed - expected, cells.observed.sum() - cells.expected.sum()),
                value=float(observed / weight),
                expected=float(expected / weight),
            )
        )
    return causes


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise InputError(f"the table has no column {name!r}; {suggest(name, table.column_names)}")
    return table.column(table.column_names.index(name))


def _numbers(table: pa.Table, name: str) -> Floats:
    """An empty cell adds nothing."""
    try:
        numbers = _column(table, name).cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise InputError(f"the column {name!r} must hold numbers: {error}") from None
    return np.asarray(np.nan_to_num(numbers, posinf=0, neginf=0))


def _moments(table: pa.Table, time: str | None, at: Any) -> tuple[Flags, Ints]:
    """Which rows are not later than `at`, and the rank of each one's time."""
    found = [time] if time else [own.name for own in table.schema if pa.types.is_temporal(own.type)]
    if len(found) != 1:
        raise InputError("name the column of times with `time`")
    times = _column(table, found[0]).to_pandas()
    try:
        if times.dtype.kind in "iuf":
            at = float(at)
        else:
            times = times if times.dtype.kind == "M" else pd.to_datetime(times, format="ISO8601", utc=True)
            at = pd.Timestamp(at)
            at = at if at.tz else at.tz_localize(times.dt.tz)
        used = (times <= at).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(f"`at` can't be compared with the times in {found[0]!r}: {error}") from None
    moment, distinct = pd.factorize(times[used], sort=True)
    if not len(distinct) or distinct[-1] != at:
        raise InputError(f"no row has the time {at}; round the times of raw events down to buckets first")
    if len(distinct) < 2:
        raise InputError(f"no row is earlier than {at}, so there is nothing to compare it with")
    return used, moment


def _groups(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """A number for each row's combination of codes, and a row that has each."""
    group = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        group = pd.factorize(group * (codes.max() + 1) + codes)[0]
    rows = np.empty(group.max() + 1, np.int64)
    rows[group] = np.arange(len(group))
    return group, rows


def _cells(cell: Ints, moment: Ints, amounts: Floats, weights: Floats | None) -> _Cells:
    """The change may have begun earlier, so the baseline is the half of the times least like the last."""
    count, last = int(cell.max()) + 1, int(moment.max())
    totals = np.bincount(moment, amounts).astype(np.float64)
    if weights is not None:
        totals = totals / np.maximum(np.bincount(moment, weights), 1e-300)
    side = (totals - np.median(totals[:last])) * (1 if totals[last] >= np.median(totals[:last]) else -1)
    calm = np.append(side[:last] <= 1e-12 * np.abs(totals).max(), False)
    now, before = moment == last, calm[moment]

    def sums(rows: Flags, numbers: Floats) -> Floats:
        return np.bincount(cell[rows], numbers[rows], count).clip(0).astype(np.float64)

    # Each cell gets one event more, at the rate of the whole, so that none is expected to have none.
    usual, weight = sums(before, amounts), None
    point, row = _groups([cell[~now], moment[~now]])
    own, in_baseline = cell[~now][row], before[~now][row]
    if weights is None:
        rate = (usual + 1 / count) / calm.sum()
        expected, fitted = rate, rate[own]
    else:
        exposure, weight = sums(before, weights), sums(now, weights)
        rate = (usual + 1) / (exposure + max(exposure.sum(), 1e-9) / (usual.sum() or 1))
        expected, fitted = rate * weight, rate[own] * np.bincount(point, weights[~now])
    squares = (np.bincount(point, amounts[~now]) - fitted) ** 2
    dispersion = squares[in_baseline].sum() / max(fitted[in_baseline].sum(), 1e-300)
    least = 1.0 if (amounts == amounts.round()).all() else 1e-4 * expected.mean()
    # The baseline is an estimate too.
    doubt = 1 + 1 / calm.sum()
    misfit, base = (np.bincount(own[in_baseline], figure[in_baseline], count) for figure in (squares, fitted))
    variance = expected * np.maximum(misfit / base.clip(1e-300), least)
    return _Cells(sums(now, amounts), expected, weight, max(dispersion, least) * doubt, variance * doubt)


class _Slices:
    """Every combination of the values of up to three dimensions, numbered."""

    def __init__(self, codes: Sequence[Ints]) -> None:
        self._families = [
            (family, _groups([codes[own] for own in family])[0])
            for depth in range(1, _DEEPEST + 1)
            for family in combinations(range(len(codes)), depth)
        ]
        sizes = [int(group.max()) + 1 for _, group in self._families]
        self._starts = np.cumsum([0, *sizes])
        self.depth = np.repeat([len(family) for family, _ in self._families], sizes)
        self.rivals = np.bincount(self.depth)[self.depth]  # how many slices have as many labels
        self.values = [np.arange(*self._starts[own : own + 2]) for own in range(len(codes))]

    def sums(self, by_cell: Floats) -> Floats:
        return np.concatenate([np.bincount(group, by_cell) for _, group in self._families], dtype=np.float64)

    def cells_of(self, number: int) -> tuple[Flags, tuple[int, ...]]:
        """And its dimensions."""
        place = int(np.searchsorted(self._starts, number, "right")) - 1
        family, group = self._families[place]
        return group == number - self._starts[place], family


class _Unions:
    """For each dimension, the two values that have changed most, as one slice."""

    def __init__(self, slices: _Slices, change: Floats) -> None:
        excess = slices.sums(change)
        largest = [own[np.argsort(-excess[own], kind="stable")[:2]].tolist() for own in slices.values]
        self.members = [own for own in largest if excess[own[-1]] > _SECOND * excess[own[0]]]
        cells = [slices.cells_of(own[0])[0] | slices.cells_of(own[-1])[0] for own in self.members]
        self._cells = np.reshape(cells, (len(cells), len(change)))
        self.depth, self.rivals = 1, sum(len(own) ** 2 for own in slices.values)

    def sums(self, by_cell: Floats) -> Floats:
        return np.asarray(self._cells @ by_cell)


def _ranked(slices: _Slices, cells: _Cells) -> list[int]:
    """The best slice, or the larger of a better two; those that explain what is left; the alternatives."""
    everything = np.ones(len(cells.observed), np.bool_)
    by_sign = {sign: _scores(slices, cells, everything, sign) for sign in (1, -1)}
    sign = max(by_sign, key=lambda sign: by_sign[sign].max())
    scores, unions = by_sign[sign], _Unions(slices, sign * (cells.observed - cells.expected))
    together = _TWO_VALUES * _scores(unions, cells, everything, sign)
    chosen = unions.members[together.argmax()][:1] if together.max(initial=0) > scores.max() else []
    while len(chosen) < MOST_CAUSES:
        unexplained = ~np.any([~everything, *(slices.cells_of(own)[0] for own in chosen)], axis=0)
        left = _scores(slices, cells, unexplained, sign) if chosen else scores
        if left.max() <= _SECOND * scores.max():
            break
        chosen.append(int(left.argmax()))
    return [*chosen, *_alternatives(scores, chosen)][:MOST_CAUSES]


def _alternatives(scores: Floats, chosen: list[int]) -> Iterator[int]:
    best = np.argsort(-scores, kind="stable")[: 2 * MOST_CAUSES].tolist()
    return (own for own in best if own not in chosen and scores[own] > scores.max() / 2)


def _scores(slices: _Slices | _Unions, cells: _Cells, among: Flags, sign: int) -> Floats:
    """A slice's excess, less for the part of it that is normal; 0 unless it stands out from the rest."""
    observed, expected = cells.observed * among, cells.expected * among
    own, usual, whole, whole_usual = (
        slices.sums(observed),
        slices.sums(expected),
        observed.sum(),
        expected.sum(),
    )
    with np.errstate(all="ignore"):
        changed = np.nan_to_num(sign * (observed - expected) / np.maximum(observed, expected)).clip(0)
        purity = slices.sums(changed * expected) / usual
        rest, rest_usual = (whole - own).clip(0), (whole_usual - usual).clip(1e-12 * whole_usual)
        alone = deviance(own, usual)
        contrast = alone + deviance(rest, rest_usual) - deviance(whole, whole_usual)
        # A large slice's contrast is as sure as the rest is steady, however much the slice itself varies.
        of_rest = ((cells.variance * among).sum() - slices.sums(cells.variance * among)) / rest_usual
        dispersion = cells.dispersion - usual / whole_usual * (cells.dispersion - of_rest).clip(0)
        sureness = np.minimum(alone / cells.dispersion, contrast / dispersion)
        stands_out = (sureness > _SURE + 2 * np.log(_DEEPEST * slices.rivals)) & (rest_usual > 1e-9 * usual)
        stands_out &= (own / usual / (rest / rest_usual)) ** sign > _LEAST_FACTOR
        scores = sign * (own - usual) * purity**_PURITY * _PER_LABEL**slices.depth
    return np.asarray(np.where(stands_out & (scores > 0), scores, 0.0))
