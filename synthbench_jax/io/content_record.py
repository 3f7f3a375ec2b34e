"""The content record of a file: its shape, dtypes, column names and checksums.

A reader compares the data with this record, so that modified data is never returned with metadata
that no longer describes it.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from synthbench_jax import validation
from synthbench_jax.io import encoding
from synthbench_jax.io.table import ColumnLayout, Table

METADATA_KEY = "__storage__"

# Stored fingerprints depend on these three values.
_ROW_WEIGHT_STEP = 0.6180339887498949  # The golden ratio modulo 1, so that no weight repeats.
_NAN_SUBSTITUTE = 0.5772156649
_MAX_ABS_VALUE = 1e200


def build_text_record(table: Table) -> dict[str, Any]:
    """Return the content record of a table that is about to be written as CSV or JSON."""
    table.check_integers_fit_float64()
    fingerprints, _ = _compute_fingerprints(table)
    return {**table.describe_columns(), "fingerprints": fingerprints.tolist()}


def _compute_fingerprints(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's row-weighted sum, and the sum of the absolute values of its terms.

    The first changes if a value is edited or rows are reordered. The second scales the tolerance
    for rounding when two fingerprints are compared.
    """
    row_count, feature_count = table.X.shape
    weights = 1 + np.arange(row_count) * _ROW_WEIGHT_STEP % 1
    terms = np.empty((feature_count + len(table.non_feature_columns), row_count))
    terms[:feature_count], terms[feature_count:] = (
        table.X.T,
        list(table.non_feature_columns.values()),
    )
    terms[np.isnan(terms)] = _NAN_SUBSTITUTE
    np.clip(terms, -_MAX_ABS_VALUE, _MAX_ABS_VALUE, out=terms)
    terms *= weights
    return terms.sum(axis=1), np.abs(terms).sum(axis=1)


def validate_record(
    record: Any, source: object, checksum_key: str = "fingerprints"
) -> Mapping[str, Any]:
    """Validate a content record read from the file `source`, and return it with an integer shape.

    `checksum_key` names the entry that has one checksum for each column.
    """
    label = f"{source}: {METADATA_KEY}"
    if not isinstance(record, Mapping):
        raise ValueError(f"{label} must be an object, got {validation.format_value(record)}.")
    validation.check_required_keys(label, record, ["shape", "dtypes", checksum_key])
    try:
        row_count, feature_count = (
            int(validation.check_real("shape", size, minimum, 2**62))
            for size, minimum in zip(record["shape"], (1, 0), strict=True)
        )
        record = {**record, "shape": (row_count, feature_count)}
        other_count = len(ColumnLayout.from_record(record).other_names)
        checksums = validation.check_real_array(checksum_key, record[checksum_key])
        checksums.reshape(feature_count + other_count)  # Raises for any other length.
    except TypeError, ValueError:
        raise ValueError(
            f"{label} has an invalid 'shape', {checksum_key!r}, 'names' or 'others'."
        ) from None
    encoding.check_dtypes(record["dtypes"], 1 + other_count, label)
    return record


def restore_table(
    X: np.ndarray, other_values: Sequence[np.ndarray], record: Mapping[str, Any], source: object
) -> Table:
    """Build a table from float64 values parsed from text, with the dtypes and names in `record`."""
    layout = ColumnLayout.from_record(record)
    feature_dtype, *other_dtypes = record["dtypes"]
    columns = {
        name: encoding.restore_dtype(values, dtype, name, source)
        for name, values, dtype in zip(layout.other_names, other_values, other_dtypes, strict=True)
    }
    X = encoding.restore_dtype(X, feature_dtype, "X", source)
    return Table(X, columns, layout.custom_names)


def check_row_count(row_count: int, expected_count: int | None, source: object) -> None:
    """Raise ValueError if the file `source` does not have `expected_count` rows, if one is set."""
    if expected_count is not None and row_count != expected_count:
        problem = "is truncated or filtered" if row_count < expected_count else "has extra rows"
        raise ValueError(
            f"{source} {problem}: it has {row_count} rows, and was saved with "
            f"{validation.format_value(expected_count)}."
        )


def find_changed_column(table: Table, record: Mapping[str, Any]) -> str | None:
    """Return the name of the first column whose fingerprint differs from `record`, or None."""
    fingerprints, magnitudes = _compute_fingerprints(table)
    is_changed = np.abs(fingerprints - record["fingerprints"]) > 1e-13 * magnitudes
    changed_indices = np.flatnonzero(is_changed)
    return table.layout.column_names[changed_indices[0]] if len(changed_indices) else None


def compute_column_checksums(
    columns: list[np.ndarray], previous_checksums: list[int] | None = None
) -> list[int]:
    """Return each column's CRC-32, continuing from the `previous_checksums` of earlier rows."""
    initial_values = previous_checksums or [0] * len(columns)
    return [
        zlib.crc32(np.ascontiguousarray(column).data, initial_value)
        for column, initial_value in zip(columns, initial_values, strict=True)
    ]


def compute_replicate_checksums(arrays: Mapping[str, np.ndarray], start: int) -> np.ndarray:
    """Return one uint32 checksum for each replicate, along the first axis of all `arrays`.

    A checksum is the replicate's index in the file, counted from `start`, plus a weighted sum of
    its 32-bit words. The weights are odd and pseudorandom, so it detects changed and moved words.
    """
    count = len(next(iter(arrays.values())))
    checksums = np.arange(start, start + count).astype(np.uint32)
    for name, array in arrays.items():
        elements = np.ascontiguousarray(array).reshape(count, -1)
        words = elements.view(f"u{min(4, array.itemsize)}").astype(np.uint32, copy=False)
        name_hash = np.uint32(zlib.crc32(name.encode()))
        weights = (np.arange(words.shape[1], dtype=np.uint32) + name_hash) * np.uint32(0x9E3779B1)
        checksums += np.einsum("ij,j->i", words, (weights ^ weights >> 15) | 1)
    return checksums
