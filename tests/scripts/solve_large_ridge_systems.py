"""Solve one ridge regression in three ways in a study, and print the range of the mean results."""

import jax.numpy as jnp

import synthbench_jax as sb


def make_ridge_method(solve):
    def fit_ridge(key, data):
        return {"b": solve(data.X.T @ data.X + jnp.eye(60), data.X.T @ data.y)[0]}

    return fit_ridge


methods = {
    "solve": make_ridge_method(jnp.linalg.solve),
    "inverse": make_ridge_method(lambda A, b: jnp.linalg.inv(2 * A) @ (2 * b)),
    "svd": make_ridge_method(lambda A, b: jnp.linalg.lstsq(A, b)[0]),
}
values = sb.simulate(sb.LinearDGP(), methods, 2000, 100, 60).summary().value
print(values.max() - values.min())
