"""What holds for every method in the table."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from stream_anomaly import batch
from stream_anomaly.errors import InputError

ODD = 17
every_method = pytest.mark.parametrize("name", batch.METHODS)


def sample(name, seed=0):
    shape = (30, 2) if batch.METHODS[name].multivariate else 30
    x = np.random.default_rng(seed).normal(50, 2, shape)
    x[ODD] += 40
    return x


def run(name, x, **parameters):
    return getattr(batch, name)(x, **({"period": 3} if name == "shesd" else {}), **parameters)


@every_method
def test_the_odd_row_has_the_top_score_and_is_flagged(name):
    x = sample(name)
    result = run(name, x)
    assert result.scores.argmax() == ODD
    assert ODD in result.indices
    assert len(result.indices) <= 5
    assert (result.scores[result.indices] > result.threshold).all()
    assert np.array_equal(x, sample(name))
    if not batch.METHODS[name].multivariate:
        assert np.flatnonzero((x < result.lower) | (x > result.upper)).tolist() == result.indices.tolist()
        assert np.all((result.lower < result.center) & (result.center < result.upper))


@every_method
def test_few_clean_rows_are_flagged(name):
    shape = (600, 2) if batch.METHODS[name].multivariate else 30 if name == "dixon" else 600
    assert run(name, np.random.default_rng(1).normal(size=shape)).outliers.mean() <= 0.05


@every_method
def test_lists_arrays_and_frames_are_alike(name):
    x = sample(name).round().astype(int)
    frame = pd.DataFrame(x, index=range(100, 70, -1))
    for same in (x.tolist(), frame, frame.astype("Int64"), frame.squeeze(), np.asfortranarray(x, np.float32)):
        np.testing.assert_allclose(run(name, same).scores, run(name, x).scores, atol=1e-12)


@every_method
def test_missing_values_keep_their_positions(name):
    x = sample(name)
    gaps = [0, 0, 0] if name == "shesd" else [0, 5, 5]  # a gap inside would move the season
    plain, holed = run(name, x), run(name, np.insert(x, gaps, np.nan, axis=0))
    missing = np.add(gaps, range(3))
    assert np.isnan(holed.scores[missing]).all()
    np.testing.assert_allclose(np.delete(holed.scores, missing), plain.scores)
    assert ODD + 3 in holed.indices


@pytest.mark.parametrize("name", sorted(batch.METHODS.keys() - {"shesd"}))
def test_new_rows_score_the_same_alone_or_together(name):
    result, new = run(name, sample(name)), sample(name, seed=1)
    new[3] = np.nan
    new[ODD] -= 80
    together = result.score(new)
    np.testing.assert_array_equal(np.concatenate([result.score(row) for row in new]), together)
    assert np.isnan(together[3])
    assert together[ODD] > np.nanmedian(together)
    assert len(result.score(new[:0])) == 0


@pytest.mark.parametrize("name", sorted(batch.METHODS.keys() - {"bagplot"}))
def test_constant_data_have_no_outliers(name):
    result = run(name, np.full_like(sample(name), 0.1))
    assert np.isfinite(result.scores).all()
    assert not len(result.indices)


@pytest.mark.parametrize("name", sorted(batch.METHODS.keys() - {"bagplot"}))
def test_one_odd_row_among_equal_ones_is_flagged(name):
    x = np.full_like(sample(name), 5)
    x[ODD] = 9
    assert run(name, x).indices.tolist() == [ODD]


@every_method
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e7)])
def test_units_make_no_difference(name, factor, shift):
    x = sample(name)
    assert run(name, x * factor + shift).indices.tolist() == run(name, x).indices.tolist()


@every_method
def test_bad_input_is_explained(name):
    x = sample(name)
    for few in (x[:2], x[:0], x * np.nan):
        with pytest.raises(InputError, match="too few rows"):
            run(name, few)
    with pytest.raises(InputError, match="unknown key 'colour'"):
        run(name, x, colour=1)
    if not batch.METHODS[name].categories:
        with pytest.raises(InputError, match="column 'city' is not all numbers"):
            run(name, pd.DataFrame(x).assign(city="Oslo"))
        with pytest.raises(InputError, match="column 'day' holds datetime"):
            run(name, pd.DataFrame(x).assign(day=pd.Timestamp("2026-01-01")))
    if not batch.METHODS[name].multivariate:
        with pytest.raises(InputError, match="takes one column, not 2"):
            run(name, np.column_stack([x, x]))
    x[4] = np.inf
    with pytest.raises(InputError, match="position 4 is infinite"):
        run(name, x)


@pytest.mark.parametrize("name", ["zscore", "grubbs", "mahalanobis", "mcd", "lof"])
def test_values_too_small_to_square_are_refused(name):
    likelihoods = np.random.default_rng(0).uniform(size=100) * 1e-200
    with pytest.raises(InputError, match="take their logarithms"):
        run(name, likelihoods)


def test_parameters_are_checked_without_data():
    assert batch.find_method("Robust-Z").check({"threshold": "2.5"})["threshold"] == 2.5
    with pytest.raises(InputError, match="k: Input should be greater than or equal to 1"):
        batch.find_method("lof").check({"k": 0})
    with pytest.raises(InputError, match="period: Field required"):
        batch.find_method("shesd").check({})
    with pytest.raises(InputError, match="did you mean 'grubbs'"):
        batch.find_method("grubs")


def test_numpy_numbers_serve_as_parameters():
    x = sample("lof")
    assert batch.lof(x, np.int64(5), np.True_, np.float32(3)).threshold == 3


def test_new_rows_are_matched_by_column_name():
    frame = pd.DataFrame(sample("mcd") * [1, 100], columns=["a", "b"])
    result = batch.mcd(frame)
    np.testing.assert_allclose(result.score(frame[["b", "a"]].assign(note="x")), result.scores)
    np.testing.assert_allclose(result.score(frame.iloc[3][::-1]), result.scores[3])
    with pytest.raises(InputError, match="lack the column 'b'"):
        result.score(frame[["a"]])
    with pytest.raises(InputError, match="fitted on 2 columns"):
        result.score([1, 2, 3])


def test_a_result_explains_what_it_lacks():
    result = run("shesd", sample("shesd"))
    with pytest.raises(InputError, match="fits no model"):
        result.score([1.0])
    with pytest.raises(AttributeError, match="did you mean 'center'"):
        _ = result.centre


def test_one_method_loads_without_the_rest():
    code = "import sys; from stream_anomaly.batch import shesd; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "statsmodels", "scipy.spatial", "stream_anomaly.batch.forest"} & set(loaded.split())
