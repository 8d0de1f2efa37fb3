"""`stream_anomaly.spark.detect` and `replay --engine spark`, in one local session."""

import json
import shutil

import msgspec
import pandas as pd
import pytest
import yaml

import stream_anomaly as sa
from stream_anomaly.alert import FIGURES, Alert
from stream_anomaly.config import SparkConfig
from stream_anomaly.runners.spark.session import session
from tests.spark.cases import (
    COUNTS,
    POINTS,
    SMALL,
    config_of,
    cut,
    in_one_process,
    needs_spark,
    points,
    views,
)
from tests.stored import cases as stored
from tests.stored import format_2
from tests.stored.test_format_1 import STORED, assert_goes_on

pytestmark = [needs_spark, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def spark():
    options = SMALL | {"spark.sql.shuffle.partitions": "2"}
    with session("local[2]", SparkConfig(options=options)) as spark:
        yield spark


def as_rows(alerts):
    """As the DataFrame has them."""
    rows = [msgspec.structs.asdict(alert) for alert in alerts]
    for row in rows:
        row |= {name: row[name] and pd.Timestamp(row[name]) for name in ("time", "started", "ended")}
    return sorted(rows, key=lambda row: row["id"])


def collected(frame):
    rows = frame.toArrow().to_pylist(maps_as_pydicts="strict")
    return sorted(
        (row | {"row": json.loads(row["row"] or "null")} for row in rows), key=lambda row: row["id"]
    )


def write(frame, path):
    path.parent.mkdir(exist_ok=True)
    frame.to_parquet(path, index=False, coerce_timestamps="us")
    return path


def test_a_batch_dataframe_with_nested_and_derived_columns(spark, tmp_path):
    frame = points()
    frame = frame.assign(tags=[{"host": host} for host in frame.host], unused="x").drop(columns="host")
    monitor = POINTS | {"key": "name", "keep": "tags.host"}
    content = config_of(monitor, derive={"name": "upper(tags.host)"}, where="value > 98", time=None)
    expected = in_one_process(frame, content)
    rows = spark.read.parquet(str(write(frame, tmp_path / "rows.parquet"))).repartition(3)
    assert collected(sa.spark.detect(rows, content)) == as_rows(expected)
    assert {alert.kind for alert in expected} == {"anomaly", "no_data"}


def test_a_mistake_in_the_config_is_a_plain_error_before_any_query_starts(spark, tmp_path):
    rows = spark.readStream.schema("time timestamp, host string, value double").parquet(str(tmp_path))
    with pytest.raises(sa.InputError, match="did you mean 'host'"):
        sa.spark.detect(rows, key="hots", value="value")
    with pytest.raises(sa.InputError, match="needs a `value`"):
        sa.spark.detect(rows, key="host")


def test_a_stream_goes_on_from_its_checkpoint_counts_late_rows_and_keeps_its_shards(spark, tmp_path):
    frame, content = views(), config_of(COUNTS, POINTS)

    def run(content):
        reader = spark.readStream.schema("time timestamp, host string, value double")
        alerts = sa.spark.detect(
            reader.option("maxFilesPerTrigger", 1).parquet(str(tmp_path / "in")), content
        )
        writer = alerts.writeStream.trigger(availableNow=True).option("checkpointLocation", tmp_path / "kept")
        (query := writer.start(str(tmp_path / "out"))).awaitTermination()
        return sum(own.observedMetrics["stream_anomaly"]["beyond_skew"] for own in query.recentProgress)

    first, second, third = cut(frame, 3)
    write(first, tmp_path / "in" / "1.parquet")
    assert run(content) == 0
    write(second, tmp_path / "in" / "2.parquet")
    with pytest.raises(Exception, match=r"spark\.shards is 3, but the state was made with 4"):
        run(config_of(COUNTS, POINTS, shards=3))
    write(pd.concat([third, first[:12]]), tmp_path / "in" / "3.parquet")
    assert run(content) == 12
    expected = as_rows(in_one_process(frame, content))
    assert collected(spark.read.parquet(str(tmp_path / "out"))) == expected
    assert len(expected) > 8


def test_replay_reads_files_as_one_process_does(spark, cli, tmp_path):
    frame = views()
    frame["time"] = frame.time.dt.floor("5s").dt.strftime("%d.%m.%Y %H:%M:%S")
    frame.loc[500::4000, "value"] = 500
    frame.loc[7, "time"] = "never"
    files = [tmp_path / f"{name}.csv" for name in "cab"]
    for part, file in zip(cut(frame, 3), files, strict=True):
        part.to_csv(file, sep=";", decimal=",", index=False)
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of(COUNTS, POINTS, time=None)))
    words = ["replay", *sorted(files), "--config", config, "--alerts", "-"]
    expected, found = cli(*words), cli(*words, "--engine", "spark", "--master", "local[2]")
    assert sorted(found.lines, key=str) == sorted(expected.lines, key=str)
    assert len(found.lines) > 20
    assert set(expected.err.splitlines()) <= set(found.err.splitlines())


