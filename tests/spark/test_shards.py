"""What tasks and shards do, with plain Python in Spark's place."""

import io
import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stream_anomaly.config import Config
from stream_anomaly.errors import InputError
from stream_anomaly.parsing.skipped import Skipped
from stream_anomaly.runners.spark import shuffle, splits
from stream_anomaly.runners.spark.job import Job
from stream_anomaly.runners.spark.micro_batch import run_batch
from stream_anomaly.runners.spark.shard import replay_shard
from tests.helpers import at, events, merged, noise, series
from tests.spark.cases import (
    COUNTS,
    HOSTS,
    POINTS,
    QUICK,
    by_id,
    config_of,
    cut,
    in_one_process,
    points,
    views,
)

SITE = {"name": "site", "every": "1m", "agg": "count", "detector": QUICK}


def posted(job, parts, partitioned=True):
    """Each shard's blocks, the last task's first, as a shuffle keeps no order."""
    shards = [[] for _ in range(job.shards)]
    for task, part in enumerate(parts):
        for split in splits.of_table(
            job.config, None, task, pa.Table.from_pandas(part, preserve_index=False).to_batches()
        ):
            split = split._replace(partition=task * partitioned, offsets=len(part))
            for own, block in zip(shards, shuffle.post(job, split), strict=True):
                own.insert(0, shuffle.decode(msgspec.msgpack.encode(block)))
    return shards


def backfill(parts, content):
    job, alerts, skipped = Job.of(Config.parse(content)), [], Skipped()
    for own in posted(job, parts):
        found = list(replay_shard(job, sorted(own, key=lambda block: block.first)))
        alerts += [alert for some, _ in found for alert in some]
        skipped.merge(found[-1][1].skipped)
    return alerts, skipped.counts


class Query:
    def __init__(self, content, now=None, **changes):
        self.blobs, self.alerts, self.skipped, self.now = {}, [], Skipped(), now or at(100_000)
        self.configure(content, **changes)

    def configure(self, content, **changes):
        self.job = replace(Job.of(Config.parse(content)), **changes)

    def batch(self, *parts, seconds=5, partitioned=True):
        self.now += pd.Timedelta(seconds=seconds)
        self.reports = []
        for shard, own in enumerate(posted(self.job, parts, partitioned)):
            self.blobs[shard], alerts, report = run_batch(
                self.job, shard, self.blobs.get(shard), own, self.now.value
            )
            self.alerts += alerts
            self.reports.append(report)
            self.skipped.merge(report.skipped)
        assert len({report.watermark for report in self.reports}) == 1

    def run(self, frame, batches=5):
        for part in cut(frame, batches):
            self.batch(*cut(part, 2), partitioned=False)
        return self


def bursts():
    frame = views()
    minute = (frame.time - at(0)) // pd.Timedelta("1min")
    return frame.assign(value=frame.value.mask((minute >= 40) & (minute % 15 == 0), 900))


def awkward():
    """Ties, strays at both ends, a gap of two months, and a series that is the only one at the very start."""
    frame = views()
    frame["time"] = frame.time.dt.floor("5s")
    frame = frame[(frame.host == HOSTS[3]) | (frame.time >= at(1))]
    frame["row"] = np.arange(len(frame))
    frame.loc[frame.index[5000:-3000:3000], "value"] = 500
    later = frame.assign(time=frame.time + pd.Timedelta(days=60))
    strays = [frame[:3].assign(time=pd.Timestamp(year, tz="UTC")) for year in ("1990", "2090")]
    return pd.concat([frame[:50], *strays, frame[50:], later], ignore_index=True)


