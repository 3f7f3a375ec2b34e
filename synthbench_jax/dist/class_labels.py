"""The conditional distribution of a class label."""

from typing import override

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax.dist.base import Distribution


class Classes(Distribution):
    """The distribution of a label from 0 to K - 1. Where `log_proba` is NaN, a quantile is -1.

    Args:
        log_proba: The (..., K) log probabilities of the classes.
    """

    log_proba: Array

    def _broadcast_over_classes(self, values: ArrayLike) -> tuple[Array, Array, Array]:
        """Return `values`, the labels and their log probabilities, broadcast to (..., K)."""
        values = jnp.asarray(values, self.log_proba.dtype)
        batch_shape = jnp.broadcast_shapes(values.shape, self.log_proba.shape[:-1])
        values = jnp.broadcast_to(values, batch_shape)[..., None]
        labels = jnp.arange(self.log_proba.shape[-1], dtype=values.dtype)
        values, labels, log_proba = jnp.broadcast_arrays(values, labels, self.log_proba)
        return values, labels, log_proba

    @property
    @override
    def mean(self) -> Array:
        _, labels, log_proba = self._broadcast_over_classes(0)
        return (labels * jnp.exp(log_proba)).sum(axis=-1)

    @property
    @override
    def variance(self) -> Array:
        mean, labels, log_proba = self._broadcast_over_classes(self.mean)
        return ((labels - mean) ** 2 * jnp.exp(log_proba)).sum(axis=-1)

    @override
    def cdf(self, y: ArrayLike) -> Array:
        y, labels, log_proba = self._broadcast_over_classes(y)
        cumulative = jnp.where(labels <= y, jnp.exp(log_proba), 0).sum(axis=-1)
        return cumulative / jnp.exp(log_proba).sum(axis=-1)

    @override
    def quantile(self, q: ArrayLike) -> Array:
        q, _, log_proba = self._broadcast_over_classes(q)
        cumulative = jnp.cumsum(jnp.exp(log_proba), axis=-1)
        labels = (cumulative < q)[..., :-1].sum(axis=-1, dtype=jnp.int32)
        return jnp.where(jnp.isnan(cumulative[..., -1]), -1, labels)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, labels, log_proba = self._broadcast_over_classes(y)
        return jnp.where(labels == y, log_proba, -jnp.inf).max(axis=-1)
