"""The binomial distribution."""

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
from synthbench_jax.dist.poisson import bisect_count_quantile, is_count
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.validation import Scalar

_MAX_TRIAL_COUNT = 1e7  # Float32 represents every count up to this.


class Binomial(TwoTailedDistribution, key="binomial"):
    """The binomial distribution: the number of successes in `n` independent trials.

    Args:
        n: The number of trials, a whole number from 0 to 1e7, of an integer or floating-point type.
        p: The probability of success in each trial, from 0 to 1.
    """

    discrete: ClassVar[bool] = True

    n: Scalar
    p: Scalar

    @override
    def validate(self) -> None:
        n = validation.check_real("n", self.n, 0, _MAX_TRIAL_COUNT)
        self.set(n=n, p=validation.check_real("p", self.p, 0, 1))
        if validation.is_traced(n):
            validation.defer_condition(lambda: is_count(broadcast_floats(n)[0]))
        elif np.any(np.asarray(n) % 1):
            raise ValueError(f"n must be a whole number, got {validation.format_value(n)}.")

    @property
    @override
    def mean(self) -> Array:
        p, n = broadcast_floats(self.p, self.n)
        return n * p

    @property
    @override
    def variance(self) -> Array:
        p, n = broadcast_floats(self.p, self.n)
        return n * p * (1 - p)

    @override
    def has_finite_positive_variance(self) -> bool:
        return bool(np.all(self.n * self.p * (1 - self.p) > 0))

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, p, n = broadcast_floats(y, self.p, self.n)
        is_outside = (y < 0) | (y >= n)
        k = lax.stop_gradient(jnp.where(is_outside, 0, jnp.floor(y)))
        # P(Y ≤ k) = P(B > p) for B ~ Beta(k + 1, n - k), so the two tails are swapped.
        sf, cdf = beta_cdf_and_sf(_make_point(k + 1, jnp.where(is_outside, 1, n - k), p))
        return (
            jnp.where(y < 0, 0, jnp.where(y >= n, 1, cdf)),
            jnp.where(y < 0, 1, jnp.where(y >= n, 0, sf)),
        )

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        cdf, sf, p, n = lax.stop_gradient(broadcast_floats(cdf, sf, self.p, self.n))
        count = bisect_count_quantile(replace_fields(self, n=n, p=p), cdf, sf, n)
        return jnp.minimum(count, jnp.where(p == 0, 0, n)) + 0 * p  # This propagates NaN.

    @override
    def from_normal(self, z: Array) -> Array:
        z, p, n = lax.stop_gradient(broadcast_floats(z, self.p, self.n))
        # Counting the rarer result keeps the odds finite.
        counts_failures = p > 0.5
        z, p = jnp.where(counts_failures, -z, z), jnp.where(counts_failures, 1 - p, p)
        odds, max_count = p / (1 - p), jnp.where(p == 0, 0, n)
        count = compute_count_from_normal(
            replace_fields(self, n=n, p=p), z, n * odds, -odds, max_count
        )
        count = jnp.minimum(count, max_count)
        return jnp.where(counts_failures, n - count, count)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, p, n = broadcast_floats(y, self.p, self.n)
        is_interior = (y > 0) & (y < n)
        a, b = jnp.where(is_interior, y, 1), jnp.where(is_interior, n - y, 1)
        point = _make_point(a, b, jnp.where(is_interior, p, 0.5))
        log_pmf = compute_log_logit_density(point) + jnp.log(1 / a + 1 / b)
        log_complement = jnp.log1p(-jnp.where(y < n, p, 0))
        boundary_log_pmf = n * jnp.where(y > 0, jnp.log(jnp.where(y > 0, p, 1)), log_complement)
        log_pmf = jnp.where(is_interior, log_pmf, boundary_log_pmf)
        return jnp.where(is_count(y) & (y <= n), log_pmf, -jnp.inf)


def _make_point(a: Array, b: Array, p: Array) -> BetaPoint:
    """Return the point `p` of Beta(a, b) for whole a and b, with one rounded product."""
    offset = jnp.where(p < 0.5, a - (a + b) * p, (a + b) * (1 - p) - b)
    return BetaPoint(a, b, p, 1 - p, offset)
