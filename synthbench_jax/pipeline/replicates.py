"""`Replicates`: a batch of datasets, as JAX arrays with a leading replicate axis."""

import copy
import operator
from collections.abc import Iterator
from typing import Any, Self, overload

import jax

from synthbench_jax.data.dataset import ARRAY_FIELDS, Dataset, get_padding_masks, get_stored_fields
from synthbench_jax.generation.chain import Chain
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.metadata import replay_config
from synthbench_jax.metadata.ground_truth import compute_metadata
from synthbench_jax.pipeline import batch_files
from synthbench_jax.pipeline.result import BenchResult, make_lazy_result
from synthbench_jax.runtime.sharding import slice_replicates, to_numpy


class Replicates:
    """R consecutive replicates, as `BenchPipeline.replicates` and `batches` return them.

    `len(batch)` is R. `batch[i]` is a `BenchResult`, `batch[i:j]` is a `Replicates`,
    `batch["age"]` is an (R, n) column, and iteration yields each `BenchResult`.

    Attributes:
        X: The features, (R, n, p), with any columns that a corruptor appended.
        y: The targets or class labels, (R, n).
        signal: The noise-free f(X_clean): (R, n), (R, n, K) under softmax, or None.
        params: The true functions, with a leading axis of R on each array.
        X_clean: The features before corruption, (R, n, p).
        y_clean: The targets before corruption, (R, n).
        extras: Further observed columns by name, with a leading axis of R. Each is also an
            attribute.
        truth: Latent values by name, with a leading axis of R.
        test: The test rows as a batched `Dataset`, or None.
        feature_names: The column names, or None.
        data: All these fields as one `Dataset`, for `jax.vmap(f)(batch.data)`.
        start: The index of the first replicate.
        metadata: The config that all replicates share, and `n_replicates`. `batch[i].metadata`
            adds that dataset's ground truth.
    """

    def __init__(
        self, data: Dataset, metadata: dict[str, Any], request: DatasetRequest | None = None
    ) -> None:
        self.data, self.metadata, self._request = data, metadata, request
        self.start: int = metadata["dgp_params"]["replicate"]

    def __getattr__(self, name: str) -> Any:
        data = vars(self).get("data")  # It is absent during unpickling.
        if data is None or name not in (
            *ARRAY_FIELDS,
            "feature_names",
            "target_name",
            *data.extras,
            *get_padding_masks(data.params),
        ):
            raise AttributeError(f"Replicates has no attribute {name!r}.")
        return None if name in self._unavailable_fields else getattr(data, name)

    @property
    def _unavailable_fields(self) -> list[str]:
        """The clean fields that differ from the observed ones, but that Parquet did not store."""
        is_corrupted = {
            "X_clean": self.metadata["corruptor_order"] or self.metadata.get("has_missing_cells"),
            "y_clean": self.metadata["label_corruptor_order"],
        }
        return [
            name
            for name in is_corrupted
            if is_corrupted[name] and name not in get_stored_fields(self.data)
        ]

    def __len__(self) -> int:
        """Return the number of replicates, R."""
        return len(self.X)

    def __iter__(self) -> Iterator[BenchResult]:
        """Yield each replicate as a `BenchResult`."""
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> BenchResult: ...
    @overload
    def __getitem__(self, index: slice) -> Replicates: ...
    @overload
    def __getitem__(self, index: str) -> jax.Array: ...
    def __getitem__(self, index: int | slice | str) -> BenchResult | Replicates | jax.Array:
        """Select one replicate, a contiguous range of them, or one column of all.

        Args:
            index: A position in this batch, a non-empty slice with a step of 1, or a column's name.

        Returns:
            A `BenchResult` of NumPy arrays for an integer, `Replicates` on the same devices for a
            slice, or an (R, n) array for a name.

        Raises:
            IndexError: If the position is out of range, or the slice is empty or has another step.
        """
        if isinstance(index, str):
            return self.data[index]
        if isinstance(index, slice):
            indices = range(len(self))[index]
            if indices.step != 1 or not indices:
                raise IndexError(
                    f"A slice must select one or more consecutive replicates, got {index}."
                )
            metadata = {**self._build_config(indices[0]), "n_replicates": len(indices)}
            return Replicates(slice_replicates(self.data, indices), metadata, self._request)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"Index {index} is out of range for {len(self)} replicates.")
        return self._get_result(operator.index(index) % len(self))

    def _get_result(self, index: int) -> BenchResult:
        """Copy the replicate at a non-negative position in this batch to a `BenchResult`."""
        data = jax.tree.map(lambda leaf: to_numpy(leaf, index).copy(), self.data)
        request, replicate = self._request, self.start + index
        if request is not None:
            return make_lazy_result(
                request.attach_dgps(data), lambda: compute_metadata(request, replicate, data)
            )
        config = self._build_config(index)  # The batch was loaded from a file.
        result = make_lazy_result(data, lambda: _replay_metadata(config))
        for dataset in filter(None, (result, result.test)):
            vars(dataset).update(dict.fromkeys(self._unavailable_fields))
        return result

    def _build_config(self, index: int) -> dict[str, Any]:
        """Return the replay config of the one replicate at position `index` in this batch."""
        config = copy.deepcopy(self.metadata)
        del config["n_replicates"]
        config["dgp_params"]["replicate"] = self.start + index
        return config

    def __repr__(self) -> str:
        shape = f"{self.X.dtype}{list(self.X.shape)}"
        return f"Replicates({self.metadata['dgp_class']}, X={shape}, start={self.start})"

    def to_npz(self, path: PathLike) -> None:
        """Write every field, and the metadata, to an `.npz` file.

        Args:
            path: The file to write. An existing file is replaced atomically.
        """
        batch_files.write_npz(path, [self.data], self.metadata)

    def to_parquet(self, path: PathLike) -> None:
        """Write the observed fields as one long table with a `replicate` column.

        This needs the `io` extra.

        Args:
            path: The file to write. An existing file is replaced atomically.
        """
        batch_files.write_parquet(path, [self.data], self.metadata)

    @classmethod
    def from_npz(cls, path: PathLike) -> Self:
        """Read a file that `to_npz` or the command line wrote.

        Args:
            path: The `.npz` file.

        Returns:
            The batch, with every field.

        Raises:
            ValueError: If the file is corrupt, or its arrays no longer match its metadata.
        """
        return cls._from_host_arrays(*batch_files.read_npz(path))

    @classmethod
    def from_parquet(cls, path: PathLike) -> Self:
        """Read a file that `to_parquet` or the command line wrote. This needs the `io` extra.

        Args:
            path: The Parquet file.

        Returns:
            The batch's observed fields. `signal` and `params` are None, and so are `X_clean` and
            `y_clean` if a corruptor changed them.

        Raises:
            ValueError: If the file holds one dataset, is corrupt, or no longer matches its
                metadata.
        """
        return cls._from_host_arrays(*batch_files.read_parquet(path))

    @classmethod
    @mesh_control_flow.reset_jax_context()
    def _from_host_arrays(cls, data: Dataset, metadata: dict[str, Any]) -> Self:
        """Transfer a batch of NumPy arrays to the default device, with its dtypes unchanged."""
        with jax.enable_x64(True):  # Otherwise float64 values would be rounded.
            return cls(jax.device_put(data), metadata)


def _replay_metadata(config: dict[str, Any]) -> dict[str, Any]:
    """Replay a loaded replicate for its full metadata. Return `config` if it cannot be replayed."""
    try:
        chain = replay_config.build_chain_from_metadata(Chain, config)
        request, replicate = replay_config.restore_request(chain, config)
        data = request.generate_dataset(replicate)
        return {**compute_metadata(request, replicate, data), **config}
    except ValueError:
        return config
