"""Elementary functions, reductions and linear algebra, written for speed and reproducibility."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion

_MAX_UNROLLED_ROWS = 64


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` at full precision. By default NVIDIA GPUs round float32 products to TF32."""
    return jnp.matmul(a, b, precision="highest")


def sum_rows(values: Array) -> Array:
    """Sum over the first axis. A short axis is unrolled, so that the last axis vectorises."""
    if len(values) > _MAX_UNROLLED_ROWS:
        return values.sum(axis=0)
    return functools.reduce(lax.add, values)


def max_over_rows(values: Array) -> Array:
    """Return the maximum over the first axis. A short axis is unrolled, so that it vectorises."""
    if len(values) > _MAX_UNROLLED_ROWS:
        return values.max(axis=0)
    reduce_max = functools.partial(functools.reduce, lax.max)
    # If XLA fused it into a consumer that broadcasts it, it would be recomputed for every row.
    return reduce_max(values) if len(values) <= 4 else call_without_fusion(reduce_max, values)


def solve_positive_definite(A: Array, b: Array) -> Array:
    """Solve `A x = b` for a small positive definite `A`, by Gauss-Jordan elimination.

    This avoids LAPACK: a cached program that calls it must be traced again before it can be loaded.
    """

    def eliminate_column(k: Array, system: Array) -> Array:
        row = system[k] / system[k, k]
        return (system - jnp.outer(system[:, k], row)).at[k].set(row)

    augmented = jnp.column_stack([A, b])
    return mesh_control_flow.fori_loop(0, len(b), eliminate_column, augmented)[:, -1]


def normal_cdf(z: Array) -> Array:
    """Return Φ(z), to absolute rather than relative precision, at a third of `ndtr`'s cost."""
    return 0.5 + 0.5 * lax.erf(z * math.sqrt(0.5))


def normal_quantile(q: Array) -> Array:
    """Return Φ⁻¹(q), the standard normal quantile of the probability `q`."""
    return math.sqrt(2) * lax.erf_inv(2 * q - 1)


def _evaluate_taylor_series(t: Array, first_power: int) -> Array:
    """Return cos πt if `first_power` is 0, or sin πt if it is 1, to rounding for |t| ≤ 1/2."""
    last_power = 12 if t.dtype == jnp.float32 else 22
    total = jnp.zeros_like(t)
    for power in reversed(range(first_power, last_power + 1, 2)):
        total = total * (t * t) + (-1) ** (power // 2) * math.pi**power / math.factorial(power)
    return total * t if first_power else total


def cospi_sinpi(t: Array) -> tuple[Array, Array]:
    """Return (cos πt, sin πt) for |t| ≤ 1/2, where a short series needs no range reduction."""
    return _evaluate_taylor_series(t, 0), _evaluate_taylor_series(t, 1)


def sinpi(x: Array) -> Array:
    """Return sin πx."""
    nearest_integer = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    sign = 1 - 2 * (nearest_integer - 2 * jnp.floor(nearest_integer / 2))
    return sign * _evaluate_taylor_series(x - nearest_integer, 1)


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """Return tanh x. In float32 it is a minimax rational function, the same on every device."""
    if x.dtype != jnp.float32:
        return jnp.tanh(x)
    x = lax.clamp(np.float32(-9), x, np.float32(9))  # Beyond this, it rounds to ±1.
    s = x * x
    numerator = 1 + s * (
        0.1338398038 + s * (3.498996202e-3 + s * (2.066126468e-5 + s * 1.341982495e-8))
    )
    denominator = 1 + s * (
        0.4671730186 + s * (0.02589020685 + s * (3.29103858e-4 + s * 7.804730596e-7))
    )
    return x * numerator / denominator


tanh.defjvps(lambda tangent, value, _: tangent * (1 - value * value))


def normalise_weights(weights: Array) -> Array:
    """Scale non-negative `weights` to sum to 1. If all are zero, they stay zero."""
    total = weights.sum()
    return weights / jnp.where(total == 0, 1, total)


def compute_mean_and_std(columns: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of the finite values in each row of `columns`.

    `columns` has shape (c, n), and both results have shape (c, 1). A constant row has a standard
    deviation of exactly 0.
    """
    is_finite = jnp.isfinite(columns)
    count = jnp.maximum(is_finite.sum(axis=1, keepdims=True, dtype=columns.dtype), 1)
    initial_mean = jnp.where(is_finite, columns, 0).sum(axis=1, keepdims=True) / count
    centred = jnp.where(is_finite, columns - initial_mean, 0)
    correction = centred.sum(axis=1, keepdims=True) / count  # The rounding error of the first pass.
    mean_square = (centred * centred).sum(axis=1, keepdims=True) / count
    variance = mean_square - correction * correction
    has_variance = variance > 1e-3 * mean_square
    mean = initial_mean + correction
    return mean, jnp.where(has_variance, jnp.sqrt(jnp.where(has_variance, variance, 1)), 0)
