"""Validate what a method returned for one replicate, and align its labelled quantities."""

import math
import numbers
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from synthbench_jax.studies.results.alignment import can_match_by_position, is_default_index
from synthbench_jax.studies.results.measure_inputs import INPUT_NAMES, check_input_names
from synthbench_jax.studies.results.measures import PERFORMANCE_MEASURES
from synthbench_jax.validation import format_value

type Label = int | str
"""The name of a quantity, or its index in a flattened result."""
type LabelsByResult = dict[str, list[Label]]
"""The labels of the quantities, by result name, for the results that have labels."""

_RESERVED_NAMES = (
    *("condition", "n_samples", "method", "replicate", "quantity", "ok"),
    *("failure_rate", "warning_rate"),
)
# Methods often return a value of their own under these names, which then replaces the measure.
_OVERRIDABLE_MEASURES = ("rmse", "median_absolute_error", "median_bias", "interval_width")


def check_result(
    method_name: str, result: object, xp: ModuleType
) -> tuple[dict[str, Any], LabelsByResult]:
    """Validate the return value of a method for one replicate.

    Args:
        method_name: The method's name, for error messages.
        result: The return value, which must be a dict of numbers or arrays.
        xp: The array module: `numpy` for a host method, or `jax.numpy` for a JAX method.

    Returns:
        The results as flat arrays by name, and the labels of those that have labels.
    """
    prefix = f"Method {method_name!r} returned"
    if not isinstance(result, Mapping) or not result or not all(isinstance(k, str) for k in result):
        raise TypeError(
            f"{prefix} {format_value(result)}. Return a dict of numbers or arrays with "
            "string keys, such as {'estimate': ..., 'se': ..., 'truth': ...}."
        )
    has_measures = "estimate" in result or "p_value" in result
    arrays, labels = {}, {}
    for name, value in result.items():
        if name in _RESERVED_NAMES or (
            has_measures and name in PERFORMANCE_MEASURES and name not in _OVERRIDABLE_MEASURES
        ):
            raise ValueError(
                f"{prefix} {name!r}, a name that is reserved for the study's tables. "
                "Choose another name."
            )
        try:
            arrays[name] = xp.asarray(_extract_values(value))
            is_numeric = arrays[name].dtype.kind in "fiub" and arrays[name].size
        except TypeError, ValueError:
            is_numeric = False
        if not is_numeric:
            raise TypeError(
                f"{prefix} {format_value(value)} for {name!r}. Return a real number or an "
                "array of real numbers. To report a failure, return NaN or raise an exception."
            )
        if value_labels := extract_labels(value):
            if len(set(value_labels)) != arrays[name].size:
                raise ValueError(
                    f"{prefix} {name!r} with the labels {format_value(value_labels)}. "
                    "Give each number a unique label."
                )
            labels[name] = value_labels
    check_input_names(arrays, prefix)
    if "estimate" in arrays:
        _align_to_estimate(prefix, arrays, labels, xp)
    explicit_labels = {name: x for name, x in labels.items() if not is_default_index(x)}
    return {name: values.reshape(-1) for name, values in arrays.items()}, explicit_labels


def _extract_values(value: Any) -> Any:
    """Return the numbers in a dict, masked array or pandas object, with NaN for missing ones."""
    if isinstance(value, Mapping):
        return list(value.values())
    if np.ma.isMA(value):
        return np.ma.filled(value.astype(float), np.nan)
    if hasattr(value, "axes") and np.asarray(value).dtype == object:  # Nullable pandas dtypes.
        return value.astype("Float64").to_numpy(float, na_value=np.nan)
    return value


def extract_labels(value: Any) -> list[Label] | None:
    """Return the label of each element of a dict, Series or DataFrame, or None for other values."""
    if isinstance(value, Mapping):
        labels = list(value)
    elif len(axes := list(getattr(value, "axes", ()))) == 2:
        labels = [f"{row}, {column}" for row in axes[0] for column in axes[1]]
    else:
        labels = list(axes[0]) if axes else []
    return [int(x) if isinstance(x, numbers.Integral) else str(x) for x in labels] or None


def find_label_indices(requested: Sequence[Label], labels: Sequence[Label]) -> np.ndarray | None:
    """Return the index in `labels` of each requested label, or None if any is absent."""
    indices = {label: index for index, label in enumerate(labels)}
    if not indices.keys() >= set(requested):
        return None
    return np.array([indices[label] for label in requested])


def _can_broadcast(name: str, values: Any, shape: tuple[int, ...]) -> bool:
    """Return whether the input `name` is a single number that applies to all of `shape`.

    One `p_value` for several estimates would be a joint test, so it is broadcast only if it is NaN.
    """
    if values.size != 1:
        return False
    if name != "p_value" or math.prod(shape) == 1:
        return True
    return isinstance(values, np.ndarray) and math.isnan(values.item())


def _align_to_estimate(
    prefix: str, arrays: dict[str, Any], labels: LabelsByResult, xp: ModuleType
) -> None:
    """Give `se`, `truth` and the other inputs of the measures the quantities of `estimate`.

    This updates `arrays` and `labels` in place. `prefix` starts any error message.
    """
    input_names = [name for name in INPUT_NAMES if name in arrays]
    if xp is np and arrays["estimate"].size == 1 and np.isnan(arrays["estimate"]).all():
        # A host method may return a single NaN for all quantities.
        largest_name = max(input_names, key=lambda name: arrays[name].size)
        arrays["estimate"] = np.full(arrays[largest_name].shape, np.nan)
        if largest_name in labels:
            labels["estimate"] = labels[largest_name]
    shape, expected_labels = arrays["estimate"].shape, labels.get("estimate")
    for name in input_names:
        values, input_labels = arrays[name], labels.get(name)
        if input_labels and expected_labels:
            indices = find_label_indices(expected_labels, input_labels)
            if "estimate" in labels and indices is not None:
                arrays[name] = values.reshape(-1)[indices]
                continue
            is_scalar = input_labels == [0]
            if input_labels != expected_labels and not (
                is_scalar or can_match_by_position(input_labels, expected_labels)
            ):
                raise ValueError(
                    f"{prefix} {name!r} with the labels {format_value(input_labels)}, "
                    f"which cannot be matched to {format_value(expected_labels)}. "
                    f"Label 'estimate', and include each of its labels in {name!r}."
                )
        if input_labels and not is_default_index(input_labels) and values.shape == shape:
            expected_labels = input_labels
        if values.shape != shape:
            if not _can_broadcast(name, values, shape):
                alternative = "give it another name" if name == "p_value" else "one number"
                raise ValueError(
                    f"{prefix} {name!r} with shape {values.shape}, but 'estimate' with shape "
                    f"{shape}. Return the same shape, or {alternative}."
                )
            arrays[name] = xp.broadcast_to(values.reshape(()), shape)
    labels.update(dict.fromkeys(input_names, expected_labels or []))
