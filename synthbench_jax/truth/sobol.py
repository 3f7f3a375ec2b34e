"""Sobol indices: the proportion of var f that each feature explains."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.params import Params, to_column_order
from synthbench_jax.dgps.function_dgp import BaseDGP, build_model
from synthbench_jax.dgps.model import Model
from synthbench_jax.dgps.params_checks import check_params
from synthbench_jax.features import Copula, FeatureLaw, Resampled, marginals
from synthbench_jax.features.gaussian import Gaussian, StandardGaussian
from synthbench_jax.features.population import is_design
from synthbench_jax.features.stratified import stratify_tails
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.batching import batch_in_blocks, compute_block_size
from synthbench_jax.jax_utils.pytrees import register_dataclass
from synthbench_jax.sampling.keys import derive_stream_key, fold_in, get_key_words
from synthbench_jax.truth import quasi_random
from synthbench_jax.truth.bayes_risk import require_signal, require_variance

_ROWS_PER_BLOCK = 2048  # The blocks are independent, which gives the standard errors.
_MIN_BLOCKS, _MAX_BLOCKS = 32, 512
_TARGET_SE = 0.002
_MAX_SAMPLES = 2**30
_MAX_KURTOSIS = 20  # Above it, unweighted rows miss the values that dominate a column's variance.
_VARIANCE_CHECK_ROWS = 2**14  # Enough to detect an infinite variance.


@register_dataclass
class SobolIndices:
    """The result of `sobol_indices`.

    Attributes:
        first_order: The first-order indices, shape (p,).
        total: The total indices, shape (p,).
        first_order_se: The Monte Carlo standard errors of `first_order`, or 0 for a closed form.
        total_se: The Monte Carlo standard errors of `total`, or 0 for a closed form.
    """

    first_order: Array
    total: Array
    first_order_se: Array
    total_se: Array


def sobol_indices(
    dgp: BaseDGP, params: Params, key: Array, *, n_samples: int | None = None
) -> SobolIndices:
    """Compute the first-order and total Sobol indices of the true function f.

    The first-order index of feature j is var E(f | xⱼ) / var f, and its total index is
    E var(f | the other features) / var f. Under softmax, the variances are summed over the class
    scores. Without a closed form, the indices are estimated by sampling.

    Args:
        dgp: A DGP that has a true function f, and independent or Gaussian features.
        params: Its parameters, from `init` or from a dataset's `params`.
        key: A random key for the sampling.
        n_samples: The number of base rows, at most `2**30`. It is rounded up to a multiple of
            2,048, and to at least 4,096. A fixed number makes the result differentiable in reverse
            mode. The default, None, samples until every standard error is at most 0.002, up to
            `2**20` base rows.

    Returns:
        The indices and their standard errors, each of shape (p,).

    Raises:
        ValueError: If the DGP has no function f, its rows are dependent, its columns are neither
            independent nor Gaussian, or var f cannot be estimated. Under a JAX transformation, the
            last gives NaN instead.
    """
    require_signal(dgp, "sobol_indices")
    distribution, params = dgp.feature_distribution, check_params(dgp, params)
    if is_design(distribution, distribution.n_normals(params.n_features), dgp.dtype):
        raise ValueError(
            f"sobol_indices needs independent rows, but {type(distribution).__name__}.from_normals "
            "uses the row index or other rows. Use shapley_values, or pass a DGP whose features "
            "draw each row independently."
        )
    _require_known_conditionals(distribution)
    block_count = None
    if n_samples is not None:
        sample_count = validation.check_integer("n_samples", n_samples, 1, _MAX_SAMPLES)
        block_count = max(2, -(-sample_count // _ROWS_PER_BLOCK))
    indices = _compute_sobol_indices(dgp, params, get_key_words(key), block_count)
    require_variance("sobol_indices", indices.total)
    return indices


def _require_known_conditionals(distribution: FeatureLaw) -> None:
    """Raise `ValueError` unless each feature's distribution given the others is known."""
    if distribution.gaussian or distribution.independent:
        return
    if isinstance(distribution, Copula) and distribution.dummies:
        cause = "the dummies of a Categorical are dependent"
        advice = "use a Copula with dummies=False and correlation=None"
    elif isinstance(distribution, Copula):
        cause = f"this Copula has correlation={validation.format_value(distribution.correlation)}"
        advice = (
            "for the indices under independent columns, pass "
            "dgp.replace(features=dgp.features.replace(correlation=None))"
        )
    elif isinstance(distribution, Resampled):
        cause = "the columns of a Resampled table are dependent"
        advice = "describe the columns with a Copula that has no correlation"
    else:
        cause = f"{type(distribution).__name__} does not define it"
        advice = "set `independent = True` on that class if its columns are independent"
    raise ValueError(
        f"sobol_indices needs each feature's distribution given the others, and {cause}. Use "
        f"shapley_values, which accepts any feature distribution, or {advice}."
    )


