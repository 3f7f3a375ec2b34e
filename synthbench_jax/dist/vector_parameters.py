"""Parameters that have one entry for each level or piece, on their last axis."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.dist.parameters import broadcast_floats


def check_vector(name: str, value: Any, min_length: int, max_length: int) -> Any:
    """Return `value` as a finite float array of shape (length,) or (n, length).

    A list that has an (n,) array lists the entries, each for every row. A list of lists is a
    matrix with one list for each row, which is how a spec stores it.
    """
    if isinstance(value, list | tuple) and any(getattr(entry, "ndim", 0) for entry in value):
        value = _stack_entries(name, value)
    if validation.is_traced(value):
        is_list = isinstance(value, list | tuple)
        array = _stack_entries(name, value) if is_list else broadcast_floats(value)[0]
    elif (isinstance(value, list | tuple) and not value) or getattr(value, "shape", None) == (0,):
        array = np.zeros(0)
    else:
        array = validation.check_real_array(name, value)
    if array.ndim not in (1, 2) or not min_length <= array.shape[-1] <= max_length:
        length = min_length if min_length == max_length else f"{min_length} to {max_length}"
        raise ValueError(
            f"{name} must list {length} values, on the last of one or two axes, got shape "
            f"{array.shape}."
        )
    max_magnitude = float(
        np.finfo(array.dtype if validation.is_traced(array) else jnp.result_type(float)).max
    )
    require_entries(name, array, "finite", lambda entries: abs(entries) <= max_magnitude)
    return array


def _stack_entries(name: str, entries: Any) -> Any:
    """Broadcast a list of numbers and arrays, and stack them on a new last axis."""
    shapes = [np.shape(entry) for entry in entries]
    if len(set(shapes) - {(), (1,)}) > 1:
        raise ValueError(f"{name} must list numbers and arrays of one shape, got shapes {shapes}.")
    if validation.is_traced(entries):
        return jnp.stack(broadcast_floats(*entries), axis=-1)
    return np.stack(np.broadcast_arrays(*entries), axis=-1)


def require_entries(
    name: str, array: Any, requirement: str, is_valid: Callable[[Any], Any]
) -> None:
    """Raise unless `is_valid(array)` is all True. If traced, defer one condition for each row."""
    if validation.is_traced(array):
        validation.defer_condition(lambda: is_valid(array).all(axis=-1))
        return
    rows = np.atleast_2d(np.asarray(array, float))
    if not (is_valid_row := is_valid(rows).all(axis=-1)).all():
        row_index = is_valid_row.argmin()
        location = f" in row {row_index}" if array.ndim == 2 else ""
        raise ValueError(
            f"{name} must be {requirement}, got "
            f"{validation.format_value(rows[row_index].tolist())}{location}."
        )


def require_proportions(name: str, array: Any) -> None:
    """Require, as `require_entries` does, that each row is non-negative and sums to 1."""
    tolerance = 1e-5 if validation.is_traced(array) else 1e-6
    require_entries(
        name,
        array,
        "non-negative and sum to 1",
        lambda x: (x >= 0) & (abs(x.sum(axis=-1, keepdims=True) - 1) <= tolerance),
    )


def select_entries(vectors: Array, index: Array) -> Array:
    """Return the entry at `index` of each of the (..., length) `vectors`, with broadcasting."""
    rank = max(vectors.ndim, index.ndim + 1)
    vectors, index = (
        jnp.expand_dims(array, range(rank - array.ndim)) for array in (vectors, index[..., None])
    )
    return jnp.take_along_axis(vectors, index, axis=-1, mode="clip")[..., 0]
