"""A row count that a compiled program can take as a traced argument.

Arrays are then padded to the capacity of a size bucket. A random draw depends on its row and not on
the shape, so the first n rows are the same in every bucket. A reduction over rows must exclude the
padding.
"""

from collections.abc import Callable
from typing import Any, Literal, Self

import jax.numpy as jnp
from jax import Array

from synthbench_jax.jax_utils.pytrees import declare_static, register_dataclass

type PaddingMode = Literal["skipped", "masked", None]
"""How a component treats padding rows. None means that it must not receive any."""


@register_dataclass
class RowCount:
    """The number of valid rows in arrays that may be padded.

    Attributes:
        capacity: The static length of the row axis, including padding.
        count: The number of leading rows that are valid, which may be traced. None means all.
        tile: If set, rows are computed in tiles of this size, and tiles of padding are skipped.
    """

    capacity: int = declare_static()
    count: Any = None
    tile: int | None = declare_static(default=None)

    @property
    def n(self) -> Any:
        """The number of valid rows: an int, or a traced int32."""
        return self.capacity if self.count is None else self.count

    def mask_padding(
        self, values: Array, fill_value: float | Array, first_row: Array | int = 0
    ) -> Array:
        """Replace the padding in `values` with `fill_value`.

        The last axis of `values` is the row axis, and starts at the row index `first_row`.
        """
        if self.count is None:
            return values
        is_valid = first_row + jnp.arange(values.shape[-1], dtype=jnp.int32) < self.count
        return jnp.where(jnp.broadcast_to(is_valid, values.shape), values, fill_value)

    def map_counts(
        self, map_static: Callable[[int], int], map_traced: Callable[[Array], Array]
    ) -> Self:
        """Apply an increasing function to the capacity, the count and the tile size.

        `map_static` evaluates that function on Python ints, and `map_traced` on the traced count.
        """
        count = None if self.count is None else map_traced(self.count)
        return type(self)(map_static(self.capacity), count, self.tile and map_static(self.tile))