@component_jit(3)
def _compute_sobol_indices(
    dgp: BaseDGP, params: Params, key: Array, block_count: int | None
) -> SobolIndices:
    """Return exact Sobol indices if the family has a closed form, and otherwise estimates."""

    def compute_indices(dgp: BaseDGP, params: Params, key: Array) -> SobolIndices:
        model = build_model(dgp, params)
        sobol_variances, variance = (
            model.forms.compute_sobol_variances(params),
            model.forms.compute_variance(params),
        )
        if sobol_variances is None or variance is None:
            indices, errors = _estimate_indices(
                model, params, derive_stream_key(key, "sobol"), block_count
            )
            if not marginals.has_light_tails(model.features):
                sample = model.sample_for_truth(params, _VARIANCE_CHECK_ROWS, with_variance=True)
                indices = jnp.where(jnp.isfinite(sample.variance), indices, jnp.nan)
        else:
            indices = jnp.stack(sobol_variances) / jnp.where(variance == 0, 1, variance)
            errors = jnp.zeros_like(indices)
        return SobolIndices(indices[0], indices[1], errors[0], errors[1])

    element_count = _ROWS_PER_BLOCK * dgp.count_row_elements(params.n_features)
    return batch_in_blocks(compute_indices, compute_block_size(element_count))(dgp, params, key)


def _estimate_block_variances(
    model: Model, params: Params, A: Array, B: Array, weights: Array | None
) -> tuple[Array, Array]:
    """Estimate the first-order and total Sobol variances, (2, p), and var f, from one block.

    A and B are independent samples of the feature distribution, each (p, m). `weights`, (m,), are
    importance weights with mean 1. The estimators are those of Saltelli et al. (2010) and Jansen
    (1999), with every redrawn feature taken from its conditional distribution.
    """
    # Other features are independent, and then the standard normal's formulas just swap columns.
    gaussian = model.features if isinstance(model.features, Gaussian) else StandardGaussian()
    p, support = params.n_features, model.dgp.support(params)
    columns = jnp.arange(p, dtype=jnp.int32)

    def evaluate_scores(sample: Array) -> Array:
        return model.compute_scores(params, model.apply_marginals(params, sample.T)).T

    def apply_weights(values: Array) -> Array:
        return values if weights is None else values * jnp.broadcast_to(weights, values.shape)

    f_A, f_B = lax.map(evaluate_scores, jnp.stack([A, B]))
    mean = apply_weights(f_A + f_B).mean(axis=-1, keepdims=True) / 2
    # Adding row j of this to A replaces the residual of feature j, given the others, by B's.
    residual_changes = gaussian.multiply_by_precision(B - A)
    residual_changes = residual_changes / gaussian.compute_precision_diagonal(p, A.dtype)[:, None]

    def estimate_feature(j: Array) -> Array:
        shift = jnp.where(columns[:, None] == j, residual_changes[j][None], 0)
        change = evaluate_scores(A + shift) - f_A
        total = jnp.where(support[j], apply_weights(change**2).mean() / 2, 0)
        if not gaussian.independent:
            slopes = gaussian.get_covariance(columns, j, A.dtype) / gaussian.get_covariance(
                j, j, A.dtype
            )
            change = evaluate_scores(A + jnp.outer(slopes, B[j] - A[j])) - f_A
        first_order = jnp.where(support.any(), apply_weights((f_B - mean) * change).mean(), 0)
        return jnp.stack([first_order, total])

    def skip_feature(_: Array) -> Array:
        return mesh_control_flow.match_varying_axes(jnp.zeros(2, A.dtype), f_A)

    def estimate_or_skip_feature(j: Array) -> Array:
        return lax.cond(support[j], estimate_feature, skip_feature, j)

    # A feature that f ignores can still have a first-order index if it is correlated with others.
    estimate = estimate_or_skip_feature if gaussian.independent else estimate_feature
    sobol_variances = lax.map(estimate, columns)
    return sobol_variances.T, apply_weights((f_A - mean) ** 2 + (f_B - mean) ** 2).mean() / 2


def _has_heavy_tailed_input(model: Model, params: Params) -> Array:
    """Return whether a column that f reads is heavy-tailed or has a rare category."""
    rule = marginals.build_quadrature(model.features, params.n_features, model.dgp.dtype)
    variances = rule.compute_variance(rule.values, allow_truncation=True)[:, None]
    squares = (rule.values - rule.compute_mean(rule.values)[:, None]) ** 2 / variances
    kurtoses = (rule.weights * squares * squares).sum(axis=1)
    return (model.dgp.support(params) & ~(kurtoses <= _MAX_KURTOSIS)).any()


