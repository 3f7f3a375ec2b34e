"""The distribution and independence of the values from `normal` and `uniform`."""

import jax
import numpy as np
import pytest
from helpers import KEY, to_float64
from scipy import stats

import synthbench_jax as sb


def test_normals_are_normal_into_the_tails():
    z = to_float64(sb.normal(KEY, (4, 10**6))).ravel()
    assert stats.kstest(z, "norm").pvalue > 0.001
    for threshold in (1, 2, 3, 4):
        expected = 2 * stats.norm.sf(threshold) * len(z)
        assert abs((np.abs(z) > threshold).sum() - expected) < 4 * expected**0.5


def test_uniforms_are_uniform_and_inside_the_interval():
    u = to_float64(sb.uniform(KEY, (10**6,)))
    assert stats.kstest(u, "uniform").pvalue > 0.001
    assert 0 < u.min() < u.max() < 1


@pytest.mark.parametrize("transform", [np.asarray, np.square])
def test_values_are_independent_across_rows_columns_and_replicates(transform):
    batch = sb.BenchPipeline(sb.LinearDGP()).replicates(40_000, 8, 3)
    noise = (to_float64(batch.y) - to_float64(batch.signal)) / 0.5
    values = transform(
        np.c_[to_float64(batch.X).reshape(40_000, -1), noise, to_float64(batch.params.coef)[:, 0]]
    )
    with_next_replicate = np.c_[values[:-1], values[1:]]
    off_diagonal = np.corrcoef(with_next_replicate.T) - np.eye(with_next_replicate.shape[1])
    assert np.abs(off_diagonal).max() < 4.6 / 200


def test_a_larger_matrix_extends_a_smaller_one():
    np.testing.assert_allclose(sb.normal(KEY, (3, 7)), sb.normal(KEY, (5, 30))[:3, :7], atol=1e-6)


def test_float64_refines_the_float32_values():
    with jax.enable_x64(True):
        float64_values = np.asarray(sb.normal(KEY, (10_000,), "float64"))
    np.testing.assert_allclose(float64_values, sb.normal(KEY, (10_000,)), atol=2e-5)
    assert (float64_values != float64_values.astype(np.float32)).mean() > 0.999
