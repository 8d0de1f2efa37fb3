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


def test_times_without_a_zone_come_back_without_one(frame):
    frame["time"] = frame.time.dt.tz_localize(None)
    result = sa.detect(frame, timezone="Asia/Tokyo", direction="up", **Z)
    assert len(result.scores.merge(frame, on="time")) == 300 and result.alerts.time[0] == frame.time[200]
    assert result.plot().data


def test_days_follow_an_offset_of_half_an_hour():
    frame = series(noise(24 * 40), "1h", pd.Timestamp("2026-03-02T00:00+05:30"))
    assert sa.detect(frame[["time"]], every="1d", **Z).scores.value.tolist() == [24] * 40


def test_a_stream_does_not_guess_its_zone(frame):
    with pytest.raises(sa.InputError, match="timezone"):
        sa.Stream(value="value").feed(frame.assign(time=frame.time.dt.tz_convert("Asia/Tokyo")))


def test_an_empty_key_leaves_long_ids_whole():
    scores = []
    stream = sa.Stream(value="value", key="id", on_scores=scores.append)
    stream.feed([{"time": at(n), "value": 1, "id": 2**53 + 1 if n else None} for n in range(9)])
    assert set(scores[0].id) == {"", str(2**53 + 1)}


def test_update_takes_columns_by_name_and_times_from_the_index():
    table = pd.DataFrame({"a": noise(200), "b": noise(200, 5, seed=1)})
    detector = sa.online.Mahalanobis()
    detector.update(table)
    assert (
        not detector.update(table[["b", "a"]][:1]).anomaly[0]
        and not detector.update({"b": 5, "a": 100}).anomaly
    )
    hourly = series(noise(200), "1h").set_index("time").value
    assert np.isfinite(sa.online.SHESD().update(hourly).score[-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: sa.online.RobustZ(window=1),
        lambda: sa.online.RobustZ(windw=5),
        lambda: sa.online.RobustZ().update("many"),
        lambda: sa.online.Auto().update([1, 2], times=[1700000000, 1700000060]),
        lambda: sa.online.River(params={"n_trees": 0}),
        lambda: sa.Stream(value="value").feed([{}, "junk"]),
    ],
)
def test_bad_calls_raise_input_error(call):
    with pytest.raises(sa.InputError):
        call()


def test_detect_takes_a_file_records_and_numbered_columns(tmp_path):
    frame = series([*noise(500), 200])
    frame.to_csv(tmp_path / "points.csv", index=False)
    expected = sa.detect(frame).alerts.id.tolist()
    assert len(expected) == 1
    assert sa.detect(tmp_path / "points.csv").alerts.id.tolist() == expected
    assert sa.detect(frame.to_dict("records")).alerts.id.tolist() == expected
    assert sa.detect(frame.rename(columns={"value": 0}), value=0).alerts.metric.tolist() == ["0"]


def test_a_misplaced_sensitivity_is_told_where_it_goes():
    with pytest.raises(sa.InputError, match="parameter of the detector"):
        sa.detect(series(noise(10)), sensitivity=2)


def test_a_stream_keeps_rows_that_wait_apart_from_a_frame_that_is_reused(frame):
    monitors = [{"name": "site", "every": "1h", **Z}, {"value": "value", "alert": {"muted_by": "site"}, **Z}]
    scores, batch = [], frame[:5].copy()
    stream = sa.Stream(monitors=monitors, on_scores=scores.append)
    for start in range(0, len(frame), 5):
        for name in ("time", "value"):
            batch.loc[:, name] = frame[name].array[start : start + 5]
        stream.feed(batch)
    stream.finish()
    assert pd.concat(scores).query("monitor == 'main'").value.tolist() == frame.value.tolist()


@pytest.mark.parametrize(("status", "late"), [(200, {}), (500, {"late": 1})])
def test_a_row_that_where_leaves_out_is_never_late(frame, status, late):
    stream = sa.Stream(every="10m", where="status >= 500", **Z)
    stream.feed(frame.assign(status=500))
    stream.feed(frame[100:101].assign(status=status))
    assert stream.skipped.counts == late
