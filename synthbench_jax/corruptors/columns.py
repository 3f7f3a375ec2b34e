"""Resolve a corruptor's column options against the names and types of a dataset's columns.

Pipelines, pure calls and `corrupt` all use this module, so they select the same columns.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from synthbench_jax import validation
from synthbench_jax.data.column_schema import ColumnSchema

if TYPE_CHECKING:
    from synthbench_jax.corruptors.feature_base import BaseCorruptor


def bind_columns[C: BaseCorruptor](
    corruptor: C,
    schema: ColumnSchema,
    names: Sequence[str],
    column_count: int,
    *,
    has_target: bool = True,
    find_column: Callable[[int | str], int] | None = None,
) -> C:
    """Adapt a feature corruptor to data that has a column schema.

    Args:
        corruptor: A feature corruptor.
        schema: The types of the columns.
        names: The names of the columns, or an empty sequence.
        column_count: The number of columns.
        has_target: Whether the data has a target, to which `pivot_col="y"` could refer.
        find_column: A function that returns the index of a column. By default it searches `names`.

    Returns:
        A corruptor that has indices instead of column names, has relative noise presets, and
        lists its `columns` if its default excludes any.

    Raises:
        TypeError: If `columns` is None and the corruptor has no continuous column to change.
    """
    dummies_by_variable = _map_variables_to_dummies(schema, names)
    find_column = find_column or functools.partial(_find_name, names, list(dummies_by_variable))

    def find_column_or_first_dummy(column: int | str) -> int:
        if isinstance(column, str) and column in dummies_by_variable:
            return dummies_by_variable[column][0]
        return find_column(column)

    if corruptor.columns and dummies_by_variable:
        expanded_columns = [
            column
            for name in corruptor.columns
            for column in dummies_by_variable.get(str(name), [name])
        ]
        corruptor = corruptor.replace(columns=expanded_columns)
    corruptor = corruptor.adapt_to_schema(find_column_or_first_dummy, has_target)
    if skipped_columns := list_skipped_columns(corruptor, schema):
        columns = sorted({*corruptor.select_columns(column_count)} - {*skipped_columns})
        if not columns and corruptor.any_dtype:
            raise TypeError(
                f"{type(corruptor).__name__} skips assignments and times by default, and X has no "
                "other column to change. To corrupt those, list them in columns."
            )
        if not columns:
            raise TypeError(
                f"{type(corruptor).__name__} changes only continuous columns by default, and X has "
                "no column of that type. To corrupt discrete numbers, list them in columns."
            )
        corruptor = corruptor.replace(columns=columns)
    return corruptor.with_dummies(schema.dummies)


def list_skipped_columns(corruptor: BaseCorruptor, schema: ColumnSchema) -> list[int]:
    """Return the indices of the columns that the corruptor excludes because `columns` is None."""
    if corruptor.columns is not None:
        return []
    return sorted({*schema.design, *(() if corruptor.any_dtype else schema.discrete)})


def normalize_column_index(option_name: str, index: int | str, column_count: int) -> int:
    """Return the non-negative form of a column index that may count from the end.

    Raises:
        ValueError: If `index`, a value of the option `option_name`, is a name or is out of range.
    """
    if isinstance(index, str):
        raise ValueError(
            f"{option_name} has the name {validation.format_value(index)}, "
            "but only a DataFrame, or a Copula or Resampled with names, has named columns. "
            "Pass an integer index instead."
        )
    if not -column_count <= index < column_count:
        raise ValueError(
            f"{option_name} has index {validation.format_value(index)}, "
            f"but X has {column_count} columns: use {-column_count} to {column_count - 1}."
        )
    return index % column_count


def _map_variables_to_dummies(
    schema: ColumnSchema, names: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """Return the dummy column indices of each categorical variable, by the variable's name.

    The dummies "stage_1" and "stage_2" give the name "stage", unless a column has that name.
    """
    return {
        variable: group
        for group in schema.dummies
        if names and group and (variable := names[group[0]].rpartition("_")[0]) not in names
    }


def _find_name(names: Sequence[str], variables: Sequence[str], column: int | str) -> int:
    """Return the index of `column` in `names`, or `column` itself if it is already an index.

    The error for an unknown name suggests similar ones from `names` and `variables`.
    """
    if not isinstance(column, str):
        return column
    if column not in names:
        hint = validation.truncate_text(
            validation.format_suggestion(column, [*names, *variables]), 300
        )
        raise validation.UnknownKeyError(
            f"The features have no column {validation.format_value(column)}. {hint}"
        )
    return names.index(column)
