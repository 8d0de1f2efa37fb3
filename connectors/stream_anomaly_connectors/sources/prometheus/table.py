"""Joins the queries' answers to one table, with a row for each step and set of labels."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_anomaly.alert import LABELS, labels_as_key
from stream_anomaly.arrays import texts, to_arrow
from stream_anomaly.errors import suggest
from stream_anomaly_connectors.sources.prometheus.api import Answer


def joined(
    answers: Mapping[str, Answer], times: range, time: str
) -> tuple[pa.RecordBatch, NDArray[np.int64]]:
    """Returns the rows in time order, and each one's step. A query without a row's series is null."""
    keys = [list(map(labels_as_key, own.labels)) for own in answers.values()]
    labels = dict(zip(chain(*keys), chain(*(own.labels for own in answers.values())), strict=True))
    numbers = {key: number for number, key in enumerate(sorted(labels))}
    cells = [
        answer.steps * len(numbers) + np.array([numbers[key] for key in own], np.int64)[answer.series]
        for own, answer in zip(keys, answers.values(), strict=True)
    ]
    filled, rows = _ranked(cells, len(times) * len(numbers))
    steps, series = np.divmod(filled, max(len(numbers), 1))
    columns = {time: to_arrow(times.start + steps * times.step).view(pa.timestamp("s", "UTC"))}
    for (name, answer), own in zip(answers.items(), rows, strict=True):
        values, is_given = np.zeros(len(filled)), np.zeros(len(filled), np.bool_)
        values[own], is_given[own] = answer.values, True
        columns[name] = to_arrow(values, is_given)
    indices = to_arrow(series.astype(np.int32))
    columns[LABELS] = pa.DictionaryArray.from_arrays(indices, texts(list(numbers)), safe=False)
    for name in sorted(set().union(*labels.values()) - columns.keys()):
        given = texts([labels[key].get(name, "") for key in numbers])
        columns[name] = pa.DictionaryArray.from_arrays(indices, given, safe=False)
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns)), steps


def _ranked(cells: list[NDArray[np.int64]], size: int) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
    """The cells that are filled, in order, and the places of the given ones among them."""
    every = np.concatenate(cells)
    if size > 8 * len(every):  # as where series come and go
        filled = np.unique(every)
        return filled, [np.searchsorted(filled, own) for own in cells]
    is_filled = np.zeros(size, np.bool_)
    is_filled[every] = True
    places = np.cumsum(is_filled) - 1
    return np.flatnonzero(is_filled), [places[own] for own in cells]


def misfit(query: str, series: Sequence[Mapping[str, str]], key: Sequence[str]) -> str | None:
    """Why a monitor with this key would not see the series as they are."""
    names = sorted(set().union(*series))
    if unknown := [name for name in key if series and name not in names]:
        hint = suggest(unknown[0], names) if names else "it has none"
        return f"the query {query} has no label {unknown[0]!r}; {hint}"
    seen: dict[tuple[str | None, ...], Mapping[str, str]] = {}
    for labels in series:
        if (other := seen.setdefault(tuple(map(labels.get, key)), labels)) != labels:
            differing = ", ".join(name for name in names if other.get(name) != labels.get(name))
            return (
                f"series of the query {query} that differ in {differing} would be judged as one; "
                "leave out the monitor's `key`, add to it, or aggregate in the query"
            )
    return None
