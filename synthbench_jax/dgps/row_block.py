"""The context in which a DGP draws rows, and the loop that joins those rows into a dataset."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax.components.base import Component, is_built_in
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dist.base import Distribution
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.population import sample_population
from synthbench_jax.jax_utils.batching import concatenate_blocks
from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass
from synthbench_jax.numerics.integer_allocation import allocate_counts
from synthbench_jax.outcomes import Noise, Outcome
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.selection import draw_groups

_DRAWS_PER_COUNTER = 4  # One Philox counter gives four draws, so blocks start at a multiple of 4.


@register_dataclass
class RowBlock:
    """A run of consecutive rows of one dataset, for which `BlockDGP.sample_block` draws values.

    A draw depends only on the key, the stream's name and the row's index. So a row has the same
    values however the dataset is split or padded. `draw_params` receives the same key, so the two
    hooks must not use the same stream name.

    Attributes:
        key: The dataset's key.
        dtype: The dtype of floating-point draws.
        size: The number of rows in the block, a Python int. The last ones may be padding.
        first_row: The index of the block's first row in the dataset.
        dataset_rows: The dataset's row count, whose value may be traced.
        training_key: For test rows, the key of the training rows. Otherwise None.
    """

    key: Array
    dtype: str = declare_static()
    size: int = declare_static()
    first_row: Array | int
    dataset_rows: RowCount
    training_key: Array | None = None

    @property
    def row_index(self) -> Array:
        """The (size,) int32 index of each row in the dataset."""
        return self.first_row + jnp.arange(self.size, dtype=jnp.int32)

    @property
    def noise(self) -> Noise:
        """The draws that an `Outcome` receives for these rows."""
        return Noise(self.key, self.size, self.dtype, self.first_row)

    def sample_normal(self, name: str, shape: tuple[int, ...] = ()) -> Array:
        """Draw (*shape, size) values of N(0, 1) from the stream `name`."""
        shape = (*shape, self.size)
        return samplers.normal(self.key, shape, self.dtype, name=name, first=self.first_row)

    def sample_uniform(self, name: str, shape: tuple[int, ...] = ()) -> Array:
        """Draw (*shape, size) values of U(0, 1) from the stream `name`."""
        shape = (*shape, self.size)
        return samplers.uniform(self.key, shape, self.dtype, name=name, first=self.first_row)

    def sample_features(
        self, features: FeatureLaw, n_features: int, *, is_population: bool = False
    ) -> Array:
        """Draw (size, p) rows of X. See `transform_normals` for `is_population`."""
        # Drawn as (p, n) and viewed as (n, p), since CPUs vectorise only a long last axis.
        Z = self.sample_normal("features", (features.n_normals(n_features),))
        return transform_normals(features, Z.T, n_features, is_population=is_population)

    def assign_groups(self, proportions: Array) -> Array:
        """Assign the dataset's rows to K groups at random, in exactly the (K,) `proportions`.

        The block must be the whole dataset, so the DGP sets `can_split_rows = False`.

        Returns:
            The (size,) int32 group of each row.
        """
        if self.size != self.dataset_rows.capacity:
            raise ValueError("assign_groups needs all rows at once. Set can_split_rows = False.")
        ends = jnp.cumsum(allocate_counts(proportions, self.dataset_rows.n), dtype=jnp.int32)[:-1]
        return draw_groups(self.key, ends, 1, self.dataset_rows)[0]


def transform_normals(
    features: FeatureLaw, Z: Array, n_features: int, *, is_population: bool
) -> Array:
    """Turn independent normals Z (n, ·) into features (n, p), and check their shape.

    With `is_population`, a design that uses the row index is applied to many small datasets, so
    that the rows represent its population. Otherwise the rows are one dataset.
    """
    X = sample_population(features, Z) if is_population else features.from_normals(Z)
    if jnp.shape(X) != (expected_shape := (len(Z), n_features)):
        raise ValueError(
            f"{type(features).__name__}.from_normals must return shape {expected_shape}, "
            f"got {jnp.shape(X)}."
        )
    return X.astype(Z.dtype)


def requires_exact_rows(*components: Component | None) -> bool:
    """Return whether the components hold a user's feature distribution, outcome or distribution.

    Those may use the row index and the row count, so they get all n rows at once, without padding.
    """

    def is_user_sampler(node: object) -> bool:
        return isinstance(node, FeatureLaw | Outcome | Distribution) and not is_built_in(node)

    return any(map(is_user_sampler, jax.tree.leaves(components, is_leaf=is_user_sampler)))


def sample_in_tiles(
    sample: Callable[[int, Array | int], Dataset], rows: RowCount, default_tile_size: int
) -> Dataset:
    """Join the tiles `sample(size, first_row)` into a dataset of `rows.capacity` rows.

    A small dataset is one tile. In a large one, tiles that hold only padding are not computed.
    """
    capacity, tile_size = rows.capacity, rows.tile or default_tile_size
    if capacity <= (rows.tile or 2 * default_tile_size):
        # Dropping the surplus draws at the end, and not at the start, saves a copy.
        data = sample(capacity + -capacity % _DRAWS_PER_COUNTER, 0)
        return jax.tree.map(lambda x: x[:capacity], data)

    def sample_tile(first_row: Array) -> Dataset:
        if capacity % _DRAWS_PER_COUNTER == 0:
            return sample(tile_size, first_row)
        offset = first_row % _DRAWS_PER_COUNTER  # The last tile overlaps the one before it.
        data = sample(tile_size + _DRAWS_PER_COUNTER, first_row - offset)
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, offset, tile_size), data)

    return concatenate_blocks(sample_tile, capacity, tile_size, rows.count)
