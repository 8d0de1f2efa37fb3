"""Reads R's results in ../shared/reference."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tests.shared import SHARED, needs_shared

FOLDER = SHARED / "reference"


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def cases(name):
    """Runs a test on each case in the file."""
    found = [pytest.param(case, id=case["name"]) for case in load(name)] if SHARED.is_dir() else [None]
    return lambda test: needs_shared(pytest.mark.parametrize("case", found)(test))


def frame(case):
    if isinstance(case["input"], str):
        table = pd.read_csv(FOLDER / case["input"], engine="pyarrow")[case["columns"]]
    else:
        table = pd.DataFrame(case["input"], columns=case.get("columns"))
    for name, kind in zip(table, case.get("column_types", ()), strict=False):
        if kind in ("factor", "ordered"):
            table[name] = pd.Categorical(table[name], case.get("levels", {}).get(name), kind == "ordered")
    return table


def numbers(case):
    return frame(case).to_numpy(float).squeeze()


def close(actual, expected, rtol=1e-9, atol=1e-12):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol, atol)


def agree(result, expected, *names):
    """The outliers are R's, and so are the named figures."""
    assert result.indices.tolist() == expected["outliers"]
    for name in names:
        close(getattr(result, name), expected[name])


def as_printed(actual, printed):
    """Within half a unit of the last digit."""
    for value, text in zip(np.ravel(actual), np.ravel(printed), strict=True):
        assert abs(value - float(text)) <= 0.5001 * 10.0 ** Decimal(str(text)).as_tuple().exponent