def _draw_weighted_rows(
    model: Model, params: Params, key: Array, Z: Array, row_order: np.ndarray, stratify: Array
) -> tuple[Array, Array]:
    """Return features (p, m) and their importance weights (m,), made from the normals Z.

    If `stratify` is true, the tails are oversampled, with strata assigned in `row_order`.
    """
    sample = stratify_tails(model.features, key, Z, jnp.asarray(row_order, jnp.int32))
    X = model.transform_normals(params, jnp.where(stratify, sample.normals, Z).T).T
    # A user-defined distribution can overflow at an extreme normal score.
    is_finite = jnp.isfinite(X).all(axis=0)
    weights = jnp.where(is_finite, jnp.where(stratify, sample.weights, 1), 0)
    return jnp.where(is_finite[None], X, X[:, is_finite.argmax(), None]), weights


class _BlockEstimates(NamedTuple):
    """The estimates from each block so far, in arrays whose unused rows are 0.

    Attributes:
        block_count: The number of blocks so far.
        sobol_variances: The first-order and total variances, shape (maximum block count, 2, p).
        variances: The estimates of var f, shape (maximum block count,).
    """

    block_count: Array
    sobol_variances: Array
    variances: Array


def _estimate_indices(
    model: Model, params: Params, key: Array, block_count: int | None
) -> tuple[Array, Array]:
    """Estimate the first-order and total indices, (2, p), and their standard errors, by sampling.

    Each index is a ratio of means over blocks. If `block_count` is None, blocks are added until the
    estimates are precise enough.
    """
    p, dtype = params.n_features, model.dgp.dtype
    max_block_count = block_count or _MAX_BLOCKS
    normal_count = model.features.n_normals(p)
    sequence = quasi_random.generate_sobol_sequence(2 * normal_count, _ROWS_PER_BLOCK)
    has_light_tails = marginals.has_light_tails(model.features)
    stratify = None if has_light_tails else _has_heavy_tailed_input(model, params)

    def draw_samples(block_index: Array) -> tuple[Array, Array, Array | None]:
        """Return one block's two independent samples, each (p, m), and any importance weights."""
        Z = quasi_random.draw_normals(fold_in(key, block_index), sequence, 2 * normal_count, dtype)
        # The first dimensions are the most uniform, so they go to the function's first inputs.
        halves = (
            to_column_order(params, Z[k::2].T) if normal_count == p else Z[k::2].T for k in (0, 1)
        )
        if stratify is None:
            A, B = (model.transform_normals(params, half).T for half in halves)
            return A, B, None
        # Each half has a different row order, so that the two halves' strata are independent.
        keys = (fold_in(derive_stream_key(key, name), block_index) for name in ("first", "second"))
        row_orders = (np.random.default_rng(seed).permutation(_ROWS_PER_BLOCK) for seed in (0, 1))
        (A, weights_A), (B, weights_B) = (
            _draw_weighted_rows(model, params, half_key, half.T, row_order, stratify)
            for half_key, half, row_order in zip(keys, halves, row_orders, strict=True)
        )
        return A, B, weights_A * weights_B / (weights_A * weights_B).mean()

    def add_block(state: _BlockEstimates) -> _BlockEstimates:
        index = state.block_count
        sobol_variances, variance = _estimate_block_variances(model, params, *draw_samples(index))
        return _BlockEstimates(
            index + 1,
            state.sobol_variances.at[index].set(sobol_variances),
            state.variances.at[index].set(variance),
        )

    def compute_estimates(state: _BlockEstimates) -> tuple[Array, Array]:
        """Return the ratio estimates of the indices, and their standard errors."""
        count = state.block_count.astype(dtype)
        denominator = jnp.where(state.variances.sum() == 0, 1, state.variances.sum())
        indices = state.sobol_variances.sum(axis=0) / denominator
        residuals = state.sobol_variances - indices[None] * state.variances[:, None, None]
        errors = jnp.sqrt((residuals**2).sum(axis=0) * count / (count - 1)) / denominator
        return indices, lax.stop_gradient(errors)

    def needs_more_blocks(state: _BlockEstimates) -> Array:
        is_imprecise = compute_estimates(state)[1].max() > _TARGET_SE
        count = state.block_count
        return (count < _MIN_BLOCKS) | ((count < max_block_count) & is_imprecise)

    state = _BlockEstimates(
        jnp.int32(0), jnp.zeros((max_block_count, 2, p), dtype), jnp.zeros(max_block_count, dtype)
    )
    if block_count is None:
        state = mesh_control_flow.while_loop(needs_more_blocks, add_block, state)
    else:
        state = mesh_control_flow.fori_loop(0, block_count, lambda _, old: add_block(old), state)
    return compute_estimates(state)
