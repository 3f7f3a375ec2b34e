"""Validate and broadcast the parameters of a distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation

_FLOAT32_MIN = float(np.finfo(np.float32).tiny)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def check_parameter(name: str, value: Any, low: float = -math.inf, *, strict: bool = False) -> Any:
    """Return `value` as a real number or array that is at least `low`, or above it if `strict`.

    Unless x64 is enabled, it also raises `ValueError` if `value` overflows float32, or if `strict`
    is set and `value` underflows to 0.
    """
    value = validation.check_real(name, value, low, strict=strict)
    if jax.enable_x64.value or validation.is_traced(value):
        return value
    min_magnitude = _FLOAT32_MIN if strict else 0
    magnitude = abs(value)
    if np.any((magnitude < min_magnitude) | (magnitude > _FLOAT32_MAX)):
        raise ValueError(
            f"{name}={validation.format_value(value)} is outside the range of float32. "
            "Change the units, or enable x64 and pass dtype='float64'."
        )
    return value


def check_positive(name: str, value: Any) -> Any:
    """Return `value` as a positive number or array that the enabled precision can represent."""
    return check_parameter(name, value, 0, strict=True)


def broadcast_floats(*values: Any) -> list[Array]:
    """Return `values` as arrays of one shape, in the dtype of the first strongly typed float."""
    arrays = [jnp.asarray(value) for value in values]
    strong_dtypes = (
        array.dtype
        for array in arrays
        if jnp.issubdtype(array.dtype, jnp.floating) and not array.weak_type
    )
    dtype = next(strong_dtypes, jnp.result_type(float))
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    return [jnp.broadcast_to(array.astype(dtype), shape) for array in arrays]
