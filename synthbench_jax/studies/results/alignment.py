"""Match the labelled inputs of `performance` to the rows and columns of its estimate."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd

from synthbench_jax.validation import format_value


def align_inputs(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return each input as a float64 array whose labelled axes have the order of `estimate`.

    Axes are paired from the last, as in broadcasting. Where `estimate` has no labels, an axis is
    matched by position, and the inputs that label it must agree.
    """
    arrays = {}
    references: dict[int, tuple[str, Any]] = {}  # By axis: the input that labels it, and how.
    for name, value in inputs.items():
        array = _convert_to_array(value)
        for axis, labels in _get_axis_labels(value).items():
            reference_name, expected = references.setdefault(axis, (name, labels))
            if labels.equals(expected) or (len(labels) == 1 and is_default_index(labels)):
                continue
            if can_match_by_position(labels, expected):
                if is_default_index(expected):
                    references[axis] = name, labels
                continue
            indices = _find_indices(labels, expected)
            if reference_name != "estimate" or not labels.is_unique or (indices < 0).any():
                raise ValueError(_describe_mismatch(name, labels, reference_name, expected))
            array = array.take(indices, axis)
        arrays[name] = array
    return arrays


def is_default_index(labels: Iterable[object]) -> bool:
    """Return whether the labels are 0, 1, 2, ..., which pandas assigns to unlabelled values."""
    return all(isinstance(label, Real) and label == index for index, label in enumerate(labels))


def can_match_by_position(first: Iterable[object], second: Iterable[object]) -> bool:
    """Return whether one set of labels is a default index and the other contains no numbers.

    A numeric label could refer to an entry of the default index, so its position is ambiguous.
    """
    return any(
        is_default_index(default) and not any(isinstance(label, Real) for label in other)
        for default, other in ((first, second), (second, first))
    )


def _convert_to_array(value: Any) -> np.ndarray:
    """Return `value` as a float64 array, with NaN for the masked elements of a masked array."""
    if np.ma.isMA(value):
        return np.ma.filled(value.astype(float), np.nan)
    return np.asarray(value, float)


def _get_axis_labels(value: Any) -> dict[int, pd.Index]:
    """Return the labels of each labelled axis of a Series or DataFrame, by negative axis index."""
    if hasattr(value, "axes"):
        return dict(enumerate(value.axes, -len(value.axes)))
    if isinstance(columns := getattr(value, "columns", None), list):  # Polars has no row labels.
        return {-1: pd.Index(getattr(value, "column_names", columns))}
    return {}


def _find_indices(labels: pd.Index, expected: pd.Index) -> np.ndarray:
    """Return the index of each expected label among the distinct `labels`, or -1 if absent."""
    return labels.to_flat_index().unique().get_indexer(expected.to_flat_index())


def _describe_mismatch(name: str, labels: pd.Index, reference_name: str, expected: pd.Index) -> str:
    """Return the error message for an input whose `labels` cannot be matched to `expected`."""
    if missing := expected[_find_indices(labels, expected) < 0].unique().tolist():
        cause = f"{name} lacks the labels {format_value(missing)}, which {reference_name} has."
    elif reference_name != "estimate":
        cause = (
            f"{name} and {reference_name} have different label orders, and estimate has no labels."
        )
    else:
        duplicates = labels[labels.duplicated()].unique().tolist()
        cause = f"{name} repeats the labels {format_value(duplicates)}."
    return f"{cause} Give all inputs the same labels, or pass .to_numpy() to match by position."
