"""`sobol_indices` against closed forms, quadrature and brute-force sampling."""

import jax
import numpy as np
import pytest
from helpers import KEY, make_dgp, to_float64

import synthbench_jax as sb

FACTOR = np.random.default_rng(0).normal(size=(5, 5))
SIGMA = FACTOR @ FACTOR.T / 6 + 0.2 * np.eye(5)
LAGS = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
FEATURE_DISTRIBUTIONS = {
    "independent": (None, np.eye(5)),
    "ar1": (sb.AR1(-0.6), (-0.6) ** LAGS),
    "equicorrelated": (sb.Equicorrelated(0.4), np.where(LAGS, 0.4, 1)),
    "covariance": (sb.Covariance(SIGMA), SIGMA),
}


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("name", FEATURE_DISTRIBUTIONS)
def test_linear_snr_and_indices_match_the_feature_covariance(name):
    distribution, sigma = FEATURE_DISTRIBUTIONS[name]
    dgp = sb.LinearDGP(coef=[3, 1.5, 0, 0, -2], features=distribution, shuffle_features=True)
    data = sb.BenchPipeline(dgp).run(400_000, 5, 3)
    beta = to_float64(data.params.coef)
    assert sorted(beta) == [-2, 0, 0, 1.5, 3]
    assert beta.tolist() != [3, 1.5, 0, 0, -2]
    np.testing.assert_allclose(np.cov(data.X.T), sigma, atol=0.015)
    np.testing.assert_allclose(np.linalg.lstsq(to_float64(data.X), data.y)[0], beta, atol=0.01)

    variance, indices = beta @ sigma @ beta, sb.sobol_indices(dgp, data.params, KEY)
    assert data.metadata["snr"] == pytest.approx(variance / 0.25, rel=1e-5)
    np.testing.assert_allclose(
        indices.first_order, (sigma @ beta) ** 2 / np.diag(sigma) / variance, atol=1e-5
    )
    np.testing.assert_allclose(
        indices.total, beta**2 / np.diag(np.linalg.inv(sigma)) / variance, rtol=1e-4
    )
    np.testing.assert_array_equal(sb.replay(data.metadata).y, data.y)


def test_indices_are_differentiable_in_rho_at_zero():
    def compute_first_index(rho):
        dgp = sb.LinearDGP(coef=[1, 2], features=sb.AR1(rho))
        return sb.sobol_indices(dgp, dgp.init(KEY, 2), KEY).first_order[0]

    # The index is (1 + 2 rho)² / (5 + 4 rho).
    assert jax.grad(compute_first_index)(0.0) == pytest.approx(16 / 25)


def test_friedman_indices_match_the_known_values():
    dgp = sb.FriedmanDGP(shuffle_features=True)
    params = dgp.init(KEY, 7)
    indices, order = sb.sobol_indices(dgp, params, KEY), np.asarray(params.columns)
    first_order = [0.1973, 0.1973, 0.0933, 0.3498, 0.0874]
    total = [0.2722, 0.2722, 0.0933, 0.3498, 0.0874]
    np.testing.assert_allclose(to_float64(indices.first_order)[order[:5]], first_order, atol=0.004)
    np.testing.assert_allclose(to_float64(indices.total)[order[:5]], total, atol=0.004)
    assert to_float64(indices.total)[order[5:]].tolist() == [0, 0]


def estimate_indices(f, sigma, n=300_000):
    """Estimate first-order and total indices by sampling conditional normals in float64."""
    rng, p = np.random.default_rng(1), len(sigma)
    X = rng.multivariate_normal(np.zeros(p), sigma, n)
    signal = f(X)

    def estimate_unexplained_fraction(fixed):
        redrawn = [j for j in range(p) if j not in fixed]
        slope = np.linalg.solve(sigma[np.ix_(fixed, fixed)], sigma[np.ix_(fixed, redrawn)])
        covariance = sigma[np.ix_(redrawn, redrawn)] - sigma[np.ix_(redrawn, fixed)] @ slope
        resampled = X.copy()
        resampled[:, redrawn] = X[:, fixed] @ slope + rng.multivariate_normal(
            np.zeros(len(redrawn)), covariance, n
        )
        return ((f(resampled) - signal) ** 2).mean(0).sum() / 2 / signal.var(0).sum()

    first_order = [1 - estimate_unexplained_fraction([j]) for j in range(p)]
    total = [estimate_unexplained_fraction([k for k in range(p) if k != j]) for j in range(p)]
    return first_order, total


