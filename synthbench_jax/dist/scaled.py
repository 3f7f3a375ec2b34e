"""Shift and scale a distribution to a given mean and standard deviation."""

from typing import override

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax.dist.base import Distribution
from synthbench_jax.dist.parameters import broadcast_floats


class Scaled(Distribution):
    """A distribution that is shifted and scaled to a given mean and standard deviation.

    Args:
        form: The distribution that gives the shape. Its variance must be finite and positive.
        loc: The new mean.
        scale: The new standard deviation. 0 gives a point mass at `loc`.
    """

    form: Distribution
    loc: Array
    scale: Array

    @property
    @override
    def mean(self) -> Array:
        return self.loc

    @property
    @override
    def variance(self) -> Array:
        return self._propagate_nan_loc(broadcast_floats(self.loc, self.scale)[1] ** 2)

    def _rescale_values(self, value: ArrayLike) -> Array:
        """Map values of the distribution `form` to values of this distribution."""
        loc, value, scale, mean, variance = broadcast_floats(
            self.loc, value, self.scale, self.form.mean, self.form.variance
        )
        return loc + jnp.where(scale == 0, 0, (value - mean) * scale / jnp.sqrt(variance))

    def _undo_rescaling(self, y: ArrayLike) -> tuple[Array, Array]:
        """Return `y` on the scale of `form`, and the ratio of the two standard deviations."""
        loc, y, scale, mean, variance = broadcast_floats(
            self.loc, y, self.scale, self.form.mean, self.form.variance
        )
        std_ratio = scale / jnp.sqrt(variance)
        value = jnp.where(
            scale == 0, jnp.where(y < loc, -jnp.inf, jnp.inf), (y - loc) / std_ratio + mean
        )
        if self.form.discrete:  # Undo the rounding of y.
            nearest_integer = jnp.round(value)
            value = jnp.where(jnp.abs(value - nearest_integer) < 1e-3, nearest_integer, value)
        return value, std_ratio

    @override
    def cdf(self, y: ArrayLike) -> Array:
        return self._propagate_nan_loc(self.form.cdf(self._undo_rescaling(y)[0]))

    def _propagate_nan_loc(self, values: Array) -> Array:
        """Return `values`, with NaN where `loc` is NaN."""
        loc, values = broadcast_floats(self.loc, values)
        return jnp.where(jnp.isnan(loc), jnp.nan, values)

    @override
    def quantile(self, q: ArrayLike) -> Array:
        return self._rescale_values(self.form.quantile(jnp.asarray(q, self.loc.dtype)))

    @override
    def from_normal(self, z: Array) -> Array:
        return self._rescale_values(self.form.from_normal(z))

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        value, std_ratio = self._undo_rescaling(y)
        log_prob = self.form.log_prob(value) - (0 if self.form.discrete else jnp.log(std_ratio))
        loc, y = broadcast_floats(self.loc, y)
        point_mass = jnp.where(y == loc, jnp.inf, -jnp.inf)
        return self._propagate_nan_loc(jnp.where(std_ratio == 0, point_mass, log_prob))
