"""Convert a user's targets to class indices or floats, and convert corrupted targets back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from synthbench_jax import validation
from synthbench_jax.corruptors import BaseLabelCorruptor
from synthbench_jax.user_data import dtypes, narwhals_adapter


class TargetAdapter:
    """A view of a user's targets as a pandas Series, which remembers their container and dtype.

    The targets may be an array, a list, a Series or a one-column DataFrame, of any dtype.

    Attributes:
        column: The targets as a Series, in which missing labels are masked.
    """

    def __init__(self, y: Any, X: Any, metadata: Mapping[str, Any]) -> None:
        self._native_input = y
        self._input = narwhals_adapter.to_pandas(y)  # Unchanged, unless it is from Polars or Arrow.
        vector = _to_vector(self._input)
        column = _to_series(vector)
        self._original_dtype = column.dtype
        column = dtypes.to_standard_dtype(column)
        self._array = _remove_index(vector if column.dtype == self._original_dtype else column)
        self.column = _mask_missing_labels(column, metadata)
        _require_aligned_rows(X, vector)

    def infer_task(self, corruptor: BaseLabelCorruptor, dgp_params: Mapping[str, Any]) -> str:
        """Return the task type, such as "classification" or "regression".

        The metadata's `dgp_params` decide it if they can. Otherwise it follows from the targets'
        dtype and values, and from the options that were set on `corruptor`.
        """
        kind, task_options = dtypes.infer_column_kind(self.column), corruptor.get_task_options()
        implied_task = "classification" if dgp_params.get("n_classes") else None
        if task := dgp_params.get("task_type") or implied_task:
            if task == "regression" and kind == "other":
                raise TypeError(f"For regression y must hold numbers, got {self.column.dtype}.")
            corruptor.check_task(task, stacklevel=4)
            return task

        corruptor_name = type(corruptor).__name__
        if kind != "float":
            if list(task_options) == ["regression"]:
                raise ValueError(
                    f"{corruptor_name}'s {task_options['regression']} is for regression, but y of "
                    f"dtype {self.column.dtype} holds labels. For regression, pass y as floats."
                )
            return "classification"

        distinct_values = np.unique(dtypes.to_float_array(self.column.dropna()))
        is_integral = bool((distinct_values == np.round(distinct_values)).all())
        if "classification" not in task_options:
            is_binary = is_integral and len(distinct_values) == 2
            return "classification" if is_binary and not task_options else "regression"
        if not is_integral or ("regression" in task_options and len(distinct_values) > 2):
            raise ValueError(
                f"{corruptor_name}'s {task_options['classification']} is for class labels, but y "
                "holds floats that may be measurements. Omit it for regression. For labels, pass y "
                "as integers or categories."
            )
        return "classification"

    def encode_classes(self, n_classes: int | None) -> tuple[np.ndarray, Any]:
        """Return each row's class index, or -1 if its label is missing, and the K sorted labels."""
        ranks, first_rows = dtypes.rank_distinct_values(self.column)
        labels = self.column.to_numpy()[first_rows]
        is_numeric = dtypes.infer_column_kind(self.column) not in ("other", "boolean")
        if is_numeric and n_classes and np.isin(labels, np.arange(n_classes)).all():
            # The classes are 0 to K - 1, including those that no row has.
            return np.append(labels.astype(int), -1)[ranks], np.arange(n_classes)
        if n_classes and len(labels) != n_classes:
            expected_labels = validation.format_value(list(range(n_classes)))
            raise ValueError(
                f"y must hold the class labels {expected_labels}, or {n_classes} others, "
                f"got {validation.format_value(labels.tolist())}."
            )
        if len(labels) < 2:
            raise ValueError(
                "y has one class. Set the number of classes in metadata['dgp_params']['n_classes']."
            )
        return ranks, self._array[first_rows]

    def replace_labels(self, rows: np.ndarray, labels: Any, is_removed: np.ndarray) -> Any:
        """Return a copy of the user's targets with `labels` at the indices `rows`.

        The labels at which the mask `is_removed` is true become missing.
        """
        array = self._array.copy()
        array[rows] = labels
        if is_removed.any():
            array = self._remove_labels(array, is_removed)
        return self._restore_container(array)

    def _remove_labels(self, labels: Any, is_removed: np.ndarray) -> Any:
        """Return `labels` with its type's missing value wherever `is_removed` is true.

        That value is -1 in a NumPy array of signed integers that has no negative class.
        """
        if np.ma.isMaskedArray(labels):
            return np.ma.masked_where(is_removed, labels)
        if not isinstance(labels, np.ndarray) or isinstance(self._input, pd.Series | pd.DataFrame):
            column = dtypes.to_nullable(pd.Series(labels, dtype=labels.dtype))
            return _remove_index(column.mask(is_removed))
        if labels.dtype.kind == "i" and self.column.min() >= 0:
            return np.where(is_removed, -1, labels)
        labels = labels if labels.dtype.kind in "fmM" else labels.astype(object)
        labels[is_removed] = None
        return labels

    def replace_values(self, values: np.ndarray) -> Any:
        """Return the regression targets `values` in the user's container and float dtype."""
        if isinstance(self._array, np.ndarray):
            return self._restore_container(dtypes.restore_float_dtype(values, self._array))
        return self._restore_container(dtypes.build_float_column(self.column, values).array)

    def _restore_container(self, array: Any) -> Any:
        """Return `array` as a Series or DataFrame if the user passed one, and else unchanged."""
        if not isinstance(self._input, pd.Series | pd.DataFrame):
            return array
        column = pd.Series(array, self.column.index, array.dtype, self.column.name)
        column = dtypes.restore_column_dtype(column, self._original_dtype)
        if self._native_input is not self._input:
            return narwhals_adapter.update_targets(self._native_input, column)
        return column.to_frame() if self._input.ndim == 2 else column


