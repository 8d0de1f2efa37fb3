"""Keys to numbers, and points to their series, beside the obvious ways."""

import numpy as np
import pyarrow as pa
import pytest

from stream_anomaly.engine.arrivals import Arrivals
from stream_anomaly.engine.keys import REFUSED, KeyIndex
from stream_anomaly.parsing.cells import as_key


@pytest.mark.parametrize("rows", [0, 1, 100, 3000])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("letters", ["ab", "aé "])
def test_a_key_has_one_code_in_a_batch_of_any_size(rows, kind, letters):
    random = np.random.default_rng(rows)
    cells = ["".join(random.choice(list(letters), random.integers(6))) for _ in range(rows + 3)]
    keys, tidy = as_key(pa.array(cells, kind)[3:]), [cell.strip() for cell in cells[3:]]
    keys.validate(full=True)
    assert keys.type == pa.dictionary(pa.int32(), pa.string())
    assert keys.to_pylist() == tidy
    assert sorted(keys.dictionary.to_pylist()) == sorted(set(tidy))


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("rows", [10, 200])
def test_keys_are_numbered_in_order_of_arrival_up_to_the_limit(columns, rows):
    random, index, numbers = np.random.default_rng(0), KeyIndex(), {}
    for _ in range(10):
        some = random.integers(0, 300, rows)  # so the dictionaries have another order, and unused words
        batch = [as_key(pa.array(random.integers(0, 90, 300))).take(some) for _ in range(columns)]
        keys = list(zip(*(own.to_pylist() for own in batch), strict=True))
        expected = [numbers.setdefault(key, len(numbers)) for key in keys]
        assert index.numbers(batch, rows, 40).tolist() == [own if own < 40 else REFUSED for own in expected]


@pytest.mark.parametrize("points", [0, 2, 100, 5000])
@pytest.mark.parametrize("series", [1, 20, 256, 10**6])
def test_points_are_grouped_in_order_of_arrival(points, series):
    numbers, rows = np.random.default_rng(0).integers(0, series + 1, points), np.arange(points)
    grouped = Arrivals(numbers, rows, rows, np.zeros((points, 1))).grouped()
    assert grouped.row.tolist() == numbers.argsort(kind="stable").tolist()
