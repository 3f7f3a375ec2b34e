"""Bounds on any method's performance: the Bayes error, and the variance of the signal."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.corruptors.label_base import BaseLabelCorruptor
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.base import DGP, require_dgp
from synthbench_jax.dgps.function_dgp import VARIANCE_SAMPLE_SIZE, BaseDGP, build_model
from synthbench_jax.dgps.params_checks import check_params, require_solved_params
from synthbench_jax.jax_utils.batching import batch_in_blocks, compute_block_size
from synthbench_jax.numerics.functions import matmul


def bayes_error(
    dgp: DGP, params: Params, label_corruptors: Sequence[BaseLabelCorruptor] = ()
) -> Array:
    """Compute the error rate of the best classifier that sees the clean X, to within 0.005.

    Args:
        dgp: A DGP for classification.
        params: Its parameters, from `init` or from a dataset's `params`.
        label_corruptors: The label corruptors, in the order in which they apply. The result is
            then the Bayes error for the corrupted labels. Each must implement `transition`. By
            default there are none.

    Returns:
        The Bayes error, a scalar array.

    Raises:
        ValueError: If the task is not classification, the DGP cannot compute its Bayes error, or a
            corruptor has no transition matrix.
    """
    require_dgp(dgp)
    if not dgp.label_mechanism:
        raise ValueError(f"bayes_error needs task_type='classification', got {dgp.task_type!r}.")
    error = _compute_bayes_error(dgp, check_params(dgp, params), tuple(label_corruptors))
    require_solved_params(dgp, params)
    return error


def compose_transitions(dgp: DGP, corruptors: Sequence[BaseLabelCorruptor]) -> Array | None:
    """Return the (K, K) transition matrix of a sequence of label corruptors, or None if empty."""
    matrices = []
    for corruptor in corruptors:
        matrix = corruptor.transition(dgp.class_count)
        if matrix is None:
            raise ValueError(f"{type(corruptor).__name__} defines no transition(n_classes).")
        matrices.append(jnp.asarray(matrix, dgp.dtype))
    return functools.reduce(matmul, matrices) if matrices else None


@component_jit()
def _compute_bayes_error(
    dgp: DGP, params: Params, corruptors: Sequence[BaseLabelCorruptor]
) -> Array:
    """Return the Bayes error for validated arguments. Under `vmap`, it works block by block."""

    def compute_error(dgp: DGP, params: Params, transition: Array | None) -> Array:
        bounds = dgp.floors(params, transition)
        if "bayes_error_analytic" not in bounds:
            raise ValueError(f"The Bayes error of {type(dgp).__name__} is not known.")
        return bounds["bayes_error_analytic"]

    element_count = dgp.estimate_element_count(2**14 * min(dgp.class_count, 4), params.n_features)
    compute_in_blocks = batch_in_blocks(compute_error, compute_block_size(element_count))
    return compute_in_blocks(dgp, params, compose_transitions(dgp, corruptors))


def signal_variance(dgp: BaseDGP, params: Params) -> Array:
    """Compute var f(X) over the feature distribution, exactly where a closed form exists.

    Args:
        dgp: A DGP that has a true function f.
        params: Its parameters, from `init` or from a dataset's `params`.

    Returns:
        The variance, a scalar array. Under softmax it is the mean over the K class scores.

    Raises:
        ValueError: If the DGP has no function f, or if the variance is infinite or cannot be
            estimated. Under a JAX transformation, the latter gives NaN instead.
    """
    require_signal(dgp, "signal_variance")
    variance = _compute_signal_variance(dgp, check_params(dgp, params))
    require_variance("signal_variance", variance)
    return variance


@component_jit()
def _compute_signal_variance(dgp: BaseDGP, params: Params) -> Array:
    """Return var f for validated arguments. Under `vmap`, it works block by block."""

    def compute_variance(dgp: BaseDGP, params: Params) -> Array:
        sample = build_model(dgp, params).sample_for_truth(
            params, VARIANCE_SAMPLE_SIZE, with_variance=True
        )
        return sample.estimate_variance()

    element_count = dgp.estimate_element_count(VARIANCE_SAMPLE_SIZE, params.n_features)
    return batch_in_blocks(compute_variance, compute_block_size(element_count))(dgp, params)


def require_variance(function_name: str, result: Array) -> None:
    """Raise `ValueError` if a concrete `result`, which is computed from var f, holds a NaN."""
    if not validation.is_traced(result) and np.isnan(np.asarray(result)).any():
        raise ValueError(
            f"{function_name} cannot estimate var f: f is not finite, or its variance is infinite "
            "or depends on a few extreme rows. Use features with lighter tails, or a function that "
            "grows more slowly."
        )


def require_signal(dgp: DGP, function_name: str) -> None:
    """Raise an error that names `function_name` unless `dgp` is a DGP with a true function f."""
    require_dgp(dgp)
    if not isinstance(dgp, BaseDGP):
        raise ValueError(f"{function_name} needs a signal, and {type(dgp).__name__} has none.")
