import numpy as np
import pytest

from tests.helpers import noise, series


@pytest.fixture
def labelled(tmp_path):
    """Two days: an incident found 2 points late, one that is missed, and a false alert."""
    values, labels = noise(2881), np.zeros(2881, int)
    values[502:505], labels[500:505] = 112, 1
    labels[1000:1004] = 1
    values[2000] = 200
    series(values).assign(odd=labels).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


Z = ("--label", "odd", "--detector", "robust-z", "--set", "threshold=8")


def test_the_figures(cli, labelled):
    (figures,) = cli("evaluate", labelled, *Z, "--no-sweep", "--json").lines
    assert figures == {
        **{"detector": "robust-z", "threshold": 8, "incidents": 2, "found": 1, "false_alerts": 1},
        **{"false_alerts_per_day": 0.5, "f1": 0.5, "mean_repeats": 0},
        **{"mean_delay_points": 2, "mean_delay_seconds": 120},
        **{"true_positives": 3, "false_positives": 1, "false_negatives": 6, "true_negatives": 2871},
        **{"precision": 0.75, "recall": 1 / 3},
    }


def test_each_file_is_a_series_and_the_sweep_varies_the_threshold(cli, labelled):
    other = labelled.with_name("b.csv")
    other.write_bytes(labelled.read_bytes())
    rows = cli("evaluate", labelled, other, *Z, "--json").lines
    assert [(row["threshold"], row["incidents"], row["found"]) for row in rows[2::2]] == [
        (8, 4, 2),
        (16, 4, 0),
    ]


def test_buckets_take_the_labels_of_their_rows(cli, labelled):
    (figures,) = cli("evaluate", labelled, *Z, "--every", "5m", "--agg", "max", "--no-sweep", "--json").lines
    assert (figures["found"], figures["true_positives"], figures["false_negatives"]) == (1, 1, 1)


def test_detectors_stand_side_by_side(cli, labelled):
    out = cli("evaluate", labelled, *Z, "--detector", "auto").out
    assert out.splitlines()[0].split() == ["robust-z", "auto"]
    assert "robust-z threshold=16" in out and "auto sensitivity=2" in out


def test_a_missing_label_column_is_an_error(cli, labelled):
    ran = cli("evaluate", labelled, "--label", "od")
    assert ran.status == 2 and "'odd'" in ran.err


def test_labels_other_than_0_and_1_are_refused(cli, labelled):
    ran = cli("evaluate", labelled, "--derive", "sign=1 - 2 * odd", "--value", "value", "--label", "sign")
    assert ran.status == 2 and "holds -1" in ran.err


def test_an_incident_without_values_still_counts(cli, labelled):
    words = ["--derive", "kept=if(odd = 1, NULL, value)", "--value", "kept", "--no-sweep", "--json"]
    (figures,) = cli("evaluate", labelled, *Z, *words).lines
    assert (figures["incidents"], figures["found"], figures["false_negatives"]) == (2, 0, 9)


def test_a_snapshot_finds_an_incident_late(cli, labelled):
    words = ["--detector", "snapshot", "--set", "method=robust_z", "--set", "threshold=8", "--json"]
    (figures,) = cli("evaluate", labelled, "--label", "odd", *words).lines
    assert (figures["found"], figures["false_alerts"], figures["mean_delay_points"]) == (1, 1, 99)


def test_without_labels_it_counts_each_monitors_incidents_at_each_setting(cli, labelled):
    config = labelled.with_name("config.yaml")
    config.write_text("""
monitors:
  - {name: points, value: value, detector: {type: robust-z, threshold: 8}}
  - {name: sums, value: value, every: 10m, agg: sum, alert: {direction: down}}""")
    rows = cli("evaluate", labelled, "--config", config, "--json").lines
    assert [(row["threshold"], row["incidents"], row["critical"]) for row in rows[2:5:2]] == [
        (8, 2, 1),
        (16, 1, 1),
    ]
    assert rows[2]["incidents_per_week"] == 7
    assert [(row["monitor"], row["sensitivity"]) for row in rows[5::4]] == [("sums", 0.25), ("sums", 4)]
    assert "points: robust-z threshold=16" in cli("evaluate", labelled, "--config", config).out
    assert "one monitor" in cli("evaluate", labelled, "--config", config, "--label", "odd").err
