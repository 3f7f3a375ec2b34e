"""The gamma distribution, and the special functions that the count distributions share with it."""

import math
from typing import override

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammainc, gammaincc, gammaln, xlogy
from jax.typing import ArrayLike

from synthbench_jax.dist.chebyshev_quantiles import ChebyshevDistribution
from synthbench_jax.dist.parameters import broadcast_floats, check_positive
from synthbench_jax.dist.two_tailed import CdfAndSf, normal_cdf_and_sf, normal_score_from_cdf_sf
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.validation import Scalar

# Above this cumulative hazard the survival function may underflow, so it is not evaluated.
_FAR_TAIL_HAZARD = 20


def x_minus_log1p(x: Array) -> Array:
    """Return x - log(1 + x), using a series near 0 to avoid cancellation."""
    u = x / (2 + x)
    series = sum(u ** (2 * k) / (2 * k + 3) for k in range(5 if x.dtype == jnp.float32 else 12))
    return jnp.where(jnp.abs(x) < 0.3, x * u - 2 * u**3 * series, x - jnp.log1p(x))


def _is_large_shape(a: Array) -> Array:
    """Return where the shape `a` is so large that an expansion is more accurate than `gammainc`."""
    return a > (100 if a.dtype == jnp.float32 else 3e4)


def gamma_cdf_and_sf(a: Array, x: Array) -> CdfAndSf:
    """Return the CDF and the survival function of Gamma(shape=a, rate=1) at x ≥ 0.

    A large `a` uses Temme's uniform asymptotic expansion. Each branch gets safe inputs where it
    is not selected, so that its gradient stays finite.
    """
    is_large = _is_large_shape(a)
    large_a = jnp.where(is_large, a, 1e6)
    d = jnp.where(is_large, jnp.clip((x - a) / a, -0.999, 1e3), 1)
    is_near_mean = jnp.abs(d) < 0.03
    far_d = jnp.where(is_near_mean, 1, d)
    eta = jnp.where(
        is_near_mean,
        d * (1 + d * (-1 / 3 + d * (7 / 36 + d * (-73 / 540 + d * 1331 / 12960)))),
        jnp.sign(far_d) * jnp.sqrt(2 * x_minus_log1p(far_d)),
    )
    leading_term = jnp.where(
        is_near_mean,
        -1 / 3 + eta * (1 / 12 - eta * 2 / 135),
        1 / far_d - 1 / jnp.where(is_near_mean, 1, eta),
    )
    z = eta * jnp.sqrt(large_a)
    correction = (
        jnp.exp(-z * z / 2)
        / jnp.sqrt(2 * math.pi * large_a)
        * (leading_term - (1 / 540 + eta / 288) / large_a)
    )
    cdf, sf = normal_cdf_and_sf(z)
    a, x = jnp.where(is_large, 1, a), jnp.where(is_large, 1, x)
    return (
        jnp.where(is_large, cdf - correction, gammainc(a, x)),
        jnp.where(is_large, sf + correction, gammaincc(a, x)),
    )


def poisson_log_pmf(k: Array, rate: Array) -> Array:
    """Return log(rate^k exp(-rate) / k!) for real k > -1, by Stirling's series where k is large."""
    is_large = (k > 20) & (rate > k / 2) & (k.dtype == jnp.float32 or k > 1e4)
    large_k = jnp.where(is_large, k, 1)
    stirling = jnp.log(2 * math.pi * large_k) / 2 + (1 / 12 - 1 / (360 * large_k**2)) / large_k
    asymptotic = -large_k * x_minus_log1p(jnp.where(is_large, rate - k, 0) / large_k) - stirling
    return jnp.where(is_large, asymptotic, xlogy(k, rate) - rate - gammaln(k + 1))


