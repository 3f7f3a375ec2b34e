"""The exponential and piecewise exponential distributions."""

from typing import Self, override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_option
from synthbench_jax.dist.log_scalar import LogScalar, check_any_magnitude, get_log
from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.dist.survival import HazardDistribution
from synthbench_jax.dist.vector_parameters import check_vector, require_entries
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.validation import NumericArray, Scalar

_MAX_PIECE_COUNT = 256


class Exponential(HazardDistribution, key="exponential"):
    """The exponential distribution, with a constant hazard and mean 1 / rate.

    Args:
        rate: The hazard, above 0. It is 1 / `scale` in SciPy, and may lie outside the range of
            float32.
    """

    rate: Scalar

    @override
    def validate(self) -> None:
        self.set(rate=check_any_magnitude("rate", self.rate))

    def _broadcast_rate(self, values: ArrayLike) -> list[Array]:
        """Return `values` and the rate, broadcast together."""
        if not isinstance(self.rate, LogScalar):
            return broadcast_floats(values, self.rate)
        values, log_rate = broadcast_floats(values, self.rate.log)
        return [values, jnp.exp(log_rate)]

    @property
    @override
    def mean(self) -> Array:
        return 1 / self._broadcast_rate(0)[1]

    @property
    @override
    def variance(self) -> Array:
        return self.mean**2

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, rate = self._broadcast_rate(t)
        return jnp.where(t <= 0, 0, rate * t)

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        hazard, rate = self._broadcast_rate(hazard)
        return hazard / rate

    @override
    def log_hazard(self, t: Array) -> Array:
        return broadcast_floats(t, get_log(self.rate))[1]

    @override
    def _multiply_hazard(self, log_ratio: Array) -> Self:
        log_ratio, log_rate = broadcast_floats(log_ratio, get_log(self.rate))
        return replace_fields(self, rate=LogScalar.from_log(log_rate + log_ratio))


