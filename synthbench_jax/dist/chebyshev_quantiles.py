"""Approximate a quantile function with no closed form by a Chebyshev series in the normal score.

Solving for one quantile takes microseconds, and evaluating the series takes nanoseconds.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.dist.two_tailed import (
    TwoTailedDistribution,
    normal_cdf_and_sf,
    normal_score_from_cdf_sf,
)
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.numerics.functions import matmul

_MAX_ABS_Z = 7.0  # The series covers this range of normal scores, which no float32 sample leaves.
_TERM_COUNT = 48
_NODE_ANGLES = np.pi * (np.arange(_TERM_COUNT) + 0.5) / _TERM_COUNT


def _fit_series(function: Callable[[Array], Array]) -> Array:
    """Return the float32 Chebyshev coefficients of a smooth `function` of the normal score."""
    basis = np.cos(np.outer(np.arange(_TERM_COUNT), _NODE_ANGLES)) * 2 / _TERM_COUNT
    basis[0] /= 2
    nodes = jnp.asarray(_MAX_ABS_Z * np.cos(_NODE_ANGLES), jnp.float32)
    return matmul(jnp.asarray(basis, jnp.float32), function(nodes))


def _evaluate_series(coefficients: Array, z: Array) -> Array:
    """Evaluate the Chebyshev series at the normal scores `z`, by Clenshaw's recurrence."""
    t = jnp.clip(z * (2 / _MAX_ABS_Z), -2, 2)
    current = previous = jnp.zeros_like(t)
    for k in range(_TERM_COUNT - 1, 0, -1):
        current, previous = t * current + (coefficients[k] - previous), current
    return t / 2 * current + (coefficients[0] - previous)


class ChebyshevDistribution(TwoTailedDistribution):
    """A distribution that is sampled in float32 from a Chebyshev series of its quantile function.

    A subclass defines `solve_transformed_quantile` and `untransform_quantile`. The transformed
    quantile must be smooth in the normal score, and depend only on `_shape_parameter`.

    Attributes:
        series: The Chebyshev coefficients, or None until `precompute_table` has been called.
    """

    series: Array | None = dataclasses.field(default=None, init=False)

    @property
    def _shape_parameter(self) -> Any:
        """The parameter that determines the series. A non-scalar one gets no series."""
        raise NotImplementedError

    def solve_transformed_quantile(self, cdf: Array, sf: Array) -> Array:
        """Solve for quantiles, on a scale that is smooth in their normal score.

        Args:
            cdf: Probabilities P(Y ≤ y).
            sf: Their complements P(Y > y).

        Returns:
            The transformed quantiles, with the broadcast shape.
        """
        raise NotImplementedError

    def untransform_quantile(self, value: Array) -> Array:
        """Convert transformed quantiles to values of the distribution.

        Args:
            value: Results of `solve_transformed_quantile`.

        Returns:
            The quantiles, with the broadcast shape.
        """
        raise NotImplementedError

    @property
    @override
    def is_precomputed(self) -> bool:
        return self.series is not None or bool(jnp.ndim(self._shape_parameter))

    @override
    def precompute_table(self) -> Self:
        if self.is_precomputed:
            return self
        series = _fit_series(lambda z: self.solve_transformed_quantile(*normal_cdf_and_sf(z)))
        return replace_fields(self, series=series)

    @override
    def quantile_from_cdf_sf(self, cdf: Array, sf: Array) -> Array:
        return self.untransform_quantile(self.solve_transformed_quantile(cdf, sf))

    @override
    def from_normal(self, z: Array) -> Array:
        series = self.precompute_table().series if z.dtype == jnp.float32 else None
        if series is None:
            return super().from_normal(z)
        return self.untransform_quantile(_evaluate_series(series, z))

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        z = normal_score_from_cdf_sf(-jnp.expm1(-hazard), jnp.exp(-hazard))
        if self.series is None:
            return super().invert_cumulative_hazard(hazard)
        return self.from_normal(z)
