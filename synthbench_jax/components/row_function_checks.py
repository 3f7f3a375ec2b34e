"""Check that a user-defined function of X is row-wise: each result depends on only its row."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from synthbench_jax.components.base import Component, is_built_in
from synthbench_jax.introspection.row_dependence import RowInputs, is_row_wise

type RowFunction = Callable[[Array], Array]


def check_row_function(name: str, f: RowFunction, n_features: int, dtype: str) -> None:
    """Raise if `f` reads a column index of `n_features` or more, or is not row-wise.

    `name` identifies `f` in the error message.
    """
    error_text = find_index_error(lambda: f(np.ones((2, n_features), dtype)))  # type: ignore[arg-type]
    if f"size {n_features}" in error_text:
        raise ValueError(f"{name} reads more than n_features={n_features} columns: {error_text}.")
    if not isinstance(f, Component):
        require_row_wise(name, lambda _, X: f(X), None, make_matrix_inputs(n_features, dtype))
    elif not is_built_in(f):
        require_row_wise(name, lambda f, X: f(X), f, make_matrix_inputs(n_features, dtype))


def find_index_error(call_on_numpy_arrays: Callable[[], object]) -> str:
    """Return the message of an out-of-bounds index in a call, or "" if there is none.

    JAX clamps such an index, whereas NumPy raises, so the call must pass NumPy arrays.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            jax.eval_shape(call_on_numpy_arrays)
    except Exception as error:  # The code may require JAX arrays. A real error recurs when traced.
        if isinstance(error, IndexError) and "out of bounds" in str(error):
            return str(error)
    return ""


def make_matrix_inputs(n_features: int, dtype: str) -> RowInputs:
    """Return the `RowInputs` of a function whose only argument is an (n, n_features) matrix."""
    return lambda row_count: [jax.ShapeDtypeStruct((row_count, n_features), dtype)]


def require_row_wise(
    name: str, function: Callable[..., Any], arguments: Any, get_inputs: RowInputs
) -> None:
    """Raise unless `function(arguments, *rows)` computes each row's result from only that row."""
    if not is_row_wise(function, arguments, get_inputs):
        raise ValueError(
            f"{name} must treat each row alone, but its value at a row depends on the row index, "
            "the row count, other rows or a random generator. Standardise with fixed constants. "
            "Put a design, such as arms or clusters by row index, in FeatureLaw.from_normals or "
            "Outcome.draw, and noise in the outcome."
        )


def call_row_function(name: str, f: RowFunction, X: Array) -> Array:
    """Return `f(X)`. If it raises an error typical of NumPy or pandas code, attach the fix."""
    try:
        return f(X)
    except (TypeError, IndexError) as error:
        error.add_note(
            f"{name} gets a JAX array, so write it in jax.numpy, with X[:, j] for a column and "
            "jnp.where in place of `if`. It must accept any number of rows."
        )
        raise
