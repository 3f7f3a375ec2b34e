"""`plot_measure`: one performance measure of a study, against its factors."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from synthbench_jax import validation
from synthbench_jax.plots.figures import DEFAULT_FIGURE_SIZE
from synthbench_jax.plots.x_axis import CHARACTERS_PER_INCH, XAxis, format_caption
from synthbench_jax.studies import Study
from synthbench_jax.studies.reports.row_selection import (
    DimensionNames,
    Levels,
    RowSelection,
    is_numeric,
)
from synthbench_jax.studies.results.supplied_truth import Truth
from synthbench_jax.studies.study import get_results

_MEASURES_WITH_IDEAL_ZERO = ("bias", "error_slope", "relative_se_error")
_MARKERS = "os^Dv<>"
_MAX_PANELS = 100

type _Series = dict[Levels, tuple[float, float]]
"""One method's (value, mcse) in one panel, by the levels on the horizontal axis."""


class _Dimensions(NamedTuple):
    """The dimensions on the horizontal axis, in the rows of panels, and in their columns."""

    x: list[str]
    row: list[str]
    col: list[str]

    @property
    def assigned(self) -> list[str]:
        """The dimensions of all three lists."""
        return [*self.x, *self.row, *self.col]


def plot_measure(
    study: Study,
    measure: str,
    quantity: int | str | None = None,
    *,
    x: DimensionNames = None,
    row: DimensionNames = None,
    col: DimensionNames = None,
    where: Mapping[str, object] | None = None,
    reference: str | None = None,
    level: float = 0.95,
    truth: Truth | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot one measure for each method, with 95% Monte Carlo intervals as error bars.

    A *dimension* is a factor's name, "condition", "n_samples", "method" or "quantity". Any that
    varies and is not in `x`, `row` or `col` is assigned automatically, so values are never
    averaged. The panels in a row have the same vertical scale, unless their columns are quantities.
    A dashed line marks the ideal value, such as a bias of 0 or the nominal coverage.

    Args:
        study: The study to plot.
        measure: The name of a measure in `Study.summary`, such as "coverage".
        quantity: The index or label of the quantity to plot. By default the first, unless
            "quantity" is in `x`, `row` or `col`.
        x: The dimension, or list of dimensions, on the horizontal axis. A single numeric dimension
            gets a numeric axis, which is logarithmic if that spaces its levels more evenly.
        row: The dimension, or list of dimensions, that varies between the rows of panels.
        col: The dimension, or list of dimensions, that varies between the columns of panels.
        where: The level, or list of levels, to keep in each of some dimensions, such as
            `{"n_samples": 100}`. By default, all are kept.
        reference: The name of a method. If given, the plot shows `Study.compare(reference)`. The
            measure "relative_precision" requires it.
        level: The confidence level of the methods' intervals and tests, as in `Study.summary`. It
            does not affect the error bars.
        truth: The truth for the methods that returned none, as in `Study.summary`. If `quantity` is
            given, a single number is the truth of that quantity.
        ax: The matplotlib axes to draw a single panel on. By default a new figure is created.

    Returns:
        The `Axes` if there is one panel, or else an array of `Axes` of shape (rows, columns).

    Raises:
        TypeError: If `measure` is not a single string.
        ValueError: If a measure, dimension or level does not exist, or the plot needs more than 100
            panels, or more than one when `ax` is given.
    """
    if not isinstance(measure, str):
        raise TypeError(f"plot_measure takes one measure, got {validation.format_value(measure)}.")
    results = get_results(study).supply_truth(truth, where, reference, quantity)
    selection = results.select_measure_rows(measure, where, reference, level)
    dimensions = _Dimensions(
        selection.parse_dimensions("x", x),
        selection.parse_dimensions("row", row),
        selection.parse_dimensions("col", col),
    )
    y_label, quantities = measure, selection.list_levels("quantity")
    if quantity is not None or "quantity" not in dimensions.assigned:
        quantity = quantities[0] if quantity is None else quantity
        selection = selection.filter_rows({"quantity": quantity})
        if len(quantities) > 1:
            y_label += f" of quantity {quantity}"
    if reference is not None:
        y_label += f", against {reference}"
    _assign_remaining_dimensions(selection, dimensions, allow_panels=ax is None)

    row_keys = selection.list_combinations(dimensions.row)
    column_keys = selection.list_combinations(dimensions.col)
    if (panel_count := len(row_keys) * len(column_keys)) > (_MAX_PANELS if ax is None else 1):
        raise ValueError(
            f"{[*dimensions.row, *dimensions.col]} need {panel_count} panels. Select levels with "
            f"where={{...}}{'' if ax is None else ', or omit ax'}."
        )
    x_axis = XAxis.from_levels(dimensions.x, selection.list_combinations(dimensions.x))
    if ax is None:
        # Different quantities may have different units, so they never share a scale.
        sharey = "col" if "quantity" in dimensions.col else "row"
        panels = _create_panels(len(row_keys), len(column_keys), x_axis, sharey)
    else:
        panels = np.array([[ax]])

    methods = selection.list_levels("method")
    dodge_count = 0 if "method" in dimensions.assigned else len(methods)
    ideal_value = _get_ideal_value(measure, level) if reference is None else 0
    series_by_key, legend_handles = _group_series(selection, dimensions), {}
    for (i, row_key), (j, column_key) in itertools.product(
        enumerate(row_keys), enumerate(column_keys)
    ):
        panel = panels[i, j]
        for method_index, method in enumerate(methods):
            if series := series_by_key.get((*row_key, *column_key, method)):
                error_bars = _draw_series(panel, x_axis, series, method_index, dodge_count)
                error_bars.set_label(method)
                legend_handles[method] = error_bars
        if ideal_value is not None:
            panel.axhline(ideal_value, color="0.5", linewidth=1, linestyle="--", zorder=0)
        x_axis.set_ticks(panel, len(column_keys))
        if dimensions.col and i == 0:
            caption = format_caption(dimensions.col, column_key)
            panel.set_title(caption, parse_math=False, fontsize="medium")
        if dimensions.row and j == len(column_keys) - 1:
            caption = format_caption(dimensions.row, row_key)
            position = {"xy": (1.03, 0.5), "xycoords": "axes fraction", "va": "center"}
            panel.annotate(caption, **position, rotation=-90, parse_math=False)

    _label_figure(panels, x_axis.title, y_label, {name: legend_handles[name] for name in methods})
    return panels.item() if panels.size == 1 else panels


def _assign_remaining_dimensions(
    selection: RowSelection, dimensions: _Dimensions, *, allow_panels: bool
) -> None:
    """Append each dimension that varies and is not yet assigned to one list of `dimensions`.

    An empty `x` gets the numeric dimension with the most levels. Each other dimension goes to `col`
    or `row`, whichever has fewer panels. Methods are distinguished by color instead.
    """
    color_dimensions = [] if "method" in dimensions.assigned else ["method"]
    unassigned = selection.find_unassigned_dimensions([*dimensions.assigned, *color_dimensions])
    if not dimensions.x and (
        not allow_panels or "condition" in unassigned or unassigned == ["n_samples"]
    ):
        dimensions.x.extend(unassigned)
        unassigned = []

    def get_priority(dimension: str) -> tuple[bool, int]:
        levels = selection.list_levels(dimension)
        return is_numeric(levels), len(levels)

    def count_panels(panel_dimensions: list[str]) -> int:
        return len(selection.list_combinations(panel_dimensions))

    for dimension in sorted(unassigned, key=get_priority, reverse=True):
        if dimensions.x:
            min(dimensions.col, dimensions.row, key=count_panels).append(dimension)
        else:
            dimensions.x.append(dimension)
    selection.check_unique_rows([*dimensions.assigned, *color_dimensions], hint="")


def _get_ideal_value(measure: str, level: float) -> float | None:
    """Return the value of `measure` for an unbiased, calibrated method, or None if not fixed."""
    if measure.endswith("coverage"):
        return level
    return 0 if measure in _MEASURES_WITH_IDEAL_ZERO else None


def _group_series(selection: RowSelection, dimensions: _Dimensions) -> dict[Levels, _Series]:
    """Return the series to draw, by (*row levels, *column levels, method)."""
    series_by_key: dict[Levels, _Series] = {}
    for key, x_levels, (value, mcse) in zip(
        selection.get_row_values([*dimensions.row, *dimensions.col, "method"]),
        selection.get_row_values(dimensions.x),
        selection.get_row_values(["value", "mcse"]),
        strict=True,
    ):
        series_by_key.setdefault(key, {})[x_levels] = value, mcse
    return series_by_key


def _create_panels(row_count: int, column_count: int, x_axis: XAxis, sharey: str) -> np.ndarray:
    """Return the (row_count, column_count) axes of a new figure that fits the tick labels."""
    if row_count * column_count == 1:
        width, height = DEFAULT_FIGURE_SIZE
    else:
        width, height = 1 + 2.7 * column_count, 1.2 + 2 * row_count
    if x_axis.needs_rotation(width / column_count):
        width = max(width, 1.5 + 0.2 * len(x_axis.labels) * column_count)
        height += max(map(len, x_axis.labels)) / CHARACTERS_PER_INCH
    options: dict[str, Any] = {"sharex": True, "sharey": sharey, "layout": "constrained"}
    _, panels = plt.subplots(
        row_count, column_count, figsize=(width, height), squeeze=False, **options
    )
    return panels


def _draw_series(
    ax: Axes, x_axis: XAxis, series: _Series, method_index: int, dodge_count: int
) -> Any:
    """Draw one method's values with 95% error bars, and return their legend handle.

    If `dodge_count` is not 0, that many methods have the same x positions, and each is shifted
    horizontally so that their bars do not overlap.
    """
    rows = sorted((x_axis.positions[levels], *values) for levels, values in series.items())
    x, y, mcse = np.array(rows).T
    offset = (method_index + 0.5) / dodge_count - 0.5 if dodge_count else 0
    style: dict[str, Any] = {
        "color": f"C{method_index}",
        "marker": _MARKERS[method_index % len(_MARKERS)],
        "markersize": 4,
        "capsize": 2,
    }
    if not x_axis.is_numeric:
        return ax.errorbar(x + 0.5 * offset, y, 1.96 * mcse, linestyle="", **style)
    error_bars = ax.errorbar(x, y, 1.96 * mcse, linewidth=1, **style)
    # The shift is in display units, so that the data coordinates remain the factor's levels.
    transform = offset_copy(
        ax.transData, ax.figure.figure, x=offset * min(3 * dodge_count, 12), units="points"
    )
    for artist in error_bars.get_children():
        artist.set_transform(transform)
    return error_bars


def _label_figure(
    panels: np.ndarray, x_label: str, y_label: str, legend_handles: dict[str, Any]
) -> None:
    """Add the axis labels and the legend to the only panel, or else to the whole figure."""
    ax, legend_entries = panels[0, 0], (list(legend_handles.values()), list(legend_handles))
    if panels.size == 1:
        ax.set_xlabel(x_label, parse_math=False)
        ax.set_ylabel(y_label, parse_math=False)
        legend = ax.legend(*legend_entries, fontsize="small")
    else:
        ax.figure.supxlabel(x_label, parse_math=False, fontsize="medium")
        ax.figure.supylabel(y_label, parse_math=False, fontsize="medium")
        column_count = min(len(legend_handles), 1 + panels.shape[1])
        legend = ax.figure.legend(
            *legend_entries, loc="outside upper center", ncols=column_count, frameon=False
        )
    for text in legend.get_texts():
        text.set_parse_math(False)
