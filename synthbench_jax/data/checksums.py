"""Checksums of a dataset that tolerate rounding, so that they compare across machines."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from synthbench_jax.data.dataset import Dataset

type Checksums = dict[str, list[float]]
"""For each field of a dataset, one number for each group of rows."""

_TOLERANCE = 2e-4
_ROWS_PER_GROUP = 1024


def compute_checksums(data: Dataset, max_rows: int, *, batched: bool = False) -> Checksums:
    """Return the checksums of a dataset's fields, from at most `max_rows` evenly spaced rows.

    Args:
        data: A dataset of NumPy arrays.
        max_rows: The maximum number of rows to read. Each group of 1,024 gives one checksum.
        batched: Whether the arrays have a leading axis of replicates, whose rows are pooled.
    """
    checksums = {}
    for name, array in _iterate_fields(data):
        values = np.atleast_1d(np.asarray(array))
        row_count = math.prod(values.shape[: 2 if batched else 1])
        if values.size:
            rows = values.reshape(row_count, -1)[:: math.ceil(row_count / max_rows)]
            groups = np.array_split(rows.astype(float), math.ceil(len(rows) / _ROWS_PER_GROUP))
            checksums[name] = [round(_project_randomly(group), 6) for group in groups]
    return checksums


def find_changed_field(stored: Mapping[str, Sequence[float]], current: Checksums) -> str | None:
    """Return the name of a stored field that now has other values, or None.

    One group in eight may differ, since rounding can move a label across a boundary.
    """
    for name, expected in stored.items():
        actual = current.get(name, [])
        if len(actual) != len(expected):
            return name
        differences = np.abs(np.subtract(actual, expected))
        if np.count_nonzero(differences > _TOLERANCE) > len(expected) // 8:
            return name
    return None


def _iterate_fields(data: Dataset, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and the array of each field that has a checksum, including the test rows'."""
    truth = {f"truth[{name!r}]": array for name, array in data.truth.items()}
    fields = {"X": data.X, "y": data.y, "signal": data.signal, **data.extras, **truth}
    yield from ((prefix + name, array) for name, array in fields.items() if array is not None)
    if data.test is not None:
        yield from _iterate_fields(data.test, "test.")


def _project_randomly(rows: np.ndarray) -> float:
    """Return a pseudo-random projection of (n, p) values, in units of each column's scale."""
    is_finite = np.isfinite(rows)
    rows = np.where(is_finite, rows, 0)
    mean = rows.mean(axis=0)
    # Rounding errors grow with a column's mean, so that is part of its scale.
    scale = rows.std(axis=0) + 0.01 * np.abs(mean) + 1e-30
    standardized = (rows - mean) / scale + ~is_finite
    terms = standardized, np.log(scale), 2 * np.arcsinh(mean / scale)
    return sum(map(_compute_weighted_sum, terms))


def _compute_weighted_sum(values: np.ndarray) -> float:
    """Return the sum of `values` with fixed pseudo-random weights, divided by √size."""
    phases = np.arange(1.0, values.size + 1) ** 2 * 0.6180339887 % 1
    return float(np.cos(2 * np.pi * phases) @ values.ravel()) / math.sqrt(values.size)
