"""The base class of univariate distributions."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.base import Component


class Distribution(Component, kind="distribution"):
    """A univariate distribution, or a batch of them with one for each of n rows.

    A subclass declares its parameters as annotated fields, and defines whichever of `mean`,
    `variance`, `cdf`, `quantile` and `log_prob` are used. Sampling needs only `quantile`. An
    undefined member raises `NotImplementedError`. The other methods are derived from those five,
    and the built-in distributions override them for precision in the tails.

    Every result has the broadcast shape of the parameters and the argument.
    """

    discrete: ClassVar[bool] = False
    """Whether all values are integers."""

    @property
    def mean(self) -> Array:
        """The expected value."""
        raise self._make_undefined_error("mean")

    @property
    def variance(self) -> Array:
        """The variance."""
        raise self._make_undefined_error("variance")

    def cdf(self, y: ArrayLike) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Values, of any shape that broadcasts with the parameters.

        Returns:
            P(Y ≤ y), with the broadcast shape.
        """
        raise self._make_undefined_error("cdf")

    def quantile(self, q: ArrayLike) -> Array:
        """Evaluate the quantile function, the inverse of `cdf`.

        Args:
            q: Probabilities from 0 to 1, of any shape that broadcasts with the parameters.

        Returns:
            The smallest y with `cdf(y) >= q`, with the broadcast shape.
        """
        raise self._make_undefined_error("quantile")

    def log_prob(self, y: ArrayLike) -> Array:
        """Evaluate the log density, or the log probability mass if the distribution is discrete.

        Args:
            y: Values, of any shape that broadcasts with the parameters.

        Returns:
            The natural logarithms, with the broadcast shape.
        """
        raise self._make_undefined_error("log_prob")

    def cdf_and_sf(self, y: ArrayLike) -> tuple[Array, Array]:
        """Evaluate the cumulative distribution function and the survival function.

        Args:
            y: Values, of any shape that broadcasts with the parameters.

        Returns:
            P(Y ≤ y) and P(Y > y), each with the broadcast shape.
        """
        cdf = self.cdf(y)
        return cdf, 1 - cdf

    def from_normal(self, z: Array) -> Array:
        """Transform standard normal values into samples of this distribution.

        Args:
            z: Normal scores, of any shape that broadcasts with the parameters.

        Returns:
            The quantiles at Φ(z), with the broadcast shape.
        """
        return self.quantile(_clip_to_open_interval(ndtr(z)))

    def cumulative_hazard(self, t: ArrayLike) -> Array:
        """Evaluate the cumulative hazard function.

        Args:
            t: Times, of any shape that broadcasts with the parameters.

        Returns:
            -log P(Y > t), with the broadcast shape.
        """
        return cumulative_hazard_from_cdf_sf(*self.cdf_and_sf(t))

    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        """Evaluate the inverse of `cumulative_hazard`.

        Args:
            hazard: Cumulative hazards, of any shape that broadcasts with the parameters.

        Returns:
            The times t with `cumulative_hazard(t) == hazard`, with the broadcast shape.
        """
        return self.quantile(_clip_to_open_interval(-jnp.expm1(-hazard)))

    @property
    def is_precomputed(self) -> bool:
        """Whether `precompute_table` has nothing left to compute."""
        return True

    def precompute_table(self) -> Self:
        """Compute the quantile table that all samples share, if the distribution uses one.

        Returns:
            An equivalent distribution that holds its table.
        """
        return self

    def has_finite_positive_variance(self) -> bool:
        """Return False if the parameters, which must not be traced, rule out 0 < variance < ∞."""
        return True

    def is_positive_continuous(self) -> bool:
        """Return False if the distribution is known to be discrete or to have negative values."""
        return not self.discrete

    def _make_undefined_error(self, member_name: str) -> NotImplementedError:
        """Return the error for a method or property that this subclass does not define."""
        return NotImplementedError(f"{type(self).__name__} does not define {member_name}.")


def require_distribution(name: str, value: object) -> None:
    """Raise `TypeError` unless `value`, the argument called `name`, is a `Distribution`."""
    if isinstance(value, Distribution):
        return
    description = validation.format_value(value)
    message = f"{name} must be a distribution, such as sb.dist.Normal(), got {description}."
    if hasattr(value, "ppf"):
        message += " Replace the SciPy distribution by its equivalent in sb.dist."
    raise TypeError(message)


def cumulative_hazard_from_cdf_sf(cdf: Array, sf: Array) -> Array:
    """Return -log(sf), computed from the smaller of `cdf` and `sf`, which is the precise one."""
    is_lower_tail = cdf < sf
    return -jnp.where(is_lower_tail, jnp.log1p(-jnp.where(is_lower_tail, cdf, 0)), jnp.log(sf))


def _clip_to_open_interval(q: Array) -> Array:
    """Clip probabilities to the open interval (0, 1), so that their quantiles are finite."""
    return jnp.clip(q, jnp.finfo(q.dtype).tiny, 1 - jnp.finfo(q.dtype).epsneg)