EACH = POINTS | {"keep": "row", "alert": {"each": True}}
MUTED = COUNTS | {"name": "muted", "alert": {"muted_by": "site"}}
BY_TWO = COUNTS | {"name": "by two", "key": ["half", "host"], "alert": {"muted_by": "halves"}}
HALVES = COUNTS | {"name": "halves", "key": "half", "where": "host <> 'web-7'"}
LATE_BURST = "hour(time) = 2 and minute(time) = 30"
SUMS = SITE | {"name": "sums", "agg": "sum", "value": "value", "where": "host <> 'web-7'"}
DERIVE = {"half": "host < 'web-4'"}
CASES = {
    "points": (points, config_of(POINTS)),
    "buckets": (views, config_of(COUNTS)),
    "dimensions": (views, config_of(SITE | {"key": "half", "dimensions": "host"}, derive=DERIVE)),
    "more shards than keys": (views, config_of(COUNTS, shards=10)),
    "auto": (views, config_of({**COUNTS, "detector": "auto"})),
    "different keys and inhibitors": (views, config_of(COUNTS, SITE, MUTED, BY_TWO, HALVES, derive=DERIVE)),
    "a first burst": (views, config_of(HALVES, SITE | {"where": LATE_BURST}, derive=DERIVE)),
    "bursts under the top-level where": (bursts, config_of(COUNTS, SITE, SUMS, where="value > 500")),
    "a span of time": (views, config_of(COUNTS, SITE, where="hour(time) > 0")),
    "points muted by buckets": (awkward, config_of(COUNTS, EACH | {"alert": {"muted_by": "counts"}})),
    "awkward": (awkward, config_of(EACH, COUNTS, where="value > 97")),
}


@pytest.mark.parametrize("case", CASES)
def test_a_backfill_has_the_alerts_of_one_process(case):
    make, content = CASES[case]
    expected = in_one_process(frame := make(), content)
    assert len(expected) > 8
    assert by_id(backfill(cut(frame, 7), content)[0]) == by_id(expected)


@pytest.mark.parametrize("case", CASES)
def test_a_stream_has_the_alerts_of_one_process(case):
    make, content = CASES[case]
    query = Query(content).run(frame := make())
    assert by_id(query.alerts) == by_id(in_one_process(frame, content))
    assert "beyond the skew" not in query.skipped.counts


def test_a_backfill_takes_rows_in_any_order_and_counts_each_stray_once():
    frame, content = awkward(), config_of(COUNTS)
    alerts, skipped = backfill(cut(frame.sample(frac=1, random_state=0), 5), content)
    assert by_id(alerts) == by_id(in_one_process(frame, content))
    assert skipped == {"time far from all others": 6}


def test_a_shard_whose_first_row_comes_later_still_takes_its_first_bucket_as_whole():
    early = events([30] * 40, host="web-0")
    frame = merged(early, events([30] * 30 + [200] + [30] * 8, start=at(1), host="web-2"))
    content = config_of(COUNTS, shards=20)
    (expected, _) = in_one_process(frame, content)  # at the first point that can be judged
    assert by_id(backfill([frame], content)[0])[expected.id] == expected


def test_series_are_spread_evenly_and_by_a_hash_that_stays():
    frame = pd.DataFrame({"time": at(0), "host": [f"web-{number}" for number in range(4000)], "value": 1.0})
    query = Query(config_of(POINTS, skew="0s"))
    query.batch(merged(*(frame.assign(time=at(minute)) for minute in range(7))))
    assert [report.summaries[0].series for report in query.reports] == [1007, 981, 1040, 972]


def test_a_shard_without_rows_reports_the_outage():
    query = Query(config_of(COUNTS, shards=20)).run(views()[lambda frame: frame.host < "web-2"], 8)
    (outage,) = [alert for alert in query.alerts if alert.value == 0]
    assert (outage.labels, outage.time) == ({"host": "web-0"}, "2026-03-02T02:00:00Z")
    assert max(report.summaries[0].series for report in query.reports) == 1


@pytest.mark.parametrize("silence_counts", [True, False])
def test_when_no_rows_come_at_all_time_runs_on_with_the_clock(silence_counts):
    query = Query(config_of(COUNTS), silence_counts=silence_counts).run(
        views()[lambda own: own.time < at(50)]
    )
    for _ in range(10):
        query.batch(seconds=40)
    assert sorted(alert.labels["host"] for alert in query.alerts) == HOSTS * silence_counts


