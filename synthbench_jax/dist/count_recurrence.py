"""Sample binomial and negative binomial counts by a recurrence over the probability mass.

Both have P(k + 1) / P(k) = (intercept + slope · k) / (k + 1). The recurrence starts in the tail
that holds the quantile, so the sum keeps its relative precision there.
"""

import math

import jax.numpy as jnp
from jax import Array

from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.dist.poisson import bisect_count_quantile
from synthbench_jax.dist.two_tailed import TwoTailedDistribution, normal_cdf_and_sf
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion

_STEPS_PER_PASS = 8
_MAX_STEP_COUNT = 2048  # Beyond this, bisection is faster and accumulates less rounding error.
_LOG_TARGET = 40.0  # Probabilities are rescaled to make the tail exp(40), so that few underflow.

type _State = tuple[Array, Array, Array, Array]


def compute_count_from_normal(
    distribution: TwoTailedDistribution, z: Array, intercept: Array, slope: Array, max_count: Array
) -> Array:
    """Return the quantiles of a count distribution at the normal scores `z`.

    Args:
        distribution: A negative binomial distribution, or a binomial one with p ≤ 1/2.
        z: The normal scores. The other arrays have the same shape.
        intercept: P(1) / P(0).
        slope: The limit of P(k + 1) / P(k), which is negative for a binomial distribution.
        max_count: An upper bound on the quantiles.
    """
    cdf, sf = call_without_fusion(normal_cdf_and_sf, z)
    is_upward = z < 0

    def find_start() -> tuple[Array, Array, Array]:
        """Return the first count, its rescaled probability, and where the recurrence applies."""
        _, mean, variance = broadcast_floats(z, distribution.mean, distribution.variance)
        log_tail = jnp.log(jnp.where(is_upward, cdf, sf))
        # Bernstein's inequality and a geometric bound put at most exp(-exponent) beyond the start.
        exponent = (11 if z.dtype == jnp.float32 else 28) - log_tail
        distance = jnp.sqrt(2 * variance * exponent)
        max_ratio = jnp.maximum(intercept, slope)
        high = jnp.minimum(
            mean + distance + exponent * (0.5 + jnp.maximum(slope, 0) / (1 - slope)),
            jnp.where(max_ratio < 1, exponent / -jnp.log(max_ratio), jnp.inf),
        )
        low = jnp.maximum(mean - distance, 0)
        start = jnp.floor(jnp.where(is_upward, low, jnp.minimum(high, max_count)))
        weight = jnp.exp(distribution.log_prob(start) - log_tail + _LOG_TARGET)
        is_summed = (jnp.abs(start - mean) < _MAX_STEP_COUNT) & (weight > 0) & (weight < jnp.inf)
        return start, weight, is_summed

    start, weight, is_summed = call_without_fusion(find_start)
    target = math.exp(_LOG_TARGET)
    direction = jnp.where(is_upward, 1, -1).astype(z.dtype)
    # The step from a count has the ratio of the pair (k, k + 1), which is inverted going down.
    first_k = jnp.where(is_upward, start, start - 1)

    def take_steps(state: _State) -> _State:
        step_index, weight, total, step_count = state
        for offset in range(_STEPS_PER_PASS):
            total += weight
            step_count += (total < target).astype(z.dtype)
            k = first_k + direction * (step_index + offset)
            numerator, denominator = intercept + slope * k, k + 1
            weight *= jnp.where(is_upward, numerator, denominator) / jnp.where(
                is_upward, denominator, numerator
            )
        return step_index + _STEPS_PER_PASS, weight, total, step_count

    def has_unfinished_sum(state: _State) -> Array:
        step_index, _, _, step_count = state
        return (is_summed & (step_count == step_index)).any() & (step_index < 2 * _MAX_STEP_COUNT)

    zeros = jnp.zeros_like(z)
    initial = jnp.zeros((), z.dtype), weight, zeros, zeros
    step_count = mesh_control_flow.while_loop(has_unfinished_sum, take_steps, initial)[-1]
    # An upper bound of 0 leaves nothing to search, so the loop runs only if some value needs it.
    bisected = bisect_count_quantile(distribution, cdf, sf, jnp.where(is_summed, 0, max_count))
    count = jnp.where(is_summed, start + direction * step_count, bisected)
    return jnp.where(jnp.isnan(z + intercept), jnp.nan, count)
