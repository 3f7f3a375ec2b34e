"""A JAX method receives float64 data where float32 is too coarse for a regression."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import to_float64
from jax import lax

import synthbench_jax as sb
from synthbench_jax import dist


def make_dgp(marginal):
    return sb.LinearDGP(coef=[0.3, 1], features=sb.Copula([marginal, dist.Normal()]), noise_std=1)


def fit_ols(key, data):
    X = jnp.column_stack([jnp.ones(len(data.y)), data.X])
    inverse_gram = jnp.linalg.inv(X.T @ X)
    coef = inverse_gram @ (X.T @ data.y)
    residual = data.y - X @ coef
    return {
        "slope": coef[1],
        "slope_se": jnp.sqrt(inverse_gram[1, 1] * (residual @ residual) / (len(X) - 3)),
        "lstsq_slope": jnp.linalg.lstsq(X, data.y)[0][1],
        "itemsize": data.X.dtype.itemsize,
    }


@pytest.mark.parametrize(
    ("marginal", "itemsize"),
    [
        (dist.Normal(2010, 5), 8),
        pytest.param(dist.LogNormal(10, 0.5), 8, marks=pytest.mark.slow),
        pytest.param(dist.Normal(0, 1e-5), 8, marks=pytest.mark.slow),
        (dist.Normal(60, 10), 4),
    ],
    ids=["year", "income", "tiny unit", "age"],
)
def test_ols_gives_the_float64_result(marginal, itemsize):
    dgp = make_dgp(marginal)
    results = sb.simulate(dgp, {"ols": fit_ols}, 20, 500).to_pandas()
    assert set(results.itemsize) == {itemsize}
    batch = sb.BenchPipeline(dgp).replicates(20, 500)
    for row, X, y in zip(
        results.itertuples(), to_float64(batch.X), to_float64(batch.y), strict=True
    ):
        X, y = X - X.mean(axis=0), y - y.mean()
        coef, (residual_sum,), *_ = np.linalg.lstsq(X, y)
        se = np.sqrt(np.linalg.inv(X.T @ X)[0, 0] * residual_sum / 497)
        assert [row.slope, row.lstsq_slope] == pytest.approx([coef[0]] * 2, abs=0.01 * se)
        assert row.slope_se == pytest.approx(se, rel=1e-3)


def test_a_float64_constant_works_in_both_precisions_and_afterwards():
    weights = np.array([0.1, 0.2])

    def compute_weighting_error(key, data):
        return {"error": (data.X[0] * weights).sum() - 0.1 * data.X[0, 0] - 0.2 * data.X[0, 1]}

    conditions = {"year": make_dgp(dist.Normal(2010, 5)), "standard": sb.LinearDGP(coef=[1, 1])}
    results = sb.simulate(conditions, {"m": compute_weighting_error}, 20, 500).to_pandas()
    assert results.error.abs().max() < 1e-6
    assert results.query("condition == 'year'").error.abs().max() < 1e-12
    assert (jnp.ones(2) * weights).dtype == jnp.float32


def test_a_tracing_error_under_float64_explains_the_dtype():
    def sum_rows(key, data):
        return {"sum": lax.fori_loop(0, 4, lambda i, total: total + data.y[i], jnp.float32(0))}

    with pytest.raises((TypeError, ValueError), match="float32 is too coarse"):
        sb.simulate(make_dgp(dist.Normal(2010, 5)), {"sum": sum_rows}, 20, 500)