@pytest.mark.parametrize("site_was_up", [True, False])
def test_after_a_pause_of_the_query_what_the_source_holds_decides(site_was_up):
    frame = views()
    query = Query(config_of(COUNTS), now=at(50), silence_counts=True)
    query.batch(frame[frame.time < at(50)], seconds=0)
    query.batch(*[frame[frame.time.between(at(50), at(58))]] * site_was_up, seconds=480)
    for _ in range(7):
        query.batch()
    assert len(query.alerts) == (0 if site_was_up else len(HOSTS))


@pytest.mark.parametrize("hosts_ahead", [2, 8])
def test_fast_clocks_do_not_stall_a_query_without_a_clock(hosts_ahead):
    frame = views()[lambda own: own.time < at(70)].copy()
    frame.loc[frame.host.isin(HOSTS[-hosts_ahead:]), "time"] += pd.Timedelta(minutes=10)
    query = Query(config_of(COUNTS, skew="1m"), now=at(0))
    for rows in cut(frame, 14):
        query.batch(rows, seconds=300)
    assert query.reports[0].watermark > at(67).value


def test_a_renamed_field_is_told_once_and_by_one_shard():
    query, frame = Query(config_of(POINTS, skew="10s"), now=at(0), silence_counts=True), points()
    for minute in range(58):
        rows = frame[frame.time == at(minute)]
        query.batch(rows.assign(value=np.nan) if 40 <= minute < 50 else rows, seconds=60 * bool(minute))
    assert [(alert.monitor, alert.status, alert.time[11:16]) for alert in query.alerts] == [
        ("_monitor", "firing", "00:41"),
        ("_monitor", "resolved", "00:50"),
    ]


def lagging(frame, minutes):
    """Batches of two partitions, the second of which is behind."""
    arrival = frame.time + pd.to_timedelta(frame.index % 2 * minutes, unit="min")
    batches = frame.groupby(arrival.dt.floor("10min"))
    return [[part for _, part in batch.groupby(batch.index % 2)] for _, batch in batches]


def test_within_the_skew_a_slow_partition_changes_nothing():
    query = Query(content := config_of(COUNTS, EACH | {"keep": []}))
    frame = views().drop_duplicates("time", ignore_index=True)
    for parts in lagging(frame, 2.9):
        query.batch(*parts)
    assert by_id(query.alerts) == by_id(in_one_process(frame, content))
    assert not query.skipped.counts


def test_rows_beyond_the_skew_are_counted_once_each():
    frame = views()
    query = Query(config_of(COUNTS, SITE, shards=5)).run(frame[frame.time < at(100)])
    query.batch(frame[frame.time.between(at(50), at(60))][:77])
    assert query.skipped.counts["beyond the skew"] == 77
    assert query.skipped.examples["beyond the skew"].startswith("2026-03-02T00:5")


@pytest.mark.parametrize("silence_counts", [True, False])
def test_time_waits_for_a_partition_that_trails_by_more_than_the_skew(silence_counts):
    frame = events([600] * 6, host="web-0")
    query = Query(config_of(COUNTS, skew="2s", shards=1), now=at(0), silence_counts=silence_counts)
    arrival = frame.time + pd.to_timedelta(frame.index % 2 * 20, unit="s")
    for _, batch in list(frame.groupby(arrival.dt.floor("5s")))[4:]:
        query.batch(*(part for _, part in batch.groupby(batch.index % 2)), seconds=5 if query.blobs else 25)
    assert not query.skipped.counts and query.reports[0].watermark > at(5).value


def test_without_a_clock_too_the_skew_is_learnt():
    frame = events([600] * 6, host="web-0")
    query = Query(config_of(COUNTS, skew=None, shards=1), now=at(0))
    arrival = frame.time + pd.to_timedelta((frame.index % 4 == 0) * 40, unit="s")
    for time, batch in frame.groupby(arrival.dt.floor("5s")):
        query.batch(batch)
        query.skipped = Skipped() if time < at(2) else query.skipped
    assert not query.skipped.counts


