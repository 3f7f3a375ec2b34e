"""Sweeps over severity, complexity and sample size."""

import numpy as np
import pytest
from helpers import assert_same_data

import synthbench_jax as sb


def test_severities_use_common_random_numbers_in_any_order():
    ascending, descending = (
        sb.severity_sweep(sb.LinearDGP(), sb.MissingDataCorruptor, levels, 100, 4, 1, columns=[0])
        for levels in (["low", "high"], ["high", "low"])
    )
    assert list(descending) == ["high", "low"]
    assert_same_data(ascending["low"], descending["low"])
    np.testing.assert_array_equal(ascending["low"].X_clean, ascending["high"].X_clean)
    low_mask, high_mask = (np.isnan(result.X) for result in ascending.values())
    assert (low_mask.sum(), high_mask.sum(), (low_mask & high_mask).sum()) == (5, 30, 5)


def test_complexities_and_sizes_use_the_same_rows_and_coefficients():
    sweep = sb.difficulty_sweep(sb.LinearDGP, ["low", "high"], n_samples=100, n_features=4)
    np.testing.assert_array_equal(sweep["low"].X, sweep["high"].X)
    assert sweep["low"].params.coef[0] == sweep["high"].params.coef[0]
    grid = sb.experiment_grid(
        sb.LinearDGP, sb.MeasurementNoiseCorruptor, [10, 100], ["low"], ["low", "high"], 4
    )
    assert list(grid) == [(n, "low", severity) for n in (10, 100) for severity in ("low", "high")]
    np.testing.assert_allclose(
        grid[10, "low", "high"].X, grid[100, "low", "high"].X[:10], atol=1e-6
    )


@pytest.mark.parametrize(
    ("levels", "message"), [([], "empty"), (["low"] * 2, "duplicates"), ("low", "list")]
)
def test_invalid_levels_are_rejected(levels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sb.difficulty_sweep(sb.LinearDGP, levels)


@pytest.mark.parametrize(
    ("corruptor_cls", "options"),
    [(sb.MissingDataCorruptor, {"proportion": 0.3}), (sb.CategoricalCorruptor, {"n_bins": 3})],
)
def test_sweep_is_rejected_if_severity_has_no_effect(corruptor_cls, options):
    with pytest.raises(ValueError, match="all severities would give the same data"):
        sb.severity_sweep(sb.LinearDGP(), corruptor_cls, ["low", "high"], **options)


def test_sweep_is_rejected_if_complexity_has_no_effect():
    levels, options = ["low", "high"], {"n_features": 2, "coef": [1, 2]}
    assert list(sb.difficulty_sweep(sb.LinearDGP, levels, **options)) == levels
    with pytest.raises(ValueError, match="all complexities give the same data"):
        sb.difficulty_sweep(sb.LinearDGP, levels, noise_std=1, **options)
    with pytest.raises(ValueError, match="all complexities give the same data"):
        sb.experiment_grid(
            sb.LinearDGP, sb.MissingDataCorruptor, [500], levels, ["low"], noise_std=1, **options
        )
