"""Options whose value is a function of X, such as `Continuous.scale` or `CausalDGP.effect`.

Such an option is a constant, a callable, or a DGP, of which only the random function is used.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeIs

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components import row_function_checks, serialization
from synthbench_jax.components.base import Component
from synthbench_jax.data.params import Arrays
from synthbench_jax.features import FeatureLaw
from synthbench_jax.sampling.keys import derive_stream_key
from synthbench_jax.validation import Scalar


class RandomFunction(Protocol):
    """A DGP's random function, without its features and its outcome."""

    @property
    def is_fixed(self) -> bool:
        """Whether every key gives the same function."""

    def get_feature_count(self) -> int | None:
        """Return the number of features that the function's options imply, or None."""

    def estimate_elements_per_row(self, n_features: int, /) -> int:
        """Return the approximate number of array elements needed to evaluate one row."""

    def draw_arrays(
        self, key: Array, n_features: int, features: FeatureLaw, dtype: str, /
    ) -> Arrays:
        """Draw the arrays of one function, for rows from the distribution `features`."""

    def evaluate_rows(self, arrays: Arrays, X: Array, /) -> Array:
        """Return the (n,) values at X (n, p) of the function that `arrays` define."""


class HasFunction(Protocol):
    """A DGP that can be the value of a function option. `has_function` tests for it."""

    def get_random_function(self) -> RandomFunction:
        """Return the DGP's random function, or raise `ValueError` if it cannot be used alone."""


type FunctionOption = Scalar | Callable[[Array], Array] | HasFunction
"""A constant, a function from X (n, p) to (n,) values, or a DGP that has a function."""


class Formula(Component, kind="formula"):
    """A function of X that is registered under a key, so that it can be stored and replayed."""

    def __call__(self, X: Array) -> Array:
        """Return the (n,) values at X (n, p)."""
        raise NotImplementedError

    def get_feature_count(self) -> int | None:
        """Return the number of features that the formula is designed for, or None."""
        return None


def has_function(option: object) -> TypeIs[HasFunction]:
    """Return whether `option` is a DGP that has a function."""
    # The lookup is on the type, so that a DGP class or an object with `__getattr__` does not match.
    return hasattr(type(option), "get_random_function")


def check_function_option(name: str, option: Any) -> FunctionOption:
    """Validate the function option called `name`, and return it. A spec becomes its DGP."""
    if isinstance(option, Mapping):
        option = serialization.from_spec(option, serialization.BASE_CLASSES_BY_KIND["dgp"], name)
    if has_function(option):
        option.get_random_function()  # This raises if the DGP cannot be used as a function.
        return option
    if isinstance(option, Component) and not isinstance(option, Formula):
        raise TypeError(
            f"{name} must be a number, a function of X or a DGP that has a function, "
            f"got {validation.format_value(option)}."
        )
    return option if callable(option) else validation.check_real(name, option)


def is_fixed_function(option: FunctionOption | None) -> bool:
    """Return whether a function option is the same function for every key."""
    return not has_function(option) or option.get_random_function().is_fixed


def get_feature_count(option: FunctionOption | None) -> int | None:
    """Return the number of features that a function option implies, or None."""
    if has_function(option):
        return option.get_random_function().get_feature_count()
    return option.get_feature_count() if isinstance(option, Formula) else None


def estimate_elements_per_row(option: FunctionOption | None, n_features: int) -> int:
    """Return the approximate number of array elements needed to evaluate `option` at one row."""
    return (
        option.get_random_function().estimate_elements_per_row(n_features)
        if has_function(option)
        else n_features
    )


def draw_functions(
    options: Mapping[str, FunctionOption | None],
    key: Array,
    n_features: int,
    features: FeatureLaw,
    dtype: str,
) -> Arrays:
    """Draw the function of each DGP among `options`, and check that each callable is row-wise.

    The result is added to `params`. It has each DGP's arrays as a dict under the option's name.
    """
    arrays_by_option = {}
    for name, option in options.items():
        if has_function(option):
            arrays = option.get_random_function().draw_arrays(
                derive_stream_key(key, name), n_features, features, dtype
            )
            if arrays:
                arrays_by_option[name] = arrays
        elif callable(option):
            row_function_checks.check_row_function(name, option, n_features, dtype)
    return arrays_by_option


def evaluate_option(name: str, option: FunctionOption, arrays: Arrays, X: Array) -> Array:
    """Return the (n,) values at X of the function option called `name`, given `params.arrays`."""
    if has_function(option):
        return option.get_random_function().evaluate_rows(arrays.get(name, {}), X).astype(X.dtype)
    if not callable(option):
        return jnp.full(len(X), validation.check_scalar(name, option, X.dtype))
    result = jnp.asarray(row_function_checks.call_row_function(name, option, X), X.dtype)
    if result.shape not in ((), (len(X),)):
        raise ValueError(
            f"{name} must return shape ({len(X)},) for {len(X)} rows, got {result.shape}."
        )
    return jnp.broadcast_to(result, len(X))
