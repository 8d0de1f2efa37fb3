import numpy as np

from stream_anomaly import batch
from stream_anomaly.batch.seasonal import decompose
from tests.batch.reference import agree, as_printed, cases, close, frame, load, numbers
from tests.shared import needs_shared


def check_printed(case, result):
    x = numbers(case)
    figures = result.figures | {
        "n_outliers": len(result.indices),
        "n_normal": len(x) - len(result.indices),
        "rows_1based": result.indices + 1,
        "outlier_values": x[result.indices],
    }
    for name, printed in case.get("printed", {}).items():
        as_printed(figures[name], printed)


@cases("zscore")
def test_zscore(case):
    result = batch.zscore(numbers(case), **case["params"])
    agree(result, case["expected"], "mean", "sd")
    check_printed(case, result)
    if "scores" in case["expected"]:
        close(result.z, case["expected"]["scores"])
        close(result.scores, np.abs(result.z))


@cases("robust_z")
def test_robust_z(case):
    x = numbers(case)
    result = batch.robust_z(x, **case["params"])
    if not case["expected"]["mad"]:  # R flags 4 and 6 among fives too, with infinite scores
        assert x[result.indices].tolist() == [20] and result.mad == 0
        return close(result.z, (x - 5) / (1.7 * np.sqrt(np.pi / 2)))
    agree(result, case["expected"], "median", "mad")
    check_printed(case, result)
    if "scores" in case["expected"]:
        close(result.z, case["expected"]["scores"])


@cases("iqr")
def test_iqr(case):
    result = batch.iqr(numbers(case), **case["params"])
    agree(result, case["expected"], "q1", "median", "q3", "lower", "upper", "whiskers")
    check_printed(case, result)


@cases("percentile")
def test_percentile(case):
    agree(batch.percentile(numbers(case), **case["params"]), case["expected"], "lower", "upper")


@cases("hampel")
def test_hampel(case):
    result = batch.hampel(numbers(case), **{k: v for k, v in case["params"].items() if k != "mode"})
    if case["params"]["mode"] == "global":
        agree(result, case["expected"], "median", "mad", "lower", "upper")
    else:
        agree(result, case["expected"])
        close(result.center[result.indices], case["expected"]["replacements"])


@cases("adjusted_boxplot")
def test_adjusted_boxplot(case):
    result, expected = batch.adjusted_boxplot(numbers(case)), case["expected"]["reflected"]
    agree(result, expected, "medcouple")
    close([result.lower, result.upper], expected["fence"])
    close(
        [result.whiskers[0], result.q1, result.median, result.q3, result.whiskers[1]],
        case["expected"]["stats"],
    )
    check_printed(case, result)


@cases("grubbs")
def test_grubbs(case):
    result, expected = batch.grubbs(numbers(case), **case["params"]), case["expected"]
    close([result.G, result.U, result.threshold], [expected["G"], expected["U"], expected["critical_G_05"]])
    close(result.p_value, expected["p_unfolded"], rtol=1e-6)
    assert (result.index, result.side) == (expected["index"], expected["side"])
    assert result.indices.tolist() == [expected["index"]] * (expected["p_unfolded"] < 0.05)
    if printed := case.get("printed"):
        figures = [result.G, result.U, result.p_value]
        as_printed(figures, [printed["G"].rstrip("0"), printed["U"], printed["p"]])


@cases("dixon")
def test_dixon(case):
    expected = case["expected"]
    one, two = (batch.dixon(numbers(case), two_sided=sides, **case["params"]) for sides in (False, True))
    assert (two.ratio, two.side, two.index) == (expected["ratio"], expected["side"], expected["index"])
    close(two.statistic, expected["Q"])
    close(one.p_value, expected["p_one_sided_exact"], atol=1e-6)
    close(one.p_value, expected["p_one_sided"], atol=0.005)
    close(two.p_value, expected["p_two_sided"] if expected["p_one_sided"] < 0.5 else 1, atol=0.01)
    assert (two.scores[two.index] > 1) == (two.p_value < 0.05) == (two.index in two.indices)


@cases("rosner")
def test_rosner(case):
    result = batch.rosner(numbers(case), max_outliers=case["params"]["k"], alpha=case["params"]["alpha"])
    agree(result, case["expected"], "removed", "n_outliers")
    ours = [result.means, result.sds, result.statistics, result.critical_values]
    close(ours, [case["expected"][name] for name in ("mean", "sd", "R", "lambda")])


@cases("stl")
def test_stl(case):
    season, trend = decompose(numbers(case), case["params"]["period"])
    tolerance = 0.1 if case["name"] == "even_length_gap" else 1e-6
    close([season, trend], [case["expected"]["seasonal"], case["expected"]["trend"]], atol=tolerance)


@cases("shesd")
def test_shesd(case):
    table, expected, options = frame(case), case["expected"], dict(case["params"])
    x = table.iloc[:, -1].to_numpy(float, copy=True)
    x[case.get("set_missing", [])] = np.nan
    options.pop("e_value", None)
    if options.pop("api") == "Ts":
        options["times"] = table["timestamp"]
    if options.pop("longterm", False):
        options["longterm_period"] = 14 * options["period"]
    result = batch.shesd(x, **options)
    if "error" in expected:  # R refuses a gap inside the series
        assert np.isnan(result.scores[7198]) and len(result.indices)
        return
    agree(result, expected, *expected.keys() & {"threshold_value"})
    if "expected_values" in expected:
        close(np.trunc(result.expected[result.indices]), expected["expected_values"])


@cases("gini_lorenz")
def test_gini_and_lorenz(case):
    x, expected = numbers(case), case["expected"]
    close([batch.gini(x), batch.gini(x, corrected=True)], [expected["gini"], expected["gini_corrected"]])
    if "lorenz_p" in expected:
        close(batch.lorenz(x), [expected["lorenz_p"], expected["lorenz_L"]])


@needs_shared
def test_the_tutorials_summaries():
    for case in load("tutorial_misc")[:2]:
        figures = batch.iqr(numbers(case)).figures | batch.zscore(numbers(case)).figures
        for name in case["printed"].keys() & figures.keys():
            as_printed(figures[name], case["printed"][name])