@pytest.mark.parametrize("full_batch", [1000, None])
def test_in_a_backlog_time_waits_for_the_slowest_partition(full_batch):
    query = Query(content := config_of(COUNTS), full_batch=full_batch)
    for parts in lagging(frame := views(), 30)[3:]:
        query.batch(*parts, seconds=20)
    assert not query.skipped.counts
    assert {alert.id for alert in query.alerts} >= {
        alert.id for alert in in_one_process(frame, content) if alert.time > "2026-03-02T02"
    }


@pytest.mark.parametrize("ahead", ["2h", "3000D"])
@pytest.mark.parametrize("alone", [True, False])
def test_a_stray_future_time_does_not_move_the_watermark(ahead, alone):
    frame, query = views(), Query(content := config_of(COUNTS))
    strays = frame[-3:].assign(time=frame.time[-3:] + pd.Timedelta(ahead))
    first, rest = cut(frame, 2)
    for part in [first, strays] if alone else [pd.concat([first, strays])]:
        query.batch(part)
    query.run(rest)
    assert by_id(query.alerts) == by_id(in_one_process(frame, content))
    assert query.skipped.counts == ({"time far from all others": 3} if ahead == "3000D" else {})


def test_an_old_backlog_pages_only_for_what_is_still_open_and_its_end_is_no_outage():
    frame = views()
    query = Query(config_of(COUNTS), now=at(5000), after_backlog=True, silence_counts=True)
    query.batch(frame)
    query.run(frame[frame.time < at(20)].assign(time=lambda own: own.time + (at(4990) - at(0))))
    firing = [alert for alert in query.alerts if alert.status == "firing"]
    assert [(alert.labels["host"], alert.value) for alert in firing] == [("web-0", 0)]


def test_a_new_monitor_leaves_the_others_their_state_and_their_waiting_rows():
    first, rest = cut(frame := views(), 2)
    query = Query(content := config_of(COUNTS, skew="30m")).run(first)
    query.configure(config_of(EACH | {"keep": "host"}, COUNTS, skew="3m"))
    query.run(rest)
    assert by_id(query.alerts) == by_id(in_one_process(frame, content))


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (config_of(SITE, COUNTS, shards=2), "spark.shards is 2, but the state was made with 4"),
        (config_of(SITE, COUNTS | {"alert": {"muted_by": "site"}}), "`muted_by` moves 'counts'"),
    ],
)
def test_a_change_that_would_orphan_the_state_is_refused(changed, reason):
    query = Query(config_of(SITE, COUNTS)).run(views()[:1000], 1)
    query.configure(changed)
    with pytest.raises(InputError, match=reason):
        query.batch()


def test_executors_get_no_secret_and_the_state_is_plain_arrays():
    private = {
        "source": {"type": "kafka", "sasl": {"password": "hunter2"}},
        "sinks": [{"type": "webhook", "secret": "hunter2"}],
        "console": {"token": "hunter2" * 5},
        "spark": {"options": {"kafka.ssl.key.password": "hunter2"}},
    }
    query = Query(config_of(POINTS) | private).run(series(noise(100), host="a"), 2)
    assert b"hunter2" not in pickle.dumps(query.job) + b"".join(query.blobs.values())
    with np.load(io.BytesIO(query.blobs[0]), allow_pickle=False) as state:
        assert not any(array.dtype.hasobject for array in state.values())


def test_unusable_input_stops_a_stream_only_while_nothing_has_been_of_use():
    query, junk = Query(config_of(COUNTS, shards=1)), [b'{"other": 1}'] * 30
    stamps = pa.array([0] * 30, pa.timestamp("us", "UTC"))
    batch = pa.record_batch({"value": junk, "partition": [0] * 30, "offset": range(30), "timestamp": stamps})
    (split,) = splits.of_messages(query.job.config, 0, [batch])
    with pytest.raises(InputError, match="no field 'time'"):
        run_batch(query.job, 0, None, shuffle.post(query.job, split), query.now.value)
    query.batch(views()[:1000])
    _, _, report = run_batch(query.job, 0, query.blobs[0], shuffle.post(query.job, split), query.now.value)
    assert report.skipped.counts == {"unusable input": 30}
