"""The regularised incomplete beta function. JAX's `betainc` fails under `shard_map`."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import betaln, gammaln, xlog1py, xlogy

from synthbench_jax.dist.gamma import x_minus_log1p
from synthbench_jax.dist.two_tailed import CdfAndSf, complete_tail_pair
from synthbench_jax.jax_utils import mesh_control_flow


def log_beta(a: Array, b: Array) -> Array:
    """Return log B(a, b). Float64 avoids JAX's `betaln`, which has only float32 precision."""
    return betaln(a, b) if a.dtype == jnp.float32 else gammaln(a) + gammaln(b) - gammaln(a + b)


def beta_cdf(a: Array, b: Array, x: Array) -> Array:
    """Return the CDF of Beta(a, b) for x up to about the mean, and a and b below 50 in float32.

    The data of a `StudentT` depend on its exact rounding. `beta_cdf_and_sf` has no such limits.
    """
    term_count = 24 if x.dtype == jnp.float32 else 400

    def add_outer_terms(i: Array, fraction: Array) -> Array:
        m = (term_count - i).astype(x.dtype)
        odd_term = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even_term = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        return 1 + even_term / (1 + odd_term / fraction)

    fraction = mesh_control_flow.fori_loop(0, term_count, add_outer_terms, jnp.ones_like(x))
    prefactor = jnp.exp(xlogy(a, x) + xlog1py(b, -x) - log_beta(a, b))
    return prefactor / (a * (1 - (a + b) * x / ((a + 1) * fraction)))


class BetaPoint(NamedTuple):
    """A point of the Beta(a, b) distribution, in a redundant form that avoids cancellation.

    All fields have one shape.

    Attributes:
        a: The first shape parameter.
        b: The second shape parameter.
        x: The point, from 0 to 1.
        y: Its complement, 1 - x.
        offset: a · y - b · x, which is (a + b) times the distance from x up to the mean.
    """

    a: Array
    b: Array
    x: Array
    y: Array
    offset: Array

    @property
    def is_lower_tail(self) -> Array:
        """Where the continued fraction converges faster for the CDF than for its complement."""
        return self.offset > self.x - self.y


def _compute_stirling_error(a: Array) -> Array:
    """Return log Γ(a) minus Stirling's approximation to it."""
    # A small argument is shifted into the range of the series, which is faster than `gammaln`.
    shift = 3 if a.dtype == jnp.float32 else 20
    is_small = a < shift
    u = 1 / jnp.where(is_small, a + shift, a)
    series = u * (1 / 12 - u**2 * (1 / 360 - u**2 * (1 / 1260 - u**2 / 1680)))
    a = jnp.where(is_small, a, 1)
    product = math.prod(((a + i) / (a + shift) for i in range(shift)), start=jnp.ones_like(a))
    correction = (a - 0.5) * jnp.log(1 + shift / a) - jnp.log(product) - shift
    return series + jnp.where(is_small, correction, 0)


def compute_log_logit_density(point: BetaPoint) -> Array:
    """Return log(x^a y^b / B(a, b)), the log density of logit(x), accurately for any a and b."""
    a, b, x, y, offset = point

    def compute_deviance(shape: Array, value: Array, excess: Array) -> Array:
        """Return shape · (r - 1 - log r), for r = value / mean = 1 + excess / shape."""
        is_far = excess < -shape / 2
        log_ratio = jnp.log(jnp.where(is_far, value * (a + b) / shape, 1))
        near_deviance = shape * x_minus_log1p(jnp.where(is_far, 0, excess) / shape)
        return jnp.where(is_far, excess - shape * log_ratio, near_deviance)

    errors = [_compute_stirling_error(shape) for shape in (a, b, a + b)]
    log_peak = jnp.log(a / (a + b) * b / (2 * math.pi)) / 2 - errors[0] - errors[1] + errors[2]
    return log_peak - compute_deviance(a, x, -offset) - compute_deviance(b, y, offset)


def _evaluate_fraction(point: BetaPoint) -> Array:
    """Return the density of logit(x) divided by the tail that `point.is_lower_tail` selects.

    This continued fraction is written in `offset`, so it loses no digits at a large a or b. Each
    element has its own number of terms, so that it does not depend on the other elements.
    """
    reflected = BetaPoint(point.b, point.a, point.y, point.x, -point.offset)
    a, b, x, y, offset = jax.tree.map(partial(jnp.where, point.is_lower_tail), point, reflected)
    min_count, growth = (24, 6) if x.dtype == jnp.float32 else (96, 10)
    min_shape = lax.stop_gradient(jnp.minimum(a, b))
    term_counts = min_count + growth * jnp.cbrt(jnp.where(min_shape < 1e12, min_shape, 0))

    def add_outer_term(state: tuple[Array, Array]) -> tuple[Array, Array]:
        m, remainder = state
        factor = x / (a + 2 * m - 1)
        even_term = m * ((b - m) * factor)
        denominator = m + even_term + (a + m) / (a + 2 * m + 1) * (offset + 1 + m * (1 + y))
        numerator = (a + (m - 1)) * ((a + b + (m - 1)) * factor) * even_term
        return m - 1, jnp.where(m <= term_counts, numerator / (denominator + remainder), 0)

    initial = jnp.floor(term_counts.max(initial=0)), jnp.zeros_like(x)
    _, remainder = mesh_control_flow.while_loop(lambda state: state[0] > 0, add_outer_term, initial)
    return a / (a + 1) * (offset + 1) + remainder


@jax.custom_jvp
def compute_log_tail(point: BetaPoint) -> Array:
    """Return the log of the CDF where `point.is_lower_tail`, and of its complement elsewhere."""
    return compute_log_logit_density(point) - jnp.log(_evaluate_fraction(point))


def _compute_log_tail_jvp(
    primals: tuple[BetaPoint], tangents: tuple[BetaPoint]
) -> tuple[Array, Array]:
    """Return the log tail probability and its tangent, in a form that reverse mode can transpose.

    The derivative in x follows from the density. Those in a and b are taken through the loop.
    """
    (point,), (tangent,) = primals, tangents
    fraction = _evaluate_fraction(point)
    log_tail = compute_log_logit_density(point) - jnp.log(fraction)
    is_interior = (point.x > 0) & (point.y > 0)
    log_tail_tangent = jnp.zeros_like(log_tail)
    if not isinstance(tangent.x, SymbolicZero):
        slope = jnp.where(point.is_lower_tail, fraction, -fraction)
        x, y = (jnp.where(is_interior, value, 1) for value in (point.x, point.y))
        log_tail_tangent += slope * (tangent.x / x - tangent.y / y)
    zero, one = jnp.zeros_like(log_tail), jnp.ones_like(log_tail)
    for shape_tangent, direction in [
        (tangent.a, BetaPoint(one, zero, zero, zero, point.y)),
        (tangent.b, BetaPoint(zero, one, zero, zero, -point.x)),
    ]:
        if not isinstance(shape_tangent, SymbolicZero):
            _, slope = jax.jvp(compute_log_tail.fun, (point,), (direction,))
            log_tail_tangent += jnp.where(is_interior, slope, 0) * shape_tangent
    return log_tail, log_tail_tangent


compute_log_tail.defjvp(_compute_log_tail_jvp, symbolic_zeros=True)


def beta_cdf_and_sf(point: BetaPoint) -> CdfAndSf:
    """Return the CDF and the survival function of the beta distribution, for any a and b."""
    return complete_tail_pair(jnp.exp(compute_log_tail(point)), point.is_lower_tail)
