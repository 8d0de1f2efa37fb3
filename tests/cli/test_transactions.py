"""The examples of docs/transactions.md find what they say."""

import shlex

import numpy as np
import pandas as pd
import pytest

from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/transactions.md"


@pytest.fixture(autouse=True)
def orders(tmp_path, monkeypatch):
    """Two weeks of lines. One is for 5,000 items at fifty times the price, and then sales stop for hours."""
    random, times = np.random.default_rng(0), pd.date_range("2026-03-02", "2026-03-16", freq="3min")
    product = random.integers(1, 9, len(times))
    lines = pd.DataFrame({"InvoiceNo": 500_000 + np.arange(len(times)), "StockCode": product})
    lines = lines.assign(Quantity=random.geometric(0.3, len(times)), InvoiceDate=times, Country="Norway")
    lines["UnitPrice"] = (product * random.uniform(0.9, 1.1, len(times))).round(2)
    lines.loc[5000, ["Quantity", "UnitPrice"]] = 5000, 50 * product[5000]
    (tmp_path / "orders").mkdir()
    for day, own in lines.drop(range(6000, 6100)).groupby(lines.InvoiceDate.dt.date):
        own.to_csv(tmp_path / f"orders/{day}.csv", index=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("line", "".join(blocks(PAGE, "sh")).splitlines())
def test_commands(cli, line):
    ran = cli(*shlex.split(line)[1:])
    found = "2026-03-14 12:00" if "count" in line else "2026-03-12 10:00" if "gini" in line else "505000"
    assert ran.status == 0 and found in ran.out


def test_python(capsys):
    exec(*blocks(PAGE, "python"), {})
    assert "505000" in capsys.readouterr().out.splitlines()[1]
