"""Mask the results of rows that have a missing feature or no valid target."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.jax_utils.pytrees import replace_fields


def find_complete_rows(X: Array) -> Array:
    """Return the (n,) mask of the rows of X (n, p) that have no NaN."""
    return ~jnp.isnan(X).any(axis=1)


def mask_incomplete_rows(X: Array, values: Array) -> Array:
    """Return `values` (n, ...), with NaN in each row in which X (n, p) has a NaN."""
    return jnp.where(find_complete_rows(X).reshape(-1, *[1] * (values.ndim - 1)), values, jnp.nan)


def mask_targets(is_valid: Array, y: Array) -> Array:
    """Return y, with NaN where `is_valid` is False, or -1 there if y holds integers."""
    return jnp.where(is_valid, y, -1 if y.dtype == jnp.int32 else jnp.nan)


def sample_complete_rows(sample: Callable[[Array], Dataset], X: Array) -> Dataset:
    """Return `sample(X)`, with y, the signal and the truth masked in the rows that have a NaN.

    `sample` sees a complete row in place of each of those, so that they cannot fail its checks.
    """
    if not len(X):
        return sample(X)
    is_complete = find_complete_rows(X)
    data = sample(jnp.where(is_complete[:, None], X, X[is_complete.argmax()][None]))

    def mask_rows(values: Array) -> Array:
        return mask_targets(is_complete.reshape(-1, *[1] * (values.ndim - 1)), values)

    y, signal, truth = jax.tree.map(mask_rows, (data.y, data.signal, data.truth))
    return replace_fields(data, X=X, y=y, signal=signal, truth=truth)
