"""The beta distribution. Its quantiles are computed as logits, in which both tails are linear."""

import math
from typing import Any, override

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.dist.chebyshev_quantiles import ChebyshevDistribution
from synthbench_jax.dist.incomplete_beta import (
    BetaPoint,
    beta_cdf_and_sf,
    compute_log_logit_density,
    compute_log_tail,
)
from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.dist.two_tailed import CdfAndSf, TwoTailedDistribution, normal_score_from_cdf_sf
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.numerics.root_finding import find_root, get_relative_tolerance
from synthbench_jax.validation import Scalar

_MIN_SHAPE, _MAX_SHAPE = 1e-3, 1e6  # Outside this range, float32 cannot resolve the tails.
_MIN_SERIES_SHAPE = 0.3  # Below this, the quantile function bends too sharply for the series.


class Beta(ChebyshevDistribution, key="beta"):
    """The beta distribution on (0, 1), with mean a / (a + b).

    Args:
        a: The first shape parameter, from 0.001 to 1e6.
        b: The second shape parameter, from 0.001 to 1e6.
    """

    a: Scalar
    b: Scalar

    @override
    def validate(self) -> None:
        self.set(
            a=validation.check_real("a", self.a, _MIN_SHAPE, _MAX_SHAPE),
            b=validation.check_real("b", self.b, _MIN_SHAPE, _MAX_SHAPE),
        )

    @property
    @override
    def _shape_parameter(self) -> Any:
        return self.a if jnp.ndim(self.a) else self.b

    @property
    @override
    def mean(self) -> Array:
        a, b = broadcast_floats(self.a, self.b)
        return a / (a + b)

    @property
    @override
    def variance(self) -> Array:
        a, b = broadcast_floats(self.a, self.b)
        return a * b / ((a + b) ** 2 * (a + b + 1))

    @override
    def cdf_and_sf(self, y: ArrayLike) -> CdfAndSf:
        y, a, b = broadcast_floats(y, self.a, self.b)
        x = jnp.clip(y, 0, 1)
        return beta_cdf_and_sf(_make_point(a, b, x, 1 - x))

    @override
    def log_prob(self, y: ArrayLike) -> Array:
        y, a, b = broadcast_floats(y, self.a, self.b)
        is_boundary = (y <= 0) | (y >= 1)
        x = jnp.where(is_boundary, 0.5, y)
        log_density = compute_log_logit_density(_make_point(a, b, x, 1 - x)) - jnp.log(x * (1 - x))
        shape, other_shape = jnp.where(y <= 0, a, b), jnp.where(y <= 0, b, a)
        limit = jnp.where(shape == 1, jnp.log(other_shape), jnp.where(shape < 1, jnp.inf, -jnp.inf))
        return jnp.where((y < 0) | (y > 1), -jnp.inf, jnp.where(is_boundary, limit, log_density))

    @override
    def solve_transformed_quantile(self, cdf: Array, sf: Array) -> Array:
        """Solve for logit(y) by Newton's method on the logit of the CDF."""
        cdf, sf, a, b = broadcast_floats(cdf, sf, self.a, self.b)
        info = jnp.finfo(a.dtype)
        target = jnp.log(jnp.maximum(cdf, info.tiny)) - jnp.log(jnp.maximum(sf, info.tiny))
        max_logit = -math.log(info.tiny) / 2

        def compute_residual(logit: Array) -> Array:
            # Beyond `max_logit` the log tail is linear, so a point that underflows is not needed.
            clipped = jnp.where(jnp.abs(logit) > max_logit, jnp.sign(logit) * max_logit, logit)
            point = _make_point(a, b, jax.nn.sigmoid(clipped), jax.nn.sigmoid(-clipped))
            log_tail = compute_log_tail(point) + jnp.where(logit < 0, a, -b) * (logit - clipped)
            tail_logit = log_tail - jnp.log(-jnp.expm1(log_tail))
            return jnp.where(point.is_lower_tail, tail_logit, -tail_logit) - target

        z = jnp.clip(normal_score_from_cdf_sf(cdf, sf), -9, 9)
        start = lax.stop_gradient(jnp.log(a / b) + z * jnp.sqrt(1 / a + 1 / b))
        margin = jnp.abs(target) + 20
        # The rounding error of the residual grows with the concentration.
        tolerance = 10 * get_relative_tolerance(a.dtype) + 30 * info.eps * jnp.sqrt(
            jnp.minimum(a, b)
        )
        root = find_root(compute_residual, start, -margin / a - 30, margin / b + 30, tolerance)
        return jnp.where(cdf <= 0, -jnp.inf, jnp.where(sf <= 0, jnp.inf, root + 0 * target))

    @override
    def untransform_quantile(self, value: Array) -> Array:
        return jax.nn.sigmoid(value)

    @override
    def from_normal(self, z: Array) -> Array:
        if z.dtype != jnp.float32 or jnp.ndim(self._shape_parameter):
            return super().from_normal(z)  # Without a series, the base class solves for each value.
        solve_quantiles = TwoTailedDistribution.from_normal
        evaluate_series = ChebyshevDistribution.from_normal
        if not validation.is_traced([self.a, self.b]):
            is_smooth = min(float(self.a), float(self.b)) >= _MIN_SERIES_SHAPE
            return evaluate_series(self, z) if is_smooth else solve_quantiles(self, z)
        index = jnp.minimum(*broadcast_floats(self.a, self.b)) >= _MIN_SERIES_SHAPE
        # Under `shard_map`, every array that a branch reads must be one of its operands.
        return mesh_control_flow.switch(
            index.astype(jnp.int32), [solve_quantiles, evaluate_series], self.precompute_table(), z
        )


def _make_point(a: Array, b: Array, x: Array, complement: Array) -> BetaPoint:
    """Return the point `x` of Beta(a, b), where `complement` is 1 - x."""
    return BetaPoint(a, b, x, complement, a * complement - b * x)
