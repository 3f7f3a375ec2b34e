"""Distributions of survival times, which are defined by their hazard functions."""

from collections.abc import Collection, Iterable
from typing import Self, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, xlogy
from jax.typing import ArrayLike

from synthbench_jax.components.base import is_built_in
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.dist.base import Distribution, cumulative_hazard_from_cdf_sf
from synthbench_jax.dist.log_scalar import LogScalar, check_any_magnitude, get_log
from synthbench_jax.dist.parameters import broadcast_floats, check_positive
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.validation import Scalar

# A trapezoid rule over the log of the cumulative hazard, which is a standard exponential variable.
_LOG_NODES = np.linspace(-24, 4.4, 143)
_WEIGHTS = np.exp(_LOG_NODES - np.exp(_LOG_NODES)) * (_LOG_NODES[1] - _LOG_NODES[0])
_MIN_LOG_RATE = -70  # Much below this, 1 / rate overflows float32.


class HazardDistribution(TwoTailedDistribution):
    """A distribution of positive times that is defined by its hazard.

    A subclass defines `cumulative_hazard`, `invert_cumulative_hazard` and `log_hazard`.
    """

    def log_hazard(self, t: Array) -> Array:
        """Evaluate the logarithm of the hazard rate.

        Args:
            t: Times of at least 0, of any shape that broadcasts with the parameters.

        Returns:
            log h(t), with the broadcast shape.
        """
        raise self._make_undefined_error("log_hazard")

    def _multiply_hazard(self, log_ratio: Array) -> Self | None:
        """Return this family's member with exp(log_ratio) times the hazard, if there is one."""
        return None

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        hazard = self.cumulative_hazard(y)
        return -jnp.expm1(-hazard), jnp.exp(-hazard)

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        return self.invert_cumulative_hazard(cumulative_hazard_from_cdf_sf(cdf, sf))

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        hazard, y = broadcast_floats(self.cumulative_hazard(y), y)
        return jnp.where(y < 0, -jnp.inf, self.log_hazard(jnp.maximum(y, 0)) - hazard)

    def _integrate_moment(self, power: int, centre: Array | float = 0) -> Array:
        """Return E (T - centre)^power, by quadrature over the cumulative hazard."""
        dtype = self.cumulative_hazard(1.0).dtype

        def add_node(total: Array, node: Array) -> tuple[Array, None]:
            weight, hazard = node[1], node[0]
            return total + weight * (self.invert_cumulative_hazard(hazard) - centre) ** power, None

        nodes = jnp.asarray(np.stack([np.exp(_LOG_NODES), _WEIGHTS], axis=1), dtype)
        return lax.scan(add_node, 0 * self.invert_cumulative_hazard(nodes[0, 0]), nodes)[0]

    @property
    @override
    def mean(self) -> Array:
        return self._integrate_moment(1)

    @property
    @override
    def variance(self) -> Array:
        return self._integrate_moment(2, self.mean)


