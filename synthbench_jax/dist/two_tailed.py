"""Distributions that compute both tail probabilities, P(Y ≤ y) and P(Y > y).

Float32 cannot represent 1 - 1e-9, so the CDF alone loses the upper tail. These distributions pass
the CDF and the survival function (sf) together, and compute with the smaller of the two.
"""

import math
from typing import final, override

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from synthbench_jax.dist.base import Distribution
from synthbench_jax.dist.parameters import broadcast_floats

type CdfAndSf = tuple[Array, Array]
"""The probabilities P(Y ≤ y) and P(Y > y)."""


class TwoTailedDistribution(Distribution):
    """A base class whose subclass defines `cdf_and_sf` and its inverse, `quantile_from_cdf_sf`."""

    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        """Evaluate the inverse of `cdf_and_sf`.

        Args:
            cdf: Probabilities P(Y ≤ y).
            sf: Their complements P(Y > y). Only the smaller of each pair needs to be precise.

        Returns:
            The quantiles y, with the broadcast shape of the arguments and the parameters.
        """
        raise self._make_undefined_error("quantile_from_cdf_sf")

    @final
    @override
    def cdf(self, y: ArrayLike) -> Array:
        return self.cdf_and_sf(y)[0]

    @final
    @override
    def quantile(self, q: ArrayLike) -> Array:
        (q,) = broadcast_floats(q)
        return jnp.where((q >= 0) & (q <= 1), self.quantile_from_cdf_sf(q, 1 - q), jnp.nan)

    @override
    def from_normal(self, z: Array) -> Array:
        return self.quantile_from_cdf_sf(*normal_cdf_and_sf(z))

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        return self.quantile_from_cdf_sf(-jnp.expm1(-hazard), jnp.exp(-hazard))


def complete_tail_pair(probability: Array, is_lower_tail: Array) -> CdfAndSf:
    """Return (cdf, sf) from one tail probability, which is the cdf where `is_lower_tail`."""
    return jnp.where(is_lower_tail, probability, 1 - probability), jnp.where(
        is_lower_tail, 1 - probability, probability
    )


def normal_cdf_and_sf(z: Array) -> CdfAndSf:
    """Return Φ(z) and Φ(-z), for the standard normal CDF Φ."""
    return complete_tail_pair(lax.erfc(jnp.where(z < 0, -z, z) * math.sqrt(0.5)) / 2, z < 0)


def normal_score_from_cdf_sf(cdf: Array, sf: Array) -> Array:
    """Return the z with Φ(z) = `cdf` and Φ(-z) = `sf`, computed from the smaller of the two."""
    z = ndtri(jnp.where(cdf < sf, cdf, sf))
    return jnp.where(cdf < sf, z, -z)
