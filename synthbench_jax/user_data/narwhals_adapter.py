"""Present a Polars or other Narwhals-supported frame as pandas, and write changes back to it.

All frames then share the column logic in `feature_adapter`. The conversion goes through NumPy, so
it does not need PyArrow, and unchanged columns are never converted back.
"""

from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from synthbench_jax.user_data import dtypes

_PASS_THROUGH_PACKAGES = ("builtins", "numpy", "jax", "jaxlib", "pandas")


def to_pandas(data: Any) -> Any:
    """Convert another library's DataFrame or Series to pandas. Return anything else unchanged."""
    if type(data).__module__.partition(".")[0] in _PASS_THROUGH_PACKAGES:
        return data
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"A {type(data).__name__} has no rows yet. Collect it first.")
    if not isinstance(wrapped, nw.DataFrame | nw.Series) or wrapped.implementation.is_pandas():
        return data
    if isinstance(wrapped, nw.Series):
        return _to_pandas_column(wrapped)
    return pd.DataFrame(
        {column.name: _to_pandas_column(column) for column in wrapped.iter_columns()}
    )


def _to_pandas_column(column: nw.Series[Any]) -> pd.Series:
    """Convert a Narwhals Series to pandas, keeping integers exact and an Enum's order."""
    dtype, is_null = column.dtype, column.is_null().to_numpy()
    values: Any
    if dtype.is_decimal():
        values = column.cast(nw.Float64).to_numpy()
    elif dtype in (nw.Int128, nw.UInt128):
        values = np.array(column.to_list(), object)
    elif dtype.is_integer() and is_null.any():  # NumPy would round these to floats.
        values = pd.arrays.IntegerArray(np.array(column.fill_null(0).to_numpy()), np.array(is_null))
    elif dtype == nw.Boolean:
        values = pd.arrays.BooleanArray(column.fill_null(False).to_numpy(), is_null, copy=True)
    elif isinstance(dtype, nw.Enum):
        values = pd.Categorical(column.to_list(), dtype.categories, ordered=True)
    elif dtype.is_numeric() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        values = column.to_numpy()
    else:
        return pd.Series(column.to_list(), dtype=object, name=column.name)
    return pd.Series(values, name=column.name)


def update_frame(native: Any, before: pd.DataFrame, after: pd.DataFrame) -> Any:
    """Return a copy of `native` with the changes from `before`, its pandas form, to `after`."""
    frame, updates = nw.from_native(native, eager_only=True), []
    for name, column in after.items():
        if name not in before:
            updates.append(_from_pandas_column(column, frame.implementation))
        elif not column.equals(before[name]):
            updates.append(_update_column(frame[name], before[name], column))
    return frame.with_columns(*updates).to_native()


def update_targets(native: Any, after: pd.Series) -> Any:
    """Return the values of `after` in the type of `native`, a Series or a one-column DataFrame."""
    wrapped = nw.from_native(native, eager_only=True, allow_series=True)
    column = wrapped if isinstance(wrapped, nw.Series) else wrapped[wrapped.columns[0]]
    updated = _update_column(column, _to_pandas_column(column), after)
    return (updated if wrapped is column else updated.to_frame()).to_native()


def _update_column(column: nw.Series[Any], before: pd.Series, after: pd.Series) -> nw.Series[Any]:
    """Return `column` with the values of `after`. A value that has gone missing is null."""
    is_present, was_present = after.notna().to_numpy(), before.notna().to_numpy()
    is_null = column.is_null().to_numpy() | (was_present & ~is_present)
    old_values = dtypes.to_nullable(before)[is_present]
    if dtypes.to_nullable(after)[is_present].equals(old_values):
        return _set_null(column, is_null)
    if after.dtype.kind in "iufb":
        return _from_pandas_column(after, column.implementation, is_null)
    # Other values are labels that have moved between rows, so they are copied in their own dtype.
    first_rows = before.dropna().drop_duplicates()
    matches = pd.Index(first_rows).get_indexer(after)
    source_rows = first_rows.index.to_numpy()[matches]
    return _set_null(column[source_rows], is_null)


def _from_pandas_column(
    column: pd.Series, backend: nw.Implementation, is_null: np.ndarray | None = None
) -> nw.Series[Any]:
    """Convert a pandas column of numbers or booleans to a Narwhals Series of `backend`.

    The result is null where `is_null` is true, which by default is where `column` is missing.
    """
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    values = column.to_numpy(dtype, na_value=np.nan if dtype.kind == "f" else dtype.type(0))
    converted = nw.Series.from_numpy(str(column.name), values, backend=backend)  # type: ignore[arg-type]
    return _set_null(converted, column.isna().to_numpy() if is_null is None else is_null)


def _set_null(column: nw.Series[Any], is_null: np.ndarray) -> nw.Series[Any]:
    """Return `column` in the same dtype, with null wherever `is_null` is true."""
    if not is_null.any():
        return column
    is_valid = nw.Series.from_numpy("is_valid", ~is_null, backend=column.implementation)  # type: ignore[arg-type]
    masked_column = nw.when(is_valid).then(column).alias(column.name)
    return is_valid.to_frame().select(masked_column)[column.name]
