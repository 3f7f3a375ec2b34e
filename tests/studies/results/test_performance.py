"""`performance`: the values of the measures, their MCSEs, and input validation."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import synthbench_jax as sb

RNG = np.random.default_rng(0)


def test_measures_match_a_manual_calculation():
    measured = sb.performance([1, 2, 3, 6], se=[1, 1, 1, 1], truth=2)
    E, kurtosis = (14 / 3) ** 0.5, 2
    relative_error = ((kurtosis - 1 / 3) / 4) ** 0.5 / 2
    assert measured == {
        "bias": pytest.approx((1, E / 2)),
        "median_bias": (0.5, pytest.approx(1.25, rel=0.1)),
        "interval_width": pytest.approx((2 * stats.norm.ppf(0.975), 0)),
        "empirical_se": pytest.approx((E, E * relative_error)),
        "mse": pytest.approx((4.5, 59**0.5 / 2)),
        "rmse": pytest.approx((4.5**0.5, 59**0.5 / 2 / (2 * 4.5**0.5))),
        "median_absolute_error": (1, pytest.approx(1, rel=0.1)),
        "model_se": (1, 0),
        "relative_se_error": pytest.approx((100 / E - 100, 100 / E * relative_error)),
        "coverage": pytest.approx((0.75, 3**0.5 / 8)),
        # One interval covers 3 + E and two cover 3 - E, so the slope is -1 / (8 E).
        "bias_eliminated_coverage": pytest.approx(
            (0.5, np.std(np.array([0, 1, 1, 0]) - np.array([-2, -1, 0, 3]) / (8 * E)) / 2)
        ),
        "rejection_rate": pytest.approx((0.75, 3**0.5 / 8)),
    }


@pytest.mark.parametrize("truth", [0.3, RNG.normal(size=(400, 1500))], ids=["fixed", "varying"])
def test_each_mcse_is_the_sd_of_its_measure_over_repeated_studies(truth):
    estimate = 0.9 * truth + 0.2 * RNG.normal(size=(400, 1500))
    se = 0.2 * np.sqrt(RNG.chisquare(8, estimate.shape) / 8)
    measured = sb.performance(estimate, se, truth)
    for name, (values, errors) in measured.items():
        assert values.std() == pytest.approx(errors.mean(), rel=0.1), name
    assert measured["bias"][0] == pytest.approx((estimate - truth).mean(0))
    assert measured["median_absolute_error"][0] == pytest.approx(
        np.median(abs(estimate - truth), 0)
    )
    assert ("error_slope" in measured) == bool(np.ndim(truth))
    if np.ndim(truth):
        assert measured["error_slope"][0].mean() == pytest.approx(-0.1, abs=0.002)


DISTRIBUTIONS = {"normal": stats.norm(), "gamma": stats.gamma(2), "laplace": stats.laplace()}


def assert_mcse_intervals_cover(values, errors, expected, name):
    """Assert 95% coverage of `expected`, within three binomial standard errors of 1,000 studies."""
    assert np.mean(abs(values - expected) <= 1.96 * errors) == pytest.approx(0.95, abs=0.021), name
    assert values.std() == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.07), name


@pytest.mark.parametrize("distribution", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_mcse_intervals_cover_for_skewed_and_heavy_tailed_estimates(distribution):
    mean, sd, truth = distribution.mean(), distribution.std(), distribution.mean() - 0.2
    estimate = distribution.rvs((2000, 1000), np.random.default_rng(1))
    margin, mse = stats.norm.ppf(0.975) * sd, sd**2 + 0.2**2

    def compute_coverage(center, margin):
        return distribution.cdf(center + margin) - distribution.cdf(center - margin)

    expected = {
        "bias": 0.2,
        "median_bias": distribution.median() - truth,
        "empirical_se": sd,
        "mse": mse,
        "rmse": mse**0.5,
        "median_absolute_error": optimize.brentq(lambda x: compute_coverage(truth, x) - 0.5, 0, 9),
        "relative_se_error": 0,
        "coverage": compute_coverage(truth, margin),
        "bias_eliminated_coverage": compute_coverage(mean, margin),
        "rejection_rate": 1 - compute_coverage(0, margin),
    }
    measured = sb.performance(estimate, sd, truth)
    for name, value in expected.items():
        assert_mcse_intervals_cover(*measured[name], value, name)


def test_mcse_intervals_cover_when_se_depends_on_the_estimate():
    """The estimate is the mean of 4 exponential values, and its standard error is half of it."""
    estimate = np.random.default_rng(2).gamma(4, 1 / 4, (2000, 1000))
    measured, model_se = sb.performance(estimate, estimate / 2, 1), 1.25**0.5 / 2
    assert_mcse_intervals_cover(*measured["model_se"], model_se, "model_se")
    assert_mcse_intervals_cover(*measured["interval_width"], stats.norm.ppf(0.975), "width")
    assert_mcse_intervals_cover(
        *measured["relative_se_error"], 200 * model_se - 100, "relative_se_error"
    )


def test_mcse_of_empirical_se_is_the_normal_formula_at_a_kurtosis_of_3():
    value, mcse = sb.performance([-1, 0, 0, 0, 0, 1], truth=0)["empirical_se"]
    assert mcse == pytest.approx(value / (2 * 5) ** 0.5)


def test_a_constant_estimate_has_an_mcse_of_zero():
    measured = sb.performance(np.full(150, 0.2), 0.3, 0)
    assert [measured[name] for name in ("bias", "empirical_se")] == [(0.2, 0), (0, 0)]
    assert measured["model_se"] == (0.3, 0)
    assert np.isnan(measured["relative_se_error"]).all()


ESTIMATES = pd.DataFrame([[1.0, 2.0, 3.0]] * 3, index=[0, 2, 5], columns=["const", "age", "dose"])


@pytest.mark.parametrize(
    ("estimate", "inputs", "message"),
    [
        (ESTIMATES, {"truth": pd.Series({"dose": 3, "age": 2, "x": 1})}, r"truth lacks .*'const'"),
        (ESTIMATES, {"truth": pd.Series({"age": 2})}, r"lacks the labels \['const', 'dose'\]"),
        (ESTIMATES, {"se": ESTIMATES.reset_index(drop=True)}, r"se lacks the labels \[5\]"),
        (ESTIMATES.age, {"truth": pd.Series([2, 2, 2])}, r"truth lacks the labels \[5\]"),
        (pd.Series([2, 2, 2]), {"truth": ESTIMATES.age}, r"truth lacks the labels \[1\]"),
        (ESTIMATES.stack(), {"truth": pd.Series(0, range(1, 10))}, r"lacks .*\(0, 'const'\)"),
        (ESTIMATES.age[:2], {"truth": pd.Series(2, [2, 0, 0])}, r"repeats the labels \[0\]"),
        (
            ESTIMATES.to_numpy(),
            {"se": ESTIMATES, "truth": ESTIMATES.iloc[0, ::-1]},
            "truth and se have different label orders",
        ),
    ],
)
def test_mismatched_labels_raise(estimate, inputs, message):
    with pytest.raises(ValueError, match=message):
        sb.performance(estimate, **inputs)


def test_values_without_labels_are_matched_by_position():
    for truth in ([1, 2, 3], pd.Series([1, 2, 3]), ESTIMATES.iloc[:1]):
        assert sb.performance(ESTIMATES, truth=truth)["mse"][0].tolist() == [0, 0, 0]


def test_rejection_rate_uses_p_value_or_else_null():
    def compute_power(*arguments, **options):
        return sb.performance([2.1, 0.0], *arguments, **options)["rejection_rate"][0]

    assert [compute_power(1), compute_power(1, null=1), compute_power(1, null=5)] == [0.5, 0, 1]
    assert compute_power(1, p_value=[0.5, 0.051]) == 0
    assert (
        compute_power(p_value=np.float32([0.05, 0.01]))
        == compute_power(level=0.9, p_value=[0.1, 0])
        == 1
    )


def test_pandas_inputs_are_matched_by_label():
    estimate = pd.DataFrame({"a": [1.0, 2.0], "b": [5.0, 7.0]})
    for truth in (pd.Series({"b": 6, "a": 1.5}), estimate.iloc[::-1, ::-1]):
        assert sb.performance(estimate, truth=truth)["bias"][0].tolist() == [0, 0]
    assert sb.performance(estimate.b, truth=estimate.b[::-1])["mse"][0] == 0


def test_coverage_uses_level_df_and_explicit_bounds():
    estimate = np.array([2.1, 0.0])
    assert sb.performance(estimate, 1, 0)["coverage"][0] == 0.5
    assert sb.performance(estimate, 1, 0, level=0.99)["coverage"][0] == 1
    assert sb.performance(estimate, 1, 0, df=10)["coverage"][0] == 1
    assert sb.performance(estimate, 1, 0, df=np.inf)["coverage"][0] == 0.5
    assert sb.performance(estimate, 1, 0, lower=[1, 1], upper=np.inf)["coverage"][0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"estimate": [1, np.nan]}, "estimate is not finite in 1 of 2"),
        ({"estimate": [1, 2], "se": [1, -1]}, "se is negative"),
        ({"estimate": [1, 2], "se": [1, 1, 1]}, "se has shape"),
        ({"estimate": [1, 2], "lower": 0}, "'lower' without 'upper'"),
        ({"estimate": [1, 2], "level": 95}, "level"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        sb.performance(**arguments, truth=0)
