"""Divide consecutive units, such as rows, into groups of equal or random sizes."""

import dataclasses
import functools
import statistics
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.jax_utils.xla_workarounds import store_in_memory
from synthbench_jax.sampling import samplers

_SCORE_BITS = 12
_WEIGHT_RESOLUTION = 256  # The integer that stands for a weight of 1.
_MAX_WEIGHT_SUM = 2**30


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """A division of m consecutive units into G groups, none of which is empty.

    Attributes:
        group_count: G.
        unit_count: m.
        unequal_boundaries: The (G + 1,) `boundaries`, or None if all groups have the same size.
    """

    group_count: int
    unit_count: int
    unequal_boundaries: Array | None = None

    @classmethod
    def from_weights(cls, weights: Array, unit_count: int) -> Self:
        """Give each group one unit, and divide the others in proportion to the (G,) `weights`.

        One rounding difference would move every later boundary. So the weights, whose mean is about
        1, are summed as integers, which every program does identically.
        """
        group_count = len(weights)
        resolution = min(_WEIGHT_RESOLUTION, _MAX_WEIGHT_SUM / 16 / group_count)
        integers = jnp.clip(lax.round(weights * resolution), 1, _MAX_WEIGHT_SUM // group_count)
        cumulative = jnp.cumsum(integers.astype(jnp.int32), dtype=jnp.int32).astype(jnp.float32)
        surplus = unit_count - group_count
        surplus_ends = lax.round(cumulative[:-1] * (surplus / cumulative[-1])).astype(jnp.int32)
        ends = jnp.minimum(surplus_ends, surplus) + jnp.arange(1, group_count, dtype=jnp.int32)
        return cls(group_count, unit_count, jnp.pad(ends, 1, constant_values=(0, unit_count)))

    @property
    def equal_size(self) -> int | None:
        """The number of units in every group, or None if the sizes are random."""
        return self.unit_count // self.group_count if self.unequal_boundaries is None else None

    @property
    def max_size(self) -> int:
        """The largest number of units that a group can have."""
        return self.equal_size or self.unit_count - self.group_count + 1

    @property
    def boundaries(self) -> Array:
        """The (G + 1,) index of each group's first unit, followed by m."""
        if self.unequal_boundaries is not None:
            return self.unequal_boundaries
        return jnp.arange(self.group_count + 1, dtype=jnp.int32) * self.max_size

    @functools.cached_property
    def group_index(self) -> Array:
        """The (m,) group of each unit."""
        if self.equal_size:
            return self.expand(jnp.arange(self.group_count, dtype=jnp.int32))
        # A cumulative sum over the units is slow. So each word gets a bit for every group that
        # starts among its 32 units, and each unit counts the bits up to its own.
        starts = self.boundaries[1:-1]
        words = jnp.zeros(-(-self.unit_count // 32), jnp.uint32)
        words = words.at[starts >> 5].add(1 << (starts & 31).astype(jnp.uint32))
        counts = lax.population_count(words)
        earlier_counts = store_in_memory(jnp.cumsum(counts, dtype=jnp.uint32) - counts)
        lower_bits = words[:, None] << jnp.arange(31, -1, -1, dtype=jnp.uint32)[None]
        indices = store_in_memory(earlier_counts[:, None] + lax.population_count(lower_bits))
        return indices.ravel()[: self.unit_count].astype(jnp.int32)

    @property
    def positions(self) -> Array:
        """The (m,) position of each unit in its group, from 0."""
        return jnp.arange(self.unit_count, dtype=jnp.int32) - self.expand(self.boundaries[:-1])

    def expand(self, values: Array) -> Array:
        """Repeat each of the (G,) `values` for the units of its group."""
        if self.equal_size:
            return jnp.repeat(values, self.equal_size)
        return _gather(values, self.group_index)

    def expand_by_position(self, values: Array) -> Array:
        """Give each unit the element of the (`max_size`,) `values` at its position in its group."""
        if self.equal_size:
            return jnp.tile(values, self.group_count)
        return _gather(values, self.positions)

    def subdivide(self, inner: Partition) -> Partition:
        """Return these groups as a partition of the units of `inner`, whose groups they divide."""
        is_equal = self.equal_size and inner.equal_size
        boundaries = None if is_equal else _gather(inner.boundaries, self.boundaries)
        return Partition(self.group_count, inner.unit_count, boundaries)


def _gather(values: Array, indices: Array) -> Array:
    """Return `values[indices]`, for indices that are known to be in range."""
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.cache
def _compute_score_grid() -> np.ndarray:
    """Return evenly spaced quantiles of the standard normal distribution."""
    size, normal = 2**_SCORE_BITS, statistics.NormalDist()
    return np.array([normal.inv_cdf((i + 0.5) / size) for i in range(size)], np.float32)


def draw_size_weights(key: Array, group_count: int, cv: Array) -> Array:
    """Draw (G,) log-normal weights with mean 1 and the coefficient of variation `cv`.

    Their normal scores come from a table, so that they have the same bits in every program.
    """
    indices = samplers.draw_bits(key, (group_count,), name="sizes") >> 32 - _SCORE_BITS
    scores = _gather(jnp.asarray(_compute_score_grid()), indices.astype(jnp.int32))
    variance = jnp.log1p(cv * cv)
    return jnp.exp(jnp.sqrt(variance) * scores) * jnp.exp(-variance / 2)