def _to_vector(y: Any) -> Any:
    """Return the targets `y` as a one-dimensional NumPy array or pandas object."""
    vector = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
    if not isinstance(vector, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        vector = np.asanyarray(vector)
        # NumPy would convert a NaN in a list of strings to the class "nan".
        is_text_list = vector.dtype.kind == "U" and isinstance(y, list | tuple)
        if is_text_list and not all(isinstance(label, str) for label in y):
            vector = np.array(y, object)
    dtypes.require_shape("y", vector.shape, 1)
    return vector


def _to_series(vector: Any) -> pd.Series:
    """Return `vector` as a Series, with None for masked values and no inference on objects."""
    if np.ma.is_masked(vector):
        vector = np.where(vector.mask, None, vector.data.astype(object))  # type: ignore[call-overload]
    return pd.Series(vector, dtype=object if vector.dtype == object else None)


def _remove_index(vector: Any) -> Any:
    """Return the NumPy or extension array of a Series or an Index, and any array unchanged."""
    if not isinstance(vector, pd.Series | pd.Index):
        return vector
    return vector.to_numpy() if isinstance(vector.dtype, np.dtype) else vector.array


def _require_aligned_rows(X: Any, y: Any) -> None:
    """Raise `ValueError` if X and y differ in length, or have one index in different orders."""
    if len(y) != len(X):
        raise ValueError(f"X has {len(X)} rows, but y has {len(y)}.")
    has_indexes = isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)
    if has_indexes and not X.index.equals(y.index) and y.index.isin(X.index).all():
        raise ValueError(
            "X and y have the same index in different orders. Pass y.loc[X.index] to match "
            "rows by index, or y.to_numpy() to match them by position."
        )


def _mask_missing_labels(column: pd.Series, metadata: Mapping[str, Any]) -> pd.Series:
    """Mask each -1 in `column`, if the metadata's `class_counts` shows that -1 is not a class."""
    class_count = len(metadata.get("class_counts") or ())
    if not class_count or column.dtype.kind != "i" or not (column == -1).any():
        return column
    labels = set(column.dropna().unique().tolist())
    is_sign_coded = labels == {-1, 1} and class_count == 2
    is_index_coded = labels <= set(range(-1, class_count)) and not is_sign_coded
    if is_index_coded or len(labels) == class_count + 1:
        return dtypes.to_nullable(column).mask(column == -1)
    return column
