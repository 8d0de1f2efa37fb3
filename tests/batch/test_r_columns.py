import numpy as np
import pandas as pd
import pytest

from stream_anomaly import batch
from stream_anomaly.batch.mcd_factors import consistency_factor
from tests.batch.reference import agree, as_printed, cases, close, frame, load, numbers
from tests.shared import SHARED, needs_shared


@cases("mahalanobis")
def test_mahalanobis(case):
    expected = case["expected"]
    for level in expected["chi_square"]:
        result = batch.mahalanobis(frame(case), prob=level["prob"])
        agree(result, expected | level, "center", "cov")
        close(result.scores, expected["d2"])
        close(result.threshold, level["cutoff"])
    if cutoff := case["params"].get("fixed_cutoff"):
        assert np.flatnonzero(result.scores > cutoff).tolist() == expected["fixed_cutoff_outliers"]
    for name, printed in case.get("printed", {}).items():
        as_printed(result.figures[name], printed)


@needs_shared
def test_chi_square_cutoffs():
    case, random = load("tutorial_misc")[2], np.random.default_rng(0)
    cutoffs = [batch.mahalanobis(random.normal(size=(30, p)), prob=0.999).threshold for p in case["input"]]
    close(cutoffs, case["expected"]["cutoffs"])


@cases("mcd")
def test_mcd(case):
    result, raw = batch.mcd(frame(case), alpha=case["params"]["alpha"]), case["expected"]["raw"]
    assert result.best.tolist() == raw["best"]
    close([result.h, result.log_det], [case["expected"]["h"], raw["log_det"]])
    for name in ("center", "cov", "consistency_factor", "small_sample_factor", "outliers"):
        close(result.figures[f"raw_{name}"], raw[name])
    expected = case["expected"]["reweighted_0_99"]
    agree(result, expected, "center", "cov", "consistency_factor", "small_sample_factor")
    close(result.scores, expected["d2"])


@needs_shared
def test_mcd_with_the_older_factor_is_the_tutorials():
    case = load("mcd")[0]
    result = batch.mcd(frame(case))
    older = consistency_factor(2, 1 - len(result.raw_outliers) / len(result.scores))
    as_printed(result.cov * older / result.consistency_factor, case["printed"]["cov"])
    as_printed(result.center, case["printed"]["center"])


@cases("bagplot")
def test_bagplot(case):
    x, expected = numbers(case), case["expected"]
    result = batch.bagplot(x)
    assert result.depths.tolist() == expected["exact_depths"]
    assert result.max_depth == expected["exact_max_depth"]
    close(result.center, expected["exact_depth_median"], rtol=1e-7)
    assert (np.abs(result.center - expected["center"]) < 0.05 * x.std(axis=0, ddof=1)).all()
    for row in set(result.indices) ^ set(expected["outliers"]):
        assert 2.7 < expected["bag_ratio"][row] < 3.3
    if printed := case.get("printed"):
        assert sorted(case["row_names"][row] for row in result.indices) == printed["outlier_names"]


@cases("knn")
def test_knn(case):
    result = batch.knn(frame(case), **case["params"])
    assert result.scores.argmax() == case["expected"]["argmax"]
    for name in case["expected"].keys() - {"argmax"}:
        close(getattr(result, name), case["expected"][name])
    if printed := case.get("printed"):
        top = [*numbers(case)[result.scores.argmax()], result.scores.max()]
        as_printed(top, [printed["top_x"], printed["top_y"], printed["top_score"]])


@cases("lof")
def test_lof(case):
    scores = batch.lof(frame(case), k=case["params"]["k"], standardize=case["params"]["standardize"]).scores
    expected = np.array(case["expected"]["scores"], float)
    assert np.isfinite(scores).all()
    close(scores[np.isfinite(expected)], expected[np.isfinite(expected)])


@cases("gower")
def test_gower_distances(case):
    table, expected = frame(case), case["expected"]
    pairs = np.triu_indices(len(table), 1)
    close(batch.gower_distances(table)[pairs], expected["condensed"])
    as_factor = expected.get("condensed_logical_as_factor", expected["condensed"])
    close(batch.gower_distances(table, logical="factor")[pairs], as_factor)


@cases("gower_lof")
def test_gower_lof(case):
    close(batch.gower_lof(frame(case), k=case["params"]["k"]).scores, case["expected"]["scores"])


def roc_auc(scores, labels):
    ranks = pd.Series(scores).rank()[labels == 1]
    return (ranks.mean() - (len(ranks) + 1) / 2) / (labels == 0).sum()


@needs_shared
def test_isolation_forest_ranks_as_well_as_scikit_learn():
    tables = [pd.read_csv(path) for path in (SHARED / "data/tables").glob("*.csv.gz")]
    areas = [
        roc_auc(batch.isolation_forest(table.drop(columns="label"), seed=seed).scores, table.label)
        for table in tables
        for seed in range(5)
    ]
    assert np.mean(areas) == pytest.approx(0.9, abs=0.01)  # scikit-learn 1.9's mean over ten seeds


@needs_shared
def test_mcd_flags_a_small_part_of_each_real_table():
    shares = [
        batch.mcd(pd.read_csv(path).drop(columns="label")).outliers.mean()
        for path in (SHARED / "data/tables").glob("*.csv.gz")
    ]
    assert len(shares) == 8 and max(shares) < 0.19