def test_replay_shows_a_person_the_incidents_in_a_folder_of_parquet_files(spark, cli, tmp_path):
    for host, own in points().groupby("host"):
        write(own.drop(columns="host"), tmp_path / f"host={host}" / "part.parquet")
    ran = cli(
        "replay",
        tmp_path,
        "--key",
        "host",
        "--detector",
        "robust-z",
        "--engine",
        "spark",
        "--master",
        "local[2]",
    )
    assert ran.status == 0, ran.err
    assert "9 incidents in 1,520 points of 8 series." in ran.out
    assert "ongoing" in ran.out


def test_a_fault_that_a_task_finds_is_one_line(spark, cli, tmp_path):
    for name in "ab":
        points()[["time", "value"]].to_csv(tmp_path / f"{name}.csv", index=False)
    ran = cli("replay", tmp_path / "a.csv", tmp_path / "b.csv", "--engine", "spark", "--master", "local[2]")
    assert ran.status == 2
    assert ran.err.splitlines()[-1].startswith("error: a.csv and b.csv overlap in time")


def resumed(spark, tmp_path, stored_folder, content):
    """The alerts of the later rows."""
    checkpoint = shutil.copytree(stored_folder / "spark", tmp_path / "checkpoint")
    folder = write(stored.rows(stored.SAVED), tmp_path / "rows" / "later.parquet").parent
    write(stored.rows(0, stored.SAVED), folder / "1.parquet")
    log = checkpoint / "sources" / "0" / "0"  # Spark's list of the files that it has read, by their paths
    log.write_text(log.read_text().replace(f"/tmp/{stored_folder.name}/rows", str(folder)))
    log.with_name(".0.crc").unlink()
    return list(map(as_alert, format_2.on_spark(spark, content, folder, checkpoint)))


def test_a_checkpoint_of_format_1_goes_on(spark, tmp_path):
    expected = list(map(as_alert, (STORED / "spark.alerts.jsonl").read_text().splitlines()))
    assert_goes_on(resumed(spark, tmp_path, STORED, stored.CONFIG | {"spark": {"shards": 2}}), expected)


def test_a_checkpoint_of_format_2_goes_on(spark, tmp_path):
    (unbroken := format_2.shards()).batch(stored.rows(0, stored.SAVED))
    unbroken.alerts = []
    unbroken.batch(stored.rows(stored.SAVED))
    found = resumed(spark, tmp_path, format_2.STORED, format_2.ON_SPARK)
    assert len(found) > 8 and {own.id for own in found} == {own.id for own in unbroken.alerts}


def as_alert(line):
    """Spark's JSON leaves out nulls, and has milliseconds."""
    fields = dict.fromkeys([*FIGURES, "direction"]) | json.loads(line.replace(".000Z", "Z"))
    return msgspec.convert(fields, Alert)
