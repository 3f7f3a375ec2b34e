"""The Poisson distribution, and quantile search for any distribution of counts."""

import itertools
from typing import ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.dist.gamma import gamma_cdf_and_sf, poisson_log_pmf
from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution, normal_cdf_and_sf
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.validation import Scalar

_SUMMED_TERM_COUNT = 40
_MAX_SUMMED_RATE = 9  # Up to this rate, the omitted terms have a probability below 1e-13.
MAX_RATE = 1e9
"""The largest supported rate. Counts at this rate still fit in int32."""


def is_count(y: Array) -> Array:
    """Return where `y` is a non-negative integer."""
    return (y >= 0) & (y == jnp.floor(y))


def _approximate_quantile(rate: Array, z: Array) -> Array:
    """Return the Poisson quantile at the normal score `z`, before it is rounded down.

    It inverts Temme's asymptotic expansion, so it is accurate only for a large `rate`.
    """
    s = jnp.maximum(z * lax.rsqrt(rate), -1.35)
    is_near_mean = jnp.abs(s) < 0.3
    d = s * (1 + s * (1 / 6 + s * (-1 / 72 + s * (1 / 270 - s * 23 / 17280))))
    shift = 1 / 3 + s * (-1 / 36 + s * (7 / 810 - s * 0.00348))
    far_s = jnp.where(is_near_mean, 1, s)
    ratio = jnp.maximum(1 + far_s * (1 + far_s / 6), 0.01)
    for _ in range(3):  # Newton's method for count / rate.
        ratio = jnp.maximum((far_s * far_s / 2 - 1 + ratio) / jnp.log(ratio), 1e-3)
    log_ratio = jnp.log(ratio)
    x = rate + rate * jnp.where(is_near_mean, d, ratio - 1)
    x += jnp.where(is_near_mean, shift, jnp.log(far_s * jnp.sqrt(ratio) / (ratio - 1)) / log_ratio)
    return x - 0.0218 / (jnp.maximum(x, 1) + 0.065 * rate)


def _compute_quantile(rate: Array, cdf: Array, sf: Array, z: Array) -> Array:
    """Return the Poisson quantile at the normal score `z`, whose tail probabilities are given.

    Small counts come from summing probabilities, each tail from its own end to keep its precision.
    Large counts come from an asymptotic expansion.
    """
    probabilities = list(
        itertools.accumulate(
            range(1, _SUMMED_TERM_COUNT),
            lambda previous, k: previous * (rate * (1 / k)),
            initial=jnp.exp(-rate),
        )
    )
    count_from_cdf = sum(
        jnp.where(total < cdf, 1.0, 0.0).astype(z.dtype)
        for total in itertools.accumulate(probabilities)
    )
    count_from_sf = sum(
        jnp.where(total > sf, 1.0, 0.0).astype(z.dtype)
        for total in itertools.accumulate(probabilities[:0:-1])
    )
    summed_count = jnp.where(sf < 0.01, count_from_sf, count_from_cdf)
    is_summed = (rate <= _MAX_SUMMED_RATE) | ((sf >= 0.01) & (count_from_cdf < _SUMMED_TERM_COUNT))
    asymptotic_count = jnp.floor(
        jnp.maximum(_approximate_quantile(jnp.maximum(rate, _MAX_SUMMED_RATE), z), 0)
    )
    return jnp.where(is_summed, summed_count, asymptotic_count) + 0 * rate  # This propagates NaN.


class Poisson(TwoTailedDistribution, key="poisson"):
    """The Poisson distribution, whose mean and variance are both `rate`.

    Args:
        rate: The expected count, from 0 to 1e9.
    """

    discrete: ClassVar[bool] = True

    rate: Scalar

    @override
    def validate(self) -> None:
        self.set(rate=validation.check_real("rate", self.rate, 0, MAX_RATE))

    @property
    @override
    def mean(self) -> Array:
        return broadcast_floats(self.rate)[0]

    @property
    @override
    def variance(self) -> Array:
        return self.mean

    @override
    def has_finite_positive_variance(self) -> bool:
        return bool(np.all(self.rate > 0))

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        rate, y = broadcast_floats(self.rate, y)
        # P(Y ≤ y) = P(G > rate) for G ~ Gamma(floor(y) + 1), so the two tails are swapped.
        sf, cdf = gamma_cdf_and_sf(jnp.clip(jnp.floor(y), 0, 1e30) + 1, rate)
        return jnp.where(y < 0, 0, cdf), jnp.where(y < 0, 1, sf)

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        rate, cdf, sf = lax.stop_gradient(broadcast_floats(self.rate, cdf, sf))
        return bisect_count_quantile(self, cdf, sf, rate + 12 * jnp.sqrt(rate) + 40)

    @override
    def from_normal(self, z: Array) -> Array:
        z, rate = lax.stop_gradient(broadcast_floats(z, self.rate))
        return call_without_fusion(
            _compute_quantile, rate, *call_without_fusion(normal_cdf_and_sf, z), z
        )

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        rate, y = broadcast_floats(self.rate, y)
        return jnp.where(is_count(y), poisson_log_pmf(jnp.maximum(y, 0), rate), -jnp.inf)


def bisect_count_quantile(
    distribution: TwoTailedDistribution, cdf: Array, sf: Array, max_count: Array
) -> Array:
    """Return the quantile of a count distribution, by bisection from 0 to `max_count`."""

    def halve_interval(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = jnp.floor((low + high) / 2)
        middle_cdf, middle_sf = distribution.cdf_and_sf(middle)
        is_upper_bound = jnp.where(cdf < 0.99, middle_cdf >= cdf, middle_sf <= sf) & (middle >= 0)
        return jnp.where(is_upper_bound, low, middle), jnp.where(is_upper_bound, middle, high)

    def has_interior_count(bounds: tuple[Array, Array]) -> Array:
        middle = jnp.floor(sum(bounds) / 2)
        return ((bounds[0] < middle) & (middle < bounds[1])).any()

    bounds = jnp.full_like(max_count, -1), jnp.ceil(max_count)
    _, quantile = mesh_control_flow.while_loop(has_interior_count, halve_interval, bounds)
    return jnp.where(sf <= 0, jnp.inf, quantile)
