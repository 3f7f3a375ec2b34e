"""`BenchResult`: one dataset as NumPy arrays, with its metadata."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
lazy import pandas as pd

from synthbench_jax.data.column_names import get_named_column, list_column_names
from synthbench_jax.data.dataframes import build_dataframe
from synthbench_jax.data.dataset import ARRAY_FIELDS, Dataset, get_padding_masks
from synthbench_jax.data.params import Params, format_arrays
from synthbench_jax.io import csv, encoding, json, parquet
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.io.table import Table
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.metadata.replay_config import read_target_name

_OPTIONAL_FIELDS = (*ARRAY_FIELDS[2:], "feature_names")


class BenchResult:
    """One dataset as writable NumPy arrays.

    `X, y = result` unpacks it, and `result["age"]` is a column by name.

    A file holds only the observed fields. So after loading, `signal`, `params`, `truth` and the
    clean values are None or empty. `replay(result.metadata)` generates them again.

    Args:
        X: The features, (n, p).
        y: The targets or class labels, (n,).
        metadata: A JSON-compatible dict, by default empty.
        **fields: Any of the other attributes below, except `dgp`.

    Attributes:
        X: The features, (n, p), with any columns that a corruptor appended.
        y: The targets or class labels, (n,).
        metadata: A JSON-compatible dict of the config, the ground truth and diagnostics. It is
            computed on first use, and describes the data as generated.
        signal: The noise-free f(X_clean): (n,), (n, K) under softmax, or None.
        params: The true function.
        X_clean: The features before corruption, (n, p).
        y_clean: The targets before corruption, (n,).
        extras: Further observed columns by name. Each is also an attribute.
        truth: Latent values by name, of any shape.
        test: The test rows as a `BenchResult` with empty metadata, or None.
        feature_names: The column names, or None.
        target_name: The name of y, or None.
    """

    X: np.ndarray
    y: np.ndarray
    metadata: dict[str, Any]
    signal: np.ndarray
    params: Params
    X_clean: np.ndarray
    y_clean: np.ndarray
    extras: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    test: BenchResult | None
    feature_names: tuple[str, ...] | None
    target_name: str | None = None

    def __init__(
        self, X: np.ndarray, y: np.ndarray, metadata: dict[str, Any] | None = None, **fields: Any
    ) -> None:
        if unknown := fields.keys() - {*_OPTIONAL_FIELDS, "target_name"}:
            raise TypeError(
                f"BenchResult has no field {min(unknown)!r}. It takes {_OPTIONAL_FIELDS}."
            )
        vars(self).update(dict.fromkeys(_OPTIONAL_FIELDS), extras={}, truth={})
        vars(self).update(fields, X=X, y=y, metadata={} if metadata is None else metadata)

    def __getattr__(self, name: str) -> Any:
        attributes = vars(self)  # It is empty during unpickling.
        if "_data" in attributes and name in ("X", "y", "metadata", *_OPTIONAL_FIELDS):
            return attributes.setdefault(name, self._load_lazy_field(name))
        if attributes and name in self.extras:
            return self.extras[name]
        if attributes and name in (masks := get_padding_masks(self.params)):
            return masks[name]
        raise AttributeError(f"BenchResult has no attribute {name!r}.")

    def _load_lazy_field(self, name: str) -> Any:
        """Return the metadata, or a writable copy of a field, of a `make_lazy_result` result."""
        if name == "metadata":
            return self._get_metadata()
        value = getattr(self._data, name)
        if isinstance(value, Dataset):
            return make_lazy_result(value, dict)
        return jax.tree.map(np.array, value) if name in ARRAY_FIELDS else value

    @property
    def dgp(self) -> Any:
        """The DGP that generated the data, or None after loading or pickling."""
        return getattr(vars(self).get("_data"), "dgp", None)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("X", "y", "metadata", *_OPTIONAL_FIELDS)}
        # Stored digests of code that references a result include the names in its state.
        return state if self.target_name is None else {**state, "target_name": self.target_name}

    def __getitem__(self, name: str) -> np.ndarray:
        """Select a column by name.

        Args:
            name: The name of a feature, of y, or of a value in `extras` or `truth`.

        Returns:
            The (n,) column.

        Raises:
            KeyError: If there is no such column.
        """
        return get_named_column(self, name)

    def __contains__(self, name: object) -> bool:
        return name in list_column_names(self)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield `X`, then `y`."""
        return iter((self.X, self.y))

    def __repr__(self) -> str:
        return f"BenchResult({format_arrays({'X': self.X, 'y': self.y, **self.extras})})"

    @classmethod
    def _from_table(cls, table: Table, metadata: dict[str, Any]) -> Self:
        """Build a result, with any test rows, from the table and the metadata of a file."""
        target_name = read_target_name(metadata)

        def build_result(data: Dataset, metadata: dict[str, Any]) -> Any:
            X, y = map(np.asarray, data)
            test = data.test and build_result(data.test, {})
            return cls(
                X,
                y,
                metadata,
                extras=data.extras,
                test=test,
                feature_names=data.feature_names,
                target_name=target_name,
            )

        return build_result(table.to_dataset(), metadata)

    def to_pandas(self) -> pd.DataFrame:
        """Convert the training rows to a DataFrame.

        Returns:
            A frame of n rows. Its columns are the features, `__y__`, and extras such as
            `__event__`. Data from a `GraphDGP` has its own names, such as `y`, `event` and `site`.
        """
        return build_dataframe(self)

    def to_csv(self, path: PathLike) -> None:
        """Write the observed fields to a CSV file, and the metadata to a file beside it.

        Args:
            path: The file to write. For `x.csv`, the metadata goes to `x.meta.json`. Existing
                files are replaced.
        """
        csv.write_dataset(path, Table.from_dataset(self), self.metadata)

    @classmethod
    def from_csv(cls, path: PathLike) -> Self:
        """Read the files that `to_csv` wrote. Columns are matched by name.

        Args:
            path: The CSV file. Its `.meta.json` file must be in the same directory.

        Returns:
            A result with the observed fields and the metadata.

        Raises:
            ValueError: If the file is corrupt, or its values no longer match its metadata.
        """
        return cls._from_table(*csv.read_dataset(path))

    def to_parquet(self, path: PathLike) -> None:
        """Write the observed fields to a Parquet file, with the metadata in its schema.

        This needs the `io` extra.

        Args:
            path: The file to write. An existing file is replaced atomically.
        """
        parquet.write_tables(path, [(Table.from_dataset(self), None)], self.metadata)

    @classmethod
    def from_parquet(cls, path: PathLike) -> Self:
        """Read a file that `to_parquet` wrote. This needs the `io` extra.

        Args:
            path: The Parquet file.

        Returns:
            A result with the observed fields and the metadata.

        Raises:
            ValueError: If the file holds replicates, is corrupt, or no longer matches its metadata.
        """
        metadata = parquet.read_metadata(path)
        if "n_replicates" in metadata:
            raise ValueError(f"{path} holds replicates: open it with Replicates.from_parquet.")
        table, _ = parquet.read_table(path, encoding.get_recorded_row_count(metadata))
        return cls._from_table(table, metadata)

    def to_json(self) -> str:
        """Serialise the observed fields and the metadata.

        Returns:
            Strict JSON text, in which a missing value is `null`.
        """
        return json.encode_dataset(Table.from_dataset(self), self.metadata)

    @classmethod
    def from_json(cls, s: str) -> Self:
        """Parse the text that `to_json` returned.

        Args:
            s: The JSON text.

        Returns:
            A result with the observed fields and the metadata.

        Raises:
            ValueError: If the text is invalid, or its values no longer match its metadata.
        """
        return cls._from_table(*json.decode_dataset(s))


def make_lazy_result(data: Dataset, get_metadata: Callable[[], dict[str, Any]]) -> BenchResult:
    """Return a result that copies each field of `data`, and calls `get_metadata`, on first use."""
    return create_unchecked(
        BenchResult, _data=data, _get_metadata=get_metadata, target_name=data.target_name
    )
