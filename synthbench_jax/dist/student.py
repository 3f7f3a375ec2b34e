"""Student's t distribution.

It is computed in the variable u = asinh(t / √df), in which the tails decay exponentially.
"""

from typing import override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from synthbench_jax.dist.chebyshev_quantiles import ChebyshevDistribution
from synthbench_jax.dist.incomplete_beta import beta_cdf, log_beta
from synthbench_jax.dist.parameters import broadcast_floats, check_positive
from synthbench_jax.dist.two_tailed import (
    CdfAndSf,
    complete_tail_pair,
    normal_cdf_and_sf,
    normal_score_from_cdf_sf,
)
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.validation import Scalar


def _log_cosh(u: Array) -> Array:
    """Return log cosh(u) for u ≥ 0, without overflow or loss of precision near 0."""
    return jnp.where(
        u < 9,
        jnp.log1p(jnp.sinh(jnp.minimum(u, 9)) ** 2) / 2,
        jnp.logaddexp(u, -u) - jnp.log(2).astype(u.dtype),
    )


def _log_density(df: Array, u: Array) -> Array:
    """Return the log density of u = asinh(t / √df), where t has Student's distribution."""
    return -df * _log_cosh(u) - log_beta(df / 2, jnp.full_like(df, 0.5))


def _compute_sf(df: Array, u: Array) -> Array:
    """Return the survival function of u = asinh(t / √df), for u ≥ 0.

    It uses Hill's normal approximation for a large `df`, the leading exponential term for a large
    `u`, and otherwise the incomplete beta function.
    """
    is_large_df = df > (40 if u.dtype == jnp.float32 else 1e4)
    z_squared, b = (2 * df - 1) * _log_cosh(u), 48 * (df - 0.5) ** 2
    numerator = ((4 * z_squared + 33) * z_squared + 240) * z_squared + 855
    higher_terms = numerator / (10 * b + 8 * z_squared**2 + 1000)
    z = jnp.sqrt(z_squared) * (1 + (z_squared + 3 - higher_terms) / b)
    half, small_df = jnp.full_like(df, 0.5), jnp.where(is_large_df, 1, df)
    is_central = jnp.tanh(u) ** 2 * (small_df + 5) < 3
    beta_probability = beta_cdf(
        jnp.where(is_central, half, small_df / 2),
        jnp.where(is_central, small_df / 2, half),
        jnp.where(is_central, jnp.tanh(u) ** 2, jnp.exp(-2 * _log_cosh(u))),
    )
    sf = jnp.where(
        u > 20,
        jnp.exp(_log_density(df, u)) / df,
        jnp.where(is_central, 1 - beta_probability, beta_probability) / 2,
    )
    return jnp.where(is_large_df & (u <= 20), normal_cdf_and_sf(z)[1], sf)


@jax.custom_jvp
def _compute_differentiable_sf(df: Array, u: Array) -> Array:
    """Return the survival function of u = asinh(t / √df), for u ≥ 0, with a custom derivative."""
    return _compute_sf(df, u)


def _compute_sf_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Return the survival function at the primals (df, u), and its tangent.

    The derivative in u is minus the density, and the derivative in df is a central difference.
    """
    (df, u), (df_tangent, u_tangent) = primals, tangents
    sf = _compute_sf(df, u)
    sf_tangent = (
        jnp.zeros_like(u)
        if isinstance(u_tangent, SymbolicZero)
        else -jnp.exp(_log_density(df, u)) * u_tangent
    )
    if not isinstance(df_tangent, SymbolicZero):
        step = df * jnp.finfo(df.dtype).eps ** (1 / 3)
        sf_tangent += (
            (_compute_sf(df + step, u) - _compute_sf(df - step, u)) / (2 * step) * df_tangent
        )
    return sf, sf_tangent


_compute_differentiable_sf.defjvp(_compute_sf_jvp, symbolic_zeros=True)


class StudentT(ChebyshevDistribution, key="student_t"):
    """Student's t distribution, with location 0 and scale 1.

    Args:
        df: The degrees of freedom, above 0. The mean is NaN unless df > 1, and the variance is
            finite only if df > 2.
    """

    df: Scalar

    @override
    def validate(self) -> None:
        self.set(df=check_positive("df", self.df))

    @property
    @override
    def _shape_parameter(self) -> Scalar:
        return self.df

    @property
    @override
    def mean(self) -> Array:
        (df,) = broadcast_floats(self.df)
        return jnp.where(df > 1, 0 * df, jnp.nan)

    @property
    @override
    def variance(self) -> Array:
        (df,) = broadcast_floats(self.df)
        return jnp.where(df > 2, df / jnp.where(df > 2, df - 2, 1), jnp.inf) + self.mean

    @override
    def is_positive_continuous(self) -> bool:
        return False

    @override
    def has_finite_positive_variance(self) -> bool:
        return bool(np.all(self.df > 2))

    def _transform_values(self, y: ArrayLike) -> tuple[Array, Array, Array]:
        """Return df, u = asinh(|y| / √df) and the mask y < 0, broadcast together."""
        y, df = broadcast_floats(y, self.df)
        return df, jnp.arcsinh(jnp.where(y < 0, -y, y) / jnp.sqrt(df)), y < 0

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        df, u, is_negative = self._transform_values(y)
        return complete_tail_pair(_compute_differentiable_sf(df, u), is_negative)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        df, u, _ = self._transform_values(y)
        return _log_density(df, u) - _log_cosh(u) - jnp.log(df) / 2

    @override
    def solve_transformed_quantile(self, cdf: Array, sf: Array) -> Array:
        """Solve for asinh(t / √df) by Newton's method. Each log tail is concave in it."""
        cdf, sf, df = broadcast_floats(cdf, sf, self.df)
        is_lower_tail = cdf < sf
        tail_probability = jnp.where(is_lower_tail, cdf, sf)
        log_target = jnp.log(jnp.maximum(tail_probability, 1e-30))

        def compute_residual(u: Array) -> Array:
            return log_target - jnp.log(jnp.maximum(_compute_differentiable_sf(df, u), 1e-37))

        z = jnp.minimum(jnp.abs(normal_score_from_cdf_sf(cdf, sf)), 12)
        start = lax.stop_gradient(jnp.maximum(z / jnp.sqrt(df), z * z / (2 * df)))
        bounds = jnp.zeros_like(df), 13 / jnp.sqrt(df) + 75 / df
        tolerance = jnp.full_like(df, 10 * get_relative_tolerance(df.dtype))
        root = find_root(compute_residual, start, *bounds, tolerance)
        root = jnp.where(tail_probability <= 0, jnp.inf, root)
        return jnp.where(is_lower_tail, -root, root)

    @override
    def untransform_quantile(self, value: Array) -> Array:
        value, df = broadcast_floats(value, self.df)
        return jnp.sqrt(df) * jnp.sinh(value)
