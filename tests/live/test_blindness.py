"""A monitor that can't judge says so."""

import json

import pytest
import yaml

from tests.live.harness import COUNTS, NOON, POINTS, Simulation, outline, point, points

PAID = COUNTS | {"name": "paid", "where": "kind = 'payment'"}
TRACE = [b"Traceback (most recent call last):", b'  File "x.py"', b"ValueError"]
MONITORS = {
    "where with a test for null": (COUNTS | {"where": "kind = 'view' AND value IS NOT NULL"}, {}, "kind"),
    "where": (PAID, {}, "kind"),
    "the config's where": (COUNTS, {"where": "kind <> 'bot'"}, "kind"),
    "where, derived": (COUNTS | {"where": "is_paid"}, {"derive": {"is_paid": "kind = 'payment'"}}, "kind"),
    "derive": (POINTS | {"value": "twice", "alert": {}}, {"derive": {"twice": "2 * value"}}, "value"),
    "derive that hides it": (
        COUNTS | {"value": "paid", "agg": "sum"},
        {"derive": {"paid": "CASE WHEN kind = 'payment' THEN 1 ELSE 0 END"}},
        "kind",
    ),
    "value": (POINTS | {"alert": {}}, {}, "value"),
    "per": (COUNTS | {"agg": "ratio", "value": "one", "per": "value"}, {"derive": {"one": "1"}}, "value"),
    "distinct": (COUNTS | {"agg": "distinct", "value": "host"}, {}, "host"),
    "key": (COUNTS | {"key": "host"}, {}, "host"),
    "key of points": (POINTS | {"alert": {}}, {}, "host"),
    "time": (COUNTS, {}, "time"),
}


def traffic(time, rename=None):
    rows = [point(time, f"h{number}") | {"kind": "payment" if number % 2 else "view"} for number in range(6)]
    return [{f"new_{name}" if name == rename else name: cell for name, cell in row.items()} for row in rows]


