"""Sample a chain's datasets with padded rows, so that one program serves a whole size bucket."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from synthbench_jax.components.base import is_built_in
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.reshaping import resize_rows, transpose_features
from synthbench_jax.data.row_count import PaddingMode, RowCount
from synthbench_jax.dgps.base import DGP
from synthbench_jax.dgps.dataset_size import DatasetSize, PaddedShape, estimate_dataset_elements
from synthbench_jax.dgps.row_block import requires_exact_rows
from synthbench_jax.generation.chain import Chain, sample_chain
from synthbench_jax.runtime import buffer_pool, resource_limits

type BucketSelector = Callable[[int, int, bool], RowCount]
"""A function from `size_buckets`, of a row count, a column count and `allow_padding`."""


def describe_size(size: DatasetSize) -> str:
    """Return a phrase such as "One 500 × 10 dataset", to start an error message."""
    return f"One {size.n + size.n_test:,} × {size.p:,} dataset"


def select_padded_shape(
    select_bucket: BucketSelector, size: DatasetSize, allow_padding: bool
) -> PaddedShape:
    """Return the size buckets of a dataset's training rows and test rows."""
    column_count = max(size.p, 1)  # A graph may have no observed node but y.
    rows = select_bucket(size.n, column_count, allow_padding)
    test_rows = select_bucket(size.n_test, column_count, allow_padding) if size.n_test else None
    return PaddedShape(rows, size.p, test_rows)


def bind_row_counts(padded_shape: PaddedShape, dynamic_ints: Array) -> PaddedShape:
    """Return `padded_shape` with the first two `dynamic_ints` as its training and test counts."""
    row_count, test_row_count = dynamic_ints[0], dynamic_ints[1]
    # The count is the only leaf, and a bucket without padding has none.
    rows = jax.tree.map(lambda _: row_count, padded_shape.rows)
    test_rows = jax.tree.map(lambda _: test_row_count, padded_shape.test_rows)
    return PaddedShape(rows, padded_shape.p, test_rows)


def get_padding_mode(chain: Chain) -> PaddingMode:
    """Return how a chain's DGP treats padding, or None if its training or test rows allow none."""
    return None if requires_exact_rows(chain.test_features) else chain.dgp.padding_mode


def can_pad_rows(chain: Chain) -> bool:
    """Return whether a chain's DGP, if it has one, and all its corruptors accept padded rows.

    A user-defined corruptor must get the exact shape.
    """
    if chain.dgp is not None and not get_padding_mode(chain):
        return False
    return all(map(is_built_in, (*chain.label_corruptors, *chain.corruptors)))


@dataclasses.dataclass(frozen=True)
class PaddedSampler:
    """The `ReplicateFunction` that samples one padded dataset from a chain and its shared params.

    Attributes:
        padded_shape: The size buckets. The row counts are the first two `dynamic_ints`.
        transpose: Whether to return features as (p, n), the layout in which they are computed,
            for another program to read.
    """

    padded_shape: PaddedShape
    transpose: bool = False

    def estimate_working_elements(self, dgp: DGP) -> int:
        """Return about how many array elements the sampler works on at once: one tile, if tiled."""
        size = self.padded_shape.capacity
        return estimate_dataset_elements(
            dgp, DatasetSize(self.padded_shape.rows.tile or size.n, size.p, size.n_test)
        )

    def __call__(
        self, args: tuple[Chain, Params | None], key: Array, dynamic_ints: Array
    ) -> Dataset:
        """Sample the dataset. Tracing raises `MemoryError` if it would not fit in memory."""
        chain, shared = args
        data = sample_chain(chain, key, shared, bind_row_counts(self.padded_shape, dynamic_ints))
        resource_limits.check_memory_available(
            resource_limits.count_bytes(data), describe_size(self.padded_shape.capacity)
        )
        return transpose_features(data) if self.transpose else data


def resize_row_axis(array: Any, row_count: int) -> Any:
    """Return an array or a `ShapeDtypeStruct` with exactly `row_count` rows.

    A longer array is truncated. A shorter one, which must be on the host, is padded with zeros.
    """
    shape = (row_count, *array.shape[1:])
    if isinstance(array, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(shape, array.dtype)
    if len(array) >= row_count:
        return array[:row_count]
    padded = buffer_pool.allocate_array(shape, array.dtype)
    padded[: len(array)], padded[len(array) :] = array, 0
    return padded


def remove_padding(data: Dataset, size: DatasetSize) -> Dataset:
    """Return a padded dataset with only the rows of `size`, as NumPy arrays."""

    def trim_array(array: Array, row_count: int) -> np.ndarray:
        padded = np.asarray(array)
        # A view would retain all the padding's memory.
        return padded[:row_count].copy() if len(padded) > 2 * row_count else padded[:row_count]

    return resize_rows(data, trim_array, size.n, size.n_test)