class Weibull(HazardDistribution, key="weibull"):
    """The Weibull distribution, with cumulative hazard rate · t^shape, or (t / scale)^shape.

    Pass exactly one of `rate` and `scale`. Either may lie outside the range of float32.

    Args:
        shape: The shape parameter, above 0. A shape of 1 gives the exponential distribution.
        rate: The cumulative hazard at t = 1, above 0.
        scale: The time at which the cumulative hazard is 1, above 0. It is keyword-only.

    Raises:
        TypeError: If both or neither of `rate` and `scale` are set.
    """

    shape: Scalar
    rate: Scalar | None = None
    scale: Scalar | None = declare_option(None, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        if (self.rate is None) == (self.scale is None):
            raise TypeError(
                "Weibull needs exactly one of rate and scale, where rate = scale**-shape, got "
                f"rate={self.rate} and scale={self.scale}."
            )
        name = "rate" if self.scale is None else "scale"
        self.set(shape=check_positive("shape", self.shape))
        self.set(**{name: check_any_magnitude(name, getattr(self, name))})

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return ["rate", "scale"] if {"rate", "scale"} & {*changes} else []

    def _broadcast_parameters(self, values: ArrayLike) -> list[Array]:
        """Return `values`, log(rate) and the shape as arrays. The rate itself may underflow."""
        if self.scale is None:
            assert self.rate is not None
            return broadcast_floats(values, get_log(self.rate), self.shape)
        values, log_scale, shape = broadcast_floats(values, get_log(self.scale), self.shape)
        return [values, -shape * log_scale, shape]

    @property
    @override
    def mean(self) -> Array:
        _, log_rate, shape = self._broadcast_parameters(0)
        return jnp.exp(gammaln(1 + 1 / shape) - log_rate / shape)

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, log_rate, shape = self._broadcast_parameters(t)
        log_t = jnp.log(jnp.where(t <= 0, 1, t))
        return jnp.where(t <= 0, 0, jnp.exp(log_rate + shape * log_t))

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        hazard, log_rate, shape = self._broadcast_parameters(hazard)
        return jnp.exp((jnp.log(hazard) - log_rate) / shape)

    @override
    def log_hazard(self, t: Array) -> Array:
        t, log_rate, shape = self._broadcast_parameters(t)
        return log_rate + jnp.log(shape) + xlogy(shape - 1, t)

    @override
    def _multiply_hazard(self, log_ratio: Array) -> Self:
        log_ratio, log_rate, _ = self._broadcast_parameters(log_ratio)
        return replace_fields(self, rate=LogScalar.from_log(log_rate + log_ratio), scale=None)


class Gompertz(HazardDistribution, key="gompertz"):
    """The Gompertz distribution, with hazard rate · exp(shape · t).

    Args:
        shape: The growth rate of the hazard, above 0.
        rate: The hazard at t = 0, above 0. It may lie outside the range of float32.
    """

    shape: Scalar
    rate: Scalar

    @override
    def validate(self) -> None:
        self.set(
            shape=check_positive("shape", self.shape), rate=check_any_magnitude("rate", self.rate)
        )

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, log_rate, shape = broadcast_floats(t, get_log(self.rate), self.shape)
        growth = shape * jnp.maximum(t, 0)
        return jnp.exp(log_rate + growth) * -jnp.expm1(-growth) / shape

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        hazard, log_rate, shape = broadcast_floats(hazard, get_log(self.rate), self.shape)
        # Far above 1, log1p(x) is log(x), so a factor that would overflow is added as its log.
        bounded_log_rate = jnp.maximum(log_rate, _MIN_LOG_RATE)
        remainder = jnp.where(hazard > 0, bounded_log_rate - log_rate, 0)
        return (jnp.log1p(hazard * shape * jnp.exp(-bounded_log_rate)) + remainder) / shape

    @override
    def log_hazard(self, t: Array) -> Array:
        t, log_rate, shape = broadcast_floats(t, get_log(self.rate), self.shape)
        return log_rate + shape * t

    @override
    def _multiply_hazard(self, log_ratio: Array) -> Self:
        log_ratio, log_rate = broadcast_floats(log_ratio, get_log(self.rate))
        return replace_fields(self, rate=LogScalar.from_log(log_rate + log_ratio))


class Proportional(HazardDistribution):
    """The distribution whose hazard is a baseline hazard times exp(log_ratio).

    Args:
        baseline: The distribution of the time where `log_ratio` is 0.
        log_ratio: The log hazard ratio.
    """

    baseline: Distribution
    log_ratio: Array

    def _get_closed_form(self) -> HazardDistribution | None:
        """Return this distribution as a member of the baseline's family, or None if it is not.

        The log ratio is added to the log rate, so a large ratio and a small rate
        cancel without overflow.
        """
        baseline = self.baseline
        if isinstance(baseline, HazardDistribution) and is_built_in(baseline):
            return baseline._multiply_hazard(self.log_ratio)
        return None

    @property
    @override
    def mean(self) -> Array:
        closed_form = self._get_closed_form()
        return super().mean if closed_form is None else closed_form.mean

    @property
    @override
    def variance(self) -> Array:
        closed_form = self._get_closed_form()
        return super().variance if closed_form is None else closed_form.variance

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        log_ratio, t = broadcast_floats(self.log_ratio, t)
        if (closed_form := self._get_closed_form()) is not None:
            return closed_form.cumulative_hazard(t)
        return self.baseline.cumulative_hazard(t) * jnp.exp(log_ratio)

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        log_ratio, hazard = broadcast_floats(self.log_ratio, hazard)
        if (closed_form := self._get_closed_form()) is not None:
            return closed_form.invert_cumulative_hazard(hazard)
        return self.baseline.invert_cumulative_hazard(hazard * jnp.exp(-log_ratio))

    @override
    def log_hazard(self, t: Array) -> Array:
        log_ratio, t = broadcast_floats(self.log_ratio, t)
        if isinstance(self.baseline, HazardDistribution):
            return self.baseline.log_hazard(t) + log_ratio
        return self.baseline.log_prob(t) + self.baseline.cumulative_hazard(t) + log_ratio
