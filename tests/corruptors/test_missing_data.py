"""`MissingDataCorruptor`: its mechanisms and pivots."""

import numpy as np
import pytest
from helpers import KEY
from scipy import stats
from sklearn.linear_model import LogisticRegression

import synthbench_jax as sb

MEANS, STDS = [0, 5, 1000], [1, 2, 30]
LARGE_X = np.random.default_rng(1).normal(size=(100_000, 3)).astype(np.float32) * STDS + MEANS


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("mechanism", "pivot"), [("mar", None), ("mar", "y"), ("mnar", None)])
def test_missingness_is_logistic_in_its_predictor(mechanism, pivot):
    y = np.random.default_rng(2).exponential(size=len(LARGE_X))
    corruptor = sb.MissingDataCorruptor(proportion=0.2, mechanism=mechanism, pivot_col=pivot)
    is_missing = np.isnan(corruptor.corrupt(LARGE_X, {}, 0, y=y)[0])
    has_feature_pivot = (mechanism, pivot) == ("mar", None)
    np.testing.assert_allclose(
        is_missing.mean(0), [0 if has_feature_pivot else 0.2, 0.2, 0.2], atol=0.004
    )
    fit = LogisticRegression().fit(stats.zscore(np.c_[LARGE_X, y]), is_missing[:, 2])
    predictor_index = 2 if mechanism == "mnar" else 0 if has_feature_pivot else 3
    np.testing.assert_allclose(fit.coef_[0], 3 * np.eye(4)[predictor_index], atol=0.08)


@pytest.mark.parametrize(
    "kind", ["constant", "two values", "some missing", "all missing", "one outlier"]
)
def test_a_degenerate_pivot_still_gives_the_proportion(kind):
    values, z = LARGE_X.astype(np.float32), LARGE_X[:, 0]
    values[:, 0] = {
        "constant": 0.1,
        "two values": z > 1,
        "some missing": np.where(LARGE_X[:, 1] > 5, np.nan, z),
        "all missing": np.nan,
        "one outlier": z == z.max(),
    }[kind]
    corrupted, _ = sb.MissingDataCorruptor(proportion=0.1, mechanism="mar").corrupt(values, {}, 0)
    np.testing.assert_allclose(np.isnan(corrupted[:, 1:]).mean(0), 0.1, atol=0.004)
    if kind == "some missing":
        assert np.isnan(corrupted[np.isnan(values[:, 0]), 1]).mean() == pytest.approx(
            0.1, abs=0.005
        )


def test_a_missing_pivot_label_gives_the_marginal_missingness_probability():
    y = np.resize(np.int32([-1, 0, 1]), len(LARGE_X))
    data = sb.Dataset(LARGE_X.astype(np.float32), y, n_classes=2)
    is_missing = np.isnan(sb.MissingDataCorruptor(proportion=0.3, pivot_col="y")(KEY, data).X)
    assert is_missing[y == -1].mean() == pytest.approx(0.3, abs=0.005)


def test_setting_a_pivot_selects_the_mar_mechanism():
    expected = sb.MissingDataCorruptor(mechanism="mar", pivot_col="y")
    assert sb.MissingDataCorruptor(pivot_col="y") == expected
    assert sb.MissingDataCorruptor().replace(pivot_col="y") == expected
    assert sb.MissingDataCorruptor(pivot_col=0).mechanism == "mar"
    assert expected.replace(mechanism="mcar") == sb.MissingDataCorruptor()
    for mechanism in ("mcar", "mnar"):
        with pytest.raises(ValueError, match=f"'{mechanism}' does not use pivot_col='y'"):
            sb.MissingDataCorruptor(mechanism=mechanism, pivot_col="y")