def flow(run, seconds, rows_at=traffic, step=1):
    for _ in range(seconds // step):
        run.tick([row for ahead in range(step) for row in rows_at(run.now + 1 + ahead)], seconds=step)


def warm(path, *monitors, **more):
    run = Simulation(path, *monitors, **more)
    run.tick([row for time in range(NOON - 600, NOON + 1) for row in traffic(time)], seconds=0)
    flow(run, 15)
    return run


@pytest.mark.parametrize("case", MONITORS)
def test_a_renamed_field_is_one_alert_that_names_the_monitor_and_the_field(tmp_path, case):
    monitor, more, field = MONITORS[case]
    run = warm(tmp_path, monitor, sinks=[{"type": "stdout", "severity": "critical"}], **more)
    flow(run, 62, lambda time: traffic(time, field))
    assert outline(run.alerts) == [("_monitor", "firing")]
    alert = run.alerts[0]
    assert (alert.monitor, alert.severity) == ("_monitor", "critical")
    assert alert.message.startswith(f"{monitor['name']} cannot be judged") and field in alert.message
    run.restart(crash=True)
    flow(run, 5, lambda time: traffic(time, field))
    flow(run, 195, lambda time: traffic(time, field), step=5)
    flow(run, 200, step=5)
    assert outline(run.alerts) == [("_monitor", "firing"), ("_monitor", "resolved")]


def test_unreadable_messages_are_one_alert_for_all_monitors_and_no_outage(tmp_path):
    run = warm(tmp_path, COUNTS, PAID, POINTS | {"alert": {}})
    flow(run, 120, lambda _: [b"\x00\x00\x00\x00\x07avro"] * 6)
    flow(run, 100)
    assert outline(run.alerts) == [("_monitor", "firing"), ("_monitor", "resolved")]
    assert "counts, paid, points cannot be judged" in run.alerts[0].message
    assert "broken message" in run.alerts[0].message


def test_a_dimension_that_is_gone_is_told_and_the_total_goes_on(tmp_path):
    run = warm(tmp_path, COUNTS | {"dimensions": ["kind"]})
    flow(run, 60, lambda time: traffic(time, "kind"))
    flow(run, 25, lambda time: traffic(time, "kind") * 9)
    assert outline(run.alerts) == [("_monitor", "firing"), ("counts", "firing")]
    assert "the slices of counts cannot be judged" in run.alerts[0].message


def test_the_other_monitors_go_on(tmp_path):
    run = warm(tmp_path, COUNTS, PAID)
    flow(run, 30, lambda time: traffic(time, "kind") * 5)
    assert outline(run.alerts) == [("counts", "firing")]


def test_blindness_while_we_were_stopped_is_told(tmp_path):
    run = warm(tmp_path, PAID)
    start, run.now = run.now + 1, run.now + 600
    run.restart()
    for first in range(start, start + 600, 50):
        times = range(first, first + 50)
        rows = [row for time in times for row in traffic(time, "kind" * (120 < time - start < 420))]
        run.tick(rows, behind=[0], seconds=0.01)
    run.now = start + 599
    flow(run, 30)
    assert outline(run.alerts) == [("_monitor", "firing"), ("_monitor", "resolved")]


def test_a_trickle_of_junk_hides_no_outage(tmp_path):
    run = warm(tmp_path, COUNTS)
    run.tick([b"junk"] * 4)
    flow(run, 30, lambda time: [b"junk"] * (time % 10 == 0))
    assert outline(run.alerts) == [("counts", "firing")]


@pytest.mark.parametrize(
    ("where", "told"),
    [("error IS NOT NULL", False), ("error = 'x' OR kind = 'view'", False), ("error = 'timeout'", True)],
)
def test_a_rare_field_that_stops_is_a_warning_unless_it_is_optional(tmp_path, where, told):
    run = Simulation(tmp_path, COUNTS | {"where": where, "alert": {"min_deviation": 50}})
    flow(run, 100, lambda time: traffic(time) + [point(time) | {"error": "timeout"}] * (time % 5 == 0))
    assert run.alerts == []
    flow(run, 150, step=5)
    assert [alert.severity for alert in run.alerts] == ["warning"] * told


@pytest.mark.parametrize("monitor", [COUNTS | {"value": "value", "agg": "mean"}, COUNTS, POINTS])
def test_bad_lines_among_the_good_ones_hide_nothing(tmp_path, monitor):
    run = warm(tmp_path, monitor)
    for second in range(40):
        run.tick(TRACE, seconds=0.5)
        rows = [row | {"value": 900} for row in traffic(int(run.now + 0.5))] * 3
        run.tick((rows if second > 10 else traffic(int(run.now + 0.5))) + TRACE, seconds=0.5)
    assert {alert.monitor for alert in run.alerts} == {monitor["name"]}


def test_a_short_stretch_of_junk_costs_no_long_bucket(tmp_path):
    run = Simulation(tmp_path, COUNTS | {"every": "5m"})
    run.tick([point(time) for time in range(NOON - 15_000, NOON + 1)], seconds=0)
    flow(run, 315, lambda time: [b"junk"] if 100 < time - NOON < 110 else [point(time)] * 2)
    assert outline(run.alerts) == [("counts", "firing")]


def test_a_few_hosts_without_a_value_are_no_fault(tmp_path):
    run = Simulation(tmp_path, POINTS)
    for round_ in range(12):
        run.tick([point(run.now, n) | ({"value": None} if n > 16 and round_ > 5 else {}) for n in range(20)])
        run.tick(seconds=300)
    assert run.alerts == []


def test_old_blindness_in_a_first_backlog_is_not_told(tmp_path):
    run, start = Simulation(tmp_path, COUNTS), NOON - 7 * 86400
    for rows in (points(start, start + 600), [b"junk"] * 120, points(start + 720, start + 1300)):
        run.tick(rows, behind=[0])
    run.tick(points(NOON - 100, NOON))
    assert run.alerts == []


@pytest.mark.parametrize(("where", "told"), [("knd = 'payment'", True), ("coalesce(knd, '') = 'x'", False)])
def test_a_field_that_never_comes_is_told_unless_it_is_optional(tmp_path, where, told):
    run = Simulation(tmp_path, COUNTS | {"where": where})
    flow(run, 100)
    assert [("'knd'" in alert.message, alert.severity) for alert in run.alerts] == [(True, "warning")] * told


def test_mending_the_config_resolves_it(tmp_path):
    run = warm(tmp_path, PAID)
    flow(run, 70, lambda time: traffic(time, "kind"))
    run.restart(monitors=[PAID | {"where": "new_kind = 'payment'"}])
    flow(run, 70, lambda time: traffic(time, "kind"))
    assert outline(run.alerts) == [("_monitor", "firing"), ("_monitor", "resolved")]


@pytest.mark.parametrize("good_first", [0, 300])
@pytest.mark.parametrize("case", [*MONITORS, "junk", "nothing"])
def test_check_fails(tmp_path, cli, case, good_first):
    monitor, more, field = MONITORS.get(case, (PAID, {}, None))
    rows = [row for n in range(good_first + 20) for row in traffic(NOON + n, n >= good_first and field)]
    lines = [json.dumps(row) for row in rows]
    lines[6 * good_first :] = ['{"time": '] * 120 if case == "junk" else lines[6 * good_first :]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines) + "\n")
    source = {"type": "file", "path": str(tmp_path / "rows.jsonl"), "follow": True}
    content = {"source": source, "time": "time", "state": str(tmp_path / "state"), "monitors": [monitor]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(content | more))
    ran = cli("check", tmp_path / "config.yaml")
    assert ran.status == (0 if case == "nothing" else 2), ran.out
    assert (field or "") in ran.err
