"""Interventional Shapley values: each feature's contribution to f at one row."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.dispatch import limit_vmap_batch
from synthbench_jax.dgps.function_dgp import BaseDGP, build_model
from synthbench_jax.dgps.model import Model
from synthbench_jax.dgps.params_checks import apply_to_rows
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.batching import compute_block_size
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.jax_utils.pytrees import register_dataclass
from synthbench_jax.sampling.keys import derive_stream_key, fold_in, get_key_words
from synthbench_jax.truth import quasi_random
from synthbench_jax.truth.bayes_risk import require_signal

_SAMPLES_PER_BLOCK = 64  # The blocks are independent, which gives the standard errors.
_MIN_BLOCKS, _MAX_BLOCKS = 16, 256
_MAX_SAMPLES = 2**24  # For `n_samples`. The standard error is then near float32's rounding error.
_TARGET_RELATIVE_SE = 0.005  # The root mean square of the non-zero standard errors, over sd f.
# E f is estimated from a separate, larger sample.
_MEAN_ROWS_PER_BLOCK, _MEAN_BLOCK_COUNT = 2**12, 32


@register_dataclass
class ShapleyValues:
    """The result of `shapley_values`.

    Attributes:
        values: The Shapley values, shape (n, p), or (n, p, K) under softmax.
        se: Their Monte Carlo standard errors, with the same shape. They are 0 for a closed form.
    """

    values: Array
    se: Array


def shapley_values(
    dgp: BaseDGP, params: Params, X: ArrayLike, key: Array, *, n_samples: int | None = None
) -> ShapleyValues:
    """Compute the interventional Shapley values of the true function f.

    Absent features are drawn jointly from the DGP's feature distribution, independently of the
    present ones. A row's values sum to f(x) - E f, and a feature that f ignores gets exactly 0.
    Without a closed form, the values are estimated by sampling.

    Args:
        dgp: A DGP that has a true function f.
        params: Its parameters, from `init` or from a dataset's `params`.
        X: The clean rows to explain, shape (n, p), or one row, shape (p,).
        key: A random key for the sampling.
        n_samples: The number of samples, at most `2**24`. It is rounded up to a multiple of 64,
            and to at least 256. A fixed number makes the result differentiable in reverse mode. The
            default, None, samples until the typical standard error is 0.5% of the standard
            deviation of f, up to 16,384 samples.

    Returns:
        The values and their standard errors, each of shape (n, p), or (n, p, K) under softmax. For
        one row, the first axis is absent.

    Raises:
        ValueError: If the DGP has no function f, or X does not have p columns.
    """
    require_signal(dgp, "shapley_values")
    block_count = None
    if n_samples is not None:
        sample_count = validation.check_integer("n_samples", n_samples, 1, _MAX_SAMPLES)
        block_count = max(4, -(-sample_count // _SAMPLES_PER_BLOCK))
    compute_values = functools.partial(_compute_shapley_values, get_key_words(key), block_count)
    return apply_to_rows(compute_values, dgp, params, X)


@component_jit(1)
def _compute_shapley_values(
    key: Array, block_count: int | None, dgp: BaseDGP, params: Params, X: Array
) -> ShapleyValues:
    """Return exact Shapley values if the family has a closed form, and otherwise estimates."""

    def compute_values(key: Array, dgp: BaseDGP, params: Params, X: Array) -> ShapleyValues:
        model = build_model(dgp, params)
        if (exact_values := model.forms.compute_shapley_values(params, X)) is not None:
            return ShapleyValues(exact_values, jnp.zeros_like(exact_values))
        values, errors = _estimate_values(
            model, params, X, derive_stream_key(key, "shapley"), block_count
        )
        shape = (*X.shape, *dgp.class_axis)
        return ShapleyValues(values.reshape(shape), errors.reshape(shape))

    row_count = max(_MEAN_ROWS_PER_BLOCK, 2 * _SAMPLES_PER_BLOCK * len(X))
    element_count = dgp.estimate_element_count(row_count, params.n_features)
    return limit_vmap_batch(compute_values, dgp, element_count)(key, dgp, params, X)


def _evaluate_scores(model: Model, params: Params, features: Array) -> Array:
    """Return f at m rows, given as `features` (p, m), with shape (K, m). K is 1 for one score."""
    return model.compute_scores(params, features.T).reshape(features.shape[1], -1).T


def _transform_normals(model: Model, params: Params, Z: Array) -> Array:
    """Return the features, (p, m), that the model makes from the m columns of normals in Z."""
    return model.apply_marginals(params, model.transform_normals(params, Z.T)).T


def _estimate_moments(model: Model, params: Params, key: Array) -> tuple[Array, Array, Array]:
    """Return an estimate of E f, (K,), the variance of that estimate, (K,), and the mean var f."""
    normal_count, dtype = model.features.n_normals(params.n_features), model.dgp.dtype
    max_row_count = compute_block_size(normal_count, 2**20)
    row_count = max(_SAMPLES_PER_BLOCK, min(_MEAN_ROWS_PER_BLOCK, max_row_count))
    sequence = quasi_random.generate_sobol_sequence(normal_count, row_count)

    def compute_block_moments(block_index: Array) -> tuple[Array, Array]:
        Z = quasi_random.draw_normals(fold_in(key, block_index), sequence, normal_count, dtype)
        f = _evaluate_scores(model, params, _transform_normals(model, params, Z))
        return f.mean(axis=1), f.var(axis=1).mean()

    block_indices = jnp.arange(_MEAN_BLOCK_COUNT, dtype=jnp.int32)
    means, variances = lax.map(compute_block_moments, block_indices)
    return means.mean(axis=0), means.var(axis=0, ddof=1) / _MEAN_BLOCK_COUNT, variances.mean()


def _average_contributions(
    model: Model, params: Params, X: Array, background: Array, sort_keys: Array
) -> Array:
    """Return each feature's mean marginal contribution at each row x of X, shape (n, p, K).

    Each of the m rows in `background` (p, m) is changed into x one feature at a time, in the order
    of its random `sort_keys` (p, m), and again in the reverse order. So the contributions along one
    permutation add up to f(x) - f(background row).
    """
    p = X.shape[1]
    ranks = jnp.argsort(jnp.argsort(sort_keys, axis=0), axis=0).astype(jnp.int32)
    ranks = jnp.concatenate([ranks, p - 1 - ranks], axis=1)
    background = jnp.tile(background, (1, 2))

    def explain_rows(rows: Array) -> Array:
        def evaluate_coalitions(coalition_size: Array) -> Array:
            is_present = (ranks < coalition_size)[:, None]
            features = jnp.where(is_present, rows.T[:, :, None], background[:, None])
            scores = _evaluate_scores(model, params, features.reshape(p, -1))
            return scores.reshape(-1, len(rows), ranks.shape[1])

        # One loop evaluates every coalition, so an ignored feature changes no bit of the result.
        scores = lax.map(evaluate_coalitions, jnp.arange(p + 1, dtype=jnp.int32))
        contributions = jnp.take_along_axis(jnp.diff(scores, axis=0), ranks[:, None, None], axis=0)
        return contributions.mean(axis=-1).transpose(2, 0, 1)

    elements_per_row = 2 * _SAMPLES_PER_BLOCK * model.dgp.count_row_elements(p)
    budget = get_platform_config().shapley_block_elements
    row_count = min(len(X), compute_block_size(elements_per_row, budget))
    row_blocks = jnp.pad(X, ((0, -len(X) % row_count), (0, 0)), mode="edge")
    contributions = lax.map(explain_rows, row_blocks.reshape(-1, row_count, p))
    return contributions.reshape(-1, p, *(model.dgp.class_axis or (1,)))[: len(X)]


class _RegressionState(NamedTuple):
    """Running moments, over blocks, of the contributions v (n, p, K) and a control c (1, 1, K).

    The control is the block's mean of f over its background rows, minus E f. The sums are of
    products of deviations from the means.
    """

    block_count: Array
    mean_v: Array
    mean_c: Array
    sum_vv: Array
    sum_vc: Array
    sum_cc: Array


def _estimate_values(
    model: Model, params: Params, X: Array, key: Array, block_count: int | None
) -> tuple[Array, Array]:
    """Estimate Shapley values and standard errors, each (n, p, K), by sampling permutations.

    A block's contributions sum to f(x) minus the block's mean of f. That mean serves as a control
    variate, which removes its error and makes the estimates sum to f(x) - E f. If `block_count` is
    None, blocks are added until the estimates are precise enough.
    """
    p, dtype = params.n_features, model.dgp.dtype
    normal_count = model.features.n_normals(p)
    sequence = quasi_random.generate_sobol_sequence(normal_count + p, _SAMPLES_PER_BLOCK)
    mean_f, mean_f_variance, variance_f = _estimate_moments(
        model, params, derive_stream_key(key, "mean")
    )

    def add_block(state: _RegressionState) -> _RegressionState:
        """Sample one more block, and update the moments by Welford's algorithm."""
        block_key = fold_in(key, state.block_count)
        Z = quasi_random.draw_normals(block_key, sequence, normal_count + p, dtype)
        background = _transform_normals(model, params, Z[:normal_count])
        sort_keys = lax.stop_gradient(Z[normal_count:])
        dv = _average_contributions(model, params, X, background, sort_keys) - state.mean_v
        control = _evaluate_scores(model, params, background).mean(axis=1) - mean_f
        dc = control[None, None] - state.mean_c
        weight = 1 / (state.block_count + 1).astype(dtype)
        return _RegressionState(
            block_count=state.block_count + 1,
            mean_v=state.mean_v + weight * dv,
            mean_c=state.mean_c + weight * dc,
            sum_vv=state.sum_vv + (1 - weight) * (dv * dv),
            sum_vc=state.sum_vc + (1 - weight) * (dv * dc),
            sum_cc=state.sum_cc + (1 - weight) * (dc * dc),
        )

    def compute_estimates(state: _RegressionState) -> tuple[Array, Array]:
        """Return the regression of v on c at c = 0, and its standard error."""
        count = state.block_count.astype(dtype)
        sum_cc = jnp.where(state.sum_cc > 0, state.sum_cc, jnp.inf)
        slope = state.sum_vc / sum_cc
        residual_variance = jnp.maximum(state.sum_vv - slope * state.sum_vc, 0) / (count - 2)
        prediction_variance = residual_variance * (1 / count + state.mean_c**2 / sum_cc)
        variance = prediction_variance + slope**2 * mean_f_variance[None, None]
        return state.mean_v - slope * state.mean_c, jnp.sqrt(lax.stop_gradient(variance))

    def needs_more_blocks(state: _RegressionState) -> Array:
        errors = jnp.nan_to_num(compute_estimates(state)[1])
        mean_square = (errors**2).sum() / jnp.maximum((errors > 0).sum().astype(dtype), 1)
        is_imprecise = mean_square > _TARGET_RELATIVE_SE**2 * variance_f
        count = state.block_count
        return (count < _MIN_BLOCKS) | ((count < _MAX_BLOCKS) & is_imprecise)

    zero_v = jnp.zeros((*X.shape, len(mean_f)), dtype)
    zero_c = jnp.zeros((1, 1, len(mean_f)), dtype)
    state = _RegressionState(jnp.int32(0), zero_v, zero_c, zero_v, zero_v, zero_c)
    if block_count is None:
        state = mesh_control_flow.while_loop(needs_more_blocks, add_block, state)
    else:
        state = mesh_control_flow.fori_loop(0, block_count, lambda _, old: add_block(old), state)
    return compute_estimates(state)
