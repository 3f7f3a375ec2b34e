"""Write and read datasets as Parquet. Replicates form one long table with a `replicate` column."""

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from synthbench_jax.io import content_record, encoding
from synthbench_jax.io.atomic_write import PathLike, open_atomic_writer
from synthbench_jax.io.table import ColumnLayout, Table

type IndexedTable = tuple[Table, np.ndarray | None]
"""A table, and the replicate index of each of its rows, or None for a single dataset."""

_METADATA_KEY = b"synthbench_metadata"
_RECORD_KEY = b"synthbench_contents"
_TRANSPOSE_BLOCK_SIZE = 2048  # Rows, few enough that a transposition stays in the CPU cache.


def _import_pyarrow() -> Any:
    """Import and return the optional `pyarrow`, or raise an ImportError that says how to get it."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise ImportError(
            "Parquet needs pyarrow, which is in the io extra: pip install pyarrow"
        ) from None
    return pyarrow


def _split_columns(table: Table) -> list[np.ndarray]:
    """Return each column of `table` as a 1-D array, with the features first and contiguous."""
    X = table.X
    features = np.empty(X.shape[::-1], X.dtype)
    for start in range(0, len(X), _TRANSPOSE_BLOCK_SIZE):
        rows = slice(start, start + _TRANSPOSE_BLOCK_SIZE)
        features[:, rows] = X[rows].T
    return [*features, *table.non_feature_columns.values()]


def _join_columns(
    layout: ColumnLayout, columns: list[np.ndarray], empty_dtype: str = "float32"
) -> Table:
    """Copy 1-D `columns`, which are in the order of `layout`, into a table with a row-major X.

    `empty_dtype` is the dtype of an X that has no columns.
    """
    feature_count = layout.feature_count
    features, other_values = columns[:feature_count], map(np.array, columns[feature_count:])
    dtype = np.result_type(*{column.dtype for column in features} or [empty_dtype])
    X = np.empty((len(columns[0]), feature_count), dtype)
    block_size = max(256, 2**17 // max(feature_count, 1))  # The transposition stays in cache.
    for start in range(0, len(X), block_size):
        rows = slice(start, start + block_size)
        X[rows] = np.array([column[rows] for column in features]).T
    return Table(X, dict(zip(layout.other_names, other_values, strict=True)), layout.custom_names)


def write_tables(path: PathLike, tables: Iterable[IndexedTable], metadata: dict[str, Any]) -> None:
    """Stream the rows of `tables` into one Parquet file, with `metadata` and a content record."""
    pyarrow, metadata_text = _import_pyarrow(), encoding.dump_json(metadata)
    options = {
        "use_dictionary": ["replicate"],  # Random floats neither repeat nor compress.
        "compression": "none",
        "write_statistics": ["replicate"],
        "write_page_checksum": True,
        "store_schema": False,  # Arrow's serialized schema would duplicate the metadata.
    }
    with open_atomic_writer(path) as file, contextlib.ExitStack() as stack:
        writer, row_count, checksums = None, 0, None
        for table, replicate_indices in tables:
            columns = _split_columns(table)
            columns_by_name = dict(zip(table.layout.column_names, columns, strict=True))
            if replicate_indices is not None:
                columns_by_name = {"replicate": replicate_indices, **columns_by_name}
            arrow_table = pyarrow.table(columns_by_name)
            if writer is None:
                writer = pyarrow.parquet.ParquetWriter(file, arrow_table.schema, **options)
                stack.enter_context(writer)
            writer.write_table(arrow_table)
            row_count += len(table.X)
            checksums = content_record.compute_column_checksums(columns, checksums)
        assert writer is not None
        record = {
            **table.describe_columns(),
            "shape": [row_count, table.X.shape[1]],
            "checksums": checksums,
            "metadata": zlib.crc32(metadata_text.encode()),
        }
        writer.add_key_value_metadata(
            {_METADATA_KEY: metadata_text, _RECORD_KEY: encoding.dump_json(record)}
        )


@contextlib.contextmanager
def _open_parquet(path: PathLike) -> Iterator[Any]:
    """Open `path` as a `pyarrow.parquet.ParquetFile`, and report any corruption as a ValueError."""
    pyarrow = _import_pyarrow()
    options = {"page_checksum_verification": True, "thrift_string_size_limit": 2**31 - 1}
    with pyarrow.OSFile(os.fspath(path)) as stream:
        try:
            with pyarrow.parquet.ParquetFile(stream, pre_buffer=False, **options) as file:
                yield file
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise ValueError(
                f"{path} is not a Parquet file, or is truncated or corrupt: {error!s:.200}"
            ) from None


def _read_record(file: Any, path: PathLike) -> Mapping[str, Any] | None:
    """Return the content record of an open Parquet file, after verifying the metadata's checksum.

    Return None for a file of format 1 or from synthbench, which has no record.
    """
    entries = file.metadata.metadata or {}
    if _RECORD_KEY not in entries:
        return None
    unvalidated_record = encoding.parse_json_object(entries[_RECORD_KEY], path)
    record = content_record.validate_record(unvalidated_record, path, "checksums")
    if record.get("metadata") != zlib.crc32(entries.get(_METADATA_KEY, b"")):
        raise ValueError(f"The metadata of {path} is corrupt, or was edited since it was saved.")
    return record


def read_metadata(path: PathLike) -> dict[str, Any]:
    """Read the metadata of a Parquet file without loading its rows."""
    with _open_parquet(path) as file:
        text = (file.metadata.metadata or {}).get(_METADATA_KEY)
    if text is None:
        raise ValueError(
            f"{path} has no {_METADATA_KEY.decode()} in its schema. Another program wrote or "
            "re-saved it: read it with pandas.read_parquet."
        )
    metadata = encoding.parse_json_object(text, f"The metadata of {path}")
    return encoding.check_format_version(metadata, path)


def _extract_columns(
    arrow_table: Any, record: Mapping[str, Any] | None, path: PathLike
) -> tuple[ColumnLayout, list[np.ndarray]]:
    """Return the layout of an Arrow table, and its columns in their saved order and dtypes."""
    header = arrow_table.column_names
    layout = ColumnLayout.from_record(record) if record else ColumnLayout.from_header(header)
    indices = layout.find_column_indices(header, path)
    if record:
        feature_dtype, *other_dtypes = record["dtypes"]
        dtypes = [feature_dtype] * layout.feature_count + other_dtypes
    else:
        dtypes = [None] * len(indices)
    columns = []
    for name, index, dtype in zip(layout.column_names, indices, dtypes, strict=True):
        column = arrow_table.column(index).to_numpy(zero_copy_only=False)
        if column.dtype.kind not in "fiub":
            raise ValueError(f"{path}: column {name!r} must be numeric, got {column.dtype}.")
        columns.append(encoding.restore_dtype(column, dtype or column.dtype, name, path))
    return layout, columns


def _extract_replicate_indices(arrow_table: Any) -> np.ndarray | None:
    """Return the `replicate` column of an Arrow table, or None if it has none."""
    if "replicate" not in arrow_table.column_names:
        return None
    return arrow_table["replicate"].to_numpy(zero_copy_only=False)


def _is_resaved(file: Any) -> bool:
    """Return whether another program wrote an open Parquet file, judging by its last column.

    Other programs store statistics for every column, and this package only for `replicate`.
    """
    row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    return any(group.column(group.num_columns - 1).is_stats_set for group in row_groups)


def read_table(path: PathLike, metadata_row_count: int | None) -> IndexedTable:
    """Read all rows of a Parquet file. Raise ValueError if they have changed since it was saved.

    A file without a content record can only be compared with `metadata_row_count`, the number of
    rows that its metadata describes.
    """
    with _open_parquet(path) as file:
        record, arrow_table = _read_record(file, path), file.read()
        is_resaved = _is_resaved(file)
    if record:
        expected_row_count = record["shape"][0]
    elif is_resaved or len(arrow_table) == 0:
        expected_row_count = metadata_row_count
    else:  # A user may have saved a subset of the rows under the full dataset's metadata.
        expected_row_count = None
    content_record.check_row_count(len(arrow_table), expected_row_count, path)
    layout, columns = _extract_columns(arrow_table, record, path)
    if record:
        checksums = content_record.compute_column_checksums(columns)
        for name, expected, actual in zip(
            layout.column_names, record["checksums"], checksums, strict=True
        ):
            if actual != expected:
                raise ValueError(
                    f"{path}: column {name!r} was edited, sorted or corrupted since it was saved, "
                    "so the metadata no longer describes it. To read it unverified, use "
                    "pandas.read_parquet."
                )
    return _join_columns(
        layout, columns, record["dtypes"][0] if record else "float32"
    ), _extract_replicate_indices(arrow_table)


def iter_tables(path: PathLike, rows_per_table: int) -> Iterator[IndexedTable]:
    """Yield the rows of a Parquet file, `rows_per_table` at a time, without verifying checksums."""
    with _open_parquet(path) as file:
        record = _read_record(file, path)
        for arrow_batch in file.iter_batches(rows_per_table):
            table = _join_columns(*_extract_columns(arrow_batch, record, path))
            yield table, _extract_replicate_indices(arrow_batch)
