"""The negative binomial distribution, for overdispersed counts."""

from typing import ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.dist.count_recurrence import compute_count_from_normal
from synthbench_jax.dist.incomplete_beta import (
    BetaPoint,
    beta_cdf_and_sf,
    compute_log_logit_density,
)
from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.dist.poisson import MAX_RATE, bisect_count_quantile, is_count
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.validation import Scalar

MAX_DISPERSION = 100
"""The largest supported dispersion."""
_POISSON_DISPERSION = 1e-18  # This replaces 0. It changes the variance by at most one part in 1e9.


class NegativeBinomial(TwoTailedDistribution, key="negative_binomial"):
    """The negative binomial distribution, with mean `rate` and variance rate + dispersion · rate².

    Args:
        rate: The expected count, from 0 to 1e9.
        dispersion: The variance of the gamma factor, with mean 1, that multiplies a Poisson rate.
            It is from 0 to 100, and 0 gives the Poisson distribution. It is 1 / `n` in SciPy.
    """

    discrete: ClassVar[bool] = True

    rate: Scalar
    dispersion: Scalar

    @override
    def validate(self) -> None:
        self.set(
            rate=validation.check_real("rate", self.rate, 0, MAX_RATE),
            dispersion=validation.check_real("dispersion", self.dispersion, 0, MAX_DISPERSION),
        )

    @property
    @override
    def mean(self) -> Array:
        return broadcast_floats(self.rate, self.dispersion)[0]

    @property
    @override
    def variance(self) -> Array:
        rate, dispersion = broadcast_floats(self.rate, self.dispersion)
        return rate + dispersion * rate**2

    @override
    def has_finite_positive_variance(self) -> bool:
        return bool(np.all(self.rate > 0))

    def _broadcast_parameters(self, y: ArrayLike) -> list[Array]:
        """Return `y`, the rate and a positive dispersion, broadcast together."""
        rate, y, dispersion = broadcast_floats(self.rate, y, self.dispersion)
        return [y, rate, jnp.maximum(dispersion, _POISSON_DISPERSION)]

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, rate, dispersion = self._broadcast_parameters(y)
        k = lax.stop_gradient(jnp.clip(jnp.floor(y), 0, 1e18))
        cdf, sf = beta_cdf_and_sf(_make_point(rate, dispersion, k + 1))
        return jnp.where(y < 0, 0, cdf), jnp.where(y < 0, 1, sf)

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        rate, cdf, sf, dispersion = lax.stop_gradient(
            broadcast_floats(self.rate, cdf, sf, self.dispersion)
        )
        distribution = replace_fields(self, rate=rate, dispersion=dispersion)
        return bisect_count_quantile(distribution, cdf, sf, _bound_quantiles(rate, dispersion))

    @override
    def from_normal(self, z: Array) -> Array:
        z, rate, dispersion = lax.stop_gradient(broadcast_floats(z, self.rate, self.dispersion))
        distribution = replace_fields(self, rate=rate, dispersion=dispersion)
        intercept = rate / (1 + dispersion * rate)
        return compute_count_from_normal(
            distribution, z, intercept, dispersion * intercept, _bound_quantiles(rate, dispersion)
        )

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, rate, dispersion = self._broadcast_parameters(y)
        k = jnp.maximum(y, 1)
        point = _make_point(jnp.where(y > 0, rate, 1), dispersion, k)
        log_pmf = jnp.where(
            y > 0,
            compute_log_logit_density(point) - jnp.log(k),
            -jnp.log1p(rate * dispersion) / dispersion,
        )
        return jnp.where(is_count(y) & (y < jnp.inf), log_pmf, -jnp.inf)


def _make_point(rate: Array, dispersion: Array, k: Array) -> BetaPoint:
    """Return the point at which the CDF of Beta(1 / dispersion, k) is P(Y < k)."""
    odds = rate * dispersion
    return BetaPoint(1 / dispersion, k, 1 / (1 + odds), odds / (1 + odds), (rate - k) / (1 + odds))


def _bound_quantiles(rate: Array, dispersion: Array) -> Array:
    """Return a count that is exceeded with a probability below 1e-17."""
    return rate + 12 * jnp.sqrt(rate + dispersion * rate**2) + 40 * (1 + dispersion * rate)
