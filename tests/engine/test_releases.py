"""Events that move from one version to another raise no alert, and a version that is broken does."""

import numpy as np
import pandas as pd
import pytest

from tests.engine.test_dimensions import DAY, FAILURES, LATE, VIEWS, alerts_of, pages, shop
from tests.helpers import at

BEGIN = LATE - 24


def release(length, *changes, old="ios-1", new="ios-3", arriving=1, failing=0.02, days=6):
    """The new version takes the old ones' views at an even pace. A part of them may not arrive."""
    frame, random = shop(*changes, buckets=BEGIN + days * DAY), np.random.default_rng(1)
    part = ((frame.time - at(BEGIN, "15min")) / pd.Timedelta(length)).clip(0, 1)
    moved = random.binomial(frame.views, part * frame.version.str.match(old))
    stayed = frame.assign(views=frame.views - moved)
    arrived = frame.assign(views=random.binomial(moved, arriving), version=new)
    frames = [
        own.assign(failed=random.binomial(own.views, rate))
        for own, rate in [(stayed, 0.02), (arrived, failing)]
    ]
    return pd.concat(frames).query("views > 0").sort_values("time", kind="stable", ignore_index=True)


def first_causes(monitor, frame):
    return [(direction, causes[0].get("version")) for direction, causes in pages(alerts_of(monitor, frame))]


@pytest.mark.parametrize("length", ["1min", "3h", "12h", "2D", "5D"])
@pytest.mark.parametrize("old", ["ios-1", "ios", ".*"])
def test_a_release_is_no_incident(length, old):
    assert alerts_of(VIEWS, release(length, old=old)) == []


@pytest.mark.parametrize("length", ["6h", "2D"])
def test_nor_is_a_slow_move_to_a_known_version(length):
    assert alerts_of(VIEWS, release(length, new="ios-2")) == []


def test_nor_is_the_first_release_after_a_single_version():
    frame = release("1D", old=".*")
    assert (
        alerts_of(VIEWS, frame.assign(version=frame.version.where(frame.version == "ios-3", "first"))) == []
    )


def test_a_failover_is_an_incident():
    assert first_causes(VIEWS, release("1min", new="ios-2", days=1)) == [("down", "ios-1")]


@pytest.mark.parametrize("length", ["1min", "12h", "2D"])
def test_a_version_that_loses_its_users_is_an_incident(length):
    found = pages(alerts_of(VIEWS, release(length, arriving=0, days=3)))
    assert [(direction, causes[0]["version"]) for direction, causes in found if causes] == [("down", "ios-1")]


@pytest.mark.parametrize("length", ["1min", "12h", "2D"])
def test_a_version_that_fails_more_is_named(length):
    assert alerts_of(FAILURES, release(length, days=3)) == []
    assert first_causes(FAILURES, release(length, failing=0.12, days=1)) == [("up", "ios-3")]


def test_a_version_that_never_converts_is_named():
    assert first_causes(FAILURES, release("12h", failing=0, days=1)) == [("down", "ios-3")]


@pytest.mark.parametrize(("name", "text"), [("version", "web"), ("version", "ios-3"), ("country", "NL")])
def test_an_outage_during_a_release_is_an_incident(name, text):
    frame = release("12h", days=1)
    frame = frame[(frame[name] != text) | ~frame.time.between(at(LATE, "15min"), at(LATE + 11, "15min"))]
    direction, causes = pages(alerts_of(VIEWS, frame))[0]
    assert (direction, [*causes[0].values()]) == ("down", [text])
