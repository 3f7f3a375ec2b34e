"""Select rows of a study's DataFrame for a table or a plot, and arrange them by their levels."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from synthbench_jax import validation
from synthbench_jax.studies.design.grid import format_level, remove_rounding_error
from synthbench_jax.studies.reports.dataframes import DataFrame

type Levels = tuple[Any, ...]
"""One level for each of several dimensions."""
type DimensionNames = str | Sequence[str] | None
"""An argument that names no dimension, one, or several."""

_VALUE_COLUMNS = ("value", "mcse", "n_ok")


@dataclasses.dataclass(frozen=True)
class RowSelection:
    """Rows of a study's DataFrame, with operations on their dimensions.

    A dimension is a column that identifies a row: `condition`, a factor, `n_samples`, `method`,
    `quantity` or `measure`. Its values are its levels.
    """

    frame: DataFrame

    @property
    def dimensions(self) -> list[str]:
        """The dimensions in column order, but with `condition` last, since factors imply it."""
        names = [name for name in self.frame if name not in (*_VALUE_COLUMNS, "condition")]
        return [*names, "condition"]

    def parse_dimensions(self, parameter_name: str, value: DimensionNames) -> list[str]:
        """Return an argument as a list of dimensions, or raise an error that names it."""
        names = (
            [value]
            if isinstance(value, str)
            else validation.check_list(parameter_name, value or [])
        )
        return [validation.check_choice(parameter_name, name, self.dimensions) for name in names]

    def filter_rows(self, where: Mapping[str, object]) -> Self:
        """Return the rows that match `where`, which has a level or a list of them by dimension.

        The rows are reordered to follow each list. A level without rows raises ValueError.
        """
        frame = self.frame
        for name, value in check_where(where).items():
            column = frame[
                validation.check_choice("A key of where", name, self.dimensions)
            ].tolist()
            levels = _parse_levels(name, value, column)
            frame = frame.iloc[[i for level in levels for i, x in enumerate(column) if x == level]]
        return type(self)(frame)

    def get_row_values(self, names: Sequence[str]) -> list[Levels]:
        """Return a tuple for each row, with its values in the columns `names`."""
        columns = [self.frame[name].tolist() for name in names]
        return list(zip(*columns, strict=True)) if names else [()] * len(self.frame)

    def list_combinations(self, dimensions: Sequence[str]) -> list[Levels]:
        """Return the distinct combinations of levels in `dimensions`, in display order.

        Numeric levels are sorted, and other levels keep the order of their first appearance.
        """
        combinations = list(dict.fromkeys(self.get_row_values(dimensions)))
        level_ranks = []
        for column in zip(*combinations, strict=True):
            levels = list(dict.fromkeys(column))
            ordered_levels = sorted(levels) if is_numeric(levels) else levels
            level_ranks.append({level: rank for rank, level in enumerate(ordered_levels)})

        def get_ranks(combination: Levels) -> list[int]:
            return [ranks[level] for ranks, level in zip(level_ranks, combination, strict=True)]

        return sorted(combinations, key=get_ranks)

    def list_levels(self, dimension: str) -> list[Any]:
        """Return the distinct levels of one dimension, in display order."""
        return [level for (level,) in self.list_combinations([dimension])]

    def find_unassigned_dimensions(self, assigned: Sequence[str]) -> list[str]:
        """Return the dimensions that must be added to `assigned` to identify each row uniquely."""
        names, distinct_count = list(assigned), len(set(self.get_row_values(assigned)))
        for name in self.dimensions:
            if name in names:
                continue
            if (new_count := len(set(self.get_row_values([*names, name])))) > distinct_count:
                names, distinct_count = [*names, name], new_count
        return sorted(names[len(assigned) :], key=lambda name: name != "condition")

    def check_unique_rows(self, assigned: Sequence[str], hint: str) -> None:
        """Raise ValueError unless the dimensions `assigned` are distinct and identify each row.

        Rows are never averaged. `hint` ends the message for a dimension that is missing.
        """
        if len(set(assigned)) < len(assigned):
            raise ValueError(f"Each dimension may be used only once, got {list(assigned)}.")
        if unassigned := self.find_unassigned_dimensions(assigned):
            raise ValueError(f"The study also varies in {unassigned}. {hint}")


def check_where(where: object) -> Mapping[str, object]:
    """Return the argument `where`, or raise TypeError unless it is a mapping."""
    if not isinstance(where, Mapping):
        raise TypeError(
            f"where must be a dict, such as {{'snr': 1}}, got {validation.format_value(where)}."
        )
    return where


def _parse_levels(dimension: str, value: Any, column: Sequence[object]) -> list[object]:
    """Return one value of `where` as a list of levels, each of which must occur in `column`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    # A tuple is a single level if the column contains it.
    is_list = isinstance(value, list | range) or (isinstance(value, tuple) and value not in column)
    requested = validation.check_distinct_list(dimension, value) if is_list else [value]
    is_text = dimension == "quantity" and not is_numeric(column)
    levels = [str(level) if is_text else remove_rounding_error(level) for level in requested]
    for level in levels:
        if level not in column:
            allowed = validation.truncate_text(str(list(dict.fromkeys(column))), 400)
            raise ValueError(
                f"{dimension} must be one of {allowed}, the levels in the selected results, "
                f"got {validation.format_value(level)}."
            )
    return levels


def is_numeric(levels: Sequence[object]) -> bool:
    """Return whether all levels are real numbers other than booleans."""
    return all(isinstance(level, numbers.Real) and not isinstance(level, bool) for level in levels)


def format_label(level: object) -> str:
    """Return a level as text for a table or a plot, with floats to six significant digits."""
    return format_level(
        level, lambda number: np.format_float_positional(number, 6, fractional=False, trim="-")
    )
