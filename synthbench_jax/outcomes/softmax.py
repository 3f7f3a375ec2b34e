"""Softmax labels: P(y | x) = softmax((f(x) + b) / T), with T = τ√6/π."""

import math
from collections.abc import Callable
from typing import override

import jax
import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax.data.params import Params
from synthbench_jax.dist.class_labels import Classes
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.numerics.functions import (
    matmul,
    max_over_rows,
    solve_positive_definite,
    sum_rows,
)
from synthbench_jax.numerics.root_finding import get_relative_tolerance
from synthbench_jax.outcomes.calibration_sample import CalibrationSample
from synthbench_jax.outcomes.labels import ClassLabelOutcome
from synthbench_jax.outcomes.noise_sampler import Noise

_MAX_ITERATION_COUNT = 400
_EMPTY_CLASS_OFFSET = -1e20  # The offset of a class whose proportion is 0.


class Softmax(ClassLabelOutcome):
    """Labels from one score for each class, with P(y | x) = softmax((f + b) / T).

    b is `params.offsets`, (K,), whose mean is 0 when it is weighted by the class proportions.
    """

    @property
    @override
    def score_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_classes,)

    @override
    def solve_class_boundaries(
        self, noise_std: Array, sample: CalibrationSample, proportions: Array
    ) -> dict[str, Array]:
        return {"offsets": _solve_offsets(_compute_temperature(noise_std), sample, proportions)}

    @override
    def draw(self, params: Params, f: Array, X: Array, noise: Noise) -> Array:
        uniform = noise.uniform()

        def add_class(state: tuple[Array, Array], class_proba: Array) -> tuple[Array, Array]:
            cdf, labels = state
            cdf += class_proba
            return cdf, labels + (cdf < uniform).astype(jnp.int32)

        initial_state = jnp.zeros_like(uniform), jnp.zeros(uniform.shape, jnp.int32)
        proba = self.proba(params, f, X)
        _, labels = mesh_control_flow.fold_items(add_class, initial_state, proba[:-1], 16)
        # Rounding may leave the probabilities' sum below 1, which must not select an empty class.
        class_indices = jnp.arange(len(f), dtype=jnp.int32)
        max_label = jnp.where(params.offsets > _EMPTY_CLASS_OFFSET, class_indices, 0).max()
        return jnp.minimum(labels, max_label)

    @override
    def proba(self, params: Params, f: Array, X: Array) -> Array:
        return _compute_proba(f, params.offsets, _compute_temperature(params.noise_std))

    @override
    def conditional(self, params: Params, f: Array, X: Array) -> Classes:
        logits = (f + params.offsets[:, None]) / _compute_temperature(params.noise_std)
        return Classes(jax.nn.log_softmax(logits, axis=0).T)


def _compute_temperature(noise_std: Array) -> Array:
    """Return the softmax temperature whose Gumbel noise has the standard deviation `noise_std`."""
    return noise_std * (math.sqrt(6) / math.pi)


def _compute_proba(scores: Array, offsets: Array, temperature: Array) -> Array:
    """Return softmax((scores + offsets) / temperature) over the classes, as a (K, n) array."""
    shifted = scores + offsets[:, None]
    max_scores = max_over_rows(lax.stop_gradient(shifted))[None]
    weights = jnp.exp(jnp.maximum((shifted - max_scores) * (1 / temperature), -80))
    weights = jnp.where(offsets[:, None] <= _EMPTY_CLASS_OFFSET, 0, weights)
    return weights * (1 / sum_rows(weights))[None]


def _run_newton_iterations(
    sample: CalibrationSample,
    proportions: Array,
    initial_temperature: Array,
    final_temperature: Array,
) -> Array:
    """Return the (K,) offsets that give the class proportions, or NaN without convergence.

    It applies Newton's method to a convex problem, while the temperature is annealed from the
    initial value to the final one. A step with a range of r temperatures is shortened to
    log(1 + r), which guarantees descent.
    """
    State = tuple[Array, Array, Array, Array]
    tolerance, is_empty = 10 * get_relative_tolerance(proportions.dtype), proportions == 0

    def take_step(state: State) -> State:
        iteration, offsets, temperature, _ = state

        def average_proba_and_products(tile: CalibrationSample) -> tuple[Array, Array]:
            proba = _compute_proba(tile.scores, offsets, temperature)
            return tile.average(proba), matmul(tile.apply_weights(proba), proba.T)

        achieved, products = sample.sum_over_tiles(average_proba_and_products)
        relative_error = jnp.where(is_empty, 0, jnp.abs(achieved / proportions - 1)).max()
        cross_products = products * (1 - jnp.eye(len(proportions), dtype=proportions.dtype))
        ridge = jnp.where(is_empty, 1, (1e-6 + 1e-3 * jnp.minimum(relative_error, 1)) * proportions)
        hessian = (
            jnp.diag(cross_products.sum(1) + ridge)
            - cross_products
            + jnp.outer(proportions, proportions)
        )
        step = solve_positive_definite(hessian, proportions - achieved)
        step_range = jnp.ptp(step) + 1e-12
        offsets += temperature * step * (jnp.log1p(step_range) / step_range)
        next_temperature = jnp.where(
            relative_error < 0.5, jnp.maximum(temperature / 3, final_temperature), temperature
        )
        has_converged = (temperature <= final_temperature) & (relative_error < tolerance)
        return iteration + 1, offsets, next_temperature, has_converged

    def should_continue(state: State) -> Array:
        iteration, offsets, _, has_converged = state
        return ~has_converged & (iteration < _MAX_ITERATION_COUNT) & jnp.isfinite(offsets).all()

    offsets = jnp.where(
        is_empty, _EMPTY_CLASS_OFFSET, initial_temperature * jnp.log(proportions) - sample.mean
    )
    _, offsets, _, has_converged = mesh_control_flow.while_loop(
        should_continue, take_step, (jnp.int32(0), offsets, initial_temperature, jnp.bool(False))
    )
    return jnp.where(has_converged, offsets - matmul(proportions, offsets), jnp.nan)


def _solve_offsets(temperature: Array, sample: CalibrationSample, proportions: Array) -> Array:
    """Return the (K,) offsets that give the class proportions, with implicit derivatives."""

    def compute_residual(offsets: Array) -> Array:
        achieved = sample.sum_over_tiles(
            lambda tile: tile.average(_compute_proba(tile.scores, offsets, temperature))
        )
        centre = matmul(proportions, jnp.where(offsets <= _EMPTY_CLASS_OFFSET, 0, offsets))
        return achieved - proportions + proportions * centre / temperature

    def solve_primal(*_: object) -> Array:
        initial_temperature = jnp.maximum(jnp.sqrt(sample.variance) / 2, temperature)
        return _run_newton_iterations(
            *lax.stop_gradient((sample, proportions, initial_temperature, temperature))
        )

    def solve_tangent(apply_jacobian: Callable[[Array], Array], value: Array) -> Array:
        dtype = proportions.dtype
        ridge = jnp.where(proportions == 0, 1, jnp.finfo(dtype).eps * proportions / temperature)
        basis = mesh_control_flow.match_varying_axes(jnp.eye(len(proportions), dtype=dtype), value)
        jacobian = jax.vmap(apply_jacobian, out_axes=1)(basis)
        return jnp.linalg.solve(jacobian + lax.stop_gradient(jnp.diag(ridge)), value)

    initial_offsets = mesh_control_flow.cast_carry(jnp.zeros_like(proportions), compute_residual)
    return lax.custom_root(compute_residual, initial_offsets, solve_primal, solve_tangent)
