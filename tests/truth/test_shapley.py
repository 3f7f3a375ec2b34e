"""`shapley_values` against the definition, and under JAX transformations."""

import itertools
import math

import jax
import numpy as np
import pytest
from helpers import KEY, make_dgp, to_float64
from scipy import stats
from user_components import HeavyTails

import synthbench_jax as sb

FEATURE_COUNT = 6
SUBSETS = list(itertools.product([False, True], repeat=FEATURE_COUNT))


def compute_exact_values(f, X, background):
    """Return the Shapley values at the rows X, and E f, by enumerating all 64 subsets."""
    coalition_values = {
        S: np.array([f(np.where(S, x, background)).mean(0) for x in X]) for S in SUBSETS
    }
    values = [
        sum(
            (coalition_values[(*S[:j], True, *S[j + 1 :])] - coalition_values[S])
            / (FEATURE_COUNT * math.comb(FEATURE_COUNT - 1, sum(S)))
            for S in SUBSETS
            if not S[j]
        )
        for j in range(FEATURE_COUNT)
    ]
    return np.stack(values, axis=1), coalition_values[SUBSETS[0]]


@pytest.mark.case_table(slow=3)
@pytest.mark.parametrize(
    "dgp",
    [
        sb.RandomNeuralDGP(
            2, 8, activation="relu", bias_std=0.5, n_informative=5, shuffle_features=True
        ),
        sb.RandomNeuralDGP(1, 8, n_classes=3, features=sb.AR1(0.7)),
        make_dgp("polynomial", features=HeavyTails()),
        make_dgp("friedman", shuffle_features=True),
        make_dgp("tree", features=sb.Equicorrelated(0.3)),
        make_dgp("linear", features=sb.AR1(0.7)),
    ],
    ids=lambda dgp: dgp.key,
)
def test_values_match_brute_force_within_their_errors(dgp):
    data = dgp(KEY, 4, FEATURE_COUNT)
    params, X = data.params, to_float64(data.X)
    Z = stats.norm.ppf(stats.qmc.Sobol(FEATURE_COUNT + 1, rng=0).random(2**16))
    if isinstance(dgp.features, HeavyTails):
        background = Z[:, 1:] * np.exp(0.2 * Z[:, :1])
    elif dgp.key == "friedman":
        background = stats.norm.cdf(Z[:, 1:])
    else:
        lags = np.abs(np.subtract.outer(np.arange(FEATURE_COUNT), np.arange(FEATURE_COUNT)))
        rho = getattr(dgp.features, "rho", 0.0)
        sigma = rho ** (np.sign(lags) if dgp.key == "tree" else lags)
        background = Z[:, 1:] @ np.linalg.cholesky(sigma).T
    expected, mean = compute_exact_values(
        lambda rows: to_float64(dgp.signal(params, rows)), X, background
    )
    result = sb.shapley_values(dgp, params, X, KEY)
    signal_std = float(sb.signal_variance(dgp, params)) ** 0.5
    values, se = to_float64(result.values), to_float64(result.se)
    assert values.shape == se.shape == (4, FEATURE_COUNT, *dgp.class_axis)
    assert (np.abs(values - expected) <= 4 * se + 1e-3 * signal_std).all()
    assert np.sqrt((se**2).mean()) <= 0.0055 * signal_std
    np.testing.assert_allclose(
        values.sum(1), to_float64(data.signal) - mean, atol=0.005 * signal_std
    )
    is_ignored = ~np.asarray(dgp.support(params))
    assert not values[:, is_ignored].any()
    assert not se[:, is_ignored].any()


@pytest.mark.slow
def test_standard_errors_match_the_empirical_std_under_vmap():
    dgp = sb.RandomNeuralDGP(1, 8)
    data = dgp(KEY, 3, 4)
    result = jax.vmap(lambda key: sb.shapley_values(dgp, data.params, data.X, key, n_samples=1024))(
        jax.random.split(KEY, 200)
    )
    np.testing.assert_allclose(
        to_float64(result.values).std(0), np.sqrt((to_float64(result.se) ** 2).mean(0)), rtol=0.2
    )


def test_the_values_of_one_row_are_differentiable():
    dgp = sb.FunctionDGP(lambda X: X[:, 0] * X[:, 1])
    params, x = dgp.init(KEY, 3), np.float32([2, 3, 4])

    def compute_first_value(x):
        return sb.shapley_values(dgp, params, x, KEY, n_samples=4096).values[0]

    value, gradient = jax.value_and_grad(compute_first_value)(x)
    assert [value, *gradient] == pytest.approx([3, 1.5, 1, 0], abs=0.03)
    with pytest.raises(ValueError, match="signal"):
        sb.shapley_values(sb.GeometricDGP(), params, x, KEY)
