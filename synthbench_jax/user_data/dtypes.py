"""Convert NumPy arrays and pandas Series to the floats that a corruptor reads, and back."""

from typing import Any, Literal

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

type ColumnKind = Literal["float", "integer", "long integer", "boolean", "other"]
"""What a Series holds. A "long integer" column has values beyond 2**53, which float64 rounds."""

_INFERRED_REAL_TYPES = ("integer", "floating", "mixed-integer-float", "decimal")


def check_real_matrix(X: Any) -> np.ndarray:
    """Return the user's X as a non-empty matrix of real numbers, with NaN for masked values."""
    if hasattr(X, "toarray"):
        raise TypeError("X is a sparse matrix. Pass X.toarray(), or a DataFrame.")
    matrix = np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)
    if matrix.dtype.kind not in "fiub":
        raise TypeError(
            f"X must hold real numbers, got dtype {matrix.dtype}. "
            "For other column types, pass a pandas or Polars DataFrame."
        )
    require_shape("X", matrix.shape, 2)
    return matrix


def require_shape(name: str, shape: tuple[int, ...], ndim: Literal[1, 2]) -> None:
    """Raise `ValueError` unless the argument `name` has `ndim` dimensions and is not empty."""
    if len(shape) != ndim or 0 in shape:
        expected_shape = "(n, p)" if ndim == 2 else "(n,)"
        raise ValueError(f"{name} must have shape {expected_shape}, got {shape}.")


def to_compute_dtype(array: np.ndarray) -> np.ndarray:
    """Cast floats of up to 32 bits to float32, and all other numbers to float64."""
    fits_float32 = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return array.astype(np.float32 if fits_float32 else np.float64, copy=False)


def restore_float_dtype(corrupted: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Cast `corrupted` to the dtype of `original`, or to float64 if that is not a float dtype.

    Values that the corruptor did not change keep their full original precision.
    """
    if original.dtype.kind in "iu" and _has_long_integers(original):
        raise ValueError(
            "The result is an array of floats, which cannot represent integers beyond 2**53. "
            "Remove those columns, or pass X as a DataFrame."
        )
    values = np.array(corrupted, original.dtype if original.dtype.kind == "f" else np.float64)
    if values.dtype.itemsize > 8:  # The corruptor saw these values rounded to float64.
        original_columns = values[..., : original.shape[-1]]
        is_unchanged = original_columns == to_compute_dtype(original)
        np.copyto(original_columns, original, where=is_unchanged)
    return values


def _has_long_integers(integers: Any) -> bool:
    """Return whether an array or Series of integers has a value whose magnitude exceeds 2**53."""
    return bool(len(integers)) and max(-int(integers.min()), int(integers.max())) > 2**53


def to_standard_dtype(column: pd.Series) -> pd.Series:
    """Convert a sparse or Arrow view column, for which pandas lacks many operations."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype):
        substitutes = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        if (arrow_type := substitutes.get(column.dtype.pyarrow_dtype)) is not None:
            return _cast_arrow_column(column, arrow_type)
    return column


def restore_column_dtype(column: pd.Series, original_dtype: Any) -> pd.Series:
    """Undo `to_standard_dtype`. A sparse column that needed a nullable dtype stays dense."""
    if isinstance(original_dtype, pd.SparseDtype) and isinstance(column.dtype, np.dtype):
        has_same_dtype = column.dtype == original_dtype.subtype
        return column.astype(original_dtype if has_same_dtype else pd.SparseDtype(column.dtype, 0))
    is_arrow = isinstance(original_dtype, pd.ArrowDtype)
    if is_arrow and str(original_dtype.pyarrow_dtype).endswith("_view"):
        return _cast_arrow_column(column, original_dtype.pyarrow_dtype)
    return column


def _cast_arrow_column(column: pd.Series, arrow_type: Any) -> pd.Series:
    """Return an Arrow-backed copy of `column` that has the PyArrow type `arrow_type`."""
    values = pd.arrays.ArrowExtensionArray(pa.array(column.array).cast(arrow_type))
    return pd.Series(values, column.index, name=column.name)


def infer_column_kind(column: pd.Series) -> ColumnKind:
    """Classify a Series by its non-missing values. Text, dates and categories are "other"."""
    inferred_type = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_type == "integer":
        return "long integer" if _has_long_integers(column.dropna()) else "integer"
    if inferred_type in _INFERRED_REAL_TYPES:
        return "float"
    return "boolean" if inferred_type == "boolean" else "other"


def to_float_array(column: pd.Series) -> np.ndarray:
    """Convert any Series to floats, with NaN for missing values.

    Dates and durations become seconds from their minimum. Text and categories become ranks.
    """
    if infer_column_kind(column) != "other":
        fits_float32 = column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) <= 4
        return column.to_numpy(np.float32 if fits_float32 else np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return ((column - column.min()) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
    ranks, _ = rank_distinct_values(column)
    return np.where(ranks < 0, np.nan, ranks)


def rank_distinct_values(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Rank each row's value among the distinct values of `column`.

    Returns:
        Each row's rank, or -1 if its value is missing, and the index of the first row of each rank.
    """
    try:
        ranks = column.factorize(sort=True)[0]
    except TypeError, NotImplementedError:  # The values are unhashable or have no order.
        ranks = np.where(column.isna(), -1, column.map(repr).factorize(sort=True)[0])
    distinct_ranks, first_rows = np.unique(ranks, return_index=True)
    return ranks, first_rows[distinct_ranks >= 0]


def to_nullable(column: pd.Series) -> pd.Series:
    """Convert NumPy integers and booleans to the pandas dtypes that can hold missing values."""
    needs_conversion = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub"
    return column.convert_dtypes() if needs_conversion else column


def build_float_column(template: pd.Series, values: np.ndarray) -> pd.Series:
    """Return `values` as a Series with the index, the name and any float dtype of `template`."""
    dtype = template.dtype
    if dtype.kind != "f":
        dtype = np.float64 if isinstance(dtype, np.dtype) else "Float64"
    return pd.Series(values, template.index, name=template.name).astype(dtype)
