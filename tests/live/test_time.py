"""Event time, silence and backlogs, on a simulated clock."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stream_anomaly import pipeline
from tests.live.harness import COUNTS, NOON, POINTS, Simulation, outline, point, points

HOUR, DAY = 3600, 86400


def events(start, end):
    return [point(time, f"h{number}") for time in range(start, end) for number in range(5)]


def warm(path, *monitors, partitions=1, **more):
    """Has learnt from a backlog of ten minutes, and seen some live traffic."""
    run = Simulation(path, *monitors or [COUNTS], partitions=partitions, **more)
    run.tick(events(NOON - 600, NOON), seconds=0)
    run.flow(20)
    assert (run.alerts, run.skipped) == ([], {})
    return run


def test_silence_fires_once_and_traffic_resolves_it(tmp_path):
    run = warm(tmp_path, partitions=3)
    run.wait(15)
    assert run.alerts == []
    run.wait(100)
    assert [(alert.value, alert.time) for alert in run.alerts] == [(0, "2026-03-02T12:00:20Z")]
    run.flow(90)
    assert (outline(run.alerts), run.skipped) == ([("counts", "firing"), ("counts", "resolved")], {})


def test_a_quiet_partition_holds_time_back_only_briefly(tmp_path):
    run = warm(tmp_path, partitions=2)
    for _ in range(35):
        run.tick([point(run.now)] * 50, partition=0)
    assert outline(run.alerts) == [("counts", "firing")]


@pytest.mark.parametrize("monitor", [COUNTS, POINTS])
def test_partitions_that_catch_up_one_after_the_other_drop_nothing(tmp_path, monitor):
    run = warm(tmp_path, monitor, partitions=2)
    start, run.now = run.now, run.now + 1200
    backlog = events(start, run.now)
    for partition in (0, 1):
        for part in range(0, 3000, 100):
            run.tick(
                backlog[partition::2][part : part + 100], partition, behind=range(partition, 2), seconds=0.01
            )
    run.now = start + 1200
    run.flow(30)
    assert (run.alerts, run.skipped) == ([], {})


def test_fast_partitions_are_paused_for_the_slowest(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_WAITING", 100)
    run = Simulation(tmp_path, COUNTS, partitions=3)
    run.tick(points(NOON - 300, NOON), 0, behind=[0, 1])
    assert run.pipeline.to_pause(set()) == {0, 2}
    run.tick(points(NOON - 300, NOON), 1)
    assert run.pipeline.to_pause({0, 2}) == set()


def test_a_row_past_the_grace_period_is_late_and_one_within_it_is_judged(tmp_path):
    run = warm(tmp_path, POINTS, grace="5s")
    run.tick([point(run.now - 4, "h0", 900), point(run.now - 60, "h1", 900)])
    assert ([alert.labels for alert in run.alerts], run.skipped) == ([{"host": "h0"}], {"late": 1})


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("offset", [600, 2 * HOUR, 400 * DAY, -NOON + 10**6])
def test_rows_from_a_wrong_clock_make_no_others_late(tmp_path, offset, count):
    run = warm(tmp_path, COUNTS | {"where": "host != 'odd'"}, POINTS)
    run.tick([point(run.now + offset, "odd")] * count + [point(run.now + offset, "h0")], seconds=0)
    run.flow(60)
    assert run.alerts == []
    assert run.skipped == ({"time far from all others": count + 1} if abs(offset) > DAY else {})


def test_a_host_whose_clock_is_hours_fast_is_judged_in_its_turn(tmp_path):
    run = warm(tmp_path, POINTS)
    for second in range(150):
        run.tick(
            [*events(run.now, run.now + 1), point(run.now + 2 * HOUR, "fast", 900 if second == 140 else None)]
        )
    assert run.alerts == []
    run.tick(events(run.now, run.now + 2 * HOUR), seconds=2 * HOUR)
    assert (outline(run.alerts), run.skipped) == ([("points", "firing"), ("points", "resolved")], {})


def test_stragglers_do_not_hide_an_outage(tmp_path):
    run = warm(tmp_path)
    for _ in range(40):
        run.tick([point(NOON - 300)])
    assert outline(run.alerts) == [("counts", "firing")]


def test_a_stream_that_resumes_with_a_lasting_delay_is_followed(tmp_path):
    run = warm(tmp_path)
    run.wait(60)
    for _ in range(150):
        run.tick(events(run.now - 60, run.now - 59))
    assert outline(alert for alert in run.alerts if alert.monitor == "counts") == [
        ("counts", "firing"),
        ("counts", "resolved"),
    ]


@pytest.mark.parametrize("kept", [0, 60, 300])
def test_an_unreachable_broker_is_not_zero_traffic(tmp_path, kept):
    """Producers may have kept none, some or all of what they had to send, and reconnect after we do."""
    run = warm(tmp_path, partitions=2)
    run.wait(280, away=True)
    run.wait(20)
    run.tick(events(run.now - kept, run.now), seconds=0)
    run.flow(90)
    assert (run.alerts, run.skipped) == ([], {})


def test_an_incident_while_we_were_cut_off_is_found_afterwards(tmp_path):
    run = warm(tmp_path)
    run.wait(300, away=True)
    run.tick(
        sorted(events(run.now - 300, run.now) + [point(run.now - 200)] * 500, key=lambda row: row["time"]),
        seconds=0,
    )
    run.flow(60)
    assert outline(run.alerts) == [("counts", "firing"), ("counts", "resolved")]


def test_expired_messages_are_missing_not_an_outage(tmp_path):
    run = warm(tmp_path)
    run.now += HOUR
    run.restart()
    run.tick(events(run.now - 100, run.now), seconds=0, lost=True)
    run.flow(30)
    assert run.alerts == []


def test_a_first_backlog_tells_only_of_what_is_still_open_and_only_once(tmp_path):
    run, start = Simulation(tmp_path, POINTS), NOON - 7 * DAY
    over = [*points(start, start + 100), point(start + 100, value=900), *points(start + 101, start + 200)]
    run.tick(over, behind=[0])
    run.restart(crash=False)
    run.tick([*points(start + 100, start + 200, "b"), point(start + 200, "b", 900)])
    run.wait(15)
    run.restart(crash=True)
    run.restart()
    assert [(alert.labels["host"], alert.status) for alert in run.alerts] == [("b", "firing")]


def test_the_last_minutes_of_a_first_backlog_are_news(tmp_path):
    run = Simulation(tmp_path, POINTS)
    run.tick([*points(NOON - 200, NOON - 100), point(NOON - 100, value=900), *points(NOON - 99, NOON)])
    assert outline(run.alerts) == [("points", "firing"), ("points", "resolved")]


def test_the_gap_after_an_old_backlog_is_no_outage_but_silence_from_then_on_is(tmp_path):
    busy, silent = Simulation(tmp_path / "busy", COUNTS), Simulation(tmp_path / "silent", COUNTS)
    for run in (busy, silent):
        run.tick(events(NOON - DAY - 603, NOON - DAY - 3))
        run.wait(40)
    busy.flow(60)
    silent.wait(70)
    assert busy.alerts == []
    assert [alert.time[:16] for alert in silent.alerts] == ["2026-03-02T12:01"]


def test_an_outage_while_we_were_stopped_is_delivered(tmp_path):
    run = warm(tmp_path)
    start, run.now = run.now, run.now + HOUR
    run.restart()
    run.tick(events(start, start + 100) + events(start + 200, run.now))
    assert outline(run.alerts) == [("counts", "firing"), ("counts", "resolved")]


def spikes_found(run, seconds, rows_at, every=40):
    """Runs in real time, with a spike of h0 now and then. Returns the share that fired within 2 seconds."""
    found = []
    for second in range(seconds):
        rows, count = rows_at(run.now + 1, second), len(run.alerts)
        if second % every == 0 and any(row["time"] == run.now + 1 for row in rows):
            run.tick([row | {"value": 900} if row == point(run.now + 1, "h0") else row for row in rows])
            found.append(("points", "firing") in outline(run.alerts[count:]))
        else:
            run.tick(rows)
        assert run.behind_the_clock >= 10
    return sum(found), len(found)


def notices(run):
    return [(alert.status, alert.message) for alert in run.alerts if alert.monitor == "_monitor"]


def test_a_producer_that_is_fast_for_a_while_costs_no_good_row(tmp_path):
    run = warm(tmp_path, COUNTS, POINTS | {"alert": {}})
    found = spikes_found(
        run, 560, lambda now, second: events(*(now + 600 * (second < 70) + n for n in (0, 1)))
    )
    assert (found, run.skipped) == ((12, 12), {"ahead of the clock": 350})
    run.flow(150)
    assert {(alert.monitor, alert.kind) for alert in run.alerts} == {
        ("points", "anomaly"),
        ("_monitor", "no_data"),
    }
    (firing, message), (resolved, _) = notices(run)
    assert (firing, resolved) == ("firing", "resolved") and "ahead of the clock" in message


def test_a_producer_that_stays_fast_is_judged_when_its_rows_are_due(tmp_path):
    run = warm(tmp_path)
    for second in range(260):
        run.tick(events(run.now + 121, run.now + 122) * (9 if second == 100 else 1))
    assert (outline(run.alerts), run.skipped) == ([("_monitor", "firing"), ("counts", "firing")], {})
    assert run.alerts[1].value == 90


def test_rows_that_are_always_fast_do_not_take_over_when_the_others_pause(tmp_path):
    run = warm(tmp_path, COUNTS, POINTS)

    def rows_at(now, second):
        return [point(now + 600, "fast")] * (second % 4 == 0) + events(now, now + 1) * (
            not 50 <= second < 200
        )

    assert (spikes_found(run, 400, rows_at), run.skipped) == ((7, 7), {})
    fired = [
        alert.time[14:19] for alert in run.alerts if (alert.monitor, alert.status) == ("counts", "firing")
    ]
    assert fired[0] == "01:10" and fired[-1] < "03:40"


@pytest.mark.parametrize(("from_the_start", "late"), [(True, 600), (False, 300), (True, 100)])
def test_a_slow_partition_delays_the_others_briefly_and_is_named(tmp_path, from_the_start, late):
    run = Simulation(tmp_path, COUNTS | {"where": "host != 'slow'"}, POINTS | {"alert": {}}, partitions=3)
    run.tick(events(NOON - 900, NOON + 1) * 3, [0, 1], seconds=0)
    delays = []
    for second in range(500):
        lateness = late * (second < 400 and (from_the_start or second > 100))
        rows = events(run.now + 1, run.now + 2) * 3 + [point(run.now + 1 - lateness, "slow")]
        run.tick(rows, [0, 1] * 7 + [0, 2])
        delays.append(run.behind_the_clock)
        if second == 220:
            assert len(notices(run)) == 1
    assert max(delays[40:]) < 45 and max(delays[150:]) < 12
    (_, message), (resolved, _) = notices(run)
    assert "partition 2 are " in message and " late" in message and resolved == "resolved"
    assert all(alert.monitor == "_monitor" or alert.labels == {"host": "slow"} for alert in run.alerts)
    assert len(run.alerts) <= 4


@pytest.mark.parametrize("first_flush", [1, 30, 60])
def test_the_delay_of_a_producer_that_flushes_each_minute_is_learnt(tmp_path, first_flush):
    run, sent = Simulation(tmp_path, COUNTS, partitions=2), NOON + first_flush - 60
    run.tick(events(sent - 900, sent), seconds=0)
    for second in range(1, 900):
        flushes = second % 60 == first_flush % 60
        run.tick(events(sent, sent := run.now + 1) if flushes else [])
        if second == 400:
            run.restart()
    assert (run.alerts, run.skipped) == ([], {})
    run.wait(110)
    assert outline(run.alerts) == [("counts", "firing")]


def test_the_learnt_delay_shrinks_again_and_a_set_one_stays(tmp_path):
    for run, waits in ((warm(tmp_path / "learnt"), 60), (warm(tmp_path / "set", grace="10s"), 10)):
        run.wait(59)
        run.tick(events(run.now - 59, run.now + 1))
        assert waits <= run.pipeline.grace / 1e9 <= waits * 1.6
        for _ in range(900):
            run.tick(events(run.now + 1, run.now + 5), seconds=4)
        assert run.pipeline.grace / 1e9 == 10


@pytest.mark.parametrize("grace", [{}, {"grace": "10s"}])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_start_during_an_outage_catches_up_with_the_clock(tmp_path, restarts, grace):
    if restarts:
        run = warm(tmp_path, **grace)
        run.now += 300
        run.restart()
    else:
        run = Simulation(tmp_path, COUNTS, **grace)
        run.tick(events(NOON - 900, NOON - 300), seconds=0)
    run.wait(35 if restarts else 75)
    assert outline(run.alerts) == [("counts", "firing")] and run.behind_the_clock <= 11
    run.flow(80)
    assert (outline(run.alerts)[1:], run.skipped) == ([("counts", "resolved")], {})


@pytest.mark.parametrize("connection_lapses", [0, 3])
@pytest.mark.parametrize("site_was_up", [True, False])
def test_after_a_suspension_what_the_source_holds_decides(tmp_path, site_was_up, connection_lapses):
    run = warm(tmp_path)
    start, run.now = run.now, run.now + 60
    run.wait(connection_lapses, away=True)
    run.tick(events(start if site_was_up else start + 60, run.now + 1))
    run.flow(90)
    assert outline(run.alerts) == [("counts", "firing"), ("counts", "resolved")] * (not site_was_up)
    assert not run.skipped


def test_a_broker_that_goes_away_just_after_our_start_is_no_outage(tmp_path):
    run = warm(tmp_path)
    run.restart()
    run.tick(events(run.now, run.now + 8), seconds=8)
    run.flow(2)
    run.wait(20, away=True)
    run.flow(60)
    assert run.alerts == []


def test_a_site_that_is_still_down_when_the_broker_is_back_fires(tmp_path):
    run = warm(tmp_path)
    run.wait(300, away=True)
    run.wait(55)
    assert [alert.time for alert in run.alerts] == ["2026-03-02T12:05:50Z"]


def test_a_restart_in_the_repeated_hour_goes_on_in_it(tmp_path):
    second_pass = 1_792_890_000  # 2026-10-25T01:00Z, when Berlin's clocks go back to 02:00
    run = Simulation(tmp_path, POINTS | {"alert": {}}, now=second_pass - 7200, timezone="Europe/Berlin")
    for minute in range(240):
        local = datetime.fromtimestamp(run.now + 60, ZoneInfo("Europe/Berlin")).replace(tzinfo=None)
        run.tick([point(minute) | {"time": str(local)}], seconds=60)
        if minute in (100, 130, 150):
            run.checkpointer.commit([])
            run.restart(crash=minute == 150)
    assert (run.alerts, run.skipped) == ([], {})


@pytest.mark.parametrize("crash", [False, True])
def test_the_order_of_day_and_month_outlives_a_restart(tmp_path, crash):
    run = Simulation(tmp_path, POINTS)
    run.tick([point(0) | {"time": "28/02/2026 12:00"}])
    run.restart(crash)
    run.tick([point(0) | {"time": "02/03/2026 12:00"}])
    assert (run.skipped, run.pipeline.latest) == ({}, NOON * 10**9)


def seconds_until_an_outage_is_told(run):
    start, count = run.now, len(run.alerts)
    while ("counts", "firing") not in outline(run.alerts[count:]) and run.now < start + 600:
        run.tick(seconds=2)
    return run.now - start


def test_a_few_very_late_rows_are_not_waited_for(tmp_path):
    run = warm(tmp_path)
    for number in range(200):
        run.tick([point(run.now - 300)] * (number % 5 == 0) + events(run.now, run.now + 2), seconds=2)
    assert seconds_until_an_outage_is_told(run) <= 24


def test_a_long_grace_is_announced_while_it_lasts(tmp_path):
    run = warm(tmp_path)
    start = run.now
    run.wait(280)
    run.tick(events(start, run.now + 1))
    assert "buckets close after" in notices(run)[0][1]
    for _ in range(300):
        run.tick(events(run.now, run.now + 4), seconds=4)
    assert [status for status, _ in notices(run)] == ["firing", "resolved"]
    assert seconds_until_an_outage_is_told(run) <= 170


@pytest.mark.parametrize("monitor", [POINTS | {"alert": {}}, COUNTS | {"every": "1m"}])
def test_a_first_start_on_sparse_rows_that_are_always_delayed_raises_nothing(tmp_path, monitor):
    run = Simulation(tmp_path, monitor)
    run.tick([point(time, value=100) for time in range(NOON - 9000, NOON - 599, 60)], seconds=0)
    for step in range(1, 200):
        run.tick([point(run.now + 4 - 600, value=100)] * (step % 15 == 0), seconds=4)
    assert (run.alerts, run.skipped) == ([], {})


def test_producers_that_were_down_with_us_get_time_to_resend(tmp_path):
    run = warm(tmp_path)
    start, run.now = run.now, run.now + 600
    run.restart()
    run.wait(15)
    run.tick(events(start, run.now + 1))
    run.flow(40)
    assert (run.alerts, run.skipped) == ([], {})


@pytest.mark.parametrize("fast", ["a twentieth", "70 seconds"])
def test_fast_rows_in_a_backlog_cost_no_good_row(tmp_path, fast):
    run = warm(tmp_path, COUNTS | {"where": "host != 'fast'"})
    start, end = run.now, run.now + 1200
    run.now = end
    run.restart()
    for first in range(start, end, 10):
        ahead = 600 * (fast == "70 seconds" and 100 <= first - start < 170)
        rows = events(first + ahead, first + ahead + 10) + [point(first + 600, "fast")] * 2 * (not ahead)
        run.tick(rows, behind=[0] * (first + 10 < end), seconds=0.001)
    run.now = end
    run.flow(30)
    assert not run.skipped


@pytest.mark.parametrize("partition", [0, 3], ids=["one row among them", "a small partition"])
def test_punctual_rows_do_not_outvote_a_delayed_stream(tmp_path, partition):
    run = Simulation(tmp_path, COUNTS | {"where": "host != 'punctual'"}, partitions=4)
    run.tick(events(NOON - 1500, NOON - 600), [0, 1, 2], seconds=0)
    for step in range(60):
        punctual = [point(run.now + 4, "punctual")] * (step > 10 if partition else step == 30)
        run.tick(punctual + events(run.now - 600, run.now - 596), [partition] + [0, 1, 2] * 7, seconds=4)
    assert (run.alerts, run.skipped) == ([], {})


def test_times_cut_to_the_minute_raise_no_notice(tmp_path):
    run = Simulation(tmp_path, COUNTS | {"every": "1m"}, partitions=3)
    run.tick([point(time // 60 * 60) for time in range(NOON - 3000, NOON)], seconds=0)
    for step in range(200):
        run.tick([point((run.now + second) // 60 * 60) for second in (0, 1)], step % 3, seconds=2)
    assert (run.alerts, run.skipped) == ([], {})


def test_a_producer_that_flushes_is_learnt_after_an_old_backlog_too(tmp_path):
    run, sent = Simulation(tmp_path, COUNTS), NOON - 30
    run.tick(events(NOON - DAY - 900, NOON - DAY), seconds=0)
    for second in range(1, 240):
        run.tick(events(sent, sent := run.now + 1) if second % 60 == 30 else [])
    assert (run.alerts, run.skipped) == ([], {})


def test_a_new_monitor_costs_the_others_no_row_that_waits_for_the_clock(tmp_path):
    run = Simulation(tmp_path, COUNTS)
    run.tick(events(NOON - 600, NOON + 46), seconds=0)
    for second in range(130):
        run.tick(events(run.now + 46, run.now + 47))
        if second == 30:
            run.restart(monitors=[COUNTS, POINTS])
    assert (run.alerts, run.skipped) == ([], {})
