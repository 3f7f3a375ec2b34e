"""Write and read batches of replicates as npz and Parquet files."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from synthbench_jax.data.column_schema import ColumnSchema
from synthbench_jax.data.dataset import ROW_FIELDS, Dataset, get_stored_fields
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import record_targets
from synthbench_jax.generation.chain import Chain
from synthbench_jax.io import content_record, npz, parquet
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.io.table import Table
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.metadata import replay_config
from synthbench_jax.runtime.resource_limits import count_bytes
from synthbench_jax.runtime.sharding import to_numpy

_SLICE_BYTES = 2**25
_FEATURE_COUNT_KEY = "__n_features__"
"""The name of the array that marks a nested `Params`, and holds its feature count."""


def _iterate_host_slices(batches: Iterable[Dataset]) -> Iterator[Dataset]:
    """Yield the batches as NumPy arrays, in slices of about `_SLICE_BYTES`."""
    for data in batches:
        step = max(1, _SLICE_BYTES * len(data.X) // count_bytes(data))
        for start in range(0, len(data.X), step):
            yield jax.tree.map(functools.partial(to_numpy, index=slice(start, start + step)), data)


def _flatten_field(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each array in a dataset's field with its dotted path, such as "params.weights.0"."""
    if isinstance(value, Dataset):
        value = get_stored_fields(value)
    elif isinstance(value, Params):
        arrays = {**value.arrays, "ok": value.ok}
        if name != "params":  # The metadata records only the outermost feature count.
            arrays[_FEATURE_COUNT_KEY] = np.full(np.shape(value.met), value.n_features, np.int32)
        value = arrays
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten_field(f"{name}.{key}", item)
    elif value is not None:
        yield name, value


def _unflatten_arrays(arrays: dict[str, Any]) -> Any:
    """Rebuild nested containers from arrays that are keyed by dotted paths.

    A level whose keys are all digits becomes a tuple, one with `_FEATURE_COUNT_KEY` becomes a
    `Params`, and any other becomes a dict.
    """
    if "" in arrays:
        return arrays[""]
    groups: dict[str, dict[str, Any]] = {}
    for name, array in arrays.items():
        key, _, subpath = name.partition(".")
        groups.setdefault(key, {})[subpath] = array
    if all(key.isdigit() for key in groups):
        return tuple(_unflatten_arrays(groups[key]) for key in sorted(groups, key=int))
    children = {key: _unflatten_arrays(group) for key, group in groups.items()}
    if _FEATURE_COUNT_KEY not in children:
        return children
    n_features, ok = int(children.pop(_FEATURE_COUNT_KEY).flat[0]), children.pop("ok")
    return Params(children, n_features, ok)


def to_npz_arrays(data: Dataset) -> npz.NamedArrays:
    """Return a batch's arrays under the names that they have in an npz file."""
    return {
        path: array
        for name, value in get_stored_fields(data).items()
        for path, array in _flatten_field(name, value)
    }


