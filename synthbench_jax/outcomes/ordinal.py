"""Binary and ordinal labels: y counts the cut points below f(x) + τε."""

import math
from typing import override

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr, ndtr

from synthbench_jax.data.params import Params
from synthbench_jax.dist.class_labels import Classes
from synthbench_jax.numerics.functions import matmul, normal_cdf, normal_quantile
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.labels import ClassLabelOutcome
from synthbench_jax.outcomes.noise_sampler import Noise
from synthbench_jax.sampling.selection import count_thresholds_reached

_EMPTY_CLASS_CUT = 1e9  # The cut of an empty first or last class, in standard deviations.


class Ordinal(ClassLabelOutcome):
    """Binary or ordinal labels: y is the number of `params.cuts`, (K - 1,), below f + τ ε.

    ε is standard normal, and τ is `params.noise_std`.
    """

    @override
    def solve_class_boundaries(
        self, noise_std: Array, sample: CalibrationSample, proportions: Array
    ) -> dict[str, Array]:
        cuts = _solve_cuts(noise_std, sample, proportions)
        has_requested_noise = self.dial.noise_std is not None or self.dial.snr is not None
        if has_requested_noise and not sample.is_gaussian:
            cuts = jnp.where(_is_sensitive_to_rounding(cuts, noise_std, sample), jnp.nan, cuts)
        return {"cuts": cuts}

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array:
        return count_thresholds_reached(f + params.noise_std * noise.normal(), params.cuts)

    @override
    def proba(self, params: Params, f: Array, X: Array) -> Array:
        z = (params.cuts[:, None] - f[None]) / params.noise_std
        # Φ(z) is a step at 0 plus a small signed tail. Separate differences keep tails precise.
        unit_step = (z > 0).astype(z.dtype)
        signed_tail = (1 - 2 * unit_step) * ndtr(jnp.where(z > 0, -z, z))
        padded_step = jnp.pad(unit_step, ((1, 1), (0, 0)), constant_values=((0, 1), (0, 0)))
        step_differences = jnp.diff(padded_step, axis=0)
        tail_differences = jnp.diff(jnp.pad(signed_tail, ((1, 1), (0, 0))), axis=0)
        return jnp.maximum(step_differences + tail_differences, 0)

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Classes:
        z = (params.cuts[:, None] - f[None]) / params.noise_std
        # An inner class's probability is a difference of two tails that both point away from f.
        is_above_f = z[:-1] + z[1:] > 0
        log_near_tail = log_ndtr(jnp.where(is_above_f, -z[:-1], z[1:]))
        log_far_tail = log_ndtr(jnp.where(is_above_f, -z[1:], z[:-1]))
        log_inner_proba = log_near_tail + jnp.log(-jnp.expm1(log_far_tail - log_near_tail))
        return Classes(jnp.concatenate([log_ndtr(z[:1]), log_inner_proba, log_ndtr(-z[-1:])]).T)


def _solve_cuts(tau: Array, sample: CalibrationSample, proportions: Array) -> Array:
    """Return the (K - 1,) cuts that divide f + τ ε into classes with these proportions."""
    is_below_cut = jnp.tri(len(proportions) - 1, len(proportions), dtype=proportions.dtype)
    cdf, sf = matmul(is_below_cut, proportions), matmul(1 - is_below_cut, proportions)
    # Each cut is solved on its smaller tail, where float32 is precise.
    tail = jnp.minimum(cdf, sf)
    sign = jnp.where(cdf <= sf, 1, -1).astype(tau.dtype)
    latent_std = jnp.sqrt(sample.variance + tau**2)
    cuts = _solve_cuts_from_tails(tau, sample, jnp.where(tail == 0, 0.5, tail), sign, latent_std)
    return jnp.where(tail == 0, -sign * _EMPTY_CLASS_CUT * lax.stop_gradient(latent_std), cuts)


def _solve_cuts_from_tails(
    tau: Array, sample: CalibrationSample, tail: Array, sign: Array, latent_std: Array
) -> Array:
    """Return the cuts beyond which f + τ ε has the (K - 1,) probabilities `tail`.

    `sign` is 1 for a lower tail and -1 for an upper tail. `latent_std` is the standard deviation of
    f + τ ε.
    """
    z = normal_quantile(tail)
    if sample.is_gaussian:  # A Newton step restores the digits that a small tail loses.
        newton_step = (
            (lax.erfc(-z * math.sqrt(0.5)) / 2 - tail) * math.sqrt(2 * math.pi) * jnp.exp(z**2 / 2)
        )
        return sign * latent_std * jnp.where(tail < 1e-5, z - newton_step, z)

    def compute_residual(cuts: Array) -> Array:
        def average_tail(tile: CalibrationSample) -> Array:
            z = (cuts[:, None] - tile.scores[None]) * (sign / tau)[:, None]
            return tile.average(normal_cdf(z))

        return sign * (sample.sum_over_tiles(average_tail) - tail)

    mean = sample.mean
    # By Chebyshev's inequality, each cut is within this distance of the mean.
    half_width = jnp.sqrt((sample.compute_sample_variance() + tau**2) / tail)
    tolerance = get_relative_tolerance(tau.dtype) * tail
    start = mean + sign * latent_std * z
    return find_root(compute_residual, start, mean - half_width, mean + half_width, tolerance)


def _is_sensitive_to_rounding(cuts: Array, tau: Array, sample: CalibrationSample) -> Array:
    """Return whether rounding a cut changes a class proportion noticeably.

    That happens when a tiny noise level τ must split rows with equal f, as in a tree's leaf.
    """
    ulp = jnp.finfo(cuts.dtype).eps * jnp.abs(cuts)[:, None]

    def average_change(tile: CalibrationSample) -> Array:
        distance = cuts[:, None] - tile.scores[None]
        return tile.average(normal_cdf((distance + ulp) / tau) - normal_cdf((distance - ulp) / tau))

    return sample.sum_over_tiles(average_change).max() > 0.003 + 2 * sample.point_weight
