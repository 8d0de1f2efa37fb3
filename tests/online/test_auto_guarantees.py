"""What `auto` promises whatever its model says, on random rhythms, volumes, steps and moments."""

import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.online.auto import Auto, model
from tests.helpers import START, firing, series
from training.measures import with_weights
from training.rhythms import day_shape

pytestmark = pytest.mark.parametrize("seed", range(8))
DAY = pd.Timedelta("1D")


def always(log_odds):
    """A model that has the same opinion of every point."""
    weights = np.zeros(1, model.MODEL)
    weights["generated"]["last"] = weights["real"]["last"] = log_odds
    return with_weights(weights)


def site(random, days, night=0.2, least=300):
    """The step, the points in a day, and the mean of each point."""
    step = random.choice([5, 15, 60])
    shape = night + day_shape(random, np.arange(days * 1440 // step) * step / 60 % 24)
    return f"{step}min", 1440 // step, least * 10 ** random.uniform(0, 2) * shape


def counts(random, mean):
    return random.poisson(mean * random.lognormal(0, 0.02, len(mean))).astype(float)


def alerts_from(result, time):
    return list(result.alerts[result.alerts.time >= time].itertuples())


def test_zero_at_a_busy_time_fires_and_stays_firing_though_the_model_is_silent(seed):
    random = np.random.default_rng(seed)
    step, a_day, mean = site(random, 45, night=0, least=30)
    mean[mean < 0.1 * mean.max()] = 0  # closed at night
    values = counts(random, mean)
    for day in (9, 16):  # old outages
        values[day * a_day : int((day + random.uniform(0.3, 1.5)) * a_day)] = 0
    busy = np.flatnonzero(mean[: a_day - 2] > 0.6 * mean.max())
    first = 25 * a_day + random.choice(busy)
    end = first + random.choice([1, 3, 12]) * a_day
    values[first:end] = 0
    result = sa.detect(series(values, step), detector=always(-100))
    fired, resolved = alerts_from(result, START + 20 * DAY)
    assert first <= (fired.time - START) // pd.Timedelta(step) <= first + 2 and fired.severity == "critical"
    assert result.scores.anomaly[first + 2 : end].all()
    assert (resolved.reason, resolved.ended) == ("recovered", START + end * pd.Timedelta(step))


@pytest.mark.parametrize("step", ["1min", "10min", "1h", "1D"])
def test_a_day_without_views_of_a_small_page_fires(seed, step):
    random, a_day = np.random.default_rng(seed), DAY // pd.Timedelta(step)
    shape = 0.2 + day_shape(random, np.arange(25 * a_day) * 24 / a_day % 24) if a_day > 1 else np.ones(25)
    values = random.poisson(1000 / a_day * shape / shape.mean())
    values[22 * a_day : 23 * a_day] = 0
    result = sa.detect(series(values, step), detector=always(-100))
    assert len(alerts_from(result, START + 22 * DAY)) >= 1
    assert result.scores.anomaly[22 * a_day + a_day // 2 : 23 * a_day].all()


def test_a_fall_by_a_third_or_more_stays_firing_for_a_day_and_then_is_learnt(seed):
    random = np.random.default_rng(seed)
    step, a_day, mean = site(random, 28)
    first = int(random.uniform(15, 20) * a_day)
    mean[first:] *= random.uniform(0.05, 2 / 3)
    began = START + first * pd.Timedelta(step)
    fired, resolved = alerts_from(sa.detect(series(counts(random, mean), step)), began)
    assert fired.time <= began + pd.Timedelta("3h") and fired.direction == "down"
    assert resolved.reason == "new_normal" and began + DAY <= resolved.time <= began + 2.5 * DAY


def test_a_slide_stays_firing_while_it_worsens(seed):
    random = np.random.default_rng(seed)
    step, a_day, mean = site(random, 30)
    first, length = int(random.uniform(15, 17) * a_day), int(random.uniform(2, 4) * a_day)
    mean[first:] *= np.interp(np.arange(len(mean) - first), [0, length], [1, random.uniform(0.1, 0.4)])
    began = START + first * pd.Timedelta(step)
    fired, resolved = alerts_from(sa.detect(series(counts(random, mean), step)), began)
    assert fired.time < began + 0.6 * length * pd.Timedelta(step)
    assert resolved.time > began + length * pd.Timedelta(step)


@pytest.mark.parametrize("factor", [0.5, 1.6])
def test_new_normal_after_sets_the_time(seed, factor):
    random = np.random.default_rng(seed)
    step, a_day, mean = site(random, 40)
    mean[15 * a_day : 36 * a_day] *= factor
    frame, began = series(counts(random, mean), step), START + 15 * DAY
    wait = random.choice([5, 12, 72]) * pd.Timedelta("1h")
    _, resolved, *_ = alerts_from(sa.detect(frame, new_normal_after=wait), began)
    assert began + wait <= resolved.ended <= began + 2 * wait + 2 * pd.Timedelta(step)
    _, resolved = alerts_from(sa.detect(frame, new_normal_after="never"), began)
    assert (
        resolved.reason == "recovered" and 0 <= (resolved.ended - START - 36 * DAY) / pd.Timedelta(step) <= 3
    )


def test_a_few_events_never_fire_though_the_model_is_eager(seed):
    random = np.random.default_rng(seed)
    times = START + pd.to_timedelta(np.sort(random.uniform(0, 30, 700)), "D")
    failed = np.zeros(700)
    failed[random.choice(np.arange(100, 700, 25), 10, replace=False)] = 1
    payments = pd.DataFrame({"time": times, "failed": failed})
    assert firing(sa.detect(payments, value="failed", every="15m", agg="mean", detector=always(100))).empty


@pytest.mark.parametrize("sensitivity", [0.3, 1, 4])
def test_a_value_leaves_its_band_just_when_it_is_anomalous(seed, sensitivity):
    random = np.random.default_rng(seed)
    _, _, mean = site(random, 40, least=0.3)
    values = counts(random, mean) * random.choice([1, 0.37]) - random.choice([0, 50])
    for first in random.integers(100, len(values), 12):
        part = values[first : first + random.integers(1, 60)]
        part[:] = part * random.choice([0, 0.5, 3]) if random.random() < 0.7 else part[0]
    values[-20] += 1000 * np.abs(values).max()
    verdict = Auto(sensitivity=sensitivity).update(values)
    assert verdict.anomaly.any() and np.isfinite(verdict.score[60:]).all()
    assert (verdict.anomaly == ((values < verdict.lower) | (values > verdict.upper))).all()
    assert ((verdict.lower <= verdict.expected) & (verdict.expected <= verdict.upper))[60:].all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_larger_departure_scores_more(seed, sign):
    random = np.random.default_rng(seed)
    values = random.normal(1000, 10, random.integers(500, 5000))
    scores = [
        Auto().update(np.append(values, 1000 + sign * size)).score[-1] for size in 40 * 1.5 ** np.arange(8)
    ]
    assert (np.diff(scores) > 0).all() and scores[0] < 1 < scores[3] and scores[-1] > 2


def test_a_day_without_orders_fires_though_refunds_have_made_sums_negative(seed):
    random, hours = (
        np.random.default_rng(seed),
        pd.date_range("2026-01-05", periods=42 * 24, freq="h", tz="UTC"),
    )
    lost = hours.floor("D") == hours[-48]
    orders = random.poisson(10 - 8 * np.cos(hours.hour / 24 * 2 * np.pi)) * ~lost
    amounts = random.lognormal(3, 1.1, orders.sum()) * np.where(random.random(orders.sum()) < 0.04, -1, 1)
    events = pd.DataFrame({"time": hours.repeat(orders), "amount": amounts})
    scores = sa.detect(events, time="time", value="amount", every="1h", agg="sum").scores
    assert (scores.value < 0).any()
    assert scores.anomaly[scores.time.isin(hours[lost][14:])].tolist() == [True] * 10
