"""`compute_expectation` gives population means, with standard errors that allow for clusters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_graphs import CLUSTER_TRIAL, assert_estimate
from helpers import KEY

import synthbench_jax as sb


def test_the_standard_error_includes_the_design_effect():
    estimate = sb.compute_expectation(CLUSTER_TRIAL, lambda data: data.y)
    assert_estimate(estimate, 0.15, 1e-3)
    assert estimate.se == pytest.approx(((1 + 19 * 0.05) / 2**22) ** 0.5, rel=0.05)


@pytest.mark.slow
def test_the_mean_is_for_given_params_or_over_random_functions():
    dgp = sb.LinearDGP("high", noise_std=1)

    def compute_products(data):
        return data.X * data.y[:, None]

    params = dgp.init(KEY, 3)
    assert_estimate(sb.compute_expectation(dgp, compute_products, params), params.coef, 0.002)
    assert_estimate(sb.compute_expectation(dgp, compute_products, n_features=3), 0, 0.02)


@pytest.mark.slow
def test_the_mean_supports_vmap_and_grad():
    def compute_second_moment(effect):
        dgp = CLUSTER_TRIAL.replace(parameters={"effect": effect})
        return sb.compute_expectation(dgp, lambda data: data.y**2, total_rows=2**18).value

    effects = np.float32([1, 2])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_second_moment)))(effects)
    np.testing.assert_allclose([values, gradients], [1 + effects**2 / 2, effects], atol=0.03)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda data: data.y.mean(), r"one value for each of 1040 rows.*shape \(\)"),
        (lambda data: data["ages"], "Did you mean 'age'"),
        (lambda data: np.exp(data.y), "jax.numpy"),
        (lambda data: jnp.log(data.y), "NaN or infinity"),
    ],
)
def test_an_invalid_function_raises(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb.compute_expectation(CLUSTER_TRIAL, function, total_rows=1)


def test_a_population_that_depends_on_n_needs_n_samples():
    dgp = sb.GraphDGP({"y": lambda time: time}, groups={"unit": sb.Groups(count=2, index="time")})
    with pytest.raises(ValueError, match=r"n_samples=.*'time'"):
        sb.compute_expectation(dgp, lambda data: data.y)
    assert sb.compute_expectation(dgp, lambda data: data.y, n_samples=10, total_rows=1) == (2, 0)
