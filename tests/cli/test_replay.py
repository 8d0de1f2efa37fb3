import importlib.metadata
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest

from tests.helpers import at, events, merged, noise, series
from tests.shared import SHARED, needs_shared

Z = ("--detector", "robust-z")


@pytest.fixture
def frame():
    spiky = noise(300)
    spiky[200] = 500
    return merged(series(spiky, host="007"), series(noise(300, seed=1), host="web"))


@pytest.fixture
def points(frame, tmp_path):
    frame.to_csv(tmp_path / "points.csv", index=False)
    return tmp_path / "points.csv"


def test_alerts_as_json_lines_and_nothing_else(cli, points):
    ran = cli("replay", points, "--key", "host", *Z, "--alerts", "-")
    first, last = ran.lines
    assert list(first) == [
        *("id", "incident", "status", "kind", "severity", "time", "started", "monitor", "labels", "metric"),
        *("detector", "value", "expected", "lower", "upper", "score", "direction", "message"),
    ]
    assert (first["time"], first["labels"], first["value"]) == ("2026-03-02T03:20:00Z", {"host": "007"}, 500)
    assert last["reason"] == "recovered"
    assert "time: time; values: value" in ran.err


def test_a_person_gets_a_table_in_local_time(cli, points):
    out = cli("replay", points, "--key", "host", *Z, "--timezone", "Asia/Tokyo").out
    assert "2026-03-02 12:20" in out and "value for host=007 rose to 500" in out
    assert "1 incident in 600 points of 2 series." in out


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.gz", "scores.parquet", "scores.jsonl"])
def test_scores_are_the_same_for_a_shuffled_file(cli, frame, tmp_path, name):
    tables = []
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        rows.to_csv(tmp_path / "in.csv", index=False)
        assert (
            cli("replay", tmp_path / "in.csv", "--key", "host", *Z, "--scores", tmp_path / name).status == 0
        )
        read = {"parquet": pd.read_parquet, "jsonl": partial(pd.read_json, lines=True)}
        table = read.get(name.split(".")[1], pd.read_csv)(tmp_path / name)
        table["time"] = pd.to_datetime(table.time)
        tables.append(table.sort_values(["time", "host"], ignore_index=True))
    scores = tables[0]
    assert scores.equals(tables[1])
    assert list(scores) == [
        "time",
        "host",
        "metric",
        "value",
        "expected",
        "lower",
        "upper",
        "score",
        "anomaly",
    ]
    assert scores.score.isna().sum() == 60 and scores.time[scores.anomaly].tolist() == [at(200)]


def test_text_from_the_data_stays_text(cli, frame, tmp_path):
    frame["metric"] = frame.pop("host").map({"007": "=cmd|[red]\x1b[2J", "web": "-5"})
    frame.to_csv(tmp_path / "in.csv", index=False)
    out = cli("replay", tmp_path / "in.csv", "--key", "metric", *Z, "--scores", tmp_path / "out.csv").out
    assert r"=cmd|[red]\x1b[2J" in out
    assert set(pd.read_csv(tmp_path / "out.csv").metric_) == {"'=cmd|[red]\x1b[2J", "-5"}


def test_a_config_gives_the_same_as_flags_and_flags_override_it(cli, points, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        f"source: {{type: file, path: {points}}}\nmonitors:\n  - {{key: host, detector: robust-z}}\n"
    )
    assert (
        cli("replay", "--config", config, "--alerts", "-").lines
        == cli("replay", points, "--key", "host", *Z, "--alerts", "-").lines
    )
    assert cli("replay", "--config", config, "--set", "threshold=1000", "--alerts", "-").lines == []