class Gamma(ChebyshevDistribution, key="gamma"):
    """The gamma distribution, with mean shape / rate and variance shape / rate².

    Args:
        shape: The shape parameter, above 0.
        rate: The rate parameter, above 0. It is 1 / `scale` in SciPy. The default is 1.
    """

    shape: Scalar
    rate: Scalar = 1.0

    @override
    def validate(self) -> None:
        self.set(shape=check_positive("shape", self.shape), rate=check_positive("rate", self.rate))

    @property
    @override
    def _shape_parameter(self) -> Scalar:
        return self.shape

    @property
    @override
    def mean(self) -> Array:
        shape, rate = broadcast_floats(self.shape, self.rate)
        return shape / rate

    @property
    @override
    def variance(self) -> Array:
        shape, rate = broadcast_floats(self.shape, self.rate)
        return shape / rate / rate

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, shape, rate = broadcast_floats(y, self.shape, self.rate)
        return gamma_cdf_and_sf(shape, jnp.maximum(y, 0) * rate)

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, shape, rate = broadcast_floats(y, self.shape, self.rate)
        return jnp.where(
            y < 0, -jnp.inf, poisson_log_pmf(shape - 1, jnp.maximum(y, 0) * rate) + jnp.log(rate)
        )

    @override
    def solve_transformed_quantile(self, cdf: Array, sf: Array) -> Array:
        """Solve for log(y / mean) by Newton's method. Each log tail is concave in it."""
        cdf, sf, a = broadcast_floats(cdf, sf, self.shape)
        is_lower_tail = cdf < sf
        log_target = jnp.log(jnp.maximum(jnp.where(is_lower_tail, cdf, sf), 1e-30))
        # The CDF is at most x^a / a!, and equals that bound to within rounding for a tiny x.
        log_cdf = jnp.where(is_lower_tail, log_target, jnp.log1p(-sf))
        small_x_solution = (log_cdf + gammaln(a + 1)) / a - jnp.log(a)
        is_tiny = a * jnp.exp(small_x_solution) < jnp.finfo(a.dtype).eps
        a, log_target = jnp.where(is_tiny, 1, a), jnp.where(is_tiny, -1, log_target)

        def compute_residual(u: Array) -> Array:
            tail_probability = jnp.where(is_lower_tail, *gamma_cdf_and_sf(a, a * jnp.exp(u)))
            difference = jnp.log(jnp.maximum(tail_probability, 1e-37)) - log_target
            return jnp.where(is_lower_tail, difference, -difference)

        # The Wilson–Hilferty approximation gives the starting value.
        cube_root = 1 - 1 / (9 * a) + normal_score_from_cdf_sf(cdf, sf) / (3 * jnp.sqrt(a))
        low = jnp.where(is_tiny, -2, small_x_solution - 0.1)
        high = jnp.log1p(12 / jnp.sqrt(a) + 72 / a)
        start = lax.stop_gradient(jnp.maximum(3 * jnp.log(jnp.maximum(cube_root, 1e-9)), low + 0.1))
        tolerance = jnp.full_like(a, 10 * get_relative_tolerance(a.dtype))
        root = find_root(compute_residual, start, low, high, tolerance)
        solution = jnp.where(is_tiny, small_x_solution, root)
        return jnp.where(cdf <= 0, -jnp.inf, jnp.where(sf <= 0, jnp.inf, solution))

    @override
    def untransform_quantile(self, value: Array) -> Array:
        value, shape, rate = broadcast_floats(value, self.shape, self.rate)
        return jnp.exp(value) * (shape / rate)

    @override
    def cumulative_hazard(self, t: ArrayLike) -> Array:
        t, shape, rate = broadcast_floats(t, self.shape, self.rate)
        hazard = super().cumulative_hazard(t)
        is_accurate = hazard < _FAR_TAIL_HAZARD
        far_x = jnp.where(is_accurate, shape + 30, t * rate)
        return jnp.where(is_accurate, hazard, _compute_far_tail_hazards(shape, far_x)[0])

    @override
    def invert_cumulative_hazard(self, hazard: Array) -> Array:
        hazard, shape, rate = broadcast_floats(hazard, self.shape, self.rate)
        far_hazard = jnp.maximum(hazard, _FAR_TAIL_HAZARD)

        def take_newton_step(_: Array, x: Array) -> Array:
            cumulative_hazard, hazard_rate = _compute_far_tail_hazards(shape, x)
            return x - (cumulative_hazard - far_hazard) / hazard_rate

        start = shape + jnp.sqrt(2 * shape * far_hazard) + far_hazard
        far_x = mesh_control_flow.fori_loop(0, 5, take_newton_step, start)
        near_time = super().invert_cumulative_hazard(jnp.minimum(hazard, _FAR_TAIL_HAZARD))
        return jnp.where(hazard < _FAR_TAIL_HAZARD, near_time, far_x / rate)


def _compute_far_tail_hazards(a: Array, x: Array) -> tuple[Array, Array]:
    """Return the cumulative hazard and the hazard rate of Gamma(shape=a, rate=1) at a large x.

    A continued fraction gives both without the survival function, which may underflow.
    """
    fraction = jnp.zeros_like(x)
    for k in range(10, 0, -1):
        fraction = k * (k - a) / (x + 2 * k + 1 - a - fraction)
    hazard_rate = (x + 1 - a - fraction) / x
    return jnp.log(hazard_rate) - poisson_log_pmf(a - 1, x), hazard_rate
