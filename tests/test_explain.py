"""`sa.explain` names the slice that changed, and none where there is no such slice."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa

TIMES = pd.date_range("2026-03-02", periods=12, freq="5min", tz="Europe/Berlin")
VALUES = {"country": ["DE", "US", "FR", "JP"], "provider": ["card", "wallet"], "version": [1, 2, 3]}


def payments(*changes, column="failed", seed=0):
    """Each change is a query and its factor at the last time. JP always fails more."""
    frame = pd.DataFrame(product(TIMES, *VALUES.values()), columns=["time", *VALUES])
    rates = {"tried": np.full(len(frame), 500.0), "failed": np.where(frame.country == "JP", 0.15, 0.02)}
    for query, factor in changes:
        rates[column][frame.eval(query) & (frame.time == TIMES[-1])] *= factor
    random = np.random.default_rng(seed)
    tried = random.poisson(rates["tried"])
    return frame.assign(tried=tried, failed=random.binomial(tried, rates["failed"]))


def explain(frame, **options):
    return sa.explain(
        frame, **{"at": TIMES[-1], "value": "failed", "per": "tried", "dimensions": [*VALUES]} | options
    )


@pytest.mark.parametrize(
    "labels", [{"country": "US"}, {"country": "DE", "provider": "card"}, {"version": "2"}]
)
def test_the_slice_that_changed_comes_first(labels):
    query = " and ".join(
        f"{name} == {text if text.isdigit() else repr(text)}" for name, text in labels.items()
    )
    first = explain(payments((query, 5)))[0]
    assert first["labels"] == labels
    assert first["share"] > 0.8
    assert first["value"] == pytest.approx(5 * first["expected"], rel=0.25)


def test_two_causes_are_both_named():
    causes = explain(payments(("country == 'US'", 6), ("country == 'FR' and provider == 'card'", 6)))
    assert [own["labels"] for own in causes[:2]] == [{"country": "US"}, {"country": "FR", "provider": "card"}]


def test_two_values_of_one_dimension_come_before_a_slice_that_holds_most_of_both():
    frame = payments(("country in ('US', 'FR')", 8))
    frame.loc[frame.provider == "wallet", ["tried", "failed"]] //= 8
    assert {own["labels"].get("country") for own in explain(frame)[:2]} == {"US", "FR"}


@pytest.mark.parametrize("factor", [1, 3, 0.3])
def test_no_cause_where_all_are_alike(factor):
    assert not any(explain(payments(("version > 0", factor), seed=seed)) for seed in range(5))


def test_a_total_that_falls_and_rows_that_are_missing():
    frame = payments(("provider == 'wallet'", 0), column="tried").query("tried > 0")
    first = explain(frame, value="tried", per=None)[0]
    assert (first["labels"], first["value"]) == ({"provider": "wallet"}, 0)
    events = frame.loc[frame.index.repeat(frame.tried // 20)]
    assert explain(events, value=None, per=None)[0]["labels"] == {"provider": "wallet"}


def test_later_rows_do_not_count_and_times_may_be_text():
    frame = payments(("country == 'US'", 5))
    assert explain(frame, at=TIMES[-2]) == []
    assert (
        explain(frame, at="2026-03-02 00:55")
        == explain(frame)
        == explain(frame.astype({"time": str}), time="time")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": "contry"}, "no column 'contry'"),
        ({"dimensions": []}, "1 to 12"),
        ({"value": "country"}, "must hold numbers"),
        ({"at": TIMES[0]}, "no row is earlier"),
        ({"at": "2026-03-02 00:56"}, "no row has the time"),
        ({"at": "noon"}, "can't be compared"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(sa.InputError, match=message):
        explain(payments(), **options)


def test_a_share_near_one_is_judged_by_its_complement():
    frame = payments(("country == 'US'", 5))
    first = explain(frame.assign(paid=frame.tried - frame.failed), value="paid")[0]
    assert first["labels"] == {"country": "US"}
    assert (first["value"], first["expected"]) == pytest.approx((0.9, 0.98), abs=0.02)
