"""Compare a file's arrays and metadata with those of its replay."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from synthbench_jax.io import npz, parquet
from synthbench_jax.io.table import Table
from synthbench_jax.metadata import replay_config
from synthbench_jax.metadata.stream_changes import CORRECTED_METADATA_KEYS
from synthbench_jax.pipeline import batch_files
from synthbench_jax.pipeline.replicates import Replicates
from synthbench_jax.pipeline.result import BenchResult
from synthbench_jax.validation import format_value

type NamedArrays = Mapping[str, Any]
type Metadata = Mapping[str, Any]


def verify_dataset(path: Path, stored: BenchResult, replayed: BenchResult) -> int:
    """Compare the dataset from `path` with its replay, and return the number of values compared.

    Raises:
        ValueError: If an array or the metadata differs by more than rounding.
    """
    arrays = (
        _to_named_arrays(Table.from_dataset(stored)),
        _to_named_arrays(Table.from_dataset(replayed)),
    )
    value_count = _compare_arrays(path, [arrays])
    _compare_metadata(path, stored.metadata, replayed.metadata)
    return value_count


def verify_replicates(
    path: Path, metadata: Metadata, batches: Iterable[Replicates], batch_size: int
) -> int:
    """Compare a file of replicates with its replay, and return the number of values compared.

    `metadata` is the file's. `batches` is its replay, with `batch_size` replicates in each batch.

    Raises:
        ValueError: If an array or the metadata differs by more than rounding.
    """
    is_npz = path.suffix.lower() == ".npz"

    def iterate_replayed_arrays() -> Iterator[NamedArrays]:
        for index, batch in enumerate(batches):
            if index == 0:
                replayed_metadata = {**batch.metadata, "n_replicates": metadata["n_replicates"]}
                _compare_metadata(path, metadata, replayed_metadata)
            if not is_npz:
                yield _to_named_arrays(*batch_files.to_parquet_rows(batch.data, batch.start))
                continue
            arrays = batch_files.to_npz_arrays(batch.data)
            if metadata.get("format_version") == 1:
                del arrays["params.ok"]
            yield arrays

    stored_arrays: Iterable[NamedArrays]
    if is_npz:
        stored_arrays = npz.iter_batches(path, batch_size)
    else:
        rows_per_replicate = metadata["dgp_params"]["n_samples"] + metadata.get("n_test", 0)
        tables = parquet.iter_tables(path, batch_size * rows_per_replicate)
        stored_arrays = itertools.starmap(_to_named_arrays, tables)
    no_arrays: NamedArrays = {}
    pairs = itertools.zip_longest(stored_arrays, iterate_replayed_arrays(), fillvalue=no_arrays)
    return _compare_arrays(path, pairs)


def _to_named_arrays(table: Table, replicate_column: np.ndarray | None = None) -> NamedArrays:
    """Return a table's arrays by name. A column such as `__y__` loses its underscores."""
    arrays = {
        "X": table.X,
        **{name[2:-2]: column for name, column in table.non_feature_columns.items()},
    }
    return arrays if replicate_column is None else {**arrays, "replicate": replicate_column}


def _compare_arrays(path: Path, pairs: Iterable[tuple[NamedArrays, NamedArrays]]) -> int:
    """Count the values in (stored, replayed) `pairs`. Raise `ValueError` if any differs."""
    value_count, mismatch_counts = 0, collections.Counter[str]()
    for stored, replayed in pairs:
        for name in {**stored, **replayed}:
            is_in_both = name in stored and name in replayed
            if not is_in_both or stored[name].shape != replayed[name].shape:
                raise ValueError(
                    f"{path} does not hold what its metadata describes: the array "
                    f"{format_value(name)} is missing, was added, or has another shape."
                )
            if name != "replicate":
                value_count += replayed[name].size
            mismatch_counts[name] += _count_mismatches(stored[name], np.asarray(replayed[name]))
    if mismatch_counts.total():
        names = [name for name, count in mismatch_counts.items() if count]
        raise ValueError(
            f"{mismatch_counts.total():,} of the {value_count:,} values in {path} differ from its "
            f"replay, in {', '.join(names)}."
        )
    return value_count


def _count_mismatches(stored: np.ndarray, replayed: np.ndarray) -> int:
    """Count the elements that differ. Floats may differ by rounding, relative to their RMS."""
    if np.array_equal(stored, replayed, equal_nan=True):
        return 0
    if replayed.dtype.kind != "f":
        return int((stored != replayed).sum())
    squares = np.square(replayed[np.isfinite(replayed)], dtype=float)
    tolerance = 1e-5 * max(1, math.sqrt(squares.sum() / max(1, squares.size)))
    return int((~np.isclose(stored, replayed, rtol=1e-5, atol=tolerance, equal_nan=True)).sum())


def _compare_metadata(path: Path, stored: Metadata, replayed: Metadata) -> None:
    """Raise `ValueError` if a ground-truth entry differs between a file and its replay.

    A user or a later release may have added keys, so only those in both are compared. The config
    is skipped, since the replay was built from it.
    """
    skipped_keys = set(replay_config.REPLAY_KEYS)
    if stored["stream_version"] == 1 and "column_schema" in replayed:
        skipped_keys.update(CORRECTED_METADATA_KEYS)
    for key in (stored.keys() & replayed.keys()) - skipped_keys:
        if not key.endswith("_version") and not _is_close(stored[key], replayed[key]):
            raise ValueError(
                f"The metadata of {path} differs from its replay's: {key} is "
                f"{format_value(stored[key])}, not {format_value(replayed[key])}."
            )


def _is_close(stored: Any, replayed: Any) -> bool:
    """Return whether two JSON values are equal, with a tolerance of 0.1% for floats."""
    if isinstance(stored, dict) and isinstance(replayed, dict):
        return stored.keys() == replayed.keys() and all(
            _is_close(stored[key], replayed[key]) for key in stored
        )
    if isinstance(stored, list) and isinstance(replayed, list):
        return stored == replayed or (
            len(stored) == len(replayed) and all(map(_is_close, stored, replayed, strict=True))
        )
    if isinstance(stored, float) and isinstance(replayed, float):
        return math.isclose(stored, replayed, rel_tol=1e-3, abs_tol=1e-6)
    return stored == replayed