def test_a_short_series_is_not_called_free_of_anomalies(cli, tmp_path):
    events([5] * 10).to_csv(tmp_path / "in.csv", index=False)
    ran = cli("replay", tmp_path / "in.csv", "--every", "1m")
    assert ran.status == 0 and "Nothing was judged" in ran.out and "too short to judge" in ran.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--value", "valeu"], "'value'"),
        (["--detector", "robustz"], "did you mean 'robust-z'"),
        ([*Z, "--set", "windw=5"], "did you mean 'window'"),
        ([*Z, "--set", "window=-1"], "window: Input should be greater"),
        (["--set", "window"], "NAME=VALUE"),
        (["--every", "5"], "is no duration"),
        (["--agg", "count"], "needs `every`"),
        (["--every", "1m", "--agg", "avg"], "unknown agg"),
        (["--timezone", "Europe/Berln"], "did you mean 'Europe/Berlin'"),
        (["--scores", "no/such/folder.csv"], "no such folder"),
        (["--colour"], "No such option"),
    ],
)
def test_bad_flags_get_one_line_and_status_2(cli, points, words, cause):
    ran = cli("replay", points, *words)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1) and cause in ran.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("monitor: []", "did you mean 'monitors'"),
        ("monitors: [{alert: {directon: up}}]", "did you mean 'direction'"),
        ("monitors: [{name: a, alert: {muted_by: b}}]", "names no monitor"),
        ("monitors: [{name: a, alert: {muted_by: a}}]", "muted by itself"),
        ("monitors: [{name: a}, {name: a}]", "two monitors"),
        ("time: a\ntime: b", "line 2: 'time' is given twice"),
        ("monitors: [", "line 1"),
        ("monitors: [{silences: [{start: 6:00, end: 8:00}]}]", "write a date and a time"),
        ("monitors: [{silences: [{start: 2026-02-30, end: 2026-03-02}]}]", "write a date and a time"),
        ("", "YAML mapping"),
    ],
)
def test_a_bad_config_gets_one_line_and_status_2(cli, points, tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    ran = cli("replay", points, "--config", tmp_path / "config.yaml")
    assert (ran.status, ran.err.count("\n")) == (2, 1) and cause in ran.err


def test_no_input_and_no_earlier_result_is_lost(cli, points, tmp_path):
    before, earlier = points.read_bytes(), tmp_path / "scores.csv"
    earlier.write_text("earlier")
    assert cli("replay", points, "--scores", points).status == 2
    assert cli("replay", points, "--value", "nothing", "--scores", earlier).status == 2
    assert (points.read_bytes(), earlier.read_text()) == (before, "earlier")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["points.csv", "scores.csv"]


def test_standard_input_in_a_process_of_its_own(points):
    words = [sys.executable, "-m", "stream_anomaly", "replay", "-", "--key", "host", *Z, "--alerts", "-"]
    ran = subprocess.run(words, input=points.read_bytes(), capture_output=True, check=True)
    assert len(ran.stdout.splitlines()) == 2


def test_the_demo_finds_what_it_planted_and_no_more(cli):
    out = cli("demo").out
    assert "Generated" in out and "4 incidents" in out and "country=NL" in out
    assert "▁" * 10 in next(line for line in out.splitlines() if "country=NL" in line)
    assert all(f"section={section}" in out for section in ("home", "search", "checkout"))


@needs_shared
def test_every_retail_line_is_counted_in_some_bucket(cli, tmp_path):
    files = sorted((SHARED / "data/retail").glob("*.csv"))
    words = ["--time", "InvoiceDate", "--key", "Country", "--every", "1h", "--agg", "count"]
    assert cli("replay", *files, *words, "--scores", tmp_path / "out.parquet").status == 0
    assert pd.read_parquet(tmp_path / "out.parquet").value.sum() == 42_481


def test_a_silence_in_yaml_matches_a_label_that_looks_like_a_number(cli, points, tmp_path):
    silence = "{start: 2026-03-02, end: 2026-03-02 04:00:00, labels: {host: 007}}"
    (tmp_path / "config.yaml").write_text(f"monitors: [{{key: host, silences: [{silence}]}}]")
    assert cli("replay", points, *Z, "--config", tmp_path / "config.yaml", "--alerts", "-").lines == []


def test_repeated_filters_all_apply(cli, points):
    ran = cli("replay", points, *Z, "--where", "host = 'web' or false", "--where", "value > 0")
    assert "300 points" in ran.out


def test_a_file_that_ends_before_another_has_not_stopped(cli, tmp_path):
    for name, count in (("a.csv", 100), ("b.csv", 300)):
        series(noise(count)).to_csv(tmp_path / name, index=False)
    assert (
        cli("replay", tmp_path / "a.csv", tmp_path / "b.csv", "--key", "_file", *Z, "--alerts", "-").lines
        == []
    )


def test_the_version(cli):
    assert cli("--version").out == f"stream-anomaly {importlib.metadata.version('stream-anomaly')}\n"


def test_a_file_in_a_folder_of_input_is_not_written_over(cli, tmp_path):
    (path := tmp_path / "a.csv").write_text("t,x\n2024-01-01,1\n")
    assert "is an input" in cli("replay", tmp_path, "--scores", path).err


def test_a_forgotten_key_gets_a_hint(cli, tmp_path):
    merged(series(noise(200), page="a"), series(noise(200, 900), page="b")).to_csv(
        tmp_path / "in.csv", index=False
    )
    assert "50% of the points repeat a time" in cli("replay", tmp_path / "in.csv").err
    assert "repeat" not in cli("replay", tmp_path / "in.csv", "--key", "page").err


def test_a_workbook_of_scores_is_on_the_local_clock(cli, tmp_path):
    (tmp_path / "in.csv").write_text("time,x\n2026-03-02 00:00,1\n")
    cli("replay", tmp_path / "in.csv", "--timezone", "Europe/Berlin", "--scores", tmp_path / "out.xlsx")
    assert pd.read_excel(tmp_path / "out.xlsx", engine="openpyxl").time.tolist() == [
        pd.Timestamp("2026-03-02")
    ]


def test_a_replay_that_leaves_out_the_sinks_does_not_say_that_there_are_none(cli, tmp_path, caplog):
    series([*noise(300), 900]).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "config.yaml").write_text("sinks: [{type: webhook, url: 'http://127.0.0.1:1/'}]")
    flags = ["--detector", "robust-z", "--config", tmp_path / "config.yaml", "--state", tmp_path / "state"]
    ran = cli("replay", tmp_path / "rows.csv", *flags)
    assert "rose to 900" in ran.out and "no sink" not in ran.err + caplog.text
