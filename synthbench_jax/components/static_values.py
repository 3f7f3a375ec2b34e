"""Strings and constants that can be stored in a component field whose values are pytree leaves."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from synthbench_jax import validation


@jax.tree_util.register_static
class StaticString(str):
    """A string that is part of the pytree structure, since JAX cannot trace it as a leaf."""


@jax.tree_util.register_static
class StaticZero(float):
    """A scale that is known to be 0 at trace time, so that the terms it scales can be omitted."""


@jax.tree_util.register_pytree_node_class
class PresetLevel(str):
    """A level, "low", "medium" or "high", stored as a leaf so that levels can be stacked.

    The string value is empty while the leaf is traced or stacked.

    Attributes:
        level_index: The leaf: the index into `validation.LEVELS`, as a float.
    """

    level_index: Any

    @classmethod
    def from_value(cls, name: str, value: object) -> Self:
        """Validate `value` as a level name, and wrap it. `name` is the option's name in errors."""
        if isinstance(value, cls):
            return value
        level_index = validation.LEVELS.index(
            validation.check_choice(name, value, validation.LEVELS)
        )
        return cls.tree_unflatten(None, [float(level_index)])

    def tree_flatten(self) -> tuple[list[Any], None]:
        """Return the level index as the only leaf."""
        return [self.level_index], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        """Rebuild a level from its index, which may be traced or stacked."""
        (level_index,) = leaves
        is_concrete = validation.is_concrete_float(level_index)
        names = dict(enumerate(validation.LEVELS))
        level = cls(names.get(float(level_index), "") if is_concrete else "")  # type: ignore[call-overload]
        level.level_index = level_index
        return level


def select_by_level(values: Sequence[Any], level: str) -> Any:
    """Select from `values`, ordered (low, medium, high), by a `level` that may be traced."""
    if level or not isinstance(level, PresetLevel):
        return values[validation.LEVELS.index(level)]
    level_index = jnp.asarray(level.level_index).astype(jnp.int32)
    return jax.tree.map(lambda *options: jnp.asarray(options)[level_index], *values)
