from typing import ClassVar

import numpy as np
import pytest

from stream_anomaly.config import Config
from stream_anomaly.engine import detector_state
from stream_anomaly.engine.engine import Engine
from stream_anomaly.online import Detector
from tests.helpers import at, merged, noise, series, typed

MONITOR = {"value": "value", "detector": {"type": "robust-z"}}
ROWS = typed(series([*noise(100), *[500] * 4, *noise(50)]))


def engine_for(monitor=MONITOR, **config):
    return Engine(Config.parse({"monitors": [monitor], **config}))


@pytest.fixture
def saved_while_firing():
    engine = engine_for()
    (alert,) = engine.feed(ROWS[:102])
    return engine.save(), alert


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"detector": {"type": "robust-z", "threshold": 20}},
        {"detector": {"type": "robust-z", "window": 40}},
        {"alert": {"direction": "up"}},
    ],
)
def test_the_incident_goes_on_after_a_restart(saved_while_firing, change):
    saved, first = saved_while_firing
    engine = engine_for(MONITOR | change, derive={"unused": "1"})
    assert engine.restore(saved) == [] and engine.firing() == [first]
    (last,) = engine.feed(ROWS[102:])
    assert (last.incident, last.status) == (first.incident, "resolved")
    learns_afresh = "window" in change.get("detector", {})
    assert last.time == ("2026-03-02T02:16:00Z" if learns_afresh else "2026-03-02T01:48:00Z")


@pytest.mark.parametrize(
    "config", [{"monitor": MONITOR | {"name": "other"}}, {"derive": {"value": "2 * raw"}}]
)
def test_a_monitor_that_sees_other_points_starts_afresh_and_closes_its_incident(saved_while_firing, config):
    saved, first = saved_while_firing
    engine = engine_for(**config)
    assert [(alert.incident, alert.reason) for alert in engine.restore(saved)] == [
        (first.incident, "expired")
    ]
    assert engine.summaries()[0].series == 0


def test_only_changed_blocks_are_saved_again():
    engine = engine_for(MONITOR | {"key": "host"})
    engine.feed(typed(merged(series([1.0] * 3000).assign(host=[f"h{n}" for n in range(3000)]))))
    full = {name: np.asarray(own) for name, own in engine.save(changed_only=True).items()}
    engine.feed(typed(series([1.0], start=at(5000), host="h0")))
    again = engine.save(changed_only=True)
    assert again.keys() == full.keys()
    assert (
        sum(np.asarray(new).nbytes for new in again.values() if new is not None)
        < sum(old.nbytes for old in full.values()) / 2
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_save_that_is_read_later_has_the_state_of_its_own_time(seed):
    """Meanwhile series are judged, some of them often, new ones come, and old ones expire."""
    random = np.random.default_rng(seed)
    engine = engine_for(MONITOR | {"key": "host", "expire": "30m"})

    def feed(minute, hosts):
        rows = series(random.normal(100, 5, len(hosts))).assign(time=at(minute), host=hosts.astype(str))
        engine.feed(rows := typed(rows), until := rows["time"][0].as_py())
        engine.expire(until)

    for minute in range(3):
        feed(minute, np.arange(2500))
    later, expected = engine.save(changed_only=True), engine.save()
    names = random.permutation([name for name in later if "/detector/" in name]).tolist()
    for minute in range(3, 50):
        feed(minute, np.append(random.choice(np.arange(5, 3000), 40, replace=False), np.arange(5)))
        if minute % 12 == 0:
            name = names.pop()
            assert np.asarray(later[name]).tobytes() == expected[name].tobytes()
    assert engine.summaries()[0].series < 2000
    for name in names:
        assert np.asarray(later[name]).tobytes() == expected[name].tobytes()


@pytest.mark.parametrize("detector", ["robust-z", {"type": "snapshot", "method": "iqr"}])
def test_a_restored_engine_saves_everything_even_after_a_whole_save(detector):
    first, second = (engine_for(MONITOR | {"detector": detector}) for _ in range(2))
    first.feed(typed(series([1.0, 2.0, 3.0])))
    second.restore(first.save())
    names = second.save().keys()
    assert {name for name, own in second.save(changed_only=True).items() if own is not None} == names


class Failing(Detector):
    name = "failing"
    limit: ClassVar[float] = 1

    def allocate(self, series, columns):
        return {"points": np.zeros(series)}

    def judge(self, state, points, out):
        state["points"][points.series] += 1
        if state["points"].max() > 1:
            raise ZeroDivisionError


def test_a_save_that_is_read_later_has_nothing_of_a_step_that_failed():
    engine = engine_for(MONITOR | {"detector": Failing()})
    engine.feed(ROWS[:1])
    (later,) = (own for name, own in engine.save(changed_only=True).items() if "/detector/" in name)
    with pytest.raises(ZeroDivisionError):
        engine.feed(ROWS[1:2])
    assert np.asarray(later).tolist() == [1]


def test_threads_change_neither_the_state_nor_a_save_that_is_read_later(monkeypatch):
    hosts = np.arange(3000).astype(str)
    rows = typed(merged(*(series(noise(3000, seed=n)).assign(time=at(n), host=hosts) for n in range(4))))

    def arrays(saved):
        return {name: np.asarray(own).tobytes() for name, own in saved.items() if "/detector/" in name}

    def run(points_for_threads):
        monkeypatch.setattr(detector_state, "_POINTS_FOR_THREADS", points_for_threads)
        engine = engine_for(MONITOR | {"key": "host"})
        engine.feed(rows[:2500])
        later = engine.save(changed_only=True)
        engine.feed(rows[2500:])
        return arrays(later), arrays(engine.save())

    assert run(1) == run(len(rows))
