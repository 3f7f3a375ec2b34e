"""Paired differences between two methods, and their MCSEs."""

import numpy as np
import pytest
from scipy import stats

from synthbench_jax.studies.results import summaries
from synthbench_jax.studies.results.result_block import ResultBlock


def make_block(labels=(), **results):
    arrays = {name: np.reshape(x, (len(x), -1)) for name, x in results.items()}
    replicate_range = range(len(next(iter(arrays.values()))))
    return ResultBlock(replicate_range, arrays, {name: list(labels) for name in arrays if labels})


def compare_as_dict(block, reference):
    """Return (value, mcse, n_ok) of each paired difference, by (quantity, measure)."""
    return {row[:2]: row[2:] for row in summaries.compare_blocks(block, reference, 0.95)}


def make_correlated_blocks(rng, R):
    """Return blocks with the errors N(0.2, 0.8²) and N(0, 1), correlation 0.9 and se 1."""
    z, w, truth = rng.normal(size=(3, R))
    errors = 0.2 + 0.8 * (0.9 * z + 0.19**0.5 * w), z
    return [make_block(estimate=truth + d, truth=truth, se=np.ones(R)) for d in errors]


def test_each_difference_matches_its_formula_on_replicates_valid_for_both():
    block, reference = make_correlated_blocks(np.random.default_rng(0), 500)
    block.results["estimate"][:7] = reference.results["se"][5:20] = np.nan
    rows = compare_as_dict(block, reference)
    x, y = ((r["estimate"] - r["truth"])[7:, 0] for r in (block.results, reference.results))
    is_covered = [1.0 * (abs(d[13:]) < stats.norm.ppf(0.975)) for d in (x, y)]
    for name, d in {
        "bias": x - y,
        "mse": x**2 - y**2,
        "coverage": is_covered[0] - is_covered[1],
    }.items():
        assert rows[0, name] == pytest.approx((d.mean(), stats.sem(d), len(d)))
    # The exact covariance matrix of two sample variances, at the sample's own moments.
    covariance, squares = np.cov(x, y, ddof=0), [(d - d.mean()) ** 2 for d in (x, y)]
    variance_covariance = np.cov(squares, ddof=0) / 493 + 2 * covariance**2 / (493 * 492)
    ratio = y.var() / x.var()
    gradient = np.array([-ratio, 1]) / x.var()
    expected = 100 * (ratio - 1), 100 * (gradient @ variance_covariance @ gradient) ** 0.5, 493
    assert rows[0, "relative_precision"] == pytest.approx(expected)
    assert rows[0, "failure_rate"][::2] == pytest.approx((-8 / 500, 480))
    assert not {"empirical_se", "median_absolute_error"} & {name for _, name in rows}


def test_paired_mcse_intervals_have_nominal_coverage():
    z = stats.norm.ppf(0.975)
    expected = {
        "bias": 0.2,
        "mse": 0.68 - 1,
        "rmse": 0.68**0.5 - 1,
        "coverage": np.diff(stats.norm.cdf([-z, z], 0.2, 0.8)).item() - 0.95,
        "relative_precision": 100 * (1 / 0.64 - 1),
    }
    rng = np.random.default_rng(1)
    studies = [compare_as_dict(*make_correlated_blocks(rng, 1000)) for _ in range(1000)]
    for name, value in expected.items():
        coverage = np.mean(
            [abs(rows[0, name][0] - value) < z * rows[0, name][1] for rows in studies]
        )
        assert abs(coverage - 0.95) < 0.021, name


@pytest.mark.parametrize(
    "distribution", [stats.gamma(2), stats.laplace()], ids=["gamma", "laplace"]
)
def test_paired_mcse_intervals_cover_for_skewed_and_heavy_tailed_estimates(distribution):
    first, second = (
        distribution.rvs((2, 2000, 1000), np.random.default_rng(3)) - distribution.mean()
    )
    errors, truth = (0.6 * first + 0.4 * second, first), np.zeros_like(first)
    rows = compare_as_dict(*(make_block(estimate=error, truth=truth) for error in errors))
    expected = {
        "bias": 0,
        "mse": -0.48 * distribution.var(),
        "rmse": (0.52**0.5 - 1) * distribution.std(),
        "relative_precision": 100 * (1 / 0.52 - 1),
    }
    for name, value in expected.items():
        values, mcse, _ = np.array([rows[index, name] for index in range(1000)]).T
        assert np.mean(abs(values - value) <= 1.96 * mcse) == pytest.approx(0.95, abs=0.021), name


def test_quantities_are_matched_by_label_and_interval_tests_compare_with_p_values():
    x = np.random.default_rng(2).normal(size=(200, 3))
    block = make_block("abc", estimate=x, se=np.ones_like(x))
    reference = make_block(
        "ca", estimate=x[:, ::-2] + 1, p_value=2 * stats.norm.sf(abs(x[:, ::-2]))
    )
    rows = compare_as_dict(block, reference.select_replicates(range(150)))
    assert {quantity for quantity, _ in rows} == {"a", "c"}
    assert rows["c", "estimate"] == pytest.approx((-1, 0, 150))
    assert rows["a", "rejection_rate"] == (0, 0, 150)
    with pytest.warns(UserWarning, match="'estimate' is not compared"):
        assert not compare_as_dict(make_block(estimate=x), make_block(estimate=x[:, 1:]))
