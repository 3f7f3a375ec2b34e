"""The uniform and Laplace distributions."""

from typing import override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.dist.parameters import broadcast_floats, check_parameter, check_positive
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution, complete_tail_pair
from synthbench_jax.validation import Scalar


class Uniform(TwoTailedDistribution, key="uniform"):
    """The continuous uniform distribution from `low` to `high`.

    Args:
        low: The lower bound. The default is 0.
        high: The upper bound, above `low`. The default is 1.
    """

    low: Scalar = 0.0
    high: Scalar = 1.0

    @override
    def validate(self) -> None:
        self.set(low=check_parameter("low", self.low), high=check_parameter("high", self.high))
        if validation.is_traced([self.low, self.high]):
            validation.defer_condition(lambda: jnp.less(*broadcast_floats(self.low, self.high)))
        elif np.any(self.low >= self.high):
            raise ValueError(f"low must be below high, got low={self.low} and high={self.high}.")

    @property
    @override
    def mean(self) -> Array:
        low, high = broadcast_floats(self.low, self.high)
        return (low + high) / 2

    @property
    @override
    def variance(self) -> Array:
        low, high = broadcast_floats(self.low, self.high)
        return (high - low) ** 2 / 12

    @override
    def is_positive_continuous(self) -> bool:
        return bool(np.all(self.low >= 0))

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, low, high = broadcast_floats(y, self.low, self.high)
        return jnp.clip((y - low) / (high - low), 0, 1), jnp.clip((high - y) / (high - low), 0, 1)

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        cdf, sf, low, high = broadcast_floats(cdf, sf, self.low, self.high)
        return jnp.where(cdf < sf, low + cdf * (high - low), high - sf * (high - low))

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, low, high = broadcast_floats(y, self.low, self.high)
        return jnp.where((y < low) | (y > high), -jnp.inf, 0 * y - jnp.log(high - low))


class Laplace(TwoTailedDistribution, key="laplace"):
    """The Laplace distribution, with density exp(-|y - loc| / scale) / (2 scale).

    Args:
        loc: The mean. The default is 0.
        scale: The mean absolute deviation, above 0. The default is 1.
    """

    loc: Scalar = 0.0
    scale: Scalar = 1.0

    @override
    def validate(self) -> None:
        self.set(loc=check_parameter("loc", self.loc), scale=check_positive("scale", self.scale))

    @property
    @override
    def mean(self) -> Array:
        return broadcast_floats(self.loc, self.scale)[0]

    @property
    @override
    def variance(self) -> Array:
        return 2 * broadcast_floats(self.loc, self.scale)[1] ** 2

    @override
    def is_positive_continuous(self) -> bool:
        return False

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, loc, scale = broadcast_floats(y, self.loc, self.scale)
        return complete_tail_pair(
            jnp.exp(jnp.where(y < loc, y - loc, loc - y) / scale) / 2, y < loc
        )

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        cdf, sf, loc, scale = broadcast_floats(cdf, sf, self.loc, self.scale)
        is_lower_tail = cdf < sf
        return loc + jnp.where(is_lower_tail, scale, -scale) * jnp.log(
            2 * jnp.where(is_lower_tail, cdf, sf)
        )

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, loc, scale = broadcast_floats(y, self.loc, self.scale)
        return -jnp.abs(y - loc) / scale - jnp.log(2 * scale)
