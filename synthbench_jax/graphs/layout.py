"""How the rows of one dataset, or of a calibration sample, are arranged in groups."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Protocol, Self, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.features.gaussian import Gaussian
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.correlation import CorrelatedNoise, correlate_scores
from synthbench_jax.graphs.groups import Hierarchy, Level
from synthbench_jax.graphs.names import get_stream_name
from synthbench_jax.graphs.partition import Partition, draw_size_weights
from synthbench_jax.outcomes import Noise
from synthbench_jax.sampling.keys import derive_stream_key


class Layout(Protocol):
    """The units of each level, and the draws that involve several units at once."""

    def count_units(self, level: Level, /) -> int:
        """Return the number of values that a node at `level` has."""

    def number_units(self, level: str, /) -> Array:
        """Return each unit's group number, or for an index, its position."""

    def expand(self, values: Array, level: Level, inner_level: Level, /) -> Array:
        """Repeat the `values` of a node at `level` for each unit of `inner_level`."""

    def assign_arms(
        self, assignment: Assignment, key: Array, level: Level, strata: Sequence[Array], /
    ) -> Array:
        """Draw the arm of each unit of `level`."""

    def correlate_noise(
        self, noise: Noise, correlation: Gaussian, level: Level, within: str | None, /
    ) -> Noise:
        """Return the noise of a node at `level`, correlated in each group `within` or in all."""


@dataclasses.dataclass(frozen=True)
class DatasetLayout(Layout):
    """The groups of one dataset.

    Attributes:
        hierarchy: The options of the groups.
        rows: The row count. It is padded, or that of one tile, only if there are no groups.
        partitions: How the groups of each level divide the units of each level inside it.
    """

    hierarchy: Hierarchy
    rows: RowCount
    partitions: dict[tuple[str, Level], Partition]

    @classmethod
    def draw(cls, hierarchy: Hierarchy, key: Array, rows: RowCount) -> Self:
        """Draw the groups' sizes, for a row count in `hierarchy.compute_valid_sizes()`."""
        levels: list[Level] = [*hierarchy.groups, None]
        adjacent = _draw_adjacent_partitions(hierarchy, key, rows.capacity)
        partitions = {}
        for start, name in enumerate(hierarchy.groups):
            nested = itertools.accumulate(adjacent[start:], Partition.subdivide)
            for inner_level, partition in zip(levels[start + 1 :], nested, strict=True):
                partitions[name, inner_level] = partition
        return cls(hierarchy, rows, partitions)

    def _get_row_partition(self, level: str) -> Partition:
        """Return how the groups called `level`, or those whose index it is, divide the rows."""
        return self.partitions[self.hierarchy.groups_by_index.get(level, level), None]

    @override
    def count_units(self, level: Level) -> int:
        if level is None:
            return self.rows.capacity
        partition = self._get_row_partition(level)
        return partition.group_count if level in self.hierarchy.groups else partition.max_size

    @override
    def number_units(self, level: str) -> Array:
        numbers = jnp.arange(self.count_units(level), dtype=jnp.int32)
        partition = self._get_row_partition(level)
        if level in self.hierarchy.groups or partition.equal_size:
            return numbers
        # A node may be invalid at a position that no row has.
        return jnp.minimum(numbers, jnp.diff(partition.boundaries).max() - 1)

    def number_rows(self, name: str) -> Array:
        """Return each row's number in the groups called `name`."""
        return self.partitions[name, None].group_index

    @override
    def expand(self, values: Array, level: Level, inner_level: Level) -> Array:
        if level is None or level == inner_level:
            return values
        if level in self.hierarchy.groups:
            return self.partitions[level, inner_level].expand(values)
        return self._get_row_partition(level).expand_by_position(values)

    @override
    def assign_arms(
        self, assignment: Assignment, key: Array, level: Level, strata: Sequence[Array]
    ) -> Array:
        units = self.rows if level is None else RowCount(self.count_units(level))
        return assignment.draw_arms(key, units, strata)

    @override
    def correlate_noise(
        self, noise: Noise, correlation: Gaussian, level: Level, within: str | None
    ) -> Noise:
        groups = Partition(1, noise.n) if within is None else self.partitions[within, level]
        scores = correlate_scores(correlation, noise.normal(), groups)
        return CorrelatedNoise(noise.key, noise.n, noise.dtype, scores=scores)


@dataclasses.dataclass(frozen=True)
class PopulationLayout(Layout):
    """A calibration sample, in which every row has its own draw of every node.

    A row has the same distribution as in a dataset, and independent rows estimate it best.

    Attributes:
        hierarchy: The options of the groups.
        key: The key of the group sizes, from which the rows take their positions.
        row_count: The size of the sample, which is in `hierarchy.compute_valid_sizes()`.
    """

    hierarchy: Hierarchy
    key: Array
    row_count: int

    @functools.cached_property
    def _dataset(self) -> DatasetLayout:
        """The layout of a dataset of this size."""
        return DatasetLayout.draw(self.hierarchy, self.key, RowCount(self.row_count))

    @override
    def count_units(self, level: Level) -> int:
        return self.row_count

    @override
    def number_units(self, level: str) -> Array:
        numbers = self._dataset.number_units(level)
        if level not in self.hierarchy.groups:
            return self._dataset.expand(numbers, level, None)
        # Every group number is equally likely, whatever sizes this sample has drawn.
        rows = np.arange(self.row_count)
        return jnp.asarray(rows * len(numbers) // self.row_count, jnp.int32)

    @override
    def expand(self, values: Array, level: Level, inner_level: Level) -> Array:
        return values

    @override
    def assign_arms(
        self, assignment: Assignment, key: Array, level: Level, strata: Sequence[Array]
    ) -> Array:
        return assignment.draw_independent_arms(key, self.row_count)

    @override
    def correlate_noise(
        self, noise: Noise, correlation: Gaussian, level: Level, within: str | None
    ) -> Noise:
        return noise


def _draw_adjacent_partitions(hierarchy: Hierarchy, key: Array, row_count: int) -> list[Partition]:
    """Return how each level of groups divides the units of the next level, the last being rows.

    Where the next level has a `count`, each group gets that many units, which inherit its weight.
    """
    group_counts = hierarchy.count_groups(row_count)
    inner_groups = [*hierarchy.groups.values(), None][1:]
    unit_counts = [*group_counts.values(), row_count][1:]
    partitions, unequal_names = [], []
    for (name, group), inner, unit_count in zip(
        hierarchy.groups.items(), inner_groups, unit_counts, strict=True
    ):
        group_count = group_counts[name]
        if not group.has_equal_sizes:
            unequal_names.append(name)
        if (inner is not None and inner.count) or not unequal_names:
            partitions.append(Partition(group_count, unit_count))
            continue
        # Each group's first unit does not vary, so its other units must vary more.
        inflation = unit_count / max(unit_count - group_count, 1)
        weights = jnp.ones(group_count, jnp.float32)
        for other in unequal_names:
            cv = validation.check_scalar("size_cv", hierarchy.groups[other].size_cv, jnp.float32)
            level_weights = draw_size_weights(
                derive_stream_key(key, get_stream_name(other)),
                group_counts[other],
                inflation * lax.stop_gradient(cv),
            )
            weights *= jnp.repeat(level_weights, group_count // group_counts[other])
        partitions.append(Partition.from_weights(weights, unit_count))
        unequal_names = []
    return partitions
