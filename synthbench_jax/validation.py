"""Validate arguments. Each error names the argument, its value and the allowed values."""

import contextlib
import contextvars
import difflib
import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

type Scalar = float | jax.Array | np.ndarray
"""A scale or rate. It is an array under `vmap`, or if the user passed an array."""
type NumericArray = jax.Array | np.ndarray

LEVELS = ("low", "medium", "high")
DTYPES = tuple(np.dtype(code).name for code in "?bhiqBHIQefdg")


class UnknownKeyError(KeyError, ValueError):
    """A key that is missing from a registry or a record, or that is not allowed in it."""

    def __str__(self) -> str:
        return str(self.args[0])


_BUILTIN_TYPES = frozenset([type(None), bool, int, float, str, tuple, list])
_ARRAY_TYPES = np.generic, np.ndarray, jax.Array
_SHORT_REPR = reprlib.Repr(
    maxlevel=3, maxstring=80, maxother=80, maxlist=12, maxtuple=12, maxdict=12
)


def format_value(value: object) -> str:
    """Return the repr of `value` for an error message, truncated to about 200 characters."""
    return truncate_text(_SHORT_REPR.repr(value), 200)


def truncate_text(text: str, limit: int) -> str:
    """Replace the middle of `text` with an ellipsis if it has more than `limit` characters."""
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def is_traced(value: Any) -> bool:
    """Return whether any leaf of the pytree `value` is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_concrete_float(leaf: Any) -> bool:
    """Return whether `leaf` is a floating-point scalar that is not traced."""
    if not isinstance(leaf, float | np.generic | np.ndarray | jax.Array) or is_traced(leaf):
        return False
    return np.shape(leaf) == () and np.asarray(leaf).dtype.kind == "f"


_CONDITIONS: contextvars.ContextVar[list[jax.Array] | None] = contextvars.ContextVar(
    "conditions", default=None
)


@contextlib.contextmanager
def collect_conditions() -> Iterator[list[jax.Array]]:
    """Yield a list to which each check of a traced value appends its boolean array."""
    conditions: list[jax.Array] = []
    with _CONDITIONS.set(conditions):
        yield conditions


def defer_condition(compute_condition: Callable[[], jax.Array]) -> None:
    """Append a check of traced values to the active `collect_conditions` list, if there is one."""
    if (conditions := _CONDITIONS.get()) is not None:
        conditions.append(compute_condition())


def _is_in_interval(value: jax.Array, low: float, high: float, strict: bool) -> jax.Array:
    """Return whether each element is finite and in [low, high], or (low, high) if `strict`."""
    value = value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(float)
    is_inside = (low < value) & (value < high) if strict else (low <= value) & (value <= high)
    return is_inside & jnp.isfinite(value)


def _unwrap_scalar(value: Any) -> Any:
    """Convert a concrete 0-d array to a Python scalar, and return any other value unchanged."""
    if type(value) in _BUILTIN_TYPES:  # The common case: `isinstance(_, jax.Array)` is slow.
        return value
    is_scalar = isinstance(value, _ARRAY_TYPES) and value.ndim == 0
    return value.item() if is_scalar and not is_traced(value) else value


def check_integer(name: str, value: Any, low: int | None = 1, high: int | None = None) -> int:
    """Return the argument `name` as a Python int, or raise unless it is one in [low, high]."""
    value = _unwrap_scalar(value)
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        hint = " It must be static under jit and vmap." if is_traced(value) else ""
        raise TypeError(
            f"{name} must be an int, got {type(value).__name__} {format_value(value)}.{hint}"
        )
    value = int(value)
    if high is None and abs(value) >= 2**64:
        raise ValueError(f"{name} is too large: it has {value.bit_length()} bits.")
    if (low is not None and value < low) or (high is not None and value > high):
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}, got {format_value(value)}.")
    return value


def check_real(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> Any:
    """Return the argument `name` as a float, or raise unless it is finite and in [low, high].

    The interval is open if `strict`. An array is checked elementwise and returned as an immutable
    array. A tracer is returned unchanged, and its check is deferred to `collect_conditions`.
    """
    if type(value) in (float, int) and max(low, -1e300) < value < min(high, 1e300):
        return float(value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, jax.core.Tracer):
        defer_condition(lambda: _is_in_interval(value, low, high, strict))
        return value
    if isinstance(value, np.ndarray | jax.Array):
        for element in np.asarray(value).flat:
            check_real(name, element, low, high, strict=strict)
        return _to_immutable_floats(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(
            f"{name} must be a number, got {type(value).__name__} {format_value(value)}."
        )
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number) or not (low < number < high if strict else low <= number <= high):
        left_bracket = "(" if strict or low == -math.inf else "["
        right_bracket = ")" if strict or high == math.inf else "]"
        interval = f"{left_bracket}{low:g}, {high:g}{right_bracket}"
        raise ValueError(f"{name} must be a number in {interval}, got {format_value(value)}.")
    return number


def _to_immutable_floats(array: Any) -> Any:
    """Return a float JAX array unchanged, and anything else as a read-only float64 copy."""
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jnp.floating):
        return array
    copy = np.array(array, np.float64)
    copy.flags.writeable = False
    return copy


def check_real_table(name: str, value: Any) -> Any:
    """Return an array or DataFrame as an immutable (N, p) float array, or raise unless finite."""
    labels = list(getattr(value, "columns", ()))
    for label, dtype in zip(labels, getattr(value, "dtypes", ()), strict=False):
        if getattr(dtype, "kind", "f") not in "biuf":
            raise TypeError(
                f"{name}'s column {format_value(label)} holds {dtype} values, not numbers. "
                "Drop it, or encode it with pandas.get_dummies."
            )
    try:
        table = _to_immutable_floats(value.astype(float) if hasattr(value, "iloc") else value)
    except TypeError, ValueError:
        raise TypeError(f"{name} must be an array of numbers, got {format_value(value)}.") from None
    if table.ndim != 2 or not table.size:
        raise ValueError(f"{name} must have shape (N, p), got {table.shape}.")
    if (is_nonfinite := ~np.isfinite(np.asarray(table))).any():
        row, column = np.argwhere(is_nonfinite)[0].tolist()
        row_count, label = is_nonfinite.any(axis=1).sum(), labels[column] if labels else column
        raise ValueError(
            f"{name} has NaN or infinity in {row_count:,} rows, first in row {row} of "
            f"column {format_value(label)}. Drop or impute them. "
            "MissingDataCorruptor can add missing values afterwards."
        )
    return table


def check_real_array(name: str, value: Any) -> Any:
    """Return the argument `name` as an immutable float array, or raise if empty or not finite.

    The check of a tracer is deferred to `collect_conditions`.
    """
    if is_traced(value):
        defer_condition(lambda: jnp.isfinite(jnp.asarray(value)))
        return jnp.asarray(value)
    try:
        array = _to_immutable_floats(value)
    except TypeError, ValueError, OverflowError:
        raise TypeError(f"{name} must be an array of numbers, got {format_value(value)}.") from None
    if array.size == 0 or not np.isfinite(np.asarray(array)).all():
        raise ValueError(f"{name} must contain finite numbers, got {format_value(array.tolist())}.")
    return array


def check_scalar(name: str, value: Any, dtype: DTypeLike) -> jax.Array:
    """Return the argument `name` as a 0-d array of `dtype`, or raise if it has any axis."""
    if np.ndim(value):
        raise ValueError(
            f"{name} must be one number here, got shape {np.shape(value)}. "
            "Use jax.vmap to map over several values."
        )
    return jnp.asarray(value, dtype)


def check_choice[T](name: str, value: Any, options: Iterable[T]) -> T:
    """Return the member of `options` that equals the argument `name`, or raise if none does."""
    value, options = _unwrap_scalar(value), list(options)
    for option in options:
        if isinstance(value, type(option)) and value == option:
            return option
    raise ValueError(f"{name} must be one of {options}, got {format_value(value)}.")


def check_list(name: str, value: Any) -> list[Any]:
    """Return the argument `name` as a list, or raise for a string, mapping or non-iterable."""
    value = _unwrap_scalar(value)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list, got {type(value).__name__} {format_value(value)}.")
    return [_unwrap_scalar(item) for item in value]


def check_distinct_list(name: str, value: Any) -> list[Any]:
    """Return the argument `name` as a list, or raise if it is empty or has duplicates."""
    values = check_list(name, value)
    if not values:
        raise ValueError(f"{name} must not be empty.")
    with contextlib.suppress(TypeError):  # Unhashable items take the quadratic search below.
        if len(set(values)) == len(values):
            return values
    duplicates = [item for i, item in enumerate(values) if item in values[:i]]
    if duplicates:
        raise ValueError(f"{name} has duplicates {duplicates}: each may appear once.")
    return values


def format_suggestion(name: Any, allowed: Sequence[str]) -> str:
    """Return the "Did you mean ...? Allowed: ..." suffix of an error about the unknown `name`."""
    matches = difflib.get_close_matches(str(name)[:100], allowed, n=1)
    return (f"Did you mean {matches[0]!r}? " if matches else "") + f"Allowed: {list(allowed)}."


def check_required_keys(name: str, value: Any, required: Sequence[str]) -> Mapping[str, Any]:
    """Return the argument `name`, or raise unless it is a mapping with the `required` keys."""
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, got {type(value).__name__} {format_value(value)}.")
    if missing := [key for key in required if key not in value]:
        raise UnknownKeyError(f"{name} has no {missing[0]!r}. Required keys: {list(required)}.")
    return value


def check_record(
    name: str, value: Any, required: Sequence[str], optional: Sequence[str] = ()
) -> Mapping[str, Any]:
    """Return the argument `name` unchanged, or raise unless it is a mapping with valid keys.

    It must have every `required` key, and no key outside `required` and `optional`.
    """
    allowed = [*required, *optional]
    for key in check_required_keys(name, value, ()):
        if key not in allowed:
            raise UnknownKeyError(
                f"{name} has an unknown key {format_value(key)}. " + format_suggestion(key, allowed)
            )
    return check_required_keys(name, value, required)
