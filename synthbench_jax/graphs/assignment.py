"""`Assignment`: randomisation to treatment arms in exact counts."""

import functools
from collections.abc import Sequence
from typing import override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dist.vector_parameters import require_proportions
from synthbench_jax.graphs.names import check_name, check_name_list
from synthbench_jax.numerics.functions import normalise_weights
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import derive_stream_key, get_key_words
from synthbench_jax.sampling.selection import count_thresholds_reached, draw_groups
from synthbench_jax.validation import NumericArray

_MAX_ARM_COUNT = 1024
_ROUNDING_TOLERANCE = 4e-7  # A count within this relative distance of an integer is that integer.


class Assignment(Component, kind="assignment", key="assignment"):
    """A node of a `GraphDGP` that randomises rows or groups to the arms 0 to K - 1 in exact counts.

    Where a proportion does not give a whole number of units, the count is rounded up or down at
    random, so that every unit has exactly that probability.

    Args:
        proportions: The (K,) proportion of units in each arm. They sum to 1.
        level: The name of the groups to randomise. None randomises rows.
        block_size: If set, the counts are exact in each block of this many consecutive units.
        strata: The name of a discrete node or of groups, or a list of such names. The counts are
            then exact in each combination of their values, and blocks are formed within each.
    """

    proportions: NumericArray = declare_option((0.5, 0.5), store_as_lists=True)
    level: str | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    block_size: int | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    strata: tuple[str, ...] | None = declare_option(None, static=True, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        proportions = validation.check_real_array("proportions", self.proportions)
        self.set(proportions=proportions)
        if proportions.ndim != 1 or not 2 <= len(proportions) <= _MAX_ARM_COUNT:
            raise ValueError(
                f"proportions must list 2 to {_MAX_ARM_COUNT} arms, such as (0.5, 0.5), "
                f"got shape {proportions.shape}."
            )
        if self.level is not None:
            self.set(level=check_name("level", self.level))
        if self.strata is not None:
            self.set(strata=check_name_list("strata", self.strata))
        if self.block_size is not None:
            self.set(block_size=validation.check_integer("block_size", self.block_size, 2, 2**30))
        require_proportions("proportions", proportions)
        if not validation.is_traced(proportions):
            self._check_block_size(np.asarray(proportions, float))

    def _check_block_size(self, proportions: np.ndarray) -> None:
        """Raise unless the proportions divide a block into whole numbers."""
        counts = proportions * (self.block_size or 0)
        if not np.allclose(counts, counts.round(), rtol=1e-5):
            description = validation.format_value(proportions.tolist())
            raise ValueError(
                f"block_size={self.block_size} cannot be divided in the proportions {description}. "
                "Choose a size that gives each arm a whole number of units."
            )

    @property
    def _cumulative_proportions(self) -> Array:
        """The (K - 1,) proportion of units in the arms up to each one but the last."""
        proportions = lax.stop_gradient(jnp.asarray(self.proportions, jnp.float32))
        return jnp.cumsum(normalise_weights(proportions))[:-1]

    def draw_independent_arms(self, key: Array, unit_count: int) -> Array:
        """Draw the (m,) arms of units that belong to different trials."""
        uniforms = samplers.uniform(key, (unit_count,))
        return count_thresholds_reached(uniforms, self._cumulative_proportions)

    def draw_arms(self, key: Array, units: RowCount, strata: Sequence[Array]) -> Array:
        """Draw the (m,) arms of one trial's `units`, given the (m,) values of each of `strata`."""
        if not strata and self.block_size is None:
            offset = get_key_words(derive_stream_key(key, "rounding"))[0].astype(jnp.float32)
            counts = _round_randomly(self._cumulative_proportions, units.n, offset * 2.0**-32)
            return draw_groups(key, counts, 1, units)[0]

        # The units are sorted into cells, which are strata or blocks, and shuffled in each cell.
        order = index = jnp.arange(units.capacity, dtype=jnp.int32)
        cell_keys = [(index >= units.n).astype(jnp.int32), *map(lax.stop_gradient, strata)]
        if self.block_size is not None:
            if strata:
                *cell_keys, order = lax.sort([*cell_keys, order], num_keys=len(cell_keys))
            starts, _ = _find_runs(cell_keys)
            cell_keys = [index - (index - starts) % self.block_size]
        random_keys = samplers.draw_bits(key, (units.capacity,), name="order")
        *cell_keys, _, order = lax.sort(
            [*cell_keys, random_keys, order], num_keys=len(cell_keys) + 1
        )
        starts, stops = _find_runs(cell_keys)
        offsets = samplers.uniform(key, (units.capacity,), name="rounding")[starts]
        counts = _round_randomly(
            self._cumulative_proportions[:, None], (stops - starts)[None], offsets[None]
        )
        arms = ((index - starts)[None] >= counts).sum(axis=0, dtype=jnp.int32)
        return jnp.zeros_like(arms).at[order].set(arms, unique_indices=True)


def _round_randomly(proportions: Array, unit_count: Array | int, offset: Array) -> Array:
    """Round `proportions` × `unit_count` to integers, without bias if `offset` is U(0, 1)."""
    counts = proportions * jnp.asarray(unit_count).astype(jnp.float32)
    nearest = lax.round(counts)
    counts = jnp.where(jnp.abs(counts - nearest) <= _ROUNDING_TOLERANCE * counts, nearest, counts)
    is_rounded_up = counts - jnp.floor(counts) > offset
    return counts.astype(jnp.int32) + is_rounded_up.astype(jnp.int32)


def _find_runs(sorted_keys: Sequence[Array]) -> tuple[Array, Array]:
    """Return the (m,) start and stop index of the run of equal keys that each unit is in."""
    unit_count = len(sorted_keys[0])
    is_boundary = functools.reduce(jnp.logical_or, (x[1:] != x[:-1] for x in sorted_keys))
    index = jnp.arange(1, unit_count, dtype=jnp.int32)
    starts = jnp.pad(jnp.where(is_boundary, index, 0), (1, 0))
    stops = jnp.pad(jnp.where(is_boundary, index, unit_count), (0, 1), constant_values=unit_count)
    return lax.cummax(starts), lax.cummin(stops, reverse=True)
