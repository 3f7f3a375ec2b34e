"""Exact counts, random groups and quantile bins from `sampling.selection`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from scipy import stats

from synthbench_jax.data.row_count import RowCount
from synthbench_jax.sampling.selection import compute_quantile_bins, draw_exact_mask, draw_groups

draw_mask_jit = jax.jit(draw_exact_mask, static_argnums=2)
compute_bins_jit = jax.jit(compute_quantile_bins, static_argnums=(1, 2))


@pytest.mark.parametrize("n", [1, 2, 100, 10**6])
def test_counts_are_exact(n):
    for count in {0, 1, n // 3, n - 1, n}:
        np.testing.assert_array_equal(
            np.asarray(draw_mask_jit(KEY, jnp.int32(count), 3, RowCount(n))).sum(1), count
        )


def test_every_subset_is_equally_likely_and_columns_are_independent():
    subset_codes = np.asarray(
        draw_mask_jit(KEY, jnp.int32(2), 200_000, RowCount(5))
    ) @ 2 ** np.arange(5)
    pair_counts = np.unique(subset_codes[::2] * 32 + subset_codes[1::2], return_counts=True)[1]
    assert len(pair_counts) == 100
    assert stats.chisquare(pair_counts).pvalue > 0.001


def test_elements_of_a_long_column_are_uniform_and_uncorrelated():
    mask = np.asarray(draw_mask_jit(KEY, jnp.int32(90), 40_000, RowCount(300)))
    assert np.abs(mask.mean(0) - 0.3).max() < 4.5 * (0.21 / 40_000) ** 0.5
    correlations = np.corrcoef(mask.T)[np.triu_indices(300, 1)]
    assert np.abs(correlations + 1 / 299).max() < 5 / 200


def test_groups_have_their_sizes_even_when_empty():
    groups = np.asarray(draw_groups(KEY, jnp.array([0, 3, 3, 10, 10]), 4, RowCount(10)))
    assert all(np.bincount(row, minlength=6).tolist() == [0, 3, 0, 7, 0, 0] for row in groups)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("n_bins", [2, 5, 23])
def test_quantile_bins_match_numpy(n_bins):
    rng = np.random.default_rng(0)
    rows = [
        rng.normal(size=301),
        rng.standard_cauchy(301) ** 5,
        rng.poisson(2, 301) - 3,
        rng.random(301) < 0.05,
        np.full(301, 7),
        np.where(rng.random(301) < 0.3, np.nan, rng.normal(size=301)),
        1000 + rng.normal(size=301) / 1000,
    ]
    values = np.array(rows, np.float32)
    for row, bins in zip(values, np.asarray(compute_bins_jit(values, n_bins, n_bins)), strict=True):
        observed = row[~np.isnan(row)]
        ranks = -(-np.arange(1, n_bins) * (len(observed) - 1) // n_bins)
        expected = np.where(
            observed == observed.min(), 0, np.digitize(observed, np.sort(observed)[ranks])
        )
        np.testing.assert_array_equal(bins[~np.isnan(row)], expected)
    edges = np.quantile(values[0].astype(float), np.arange(1, n_bins) / n_bins)
    np.testing.assert_array_equal(
        compute_bins_jit(values, n_bins, n_bins)[0], np.digitize(values[0], edges)
    )
