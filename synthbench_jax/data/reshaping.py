"""Transpose, pad or trim the arrays of a `Dataset`."""

from collections.abc import Callable
from typing import Any

import jax

from synthbench_jax.data.dataset import ROW_FIELDS, Dataset, get_stored_fields
from synthbench_jax.jax_utils import pytrees


def transpose_features(data: Dataset) -> Dataset:
    """Swap the last two axes of `X` and `X_clean`, which may be arrays or `ShapeDtypeStruct`s."""

    def swap_last_axes(X: Any) -> Any:
        if isinstance(X, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct((*X.shape[:-2], X.shape[-1], X.shape[-2]), X.dtype)
        return X.swapaxes(-1, -2)

    fields = get_stored_fields(data)
    changes = {name: swap_last_axes(fields[name]) for name in ("X", "X_clean") if name in fields}
    test = fields.get("test") and transpose_features(fields["test"])
    return pytrees.replace_fields(data, **changes, test=test)


def resize_rows(
    data: Dataset, resize: Callable[[Any, int], Any], n_samples: int, n_test: int
) -> Dataset:
    """Return a copy of `data` with `resize(array, length)` for each array outside `params`.

    The length is `n_samples`, or `n_test` for the test rows. If `data` already has that many rows,
    each array in `extras` and `truth` keeps its length, since it may have no row axis. Only
    built-in DGPs are padded, and all their arrays have a row axis or are scalars.
    """
    fields = vars(data)
    changes = {
        name: resize(fields[name], n_samples) for name in ROW_FIELDS if fields[name] is not None
    }
    is_padded = any(fields[name].shape[0] != n_samples for name in changes)

    def resize_value(x: Any) -> Any:
        return resize(x, n_samples if is_padded else x.shape[0]) if x.ndim else x

    for name in ("extras", "truth"):
        changes[name] = jax.tree.map(resize_value, fields[name]) if fields[name] else {}
    test = fields["test"] and resize_rows(fields["test"], resize, n_test, 0)
    return pytrees.replace_fields(data, **changes, test=test)
