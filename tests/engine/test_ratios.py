import numpy as np
import pandas as pd
import pytest

import stream_anomaly as sa
from stream_anomaly.errors import InputError
from tests.helpers import at, events, firing, random_cuts, run_engine, series

Z = {"type": "robust-z", "window": 50, "threshold": 6}
RATIO = {"every": "1m", "agg": "ratio", "value": "paid", "per": "viewed", "detector": Z}


def test_a_ratio_divides_the_sums_of_columns_that_different_rows_fill():
    rows = [(0, 1, None), (0, None, 3), (0, 1, 5), (1, 2, None), (2, None, 4), (3, 1, 0.5)]
    frame = pd.DataFrame(
        [(at(minute), *cells) for minute, *cells in rows], columns=["time", "paid", "viewed"]
    )
    _, scores = run_engine([RATIO], frame)
    assert scores[["time", "value"]].to_numpy().tolist() == [[at(0), 0.25], [at(2), 0], [at(3), 2]]
    _, scores = run_engine([RATIO | {"per": None}], frame)
    assert scores.value.tolist() == [2 / 3, 2, 0, 1]


def test_the_denominator_is_the_weight():
    seen = []

    class Spy(sa.online.RobustZ):
        def judge(self, state, points, out):
            seen.extend(points.weight)

    frame = events([2, 3, 1]).assign(paid=1, other=2, viewed=[10, 20, 1, 2, 3, 7])
    run_engine([RATIO | {"detector": Spy(), "value": ["paid", "other"]}], frame)
    assert seen == [6, 6]  # the first and last buckets are partial


def test_a_fall_in_conversion_fires_and_a_fall_in_traffic_does_not():
    views = np.where(np.arange(200) // 10 == 12, 300, 1000)
    paid = np.round(views * (0.2 + 0.01 * np.sin(np.arange(200))) * np.where(np.arange(200) == 160, 0.5, 1))
    result = sa.detect(series(paid).assign(viewed=views), every="1m", value="value", per="viewed", detector=Z)
    assert firing(result).time.tolist() == [at(160)]
    assert firing(result).message.item().startswith("value per viewed fell to 1")


@pytest.mark.parametrize("restart", [False, True])
def test_a_band_stays_within_0_and_1_while_the_values_do(restart):
    paid = np.random.default_rng(0).integers(0, 11, 200).astype(float)
    paid[150] = 12
    frame = pd.concat([series(paid, shop="a"), series(paid.clip(0, 10), shop="b")]).sort_values("time")
    frame = frame.rename(columns={"value": "paid"}).assign(viewed=10)
    _, scores = run_engine([RATIO | {"key": "shop"}], frame, random_cuts(400, 9, 0), restart)
    scores = scores.dropna()
    no_share = (scores.shop == "a") & (scores.time >= at(150))
    assert (scores.lower == 0).all()
    assert (scores.upper[~no_share] == 1).all()
    assert (scores.upper[no_share] > 1).all()


def test_fractional_denominators_add_up_alike_in_any_batches():
    frame = events([300] * 4)
    frame["paid"], frame["viewed"] = np.random.default_rng(0).random((2, 1200))
    pd.testing.assert_frame_equal(
        run_engine([RATIO], frame)[1],
        run_engine([RATIO], frame, random_cuts(1200, 30, 1), restart=True)[1],
        check_exact=True,
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"value": "a", "per": "b"}, "needs `every`"),
        ({"value": "a", "per": "b", "every": "1m", "agg": "sum"}, "can't go with agg sum"),
        ({"per": "b", "every": "1m"}, "needs `value`"),
    ],
)
def test_a_ratio_that_lacks_a_part_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        sa.Stream(**options)


@pytest.mark.parametrize(
    ("scale", "words"), [(1, "at 50%, above its limit of 30%"), (0.9, "at 0.45, above its limit of 0.3")]
)
def test_a_mean_of_flags_is_a_share(scale, words):
    frame = events([20] * 60)
    failed = np.arange(1200) % 20 < np.where(frame.time >= at(50), 10, np.arange(1200) // 20 % 3)
    result = sa.detect(frame.assign(failed=failed * scale), every="1m", agg="mean", detector=Z, above=0.3)
    assert firing(result).message.item().endswith(words)
    assert (result.scores.lower.min() == 0) == (scale == 1)
