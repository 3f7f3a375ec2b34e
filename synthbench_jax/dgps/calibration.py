"""The context in which a DGP solves for its targets, such as a class proportion or an SNR."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.params import Params
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps.params_checks import cast_floats
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.jax_utils.batching import compute_rows_per_block
from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass
from synthbench_jax.outcomes import CalibrationSample
from synthbench_jax.outcomes.calibration_sample import round_up_to_prime
from synthbench_jax.sampling.keys import derive_fixed_key, derive_stream_key


@register_dataclass
class Calibration:
    """The key and the size of a calibration sample, which `BlockDGP.solve_params` draws.

    Attributes:
        key: The key of the sample's rows.
        size: The number of rows. It is traced where it follows a dataset's traced row count.
        dtype: The dtype of floating-point draws.
        is_new_function: True if the function has just been drawn, and False if a user may have
            edited it.
    """

    key: Array
    size: RowCount
    dtype: str = declare_static()
    is_new_function: bool = declare_static(default=False)

    @classmethod
    def from_init_key(
        cls, key: Array, size: RowCount, dtype: str, *, is_new_function: bool
    ) -> Calibration:
        """Return the context of `init(key)` or `calibrate(key)`."""
        return cls(derive_stream_key(key, "reference"), size, dtype, is_new_function)

    @classmethod
    def with_truth_key(cls, size: int, dtype: str) -> Calibration:
        """Return the context for population quantities, whose key is the same in every call."""
        return cls(derive_fixed_key("truth"), RowCount(size), dtype)

    def with_prime_size(self) -> Calibration:
        """Round the size up to a prime, so that no quantile falls exactly between two rows."""
        return dataclasses.replace(self, size=round_up_to_prime(self.size))

    def with_half_size(self) -> Calibration:
        """Halve the size, rounding up, for a sample that will be joined to its mirror image."""

        def divide_by_two[T: (int, Array)](count: T) -> T:
            return (count + 1) // 2

        return dataclasses.replace(self, size=self.size.map_counts(divide_by_two, divide_by_two))

    def sample(
        self, sample_block: Callable[[RowBlock], CalibrationSample], row_elements: int
    ) -> CalibrationSample:
        """Draw the calibration sample, tile by tile.

        Args:
            sample_block: Returns the scores, and optionally the rows, of one block.
            row_elements: About how many array elements one row needs. It sets the tile size.

        Returns:
            The joined blocks. Only a DGP with an `effective_outcome` can get a sample that is
            padded or still in tiles, which it passes to that outcome.
        """

        def sample_tile(size: int, first_row: Array | int) -> CalibrationSample:
            return sample_block(RowBlock(self.key, self.dtype, size, first_row, self.size))

        return CalibrationSample.from_tiles(
            sample_tile, self.size, get_calibration_tile_size(row_elements)
        )


def get_calibration_tile_size(row_elements: int) -> int:
    """Return the maximum number of calibration rows to compute at once."""
    return 2 * compute_rows_per_block(row_elements)


def add_solved_values(params: Params, solved: Mapping[str, Array], dtype: str) -> Params:
    """Return `params` with the arrays `solved`.

    Its `ok` is True if those arrays are finite, and every `Params` nested in it is `ok`.
    """
    solved = cast_floats(dict(solved), dtype)
    are_finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(solved)]
    nodes = jax.tree.leaves(params.arrays, is_leaf=lambda node: isinstance(node, Params))
    nested_ok = [jnp.all(node.ok) for node in nodes if isinstance(node, Params)]
    ok = jnp.array([*are_finite, *nested_ok], bool).all()
    return Params({**params.arrays, **solved}, params.n_features, ok)
