"""The normal and log-normal distributions."""

import math
from typing import override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike

from synthbench_jax.dist.base import cumulative_hazard_from_cdf_sf
from synthbench_jax.dist.parameters import broadcast_floats, check_parameter, check_positive
from synthbench_jax.dist.two_tailed import (
    CdfAndSf,
    TwoTailedDistribution,
    normal_cdf_and_sf,
    normal_score_from_cdf_sf,
)
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.validation import Scalar

# Above this cumulative hazard, the survival probability exp(-hazard) may underflow.
_FAR_TAIL_HAZARD = 60


class Normal(TwoTailedDistribution, key="normal"):
    """The normal distribution N(loc, scale²).

    Args:
        loc: The mean. The default is 0.
        scale: The standard deviation, at least 0. The default is 1. 0 gives a point mass.
    """

    loc: Scalar = 0.0
    scale: Scalar = 1.0

    @override
    def validate(self) -> None:
        self.set(
            loc=check_parameter("loc", self.loc), scale=check_parameter("scale", self.scale, 0)
        )

    @property
    @override
    def mean(self) -> Array:
        return broadcast_floats(self.loc, self.scale)[0]

    @property
    @override
    def variance(self) -> Array:
        loc, scale = broadcast_floats(self.loc, self.scale)
        return jnp.where(jnp.isnan(loc), jnp.nan, scale**2)

    @override
    def is_positive_continuous(self) -> bool:
        return False

    @override
    def has_finite_positive_variance(self) -> bool:
        return bool(np.all(self.scale > 0))

    def _standardise_values(self, y: ArrayLike) -> tuple[Array, Array]:
        """Return (y - loc) / scale, or y - loc where the scale is 0, and the broadcast scale."""
        loc, y, scale = broadcast_floats(self.loc, y, self.scale)
        return (y - loc) / jnp.where(scale == 0, 1, scale), scale

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        z, scale = self._standardise_values(y)
        is_point_mass = (scale == 0) & ~jnp.isnan(z)
        return normal_cdf_and_sf(jnp.where(is_point_mass, jnp.where(z >= 0, jnp.inf, -jnp.inf), z))

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        return self.from_normal(normal_score_from_cdf_sf(cdf, sf))

    @override
    def from_normal(self, z: Array) -> Array:
        z, loc, scale = broadcast_floats(z, self.loc, self.scale)
        return loc + scale * jnp.where((scale == 0) & jnp.isinf(z), 0, z)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        z, scale = self._standardise_values(y)
        log_density = -(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(jnp.where(scale == 0, 1, scale))
        is_point_mass = (scale == 0) & ~jnp.isnan(z)
        return jnp.where(is_point_mass, jnp.where(z == 0, jnp.inf, -jnp.inf), log_density)


class LogNormal(TwoTailedDistribution, key="lognormal"):
    """The log-normal distribution: that of exp(Z) for Z ~ N(loc, scale²).

    Args:
        loc: The mean of the logarithm. The default is 0.
        scale: The standard deviation of the logarithm, above 0. The default is 1.
    """

    loc: Scalar = 0.0
    scale: Scalar = 1.0

    @override
    def validate(self) -> None:
        self.set(loc=check_parameter("loc", self.loc), scale=check_positive("scale", self.scale))

    @property
    def _log_distribution(self) -> Normal:
        """The normal distribution of log Y."""
        return create_unchecked(Normal, loc=self.loc, scale=self.scale)

    @property
    @override
    def mean(self) -> Array:
        return jnp.exp(self._log_distribution.mean + self._log_distribution.variance / 2)

    @property
    @override
    def variance(self) -> Array:
        return jnp.expm1(self._log_distribution.variance) * self.mean * self.mean

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        return self._log_distribution.cdf_and_sf(jnp.log(jnp.maximum(*broadcast_floats(y, 0))))

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        return self.from_normal(normal_score_from_cdf_sf(cdf, sf))

    @override
    def from_normal(self, z: Array) -> Array:
        return jnp.exp(self._log_distribution.from_normal(z))

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, loc, scale = broadcast_floats(t, self.loc, self.scale)
        z = (jnp.log(jnp.maximum(t, 0)) - loc) / scale
        return jnp.where(
            z < 0,
            cumulative_hazard_from_cdf_sf(*normal_cdf_and_sf(jnp.minimum(z, 0))),
            -log_ndtr(-z),
        )

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        near_hazard, far_hazard = (
            jnp.minimum(hazard, _FAR_TAIL_HAZARD),
            jnp.maximum(hazard, _FAR_TAIL_HAZARD),
        )
        z_squared = 2 * far_hazard
        # In the far tail, solve for z² by fixed-point iteration on the series of Mills' ratio.
        for _ in range(5):
            u = 1 / z_squared
            series = u * (-1 + u * (3 + u * (-15 + u * (105 - 945 * u))))
            z_squared = 2 * (far_hazard + jnp.log1p(series)) - jnp.log(2 * math.pi * z_squared)
        z = normal_score_from_cdf_sf(-jnp.expm1(-near_hazard), jnp.exp(-near_hazard))
        return self.from_normal(jnp.where(hazard < _FAR_TAIL_HAZARD, z, jnp.sqrt(z_squared)))

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        (y,) = broadcast_floats(y)
        log_y = jnp.log(jnp.where(y <= 0, 1, y))
        normal_log_density, log_y, y = broadcast_floats(
            self._log_distribution.log_prob(log_y), log_y, y
        )
        return jnp.where(y <= 0, -jnp.inf, normal_log_density - log_y)
