"""`auto` on a shop's invoices and on page views, read as their owners would."""

import pandas as pd
import pytest

import stream_anomaly as sa
from tests.helpers import firing
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def lines():
    files = sorted((SHARED / "data/retail").glob("*.csv"))
    table = pd.concat(pd.read_csv(file, parse_dates=["InvoiceDate"]) for file in files)
    return table.assign(amount=table.Quantity * table.UnitPrice)


def test_invoice_lines_give_few_alerts_and_the_large_fees_are_among_them(lines):
    result = sa.detect(lines, time="InvoiceDate", value="amount", detector="auto")
    others = firing(result).query("abs(value) < 5000")
    assert others.time.dt.date.value_counts().max() <= 5 and len(others) <= 15
    fees = result.scores[result.scores.value.abs() > 13_000]
    assert len(fees) == 4 and fees.anomaly.all()


@pytest.mark.parametrize("key", [[], ["Country"]])
def test_closed_nights_and_saturdays_are_no_outage(lines, key):
    alerts = firing(sa.detect(lines, time="InvoiceDate", key=key, every="1h", agg="count", detector="auto"))
    down = alerts.time[alerts.direction == "down"]
    assert (
        len(down) <= 2 * len(key) and down.dt.hour.between(9, 16).all() and (down.dt.day_of_week != 5).all()
    )


def test_a_pages_usual_christmas_dip_is_not_critical():
    views = pd.read_csv(SHARED / "data/pageviews/r_language_log.csv", parse_dates=["ds"])
    alerts = firing(sa.detect(views, time="ds", value="y", detector="auto"))
    holidays = alerts[(alerts.direction == "down") & ~alerts.time.dt.day_of_year.between(3, 354)]
    assert 3 <= len(alerts) <= 32
    # In 2011 the views fell to a twentieth, far below the usual dip. Other years at most warn.
    assert (
        (holidays.value < 4.5).sum() == 1
        and (holidays.severity == "critical").sum() == 1
        and len(holidays) <= 5
    )
