"""`detect` and `Stream`, as a Python program uses them."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stream_anomaly as sa
from tests.helpers import at, events, firing, noise, series

Z = {"detector": "robust-z"}


@pytest.fixture
def frame():
    values = noise(300)
    values[200] = 500
    return series(values)


@pytest.mark.parametrize(
    "zone", ["UTC", "Asia/Tokyo", timezone(timedelta(hours=-3)), timezone(timedelta(minutes=330))]
)
@pytest.mark.parametrize("form", [lambda own: own, lambda own: own.set_index("time").value, pa.table])
def test_any_table_gives_results_in_its_own_zone_and_stays_unchanged(frame, form, zone):
    frame["time"] = frame.time.dt.tz_convert(zone)
    table, before = form(frame[::-1]), frame.copy()
    result = sa.detect(table, **Z)
    assert [time.isoformat() for time in firing(result).time] == [frame.time[200].isoformat()]
    assert result.scores.time[0].isoformat() == frame.time[0].isoformat() and frame.equals(before)


def test_polars(frame):
    table = pl.from_pandas(frame.assign(host="a")).with_columns(
        pl.col("time").dt.convert_time_zone("Asia/Tokyo")
    )
    assert [time.isoformat() for time in firing(sa.detect(table, key="host", **Z)).time] == [
        "2026-03-02T12:20:00+09:00"
    ]


def test_without_alerts_the_frame_still_has_its_columns(frame):
    alerts = sa.detect(frame[:100], **Z).alerts
    assert alerts.empty and {"time", "status", "score", "message"} <= set(alerts)


def test_an_unknown_option_gets_the_nearest_one(frame):
    with pytest.raises(sa.InputError, match="did you mean 'value'"):
        sa.detect(frame, values="value")


def test_single_numbers_and_arrays_share_one_history():
    values = [*noise(100).tolist(), np.nan, 7, 100.0]
    detector, wanted = sa.online.RobustZ(window=40), sa.online.RobustZ(window=40).update(values)
    detector.update(values[:50])
    singly = [detector.update(value) for value in values[50:]]
    for name in ("score", "anomaly", "expected", "lower", "upper"):
        np.testing.assert_array_equal(
            [getattr(verdict, name) for verdict in singly], getattr(wanted, name)[50:]
        )


def test_a_stream_fed_in_batches_and_restored_alerts_like_detect(tmp_path):
    counts = np.random.default_rng(0).poisson(200, 100)
    counts[60:70] = 0
    frame, options = events(counts, page="home"), {"key": "page", "every": "1m", **Z}
    alerts, scores = [], []
    stream = sa.Stream(**options, on_scores=scores.append)
    for start in range(0, len(frame), 1500):
        batch = frame[start : start + 1500]
        alerts += stream.feed(batch.to_dict("records") if start % 3000 else batch)
        stream.save(tmp_path / "state")
        stream = sa.Stream(**options, on_scores=scores.append)
        stream.restore(tmp_path / "state")
    alerts += stream.finish()
    assert (
        len(alerts) == 2 and [alert.id for alert in alerts] == sa.detect(frame, **options).alerts.id.tolist()
    )
    assert pd.concat(scores).value.tolist() == counts.tolist()


def test_a_silent_stream_is_advanced_by_its_owner(frame):
    stream = sa.Stream(value="value", **Z)
    assert stream.feed(frame[:100]) == stream.feed([]) == []
    assert (
        [alert.kind for alert in stream.advance(at(200))]
        == ["no_data"]
        == [alert.kind for alert in stream.firing()]
    )


def test_a_damaged_save_is_an_error(tmp_path):
    (tmp_path / "state").write_text("nothing")
    with pytest.raises(sa.InputError, match="no state"):
        sa.Stream(value="value").restore(tmp_path / "state")