class PiecewiseExponential(HazardDistribution, key="piecewise_exponential"):
    """The distribution of a time whose hazard is constant between consecutive `breaks`.

    Args:
        rates: The hazards of the K pieces, each at least 0, with K ≤ 256. It is a (K,) or (n, K)
            array, or a list of K numbers and (n,) arrays. If the last is 0, a time can be infinite,
            which models a cured fraction, and the mean is infinite.
        breaks: The K - 1 increasing positive times at which the next piece starts, in any of the
            forms of `rates`.
    """

    rates: NumericArray = declare_option(store_as_lists=True)
    breaks: NumericArray = declare_option(store_as_lists=True)

    @override
    def validate(self) -> None:
        rates = check_vector("rates", self.rates, 1, _MAX_PIECE_COUNT)
        breaks = check_vector("breaks", self.breaks, 0, _MAX_PIECE_COUNT)
        self.set(rates=rates, breaks=breaks)
        row_counts = {*rates.shape[:-1], *breaks.shape[:-1]} - {1}
        if breaks.shape[-1] != rates.shape[-1] - 1 or len(row_counts) > 1:
            raise ValueError(
                "breaks must list one value fewer than rates, for the same rows, got shapes "
                f"{breaks.shape} and {rates.shape}."
            )
        require_entries("rates", rates, "non-negative", lambda x: x >= 0)
        require_entries("breaks", breaks, "positive", lambda x: x > 0)
        require_entries("breaks", breaks, "increasing", lambda x: x[..., 1:] > x[..., :-1])

    @override
    def has_finite_positive_variance(self) -> bool:
        return validation.is_traced(self.rates) or bool(np.all(np.asarray(self.rates)[..., -1] > 0))

    def _broadcast_pieces(self, values: ArrayLike) -> list[Array]:
        """Return `values` and each piece's rate, start and end, all with the shape (..., K)."""
        (breaks,) = broadcast_floats(self.breaks)
        leading_axes = [(0, 0)] * (breaks.ndim - 1)
        starts = jnp.pad(breaks, [*leading_axes, (1, 0)])
        ends = jnp.pad(breaks, [*leading_axes, (0, 1)], constant_values=np.inf)
        return broadcast_floats(jnp.asarray(values)[..., None], self.rates, starts, ends)

    def _compute_mixture(self) -> tuple[Array, Array, Array]:
        """Return each piece's probability, and the mean and variance of a time within it."""
        _, rates, starts, ends = self._broadcast_pieces(0)
        is_last = jnp.isinf(ends)
        widths = jnp.where(is_last, 0, ends - starts)
        hazards = rates * widths
        probabilities = _compute_start_survival(hazards) * jnp.where(
            is_last, 1, -jnp.expm1(-hazards)
        )
        # The moments of a truncated exponential cancel at a small hazard, where a series is used.
        is_small = (hazards < (0.5 if hazards.dtype == jnp.float32 else 0.1)) & ~is_last
        x = jnp.where(is_small, hazards, 0)
        series_mean = 1 / 2 - x * (1 / 12 - x**2 * (1 / 720 - x**2 * (1 / 30240 - x**2 / 1209600)))
        series_variance = 1 / 12 - x**2 * (1 / 240 - x**2 * (1 / 6048 - x**2 / 172800))
        scales = 1 / jnp.where(is_small, 1, rates)
        x = jnp.where(is_small | is_last, 1, hazards)
        truncation = widths * jnp.exp(-x) / -jnp.expm1(-x)
        means = jnp.where(is_small, widths * series_mean, scales - truncation)
        variances = jnp.where(
            is_small, widths**2 * series_variance, scales**2 - truncation * (truncation + widths)
        )
        return probabilities, starts + means, variances

    @property
    @override
    def mean(self) -> Array:
        probabilities, means, _ = self._compute_mixture()
        return jnp.where(jnp.isinf(means), jnp.inf, probabilities * means).sum(axis=-1)

    @property
    @override
    def variance(self) -> Array:
        probabilities, means, variances = self._compute_mixture()
        mean = self.mean
        variance = (probabilities * (variances + (means - mean[..., None]) ** 2)).sum(axis=-1)
        return jnp.where(jnp.isinf(mean), jnp.inf, variance)

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, rates, starts, ends = self._broadcast_pieces(t)
        return _integrate_rates(rates, _compute_exposures(t, starts, ends)).sum(axis=-1)

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        hazards, *pieces = self._broadcast_pieces(hazard)
        # Each piece adds the time that it takes to use up the remaining hazard, up to its width.
        remainder = hazards[..., 0]
        time = jnp.zeros_like(remainder)
        for index in range(hazards.shape[-1]):
            rate, start, end = (array[..., index] for array in pieces)
            duration = jnp.where(rate == 0, jnp.inf, remainder / jnp.where(rate == 0, 1, rate))
            time = jnp.where(remainder <= 0, time, jnp.minimum(start + duration, end))
            remainder -= _integrate_rates(rate, end - start)
        return jnp.where(jnp.isinf(hazards[..., 0]), jnp.inf, time)

    @override
    def log_hazard(self, t: Array) -> Array:
        t, rates, starts, ends = self._broadcast_pieces(t)
        return jnp.log(jnp.where((starts <= t) & (t < ends), rates, 0).sum(axis=-1))

    @override
    def _multiply_hazard(self, log_ratio: Array) -> Self:
        log_ratio, rates = broadcast_floats(jnp.asarray(log_ratio)[..., None], self.rates)
        products = jnp.exp(jnp.log(jnp.where(rates == 0, 1, rates)) + log_ratio)
        return replace_fields(self, rates=jnp.where(rates == 0, 0 * log_ratio, products))


def compute_dropout_probability(
    distribution: PiecewiseExponential, dropout_rate: Array, max_time: Array
) -> Array:
    """Return P(C < T ≤ max_time), for a finite time T and an independent exponential time C."""
    max_time, rates, starts, ends = distribution._broadcast_pieces(max_time)
    exposures = _compute_exposures(max_time, starts, ends)
    hazards = _integrate_rates(rates, exposures)
    total_rates = rates + dropout_rate
    observed_probabilities = (
        jnp.exp(-dropout_rate * starts)
        * (rates / total_rates)
        * -jnp.expm1(-_integrate_rates(total_rates, exposures))
    )
    event_probabilities = -jnp.expm1(-hazards)
    return (_compute_start_survival(hazards) * (event_probabilities - observed_probabilities)).sum(
        axis=-1
    )


def _compute_exposures(t: Array, starts: Array, ends: Array) -> Array:
    """Return the time that is spent in each piece up to the time `t`."""
    return jnp.where(t < starts, 0, jnp.where(t >= ends, ends, t) - starts)


def _integrate_rates(rates: Array, durations: Array) -> Array:
    """Return rates · durations, with 0 · ∞ = 0 and a finite gradient at an infinite duration."""
    is_infinite = jnp.isinf(durations)
    products = rates * jnp.where(is_infinite, 0, durations)
    return jnp.where(is_infinite & (rates > 0), jnp.inf, products)


def _compute_start_survival(hazards: Array) -> Array:
    """Return the probability of reaching each piece, from the pieces' integrated `hazards`."""
    shifted = jnp.concatenate([jnp.zeros_like(hazards[..., :1]), hazards[..., :-1]], axis=-1)
    return jnp.exp(-jnp.cumsum(shifted, axis=-1))
