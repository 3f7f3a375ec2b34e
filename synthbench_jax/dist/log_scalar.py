"""Represent a positive parameter outside the range of float32 by its logarithm."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.dist.parameters import check_positive
from synthbench_jax.validation import Scalar, is_concrete_float

_MAX_MAGNITUDE = 1e30


@jax.tree_util.register_pytree_node_class
class LogScalar(float):
    """A float whose pytree leaf is its logarithm. If that is traced or an array, the float is NaN.

    Attributes:
        log: The natural logarithm of the value.
    """

    log: Any

    @classmethod
    def from_log(cls, log: Any) -> Self:
        """Return the `LogScalar` whose logarithm is `log`, which may be an array."""
        scalar = cls(math.exp(min(float(log), 709)) if is_concrete_float(log) else math.nan)
        scalar.log = log
        return scalar

    def tree_flatten(self) -> tuple[list[Any], None]:
        """Return the logarithm as the only leaf, and no auxiliary data."""
        return [self.log], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        """Rebuild a `LogScalar` from the leaf that `tree_flatten` returned."""
        return cls.from_log(*leaves)


def check_any_magnitude(name: str, value: Any) -> Scalar:
    """Return `value` as a positive number, or as a `LogScalar` if it is extreme for float32."""
    if isinstance(value, LogScalar):
        return value
    number = validation.check_real(name, value, 0, strict=True)
    if not isinstance(number, float) or 1 / _MAX_MAGNITUDE < number < _MAX_MAGNITUDE:
        return check_positive(name, number)
    scalar = LogScalar(number)
    scalar.log = math.log(number)
    return scalar


def get_log(value: Scalar) -> Array:
    """Return the logarithm of a value from `check_any_magnitude`."""
    return jnp.asarray(value.log) if isinstance(value, LogScalar) else jnp.log(value)
