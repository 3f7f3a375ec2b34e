"""Validate and interpret the `class_weight` option, which requests class proportions."""

import math
import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.static_values import StaticString
from synthbench_jax.validation import Scalar

type ClassWeight = Scalar | str | tuple[Scalar, ...]
"""The proportion of class 1 among two classes, "balanced", or a tuple of K proportions."""


def check_class_weight(value: Any, n_classes: int) -> ClassWeight:
    """Validate a user's `class_weight`, and return a float, "balanced" or a tuple of K floats."""
    if value is None:
        value = 0.5 if n_classes == 2 else "balanced"
    if isinstance(value, str):
        return StaticString(validation.check_choice("class_weight", value, ["balanced"]))
    if hasattr(value, "items"):
        value = _sort_by_label(value)
    elif isinstance(value, set | frozenset):
        raise TypeError("class_weight must be a list or a dict by class, but a set has no order.")
    strict = not validation.is_traced(value)  # A traced proportion may be 0.
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        if n_classes != 2:
            raise ValueError(
                f"class_weight={value} is the proportion of class 1 among 2 classes, but "
                f"n_classes={n_classes}. Pass 'balanced' or {n_classes} proportions that sum to 1."
            )
        return validation.check_real("class_weight", value, 0, 1, strict=strict)
    proportions = tuple(
        validation.check_real("class_weight", proportion, 0, 1, strict=strict)
        for proportion in value
    )
    if len(proportions) != n_classes:
        raise ValueError(f"class_weight has {len(proportions)} entries, but n_classes={n_classes}.")
    if validation.is_traced(proportions):
        validation.defer_condition(lambda: jnp.abs(sum(proportions) - 1) < 1e-5)
    elif not math.isclose(total := _sum_proportions(proportions), 1, abs_tol=1e-6):
        raise ValueError(f"class_weight entries must sum to 1, got {total:.7g}.")
    return proportions


def _sum_proportions(proportions: tuple[Scalar, ...]) -> float:
    """Return the sum of concrete proportions, computed in Python floats."""
    return sum(np.asarray(proportion).item() for proportion in proportions)


def _sort_by_label(proportions: Any) -> list[Any]:
    """Return the values of a dict or Series, sorted by their class labels."""
    pairs = list(proportions.items())
    # JSON writes integer labels as strings, which would sort in another order.
    if all(isinstance(label, str) and re.fullmatch(r"-?\d{1,9}", label) for label, _ in pairs):
        pairs = [(int(label), proportion) for label, proportion in pairs]
    labels = validation.check_distinct_list(
        "The classes of class_weight", [label for label, _ in pairs]
    )
    try:
        return [proportion for _, proportion in sorted(pairs, key=lambda pair: pair[0])]
    except TypeError:
        raise TypeError(
            "The class labels of class_weight must have an order, "
            f"got {validation.format_value(labels)}."
        ) from None


def get_class_proportions(class_weight: ClassWeight, n_classes: int, dtype: DTypeLike) -> Array:
    """Return the (K,) class proportions that `class_weight` requests."""
    if isinstance(class_weight, str):
        return jnp.full(n_classes, 1 / n_classes, dtype)
    if isinstance(class_weight, tuple):
        return jnp.stack(
            [
                validation.check_scalar("class_weight", proportion, dtype)
                for proportion in class_weight
            ]
        )
    proportion = validation.check_scalar("class_weight", class_weight, dtype)
    return jnp.stack([1 - proportion, proportion])


def get_targets(class_weight: ClassWeight | None, n_classes: int) -> dict[str, Any]:
    """Return `class_weight` as a calibration target: the proportions of classes 1 to K - 1.

    Equivalent requests, such as 0.5, (0.5, 0.5) and "balanced", give the same numbers.
    """
    if isinstance(class_weight, str):
        class_weight = (1 / n_classes,) * n_classes
    return {"class_weight": class_weight[1:] if isinstance(class_weight, tuple) else class_weight}


def get_min_proportion(class_weight: ClassWeight, n_classes: int) -> float:
    """Return the proportion of the rarest class. A traced `class_weight` counts as balanced."""
    if isinstance(class_weight, str) or validation.is_traced(class_weight):
        return 1 / n_classes
    proportions = np.asarray(class_weight, float)
    if not isinstance(class_weight, tuple):
        proportions = np.minimum(proportions, 1 - proportions)
    return float(proportions.min())


def require_precision(class_weight: ClassWeight, n_classes: int, dtype: str) -> None:
    """Raise `ValueError` if a class proportion is too small to calibrate in `dtype`."""
    limit = 1e-6 if dtype == "float32" else 1e-14
    if (proportion := get_min_proportion(class_weight, n_classes)) < 0.999 * limit:
        message = (
            f"class_weight gives a class the proportion {proportion:.3g}, but the minimum in "
            f"{dtype} is {limit}."
        )
        if dtype == "float32":
            message += " Pass dtype='float64'."
        raise ValueError(message)
