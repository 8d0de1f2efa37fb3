"""What the engine relies on in every detector."""

import copy
import pickle

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from stream_anomaly.config import Config
from stream_anomaly.engine.engine import Engine
from stream_anomaly.errors import InputError
from stream_anomaly.online import DETECTORS, make_detector
from tests.helpers import merged, random_cuts, run_engine, series, typed

POINTS = 700
SETTINGS = {
    "river": {"window": 400, "params": {"n_trees": 3, "height": 5, "window_size": 100}},
    "snapshot": {"method": "lof", "window": 200, "every": 20},
}
pytestmark = pytest.mark.parametrize("name", DETECTORS)


def host(label, seed, count=POINTS):
    """An hourly rhythm with a spike, an outage, a level shift, empty values, gaps and repeated times."""
    random = np.random.default_rng(seed)
    values = 500 + 100 * np.sin(np.arange(count) * 2 * np.pi / 24) + random.normal(0, 5, count)
    values[450] += 5000
    values[520:526] = 0
    values[600:] += 2000
    values[random.choice(400, 10)] = np.nan
    frame = series(values, "1h", host=label).assign(other=random.normal(50, 1, count))
    return merged(frame.drop(range(300, 304)), frame.iloc[[100, 200, 200]])


def settings(name):
    return {"type": name, **SETTINGS.get(name, {})}


def monitors(name):
    return [{"key": "host", "value": ["value", "other"], "detector": settings(name)}]


@pytest.fixture
def stream():
    return merged(host("a", 1), host("b", 2), host("c", 3))


def test_it_learns_first_and_then_finds_a_spike(name):
    alerts, scores = run_engine(monitors(name), host("a", 1))
    scores = scores[scores.metric == "value"]
    assert scores.score.iloc[:3].isna().all() or name == "snapshot"  # its first verdicts come later
    assert np.isfinite(scores.iloc[420:][["score", "expected", "lower", "upper"]]).all().all()
    assert (scores.lower <= scores.upper)[scores.score.notna()].all()
    assert any(
        alert.status == "firing" and alert.value > 5000 and alert.direction == "up" for alert in alerts
    )


def test_later_points_change_no_verdict(name):
    frame = host("a", 1)
    _, whole = run_engine(monitors(name), frame)
    _, start = run_engine(monitors(name), frame.iloc[:480])
    start = start[start.time < frame.time.iloc[450]]  # the end of a stream brings a snapshot forward
    assert_frame_equal(start, whole.iloc[: len(start)], check_exact=True)


@pytest.mark.parametrize("restart", [False, True], ids=["cut into batches", "saved and restored"])
def test_results_are_the_same_however_the_rows_come(name, stream, restart):
    alerts, scores = run_engine(monitors(name), stream)
    cuts = sorted({*range(1, 8), *random_cuts(len(stream), 40, seed=0)})
    cut_alerts, cut_scores = run_engine(monitors(name), stream, cuts, restart)
    assert alerts and cut_alerts == alerts
    assert_frame_equal(cut_scores, scores, check_exact=True)


def test_series_are_independent(name, stream):
    alerts, scores = run_engine(monitors(name), stream)
    own_alerts, own_scores = run_engine(monitors(name), stream[stream.host == "c"])
    assert own_alerts == [alert for alert in alerts if alert.labels == {"host": "c"}]
    assert_frame_equal(own_scores, scores[scores.host == "c"].reset_index(drop=True), check_exact=True)


def test_state_is_plain_and_stops_growing(name):
    engine, rows = Engine(Config.parse({"monitors": monitors(name)})), typed(host("a", 1, 6000))
    sizes = []
    for start in (0, 3000):
        engine.feed(rows.slice(start, 3000))
        saved = engine.save()
        assert not any(array.dtype.hasobject for array in saved.values())
        sizes.append(
            sum(array.nbytes for path, array in saved.items() if not path.endswith(("names", "rest")))
        )
    assert sizes[0] == sizes[1]


def test_update_agrees_with_the_engine_point_by_point_and_in_bulk(name):
    if name == "snapshot":
        pytest.skip("a snapshot's verdicts come later than their points, so it has no update")
    frame = host("a", 1).dropna()
    _, scores = run_engine([{"value": "value", "detector": settings(name)}], frame[["time", "value"]])
    one, all_at_once = make_detector(settings(name)), make_detector(settings(name))
    values = frame[["value"] if one.multivariate else "value"].to_numpy()
    np.testing.assert_array_equal(all_at_once.update(values, frame.time).score, scores.score)
    singly = []
    for value, time in zip(values, frame.time, strict=True):
        one = pickle.loads(pickle.dumps(one)) if len(singly) == 450 and name != "river" else one
        singly.append(one.update(value, time).score)
    np.testing.assert_array_equal(singly, scores.score)
    one, all_at_once = make_detector(settings(name)), make_detector(settings(name))
    singly = [one.update(value) for value in values[:300]]  # without times
    for field, column in zip(
        list(zip(*singly, strict=True))[:5], all_at_once.update(values[:300]), strict=False
    ):
        np.testing.assert_array_equal(field, column)


def test_a_copy_goes_on_by_itself(name):
    if name == "snapshot":
        pytest.skip("it has no update")
    used = make_detector(settings(name))
    values = host("a", 1).dropna()[["value"] if used.multivariate else "value"].to_numpy()
    expected = make_detector(settings(name)).update(values[:430]).score[420:]
    used.update(values[:419]), used.update(values[419])
    for own in [copy.copy(used), copy.deepcopy(used), used.model_copy(), used]:
        np.testing.assert_array_equal([own.update(value).score for value in values[420:430]], expected)
    if name in ("robust-z", "mahalanobis"):
        assert np.isnan(used.model_copy(update={"window": 500}).update(values[0]).score)
        assert used.model_copy(update={"threshold": 1e-9}).update(values[0] * 1.3).anomaly
    with pytest.raises(InputError, match="too large"):
        used.update(10**400)


@pytest.mark.parametrize("size", [1e-12, 1e15, -1e6])
def test_any_unit_will_do(name, size):
    frame = host("a", 1)[["time", "value"]]
    _, scores = run_engine(
        [{"value": "value", "detector": settings(name)}], frame.assign(value=frame.value * size)
    )
    assert scores.anomaly[scores.value.abs().idxmax()]
