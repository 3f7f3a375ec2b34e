"""Convert a pandas DataFrame to the float matrix that a corruptor reads, and rebuild it after."""

import sys
from collections.abc import Collection

import numpy as np
lazy import pandas as pd

from synthbench_jax import validation
from synthbench_jax.corruptors.columns import normalize_column_index
from synthbench_jax.data.column_names import make_proxy_names
from synthbench_jax.user_data import dtypes


def is_pandas_frame(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


class FrameAdapter:
    """A view of a user's DataFrame as a float matrix, which remembers each column's dtype.

    Attributes:
        names: The column labels, converted to strings.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        dtypes.require_shape("X", frame.shape, 2)
        self._frame, self._labels = frame, list(frame.columns)
        self._original_columns = [column for _, column in frame.items()]
        self._columns = list(map(dtypes.to_standard_dtype, self._original_columns))
        self._kinds = list(map(dtypes.infer_column_kind, self._columns))
        self.names = [str(label) for label in self._labels]

    def find_column(self, column: int | str) -> int:
        """Return the index of a column, given its label or its position.

        An integer is a position, unless it is out of range and is a column's label.
        """
        column_count = len(self._labels)
        matches = [index for index, label in enumerate(self._labels) if label == column]
        if len(matches) > 1:
            raise ValueError(f"X has {len(matches)} columns called {column!r}. Rename them.")
        if isinstance(column, int) and (not matches or -column_count <= column < column_count):
            index = normalize_column_index("columns", column, column_count)
            if matches not in ([], [index]):
                raise ValueError(
                    f"{column} could be the position of X's column {self._labels[index]!r}, or the "
                    "name of another. Use strings as names, as X.rename(columns=str) does."
                )
            return index
        if not matches:
            hint = validation.truncate_text(validation.format_suggestion(column, self.names), 300)
            raise validation.UnknownKeyError(
                f"X has no column {validation.format_value(column)}. {hint}"
            )
        return matches[0]

    def find_numeric_columns(self) -> list[int]:
        """Return the indices of the numeric columns. Integers beyond 2**53 count as identifiers."""
        return [index for index, kind in enumerate(self._kinds) if kind in ("float", "integer")]

    def require_numeric_columns(self, indices: Collection[int], corruptor_name: str) -> None:
        """Raise `TypeError` if a column in `indices` cannot be converted to floats without loss."""
        for index in indices:
            kind = self._kinds[index]
            if kind in ("other", "long integer"):
                contents = self._columns[index].dtype if kind == "other" else "integers past 2**53"
                raise TypeError(
                    f"{corruptor_name} needs real numbers, but column {self._labels[index]!r} "
                    f"holds {contents}. Convert it, or exclude it from columns."
                )

    def to_matrix(self, *, rank_non_numeric: bool = False) -> np.ndarray:
        """Return the frame as floats, shape (n, p).

        Text, date and category columns are NaN, or with `rank_non_numeric` are numbers in the order
        of their values. Integers too large for floats become offsets from their column's minimum.
        """
        float_columns = {}
        for index, (column, kind) in enumerate(zip(self._columns, self._kinds, strict=True)):
            if kind == "long integer":
                # Floats cannot distinguish such integers, but can their offsets from the minimum.
                float_columns[index] = dtypes.to_float_array(column - column.dropna().min())
            elif kind != "other" or rank_non_numeric:
                float_columns[index] = dtypes.to_float_array(column)
        dtype = np.result_type(np.float32, *{values.dtype for values in float_columns.values()})
        transposed_matrix = np.full(self._frame.shape[::-1], np.nan, dtype)
        for index, values in float_columns.items():
            transposed_matrix[index] = values
        return transposed_matrix.T

    def rebuild_frame(
        self, before: np.ndarray, after: np.ndarray, indices: list[int]
    ) -> pd.DataFrame:
        """Return a copy of the frame with a corruptor's changes applied.

        Args:
            before: The result of `to_matrix`, shape (n, p).
            after: The corrupted matrix. Any columns after the first p are appended as proxies.
            indices: The indices of the columns that the corruptor selected.
        """
        columns, column_count = list(self._original_columns), len(self._columns)
        if after.shape[1] > column_count:
            for index, values in zip(indices, after.T[column_count:], strict=True):
                columns.append(dtypes.build_float_column(self._columns[index], values))
            proxy_labels = pd.Index(
                make_proxy_names(self.names, indices), name=self._frame.columns.name
            )
            labels = self._frame.columns.to_flat_index().append(proxy_labels)
        else:
            for index in indices:
                updated = _update_column(self._columns[index], before[:, index], after[:, index])
                columns[index] = dtypes.restore_column_dtype(updated, columns[index].dtype)
            labels = self._frame.columns
        frame = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
        frame.index, frame.columns = self._frame.index, labels
        frame.attrs = self._frame.attrs
        return frame


def _update_column(column: pd.Series, before: np.ndarray, after: np.ndarray) -> pd.Series:
    """Return `column` after its float values changed from `before` to `after`.

    It keeps its dtype, or the nullable form of that, unless the new values need floats.
    """
    is_missing = np.isnan(after)
    if (is_missing | (after == before)).all():
        is_removed = is_missing & ~np.isnan(before)
        return dtypes.to_nullable(column).mask(is_removed) if is_removed.any() else column
    float_column = dtypes.build_float_column(column, after)
    if column.dtype.kind in "iu" and (is_missing | (after == np.round(after))).all():
        limits = np.iinfo(getattr(column.dtype, "numpy_dtype", column.dtype))
        if limits.min <= np.nanmin(after) and np.nanmax(after) <= limits.max:
            template = dtypes.to_nullable(column) if is_missing.any() else column
            return float_column.astype(template.dtype)
    return float_column
