"""Pivot a study's measures into a table of "value (mcse)" strings, and export it to LaTeX."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from synthbench_jax import validation
from synthbench_jax.studies.reports.row_selection import (
    DimensionNames,
    Levels,
    RowSelection,
    format_label,
)
from synthbench_jax.studies.results.measures import RATE_MEASURES

_MAX_DECIMALS = 8
_ROUNDING_ERROR = 1e-14  # An MCSE below this fraction of its value comes from float64 rounding.
_LATEX_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        # At the start of a row, these would be parsed as arguments of the preceding \\.
        **{char: f"{{{char}}}" for char in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


class Table(pd.DataFrame):
    """The DataFrame that `Study.table` returns, whose `to_latex` escapes labels by default."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def to_latex(self, *args: Any, escape: bool | None = True, **options: Any) -> Any:
        """Render the table as a LaTeX `tabular`, which requires only the booktabs package.

        Args:
            *args: The positional arguments of `pandas.DataFrame.to_latex`.
            escape: Whether to escape LaTeX's special characters in labels and cells. Pass False
                to write mathematics in labels. A caption is never escaped.
            **options: The other keyword arguments of `pandas.DataFrame.to_latex`. By default, row
                labels are aligned left and values right.

        Returns:
            The LaTeX source, or None if it is written to a file.
        """
        index_levels = (axis.get_level_values(i) for axis in self.axes for i in range(axis.nlevels))
        floats = {x for labels in index_levels for x in labels if isinstance(x, float)}
        # Floats are shortened only if that keeps them distinct.
        to_text = format_label if len(set(map(format_label, floats))) == len(floats) else str

        def format_text(value: object) -> str:
            return to_text(value) if escape is False else to_text(value).translate(_LATEX_ESCAPES)

        def format_index(index: pd.Index) -> pd.Index:
            is_nested = index.nlevels > 1
            keys = [tuple(map(format_text, x)) if is_nested else format_text(x) for x in index]
            return pd.Index(keys).set_names([name and format_text(name) for name in index.names])

        frame = pd.DataFrame(self).map(lambda x: format_text(x) if isinstance(x, str) else x)
        frame = frame.set_axis(format_index(self.index))
        frame = frame.set_axis(format_index(self.columns), axis=1)
        label_column_count = self.index.nlevels if options.get("index", True) else 0
        value_column_count = len(options.get("columns") or self.columns)
        defaults = {
            "multirow": False,  # It would require the multirow package.
            "multicolumn_format": "c",
            "column_format": "l" * label_column_count + "r" * value_column_count,
        }
        for name in {"columns", "header"} & options.keys():
            if isinstance(options[name], list):
                options[name] = list(format_index(pd.Index(options[name])))
        return frame.to_latex(*args, escape=False, **{**defaults, **options})


def build_table(
    selection: RowSelection, rows: DimensionNames, columns: DimensionNames, digits: int | None
) -> Table:
    """Pivot `selection` into a table, with the `rows`, `columns` and `digits` of `Study.table`."""
    row_dimensions, column_dimensions = _assign_dimensions(selection, rows, columns)
    positions = zip(
        selection.get_row_values(row_dimensions),
        selection.get_row_values(column_dimensions),
        strict=True,
    )
    cells = dict(zip(positions, _format_cells(selection, digits), strict=True))
    row_keys = selection.list_combinations(row_dimensions)
    column_keys = selection.list_combinations(column_dimensions)
    body = [[cells.get((row, column), "") for column in column_keys] for row in row_keys]
    measures = selection.frame["measure"].unique()
    default_label = measures[0] if len(measures) == 1 else "value"
    return Table(
        body,
        _build_index(row_keys, row_dimensions, default_label),
        _build_index(column_keys, column_dimensions, default_label),
    )