def to_parquet_rows(data: Dataset, first_replicate: int) -> tuple[Table, np.ndarray]:
    """Return a batch as one long table, and the replicate index of each of its rows."""
    table, count = Table.from_dataset(data, batched=True), len(data.X)
    replicates = np.arange(first_replicate, first_replicate + count)
    return table, replicates.repeat(len(table.X) // count)


def _select_observed_fields(data: Dataset) -> Dataset:
    """Return `data` without its ground truth: only `X`, `y`, extras, names and test rows."""
    test = data.test and _select_observed_fields(data.test)
    return Dataset(*data, extras=data.extras, test=test, feature_names=data.feature_names)


def write_npz(path: PathLike, batches: Iterable[Dataset], metadata: dict[str, Any]) -> None:
    """Write every field of consecutive batches to one npz file."""
    arrays = map(to_npz_arrays, _iterate_host_slices(batches))
    npz.write_batches(path, arrays, metadata["n_replicates"], metadata)


def write_parquet(path: PathLike, batches: Iterable[Dataset], metadata: dict[str, Any]) -> None:
    """Write the observed fields of consecutive batches to one Parquet file."""

    def iterate_tables() -> Iterator[tuple[Table, np.ndarray]]:
        first_replicate = metadata["dgp_params"]["replicate"]
        for data in _iterate_host_slices(map(_select_observed_fields, batches)):
            yield to_parquet_rows(data, first_replicate)
            first_replicate += len(data.X)

    parquet.write_tables(path, iterate_tables(), metadata)


def read_npz_metadata(path: PathLike) -> dict[str, Any]:
    """Return an npz file's metadata. Raise `ValueError` if an array's shape contradicts it."""
    metadata = replay_config.check_batch_metadata(npz.read_metadata(path), path)
    count, n_samples = metadata["n_replicates"], metadata["dgp_params"]["n_samples"]
    shapes = npz.read_shapes(path)
    for name, shape in shapes.items():
        row_count = metadata.get("n_test", 0) if name.startswith("test.") else n_samples
        expected = (count, row_count) if name.removeprefix("test.") in ROW_FIELDS else (count,)
        if shape[: len(expected)] != expected:
            raise ValueError(
                f"{path} was saved with {count} replicates of {n_samples} rows, but its array "
                f"{name!r} has shape {shape}, so the metadata no longer describes it. To store a "
                "subset of a batch, write batch[i:j]. To read this file as it is, use numpy.load."
            )
    _check_row_shape(path, shapes["X"][2:], metadata)
    return metadata


def _check_row_shape(path: PathLike, row_shape: tuple[int, ...], metadata: dict[str, Any]) -> None:
    """Raise `ValueError` unless a row of X is a vector of at least the metadata's `n_features`."""
    n_features = metadata["dgp_params"]["n_features"]  # A corruptor may have appended columns.
    if len(row_shape) != 1 or row_shape[0] < n_features:
        raise ValueError(
            f"{path} was saved with {n_features} features, but each row of X has shape {row_shape}."
        )


def read_npz(path: PathLike) -> tuple[Dataset, dict[str, Any]]:
    """Return the batch in an npz file, as NumPy arrays, and its metadata."""
    metadata = read_npz_metadata(path)
    data = _build_dataset(_unflatten_arrays(npz.read_arrays(path)), metadata)
    return _restore_static_fields(data, metadata), metadata


def _build_dataset(fields: dict[str, Any], metadata: dict[str, Any]) -> Dataset:
    """Build a batch's `Dataset`, with its `Params` and test rows, from a nested dict of arrays."""
    params, test = fields.get("params"), fields.get("test")
    if params is not None:
        # Format 1 has no `ok`, since it stored only replicates whose calibration succeeded.
        ok = params.pop("ok", np.ones(metadata["n_replicates"], bool))
        params = Params(params, metadata["dgp_params"]["n_features"], ok)
        params = _restore_targets(params, metadata)
    arrays = {name: fields.get(name) for name in ("extras", "truth", *ROW_FIELDS)}
    return Dataset(**arrays, params=params, test=test and _build_dataset(test, metadata))


def _restore_targets(params: Params, metadata: dict[str, Any]) -> Params:
    """Return `params` with a record of its calibration targets, if its DGP can be rebuilt."""
    try:
        dgp = replay_config.build_chain_from_metadata(Chain, metadata).dgp
    except TypeError, ValueError:
        return params
    targets = dgp.get_solved_targets()
    return params if targets is None else record_targets(params, targets)


def _restore_static_fields(data: Dataset, metadata: dict[str, Any]) -> Dataset:
    """Return `data` with the column schema, class count and feature names from its metadata."""
    schema, test = metadata.get("column_schema"), get_stored_fields(data).get("test")
    return replace_fields(
        data,
        column_schema=schema and ColumnSchema.from_json(schema, data.X.shape[-1]),
        n_classes=replay_config.get_class_count(metadata),
        feature_names=tuple(metadata.get("feature_names", ())) or None,
        target_name=replay_config.read_target_name(metadata),
        test=test and _restore_static_fields(test, metadata),
    )


def read_parquet(path: PathLike) -> tuple[Dataset, dict[str, Any]]:
    """Return the observed fields of a Parquet file's batch, as NumPy arrays, and its metadata."""
    metadata = parquet.read_metadata(path)
    if "n_replicates" not in metadata:
        raise ValueError(f"{path} holds one dataset: open it with BenchResult.from_parquet.")
    replay_config.check_batch_metadata(metadata, path)
    count, dgp_params = metadata["n_replicates"], metadata["dgp_params"]
    n_samples, start = dgp_params["n_samples"], dgp_params["replicate"]
    rows_per_replicate = n_samples + metadata.get("n_test", 0)
    table, replicate_column = parquet.read_table(path, count * rows_per_replicate)
    content_record.check_row_count(len(table.X), count * rows_per_replicate, path)
    _check_row_shape(path, table.X.shape[1:], metadata)
    expected = np.arange(start, start + count).repeat(rows_per_replicate)
    if replicate_column is None or not np.array_equal(replicate_column, expected):
        raise ValueError(
            f"{path} was saved with {count} replicates of {n_samples} rows in order, but "
            "its replicate column has since been dropped, filtered or sorted."
        )
    return _restore_static_fields(table.to_dataset(count), metadata), metadata
