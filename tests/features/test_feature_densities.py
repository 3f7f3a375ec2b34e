"""`FeatureLaw.log_prob`, and density ratios under covariate shift."""

import numpy as np
import pytest
from helpers import to_float64
from scipy import stats

import synthbench_jax as sb
from synthbench_jax import dist


def test_log_prob_matches_scipy_and_gives_density_ratios():
    X, b = np.random.default_rng(0).normal(size=(20, 3)), np.array([0.3, -0.2, 0.5])
    lags = np.abs(np.subtract.outer(range(3), range(3)))
    dense = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 3]])
    for features, matrix in [
        (sb.AR1(-0.6), (-0.6) ** lags),
        (sb.Equicorrelated(0.4), np.where(lags, 0.4, 1)),
        (sb.Covariance(dense), dense),
    ]:
        expected = stats.multivariate_normal(cov=matrix).logpdf(X)
        np.testing.assert_allclose(features.log_prob(X), expected, rtol=1e-5)
        shifted = sb.Copula(
            [*map(dist.Normal, matrix @ b, np.sqrt(np.diag(matrix)), strict=True)], features
        )
        ratio = to_float64(shifted.log_prob(X)) - expected
        np.testing.assert_allclose(ratio, X @ b - b @ matrix @ b / 2, atol=1e-4)
    assert features.log_prob(X[0]).shape == ()
    assert sb.Copula(dist.Uniform(), sb.AR1(0.5)).log_prob([[0.5, 2]]) == -np.inf


@pytest.mark.slow
def test_importance_weights_correct_a_covariate_shift():
    source = sb.Copula([dist.Gamma(3), dist.Laplace()], sb.AR1(0.3))
    target = sb.Copula([dist.Gamma(4, 1.2), dist.Normal(0.5)], sb.AR1(0.4))
    pipeline = sb.BenchPipeline(sb.TreeDGP(features=source), test_features=target)
    data = pipeline.run(100_000, n_test=100_000)
    weights = np.exp(to_float64(target.log_prob(data.X) - source.log_prob(data.X)))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(weights * data.signal) == pytest.approx(data.test.signal.mean(), abs=0.015)