@pytest.mark.case_table(slow=4)
@pytest.mark.parametrize(
    ("key", "task", "distribution"),
    [
        ("neural", "regression", "independent"),
        ("neural", "multiclass", "covariance"),
        ("linear", "multiclass", "ar1"),
        ("tree", "regression", "equicorrelated"),
        ("additive", "regression", "independent"),
        ("additive", "regression", "ar1"),
    ],
)
def test_indices_match_brute_force(key, task, distribution):
    dgp = make_dgp(
        key, task, features=FEATURE_DISTRIBUTIONS[distribution][0], shuffle_features=True
    )
    params = dgp.init(KEY, 5)
    first_order, total = estimate_indices(
        lambda X: to_float64(dgp.signal(params, X)), FEATURE_DISTRIBUTIONS[distribution][1]
    )
    indices = sb.sobol_indices(dgp, params, KEY)
    np.testing.assert_allclose(indices.total, total, atol=0.01)
    np.testing.assert_allclose(indices.first_order, first_order, atol=0.015)
    np.testing.assert_array_equal(np.asarray(indices.total) == 0, ~np.asarray(dgp.support(params)))


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("level", ["medium", "high", "fixed"])
@pytest.mark.parametrize("distribution", ["independent", "covariance"])
def test_polynomial_variance_and_indices_match_exact_quadrature(level, distribution):
    features, sigma = FEATURE_DISTRIBUTIONS[distribution]
    fixed_terms = {(0,): 1, (0, 1, 3): 2, (3, 3, 3, 3): -0.5, (1, 1, 0): 1, (): 4}
    options = {"coef": fixed_terms} if level == "fixed" else {"complexity": level}
    dgp = sb.PolynomialDGP(**options, features=features, shuffle_features=True)
    params = dgp.init(KEY, 5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)  # Exact up to degree 9.
    Z, weights = np.stack(np.meshgrid(*[nodes] * 5, indexing="ij"), -1), weights / weights.sum()

    def compute_explained_variance(order, fixed_count):
        """Return var E[f | the first `fixed_count` features of `order`]."""
        X = np.empty_like(Z)
        X[..., order] = Z @ np.linalg.cholesky(sigma[np.ix_(order, order)]).T
        inputs = X[..., np.asarray(params.columns)]
        f = sum(
            c * inputs[..., list(term)].prod(-1)
            for c, term in zip(to_float64(params.coef), dgp.terms(5), strict=True)
        )
        for _ in range(5 - fixed_count):
            f = f @ weights
        mean, square = f, f**2
        for _ in range(fixed_count):
            mean, square = mean @ weights, square @ weights
        return square - mean**2

    variance = compute_explained_variance(list(range(5)), 5)
    indices = sb.sobol_indices(dgp, params, KEY)
    assert sb.signal_variance(dgp, params) == pytest.approx(variance, rel=1e-5)
    for j in range(5):
        others = [k for k in range(5) if k != j]
        assert indices.first_order[j] == pytest.approx(
            compute_explained_variance([j, *others], 1) / variance, abs=1e-5
        )
        assert indices.total[j] == pytest.approx(
            1 - compute_explained_variance([*others, j], 4) / variance, abs=1e-5
        )


@pytest.mark.slow
def test_standard_errors_of_indices_match_the_empirical_std_under_vmap():
    dgp = sb.RandomNeuralDGP(1, 8)
    params = dgp.init(KEY, 3)
    indices = jax.vmap(lambda k: sb.sobol_indices(dgp, params, k, n_samples=2**14))(
        jax.random.split(KEY, 100)
    )
    for values, errors in [
        (indices.total, indices.total_se),
        (indices.first_order, indices.first_order_se),
    ]:
        np.testing.assert_allclose(
            to_float64(values).std(0), np.sqrt((to_float64(errors) ** 2).mean(0)), rtol=0.25
        )
