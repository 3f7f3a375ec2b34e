"""Ordinary least squares as a JAX study method."""

import jax
import jax.numpy as jnp

import synthbench_jax as sb


def fit_ols(key: jax.Array, data: sb.Dataset) -> dict[str, jax.Array]:
    """Return the estimate, standard error and true value of each coefficient."""
    X, y = data.X, data.y
    inverse = jnp.linalg.inv(X.T @ X)
    beta = inverse @ (X.T @ y)
    variance = jnp.sum((y - X @ beta) ** 2) / (X.shape[0] - X.shape[1])
    return {
        "estimate": beta,
        "se": jnp.sqrt(variance * jnp.diag(inverse)),
        "truth": data.params.coef,
    }
