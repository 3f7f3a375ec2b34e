"""`Groups`, and the hierarchy that nested groups form."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Self, override

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.components.static_values import StaticZero
from synthbench_jax.dgps.dataset_size import MAX_ROW_COUNT
from synthbench_jax.graphs.names import check_name
from synthbench_jax.validation import Scalar

type Level = str | None
"""The name of some groups or of their `index`, or None for rows. A level's members are units."""

_MAX_SIZE_CV = 2


class Groups(Component, kind="groups", key="groups"):
    """A division of a `GraphDGP`'s rows into clusters, subjects or other groups.

    Rows are sorted by group, and each row's group number, from 0, is in `data.extras`. Pass exactly
    one of `size` and `count`.

    Args:
        size: The mean number of rows in a group. The number of groups then grows with `n_samples`.
        count: The number of groups, or with `within`, the number in each enclosing group.
        size_cv: The coefficient of variation of the groups' sizes, from 0 to 2. Above 0, each
            dataset draws log-normal sizes that sum to `n_samples`, with no group empty.
        within: The name of the groups in which these are nested.
        index: The name of a new node, such as "time", which is each row's position in its group,
            from 0.
    """

    size: int | None = None
    count: int | None = None
    size_cv: Scalar = declare_option(0.0, position=KEYWORD_ONLY)
    within: str | None = declare_option(None, static=True, position=KEYWORD_ONLY)
    index: str | None = declare_option(None, static=True, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        if (self.size is None) == (self.count is None):
            raise TypeError(
                "Groups needs exactly one of size and count, "
                f"got size={self.size} and count={self.count}."
            )
        name = "count" if self.size is None else "size"
        self.set(**{name: validation.check_integer(name, vars(self)[name], 1, MAX_ROW_COUNT - 1)})
        size_cv = validation.check_real("size_cv", self.size_cv, 0, _MAX_SIZE_CV)
        self.set(size_cv=StaticZero() if isinstance(size_cv, float) and size_cv == 0 else size_cv)
        for name in ("within", "index"):
            if vars(self)[name] is not None:
                self.set(**{name: check_name(name, vars(self)[name])})

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return ["size", "count"] if {"size", "count"} & {*changes} else []

    @property
    def has_equal_sizes(self) -> bool:
        """Whether `size_cv` is known to be 0."""
        return isinstance(self.size_cv, StaticZero)


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    """A graph's groups by name, from the outermost to the innermost. There may be none."""

    groups: dict[str, Groups]

    @classmethod
    def from_groups(cls, groups: Mapping[str, Groups]) -> Self:
        """Order the groups by `within`, or raise unless each is nested in the one before it."""
        for name, group in groups.items():
            if not isinstance(group, Groups):
                raise TypeError(
                    f"Group {name!r} must be a Groups, such as Groups(size=20), "
                    f"got {validation.format_value(group)}."
                )
            if group.within not in (None, *groups):
                raise ValueError(
                    f"Group {name!r} has within={group.within!r}, which is not a group. "
                    + validation.format_suggestion(group.within, list(groups))
                )
        ordered: dict[str, Groups] = {}
        outer_name = None
        while inner_names := [name for name in groups if groups[name].within == outer_name]:
            if len(inner_names) > 1:
                raise ValueError(
                    f"Groups {inner_names[0]!r} and {inner_names[1]!r} are not nested, but rows "
                    "are sorted by group. Nest one with within=, or make it an index= of the "
                    "other, which crosses them."
                )
            (outer_name,) = inner_names
            ordered[outer_name] = groups[outer_name]
        if cyclic_names := [name for name in groups if name not in ordered]:
            raise ValueError(f"The within options of the groups {cyclic_names} form a cycle.")
        return cls(ordered)

    @property
    def groups_by_index(self) -> dict[str, str]:
        """The name of the groups that each `index` belongs to."""
        return {group.index: name for name, group in self.groups.items() if group.index}

    def list_enclosing_levels(self, level: Level) -> list[str]:
        """Return the other levels that have one unit for each unit of `level`, outermost first."""
        names = list(self.groups)
        if level is None:
            return [*names, *self.groups_by_index]
        return names[: names.index(level)] if level in names else []

    def count_groups(self, row_count: int) -> dict[str, int]:
        """Return the number of groups at each level, in a dataset of `row_count` rows."""
        counts, count = {}, 1
        for name, group in self.groups.items():
            counts[name] = count = row_count // group.size if group.size else count * group.count  # type: ignore[operator]
        return counts

    def has_fixed_count(self, name: str) -> bool:
        """Return whether the number of the groups called `name` is the same for every row count."""
        return all(self.groups[outer].count for outer in (*self.list_enclosing_levels(name), name))

    def has_equal_sizes(self, name: str) -> bool:
        """Return whether all the groups called `name` have the same number of rows."""
        names = list(self.groups)
        start = names.index(name)
        while start > 0 and self.groups[names[start]].count:  # They inherit their parent's size.
            start -= 1
        return all(self.groups[other].has_equal_sizes for other in names[start:])

    def depends_on_row_count(self, level: str) -> bool:
        """Return whether the number of units of a group level or an index changes with n."""
        if level in self.groups:
            return not self.has_fixed_count(level)
        return self.has_fixed_count(self.groups_by_index[level])

    def compute_valid_sizes(self) -> range:
        """Return the row counts that the groups can divide, or raise if there are none."""
        step = minimum = 1
        # The last level with a `size` is `outer_name`. Each of its groups holds `count` groups of
        # the current level. Before the first such level, the dataset holds them.
        outer_name, outer_size, count, is_equal = None, None, 1, True
        for name, group in (*self.groups.items(), (None, Groups(size=1))):
            if group.size is None:
                assert group.count is not None
                count, is_equal = count * group.count, is_equal and group.has_equal_sizes
                continue
            smallest = count * group.size
            if outer_size is None:
                minimum, step = smallest, smallest if is_equal else group.size
            elif outer_size < smallest or (is_equal and outer_size % smallest):
                contents = f"{count} groups" if name is None else f"the groups {name!r}"
                requirement = "a multiple of" if is_equal else "at least"
                raise ValueError(
                    f"Group {outer_name!r} has size={outer_size}, which cannot be divided into "
                    f"{contents}. Sizes count rows, so it must be {requirement} {smallest}."
                )
            step = math.lcm(step, group.size)
            outer_name, outer_size, count, is_equal = name, group.size, 1, group.has_equal_sizes
        return range(minimum + -minimum % step, MAX_ROW_COUNT, step)