def _assign_dimensions(
    selection: RowSelection, rows: DimensionNames, columns: DimensionNames
) -> tuple[list[str], list[str]]:
    """Return the table's row and column dimensions, with defaults for arguments that are None."""
    row_dimensions = selection.parse_dimensions("rows", rows)
    column_dimensions = selection.parse_dimensions("columns", columns)
    has_several_measures = len(selection.list_levels("measure")) > 1
    if has_several_measures and "measure" not in (*row_dimensions, *column_dimensions):
        column_dimensions.insert(0, "measure")
    if columns is None and "method" not in row_dimensions:
        column_dimensions.append("method")
    if rows is None:
        row_dimensions = selection.find_unassigned_dimensions(column_dimensions)
    elif columns is None:
        unassigned = selection.find_unassigned_dimensions([*row_dimensions, *column_dimensions])
        column_dimensions = unassigned + column_dimensions
    selection.check_unique_rows(
        [*row_dimensions, *column_dimensions],
        "Add each to rows or columns, or select one level with where={...}.",
    )
    return row_dimensions, column_dimensions


def _build_index(keys: Sequence[Levels], dimensions: Sequence[str], default_label: str) -> pd.Index:
    """Return an index with a level for each dimension, or just `default_label` if there is none."""
    indexes = [
        pd.Index(levels, object if None in levels else None, name=name, tupleize_cols=False)
        for name, levels in zip(dimensions, zip(*keys, strict=True), strict=True)
    ]
    if len(indexes) > 1:  # A MultiIndex would convert None to NaN.
        return pd.MultiIndex.from_arrays(
            [index.map(lambda level: "None" if level is None else level) for index in indexes]
        )
    return indexes[0] if indexes else pd.Index([default_label])


def _format_cells(selection: RowSelection, digits: int | None) -> list[str]:
    """Return "value (mcse)" for each row, with `digits` decimals or as many as its MCSE needs."""
    digits = None if digits is None else validation.check_integer("digits", digits, 0, 17)
    frame = selection.frame
    is_rounding_error = frame["mcse"] < _ROUNDING_ERROR * frame["value"].abs()
    frame = frame.assign(mcse=frame["mcse"].mask(is_rounding_error, 0.0))
    median_decimals = {
        measure: _count_decimals(errors[errors > 0].quantile(interpolation="higher"))
        for measure, errors in frame.groupby("measure")["mcse"]
        if measure in RATE_MEASURES or (errors > 0).any()
    }

    def format_cell(measure: str, value: float, mcse: float) -> str:
        if digits is not None:
            return _format_fixed(value, mcse, digits)
        if not mcse > 0:
            return _format_constant(value, mcse, median_decimals.get(measure))
        # The cells of a measure have the same decimals, unless one is on a different scale.
        mcse_decimals = _count_decimals(mcse)
        has_typical_scale = -2 <= mcse_decimals - median_decimals[measure] <= 1
        decimals = max(0, median_decimals[measure] if has_typical_scale else mcse_decimals)
        if decimals > _MAX_DECIMALS or mcse > 1e6:
            mantissa_decimals = np.clip(mcse_decimals - _count_decimals(value) + 1, 1, 9)
            return f"{value:.{mantissa_decimals}e} ({mcse:.1e})"
        return _format_fixed(value, mcse, decimals)

    rows = RowSelection(frame).get_row_values(["measure", "value", "mcse"])
    return list(itertools.starmap(format_cell, rows))


def _format_fixed(value: float, mcse: float, decimals: int) -> str:
    """Return "value (mcse)" in fixed-point notation, without a negative zero."""
    return f"{value:z.{decimals}f} ({mcse:.{decimals}f})"


def _format_constant(value: float, mcse: float, decimals: int | None) -> str:
    """Return "value (mcse)" for an `mcse` of 0 or NaN, with `decimals` if that loses no digit."""
    is_integer = float(value).is_integer() and abs(value) < 2**53
    text = f"{value:z.0f}" if is_integer else f"{value:.7g}"  # float32 has seven digits.
    if decimals is not None:
        decimals = min(max(decimals, 0), _MAX_DECIMALS)
        if round(value, decimals) == float(text):
            return _format_fixed(value, mcse, decimals)
    return f"{text} ({mcse:g})"


def _count_decimals(number: float) -> int:
    """Return the decimals that show two significant digits, or 3 for 0, infinity and NaN."""
    return 1 - math.floor(math.log10(abs(number))) if 0 < abs(number) < math.inf else 3
