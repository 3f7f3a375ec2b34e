"""The accuracy of the elementary functions in `numerics.functions`."""

import jax
import jax.numpy as jnp
import numpy as np
from helpers import to_float64

from synthbench_jax.numerics import functions


def test_tanh_and_its_derivative_are_exact_to_rounding():
    x = np.float32(np.r_[np.linspace(-12, 12, 100_001), 1e-30, np.inf, np.nan])
    values, derivatives = jax.vmap(jax.value_and_grad(functions.tanh))(x)
    np.testing.assert_allclose(values, np.tanh(to_float64(x)), rtol=4e-7)
    np.testing.assert_allclose(derivatives, 1 - np.tanh(to_float64(x)) ** 2, atol=8e-7)


def test_sinpi_is_exact_to_rounding():
    x = np.linspace(-30, 30, 10_001, dtype=np.float32)
    np.testing.assert_allclose(
        functions.sinpi(jnp.asarray(x)), np.sin(np.pi * to_float64(x)), atol=3e-7
    )
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            functions.sinpi(jnp.asarray(to_float64(x))), np.sin(np.pi * to_float64(x)), atol=3e-14
        )
